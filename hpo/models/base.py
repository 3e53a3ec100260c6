"""The model interfaces. A new model needs only `ModelFactory.fit` and `Model.predict_queries`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self, cast

import numpy as np
from joblib import cpu_count

from hpo.config.parameters import ModelParams, SearchSpaceSpec
from hpo.config.space import Space
from hpo.data.dataset import PAD_INDEX, Arrays, Dataset
from hpo.models.cache import Cache, MemoryCache
from hpo.neighbors.queries import Queries
from hpo.neighbors.results import Neighbors
from hpo.neighbors.voting.ranking import Ranking
from hpo.scoring.base import PredictionType
from hpo.splitting.split import Fold, Split, Splits
from hpo.tasks.base import Task
from hpo.tasks.recommendation import RecommendationTask


class Predictions(NamedTuple):
    """A model's output for a batch of queries."""

    values: np.ndarray  # (queries, ...), in the form of the requested `PredictionType`
    fallback_count: int = 0  # queries that were predicted by the model's fallback rule

    @classmethod
    def concatenate(cls, batches: Sequence[Predictions]) -> Self:
        values = np.concatenate([batch.values for batch in batches])
        return cls(values, sum(batch.fallback_count for batch in batches))

    def clip_values(self, task: Task) -> Self:
        return self._replace(values=task.clip_predictions(self.values))


class ItemExplanation(NamedTuple):
    """The largest contributions to each recommended item's score, in descending order.

    Every array has the shape (queries, top, max_count).
    """

    kind: Literal["user", "item"]  # contributors are neighboring users, or the query's own items
    names: np.ndarray
    counts: np.ndarray
    distances: np.ndarray
    fractions: np.ndarray  # of the item's score; 0 for padding


class Model(ABC):
    """A fitted model or ensemble. It is safe to use from several threads at once.

    A query's prediction does not depend on the other queries of its batch. Optional capabilities
    (`explain_items`, `find_neighbors`) return None, so that no caller tests a model's class.
    """

    task: Task
    # Completes the sentence "N rows ...", where N is `Predictions.fallback_count`.
    fallback_description = "had no usable training row"
    calibration: Arrays | None = None  # the fitted item calibration, if the model has one

    @abstractmethod
    def predict_queries(
        self, queries: Queries, prediction_type: PredictionType, threads: int = 1
    ) -> Predictions:
        """Predict `queries`, each without the training rows of its own group."""

    def check_rows(self, dataset: Dataset) -> None:  # noqa: B027
        """Raise `HpoError` if the model cannot predict the rows of `dataset`."""

    def predict_rows(self, dataset: Dataset, prediction_type: PredictionType) -> Predictions:
        """Predict new rows, using all cores."""
        self.check_rows(dataset)
        queries = self.task.make_queries(dataset)
        return self.predict_queries(queries, prediction_type, cpu_count()).clip_values(self.task)

    def predict(self, dataset: Dataset) -> np.ndarray:
        """Return (rows,) labels or values, or a (rows, items) indicator of the top items."""
        predictions = self.predict_rows(dataset, self.task.prediction_type)
        return self.task.decode_predictions(predictions.values)

    def predict_scores(self, dataset: Dataset) -> np.ndarray:
        """Return (rows, labels) or (rows, items) uncalibrated scores."""
        return self.predict_rows(dataset, PredictionType.SCORES).values

    def rank_items(
        self, queries: Queries, top: int, allowed: np.ndarray | None = None, threads: int = 1
    ) -> Ranking:
        """Return each query's `top` best unseen items, among those in the (items,) `allowed` mask.

        A model of sparse data overrides this, to avoid a dense (queries, items) score matrix.
        """
        scores = self.predict_queries(queries, PredictionType.SCORES, threads).values
        excluded = queries.values if allowed is None else (queries.values != 0) | ~allowed
        items = cast(RecommendationTask, self.task).rank_items(scores, excluded, top)
        return Ranking(items, np.take_along_axis(scores, items, 1) * (items != PAD_INDEX))

    def rank_with_probabilities(
        self, queries: Queries, top: int, allowed: np.ndarray | None = None, threads: int = 1
    ) -> tuple[Ranking, np.ndarray]:
        """Return the result of `rank_items`, and the (queries, top) probabilities of its items."""
        ranking = self.rank_items(queries, top, allowed, threads)
        return ranking, self.predict_ranking_probabilities(queries, ranking)

    def predict_ranking_probabilities(self, queries: Queries, ranking: Ranking) -> np.ndarray:
        """Return (queries, top) probabilities. Without a calibration, the scores clipped to 1."""
        return np.minimum(ranking.scores, 1) * (ranking.items != PAD_INDEX)

    def explain_items(
        self, queries: Queries, items: np.ndarray, max_count: int, threads: int = 1
    ) -> ItemExplanation | None:
        """Return the `max_count` largest contributions to each of the (queries, top) `items`.

        Return None if the model's scores are not sums of contributions.
        """
        return None

    def find_neighbors(
        self, queries: Queries, threads: int = 1, *, rank: bool = False
    ) -> Neighbors | None:
        """Return the training rows behind each prediction, nearest first if `rank` is true.

        Return None if the model does not search training rows.
        """
        return None

    def compute_neighbor_weights(self, queries: Queries, neighbors: Neighbors) -> np.ndarray:
        """Return the (queries, k) weights of the result of `find_neighbors`. Equal by default."""
        return np.full(neighbors.rows.shape, 1 / neighbors.rows.shape[1])

    def find_row_neighbors(self, dataset: Dataset) -> Neighbors | None:
        """Return the neighbors of new rows, nearest first, using all cores."""
        self.check_rows(dataset)
        return self.find_neighbors(self.task.make_queries(dataset), cpu_count(), rank=True)


