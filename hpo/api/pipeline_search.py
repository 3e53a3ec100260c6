"""Search a `Pipeline` that ends in a kNN, for `KNNSearchCV`.

The transformers are fitted on each fold's training rows. The transformed rows of all folds are
concatenated, so that one study scores every setting of the kNN.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing  # public, in spite of its name

from hpo.api.estimator_spaces import check_space_type, get_grid_position, normalize_entry
from hpo.errors import HpoError
from hpo.storage.trials import Trial

type Folds = list[tuple[np.ndarray, np.ndarray]]  # the training and test indices of each fold
type SearchResults = list[tuple[dict[str, Any], Trial]]  # each trial with its estimator arguments
# Receives a kNN, its space, X, y and the folds.
type EstimatorSearch = Callable[[Any, Mapping[str, Any] | None, Any, Any, Folds], SearchResults]


def search_pipeline(
    pipeline: Pipeline,
    space: Mapping[str, Any] | None,
    X: Any,
    y: np.ndarray,
    folds: Folds,
    search_estimator: EstimatorSearch,
) -> SearchResults:
    """Search the last step once for each combination of the other steps' parameters."""
    check_space_type(space)
    step_name, estimator = pipeline.steps[-1]
    prefix = f"{step_name}__"
    entries = {name: normalize_entry(entry) for name, entry in (space or {}).items()}
    transformer_grid = {name: entries[name] for name in entries if not name.startswith(prefix)}
    _check_transformer_grid(pipeline, transformer_grid, prefix)
    estimator_space = {
        name.removeprefix(prefix): entries[name] for name in entries if name.startswith(prefix)
    }
    if transformer_grid and not estimator_space:  # an empty space would select the default one
        name = "k" if hasattr(estimator, "k") else "n_neighbors"
        estimator_space = {name: [getattr(estimator, name, None)]}
    results = []
    for setting in ParameterGrid(transformer_grid):
        transformers = clone(pipeline).set_params(**clone(setting, safe=False))[:-1]
        data = _transform_folds(transformers, X, y, folds)
        results += [
            (setting | {prefix + name: value for name, value in arguments.items()}, trial)
            for arguments, trial in search_estimator(estimator, estimator_space, *data)
        ]
    if all(isinstance(entry, list) for entry in entries.values()):
        results.sort(key=lambda result: get_grid_position(entries, result[0]))
    return results


def _check_transformer_grid(pipeline: Pipeline, grid: Mapping[str, Any], prefix: str) -> None:
    step_names = [name for name, _ in pipeline.steps[:-1]]
    for name, entry in grid.items():
        if name.partition("__")[0] not in step_names:
            raise HpoError(
                f"KNNSearchCV cannot search {name!r} of a Pipeline. Begin a parameter's name "
                f"with its step, which for the kNN is {prefix!r}."
            )
        if not isinstance(entry, list):
            raise HpoError(f"space has a range for {name!r} of a transformer. Give a list.")


def _transform_folds(
    transformers: Pipeline, X: Any, y: np.ndarray, folds: Folds
) -> tuple[Any, np.ndarray, Folds]:
    """Return the transformed rows of all folds, their targets, and the folds as their indices."""
    if not len(transformers):
        return X, y, folds
    parts, new_folds, start = [], [], 0
    for train, test in folds:
        fitted = clone(transformers)
        parts.append(fitted.fit_transform(_safe_indexing(X, train), y[train]))
        parts.append(fitted.transform(_safe_indexing(X, test)))
        indices = start + np.arange(len(train) + len(test))
        new_folds.append((indices[: len(train)], indices[len(train) :]))
        start += len(indices)
    rows = np.concatenate([np.concatenate(fold) for fold in folds])
    return _concatenate_rows(parts), y[rows], new_folds


def _concatenate_rows(parts: list[Any]) -> Any:
    """Pad narrower `parts`, as from a fold with fewer categories, with constant columns."""
    if isinstance(parts[0], pd.DataFrame):
        columns = list(dict.fromkeys(name for part in parts for name in part.columns))
        parts = [part.reindex(columns=columns, fill_value=0) for part in parts]
        return pd.concat(parts, ignore_index=True)
    if np.ndim(parts[0]) == 1:  # texts
        return np.concatenate(parts)
    width = max(np.shape(part)[1] for part in parts)
    if not any(map(sparse.issparse, parts)):
        return np.vstack([np.pad(part, [(0, 0), (0, width - np.shape(part)[1])]) for part in parts])
    matrices = [sparse.csr_array(part) for part in parts]
    for matrix in matrices:
        matrix.resize(matrix.shape[0], width)
    return sparse.vstack(matrices, format="csr")
