"""Distances between training rows under each transform, and kernel widths that score well."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from joblib import cpu_count

from hpo.config.base import FrozenModel
from hpo.config.space import Choices, Space
from hpo.data.coordinates import find_latitude_longitude
from hpo.data.dataset import DataKind
from hpo.data.embedding_columns import is_wide_table
from hpo.errors import HpoError
from hpo.models.catalog import ModelCatalog
from hpo.models.knn.factory import KnnFactory
from hpo.models.objective import Objective
from hpo.models.parameters import KERNELS, TRANSFORMS
from hpo.models.tabular.checks import FeatureRanges, find_incompatibility
from hpo.models.tabular.table import Table
from hpo.neighbors.queries import Queries
from hpo.splitting.split import Split
from hpo.tasks.base import Task
from hpo.tasks.registry import restore_task
from hpo.tasks.tabular import TabularTask

MAX_QUERIES = 1000
WIDTH_SEARCH_K = 50

_MAX_REFERENCE_ROWS = 2000  # that a query's median distance is computed over
_MAX_CONCURRENT_INDEXES = 2  # each holds a transformed copy of the training set
_QUERIES_PER_CHUNK = 32  # so that their distances to those rows stay in the CPU cache
# The candidate widths of each kernel, as multiples of the typical distance.
_WIDTH_SCALES = {"exponential": np.geomspace(0.02, 3, 12), "triangular": np.geomspace(0.2, 4, 12)}
_CHECKLIST_SOFT_ZEROS = (1.0, 0.5, 0.25)


class DistanceProfile(FrozenModel):
    """The field names are keys of `hpo describe --json`."""

    transform: str
    metric: str
    quartiles: tuple[float, float, float]  # over sampled rows, of their median distance to others
    # The remaining fields are None if no row can be a validation query.
    typical: float | None = None  # the unit of `sigma_scale` and `radius_scale`
    soft_zero: float | None = None  # the value at which `sigma` and `radius` were scored
    sigma: float | None = None
    sigma_score: float | None = None
    radius: float | None = None
    radius_score: float | None = None


def measure_distances(catalog: ModelCatalog) -> list[DistanceProfile]:
    """Profile each applicable transform, or return [] if the default model has no kernel width.

    A table with text or vectors has no transforms to compare.
    """
    task, train = catalog.task, catalog.task.train
    factory = catalog.get_factory(catalog.spec.make_params({}))
    if len(train) < 2 or is_wide_table(train) or not isinstance(factory, KnnFactory):
        return []
    distances, soft_zeros = _list_candidates(catalog)
    if not distances:
        return []
    order = np.random.default_rng(0).permutation(len(train))
    query_rows, reference_rows = order[:MAX_QUERIES], np.sort(order[:_MAX_REFERENCE_ROWS])
    # A row's group is its index, so a query excludes only itself.
    queries = Queries(train.values[query_rows], query_rows)
    split = _sample_validation_split(task)

    def profile_distance(transform: str, metric: str) -> DistanceProfile:
        distance_params = {"transform": transform, "metric": metric}
        medians = _compute_median_distances(factory, distance_params, queries, reference_rows)
        quartiles = tuple(np.quantile(medians, [0.25, 0.5, 0.75]).tolist())
        widths = _suggest_widths(catalog, split, distance_params, soft_zeros) if split else {}
        return DistanceProfile(transform=transform, metric=metric, quartiles=quartiles, **widths)

    with ThreadPoolExecutor(min(cpu_count(), _MAX_CONCURRENT_INDEXES)) as executor:
        return list(executor.map(profile_distance, *zip(*distances, strict=True)))


def _compute_median_distances(
    factory: KnnFactory, distance_params: dict[str, str], queries: Queries, rows: np.ndarray
) -> np.ndarray:
    """Return each query's median distance to the training `rows` other than its own."""
    other_count = len(rows) - 1
    k = other_count // 2 + 1  # the median is the k-th distance, or the mean of it and the previous
    search = factory.build_search(factory.spec.make_params(distance_params | {"k": k}), rows, rows)

    def compute_medians(chunk: Queries) -> np.ndarray:
        distances = search.find_neighbors(chunk, k, 1.0).distances
        if other_count % 2:
            return distances.max(axis=1)
        return np.partition(distances, -2, axis=1)[:, -2:].mean(axis=1)

    return np.concatenate(list(map(compute_medians, queries.iter_chunks(_QUERIES_PER_CHUNK))))