class SpaceRequest(NamedTuple):
    """The inputs from which a factory adapts the default search space to the data."""

    given: Space  # the dimensions that the study file names
    split: Split
    test: Dataset | None
    is_grid: bool

    @property
    def is_plain(self) -> bool:
        """Whether the search is a grid or names its distance, and so omits optional parameters."""
        return self.is_grid or bool(self.given.keys() & {"transform", "metric"})


class ModelFactory(ABC):
    """Fits one kind of model on the training set of `task`.

    `spec` declares the task's parameters, and `learned` holds the result of `learn`.
    """

    prediction_types: ClassVar[tuple[PredictionType, ...]]  # those that its models support

    def __init__(self, task: Task, spec: SearchSpaceSpec, learned: Arrays) -> None:
        self.task = task
        self.spec = spec
        self.learned = learned

    @abstractmethod
    def fit(self, params: ModelParams, fold: Fold | None = None) -> Model:
        """Fit on `fold.train_rows` for validation queries, or on all rows for new queries."""

    def compile_code(self) -> None:  # noqa: B027
        """Compile or load ahead of a search the code that it needs. By default, on first use."""

    def select_variant(self, values: Mapping[str, Any]) -> Self:
        """Return the factory for the parameter `values`, if one changes the model's inputs."""
        return self

    def make_evaluator(
        self, split: Split, space: Space | None = None, cache: Cache | None = None, threads: int = 1
    ) -> Evaluator:
        """Return an evaluator of `split`. The models of `space` may share work through `cache`."""
        return Evaluator(self, split, space, cache, threads)

    def adapt_search_space(self, space: Space, request: SpaceRequest) -> Space:
        """Return the dimensions of `space` to replace for this data, or raise `HpoError`."""
        return {}

    def learn(self, space: Space, splits: Splits | None) -> Arrays:
        """Fit what all trials of `space` share. It runs once, and every worker gets the result.

        What predicts a fold's queries must be fitted on that fold's `train_rows` only. If
        `splits` is None, only the model of all rows is needed.
        """
        return {}

    def get_baselines(self, split: Split) -> dict[str, ModelParams]:
        """Return untuned models by name. A search tries them, and the summary shows the first."""
        return {}

    def get_starting_params(self, space: Space) -> list[ModelParams]:
        """Return models of `space` that are likely to score well. A search tries them first."""
        return []

    def check_params(self, params: ModelParams, dataset: Dataset) -> None:  # noqa: B027
        """Raise `HpoError` if the model with `params` cannot be applied to `dataset`."""

    def requires_refit(self, params: ModelParams) -> bool:
        """Return whether leave-one-out validation needs a new fit for each group left out."""
        return False

    def has_variance(self, params: ModelParams) -> bool:
        """Return whether the model with `params` supports `PredictionType.VARIANCE`."""
        return False

    def make_lookup_params(self, params: ModelParams, k: int) -> ModelParams | None:
        """Return the parameters of a model that finds `k` neighbors by the distance of `params`.

        Return None if this factory's models do not implement `Model.find_neighbors`.
        """
        return None


