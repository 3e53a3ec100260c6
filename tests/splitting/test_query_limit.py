"""The default number of queries of a large table, and its default scheme."""

import numpy as np
import pandas as pd
import pytest

import hpo
from hpo.splitting import query_limit
from hpo.tasks import tabular
from tests.splitting.tables import make_builder

ROW_COUNT = 2000


@pytest.fixture(autouse=True)
def scale_limits(monkeypatch):
    """Divide the limits by 100, so that ROW_COUNT rows are a large table."""
    monkeypatch.setattr(query_limit, "MIN_EFFECTIVE_QUERIES", 40)
    monkeypatch.setattr(query_limit, "MIN_QUERY_LIMIT", 200)
    monkeypatch.setattr(tabular, "MIN_QUERY_LIMIT", 200)
    monkeypatch.setattr(tabular, "MAX_WIDE_QUERIES", 100)


def make_table(target=None, row_count=ROW_COUNT):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(row_count, 4)), columns=[*"abcy"])
    return table if target is None else table.assign(y=target)


def get_scheme_and_query_count(table, **keys):
    builder = make_builder(table, **keys)
    return builder.validation.scheme, len(builder.splits.search.rows)


@pytest.mark.parametrize(
    ("row_count", "keys", "expected"),
    [
        (200, {}, ("kfold", 200)),
        (900, {}, ("kfold", 200)),
        (2000, {}, ("holdout", 200)),
        (2000, {"scheme": "kfold"}, ("kfold", 200)),
        (2000, {"folds": 5}, ("kfold", 200)),
        (2000, {"queries": 2000}, ("kfold", 1700)),
    ],
)
def test_a_large_table_scores_a_sample(row_count, keys, expected):
    assert get_scheme_and_query_count(make_table(row_count=row_count), **keys) == expected


def test_a_large_table_of_few_distinct_rows_keeps_its_folds():
    table = pd.concat([make_table(row_count=100)] * 20, ignore_index=True)
    assert get_scheme_and_query_count(table) == ("kfold", 200)


def test_the_users_folds_are_scored_in_full():
    table = make_table().assign(fold=np.arange(ROW_COUNT) % 4)
    assert get_scheme_and_query_count(table, fold="fold") == ("predefined", ROW_COUNT)


@pytest.mark.parametrize(
    ("label_counts", "score", "expected"),
    [
        ((1000, 1000), "accuracy", ("holdout", 200)),
        ((1875, 125), "accuracy", ("kfold", 640)),
        ((1994, 6), "auc", ("kfold", 1700)),
        ((1000, 995, 5), "accuracy", ("holdout", 200)),
        ((1000, 995, 5), "f1_macro", ("kfold", 1700)),
    ],
)
def test_a_rare_label_that_affects_the_score_enlarges_the_sample(label_counts, score, expected):
    labels = np.random.default_rng(1).permutation(np.arange(len(label_counts)).repeat(label_counts))
    table = make_table(labels)
    assert get_scheme_and_query_count(table, task="classify", score=score) == expected


@pytest.mark.parametrize(("score", "expected"), [("rmse", 1700), ("rmsle", 200)])
def test_a_heavy_tail_that_affects_the_score_enlarges_the_sample(score, expected):
    table = make_table(np.random.default_rng(1).lognormal(8, 2, ROW_COUNT))
    assert get_scheme_and_query_count(table, score=score)[1] == expected


@pytest.mark.parametrize("scheme_line", ["", 'scheme = "kfold"'])
def test_a_study_that_scores_all_rows_resumes_with_them(tmp_path, monkeypatch, scheme_line):
    monkeypatch.chdir(tmp_path)
    make_table().to_csv("train.csv", index=False)
    file = tmp_path / "study.toml"
    file.write_text(
        f'name = "large"\n[data]\ntrain = "train.csv"\ntarget = "y"\n[validation]\n{scheme_line}\n'
        '[space]\nmetric = "euclidean"\n'
    )
    locations = {"storage": tmp_path / "studies.db", "cache": tmp_path / "cache"}
    with monkeypatch.context() as patch:
        patch.setattr(tabular, "MIN_QUERY_LIMIT", ROW_COUNT)
        hpo.open_study_file(file, **locations)
    assert len(hpo.open_study_file(file, **locations).data.splits.search.rows) == 1700
