"""Permutation importance of a table's features."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from hpo.config.parameters import ModelParams
from hpo.data.blocks import WideRows, count_row_entries
from hpo.data.dataset import DataKind
from hpo.models.catalog import ModelCatalog
from hpo.models.knn.aggregator import Neighborhood, aggregate_in_blocks
from hpo.models.knn.model import KnnModel
from hpo.models.parameters import WIDE_MODEL
from hpo.neighbors.dense.incremental import IncrementalSearch
from hpo.neighbors.queries import Queries
from hpo.neighbors.results import Neighbors
from hpo.scoring.base import PredictionType
from hpo.splitting.split import Fold, Split

_MAX_FEATURES = 1000
_MAX_WIDE_TABLE_FEATURES = 50  # each costs a search of the text or the vectors too
_MIN_QUERIES = 20
_MAX_QUERIES = 1000
_MAX_GP_NEIGHBORS = 31  # each feature needs a solve for every query, whose cost grows with k³
_MAX_COMPARED_CELLS = 5e9  # summed over all neighbor searches


def compute_feature_importances(
    catalog: ModelCatalog, params: ModelParams, split: Split
) -> dict[str, float]:
    """Return each feature's fraction of the increase in squared error when it is resampled.

    The error is measured on a sample of the queries of `split`. A feature with a correlated
    substitute gets a lower fraction.

    Returns:
        Fractions that sum to 1, largest first. The result is {} if the model is not a tabular kNN,
        if the table is too large, or if no feature increases the error.
    """
    if catalog.task.train.kind is not DataKind.TABLE:
        return {}
    from hpo.models.tabular.factory import TabularKnnFactory  # slow, and only tables need it

    factory, task = catalog.get_factory(params), catalog.task
    train, names = task.train, task.train.feature_names
    feature_count = len(names)
    max_features = _MAX_WIDE_TABLE_FEATURES if params.model == WIDE_MODEL else _MAX_FEATURES
    if not (isinstance(factory, TabularKnnFactory) and 1 < feature_count <= max_features):
        return {}
    block_sizes = (int(count_row_entries(block).sum()) for block in train.blocks.values())
    cell_count = max(train.values.size + sum(block_sizes), 1)
    query_count = min(_MAX_QUERIES, int(_MAX_COMPARED_CELLS / feature_count / cell_count))
    if query_count < _MIN_QUERIES:
        return {}

    if params.aggregation == "gp":
        params = params.replace(k=min(factory.get_neighbor_count(params.k), _MAX_GP_NEIGHBORS))
    rng = np.random.default_rng(0)
    split = split.take(np.sort(rng.permutation(len(split.rows))[:query_count]))
    queries, y_true = task.get_queries(split), task.get_targets(split)
    replacements = train.features[rng.integers(len(train), size=len(y_true))]
    increases = np.zeros(feature_count)
    for fold_state, positions in factory.partition_split(split):
        model = factory.fit(params, Fold(fold_state.rows))
        increases += _measure_error_increases(
            model, queries.take(positions), y_true[positions], replacements[positions]
        )

    increases = np.maximum(increases, 0)
    if not 0 < increases.sum() < np.inf:
        return {}
    order = np.argsort(-increases, kind="stable")
    return {names[feature]: increases[feature] / increases.sum() for feature in order}


def _measure_error_increases(
    model: KnnModel, queries: Queries, y_true: np.ndarray, replacements: Any
) -> np.ndarray:
    """Return the (features,) increases in error when each is taken from `replacements`."""
    is_classifier = model.task.prediction_type is PredictionType.LABEL
    prediction_type = PredictionType.SCORES if is_classifier else PredictionType.VALUE
    baseline = model.predict_queries(queries, prediction_type).values
    baseline_errors = _compute_squared_errors(baseline, y_true)
    predict_variants = _make_variant_predictor(model, queries, prediction_type)

    def measure_increase(feature: int) -> float:
        values = _replace_feature(queries.values, replacements, feature)
        changed = _find_changed_rows(queries.values, values, feature)
        if not len(changed):
            return 0.0
        predictions = predict_variants(queries._replace(values=values).take(changed), changed)
        errors = _compute_squared_errors(predictions, y_true[changed])
        return (errors - baseline_errors[changed]).sum()

    features = range(len(model.task.train.feature_names))
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(cpu_count()) as pool:
        return np.array(list(pool.map(measure_increase, features)))


def _make_variant_predictor(
    model: KnnModel, original: Queries, prediction_type: PredictionType
) -> Callable[[Queries, np.ndarray], np.ndarray]:
    """Return a function that predicts variants of the `original` queries at given positions."""
    search, incremental = model.search, None
    if model.params.soft_zero == 1 and model.params.model != WIDE_MODEL:
        incremental = IncrementalSearch.try_create(
            search.index, search.preprocess_queries(original)
        )

    def predict_variants(queries: Queries, positions: np.ndarray) -> np.ndarray:
        if incremental is None:
            return model.predict_queries(queries, prediction_type).values
        rows, distances = incremental.search(search.preprocess_queries(queries), positions, model.k)
        neighbors = Neighbors(search.to_train_rows(rows), distances)
        neighborhood = Neighborhood(queries, neighbors, model.kernel)
        k_values = np.array([model.k])
        (result,) = aggregate_in_blocks(model.aggregator, neighborhood, k_values, prediction_type)
        return result.values

    return predict_variants


def _replace_feature(rows: Any, replacements: Any, feature: int) -> Any:
    """Return the `Dataset.features` `rows`, with one of the `feature_names` from `replacements`."""
    if not isinstance(rows, WideRows):
        values = rows.copy()
        values[:, feature] = replacements[:, feature]
        return values
    if feature < rows.values.shape[1]:
        return WideRows(_replace_feature(rows.values, replacements.values, feature), rows.blocks)
    name = list(rows.blocks)[feature - rows.values.shape[1]]
    return WideRows(rows.values, rows.blocks | {name: replacements.blocks[name]})


def _find_changed_rows(rows: Any, resampled_rows: Any, feature: int) -> np.ndarray:
    """Return the indices of the rows whose `feature` may differ. The others need no new search."""
    if isinstance(rows, WideRows):
        return np.arange(len(rows.values))
    return np.flatnonzero(rows[:, feature] != resampled_rows[:, feature])


def _compute_squared_errors(predictions: np.ndarray, y_true: np.ndarray) -> np.ndarray:
    """Return (queries,) errors. (queries, labels) scores are compared with the one-hot `y_true`."""
    if predictions.ndim == 1:
        return (predictions - y_true) ** 2
    return ((predictions - (y_true[:, None] == np.arange(predictions.shape[1]))) ** 2).sum(axis=1)