def _list_candidates(catalog: ModelCatalog) -> tuple[list[tuple[str, str]], tuple[float, ...]]:
    """Return the (transform, metric) pairs to profile, and the values of `soft_zero` to score."""
    task, metric = catalog.task, str(catalog.spec["metric"].default)
    match task.train.kind:
        case DataKind.CHECKLISTS:
            transforms = catalog.spec["transform"].choices
            return [(transform, metric) for transform in transforms], _CHECKLIST_SOFT_ZEROS
        case DataKind.TABLE:
            assert isinstance(task, TabularTask)
            return _list_table_distances(task, metric), (1.0,)
        case DataKind.INTERACTIONS:  # their similarity kernel has no width
            return [], ()


def _list_table_distances(task: TabularTask, metric: str) -> list[tuple[str, str]]:
    """Return the (transform, metric) pairs that are valid for the table of `task`."""
    pairs = [(name, metric) for name, entry in TRANSFORMS.items() if entry.searched_on_tables]
    if len(task.train.columns) == 2 and find_latitude_longitude(task.train):
        pairs.insert(0, ("none", "haversine"))
    table, ranges = Table(task), FeatureRanges.from_datasets(task.train)
    return [pair for pair in pairs if not find_incompatibility(table, *pair, 1.0, ranges)]


def _sample_validation_split(task: Task) -> Split | None:
    """Return up to `MAX_QUERIES` validation queries, or None if the data is too small to split."""
    validation = task.validation.model_copy(update={"queries": MAX_QUERIES})
    try:
        return restore_task(task.name, task.train, validation, task.groups).make_splits().search
    except HpoError:
        return None


def _suggest_widths(
    catalog: ModelCatalog,
    split: Split,
    distance_params: dict[str, str],
    soft_zeros: tuple[float, ...],
) -> dict[str, float]:
    """Return the optional fields of `DistanceProfile`, by scoring a few widths of each kernel.

    A heuristic width can be wrong by a factor of ten. `soft_zero` scales the distances, so it is
    selected together with `sigma`, and then fixed for `radius`.
    """
    task = catalog.task
    k = min(WIDTH_SEARCH_K, split.count_available_rows(task.groups))
    objectives = {}
    for soft_zero in soft_zeros:
        space: Space = {"k": Choices((k,)), "soft_zero": Choices((soft_zero,))}
        objectives[soft_zero] = Objective(catalog, split, space, None, cpu_count())
    typical_distance = objectives[1.0].get_typical_distance(distance_params)
    select_best = max if task.scorer.maximize else min

    fields = {"typical": typical_distance}
    for kernel, scales in _WIDTH_SCALES.items():
        width_name, scores = str(KERNELS[kernel].width_parameter), {}
        widths = [float(f"{scale * typical_distance:.2g}") for scale in scales]
        for soft_zero in soft_zeros:
            values = distance_params | {"k": k, "soft_zero": soft_zero, "kernel": kernel}
            batches = [[catalog.spec.make_params(values | {width_name: width})] for width in widths]
            results = objectives[soft_zero].evaluate_grid(batches)
            for width, (result,) in zip(widths, results, strict=True):
                if result.score is None:
                    raise HpoError(str(result.attributes["error"]))
                scores[soft_zero, width] = result.score
        best_soft_zero, best_width = select_best(scores, key=scores.__getitem__)
        fields["soft_zero"] = best_soft_zero
        fields[width_name] = best_width
        fields[f"{width_name}_score"] = scores[best_soft_zero, best_width]
        soft_zeros = (best_soft_zero,)
    return fields
