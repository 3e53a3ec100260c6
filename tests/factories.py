"""Build datasets, model parameters and catalogs in memory, without a database."""

from dataclasses import replace

import numpy as np

from hpo.config.space import parse_space
from hpo.config.study import Validation
from hpo.data.dataset import DataKind, Dataset
from hpo.data.schema import Schema
from hpo.data.train_test import TrainTestData
from hpo.models import parameters
from hpo.models.catalog import ModelCatalog
from hpo.models.registry import get_search_space_spec
from hpo.splitting.groups import get_row_groups
from hpo.tasks.registry import resolve_validation, restore_task

RECOMMEND_SPEC = get_search_space_spec("recommend")
TRANSFORMS = RECOMMEND_SPEC["transform"].choices
METRICS = RECOMMEND_SPEC["metric"].choices
KERNELS = RECOMMEND_SPEC["kernel"].choices
VOTES = RECOMMEND_SPEC["vote"].choices
WINNING_RECIPE = RECOMMEND_SPEC.make_params(parameters.WINNING_RECIPE)


def make_knn_params(
    transform="none", metric="euclidean", soft_zero=1.0, k=5, kernel="uniform", **other_values
):
    """Return the parameters of a user kNN."""
    distance = {"transform": transform, "metric": metric, "soft_zero": soft_zero}
    return RECOMMEND_SPEC.make_params(distance | {"k": k, "kernel": kernel} | other_values)


def make_checklists(counts, id_prefix="c", groups=None):
    """Return a dataset of (rows, items) `counts`, whose items are named s0, s1 and so on."""
    counts = np.array(counts, np.float32)
    ids = np.array([f"{id_prefix}{row}" for row in range(len(counts))])
    columns = tuple(f"s{column}" for column in range(counts.shape[1]))
    return Dataset(ids, columns, counts, groups=groups)


def make_catalog(train, task="recommend", test=None, **validation):
    """Return the catalog of `task` on `train`. Duplicate rows are not grouped."""
    if task != "recommend":
        train = replace(train, kind=DataKind.TABLE)
    data = TrainTestData(train, test, schema=Schema.from_dataset(train))
    settings = resolve_validation(Validation(**validation), task, data)
    return ModelCatalog(restore_task(task, train, settings, get_row_groups(train)))


def make_space(table, task="recommend"):
    """Parse `table` as the [space] of a study file."""
    return parse_space(table, get_search_space_spec(task))
