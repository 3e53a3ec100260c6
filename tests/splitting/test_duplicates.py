"""Duplicate rows stay on one side of every split, unless they are equal by chance."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import hpo
from hpo.config.study import Validation
from hpo.data.dataset import DataKind, Dataset
from hpo.data.simulated.checklists import simulate_competition
from hpo.splitting.groups import build_validation_groups
from hpo.tasks.registry import create_task
from tests.splitting.tables import make_builder

RNG = np.random.default_rng(0)


def make_table(values, target, groups=None):
    ids = np.arange(len(values)).astype(str)
    names = tuple(f"x{j}" for j in range(values.shape[1]))
    return Dataset(ids, names, values.astype(float), target, groups, kind=DataKind.TABLE)


@pytest.mark.parametrize("scheme", ["kfold", "holdout", "leave-one-out"])
def test_a_doubled_table_of_noise_scores_no_better_than_random(tmp_path, scheme):
    X, y = np.tile(RNG.random((700, 3)), (2, 1)), np.tile(RNG.integers(2, size=700), 2)
    space = {"transform": "none", "metric": "euclidean", "kernel": "uniform", "k": 1}
    options = {"name": "t", "storage": tmp_path / "t.db", "cache": tmp_path}
    study = hpo.create_study(
        X, target=y, task="classify", validation={"scheme": scheme}, space=space, **options
    )
    summary = study.run(workers=1).summary()
    assert summary.value < 0.62 and summary.estimates[0].value < 0.62
    splits = study.data.splits
    assert y[splits.audit_mask].mean() == pytest.approx(y.mean(), abs=0.02)
    for mask in (splits.audit_mask, *splits.search.train_masks):
        np.testing.assert_array_equal(mask[:700], mask[700:])


@pytest.mark.parametrize("matrix_type", [np.asarray, csr_array])
def test_repeated_checklists_are_grouped(matrix_type):
    train = simulate_competition(0, 60, 500, 1).train
    train = replace(train, groups=None).take(np.r_[0:500, 0:150])
    groups = build_validation_groups(replace(train, values=matrix_type(train.values)))
    assert groups.tolist() == [*range(500), *range(150)]


@pytest.mark.parametrize(("feature_count", "level_count"), [(1, 30), (2, 2), (3, 5), (8, 2)])
def test_rows_that_are_equal_at_random_are_not_grouped(feature_count, level_count):
    X = RNG.integers(level_count, size=(1000, feature_count))
    assert len(set(build_validation_groups(make_table(X, RNG.integers(2, size=1000))))) > 990


def test_a_duplicate_merges_the_users_groups():
    X = RNG.random((40, 2))[[*range(40), 0]]
    groups = build_validation_groups(make_table(X, X[:, 0], np.r_[0:20, 0:20, 7].astype(np.int32)))
    assert groups[0] == groups[20] == groups[7] == groups[27] and len(set(groups)) == 19


def make_copied_table(kind, rng):
    """Return the features and the target of 110 rows that are independent of each other."""
    noise = rng.normal(size=110)
    match kind:
        case "continuous":
            return rng.normal(size=(110, 3)), noise
        case "one feature":
            return rng.normal(size=(110, 1)), noise
        case "labels":
            return rng.normal(size=(110, 3)), noise > 0
        case "integers":
            return rng.integers(10, size=(110, 4)), noise > 0
        case "few feature combinations":
            return rng.integers(7, size=(110, 2)), noise


@pytest.mark.parametrize("repeats", [11, 200, "uneven"])
@pytest.mark.parametrize(
    "kind", ["continuous", "one feature", "labels", "integers", "few feature combinations"]
)
def test_copies_are_grouped_however_many_there_are(kind, repeats):
    rng = np.random.default_rng(0)
    X, y = make_copied_table(kind, rng)
    counts = rng.integers(1, 60, size=110) if repeats == "uneven" else repeats
    originals = rng.permutation(np.repeat(np.arange(110), counts))
    groups = build_validation_groups(make_table(X[originals], y[originals]))
    assert len(set(zip(originals, groups, strict=True))) == 110


@pytest.mark.parametrize("target", ["labels", "rare label", "counts", "claims", "determined"])
def test_discrete_data_with_many_repeats_is_not_grouped(target):
    rng = np.random.default_rng(0)
    X, noise = rng.integers(10, size=(3000, 2)), rng.random(3000)
    y = {
        "labels": noise < (X[:, 0] + 1) / 11,
        "rare label": noise < 0.004,
        "counts": rng.poisson(X[:, 0]),
        "claims": np.where(noise < 0.02, noise, 0),
        "determined": X[:, 0] + 2 * X[:, 1],
    }[target]
    if target != "determined":  # redundant columns make most combinations of values impossible
        X = np.column_stack([X, X**2, X.sum(axis=1)])
    assert len(set(build_validation_groups(make_table(X, y)))) == 3000


def test_whole_copies_of_a_discrete_table_form_one_group_for_each_original_row():
    rng = np.random.default_rng(0)
    X, y = rng.integers(4, size=(300, 2)), rng.integers(2, size=300)
    X, y = np.tile(X, (12, 1)), np.tile(y, 12)
    groups = build_validation_groups(make_table(X, y))
    assert np.bincount(groups).tolist() == [12] * 300
    assert len(set(zip(groups, *X.T, y, strict=True))) == 300


@pytest.mark.parametrize("scheme", ["kfold", "holdout"])
@pytest.mark.parametrize("has_mixed_labels", [False, True])
def test_one_very_frequent_row_leaves_the_audit_representative(scheme, has_mixed_labels):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(5000, 4)), np.zeros(5000, int)
    X[:1500], y[-100:], y[:3] = -0.8, 1, has_mixed_labels
    train = make_table(X, y)
    for seed in range(20):
        validation = Validation(scheme=scheme, audit=0.15, seed=seed)
        splits = create_task("classify", train, validation).make_splits()
        audit_rows = splits.audit.rows
        assert len(audit_rows) == pytest.approx(750, abs=2)
        assert y[audit_rows].mean() == pytest.approx(y.mean(), abs=0.002)
        assert y[splits.search.rows].mean() == pytest.approx(y.mean(), abs=0.002)
        # Occurrences with different labels are independent rows. Otherwise they may be copies.
        expected_fraction = 0.3 if has_mixed_labels else 0
        assert (audit_rows < 1500).mean() == pytest.approx(expected_fraction, abs=0.06)


def sample_repeating_rows(row_count, seed, population_seed=0):
    """Draw with replacement from 400 simulated rows, whose target is noise."""
    population = np.random.default_rng(population_seed).random((400, 4))
    rows = np.random.default_rng(seed).integers(len(population), size=row_count)
    return pd.DataFrame(population[rows], columns=[*"abcy"])


def test_duplicates_are_not_grouped_if_test_rows_repeat_training_rows_equally_often():
    train, test = sample_repeating_rows(500, 1), sample_repeating_rows(200, 2)
    builder = make_builder(train, test)
    np.testing.assert_array_equal(builder.task.groups, np.arange(500))
    assert "`group_duplicates = true`" in builder.task.describe_estimate(builder.splits)
    grouped = make_builder(train, test, group_duplicates=True)
    assert len(np.unique(grouped.task.groups)) == len(train.drop_duplicates())


@pytest.mark.parametrize("test_kind", ["none", "new rows", "few repeats", "training rows"])
def test_duplicates_stay_grouped_under_any_other_test_set(test_kind):
    train, new_rows = sample_repeating_rows(500, 1), sample_repeating_rows(200, 2, 1)
    test = {
        "none": None,
        "new rows": new_rows,
        "few repeats": pd.concat([new_rows, train[:40]], ignore_index=True),
        "training rows": train[:200],
    }[test_kind]
    assert len(np.unique(make_builder(train, test).task.groups)) == len(train.drop_duplicates())
