"""Convert `ModelContents` to and from the header and the named parts of a model file."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpo.config.base import FrozenModel
from hpo.config.data import PATH_KEYS, DataSettings
from hpo.config.definition import MODEL_VERSION
from hpo.config.parameters import Value
from hpo.config.study import Validation
from hpo.config.tasks import TaskName
from hpo.data.dataset import Arrays, DataKind, Dataset
from hpo.inference.contents import ModelContents, Origin
from hpo.models.catalog import ModelCatalog
from hpo.storage.parts import (
    SCHEMA_PART,
    deserialize_dataset,
    deserialize_schema,
    deserialize_template,
    serialize_dataset,
    serialize_schema,
    serialize_template,
)
from hpo.tasks.registry import restore_task

if TYPE_CHECKING:
    from hpo.data.context.table import ContextTable


class ModelHeader(FrozenModel):
    """The JSON header of a model file."""

    model_version: int = MODEL_VERSION
    task: TaskName
    data: DataSettings | None  # without any directory
    validation: Validation
    params: dict[str, Value]  # for a stack, those of its best trial
    origin: Origin
    validated_distance: float | None = None


def serialize_contents(contents: ModelContents) -> tuple[dict[str, Any], dict[str, Arrays]]:
    """Return the header and the parts of a model file. The splits and the cache are omitted."""
    task = contents.catalog.task
    if contents.origin is None:
        raise ValueError("`contents.origin` is None. Only a model from a study can be saved.")
    header = ModelHeader(
        task=task.name,
        data=_remove_directories(contents.settings) if contents.settings else None,
        validation=task.validation,
        params=contents.params.to_dict(),
        origin=contents.origin,
        validated_distance=contents.validated_distance,
    )
    context_table = contents.load_context_table() if contents.load_context_table else None
    parts = {
        SCHEMA_PART: serialize_schema(contents.schema),
        "train": serialize_dataset(task.train),
        "splits": {"groups": task.groups},
        "learned": contents.catalog.learned,
        "stack": contents.ensemble_arrays,
        "calibration": contents.calibration,
        "conformal": contents.conformal_scores,
        "form": serialize_template(contents.template) if contents.template else None,
        "marks": contents.test_fingerprint,
        "test": serialize_dataset(contents.test) if contents.test else None,
        "context": context_table.to_arrays() if context_table else None,
    }
    non_empty_parts = {name: arrays for name, arrays in parts.items() if arrays}
    return header.model_dump(mode="json"), non_empty_parts


def deserialize_contents(header_json: dict[str, Any], parts: dict[str, Arrays]) -> ModelContents:
    """Invert `serialize_contents`. Inconsistent input raises `ValueError` or `LookupError`."""
    header = ModelHeader.model_validate(header_json)
    schema = deserialize_schema(parts[SCHEMA_PART])
    train = _deserialize_checked_dataset(parts["train"], schema.kind)
    task = restore_task(header.task, train, header.validation, parts["splits"]["groups"])
    catalog = ModelCatalog(task, parts.get("learned"))
    return ModelContents(
        schema=schema,
        catalog=catalog,
        params=catalog.spec.make_params(header.params),
        origin=header.origin,
        validated_distance=header.validated_distance,
        settings=header.data,
        ensemble_arrays=parts.get("stack"),
        test=_deserialize_checked_dataset(parts["test"], schema.kind) if "test" in parts else None,
        template=deserialize_template(parts["form"]) if "form" in parts else None,
        test_fingerprint=parts.get("marks"),
        load_context_table=partial(_deserialize_context_table, parts.get("context")),
        calibration=parts.get("calibration"),
        conformal_scores=parts.get("conformal"),
    )


def _deserialize_checked_dataset(arrays: Arrays, kind: DataKind) -> Dataset:
    """Compiled code does not check indices, so the arrays' shapes are validated here."""
    dataset = deserialize_dataset(arrays, kind)
    if dataset.is_sparse:
        dataset.values.check_format(full_check=True)  # type: ignore[attr-defined]
    if dataset.events:
        dataset.events.check_shape(len(dataset.ids), len(dataset.columns))
    row_arrays = (dataset.ids, dataset.target, *(dataset.context or ()))
    lengths = {len(array) for array in row_arrays if array is not None}
    if lengths != {len(dataset)} or dataset.values.shape != (len(dataset), len(dataset.columns)):
        raise ValueError(
            f"`values` has the shape {dataset.values.shape}, but there are {len(dataset.columns)} "
            f"columns, and `ids`, `target` and `context` have the lengths {sorted(lengths)}."
        )
    return dataset


def _deserialize_context_table(arrays: Arrays | None) -> ContextTable | None:
    if not arrays:
        return None
    from hpo.data.context.table import ContextTable

    return ContextTable.from_arrays(arrays)


def _remove_directories(settings: DataSettings) -> DataSettings:
    """Keep only the training file's name. `context = false` is not a path, so it stays."""
    cleared_paths = {key: None for key in PATH_KEYS if getattr(settings, key)}
    return settings.model_copy(update=cleared_paths | {"train": Path(settings.train.name)})
