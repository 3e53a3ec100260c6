"""What the scikit-learn estimators share: generated constructors, and a `Predictor` once fitted.

The study file's `transform` is `transformation` here, because scikit-learn reserves the former.
The constructors and `set_params` accept either, and relative widths such as `sigma_scale`, so that
a trial's parameters can be passed unchanged.
"""

from inspect import Parameter, Signature
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from hpo.config.study import Validation
from hpo.config.tasks import TaskName
from hpo.data.dataset import Dataset
from hpo.data.in_memory.frames import make_positional_names
from hpo.data.in_memory.wide_input import get_matrix_feature
from hpo.data.schema import Schema
from hpo.data.train_test import TrainTestData
from hpo.errors import HpoError
from hpo.inference.argument_names import ARGUMENT_NAMES
from hpo.inference.contents import ModelContents, fit_catalog
from hpo.inference.neighbor_rows import find_nearest_rows
from hpo.inference.predictor import Predictor
from hpo.inference.scales import resolve_estimator_params
from hpo.models.registry import get_search_space_spec
from hpo.splitting.groups import get_row_groups
from hpo.tasks.registry import restore_task


class KNNEstimator(BaseEstimator):
    """A subclass takes its task's declared parameters, with `k` first and the rest by keyword."""

    _task_name: ClassVar[TaskName]
    _defaults: ClassVar[dict[str, Any]] = {}  # override or extend the declared defaults

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "_task_name" not in vars(cls):
            return
        signature = _build_signature(cls._task_name, cls._defaults)

        def __init__(self: KNNEstimator, *args: Any, **kwargs: Any) -> None:
            bound = signature.bind(self, *args, **_rename_arguments(kwargs))
            bound.apply_defaults()
            del bound.arguments["self"]
            self.__dict__.update(bound.arguments)

        __init__.__signature__ = signature  # type: ignore[attr-defined]
        cls.__init__ = __init__  # type: ignore[method-assign, assignment]

    def set_params(self, **params: Any) -> Self:
        return super().set_params(**_rename_arguments(params))

    @classmethod
    def from_predictor(cls, predictor: Predictor) -> Self:
        """Wrap a study's predictor as a fitted estimator.

        An ensemble shows the parameters of its best trial, and `fit` turns it into that trial.
        """
        estimator = cls(**cls._get_study_arguments(predictor) | predictor.params.to_dict())
        estimator._set_predictor(predictor)
        estimator._set_input_features(predictor.schema)
        estimator.origin_ = predictor.origin.model_dump()
        return estimator

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Return the (rows, n_neighbors) distances and positions of the nearest training rows.

        As in scikit-learn, `n_neighbors` defaults to k, and without `X` each training row gets its
        neighbors among the others. An ensemble uses the distance of its best trial.
        """
        predictor = self._get_predictor()
        dataset = None if X is None else predictor.reader.load_dataset(self._validate_queries(X))
        rows, distances = find_nearest_rows(predictor.contents, dataset, n_neighbors)
        indices = rows.astype(np.intp)
        return (distances, indices) if return_distance else indices

    def select_data_defaults(self, train: Dataset, schema: Schema) -> dict[str, Any]:
        """Return the arguments that `fit` selects for this kind of training data."""
        return {}

    def _validate_queries(self, X: Any) -> Any:
        """Return `X` after the checks that the schema does not make."""
        return X

    @classmethod
    def _get_study_arguments(cls, predictor: Predictor) -> dict[str, Any]:
        """Return the constructor arguments, besides the trial's, that reproduce `predictor`."""
        raise NotImplementedError

    def _fit_predictor(self, train: Dataset, schema: Schema, score: str | None = None) -> Self:
        arguments = self.get_params(deep=False) | self.select_data_defaults(train, schema)
        spec = get_search_space_spec(self._task_name)
        values = {name: arguments.get(ARGUMENT_NAMES.get(name, name)) for name in spec}
        data = TrainTestData(train, schema=schema)
        params = resolve_estimator_params(self._task_name, data, values, score)
        validation = Validation(top=validate_top(arguments.get("top", 1)), score=score, clip=True)
        if (
            params.model not in ("item_knn", "hybrid_knn")
            and params.k != "all"
            and params.k > len(train)
        ):
            raise HpoError(f"k = {params.k} exceeds the n_samples = {len(train)} rows. Lower k.")
        task = restore_task(self._task_name, train, validation, get_row_groups(train))
        contents = ModelContents(schema=schema, catalog=fit_catalog(task, params), params=params)
        self._predictor = Predictor(contents)
        self.__dict__.pop("origin_", None)  # the estimator may have come from a study
        return self

    def _set_predictor(self, predictor: Predictor) -> None:
        self._predictor = predictor

    def _get_predictor(self) -> Predictor:
        check_is_fitted(self)
        return self._predictor

    def _set_input_features(self, schema: Schema) -> None:
        """Set `n_features_in_` and `feature_names_in_`. A sparse matrix has its width."""
        self._set_feature_names(schema.input_columns)
        if (feature := get_matrix_feature(schema.features)) and feature.is_sparse:
            self.n_features_in_ = feature.width
            del self.feature_names_in_

    def _set_feature_names(self, columns: tuple[str, ...]) -> None:
        self.n_features_in_ = len(columns)
        self.__dict__.pop("feature_names_in_", None)
        if columns != make_positional_names(len(columns)):
            self.feature_names_in_ = np.array(columns, object)


def validate_top(top: Any) -> int:
    if not (isinstance(top, int | np.integer) and top >= 1):
        raise HpoError(f"top cannot be {top!r}. Give a whole number from 1.")
    return int(top)


def _rename_arguments(values: dict[str, Any]) -> dict[str, Any]:
    return {ARGUMENT_NAMES.get(name, name): value for name, value in values.items()}


def _build_signature(task_name: TaskName, overrides: dict[str, Any]) -> Signature:
    """Return a constructor signature with every parameter of the task that has several values."""
    declared_defaults = {
        name: None if parameter.scales else parameter.default
        for name, parameter in get_search_space_spec(task_name).items()
        if parameter.bounds or len(parameter.choices) > 1
    }
    defaults = _rename_arguments(declared_defaults | overrides)
    positional = [
        Parameter("self", Parameter.POSITIONAL_OR_KEYWORD),
        Parameter("k", Parameter.POSITIONAL_OR_KEYWORD, default=defaults.pop("k")),
    ]
    keyword_only = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=default)
        for name, default in defaults.items()
    ]
    return Signature([*positional, *keyword_only])
