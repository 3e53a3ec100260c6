"""The factories of `hybrid_knn`, and of `user_knn` and `item_knn` on a log with times."""

from abc import abstractmethod

import numpy as np

from hpo.config.parameters import ModelParams, SearchSpaceSpec
from hpo.config.space import Space
from hpo.data.dataset import Arrays, Dataset
from hpo.models.base import Evaluator, ModelFactory, SpaceRequest
from hpo.models.cache import Cache
from hpo.models.hybrid.model import HybridModel
from hpo.models.hybrid.parts import HybridParts
from hpo.models.hybrid.space import MODEL_NAME, get_hybrid_space, list_starting_values
from hpo.models.hybrid.terms import NeighborTerm
from hpo.models.item_knn import GroupFoldEvaluator, ItemKnnFactory
from hpo.models.parameters import COSINE_KNN
from hpo.models.user_knn.factory import UserKnnFactory
from hpo.scoring.base import PredictionType
from hpo.splitting.split import Fold, Split
from hpo.tasks.recommendation import RecommendationTask

# The similarities of the hybrid's item term. They are not searched, so all trials share them.
ITEM_TERM_SIMILARITY = COSINE_KNN | {"model": "item_knn", "idf": 0.5, "k": 200}


class TermSumFactory(ModelFactory):
    """Fits a `HybridModel`. A subclass chooses its neighbor terms."""

    prediction_types = (PredictionType.TOP_ITEMS, PredictionType.RANKING, PredictionType.SCORES)
    task: RecommendationTask

    def __init__(self, task: RecommendationTask, spec: SearchSpaceSpec, learned: Arrays) -> None:
        super().__init__(task, spec, learned)
        self.parts = HybridParts(task, spec, learned)

    @abstractmethod
    def build_terms(self, params: ModelParams, fold: Fold | None) -> list[NeighborTerm]:
        """Return at least one term. The first explains the recommendations."""

    def fit(self, params: ModelParams, fold: Fold | None = None) -> HybridModel:
        has_projection = bool(params.low_rank_weight)
        projection = self.parts.get_projection(params.rank, fold) if has_projection else None
        return HybridModel(self.task, params, self.build_terms(params, fold), projection)

    def make_evaluator(
        self, split: Split, space: Space | None = None, cache: Cache | None = None, threads: int = 1
    ) -> GroupFoldEvaluator:
        """Every term is fitted without the items that `split` hides."""
        return GroupFoldEvaluator(self.remove_hidden_items(split), split, space, cache, threads)

    def remove_hidden_items(self, split: Split) -> TermSumFactory:
        """`learned` is not passed on, because its arrays were fitted with those items."""
        return type(self)(self.task.remove_hidden_items(split), self.spec, {})


class HybridKnnFactory(TermSumFactory):
    def build_terms(self, params: ModelParams, fold: Fold | None) -> list[NeighborTerm]:
        item_fraction = params.item_fraction
        terms: list[NeighborTerm] = []
        if item_fraction < 1:
            user_params = self._make_user_params(params)
            terms.append(self.parts.build_user_term(user_params, fold, 1 - item_fraction))
        if item_fraction > 0:
            similarity_params = self.spec.make_params(ITEM_TERM_SIMILARITY)
            item_params = similarity_params.replace(transform=params.transform)
            terms.append(
                self.parts.build_item_term(item_params, similarity_params, fold, item_fraction)
            )
        return terms

    def make_evaluator(
        self, split: Split, space: Space | None = None, cache: Cache | None = None, threads: int = 1
    ) -> HybridKnnEvaluator:
        return HybridKnnEvaluator(self.remove_hidden_items(split), split, space, cache, threads)

    def get_starting_params(self, space: Space) -> list[ModelParams]:
        if not ("model" in space and space["model"].match_value(MODEL_NAME)):
            return []
        return list(map(self.spec.make_params, list_starting_values(self.task, space)))

    def adapt_search_space(self, space: Space, request: SpaceRequest) -> Space:
        return get_hybrid_space(self.task, self.spec, space, request)

    def _make_user_params(self, params: ModelParams) -> ModelParams:
        values = {name: getattr(params, name) for name in self.spec}
        values = {name: value for name, value in values.items() if value is not None}
        return self.spec.make_params(COSINE_KNN | values | {"model": "user_knn"})


class HybridKnnEvaluator(GroupFoldEvaluator):
    """A trial's time is proportional to its queries, since the costly parts are shared."""

    def prepare(self) -> None:
        for params in self.factory.get_starting_params(self.space):
            for model, queries in self.iter_fold_models(params):
                assert isinstance(model, HybridModel)
                model.prepare(queries, self.threads)
                model.rank_items(queries.take(slice(1)), 1)  # compiles before workers are forked

    def make_subsample(self, selection: np.ndarray) -> Evaluator:
        return self.take(selection)


class TimedKnnFactory(TermSumFactory):
    """A kNN of one term, whose space, baselines and checks are those of `untimed_factory`."""

    untimed_class: type[ModelFactory]

    def __init__(self, task: RecommendationTask, spec: SearchSpaceSpec, learned: Arrays) -> None:
        super().__init__(task, spec, learned)
        self.untimed_factory = self.untimed_class(task, spec, learned)

    def get_baselines(self, split: Split) -> dict[str, ModelParams]:
        return self.untimed_factory.get_baselines(split)

    def adapt_search_space(self, space: Space, request: SpaceRequest) -> Space:
        return self.untimed_factory.adapt_search_space(space, request)

    def check_params(self, params: ModelParams, dataset: Dataset) -> None:
        self.untimed_factory.check_params(params, dataset)

    def make_lookup_params(self, params: ModelParams, k: int) -> ModelParams | None:
        return self.untimed_factory.make_lookup_params(params, k)


class TimedUserKnnFactory(TimedKnnFactory):
    untimed_class = UserKnnFactory

    def build_terms(self, params: ModelParams, fold: Fold | None) -> list[NeighborTerm]:
        return [self.parts.build_user_term(params, fold, 1.0)]


class TimedItemKnnFactory(TimedKnnFactory):
    untimed_class = ItemKnnFactory

    def build_terms(self, params: ModelParams, fold: Fold | None) -> list[NeighborTerm]:
        return [self.parts.build_item_term(params, params, fold, 1.0)]


def create_user_knn_factory(
    task: RecommendationTask, spec: SearchSpaceSpec, learned: Arrays
) -> ModelFactory:
    return (TimedUserKnnFactory if task.train.events else UserKnnFactory)(task, spec, learned)


def create_item_knn_factory(
    task: RecommendationTask, spec: SearchSpaceSpec, learned: Arrays
) -> ModelFactory:
    return (TimedItemKnnFactory if task.train.events else ItemKnnFactory)(task, spec, learned)
