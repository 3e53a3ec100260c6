"""`save --train`: fit a study's parameters on a new training file."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from hpo.config.data import TEST_KEYS
from hpo.data.context.queries import describe_query_context
from hpo.data.context.table import ContextTable
from hpo.data.dataset import Context, DataKind, Dataset
from hpo.data.label_file import find_adjacent_table
from hpo.data.load import load_data
from hpo.data.train_test import TrainTestData
from hpo.ensemble.base import EnsembleConfig
from hpo.ensemble.registry import train_ensemble
from hpo.errors import HpoError
from hpo.inference.contents import ModelContents, fit_catalog
from hpo.study.reader import StudyReader
from hpo.study.stacking import get_candidate_trials
from hpo.tasks.registry import create_task

log = logging.getLogger(__name__)


def refit_contents(study: StudyReader, original: ModelContents, path: Path) -> ModelContents:
    """Return `original` with the training set in `path`, and all that is learned from it renewed.

    The parameters stay. The file is parsed by the study's schema, and its groups and splits follow
    the study's [validation] section, as they would in a new study.
    """
    definition = study.definition
    data = _load_training_file(study, original, path)
    train, context_table = data.train, None
    if original.catalog.task.train.context:
        train, context_table = _inherit_context(train, original)
    task = create_task(definition.task, train, definition.validation)
    splits = task.make_splits()
    space = definition.dimensions if original.ensemble_arrays else None
    catalog = fit_catalog(task, original.params, splits, space)
    test = original.test if original.test and _is_compatible(original.test, train) else None
    ensemble_arrays = None
    if original.ensemble_arrays:
        config = EnsembleConfig(study.name, catalog, test, splits, get_candidate_trials(study))
        comparison, arrays = train_ensemble(config)
        if comparison.stack_wins:
            ensemble_arrays = arrays
        else:
            log.info(
                "On the new rows the stack does not win on validation, so the best trial is saved."
            )
    return ModelContents(
        schema=data.schema.model_copy(update={"has_context": train.context is not None}),
        catalog=catalog,
        params=original.params,
        settings=original.settings,
        ensemble_arrays=ensemble_arrays,
        test=test,
        template=original.template,
        load_context_table=lambda: context_table,
        splits=splits,
    )


def _load_training_file(study: StudyReader, original: ModelContents, path: Path) -> TrainTestData:
    """Read `path` by the study's settings and schema, without its test and context files."""
    settings = original.settings
    if settings is None:
        raise HpoError(
            f"{study.name!r} was made from arrays, so it does not say how to read {path.name}. "
            "In Python, call fit on its best_model()."
        )
    cleared_keys = (*TEST_KEYS, "context") if settings.context else TEST_KEYS
    paths = {"train": path, "labels": find_adjacent_table(path)}
    settings = settings.model_copy(update=dict.fromkeys(cleared_keys) | paths)
    data = load_data(settings, study.definition.task, original.schema)
    for note in data.notes:
        log.info("%s", note)
    return data


def _is_compatible(test: Dataset, train: Dataset) -> bool:
    """Whether the study's `test` set can be used beside the new `train` set."""
    if train.kind is DataKind.TABLE:
        return True  # it only identifies the rows of the submission template
    return test.columns == train.columns and test.is_sparse == train.is_sparse


def _inherit_context(
    train: Dataset, original: ModelContents
) -> tuple[Dataset, ContextTable | None]:
    """Return `train` with its context, and the study's context table without the old rows.

    A row's context comes from the study's context file, then from its own columns, and then from
    the old row with its id and its counts. A row that only reuses an old id gets nothing of the old
    row's context, even if the context file still lists it.
    """
    table = original.load_context_table() if original.load_context_table else None
    missing = Context.make_missing(len(train))
    listed = table.lookup(train.ids) if table else missing
    inherited = missing
    old_train = original.catalog.task.train
    old_sets = [old for old in (old_train, original.test) if old and old.context]
    for old in old_sets:
        assert old.context is not None
        _, rows, old_rows = np.intersect1d(train.ids, old.ids, return_indices=True)
        old_row_indices = np.full(len(train), -1)  # -1 selects the missing context appended below
        old_row_indices[rows] = old_rows
        old_context = Context.concatenate(old.context, Context.make_missing(1))
        old_context = old_context.take(old_row_indices)
        is_same = np.zeros(len(train), bool)
        is_same[rows] = _compare_counts(
            train.take(rows), old.take(old_rows), is_complete=old is old_train
        )
        is_stale = ~is_same & listed.compare_rows(old_context)
        listed = listed.mask(is_stale[:, None])
        inherited = inherited.fill_missing(old_context.mask(~is_same[:, None]))
    context = listed.fill_missing(train.context).fill_missing(inherited)
    train = replace(train, context=context if context.get_known_mask().any() else None)
    log.info("%s", describe_query_context(train))
    if table:
        table = table.drop_ids(np.concatenate([old.ids for old in old_sets]))
    return train, table


def _compare_counts(new: Dataset, old: Dataset, *, is_complete: bool) -> np.ndarray:
    """Return the (rows,) mask of the rows of `new` that are the same as those of `old`.

    Items are matched by name. Unless `old` `is_complete`, it is a test set whose rows have items
    hidden, so `new` may have further items.
    """
    _, new_columns, old_columns = np.intersect1d(new.columns, old.columns, return_indices=True)
    new_counts, old_counts = csr_array(new.values), csr_array(old.values)
    new_sizes, old_sizes = (new_counts != 0).sum(axis=1), (old_counts != 0).sum(axis=1)
    new_counts, old_counts = new_counts[:, new_columns], old_counts[:, old_columns]
    is_present = old_counts != 0
    equal_counts = is_present.sum(axis=1) - (is_present * (new_counts != old_counts)).sum(axis=1)
    has_old_items = equal_counts == old_sizes
    return has_old_items & (new_sizes == old_sizes) if is_complete else has_old_items
