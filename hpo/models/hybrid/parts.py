"""The fitted parts of hybrid models, which trials share where their parameters allow it."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property
from threading import Lock
from typing import Any

import numpy as np

from hpo.config.parameters import ModelParams, SearchSpaceSpec
from hpo.data.dataset import Arrays
from hpo.models.hybrid.low_rank import LowRankProjection
from hpo.models.hybrid.recency import sum_decayed_counts
from hpo.models.hybrid.terms import ItemTerm, UserTerm
from hpo.models.interactions import InteractionMatrix, to_csr
from hpo.models.item_knn import ItemKnnModel
from hpo.models.item_similarities import ItemSimilarities
from hpo.models.parameters import VOTES
from hpo.models.user_knn.factory import UserKnnFactory
from hpo.splitting.split import Fold
from hpo.tasks.recommendation import RecommendationTask

_SIMILARITY_PARAMETERS = ("transform", "soft_zero", "idf", "asymmetry", "power", "k")


class HybridParts:
    """Builds terms on the training set of `task`, and keeps the latest part of each kind and fold.

    The latest projection of all rows is also kept in `learned`, which a model file stores, because
    it takes most of the time of a fit. It is thread-safe.
    """

    def __init__(self, task: RecommendationTask, spec: SearchSpaceSpec, learned: Arrays) -> None:
        self._task = task
        self._spec = spec
        self._learned = learned
        self._parts: dict[tuple[str, bytes | None], tuple[Hashable, Any]] = {}
        self._lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """Omit the lock and the cached parts."""
        return HybridParts, (self._task, self._spec, self._learned)

    def build_user_term(self, params: ModelParams, fold: Fold | None, norm: float) -> UserTerm:
        """`params` are those of a user kNN. Its neighbors' counts decay by `half_life`."""
        half_life = params.half_life if self._task.train.events else None
        factory = self._get_part("users", None, half_life, lambda: self._decay_users(half_life))
        votes = factory.matrix.get_rows(VOTES[params.vote] or params.transform)
        factors = factory.matrix.item_frequency**-params.popularity_discount
        return UserTerm(factory.fit(params, fold), votes, factors, norm)

    def build_item_term(
        self, params: ModelParams, similarity_params: ModelParams, fold: Fold | None, norm: float
    ) -> ItemTerm:
        """Both are parameters of an item kNN. `params` weight the voters and the scores."""
        rows = fold.train_rows if fold else None
        key = tuple(getattr(similarity_params, name) for name in _SIMILARITY_PARAMETERS)
        similarities = self._get_part(
            "items", rows, key, lambda: ItemSimilarities(self._matrix.take(rows), similarity_params)
        )
        return ItemTerm(ItemKnnModel(self._task, similarities, params), norm)

    def get_projection(self, rank: int, fold: Fold | None) -> LowRankProjection:
        rows = fold.train_rows if fold else None
        return self._get_part("projection", rows, rank, lambda: self._build_projection(rank, rows))

    def _build_projection(self, rank: int, rows: np.ndarray | None) -> LowRankProjection:
        learned = self._learned if rows is None else {}
        vectors = learned["projection/vectors"] if learned.get("projection/rank") == rank else None
        projection = LowRankProjection(self._matrix.take(rows).counts, rank, vectors)
        learned |= {"projection/rank": np.array(rank), "projection/vectors": projection.vectors}
        return projection

    @cached_property
    def _matrix(self) -> InteractionMatrix:
        return InteractionMatrix(self._task.train.values)

    def _decay_users(self, half_life: float | None) -> UserKnnFactory:
        task, train = self._task, self._task.train
        if train.events and half_life:
            counts = sum_decayed_counts(train.events, len(train.columns), half_life)
            counts = counts.astype(np.float32)
        else:
            counts = to_csr(self._matrix.counts)
        train = replace(train, values=counts, events=None)
        decayed_task = RecommendationTask(train, task.validation, task.groups)
        return UserKnnFactory(decayed_task, self._spec, {})

    def _get_part[T](
        self, kind: str, rows: np.ndarray | None, key: Hashable, build: Callable[[], T]
    ) -> T:
        slot = kind, None if rows is None else rows.tobytes()
        with self._lock:
            if slot not in self._parts or self._parts[slot][0] != key:
                self._parts.pop(slot, None)  # frees its memory before the next is built
                self._parts[slot] = key, build()
            return self._parts[slot][1]
