"""The combiner's compiled forward and backward passes.

They process one query at a time, so its activations stay in the CPU cache. A network's *samples*
are the query's neighbors or its shortlisted species. Shapes are named as in `features`.
"""

from typing import NamedTuple, Self

import numpy as np

from hpo.ensemble.checklists.features import Features
from hpo.ensemble.mlp import MIN_LOGIT, MLP
from hpo.errors import HpoError
from hpo.neighbors.jit import jit_cached, jit_internal
from hpo.neighbors.simd.exponential import compute_exp
from hpo.neighbors.simd.matmul import add_matrix_product, multiply_matrices

HEAD_COUNT = 6
VOTE_INPUT_COUNT = 3 * HEAD_COUNT  # presence, log presence and counts

_ZERO = np.float32(0)
_VOTE_SMOOTHING = np.float32(0.02)  # added to a vote before its logarithm is taken
_LOGIT_OFFSET = 1.5  # subtracted from the output, since most shortlisted species are not missing


class CombinerOutputs(NamedTuple):
    probabilities: np.ndarray  # (q, c)
    neighbor_weights: np.ndarray  # (q, k, heads)


class _Network(NamedTuple):
    """An `MLP` with its buffers. An entry of 1 follows each layer's inputs, for the bias."""

    layers: tuple[np.ndarray, ...]  # each (inputs + 1, outputs)
    inputs: np.ndarray  # (inputs + 1, samples)
    activations: tuple[np.ndarray, ...]  # (samples, outputs + 1) of each layer
    gradients: tuple[np.ndarray, ...]  # with respect to `activations`, before their ReLU

    @classmethod
    def allocate(cls, network: MLP, sample_count: int) -> Self:
        input_count, *output_counts = network.layer_sizes
        activations = tuple(np.ones((sample_count, n + 1), np.float32) for n in output_counts)
        inputs = np.ones((input_count + 1, sample_count), np.float32)
        return cls(
            tuple(network.layers), inputs, activations, tuple(map(np.zeros_like, activations))
        )


class _Votes(NamedTuple):
    """The buffers between the two networks."""

    weights: np.ndarray  # (k, heads) of the neighbors
    presence: np.ndarray  # (c, k)
    presence_votes: np.ndarray  # (c, heads)
    count_votes: np.ndarray  # (c, heads)
    input_gradient: np.ndarray  # (c, VOTE_INPUT_COUNT) of the output network


class _State(NamedTuple):
    attention: _Network
    output: _Network
    votes: _Votes
    neighbor_scaling: np.ndarray
    species_scaling: np.ndarray
    features: Features


class _Backward(NamedTuple):
    """What a backward pass needs of each layer of a network."""

    transposed_layers: tuple[np.ndarray, ...]  # each (outputs, inputs + 1)
    weight_gradients: tuple[np.ndarray, ...]  # each (inputs + 1, outputs)

    @classmethod
    def create(cls, network: MLP, weight_gradient: np.ndarray) -> Self:
        """Set the flat `weight_gradient` to 0, so that the pass can add to it."""
        weight_gradient.fill(0)
        transposed_layers = tuple(layer.T.copy() for layer in network.layers)
        return cls(transposed_layers, tuple(network.split_layers(weight_gradient)))


class CombinerPass:
    """Runs the fields of a `Combiner` on `features`. It sees later updates of the weights."""

    def __init__(
        self,
        attention_network: MLP,
        output_network: MLP,
        neighbor_scaling: np.ndarray,
        species_scaling: np.ndarray,
        features: Features,
    ) -> None:
        _check_shapes(
            attention_network, output_network, neighbor_scaling, species_scaling, features
        )
        self._attention_network = attention_network
        self._output_network = output_network
        _, shortlist_size, k = features.log_counts.shape
        shapes = [
            (k, HEAD_COUNT),
            (shortlist_size, k),
            (shortlist_size, HEAD_COUNT),
            (shortlist_size, HEAD_COUNT),
            (shortlist_size, VOTE_INPUT_COUNT),
        ]
        self._state = _State(
            _Network.allocate(attention_network, k),
            _Network.allocate(output_network, shortlist_size),
            _Votes(*(np.empty(shape, np.float32) for shape in shapes)),
            neighbor_scaling.copy(),
            species_scaling.copy(),
            features,
        )

    def predict_outputs(self) -> CombinerOutputs:
        query_count, shortlist_size, k = self._state.features.log_counts.shape
        outputs = CombinerOutputs(
            np.empty((query_count, shortlist_size), np.float32),
            np.empty((query_count, k, HEAD_COUNT), np.float32),
        )
        _write_outputs(self._state, outputs)
        return outputs

    def compute_gradients(
        self,
        batch: np.ndarray,
        hidden: np.ndarray,
        attention_gradient: np.ndarray,
        output_gradient: np.ndarray,
    ) -> None:
        """Write the gradients of the loss with respect to each network's weights.

        The loss is the log loss for the (q, max hidden) `hidden` species, summed over the shortlist
        and averaged over the queries whose indices are in `batch`.
        """
        is_hidden = self._state.features.shortlist[batch, :, None] == hidden[batch, None]
        _add_gradients(
            self._state,
            batch,
            is_hidden.any(axis=2),
            _Backward.create(self._attention_network, attention_gradient),
            _Backward.create(self._output_network, output_gradient),
        )


