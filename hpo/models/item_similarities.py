"""Each item's most similar items, by the cosine of their columns."""

from threading import Lock

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.models.interactions import InteractionMatrix
from hpo.neighbors.distances import METRICS
from hpo.neighbors.inverted_index.index import InvertedIndex
from hpo.neighbors.queries import Queries
from hpo.neighbors.sparse_rows import SparseRows


class ItemSimilarities:
    """Items are searched on demand, since a trial needs only its queries' items. It is thread-safe.

    It uses all of an item kNN's `params` except the two discounts.
    """

    _search_lock = Lock()  # a class attribute, so that instances can be pickled

    def __init__(self, matrix: InteractionMatrix, params: ModelParams) -> None:
        self.item_frequency = matrix.item_frequency
        item_count = len(self.item_frequency)
        self._params = params
        self._k = item_count if isinstance(params.k, str) else min(params.k, item_count)
        self._index = InvertedIndex(
            matrix.get_rows(params.transform),
            np.arange(item_count),
            matrix.get_columns(params.transform).take,
            METRICS["cosine"],
            k=self._k,
            weights=matrix.row_lengths**-params.idf,
            asymmetry=params.asymmetry,
        )
        self._is_searched = np.zeros(item_count, bool)
        self._similarities: SparseRows | None = None

    def get_rows(self, items: np.ndarray, threads: int) -> SparseRows:
        """Return (items, items) similarity^power to the k nearest, or at power 0 the similarity.

        The row of an item outside `items` may be empty.
        """
        with self._search_lock:
            if self._similarities is None or not self._is_searched[items].all():
                # A second batch of queries suggests many more, so then all items are searched.
                item_mask = np.full(len(self._is_searched), self._similarities is not None)
                item_mask[items] = True
                self._similarities = self._search_items(item_mask, threads)
                self._is_searched = item_mask
            return self._similarities

    def _search_items(self, item_mask: np.ndarray, threads: int) -> SparseRows:
        """Return (items, items) similarities, with empty rows for items outside `item_mask`."""

        def search_chunk(chunk: Queries) -> SparseRows:
            distances = self._index.find_overlapping(chunk, self._k, self._params.soft_zero)
            return distances.with_values((1 - distances.values) ** (self._params.power or 1))

        items = np.flatnonzero(item_mask)
        chunks = self._index.map_chunks(search_chunk, Queries(items, items), threads)
        searched = SparseRows.concatenate(chunks)
        starts = searched.starts[np.append(0, item_mask.cumsum())]
        return SparseRows.from_arrays(starts, searched.columns, searched.values)
