"""The splitters' queries and folds, and the sampling of hidden items."""

import numpy as np
import pytest

from hpo.config.study import Validation
from hpo.data.dataset import DataKind, Dataset
from hpo.data.schema import Schema
from hpo.data.simulated.checklists import simulate_competition
from hpo.data.train_test import TrainTestData
from hpo.splitting.groups import get_row_groups
from hpo.splitting.holdout import sample_items
from hpo.splitting.registry import SPLITTERS
from hpo.splitting.split import Split, Splits
from hpo.tasks.registry import create_task, resolve_validation
from tests.factories import make_catalog


def make_table(row_count, groups=None):
    ids, values = np.arange(row_count).astype(str), np.zeros((row_count, 1))
    return Dataset(ids, ("x",), values, np.zeros(row_count), groups, kind=DataKind.TABLE)


def make_validation(task, train, test=None, **keys):
    data = TrainTestData(train, test, schema=Schema.from_dataset(train))
    return resolve_validation(Validation(**keys), task, data)


def make_splits(train, strata=None, **keys):
    validation = make_validation("regress", train, **keys)
    splitter = SPLITTERS[validation.scheme](train, validation, get_row_groups(train), strata)
    return splitter.make_splits()


@pytest.mark.parametrize(
    ("scheme", "query_count"), [("holdout", 400), ("kfold", 1700), ("leave-one-out", 1700)]
)
def test_the_audit_is_never_a_query_of_the_search(scheme, query_count):
    splits = make_splits(make_table(2000), scheme=scheme)
    assert (len(splits.search.rows), len(splits.audit.rows)) == (query_count, 300)
    assert not set(splits.search.rows) & set(splits.audit.rows)


def test_small_data_has_no_audit_and_leave_one_out_is_capped():
    assert not make_splits(make_table(999)).has_audit
    assert len(make_splits(make_table(9000), scheme="leave-one-out").search.rows) == 5000


@pytest.mark.parametrize("scheme", ["holdout", "kfold"])
def test_groups_stay_whole(scheme):
    groups = np.random.default_rng(0).integers(150, size=2000).astype(np.int32)
    splits = make_splits(make_table(2000, groups), scheme=scheme)
    assert len(set(zip(groups, *splits.search.train_masks, splits.audit_mask, strict=True))) == 150
    assert splits.audit_mask.mean() == pytest.approx(0.15, abs=0.01)


def test_folds_are_stratified():
    classes = np.repeat([0, 1, 2], [85, 10, 5])
    split = make_splits(make_table(100), classes).search
    for fold in range(5):
        assert np.bincount(classes[split.rows[split.query_folds == fold]]).tolist() == [17, 2, 1]


def test_a_split_can_limit_each_fold_to_earlier_rows():
    train_masks = np.arange(10) < np.array([[4], [7]])
    rows = np.array([5, 6, 8, 9])
    split = Split(rows, np.zeros((4, 0), np.int16), np.array([0, 0, 1, 1]), train_masks)
    restored = Splits.from_arrays(Splits(split, split, np.zeros(10, bool)).to_arrays()).search
    folds = list(restored.iter_folds(np.arange(10), refit=False))
    assert [fold.train_rows.tolist() for fold in folds] == [[*range(4)], [*range(7)]]
    assert [rows[fold.queries].tolist() for fold in folds] == [[5, 6], [8, 9]]
    assert restored.count_available_rows(np.arange(10)) == 4


@pytest.mark.parametrize(
    ("rule", "fractions"), [("uniform", [1 / 3, 0, 1 / 3, 1 / 3]), ("count", [0.1, 0, 0.2, 0.7])]
)
def test_hidden_items_follow_the_rule(rule, fractions):
    counts = np.tile(np.float32([1, 0, 2, 7]), (20_000, 1))
    hidden = sample_items(counts, 2, rule, np.random.default_rng(0))
    assert (hidden[:, 0] != hidden[:, 1]).all()
    assert np.bincount(hidden[:, 0]) / 20_000 == pytest.approx(fractions, abs=0.01)


def test_queries_are_as_long_as_the_test_sets_checklists():
    competition = simulate_competition(0, 40, 600, 300)
    train, test = competition.train, competition.test
    validation = make_validation("recommend", train, test)
    assert validation.min_species == 5 + int(np.percentile((test.values > 0).sum(axis=1), 1))
    assert make_validation("recommend", train).min_species == 6
    queries = create_task("recommend", train, validation).make_splits().search.rows
    assert (train.values[queries] > 0).sum(axis=1).min() >= validation.min_species


@pytest.mark.parametrize("hide", [0.3, {"low": 0, "high": 9}])
def test_a_fraction_or_a_range_hides_present_items_and_leaves_one(hide):
    task = make_catalog(simulate_competition(0, 20, 600, 1, hide=1).train, hide=hide).task
    split = task.make_splits().search
    present = task.train.values[split.rows] != 0
    visible = task.get_queries(split).values != 0
    item_counts, hidden_counts = present.sum(axis=1), task.get_targets(split).counts
    assert len(split.rows) == 600 and visible.any(axis=1).all()
    np.testing.assert_array_equal((present & ~visible).sum(axis=1), hidden_counts)
    if hide == 0.3:
        np.testing.assert_array_equal(hidden_counts, np.rint(0.3 * item_counts))
    else:
        assert set(hidden_counts[item_counts == 4]) == {0, 1, 2, 3}
