"""The three tasks as scikit-learn estimators."""

from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd
from joblib import cpu_count
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, validate_data

from hpo.data.dataset import PAD_INDEX, DataKind, Dataset
from hpo.data.in_memory.frames import (
    find_column_indices,
    is_dataframe,
    make_positional_names,
    to_pandas,
)
from hpo.data.in_memory.records import is_record_input
from hpo.data.in_memory.training import load_features, load_frames
from hpo.data.in_memory.wide_input import is_sparse_matrix, is_wide_input
from hpo.data.schema import Schema
from hpo.errors import HpoError
from hpo.inference.estimator_base import KNNEstimator, validate_top
from hpo.inference.options import RecommendOptions
from hpo.inference.predictor import Predictor
from hpo.io.limits import check_memory
from hpo.models.parameters import WIDE_MODEL, WINNING_RECIPE
from hpo.neighbors.voting.ranking import Ranking
from hpo.scoring.base import PredictionType
from hpo.tasks.tabular import ClassificationTask

ARRAY_CHECKS = {"dtype": np.float64, "order": "C", "ensure_all_finite": "allow-nan"}
TEXT_DEFAULTS = {"trend": 0.8, "weighting": "learned"}  # a plain kNN is inaccurate on text
_TABULAR_DEFAULTS = {"text": None, **dict.fromkeys(TEXT_DEFAULTS)}


class TabularEstimator(KNNEstimator):
    """X may have missing values. It may also be a sparse matrix or a list of texts.

    A DataFrame may have categories, booleans, dates, free text and vectors. `text` names its
    free-text columns, which are otherwise inferred. With free text, `trend` and `weighting` default
    to `TEXT_DEFAULTS`, unless `model` is "wide_knn", as in a trial's parameters.
    """

    text: list[str] | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def select_data_defaults(self, train: Dataset, schema: Schema) -> dict[str, Any]:
        arguments = self.get_params(deep=False)
        if not train.blocks or arguments["model"] == WIDE_MODEL:
            return {}
        has_text = any(feature.type == "text" for feature in schema.features)
        defaults = TEXT_DEFAULTS if has_text else {}
        unset = {name: value for name, value in defaults.items() if arguments[name] is None}
        return unset | {"model": WIDE_MODEL}

    @classmethod
    def _get_study_arguments(cls, predictor: Predictor) -> dict[str, Any]:
        """A category of the study must not become text in a new fit, nor the reverse."""
        features = predictor.schema.features
        if not any(feature.type in ("text", "category") for feature in features):
            return {}
        return {"text": [feature.name for feature in features if feature.type == "text"]}

    def _load_training_data(
        self, X: Any, y: Any, *, y_numeric: bool
    ) -> tuple[Dataset, Schema, np.ndarray]:
        """Validate `X` and `y`, and return the features, their schema and the (rows,) target."""
        if is_dataframe(X) or is_wide_input(X) or self.text:
            data = load_features(X, self.text)
            y = validate_data(self, y=y, y_numeric=y_numeric)
            check_consistent_length(data.train.values, y)
            self._set_input_features(data.schema)
            return data.train, data.schema, y
        X = X.toarray() if is_sparse_matrix(X) else X
        X, y = validate_data(self, X, y, copy=True, y_numeric=y_numeric, **ARRAY_CHECKS)
        columns = make_positional_names(X.shape[1])
        train = Dataset(np.zeros(len(X), "U1"), columns, X, kind=DataKind.TABLE)
        return train, Schema.from_dataset(train), y

    def _validate_queries(self, X: Any) -> Any:
        """Apply scikit-learn's checks to an array that must be numeric. The schema parses `X`."""
        train = self._get_predictor().task.train
        if is_dataframe(X) or train.levels or train.dates or train.blocks:
            return X
        X = X.toarray() if is_sparse_matrix(X) else X
        return validate_data(self, X, reset=False, **ARRAY_CHECKS)


