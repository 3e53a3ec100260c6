"""Recognize the data files of a study of format 1, which stored no fingerprints of them."""

import filecmp
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from hpo.config.data import PATH_KEYS
from hpo.config.definition import Definition
from hpo.data.dataset import Dataset
from hpo.data.train_test import TrainTestData
from hpo.errors import HpoError
from hpo.storage.arrays import compute_digest
from hpo.storage.parts import serialize_data
from hpo.storage.studies import StoredStudy
from hpo.storage.study_data import StudyData


def restore_template(data: TrainTestData, definition: Definition) -> TrainTestData:
    """Drop the template's probability columns if the study was stored without them.

    Format 1 read a sample submission with fractions as one that requests labels.
    """
    if not (data.template and data.template.labels):
        return data
    restored = replace(data, template=replace(data.template, labels=()))
    is_stored = compute_digest(serialize_data(restored)["form"]) == definition.digests.get("form")
    return restored if is_stored else data


def has_stored_content(path: Path, key: str, study: StoredStudy) -> bool:
    """Return whether the file at `path` holds what the study read from its [data] `key`."""
    recorded = getattr(study.definition.data, key)
    if recorded.is_file():
        return filecmp.cmp(path, recorded, shallow=False)
    with suppress(HpoError):
        return _parses_to_stored_arrays(path, key, study)
    return False


def _parses_to_stored_arrays(path: Path, key: str, study: StoredStudy) -> bool:
    from hpo.data.load import load_data
    from hpo.data.queries import load_queries
    from hpo.data.submissions.groups import read_groups
    from hpo.data.submissions.templates import load_template

    settings, task, data = study.definition.data, study.definition.task, StudyData(study)
    assert settings is not None
    encoding = data.schema.encoding
    if key == "train":
        paths = dict.fromkeys(PATH_KEYS) | {"train": path}
        settings = settings.model_copy(update=paths | {"encoding": encoding})
        return _has_similar_rows(load_data(settings, task).train, data.train)
    if key == "groups":
        return len(read_groups(path, data.train.ids, encoding)) == len(data.train)
    if (test := data.load_test_set()) is None:
        return False
    if key == "test":
        return _has_similar_rows(load_queries(path, data.schema).dataset, test)
    if _has_predictions(path, key):
        return False
    ids, sample = (path, None) if key == "submission_ids" else (None, path)
    return load_template(test, task, ids, sample, encoding=encoding) is not None


def _has_similar_rows(parsed: Dataset, stored: Dataset) -> bool:
    """Compare approximately, as this release may parse some cells or columns differently."""
    parsed_sum, stored_sum = (
        np.nansum(dataset.values.data if dataset.is_sparse else dataset.values)
        for dataset in (parsed, stored)
    )
    is_same_table = stored.target is not None and set(parsed.columns) >= set(stored.columns)
    has_same_ids = np.array_equal(parsed.ids, stored.ids)
    return has_same_ids and (is_same_table or bool(np.isclose(parsed_sum, stored_sum)))


def _has_predictions(path: Path, key: str) -> bool:
    """A submission also parses as a template, but has two columns of which the last varies."""
    lines = [line.split(b",") for line in path.read_bytes().splitlines()]
    if key == "submission_ids" and lines and len(lines[0]) != 2:
        return False
    return len({line[-1] for line in lines[1:]}) != 1
