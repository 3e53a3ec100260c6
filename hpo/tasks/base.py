"""The `Task` interface."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from hpo.config.study import Validation
from hpo.config.tasks import TaskName
from hpo.data.dataset import Dataset
from hpo.data.train_test import TrainTestData
from hpo.errors import HpoError
from hpo.neighbors.queries import NO_GROUP, Queries
from hpo.scoring.base import PredictionType, Scorer
from hpo.scoring.registry import get_scorer
from hpo.splitting.base import Splitter, get_default_audit
from hpo.splitting.groups import get_row_groups
from hpo.splitting.registry import get_splitter_class
from hpo.splitting.split import Split, Splits


class Task(ABC):
    """A training set and what is to be predicted from it.

    `groups` is (training rows,) codes of the rows that validation keeps together. They include
    the user's groups, duplicate rows and spatial blocks.
    """

    name: ClassVar[TaskName]
    prediction_type: ClassVar[PredictionType]  # of the predictions that a submission holds
    baseline_name: ClassVar[str]
    default_scheme: ClassVar[str]
    strata: np.ndarray | None = None  # (training rows,) classes that splits distribute evenly

    def __init__(self, train: Dataset, validation: Validation, groups: np.ndarray) -> None:
        self.train = train
        self.validation = validation
        self.groups = groups

    @cached_property
    def scorer(self) -> Scorer:
        if not self.validation.custom_score:
            return self.get_builtin_scorer()
        from hpo.scoring.custom import make_custom_scorer

        return make_custom_scorer(self.name, self.validation, self.get_target_names())

    def get_builtin_scorer(self) -> Scorer:
        return get_scorer(self.name, self.validation.score)

    def get_target_names(self) -> np.ndarray | None:
        """Return the labels or items that targets and predictions index, or None for values."""
        return None

    @classmethod
    def resolve_scheme(cls, given: Validation, data: TrainTestData) -> Validation:
        """Return `given` with the scheme that suits the data, and the keys that it derives."""
        if given.scheme in ("buffered", "predefined"):
            raise HpoError(
                f'[validation] scheme = "{given.scheme}" is for tables. To keep rows together, use '
                "`group` under [data] or `blocks` under [validation]."
            )
        return given

    @classmethod
    def get_validation_defaults(cls, given: Validation, data: TrainTestData) -> dict[str, Any]:
        """Return the defaults of the [validation] keys that depend on the task or the data."""
        scheme = given.scheme or cls.default_scheme
        return {
            "scheme": scheme,
            "queries": get_splitter_class(scheme).default_query_limit,
            "audit": get_default_audit(data.train),
            "score": get_scorer(cls.name).name,
        }

    @abstractmethod
    def get_targets(self, split: Split) -> Any:
        """Return the `y_true` of the split's queries, in the form that the task's scorers take."""

    @abstractmethod
    def predict_baseline(self, split: Split, prediction_type: PredictionType) -> np.ndarray:
        """Predict the split's queries without a model."""

    @abstractmethod
    def decode_predictions(self, predictions: np.ndarray) -> np.ndarray:
        """Convert predictions of the task's `prediction_type` to what a submission holds."""

    def clip_query_predictions(self, predictions: np.ndarray, split: Split) -> np.ndarray:
        """Like `clip_predictions`, for the queries of `split`."""
        return self.clip_predictions(predictions)

    def clip_predictions(self, predictions: np.ndarray) -> np.ndarray:
        """Limit any model's predictions, or their bounds, to the values that a target can have."""
        return predictions

    @cached_property
    def splitter(self) -> Splitter:
        splitter_class = get_splitter_class(self.validation.scheme or self.default_scheme)
        return splitter_class(self.train, self.validation, self.groups, self.strata)

    def make_splits(self) -> Splits:
        return self.splitter.make_splits()

    def get_queries(self, split: Split) -> Queries:
        return Queries(self.train.features, self.groups, self.train.context).take(split.rows)

    def make_queries(self, dataset: Dataset) -> Queries:
        """Return queries for new rows. A query's group is a training row that it must not use."""
        return Queries(dataset.features, np.full(len(dataset), NO_GROUP), dataset.context)

    def score_samples(self, predictions: np.ndarray, split: Split) -> np.ndarray:
        """Apply the scorer to the prediction of each of the split's queries."""
        return self.scorer.score_samples(predictions, self.get_targets(split))

    def describe_estimate(self, splits: Splits) -> str | None:
        """Return a sentence on what the score stands for, if the task has one."""
        return None

    def describe_validation(self, splits: Splits) -> list[str]:
        """Return a few sentences on the data and the validation."""
        train, validation = self.train, self.validation
        rows, columns = train.kind.row_noun, train.kind.column_noun
        user_group_count = len(np.unique(get_row_groups(train)))
        group_count = len(np.unique(self.groups))
        grouping = "" if train.groups is None else f", in {user_group_count:,} groups"
        lines = [
            f"Data: {len(train):,} {rows} of {len(train.feature_names):,} {columns}{grouping}.",
            f"Score: {validation.score}, by {self.splitter.describe_scheme()} on "
            f"{len(splits.search.rows):,} queries.",
        ]
        if group_count < user_group_count:
            in_blocks = f"The {rows} of each of {group_count:,} blocks"
            identical = "Nearly identical" if validation.near_duplicates else "Identical"
            subject = in_blocks if validation.blocks else f"{identical} {rows}"
            lines.append(f"{subject} stay on one side of every split.")
        if splits.has_audit:
            lines.append(f"Audit: {len(splits.audit.rows):,} queries that the search never scores.")
        else:
            lines.append("No audit.")
        if sentence := self.describe_estimate(splits):
            lines.append(sentence)
        return lines