def _check_shapes(
    attention_network: MLP,
    output_network: MLP,
    neighbor_scaling: np.ndarray,
    species_scaling: np.ndarray,
    features: Features,
) -> None:
    """Reject the arrays of a damaged model file, since compiled code checks no bounds."""
    neighbor_width, species_width = features.neighbors.shape[1], features.species.shape[2]
    one_hot_count = output_network.layer_sizes[0] - VOTE_INPUT_COUNT - species_width
    if not (
        neighbor_scaling.shape == (2, neighbor_width)
        and species_scaling.shape == (2, species_width)
        and attention_network.layer_sizes[[0, -1]].tolist() == [neighbor_width, HEAD_COUNT]
        and output_network.layer_sizes[-1] == 1
        and (one_hot_count == 0 or one_hot_count > features.shortlist.max(initial=0))
    ):
        raise HpoError(
            f"The stack's combiner does not match its {neighbor_width} neighbor features and "
            f"{species_width} species features. Build the stack again with `hpo stack`."
        )


@jit_cached
def _write_outputs(state: _State, outputs: CombinerOutputs) -> None:
    probabilities = outputs.probabilities
    for query in range(len(probabilities)):
        _run_combiner(state, query)
        for i in range(probabilities.shape[1]):
            probabilities[query, i] = _get_probability(state.output, i)
        weights = outputs.neighbor_weights[query]
        for cell in range(weights.size):
            weights.flat[cell] = state.votes.weights.flat[cell]


@jit_cached
def _add_gradients(
    state: _State, batch: np.ndarray, is_hidden: np.ndarray, attention: _Backward, output: _Backward
) -> None:
    logit_gradient = state.output.gradients[-1]
    for slot in range(len(batch)):
        query = batch[slot]
        _run_combiner(state, query)
        for i in range(len(logit_gradient)):
            error = _get_probability(state.output, i) - is_hidden[slot, i]
            logit_gradient[i, 0] = error * state.features.is_unseen[query, i] / len(batch)
        _backpropagate_network(state.output, output)
        multiply_matrices(
            state.output.gradients[0][:, :-1],
            output.transposed_layers[0],
            state.votes.input_gradient,
        )
        _backpropagate_votes(
            state.votes, state.features.log_counts[query], state.attention.gradients[-1]
        )
        _backpropagate_network(state.attention, attention)


@jit_internal
def _run_combiner(state: _State, query: int) -> None:
    """Fill the activations of both networks, and the votes between them."""
    attention, output, votes, neighbor_scaling, species_scaling, features = state
    neighbors, species = features.neighbors[query], features.species[query]
    for feature in range(len(neighbors)):
        mean, deviation = neighbor_scaling[0, feature], neighbor_scaling[1, feature]
        for j in range(neighbors.shape[1]):
            attention.inputs[feature, j] = (neighbors[feature, j] - mean) / deviation
    _run_network(attention)
    _compute_votes(attention.activations[-1], features.log_counts[query], votes)

    inputs = output.inputs
    for head in range(HEAD_COUNT):
        for i in range(len(species)):
            vote = votes.presence_votes[i, head] + _VOTE_SMOOTHING
            inputs[head, i] = 2 * vote - 0.7  # the constants center these inputs near 0
            inputs[HEAD_COUNT + head, i] = np.log(vote) + 1.5
            inputs[2 * HEAD_COUNT + head, i] = votes.count_votes[i, head] - 0.4
    for feature in range(species.shape[1]):
        mean, deviation = species_scaling[0, feature], species_scaling[1, feature]
        for i in range(len(species)):
            inputs[VOTE_INPUT_COUNT + feature, i] = (species[i, feature] - mean) / deviation
    one_hot = inputs[VOTE_INPUT_COUNT + species.shape[1] : -1]
    if len(one_hot):
        for cell in range(one_hot.size):
            one_hot.flat[cell] = 0
        for i in range(len(species)):
            one_hot[features.shortlist[query, i], i] = 1
    _run_network(output)


