"""Scorers of recommended items against the items that were held out."""

import numpy as np

from hpo.data.dataset import PAD_INDEX
from hpo.scoring.base import PredictionType, Scorer

# With more held-out items per query, a binary search is faster than comparing all pairs.
_MAX_PAIRWISE_ITEMS = 16


class HeldOutItems:
    """The `y_true` of a recommendation task.

    `hidden` is (queries, max held out) indices below `item_count`, padded with PAD_INDEX.
    """

    def __init__(self, hidden: np.ndarray, item_count: int) -> None:
        is_item = hidden != PAD_INDEX
        self.hidden = hidden
        self.item_count = item_count
        self.counts = is_item.sum(axis=1)
        # Queries lie along the last axis, which makes NumPy's inner loops long. The padding is
        # changed so that it does not equal that of the predictions.
        self._columns = np.ascontiguousarray(np.where(is_item, hidden, PAD_INDEX - 1).T)
        self._row_offsets = np.arange(len(hidden))[:, None] * (item_count + 1)
        self._sorted_cells = np.sort((self._row_offsets + hidden)[is_item])

    def find_hits(self, items: np.ndarray) -> np.ndarray:
        """Return a (top, queries) mask of the (queries, top) `items` that were held out."""
        if len(self._columns) <= _MAX_PAIRWISE_ITEMS:
            return (np.ascontiguousarray(items.T)[:, None] == self._columns).any(axis=1)
        cells = self._row_offsets + items
        positions = self._sorted_cells.searchsorted(cells)
        return (self._sorted_cells.take(positions, mode="clip") == cells).T

    def compute_ratios(self, numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
        """Divide for each query. The result is NaN for a query with no held-out item."""
        ratios = np.full(len(denominators), np.nan)
        return np.divide(numerators, denominators, ratios, where=self.counts > 0)


def compute_hamming_loss(items: np.ndarray, y_true: HeldOutItems) -> np.ndarray:
    """Return the fraction of all items that are recommended or held out, but not both."""
    recommended = (np.ascontiguousarray(items.T) != PAD_INDEX).sum(axis=0, dtype=np.int32)
    hit_counts = y_true.find_hits(items).sum(axis=0, dtype=np.int32)
    return (recommended + y_true.counts - 2 * hit_counts) / y_true.item_count


def compute_recall(items: np.ndarray, y_true: HeldOutItems) -> np.ndarray:
    return y_true.compute_ratios(y_true.find_hits(items).sum(axis=0), y_true.counts)


def compute_ndcg(ranking: np.ndarray, y_true: HeldOutItems) -> np.ndarray:
    """Return Σ 1 / log₂(rank + 1) over the hits, divided by that of an ideal ranking."""
    discounts = 1 / np.log2(np.arange(ranking.shape[1]) + 2)
    ideal_gains = discounts.cumsum()[np.minimum(y_true.counts, len(discounts)) - 1]
    gains = (y_true.find_hits(ranking) * discounts[:, None]).sum(axis=0)
    return y_true.compute_ratios(gains, ideal_gains)


def compute_average_precision(ranking: np.ndarray, y_true: HeldOutItems) -> np.ndarray:
    """Return the sum of the precision at each hit, divided by the number of held-out items."""
    hits = y_true.find_hits(ranking)
    precisions = hits.cumsum(axis=0) / np.arange(1, len(hits) + 1)[:, None]
    return y_true.compute_ratios((precisions * hits).sum(axis=0), y_true.counts)


def _compute_defined_mean(sample_scores: np.ndarray) -> float:
    """Return the mean over the queries that have a held-out item, or 0 if none has."""
    defined = sample_scores[~np.isnan(sample_scores)]
    return float(defined.mean()) if len(defined) else 0.0


SCORERS = (
    Scorer("mae", False, PredictionType.TOP_ITEMS, compute_hamming_loss),
    Scorer("recall", True, PredictionType.TOP_ITEMS, compute_recall, _compute_defined_mean),
    Scorer("ndcg", True, PredictionType.RANKING, compute_ndcg, _compute_defined_mean),
    Scorer("map", True, PredictionType.RANKING, compute_average_precision, _compute_defined_mean),
)