class Evaluator:
    """Predicts the queries of one split for many models of one factory. It is not thread-safe.

    This implementation fits every model from scratch. A subclass overrides `predict_batch` to
    share work through the cache.
    """

    # Whether nearly all the time of an uncached trial is proportional to the number of queries.
    is_search_bound = False

    def __init__(
        self,
        factory: ModelFactory,
        split: Split,
        space: Space | None = None,
        cache: Cache | None = None,
        threads: int = 1,
    ) -> None:
        self.factory = factory
        self.split = split
        self.space = space or {}
        self.cache = cache or MemoryCache()
        self.threads = threads
        self.queries = factory.task.get_queries(split)

    def prepare(self) -> None:
        """Build shared data structures now, so that workers forked afterwards inherit them."""

    def make_subsample(self, selection: np.ndarray) -> Evaluator | None:
        """Return an evaluator of the queries in the ascending `selection`, to screen candidates.

        Return None unless it takes proportionally less time.
        """
        return None

    def predict_batch(
        self, batch: Sequence[ModelParams], prediction_type: PredictionType
    ) -> Iterator[Predictions]:
        """Yield each model's predictions. The models differ only in the batched parameter."""
        return (self.predict_uncached(params, prediction_type) for params in batch)

    def predict_grid(
        self, batches: Sequence[Sequence[ModelParams]], prediction_type: PredictionType
    ) -> Iterator[Iterable[Predictions]]:
        """Yield `predict_batch` of each of `batches`, which have the same batched values.

        The batches differ only in one parameter that reuses neighbors, such as a kernel's width.
        """
        return (self.predict_batch(batch, prediction_type) for batch in batches)

    def predict_uncached(self, params: ModelParams, prediction_type: PredictionType) -> Predictions:
        """Predict the split's queries without the cache."""
        batches = [
            model.predict_queries(queries, prediction_type, self.threads)
            for model, queries in self.iter_fold_models(params)
        ]
        return Predictions.concatenate(batches)

    def rank_items(self, params: ModelParams, top: int) -> Ranking:
        """Rank `top` items for each of the split's queries, without the cache."""
        batches = [
            model.rank_items(queries, top, None, self.threads)
            for model, queries in self.iter_fold_models(params)
        ]
        return Ranking.concatenate(batches)

    def find_neighbors(self, params: ModelParams, *, rank: bool = False) -> Neighbors | None:
        """Return the neighbors of the split's queries, or None if the model has none."""
        batches = []
        for model, queries in self.iter_fold_models(params):
            neighbors = model.find_neighbors(queries, self.threads, rank=rank)
            if neighbors is None:
                return None
            batches.append(neighbors)
        return Neighbors.concatenate(batches)

    def iter_fold_models(self, params: ModelParams) -> Iterator[tuple[Any, Queries]]:
        """Yield each fold's fitted model and its queries, in the order of the split."""
        factory = self.factory
        refit = factory.requires_refit(params)
        for fold in self.split.iter_folds(factory.task.groups, refit=refit):
            yield factory.fit(params, fold), self.queries.take(fold.queries)

    def get_typical_distance(self, values: Mapping[str, Any]) -> float:
        """Return the unit of the scale parameters, under the distance that `values` select."""
        return 1.0
