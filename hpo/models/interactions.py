"""The user-item count matrix in the sparse forms that the user kNN and the item kNN search."""

from functools import cached_property
from typing import Any

import numpy as np

from hpo.config.space import Space
from hpo.neighbors.sparse_rows import SparseRows
from hpo.neighbors.transforms import transform_sparse_counts
from hpo.neighbors.voting.sparse import CandidateItems

MAX_CACHED_NONZEROS = 1 << 26  # over all transforms, or all folds, that are kept in memory
MIN_CACHE_ENTRIES = 4


def to_csr(counts: Any) -> Any:
    """Convert dense or sparse `counts` to a SciPy CSR array."""
    from scipy.sparse import csr_array

    return csr_array(counts)


def to_sparse_rows(transform: str, counts: Any) -> SparseRows:
    """Apply `transform` to dense or sparse `counts`. An entry that becomes 0 stays stored."""
    counts = to_csr(counts)
    return SparseRows.from_csr(counts, transform_sparse_counts(transform, counts))


def score_all_items(
    voters: SparseRows, votes: SparseRows, candidates: CandidateItems
) -> np.ndarray:
    """Return the dense (queries, items) product `voters` × `votes`, times each item's factor.

    `voters` is (queries, voters) weights, and `votes` is (voters, items).
    """
    item_count = len(candidates.factors)
    totals = voters.to_csr(votes.row_count) @ votes.to_csr(item_count)
    return totals.toarray() * candidates.factors


class InteractionMatrix:
    """(users, items) `counts`, with each derived form built on first use. It is thread-safe."""

    def __init__(self, counts: Any) -> None:
        self._source = counts
        self._forms: dict[tuple[str, bool], SparseRows] = {}  # by transform and `transposed`
        self._subsets: dict[bytes, InteractionMatrix] = {}  # by row indices

    @cached_property
    def counts(self) -> Any:
        return to_csr(self._source)

    @cached_property
    def row_lengths(self) -> np.ndarray:
        """(users,) item counts, at least 1 so that every power is finite."""
        return np.maximum(np.diff(self.counts.indptr), 1.0)

    @cached_property
    def item_frequency(self) -> np.ndarray:
        """(items,) user counts, at least 1 so that every power is finite."""
        return np.maximum(np.bincount(self.counts.indices, minlength=self.counts.shape[1]), 1.0)

    def get_rows(self, transform: str) -> SparseRows:
        """Return the transformed (users, items) matrix."""
        return self._get_form(transform, transposed=False)

    def get_columns(self, transform: str) -> SparseRows:
        """Return the transformed (items, users) matrix."""
        return self._get_form(transform, transposed=True)

    def prepare(self, space: Space) -> None:
        """Build the forms of the first transform in `space`. Interactions rarely use a second."""
        transform = str(space["transform"].values[0]) if "transform" in space else "none"
        self.get_rows(transform)
        self.get_columns(transform)

    def take(self, rows: np.ndarray | None) -> InteractionMatrix:
        """Return the matrix of the users in `rows`, or of all users for None."""
        if rows is None:
            return self
        key = rows.tobytes()
        subset = self._subsets.get(key)
        if subset is None:
            subset = InteractionMatrix(self.counts[rows])
            if self._has_capacity(self._subsets):
                self._subsets[key] = subset
        return subset

    def _get_form(self, transform: str, *, transposed: bool) -> SparseRows:
        form = self._forms.get((transform, transposed))
        if form is None:
            form = to_sparse_rows(transform, self.counts).drop_zeros()
            if transposed:
                form = form.transpose(self.counts.shape[1])
            retained = self._forms if self._has_capacity(self._forms) else {}
            self._forms = retained | {(transform, transposed): form}
        return form

    def _has_capacity(self, entries: dict[Any, Any]) -> bool:
        return len(entries) < max(MIN_CACHE_ENTRIES, MAX_CACHED_NONZEROS / max(self.counts.nnz, 1))