@jit_internal
def _get_probability(output: _Network, position: int) -> float:
    return 1 / (1 + np.exp(_LOGIT_OFFSET - output.activations[-1][position, 0]))


@jit_internal
def _run_network(network: _Network) -> None:
    layers, inputs, activations, _ = network
    multiply_matrices(inputs.T, layers[0], activations[0][:, :-1])
    for depth in range(1, len(layers)):
        hidden = activations[depth - 1]
        for cell in range(hidden.size):
            # The ReLU. A conditional would compile to a masked store, which is slow on some CPUs.
            hidden.flat[cell] = (hidden.flat[cell] + abs(hidden.flat[cell])) * np.float32(0.5)
        multiply_matrices(hidden, layers[depth], activations[depth][:, :-1])


@jit_internal
def _backpropagate_network(network: _Network, backward: _Backward) -> None:
    """Add to the weights' gradients, given the last of `network.gradients`."""
    _, inputs, activations, gradients = network
    for depth in range(len(activations) - 1, 0, -1):
        hidden, hidden_gradient = activations[depth - 1], gradients[depth - 1]
        gradient = gradients[depth][:, :-1]
        add_matrix_product(hidden.T, gradient, backward.weight_gradients[depth])
        multiply_matrices(gradient, backward.transposed_layers[depth], hidden_gradient[:, :-1])
        for cell in range(hidden.size):
            hidden_gradient.flat[cell] *= np.float32(hidden.flat[cell] > 0)
    add_matrix_product(inputs, gradients[0][:, :-1], backward.weight_gradients[0])


@jit_internal
def _compute_votes(logits: np.ndarray, log_counts: np.ndarray, votes: _Votes) -> None:
    """Weight the neighbors by each head's softmax of the (k, heads + 1) `logits`."""
    weights, presence = votes.weights, votes.presence
    for head in range(HEAD_COUNT):
        max_logit = logits[0, head]
        for j in range(len(weights)):
            max_logit = max(max_logit, logits[j, head])
        for j in range(len(weights)):
            weights[j, head] = logits[j, head] - max_logit
    for cell in range(weights.size):
        weights.flat[cell] = compute_exp(max(weights.flat[cell], np.float32(MIN_LOGIT)))
    for head in range(HEAD_COUNT):
        total = _ZERO
        for j in range(len(weights)):
            total += weights[j, head]
        scale = np.float32(1) / total
        for j in range(len(weights)):
            weights[j, head] *= scale
    for cell in range(presence.size):
        presence.flat[cell] = log_counts.flat[cell] > 0
    multiply_matrices(presence, weights, votes.presence_votes)
    multiply_matrices(log_counts, weights, votes.count_votes)


@jit_internal
def _backpropagate_votes(votes: _Votes, log_counts: np.ndarray, gradient: np.ndarray) -> None:
    """Write the (k, heads + 1) `gradient` of the logits, given `votes.input_gradient`."""
    weights, input_gradient = votes.weights, votes.input_gradient
    presence_gradient = input_gradient[:, :HEAD_COUNT]
    for i in range(len(input_gradient)):
        for head in range(HEAD_COUNT):
            vote = votes.presence_votes[i, head] + _VOTE_SMOOTHING
            log_gradient = input_gradient[i, HEAD_COUNT + head]
            presence_gradient[i, head] = 2 * presence_gradient[i, head] + log_gradient / vote
    multiply_matrices(votes.presence.T, presence_gradient, gradient[:, :-1])
    add_matrix_product(log_counts.T, input_gradient[:, 2 * HEAD_COUNT :], gradient[:, :-1])
    for head in range(HEAD_COUNT):
        mean = _ZERO
        for j in range(len(weights)):
            mean += gradient[j, head] * weights[j, head]
        for j in range(len(weights)):
            gradient[j, head] = weights[j, head] * (gradient[j, head] - mean)
