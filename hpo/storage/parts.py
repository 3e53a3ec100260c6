"""Conversion between a study's objects and its parts.

A part is a named set of arrays that can be loaded on its own. Databases and model files store the
same parts. The array names are part of the storage format: see `migrations` before changing one.
"""

import json
from typing import TYPE_CHECKING, Any

import numpy as np

from hpo.data.blocks import deserialize_blocks, serialize_blocks
from hpo.data.dataset import Arrays, Context, DataKind, Dataset, SubmissionTemplate
from hpo.data.events import Events
from hpo.data.train_test import TrainTestData

if TYPE_CHECKING:
    from hpo.data.schema import Schema
    from hpo.splitting.split import Splits

SCHEMA_PART = "schema"


def serialize_data(data: TrainTestData) -> dict[str, Arrays]:
    """Return the parts "train" and "schema", and "test" and "form" if `data` has them."""
    parts = {"train": serialize_dataset(data.train), SCHEMA_PART: serialize_schema(data.schema)}
    if data.test is not None:
        parts["test"] = serialize_dataset(data.test)
    if data.template:
        parts["form"] = serialize_template(data.template)
    return parts


def serialize_dataset(dataset: Dataset) -> Arrays:
    """Return the arrays of `dataset`. Its kind is stored in the schema.

    An unset field has no array, so adding an optional field leaves existing digests unchanged.
    """
    arrays: Arrays = {"ids": dataset.ids, "columns": np.array(dataset.columns, str)}
    if dataset.target is not None:
        arrays["target"] = dataset.target
    if dataset.groups is not None:
        arrays["groups"] = dataset.groups
    if dataset.folds is not None:
        arrays["folds"] = dataset.folds
    if dataset.is_sparse:
        matrix: Any = dataset.values
        arrays["counts"] = matrix.data
        arrays["indices"] = matrix.indices.astype(np.int32, copy=False)
        arrays["indptr"] = matrix.indptr.astype(np.int64, copy=False)
    else:
        arrays["values"] = dataset.values
    if dataset.levels:
        arrays["levels"] = _encode_text(json.dumps(dataset.levels))
    if dataset.label_kind:
        arrays["label_kind"] = np.array(dataset.label_kind)
    if dataset.dates:
        arrays["dates"] = np.array(dataset.dates)
    if dataset.context:
        arrays |= dataset.context._asdict()
    if dataset.events:
        arrays |= dataset.events.to_arrays()
    return arrays | serialize_blocks(dataset.blocks)


def deserialize_dataset(arrays: Arrays, kind: DataKind) -> Dataset:
    """Invert `serialize_dataset`. `kind` comes from the schema."""
    ids = arrays["ids"]
    columns = tuple(arrays["columns"].tolist())
    if "values" in arrays:
        values = arrays["values"]
    else:
        from scipy.sparse import csr_array

        components = arrays["counts"], arrays["indices"], arrays["indptr"]
        values = csr_array(components, shape=(len(ids), len(columns)))
    levels = json.loads(arrays["levels"].tobytes()) if "levels" in arrays else {}
    context = Context._make(arrays[name] for name in Context._fields) if "day" in arrays else None
    return Dataset(
        ids=ids,
        columns=columns,
        values=values,
        target=arrays.get("target"),
        groups=arrays.get("groups"),
        folds=arrays.get("folds"),
        levels={column: tuple(names) for column, names in levels.items()},
        dates=tuple(arrays["dates"].tolist()) if "dates" in arrays else (),
        context=context,
        label_kind=arrays["label_kind"].item() if "label_kind" in arrays else None,
        kind=kind,
        blocks=deserialize_blocks(arrays, len(ids)),
        events=Events.from_arrays(arrays),
    )


def serialize_schema(schema: Schema) -> Arrays:
    return {"json": _encode_text(schema.model_dump_json())}


def deserialize_schema(arrays: Arrays) -> Schema:
    from hpo.data.schema import Schema

    return Schema.model_validate_json(arrays["json"].tobytes())


def serialize_template(template: SubmissionTemplate) -> Arrays:
    """Return the arrays of `template`. Cell indices are delta-encoded, which compresses well."""
    arrays = {
        "header": np.array(template.header),
        "ids": template.ids,
        "steps": np.diff(template.cells, prepend=0),
    }
    if template.labels:
        arrays["labels"] = np.array(template.labels)
    return arrays


def deserialize_template(arrays: Arrays) -> SubmissionTemplate:
    header = tuple(map(str, arrays["header"]))
    labels = tuple(map(str, arrays.get("labels", ())))
    return SubmissionTemplate(header, arrays["ids"], np.cumsum(arrays["steps"]), labels)


def serialize_splits(splits: Splits, groups: np.ndarray) -> Arrays:
    """Return the arrays of `splits`, with the (rows,) validation `groups` that they keep intact."""
    return splits.to_arrays() | {"groups": groups}


def _encode_text(text: str) -> np.ndarray:
    """Return `text` as a uint8 array of UTF-8. A NumPy string takes four bytes per character."""
    return np.frombuffer(text.encode(), np.uint8)
