"""Translate between an estimator's parameters and a study's [space], for `KNNSearchCV`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from hpo.config.parameters import ModelParams
from hpo.config.tasks import TaskName
from hpo.data.in_memory.frames import is_dataframe
from hpo.data.in_memory.training import load_features
from hpo.data.in_memory.wide_input import is_wide_input
from hpo.errors import HpoError
from hpo.inference.argument_names import ARGUMENT_NAMES, PARAMETER_NAMES
from hpo.inference.estimators import TabularEstimator
from hpo.models.parameters import TABULAR_MODEL, WIDE_MODEL
from hpo.models.registry import get_search_space_spec

_MAX_DEFAULT_NEIGHBORS = 100
_KERNELS = {"uniform": "uniform", "distance": "inverse"}  # by scikit-learn's `weights`
# By scikit-learn's `metric`, or for "minkowski" by its `p`.
_METRICS = {
    **dict.fromkeys(("manhattan", "cityblock", "l1", 1), "manhattan"),
    **dict.fromkeys(("euclidean", "l2", 2), "euclidean"),
    "cosine": "cosine",
}


class EstimatorSpace(ABC):
    """The models that a search of `estimator` scores.

    Args:
        estimator: Its parameters keep their values, unless they are searched.
        given: Lists or ranges by the estimator's parameter names, or None for the default space.
        X: The training features.
        max_k: The size of the smallest training fold.

    Attributes:
        space: The study's [space].
        searched: `given` with plain lists, or the default that replaces it.
    """

    space: dict[str, Any]

    def __init__(self, estimator: Any, given: Mapping[str, Any] | None, X: Any, max_k: int) -> None:
        check_space_type(given)
        self.task: TaskName = "classify" if is_classifier(estimator) else "regress"
        self.arguments = estimator.get_params(deep=False)
        self.searched = {name: normalize_entry(entry) for name, entry in (given or {}).items()}

    @abstractmethod
    def get_arguments(self, params: ModelParams) -> dict[str, Any]:
        """Return the searched arguments that make the estimator the model `params`."""


class NativeSpace(EstimatorSpace):
    """For `KNNClassifier` and `KNNRegressor`.

    The default space has every parameter that the estimator leaves at its default.
    """

    def __init__(self, estimator: Any, given: Mapping[str, Any] | None, X: Any, max_k: int) -> None:
        super().__init__(estimator, given, X, max_k)
        if self.arguments.get("log_target"):
            raise HpoError(
                "KNNSearchCV cannot search with log_target = True. "
                'Use create_study with validation={"score": "rmsle"}.'
            )
        self._data_defaults: dict[str, Any] = {}
        if is_dataframe(X) or is_wide_input(X):
            data = load_features(X, estimator.text)
            self._data_defaults = estimator.select_data_defaults(data.train, data.schema)
        if self._data_defaults and not given:  # the default space searches the others
            self._data_defaults = {"model": self._data_defaults["model"]}
        self.arguments |= self._data_defaults
        spec = get_search_space_spec(self.task)
        self.space = {
            PARAMETER_NAMES.get(name, name): entry for name, entry in self.searched.items()
        }
        defaults = type(estimator)().get_params(deep=False) if not given else {}
        # A distance and its scale are one parameter. In an estimator the scale takes precedence.
        covered = {spec.scales.get(name, name) for name in self.space}
        self._pinned_names = set()
        for name in sorted(spec, key=lambda name: name not in spec.scales):
            argument = ARGUMENT_NAMES.get(name, name)
            value = self.arguments.get(argument)
            if spec.scales.get(name, name) in covered or value in (None, defaults.get(argument)):
                continue
            self.space[name] = value
            self._pinned_names.add(name)
            covered.add(spec.scales.get(name, name))
        self._scales = spec.scales

    def get_arguments(self, params: ModelParams) -> dict[str, Any]:
        values: dict[str, Any] = params.to_dict()
        values |= {
            name: "none" for name in self.space.keys() - values.keys() if self._is_unset(name)
        }
        for scale, distance in self._scales.items():
            if distance in values and self.arguments[scale] is not None:
                values[scale] = None
        pinned = self._pinned_names - self._scales.keys()
        if not self.searched:  # without `model`, a refit could select other defaults
            pinned -= self._data_defaults.keys()
        return {
            name if name in self.searched else ARGUMENT_NAMES.get(name, name): value
            for name, value in values.items()
            if name not in pinned and ARGUMENT_NAMES.get(name, name) in self.arguments
        }

    def _is_unset(self, name: str) -> bool:
        """Return whether a model omits the parameter `name` because it has the value "none"."""
        return get_search_space_spec(self.task)[name].unset_value == "none"


class NeighborsSpace(EstimatorSpace):
    """For scikit-learn's `KNeighborsClassifier` and `KNeighborsRegressor`."""

    def __init__(self, estimator: Any, given: Mapping[str, Any] | None, X: Any, max_k: int) -> None:
        super().__init__(estimator, given, X, max_k)
        is_wide = is_wide_input(X)
        if not given:
            k_values = list(range(1, min(_MAX_DEFAULT_NEIGHBORS, max_k) + 1))
            self.searched = {"n_neighbors": k_values, "weights": list(_KERNELS)}
            if self.arguments["metric"] == "minkowski" and not is_wide:
                self.searched["p"] = [1, 2]
        entries = {
            name: [self.arguments[name]] for name in ("n_neighbors", "weights", "metric", "p")
        }
        if unknown := sorted(self.searched.keys() - entries.keys()):
            raise HpoError(
                f"KNNSearchCV cannot search {unknown[0]!r} of {type(estimator).__name__}. "
                f"Remove it: space takes {', '.join(entries)}."
            )
        if self.arguments["metric_params"]:
            raise HpoError("KNNSearchCV does not support metric_params. Remove it.")
        entries |= self.searched
        self._weights = {_translate_value(_KERNELS, "weights", w): w for w in entries["weights"]}
        self._distances: dict[str, dict[str, Any]] = {}
        for metric, p in product(entries["metric"], entries["p"]):
            key = ("p", p) if metric == "minkowski" else ("metric", metric)
            self._distances.setdefault(_translate_value(_METRICS, *key), {"metric": metric, "p": p})
        self.space = {
            "model": WIDE_MODEL if is_wide else TABULAR_MODEL,
            "transform": "none",
            "metric": list(self._distances),
            "kernel": list(self._weights),
            "power": 1.0,
            "k": entries["n_neighbors"],
        }

    def get_arguments(self, params: ModelParams) -> dict[str, Any]:
        values = {"n_neighbors": params.k, "weights": self._weights[params.kernel]}
        values |= self._distances[params.metric]
        return {name: values[name] for name in sorted(self.searched)}


