"""Classification and regression on tables."""

from abc import abstractmethod
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from hpo.config.study import Validation
from hpo.data.dataset import Dataset
from hpo.data.embedding_columns import is_wide_table
from hpo.data.train_test import TrainTestData
from hpo.errors import HpoError
from hpo.neighbors.transforms import MAX_MAGNITUDE
from hpo.scoring.base import PredictionType, Scorer
from hpo.scoring.classification import select_positive_label
from hpo.scoring.registry import get_scorer
from hpo.splitting.predefined import PredefinedSplitter
from hpo.splitting.query_limit import (
    MIN_QUERY_LIMIT,
    compute_label_influences,
    compute_query_limit,
    compute_value_influences,
    is_holdout_sufficient,
)
from hpo.splitting.selection import resolve_table_scheme
from hpo.splitting.shuffled import HoldoutSplitter
from hpo.splitting.split import Split, Splits
from hpo.tasks.base import Task

MAX_LABELS = 10_000
MAX_WIDE_QUERIES = 10_000  # by default, with text or vectors, whose search is the main cost


class TabularTask(Task):
    default_scheme = "kfold"

    @classmethod
    def resolve_scheme(cls, given: Validation, data: TrainTestData) -> Validation:
        resolved = resolve_table_scheme(given, data, cls.default_scheme)
        is_default = given.scheme is None and "folds" not in given.model_fields_set
        if is_default and resolved.scheme == cls.default_scheme and given.queries is None:
            limit = cls._compute_sample_limit(given, data.train)
            if limit and is_holdout_sufficient(resolved, data.train, limit):
                return resolved.model_copy(update={"scheme": HoldoutSplitter.name})
        return resolved

    @classmethod
    def get_validation_defaults(cls, given: Validation, data: TrainTestData) -> dict[str, Any]:
        defaults = super().get_validation_defaults(given, data)
        if defaults["queries"] is None and len(data.train) > MAX_WIDE_QUERIES:
            if is_wide_table(data.train):
                defaults["queries"] = MAX_WIDE_QUERIES
            elif defaults["scheme"] != PredefinedSplitter.name:
                defaults["queries"] = cls._compute_sample_limit(given, data.train)
        return defaults

    @classmethod
    def _compute_sample_limit(cls, given: Validation, train: Dataset) -> int | None:
        """Return the number of queries that suffices for the score, or None if it needs all."""
        if len(train) <= MIN_QUERY_LIMIT or is_wide_table(train):
            return None
        score = given.score or get_scorer(cls.name).name
        return compute_query_limit(cls.compute_influences(np.asarray(train.target), score))

    @staticmethod
    @abstractmethod
    def compute_influences(target: np.ndarray, score: str) -> np.ndarray:
        """Return each row's relative effect on `score`, given the (rows,) training `target`."""

    def describe_estimate(self, splits: Splits) -> str:
        return self.splitter.describe_estimate(splits)

    def predict_baseline(self, split: Split, prediction_type: PredictionType) -> np.ndarray:
        if self.splitter.is_exchangeable:
            constant = self.fit_baseline(self._get_baseline_rows(split), prediction_type)
            return np.repeat([constant], len(split.rows), axis=0)
        constants = [self.fit_baseline(mask, prediction_type) for mask in split.train_masks]
        return np.array(constants)[split.query_folds]

    @abstractmethod
    def fit_baseline(self, rows: np.ndarray | slice, prediction_type: PredictionType) -> Any:
        """Return the constant prediction that the training `rows` give."""

    def _get_baseline_rows(self, split: Split) -> np.ndarray | slice:
        """Return the rows that every fold may use if they are at least half, or else all rows."""
        if split.has_folds and (shared := split.train_masks.all(axis=0)).mean() >= 0.5:
            return shared
        return slice(None)


