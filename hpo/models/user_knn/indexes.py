"""The builders of the user kNN's neighbor index, for dense and for sparse counts."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import NamedTuple, Protocol
from weakref import WeakValueDictionary

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.data.dataset import Dataset
from hpo.models.interactions import InteractionMatrix, to_sparse_rows
from hpo.neighbors.base import NeighborIndex
from hpo.neighbors.brute.index import MAX_SHORTLIST_K, create_count_index
from hpo.neighbors.distances import METRICS
from hpo.neighbors.inverted_index.index import InvertedIndex
from hpo.neighbors.transforms import get_count_transform


class IndexRequest(NamedTuple):
    params: ModelParams
    k: int
    rows: np.ndarray | None  # the training rows to index; None for all
    groups: np.ndarray  # one entry for each indexed row
    item_frequency: np.ndarray  # (items,), at least 1; the base of the `idf` weights


class IndexBuilder(Protocol):
    def supports(self, params: ModelParams) -> bool:
        """Return whether this builder's index implements the distance of `params`."""

    def build_index(self, request: IndexRequest) -> NeighborIndex:
        """Index the requested rows, which the index numbers from 0."""


class DenseIndexBuilder:
    """Builds a brute-force index, for dense counts under a distance without item weights.

    Equal requests share an index for as long as any model refers to it.
    """

    def __init__(self, train: Dataset) -> None:
        self._train = train
        self._live_indexes: WeakValueDictionary[Hashable, NeighborIndex] = WeakValueDictionary()

    def __reduce__(self) -> tuple[type, tuple[Dataset]]:
        return type(self), (self._train,)  # weak references cannot be pickled

    def supports(self, params: ModelParams) -> bool:
        return not self._train.is_sparse and has_plain_distance(params)

    def build_index(self, request: IndexRequest) -> NeighborIndex:
        params, counts, rows = request.params, self._train.values, request.rows
        row_key = None if rows is None else rows.tobytes()
        has_shortlist = request.k <= MAX_SHORTLIST_K  # the only effect of k on the index
        key = params.transform, params.metric, has_shortlist, row_key, request.groups.tobytes()
        index = self._live_indexes.get(key)
        if index is None:
            index = self._live_indexes[key] = create_count_index(
                counts if rows is None else counts[rows],
                request.groups,
                get_count_transform(params.transform),
                METRICS[params.metric],
                request.k,
            )
        return index


class SparseIndexBuilder:
    """Builds an inverted index, which supports every distance on the counts."""

    def __init__(self, matrix: InteractionMatrix) -> None:
        self._matrix = matrix

    def supports(self, params: ModelParams) -> bool:
        return True

    def build_index(self, request: IndexRequest) -> NeighborIndex:
        params = request.params
        return InvertedIndex(
            self._matrix.take(request.rows).get_columns(params.transform),
            request.groups,
            partial(to_sparse_rows, params.transform),
            METRICS[params.metric],
            k=request.k,
            weights=request.item_frequency**-params.idf,
            asymmetry=params.asymmetry,
        )


def build_supported_index(builders: Sequence[IndexBuilder], request: IndexRequest) -> NeighborIndex:
    """Build the index with the first of `builders` that supports the request's model."""
    builder = next(builder for builder in builders if builder.supports(request.params))
    return builder.build_index(request)


def has_plain_distance(params: ModelParams) -> bool:
    """Return whether the distance has neither item weights nor an asymmetry."""
    return params.idf == 0 and (params.asymmetry == 0.5 or params.metric != "cosine")
