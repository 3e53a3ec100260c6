"""Rank the union of two models' top items, by a small network on both models' scores and ranks."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from hpo.data.dataset import PAD_INDEX
from hpo.ensemble.mlp import MLP, Adam, compute_softmax, get_learning_rate
from hpo.neighbors.voting.ranking import Ranking

_HIDDEN_UNITS = 32
_EPOCHS = 8
_MIN_STEPS = 100
_MAX_STEPS = 1500
_BATCH_SIZE = 64
_LEARNING_RATE = 0.01
_WEIGHT_DECAY = 0.01
_SCALING_SAMPLE_SIZE = 2000  # queries from which the features' means and deviations are estimated
_MIN_SCORE_RATIO = 1e-3  # to a query's best score; lower scores are not distinguished
_UNRANKED_SCORE_RATIO = 0.7  # the score of an item that a model omits, relative to its last item's


class Shortlist(NamedTuple):
    """Each query's candidate items, and their features."""

    items: np.ndarray  # (queries, positions) in tie-breaking order; PAD_INDEX at unused positions
    features: np.ndarray  # (queries, positions, features) float32

    @classmethod
    def concatenate(cls, shortlists: Sequence[Shortlist]) -> Self:
        return cls(
            np.concatenate([shortlist.items for shortlist in shortlists]),
            np.concatenate([shortlist.features for shortlist in shortlists]),
        )

    def take(self, selection: np.ndarray) -> Shortlist:
        return Shortlist(self.items[selection], self.features[selection])


def build_shortlist(
    rankings: Sequence[Ranking],
    precedence: np.ndarray,
    frequency: np.ndarray,
    item_counts: np.ndarray,
) -> Shortlist:
    """Merge two rankings of equal depth.

    Args:
        rankings: The two models' (queries, depth) items and scores.
        precedence: (items,) the rank that breaks ties.
        frequency: (items,) the number of training rows that have each item.
        item_counts: (queries,) the number of items that each query has.
    """
    depth = rankings[0].items.shape[1]
    merged = np.hstack([ranking.items for ranking in rankings])
    order = np.argsort(precedence[merged] - len(precedence) * (merged < 0), axis=1, kind="stable")
    items = np.take_along_axis(merged, order, 1)
    # Each item's rank in each ranking, or `depth` if that ranking omits it.
    first_ranks = np.minimum(order, depth)
    second_ranks = np.where(order < depth, depth, order - depth)
    # An item of both rankings has two adjacent entries. The first gets both ranks.
    is_duplicate = items[:, :-1] == items[:, 1:]
    second_ranks[:, :-1][is_duplicate] = second_ranks[:, 1:][is_duplicate]
    items[:, 1:][is_duplicate] = PAD_INDEX

    log_ranks = np.log(np.append(np.arange(depth) + 1, 1.5 * depth))
    columns = [np.log1p(frequency)[items], np.log1p(item_counts)[:, None]]
    for (_, scores), ranks in zip(rankings, (first_ranks, second_ranks), strict=True):
        best_scores = np.maximum(scores[:, :1], 1e-12)
        extended_scores = np.hstack([scores, _UNRANKED_SCORE_RATIO * scores[:, -1:]])
        log_ratios = np.log(extended_scores / best_scores + _MIN_SCORE_RATIO)
        columns += [
            np.take_along_axis(log_ratios, ranks, 1),
            log_ranks[ranks],
            np.log(best_scores),
            log_ratios[:, depth // 3, None],  # how fast the query's scores decay
        ]
    return Shortlist(items, np.stack(np.broadcast_arrays(*columns), axis=-1, dtype=np.float32))


class Reranker(NamedTuple):
    """A network that gives a softmax over each query's shortlist."""

    network: MLP
    scaling: np.ndarray  # (2, features): their means and standard deviations

    @classmethod
    def fit(cls, shortlist: Shortlist, relevance: np.ndarray, rng: np.random.Generator) -> Reranker:
        """Minimize the cross-entropy with (queries, positions) `relevance`, 0 unless hidden."""
        sample = shortlist.features[:: len(relevance) // _SCALING_SAMPLE_SIZE + 1]
        means = sample.mean((0, 1), np.float64)
        deviations = sample.std((0, 1), np.float64)
        scaling = np.array([means, np.maximum(deviations, 1e-3)], np.float32)
        reranker = cls(MLP.create_random([len(means), _HIDDEN_UNITS, 1], rng), scaling)
        labeled_queries = np.flatnonzero(relevance.any(axis=1))
        if not len(labeled_queries):
            return reranker
        optimizer = Adam(reranker.network.weights, _WEIGHT_DECAY)
        full_step_count = _EPOCHS * len(labeled_queries) // _BATCH_SIZE
        step_count = min(max(full_step_count, _MIN_STEPS), _MAX_STEPS)
        for step in range(step_count):
            batch = rng.choice(labeled_queries, _BATCH_SIZE)
            activations, probabilities = reranker._run_forward(shortlist.take(batch))
            targets = relevance[batch].astype(np.float32)
            logit_gradient = probabilities * targets.sum(axis=1, keepdims=True) - targets
            reranker.network.run_backward(
                activations, logit_gradient[..., None], optimizer.gradient
            )
            optimizer.update_weights(get_learning_rate(_LEARNING_RATE, (step + 0.5) / step_count))
        return reranker

    def rank_items(self, shortlist: Shortlist, top: int | None = None) -> Ranking:
        """Return the `top` items, or all. The scores are the softmax over the shortlist."""
        _, probabilities = self._run_forward(shortlist)
        scores = probabilities.astype(np.float64) * (shortlist.items != PAD_INDEX)
        order = np.argsort(-scores, axis=1, kind="stable")[:, :top]
        items = np.take_along_axis(shortlist.items, order, 1)
        return Ranking(items, np.take_along_axis(scores, order, 1))

    def _run_forward(self, shortlist: Shortlist) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the network's activations, and (queries, positions) probabilities."""
        means, deviations = self.scaling
        activations = self.network.run_forward((shortlist.features - means) / deviations)
        logits = np.where(shortlist.items == PAD_INDEX, -1e9, activations[-1][..., 0])
        return activations, compute_softmax(logits)
