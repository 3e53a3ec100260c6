import numpy as np
import pandas as pd
import pytest

from hpo.data.propose import propose_settings
from hpo.errors import HpoError
from tests.data.file_formats import join_notes, load_contents, write_file


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "latitude": rng.normal(50, 1, 24),
            "northing": rng.normal(5_400_000, 1, 24),
            "zinc": rng.normal(400, 90, 24),
            "grade": rng.integers(1, 4, 24),
        }
    )


def test_values_are_exact_and_the_target_is_never_a_feature(tmp_path, table):
    test = table[["zinc", "grade", "northing", "latitude"]].to_csv(index=False)
    data = load_contents(tmp_path, table.to_csv(index=False), "regress", target="zinc", test=test)
    assert data.train.columns == data.test.columns == ("latitude", "northing", "grade")
    np.testing.assert_array_equal(data.train.values, table.drop(columns="zinc"))
    np.testing.assert_array_equal(data.test.values, data.train.values)
    np.testing.assert_array_equal(data.train.target, table.zinc)
    assert data.test.target is None
    assert data.test.ids.tolist() == [str(i) for i in range(1, 25)]
    with pytest.raises(HpoError, match="cannot be a feature"):
        load_contents(tmp_path, test, "regress", target="zinc", features=("zinc", "grade"))


def test_labels_stay_as_written(tmp_path):
    data = load_contents(tmp_path, "a,y\n5,1\n3,01\n4,1.0\n2,None\n", "classify", target="y")
    assert data.train.target.tolist() == ["1", "01", "1.0", "None"]


@pytest.mark.parametrize("name", ["id", "PassengerId", "Unnamed: 0", "No", "X", "running"])
def test_a_row_number_is_dropped_with_a_note_unless_selected(tmp_path, table, name):
    table.insert(0, name, range(1, 25))
    content = table.to_csv(index=False)
    data = load_contents(tmp_path, content, "regress", target="zinc")
    assert name not in data.train.columns
    assert repr(name) in join_notes(data.notes)
    assert load_contents(
        tmp_path, content, "regress", target="zinc", features=(name,)
    ).train.columns == (name,)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b,y\n1,inf,2\n3,4,5\n1,2,3\n", r"column 'b': the value is infinite"),
        ("a,b,y\n1,2,2\n3,<5,5\n1,2,3\n", r"line 3, column 'b': '<5' is not a number"),
        ("a,a,y\n1,2,2\n3,4,5\n", r"'a' occurs twice"),
    ],
)
def test_invalid_cells_are_rejected_with_their_column(tmp_path, content, message):
    with pytest.raises(HpoError, match=message):
        load_contents(tmp_path, content, "regress", target="y")


def test_a_test_table_needs_every_feature(tmp_path):
    with pytest.raises(HpoError, match=r"test\.csv has no column 'b'"):
        load_contents(tmp_path, "a,b,y\n1,2,3\n", "regress", target="y", test="a,y\n1,2\n")


@pytest.mark.parametrize(
    ("target", "task"), [("zinc", "regress"), ("grade", "classify"), ("soil", "classify")]
)
def test_init_proposes_task_and_features(tmp_path, table, target, task):
    table = table.assign(id=range(100, 124), soil=["clay", "sand"] * 12, partial=[1, None, 2] * 8)
    train = write_file(tmp_path / "train.csv", table.assign(extra=1).to_csv(index=False))
    proposal = propose_settings(
        train, write_file(tmp_path / "test.csv", table.to_csv(index=False)), target
    )
    assert (proposal.task, proposal.settings.id) == (task, "id")
    assert set(proposal.settings.features) == {
        "latitude",
        "northing",
        "zinc",
        "grade",
        "soil",
        "partial",
    } - {target}
    assert "'extra', which is not in test.csv" in join_notes(proposal.notes)