class ClassificationTask(TabularTask):
    """A prediction is an index into the sorted `labels`, as each row's entry of `classes` is."""

    name = "classify"
    prediction_type = PredictionType.LABEL
    baseline_name = "commonest label"

    def __init__(self, train: Dataset, validation: Validation, groups: np.ndarray) -> None:
        super().__init__(train, validation, groups)
        self.labels, self.classes = encode_labels(np.asarray(train.target))
        self.strata = self.classes
        if len(self.labels) > MAX_LABELS:
            raise HpoError(
                f"The target has {len(self.labels):,} labels, and the limit is {MAX_LABELS:,}. "
                'If it is a quantity, use task = "regress".'
            )

    @staticmethod
    def compute_influences(target: np.ndarray, score: str) -> np.ndarray:
        return compute_label_influences(encode_labels(target)[1], score)

    @cached_property
    def typed_labels(self) -> np.ndarray:
        """The labels in the type that they were given in, as a study stores them as text.

        A file has no types, so its labels become the numbers or booleans that they spell.
        """
        labels, dtype_kind = self.labels, self.train.label_kind
        if dtype_kind in (None, "b") and set(labels) <= {"False", "True"}:
            return labels == "True"
        if dtype_kind in (None, "i", "u", "f"):
            for dtype in (np.int64, np.uint64, np.float64):
                with suppress(ValueError, OverflowError):
                    if (labels.astype(dtype).astype(str) == labels).all():
                        return labels.astype(dtype)
        return labels

    def get_builtin_scorer(self) -> Scorer:
        return select_positive_label(super().get_builtin_scorer(), self.typed_labels, self.classes)

    def get_target_names(self) -> np.ndarray:
        return self.typed_labels

    def get_targets(self, split: Split) -> np.ndarray:
        return self.classes[split.rows]

    def fit_baseline(self, rows: np.ndarray | slice, prediction_type: PredictionType) -> Any:
        """Return the most frequent label, or each label's frequency."""
        label_counts = np.bincount(self.classes[rows], minlength=len(self.labels))
        if prediction_type is PredictionType.LABEL:
            return label_counts.argmax()
        return label_counts / label_counts.sum()

    def decode_predictions(self, predictions: np.ndarray) -> np.ndarray:
        return self.labels[predictions]


class RegressionTask(TabularTask):
    name = "regress"
    prediction_type = PredictionType.VALUE
    baseline_name = "mean"

    def __init__(self, train: Dataset, validation: Validation, groups: np.ndarray) -> None:
        super().__init__(train, validation, groups)
        self.target = np.asarray(train.target, np.float64)
        self._clips_at_zero = bool(validation.clip and self.target.min() >= 0)
        if self.scorer.name == "rmsle" and self.target.min() < 0:
            raise HpoError(
                f"The rmsle score needs a target of 0 or more, and it goes down to "
                f'{self.target.min():g}. Use score = "rmse".'
            )

    @classmethod
    def get_validation_defaults(cls, given: Validation, data: TrainTestData) -> dict[str, Any]:
        return super().get_validation_defaults(given, data) | {"clip": True}

    @staticmethod
    def compute_influences(target: np.ndarray, score: str) -> np.ndarray:
        return compute_value_influences(target.astype(np.float64), score)

    def make_splits(self) -> Splits:
        if (magnitude := np.abs(self.target).max()) > MAX_MAGNITUDE:
            raise HpoError(
                f"The target reaches {magnitude:g}, and scores overflow beyond {MAX_MAGNITUDE:g}. "
                "Correct that value, or rescale the target."
            )
        return super().make_splits()

    def clip_query_predictions(self, predictions: np.ndarray, split: Split) -> np.ndarray:
        if self._clips_at_zero or not self.validation.clip or self.splitter.is_exchangeable:
            return self.clip_predictions(predictions)
        # A negative target that a fold may not use, such as a later one, must not affect it.
        has_negative_target = split.train_masks[:, self.target < 0].any(axis=1)
        return np.maximum(predictions, np.where(has_negative_target, -np.inf, 0)[split.query_folds])

    def clip_predictions(self, predictions: np.ndarray) -> np.ndarray:
        return np.maximum(predictions, 0) if self._clips_at_zero else predictions

    def get_targets(self, split: Split) -> np.ndarray:
        return self.target[split.rows]

    def fit_baseline(self, rows: np.ndarray | slice, prediction_type: PredictionType) -> Any:
        return self.target[rows].mean()

    def decode_predictions(self, predictions: np.ndarray) -> np.ndarray:
        return predictions


def encode_labels(target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted labels and each row's index into them. Numerals sort as numbers."""
    labels, classes = np.unique(target, return_inverse=True)
    try:
        order = np.argsort(labels.astype(np.float64), kind="stable")
    except ValueError:
        return labels, classes
    return labels[order], np.argsort(order)[classes]