class KNNClassifier(ClassifierMixin, TabularEstimator):
    """Predicts the label with the most weight among the k nearest rows."""

    _task_name = "classify"
    _defaults: ClassVar[dict[str, Any]] = _TABULAR_DEFAULTS | {"calibrate": False}
    calibrate: bool

    def fit(self, X: Any, y: Any) -> Self:
        train, schema, y = self._load_training_data(X, y, y_numeric=False)
        check_classification_targets(y)
        self.classes_, class_indices = np.unique(y, return_inverse=True)
        return self._fit_predictor(replace(train, target=class_indices), schema)

    def predict(self, X: Any) -> np.ndarray:
        """Return (rows,) labels."""
        X = self._validate_queries(X)
        return self.classes_[self._predictor.predict_encoded(X, PredictionType.LABEL)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return (rows, labels) fractions of the vote, or with `calibrate` calibrated ones."""
        X = self._validate_queries(X)
        if self.calibrate:
            return self._predictor.predict_proba(X)
        votes = np.maximum(self._predictor.predict_encoded(X, PredictionType.SCORES), 0)
        return votes / votes.sum(axis=1, keepdims=True)

    @classmethod
    def _get_study_arguments(cls, predictor: Predictor) -> dict[str, Any]:
        return super()._get_study_arguments(predictor) | {"calibrate": True}

    def _set_predictor(self, predictor: Predictor) -> None:
        super()._set_predictor(predictor)
        self.classes_ = cast(ClassificationTask, predictor.task).typed_labels


class KNNRegressor(RegressorMixin, TabularEstimator):
    """Predicts the `aggregation` of the k nearest targets, or with `log_target` of ln(1 + y)."""

    _task_name = "regress"
    _defaults: ClassVar[dict[str, Any]] = _TABULAR_DEFAULTS | {"log_target": False}
    log_target: bool

    def fit(self, X: Any, y: Any) -> Self:
        train, schema, y = self._load_training_data(X, y, y_numeric=True)
        score = "rmsle" if self.log_target else None
        return self._fit_predictor(replace(train, target=y.astype(np.float64)), schema, score)

    def predict(self, X: Any) -> np.ndarray:
        """Return (rows,) values."""
        X = self._validate_queries(X)
        return self._predictor.predict(X)

    def predict_interval(self, X: Any, level: float = 0.9) -> np.ndarray:
        """Return (rows, 2) conformal bounds. They need a study's out-of-fold errors."""
        X = self._validate_queries(X)
        return self._predictor.predict_interval(X, level)

    @classmethod
    def _get_study_arguments(cls, predictor: Predictor) -> dict[str, Any]:
        is_logarithmic = predictor.task.scorer.name == "rmsle"
        return super()._get_study_arguments(predictor) | {"log_target": is_logarithmic}


class KNNRecommender(KNNEstimator):
    """Predicts the `top` items most likely missing from each row. Defaults to the winning recipe.

    X has a row for each user or checklist, and a column of counts for each item. It may be a SciPy
    sparse matrix, which `recommend` and `predict` never convert to a large dense one. Outputs have
    the items in the order of X's columns. X may also be a long DataFrame with a user, an item and
    optionally a time in each row. Queries may also be a list of item names, or several lists.

    A model from a study with context takes `context`: a DataFrame with a row for each row of X.
    """

    _task_name = "recommend"
    _defaults: ClassVar[dict[str, Any]] = WINNING_RECIPE | {"top": 5}
    _presence_predictor: Predictor | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        tags.input_tags.allow_nan = True  # a missing count is 0
        return tags

    def fit(self, X: Any, y: None = None) -> Self:
        data = load_frames("recommend", X)
        self._set_feature_names(data.train.columns)
        self._presence_predictor = None
        return self._fit_predictor(data.train, data.schema)

    def recommend(self, X: Any, top: int | None = None, *, context: Any = None) -> Any:
        """Return each row's `top` items, best first, identified as `X` identifies them.

        For a matrix, that is a `Ranking`: (rows, top) column indices padded with −1, and scores.
        For item names or a long DataFrame, it is a DataFrame with the columns of `hpo recommend`.
        """
        predictor = self._get_predictor()
        X = to_pandas(X)
        dataset = predictor.reader.load_dataset(X, context)
        top = validate_top(predictor.outputs.get_default_top() if top is None else top)
        if is_record_input(X, predictor.schema):
            recommendations = predictor.recommend(dataset, RecommendOptions(top=top))
            return pd.DataFrame(recommendations.iter_rows(), columns=recommendations.header)
        predictor.model.check_rows(dataset)
        queries = predictor.task.make_queries(dataset)
        top = min(top, len(dataset.columns))
        items, scores = predictor.model.rank_items(queries, top, None, cpu_count())
        column_indices = np.append(self._find_item_columns(X), PAD_INDEX)
        return Ranking(column_indices[items], scores)

    def find_similar_items(self, item: Any, top: int | None = None) -> pd.DataFrame:
        """Return the items whose users are most like those of `item`, as `--similar-to` does."""
        top = None if top is None else validate_top(top)
        options = RecommendOptions(similar_to=str(item), top=top)
        similar_items = self._get_predictor().find_similar_items(options)
        return pd.DataFrame(similar_items.iter_rows(), columns=similar_items.header)

    def predict(self, X: Any, *, context: Any = None) -> Any:
        """Return (rows, items), with 1 for each recommended item.

        It is a sparse matrix if the training set is too large to be held as a dense one.
        """
        return self._reorder_columns(self._get_predictor().predict(X, context), X)

    def decision_function(self, X: Any, *, context: Any = None) -> np.ndarray:
        """Return (rows, items) scores: the weighted mean of the neighbors' votes."""
        return self._predict_all_items(self._get_predictor(), PredictionType.SCORES, X, context)

    def predict_proba(self, X: Any, *, context: Any = None) -> np.ndarray:
        """Return (rows, items): the fraction of the neighbors' weight that has each item.

        A stack returns each item's probability of being missing instead.
        """
        predictor = self._get_predictor()
        if predictor.ensemble:
            return self._predict_all_items(predictor, PredictionType.PROBABILITIES, X, context)
        if predictor.params.model != "user_knn" or predictor.task.train.events:
            raise HpoError(
                "predict_proba is the vote of neighboring rows, so it needs model = 'user_knn' and "
                "data without times. Use decision_function, or recommend with item names."
            )
        if self._presence_predictor is None:
            params = predictor.params.replace(vote="presence", popularity_discount=0)
            self._presence_predictor = Predictor(replace(predictor.contents, params=params))
        return self._predict_all_items(self._presence_predictor, PredictionType.SCORES, X, context)

    @classmethod
    def _get_study_arguments(cls, predictor: Predictor) -> dict[str, Any]:
        return {"sigma": None, "top": predictor.outputs.get_default_top()}

    def _set_predictor(self, predictor: Predictor) -> None:
        super()._set_predictor(predictor)
        self._presence_predictor = None

    def _predict_all_items(
        self, predictor: Predictor, prediction_type: PredictionType, X: Any, context: Any
    ) -> np.ndarray:
        dataset = self._predictor.reader.load_dataset(X, context)
        try:
            check_memory("A score for every item", len(dataset) * len(dataset.columns))
        except HpoError as error:
            raise HpoError(f"{error} `recommend` gives only the best.") from None
        return self._reorder_columns(predictor.predict_encoded(dataset, prediction_type), X)

    def _reorder_columns(self, predictions: Any, X: Any) -> Any:
        """Reorder (rows, items) `predictions` from the training set's item order to that of X."""
        return predictions[:, np.argsort(self._find_item_columns(X))]

    def _find_item_columns(self, X: Any) -> list[int]:
        """Return the index in X of each training item."""
        items = self._predictor.task.train.columns
        if is_record_input(to_pandas(X), self._predictor.schema):
            return list(range(len(items)))
        return find_column_indices(X, items)


ESTIMATORS: dict[str, type[KNNEstimator]] = {
    "classify": KNNClassifier,
    "regress": KNNRegressor,
    "recommend": KNNRecommender,
}


def make_estimator(predictor: Predictor) -> Any:
    """Wrap a study's predictor as the fitted estimator of its task."""
    return ESTIMATORS[predictor.task.name].from_predictor(predictor)


def load_model(path: str | Path) -> Any:
    """Return the model that `hpo save` wrote, as a fitted estimator. `origin_` names its study."""
    return make_estimator(Predictor.load(path))
