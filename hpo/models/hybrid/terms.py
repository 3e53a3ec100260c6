"""The terms of a hybrid score. Each takes queries whose values are CSR counts, already decayed."""

from typing import Protocol

import numpy as np

from hpo.models.base import Model
from hpo.models.hybrid.summation import TermVotes
from hpo.models.interactions import to_sparse_rows
from hpo.models.item_knn import ItemKnnModel
from hpo.models.knn.model import KnnModel
from hpo.neighbors.arrays import as_read_only
from hpo.neighbors.queries import Queries
from hpo.neighbors.sparse_rows import SparseRows


class Term(Protocol):
    def prepare(self, queries: Queries, threads: int) -> None:
        """Build what the chunks of `queries` share, before several threads need it."""

    def get_votes(self, queries: Queries) -> TermVotes:
        """Return the term's scores of one chunk of queries."""


class NeighborTerm(Term, Protocol):
    @property
    def model(self) -> Model:
        """The kNN whose scores the term scales."""


class UserTerm:
    """The neighbors that `model` finds vote with their rows of the (users, items) `votes`."""

    def __init__(self, model: KnnModel, votes: SparseRows, factors: np.ndarray, norm: float):
        self.model = model
        self._votes = votes
        self._factors = as_read_only(factors, np.float64)
        self._norm = float(norm)

    def prepare(self, queries: Queries, threads: int) -> None:
        self.model.search.index.prepare()

    def get_votes(self, queries: Queries) -> TermVotes:
        neighbors = self.model.find_neighbors(queries)
        weights = self.model.kernel.compute_weights(neighbors).values
        voters = SparseRows.from_padded(neighbors.rows, weights)
        return TermVotes(voters, self._votes, self._factors, self._norm)


class ItemTerm:
    """Each of a query's items votes for its most similar items under `model`."""

    def __init__(self, model: ItemKnnModel, norm: float) -> None:
        self.model = model
        self._norm = float(norm)

    def prepare(self, queries: Queries, threads: int) -> None:
        self.model.get_votes(self.model.get_voters(queries), threads)

    def get_votes(self, queries: Queries) -> TermVotes:
        voters = self.model.get_voters(queries)
        return TermVotes(voters, self.model.get_votes(voters), self.model.factors, self._norm)


class HistoryTerm:
    """Each of a query's items votes for itself."""

    def __init__(self, transform: str, item_count: int, norm: float) -> None:
        self._transform = transform
        self._identity = make_identity(item_count)
        self._factors = as_read_only(np.ones(item_count))
        self._norm = float(norm)

    def prepare(self, queries: Queries, threads: int) -> None:
        pass

    def get_votes(self, queries: Queries) -> TermVotes:
        voters = to_sparse_rows(self._transform, queries.values)
        return TermVotes(voters, self._identity, self._factors, self._norm)


def make_identity(size: int) -> SparseRows:
    return SparseRows.from_arrays(np.arange(size + 1), np.arange(size), np.empty(0))
