"""Convert a relative kernel width, such as `sigma_scale`, to a distance."""

from typing import Any

from joblib import cpu_count

from hpo.config.parameters import ModelParams
from hpo.config.space import round_significant
from hpo.config.study import Validation
from hpo.config.tasks import TaskName
from hpo.data.train_test import TrainTestData
from hpo.models.catalog import ModelCatalog
from hpo.models.objective import Objective
from hpo.models.registry import get_search_space_spec
from hpo.tasks.registry import create_task, resolve_validation


def resolve_scales(objective: Objective, values: dict[str, Any]) -> ModelParams:
    """Return the model of `values`. A scale is converted to a distance, which it overrides."""
    spec, distances = objective.catalog.spec, {}
    for scale, distance in spec.scales.items():
        if scale in values and spec.is_active(scale, values):
            unit = objective.get_typical_distance(values)
            distances[distance] = round_significant(values[scale] * unit)
    return spec.make_params(values | distances)


def resolve_estimator_params(
    task_name: TaskName, data: TrainTestData, values: dict[str, Any], score: str | None
) -> ModelParams:
    """Return the model of `values`, in which None omits a parameter.

    The typical distance is measured as in a study of `data` with the default validation.
    """
    spec = get_search_space_spec(task_name)
    values = {
        name: spec.validate_value(name, value)
        for name, value in values.items()
        if value is not None
    }
    if not any(scale in values and spec.is_active(scale, values) for scale in spec.scales):
        return spec.make_params(values)
    validation = resolve_validation(Validation(score=score), task_name, data)
    task = create_task(task_name, data.train, validation)
    objective = Objective(ModelCatalog(task), task.make_splits().search, threads=cpu_count())
    return resolve_scales(objective, values)
