"""Attach context to a study's training and test sets."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hpo.config.data import DataSettings
from hpo.data.context.coverage import format_coverage
from hpo.data.context.frames import read_frame_contexts
from hpo.data.context.matching import match_rows_by_id
from hpo.data.context.table import ContextTable
from hpo.data.dataset import Dataset
from hpo.data.names import format_names
from hpo.data.schema_inference.kind import infer_kind
from hpo.data.train_test import TrainTestData
from hpo.errors import HpoError


def attach_context_table(data: TrainTestData, table: ContextTable) -> TrainTestData:
    """Add the context in `table`, which takes precedence over the data's own columns."""
    table = table.select_id_column(data.train.ids)

    def attach_context(dataset: Dataset, *, required: bool) -> Dataset:
        context = table.lookup(dataset.ids, required=required)
        return replace(dataset, context=context.fill_missing(dataset.context))

    train = attach_context(data.train, required=True)
    test = data.test and attach_context(data.test, required=False)
    if test:
        has_id, is_same = match_rows_by_id(test, train)
        if 2 * is_same.sum() < has_id.sum():
            reused_ids = format_names(test.ids[has_id & ~is_same].tolist(), 3)
            raise HpoError(
                "The training and test sets give the same names to different checklists, such as "
                f"{reused_ids}, so {table.name} cannot tell them apart. "
                "Give each checklist a unique id."
            )
    return _replace_datasets(data, train, test)


def attach_adjacent_context(
    settings: DataSettings, data: TrainTestData, notes: list[str]
) -> tuple[DataSettings, TrainTestData]:
    """Use a context.csv in the data's directory, if it is valid and `context` is not set."""
    candidates = (path.with_name("context.csv") for path in (settings.train, settings.test) if path)
    if settings.context is not None or not (path := next(filter(Path.is_file, candidates), None)):
        return settings, data
    try:
        data = attach_context_table(data, ContextTable.from_file(path, settings))
    except HpoError as error:
        notes.append(f"Did not take {path.name}. {error}")
        return settings, data
    data = data.with_kind(infer_kind("recommend", settings, data.train))
    notes += [f"Took {path.name} as the context.", *_describe_coverage(data)]
    return settings.model_copy(update={"context": path}), data


def attach_frame_context(
    context_frame: Any, inputs: Sequence[Any], data: TrainTestData
) -> TrainTestData:
    """Add the context in a DataFrame to `data`, which was loaded from `inputs` (train, test)."""
    row_counts = [len(dataset) for dataset in (data.train, data.test) if dataset]
    contexts = read_frame_contexts(context_frame, inputs, row_counts, required=True)
    train = replace(data.train, context=contexts[0])
    test = data.test and replace(data.test, context=contexts[1])
    data = _replace_datasets(data, train, test)
    return finalize_context(data.with_kind(infer_kind("recommend", None, train)))


def finalize_context(data: TrainTestData) -> TrainTestData:
    """Note the coverage of the context. If the training set has none, drop the test set's."""
    if not data.train.context:
        return replace(data, test=data.test and replace(data.test, context=None))
    return replace(data, notes=(*data.notes, *_describe_coverage(data)))


def _replace_datasets(data: TrainTestData, train: Dataset, test: Dataset | None) -> TrainTestData:
    schema = data.schema.model_copy(update={"has_context": True})
    return replace(data, train=train, test=test, schema=schema)


def _describe_coverage(data: TrainTestData) -> list[str]:
    datasets = {"training": data.train, "test": data.test}
    return [
        f"Context of the {name} set: {format_coverage(dataset)}."
        for name, dataset in datasets.items()
        if dataset
    ]
