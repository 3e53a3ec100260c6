import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from hpo.data.dataset import UNSEEN
from hpo.data.in_memory.training import load_frames
from hpo.data.queries import load_queries
from hpo.errors import HpoError
from tests.data.file_formats import COUNTS, IDS, SPECIES, assert_matches_example

MIXED_FRAME = pd.DataFrame(
    {
        "size": pd.array([1, None, 3, 4], "Int64"),
        "color": ["red", "blue", None, "red"],
        "zip": pd.Categorical([10, 20, 10, None]),
        "sold": [True, False, None, True],
        "on": pd.to_datetime(["1970-01-02", None, "1970-01-11", "1969-12-31"]),
        "wait": pd.to_timedelta([12, 24, None, 0], unit="h"),
        "grade": [1, 2, 2, 1],
    }
)


def test_count_frames_are_validated_and_matched_by_name():
    frame = pd.DataFrame(COUNTS, IDS, SPECIES)
    data = load_frames("recommend", frame, frame.iloc[:, ::-1], groups=list("babca"))
    assert_matches_example(data.train)
    assert_matches_example(data.test)
    assert data.train.groups.tolist() == [0, 1, 0, 2, 1]
    assert_array_equal(load_queries(COUNTS, data.schema).dataset.values, COUNTS)
    with pytest.raises(HpoError, match=r"row 1, column 'Common Myna'.*negative"):
        load_frames("recommend", -frame)
    with pytest.raises(HpoError, match="column 'site', row 1: 'Hilo' is not a number"):
        load_frames("recommend", frame.assign(site="Hilo"))
    with pytest.raises(HpoError, match="lacks the training data's 'Common Myna'"):
        load_queries(frame.drop(columns="Common Myna"), data.schema)


@pytest.mark.parametrize("task", ["recommend", "regress"])
def test_no_column_or_row_is_dropped_for_its_name(task):
    columns = {"Photo ID": range(12), "year": range(2000, 2012), "Rain": 1, "id": range(5, 17)}
    frame = pd.DataFrame(columns, index=[*"abcdefghijk", "sum"])
    train = load_frames(task, frame, None, None if task == "recommend" else [0.5] * 12).train
    assert (train.columns, train.ids.tolist()) == (tuple(frame), list(frame.index))
    assert_array_equal(train.values, frame)


@pytest.mark.parametrize(
    "target",
    [
        "grade",
        MIXED_FRAME.grade,
        MIXED_FRAME.grade.to_numpy(),
        [1, 2, 2, 1],
        MIXED_FRAME[["grade"]],
    ],
)
def test_the_target_is_never_a_feature(target):
    data = load_frames("classify", MIXED_FRAME, MIXED_FRAME, target)
    assert data.train.columns == data.test.columns == tuple(MIXED_FRAME)[:-1]
    assert data.train.target.tolist() == ["1", "2", "2", "1"]


@pytest.mark.parametrize("column", range(3))
def test_an_array_may_hold_its_own_target(column):
    values = np.random.default_rng(0).random((6, 3))
    features = np.delete(values, column, axis=1)
    for test in (values, features):
        data = load_frames("regress", values, test, values[:, column])
        assert_array_equal(data.train.values, features)
        assert_array_equal(data.test.values, features)


def test_dtypes_become_numbers_categories_dates_and_missing_values():
    data = load_frames("classify", MIXED_FRAME, target="grade")
    train, nan = data.train, np.nan
    assert (train.levels, train.dates) == (
        {"color": ("blue", "red"), "zip": ("10", "20")},
        ("on",),
    )
    expected = [[1, 1, 0, 1, 1, 0.5], [nan, 0, 1, 0, nan, 1], [3, nan, 0, nan, 10, nan]]
    assert_array_equal(train.values[:3], expected)
    query = {"wait": nan, "on": "1970-01-03", "sold": False, "zip": 20.0, "color": "teal"}
    queries = load_queries(pd.DataFrame([query | {"size": np.inf}]), data.schema).dataset
    assert_array_equal(queries.values, [[nan, UNSEEN, 1, 0, 2, nan]])


def test_rows_without_a_target_are_dropped():
    data = load_frames("classify", MIXED_FRAME, None, ["a", np.nan, "NA", None], list("xyzz"))
    assert (data.train.ids.tolist(), data.train.target.tolist()) == (["1", "3"], ["a", "NA"])
    assert data.train.groups.tolist() == [0, 1]
    assert "without a target: 2" in data.notes[0]


def test_only_an_index_gives_a_row_an_identity():
    named, numbered = pd.DataFrame(COUNTS, IDS, SPECIES), pd.DataFrame(COUNTS, columns=SPECIES)
    for train, queries, ids in [
        (named, named, list(IDS)),
        (named, COUNTS, [""] * 5),
        (numbered, numbered, [""] * 5),
        (numbered, numbered[::-1], [""] * 5),
    ]:
        schema = load_frames("recommend", train).schema
        assert load_queries(queries, schema).dataset.ids.tolist() == ids


def test_a_large_sparse_matrix_stays_sparse():
    matrix = sparse.coo_matrix(([1, 2, 0, 4], ([0, 0, 1, 9], [7, 7, 3, 2])), (50_000, 30_000))
    data = load_frames("recommend", matrix, matrix.tocsc()[:2])
    assert (data.train.values.data.tolist(), data.test.values.data.tolist()) == ([3, 4], [3])
    assert not load_frames("recommend", sparse.csr_array(COUNTS)).train.is_sparse


def test_arrays_keep_every_column_and_are_not_changed():
    values = np.column_stack([np.arange(12), np.full(12, np.nan)]).astype(np.float32)
    counts = load_frames("recommend", values).train.values
    assert counts.tolist() == [[i, 0] for i in range(12)]
    assert np.isnan(values[:, 1]).all()
    with pytest.raises(HpoError, match="column 'x1', row 1: the value is infinite"):
        load_frames("regress", np.nan_to_num(values, nan=np.inf), target=np.ones(12))
    with pytest.raises(HpoError, match="needs 12 values"):
        load_frames("regress", values, target=np.ones(5))
    with pytest.raises(HpoError, match="has 1 columns"):
        load_frames("recommend", values, values[:, :1])
