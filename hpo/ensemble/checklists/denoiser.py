"""A denoising network, which learns to predict the species hidden from a checklist."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from hpo.ensemble.mlp import MLP, Adam, compute_softmax, get_learning_rate
from hpo.splitting.base import Splitter
from hpo.splitting.holdout import get_hidden_cells, get_hide_bounds, remove_hidden_items

EPOCHS = 26
_HIDDEN_UNITS = 128
_MAX_ROWS_PER_EPOCH = 8192  # a larger training set is sampled
_MAX_BATCH_SIZE = 256
_MIN_BATCHES_PER_EPOCH = 12
_LEARNING_RATE = 1.2e-2
_WEIGHT_DECAY = 0.3


class Denoiser(MLP):
    """Maps a checklist's log counts and presence to a softmax over its unseen species."""

    @classmethod
    def create_untrained(cls, species_count: int, rng: np.random.Generator) -> Self:
        layer_sizes = [2 * species_count, _HIDDEN_UNITS, _HIDDEN_UNITS, species_count]
        return cls.create_random(layer_sizes, rng)

    def predict_scores(self, counts: np.ndarray) -> np.ndarray:
        """Return (queries, species) probabilities of being a given one of the hidden species."""
        logits = self.run_forward(_encode_inputs(counts)[:, None])[-1][:, 0]
        return _compute_unseen_softmax(logits, counts)

    def train_epochs(
        self, splitter: Splitter, rows: np.ndarray, rng: np.random.Generator
    ) -> Iterator[None]:
        """Train on these `rows` of the splitter's training set, yielding after every epoch.

        Each epoch hides other species.
        """
        train_counts = splitter.train.values
        optimizer = Adam(self.weights, _WEIGHT_DECAY)
        min_hidden, _ = get_hide_bounds(splitter.validation.hide)
        rows = rows[np.count_nonzero(train_counts, axis=1)[rows] > min_hidden]
        for epoch in range(EPOCHS):
            epoch_rows = rng.permutation(rows)[:_MAX_ROWS_PER_EPOCH]
            hidden = splitter.sample_hidden_items(epoch_rows, rng)
            counts = remove_hidden_items(train_counts[epoch_rows], hidden)
            hidden_rows, hidden_species = get_hidden_cells(hidden)
            hidden_counts = np.bincount(hidden_rows, minlength=len(counts))
            targets = np.zeros(counts.shape, np.float32)
            targets[hidden_rows, hidden_species] = 1 / hidden_counts[hidden_rows]
            batch_size = min(max(len(counts) // _MIN_BATCHES_PER_EPOCH, 1), _MAX_BATCH_SIZE)
            for start in range(0, len(counts), batch_size):
                batch = slice(start, start + batch_size)
                activations = self.run_forward(_encode_inputs(counts[batch]))
                probabilities = _compute_unseen_softmax(activations[-1], counts[batch])
                # A checklist without hidden species contributes no gradient.
                logit_gradient = probabilities * (hidden_counts[batch, None] > 0) - targets[batch]
                self.run_backward(activations, logit_gradient / batch_size, optimizer.gradient)
                progress = (epoch + start / len(counts)) / EPOCHS
                optimizer.update_weights(get_learning_rate(_LEARNING_RATE, progress))
            yield


def _encode_inputs(counts: np.ndarray) -> np.ndarray:
    """Return (rows, 2 · species) half log counts and presence."""
    species_count = counts.shape[1]
    inputs = np.zeros((len(counts), 2, species_count), np.float32)
    is_present = counts != 0
    rows, species = np.divmod(np.flatnonzero(is_present), species_count)
    inputs[rows, 0, species] = np.log1p(counts[rows, species]) / 2
    inputs[:, 1] = is_present
    return inputs.reshape(len(counts), 2 * species_count)


def _compute_unseen_softmax(logits: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the softmax over the species whose count is 0."""
    return compute_softmax(logits - np.float32(1e4) * (counts != 0))
