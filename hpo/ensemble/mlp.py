"""A small float32 multilayer perceptron with ReLU activations, and its optimizers."""

from itertools import pairwise
from typing import Self

import numpy as np

_WARMUP_FRACTION = 0.05  # of training, over which the learning rate rises before it decays to 0
_BASIS_INTERVAL = 16  # steps
_COVARIANCE_DECAY = 0.97
MIN_LOGIT = -30  # below this, products of probabilities become subnormal, and so slow


class Adam:
    """Updates `weights` in place from `gradient`, with decoupled weight decay (AdamW).

    Attributes:
        gradient: The buffer to write each step's gradient to. `update_weights` overwrites it.
    """

    def __init__(self, weights: np.ndarray, weight_decay: float) -> None:
        self.gradient = np.zeros_like(weights)
        self._weights = weights
        self._weight_decay = weight_decay
        self._first_moment = np.zeros_like(weights)
        self._second_moment = np.zeros_like(weights)

    def update_weights(self, learning_rate: float) -> None:
        self._convert_gradient_to_step()
        self.gradient *= learning_rate
        self._weights *= 1 - learning_rate * self._weight_decay
        self._weights -= self.gradient

    def _convert_gradient_to_step(self) -> None:
        buffer = self.gradient
        buffer += 1e-12  # keeps the moments of unused weights from becoming subnormal
        self._first_moment *= 0.9
        self._first_moment += buffer
        buffer *= buffer
        self._second_moment *= 0.99
        self._second_moment += buffer
        # The moments are 10 and 100 times the usual ones, which cancels in their ratio.
        np.sqrt(self._second_moment, out=buffer)
        buffer += 1e-7
        np.divide(self._first_moment, buffer, out=buffer)


class RotatedAdam(Adam):
    """AdamW in the eigenbasis of each layer's gradient covariance over its inputs.

    This is the optimizer SOAP, on one side only. The combiner, whose inputs are strongly
    correlated, needs half as many steps as with `Adam`.
    """

    def __init__(self, network: MLP, weight_decay: float) -> None:
        super().__init__(network.weights, weight_decay)
        arrays = self.gradient, self._first_moment, self._second_moment
        self._layers = [
            _RotatedLayer(*matrices)
            for matrices in zip(*map(network.split_layers, arrays), strict=True)
        ]
        self._step = 0

    def _convert_gradient_to_step(self) -> None:
        # The covariance changes fastest at first, so the basis is also updated at powers of 2.
        is_basis_step = self._step % _BASIS_INTERVAL == 0 or self._step.bit_count() == 1
        for layer in self._layers:
            layer.update_covariance()
            if is_basis_step:
                layer.update_basis()
            layer.gradient[:] = layer.basis.T @ layer.gradient
        super()._convert_gradient_to_step()
        for layer in self._layers:
            layer.gradient[:] = layer.basis @ layer.gradient
        self._step += 1


class _RotatedLayer:
    """One layer's (inputs + 1, outputs) views of the optimizer's arrays, and their basis."""

    def __init__(
        self, gradient: np.ndarray, first_moment: np.ndarray, second_moment: np.ndarray
    ) -> None:
        self.gradient = gradient
        self.basis = np.eye(len(gradient), dtype=gradient.dtype)
        self._first_moment = first_moment
        self._second_moment = second_moment
        self._covariance = np.zeros(self.basis.shape)

    def update_covariance(self) -> None:
        self._covariance *= _COVARIANCE_DECAY
        self._covariance += self.gradient @ self.gradient.T

    def update_basis(self) -> None:
        """Carry both moments over to the new basis. Stale ones would cause very large steps."""
        basis = np.linalg.eigh(self._covariance).eigenvectors.astype(self.basis.dtype)
        rotation = basis.T @ self.basis
        self._first_moment[:] = rotation @ self._first_moment
        self._second_moment[:] = rotation**2 @ self._second_moment
        self.basis = basis


def get_learning_rate(peak_rate: float, progress: float) -> float:
    """Return the rate at `progress`, from 0 to 1, of a linear warm-up and a linear decay."""
    return peak_rate * min(progress / _WARMUP_FRACTION, (1 - progress) / (1 - _WARMUP_FRACTION))


def compute_softmax(logits: np.ndarray) -> np.ndarray:
    """Return the softmax over the last axis."""
    result = np.maximum(logits - logits.max(axis=-1, keepdims=True), MIN_LOGIT)
    np.exp(result, out=result)
    result /= result.sum(axis=-1, keepdims=True)
    return result


class MLP:
    """A multilayer perceptron whose last layer is linear.

    Args:
        layer_sizes: The number of inputs, of units in each hidden layer, and of outputs.
        weights: Each layer's (inputs + 1, outputs) matrix, flattened and concatenated. The last
            row of a matrix is the bias.
    """

    def __init__(self, layer_sizes: np.ndarray, weights: np.ndarray) -> None:
        self.layer_sizes = layer_sizes
        self.weights = weights
        self.layers = self.split_layers(weights)

    @classmethod
    def create_random(cls, layer_sizes: list[int], rng: np.random.Generator) -> Self:
        """Return a network with LeCun normal weights and zero biases."""
        weight_count = sum((inputs + 1) * outputs for inputs, outputs in pairwise(layer_sizes))
        network = cls(np.array(layer_sizes), np.zeros(weight_count, np.float32))
        for layer in network.layers:
            layer[:-1] = rng.normal(0, (len(layer) - 1) ** -0.5, layer[:-1].shape)
        return network

    def run_forward(self, inputs: np.ndarray) -> list[np.ndarray]:
        """Return the (..., features) `inputs`, each hidden layer's activations, and the outputs."""
        activations = [inputs]
        for layer in self.layers:
            outputs = activations[-1] @ layer[:-1]
            outputs += layer[-1]
            if layer is not self.layers[-1]:
                np.maximum(outputs, 0, out=outputs)
            activations.append(outputs)
        return activations

    def run_backward(
        self,
        activations: list[np.ndarray],
        output_gradient: np.ndarray,
        weight_gradient: np.ndarray,
    ) -> None:
        """Backpropagate.

        Args:
            activations: The result of `run_forward`.
            output_gradient: The gradient of the loss with respect to the outputs.
            weight_gradient: Receives the gradient with respect to `weights`.
        """
        gradient = output_gradient
        for depth, layer_gradient in reversed(list(enumerate(self.split_layers(weight_gradient)))):
            weights = self.layers[depth][:-1]
            inputs = activations[depth].reshape(-1, len(weights))
            gradient = gradient.reshape(len(inputs), -1)
            np.matmul(inputs.T, gradient, out=layer_gradient[:-1])
            np.matmul(np.ones(len(gradient), gradient.dtype), gradient, out=layer_gradient[-1])
            if depth:
                gradient = np.dot(gradient, weights.T)
                gradient *= inputs > 0

    def split_layers(self, flat: np.ndarray) -> list[np.ndarray]:
        """Return each layer's matrix as a view of `flat`."""
        layers = []
        start = 0
        for inputs, outputs in pairwise(self.layer_sizes.tolist()):
            stop = start + (inputs + 1) * outputs
            layers.append(flat[start:stop].reshape(inputs + 1, outputs))
            start = stop
        return layers