def make_estimator_space(estimator: Any, given: Any, X: Any, max_k: int) -> EstimatorSpace:
    if isinstance(estimator, TabularEstimator):
        return NativeSpace(estimator, given, X, max_k)
    if type(estimator) in (KNeighborsClassifier, KNeighborsRegressor):
        return NeighborsSpace(estimator, given, X, max_k)
    raise HpoError(
        f"KNNSearchCV cannot search a {type(estimator).__name__}. Give a KNNClassifier, "
        "KNNRegressor, KNeighborsClassifier or KNeighborsRegressor, or a Pipeline that ends in "
        "one. For recommendations, use create_study."
    )


def check_space_type(given: Any) -> None:
    if not isinstance(given, Mapping | None):
        raise HpoError(
            f"space cannot be a {type(given).__name__}. Give one dict of lists or ranges. "
            "A parameter that does not apply to a model is ignored for it."
        )


def get_grid_position(grid: Mapping[str, list[Any]], arguments: Mapping[str, Any]) -> list[int]:
    """Return a sort key that orders `arguments` as scikit-learn's `ParameterGrid` does."""
    return [
        entry.index(arguments[name]) if name in arguments and arguments[name] in entry else -1
        for name, entry in sorted(grid.items())
    ]


def normalize_entry(entry: Any) -> Any:
    """Return a range as it is, and anything else as a list of Python values."""
    if isinstance(entry, Mapping):
        return dict(entry)
    values = entry if isinstance(entry, Iterable) and not isinstance(entry, str) else [entry]
    return [value.item() if isinstance(value, np.generic) else value for value in values]


def _translate_value(translations: Mapping[Any, str], name: str, value: Any) -> str:
    if value not in translations:
        choices = [key for key in translations if isinstance(key, int) == (name == "p")]
        raise HpoError(
            f"KNNSearchCV does not support {name} = {value!r}. "
            f"Choose from {', '.join(map(repr, choices))}."
        )
    return translations[value]
