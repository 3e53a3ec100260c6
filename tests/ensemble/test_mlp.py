"""The optimizers of the stacks' networks."""

import numpy as np

from hpo.ensemble.mlp import MLP, Adam, RotatedAdam, get_learning_rate

STEP_COUNT = 100


def fit_correlated_inputs(create_optimizer):
    """Return the mean squared error of a linear layer whose target is a difference of inputs."""
    rng = np.random.default_rng(0)
    inputs = (rng.normal(size=(500, 1)) + 0.1 * rng.normal(size=(500, 8))).astype(np.float32)
    inputs[:, -1] = 0  # its gradient is always 0, so the covariance is singular
    targets = 2 * (inputs[:, :1] - inputs[:, 1:2])
    network = MLP.create_random([8, 1], rng)
    optimizer = create_optimizer(network)
    for step in range(STEP_COUNT):
        activations = network.run_forward(inputs)
        errors = activations[-1] - targets
        network.run_backward(activations, errors / len(inputs), optimizer.gradient)
        optimizer.update_weights(get_learning_rate(0.1, step / STEP_COUNT))
    return (errors**2).mean()


def test_rotated_adam_converges_faster_than_adam_on_correlated_inputs():
    adam_error = fit_correlated_inputs(lambda network: Adam(network.weights, 0))
    assert fit_correlated_inputs(lambda network: RotatedAdam(network, 0)) < adam_error / 10
