"""Estimate each shortlisted species' probability of being missing.

A multi-head attention network weights the neighbors, and each head gives one vote on presence and
one on counts. An output network scores each species from those votes and its other features. The
two are trained jointly on the log loss. Array shapes are named as in `features`.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from hpo.ensemble.checklists.combiner_passes import HEAD_COUNT, VOTE_INPUT_COUNT, CombinerPass
from hpo.ensemble.checklists.features import Features
from hpo.ensemble.mlp import MLP, RotatedAdam, get_learning_rate

EPOCHS = 2
_ATTENTION_HIDDEN_SIZES = [32]
_OUTPUT_HIDDEN_SIZES = [64, 32]
_MAX_BATCH_SIZE = 64
_MIN_BATCH_SIZE = 8
_MIN_BATCHES_PER_EPOCH = 50
_LEARNING_RATE = 2.5e-2
_WEIGHT_DECAY = 0.1
_SCALING_SAMPLE_SIZE = 2000  # queries from which the features' means and deviations are estimated
_MAX_ONE_HOT_SPECIES = 128


class Combiner(NamedTuple):
    """The stack's meta-learner."""

    attention_network: MLP
    output_network: MLP
    neighbor_scaling: np.ndarray  # (2, neighbor features): the means and standard deviations
    species_scaling: np.ndarray  # (2, species features)

    @classmethod
    def create_untrained(
        cls,
        features: Features,
        query_indices: np.ndarray,
        rng: np.random.Generator,
        species_count: int = 0,
    ) -> Self:
        """Return a random combiner, with its input scaling fitted to the given queries.

        A `species_count` from 1 to _MAX_ONE_HOT_SPECIES adds the species as a one-hot input.
        """
        sample = features.take(rng.permutation(query_indices)[:_SCALING_SAMPLE_SIZE])
        one_hot_count = species_count if species_count <= _MAX_ONE_HOT_SPECIES else 0
        input_count = VOTE_INPUT_COUNT + sample.species.shape[-1] + one_hot_count
        attention_sizes = [sample.neighbors.shape[1], *_ATTENTION_HIDDEN_SIZES, HEAD_COUNT]
        return cls(
            MLP.create_random(attention_sizes, rng),
            MLP.create_random([input_count, *_OUTPUT_HIDDEN_SIZES, 1], rng),
            _fit_scaling(sample.neighbors.mT),
            _fit_scaling(sample.species),
        )

    def predict_probabilities(self, features: Features) -> np.ndarray:
        """Return (q, c) probabilities."""
        return self.make_pass(features).predict_outputs().probabilities

    def compute_neighbor_weights(self, features: Features) -> np.ndarray:
        """Return the (q, k) attention weights, averaged over the heads."""
        return self.make_pass(features).predict_outputs().neighbor_weights.mean(axis=2)

    def train_epochs(
        self,
        features: Features,
        hidden: np.ndarray,
        query_indices: np.ndarray,
        rng: np.random.Generator,
    ) -> Iterator[None]:
        """Learn the (q, max hidden) `hidden` species of the given queries. Yield every epoch."""
        attention_optimizer = RotatedAdam(self.attention_network, _WEIGHT_DECAY)
        output_optimizer = RotatedAdam(self.output_network, _WEIGHT_DECAY)
        batch_size = len(query_indices) // _MIN_BATCHES_PER_EPOCH
        batch_size = min(max(batch_size, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
        combiner_pass = self.make_pass(features)
        for epoch in range(EPOCHS):
            order = rng.permutation(query_indices)
            for start in range(0, len(order), batch_size):
                batch = order[start : start + batch_size]
                combiner_pass.compute_gradients(
                    batch, hidden, attention_optimizer.gradient, output_optimizer.gradient
                )
                progress = (epoch + start / len(order)) / EPOCHS
                for optimizer in (attention_optimizer, output_optimizer):
                    optimizer.update_weights(get_learning_rate(_LEARNING_RATE, progress))
            yield

    def make_pass(self, features: Features) -> CombinerPass:
        return CombinerPass(
            self.attention_network,
            self.output_network,
            self.neighbor_scaling,
            self.species_scaling,
            features,
        )


def _fit_scaling(features: np.ndarray) -> np.ndarray:
    """Return (2, features) means and standard deviations, over the first two axes."""
    means = features.mean((0, 1), np.float64)
    deviations = features.std((0, 1), np.float64)
    return np.array([means, np.where(deviations > 1e-4, deviations, 1)], np.float32)
