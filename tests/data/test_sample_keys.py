"""A table's sample submission is found by its usual names, and joined on the test file's key."""

import pytest

from hpo.data.propose import propose_settings
from hpo.errors import HpoError
from tests.data.file_formats import load_contents, write_file

ORDER = [2, 0, 3, 1]
KEY_FORMATS = {
    "code": lambda row: f"K{row}",
    "date": lambda row: f"2024-01-{row % 28 + 1:02}",
    "number": lambda row: str(5000 + 7 * row),
    "row number": lambda row: str([3, 1, 4, 2][row % 4]),
}


def make_files(format_key, sample_name="key"):
    train = [["x", "key", "y"], *([row % 7, format_key(row), row % 5 + 0.5] for row in range(40))]
    keys = [format_key(100 + row) for row in range(4)]
    test = [["x", "key"], *([row, key] for row, key in enumerate(keys))]
    return train, test, [[sample_name, "y"], *([keys[row], 0] for row in ORDER)]


def load_template(directory, train, test, sample):
    data = load_contents(
        directory, train, "regress", target="y", test=test, sample_submission=sample
    )
    return data.template


@pytest.mark.parametrize(
    ("kind", "sample_name"),
    [*((kind, "KEY") for kind in KEY_FORMATS), ("code", "Id"), ("date", "Id"), ("number", "Id")],
)
def test_the_sample_is_joined_on_a_key_that_is_not_the_id(tmp_path, kind, sample_name):
    template = load_template(tmp_path, *make_files(KEY_FORMATS[kind], sample_name))
    assert template.cells.tolist() == ORDER


@pytest.mark.parametrize("sample_name", ["key", "Id"])
def test_a_key_that_differs_is_not_paired_by_line(tmp_path, sample_name):
    train, test, sample = make_files(KEY_FORMATS["code"], sample_name)
    sample[1][0] = "K999"
    with pytest.raises(HpoError, match=r"column 'key'.*K999"):
        load_template(tmp_path, train, test, sample)


@pytest.mark.parametrize(
    ("ids", "expected"),
    [([2, 0, 3, 1], ORDER), ([3, 1, 4, 2], ORDER), (["d", "c", "b", "a"], [0, 1, 2, 3])],
)
def test_without_a_key_ids_are_row_numbers_or_else_follow_the_lines(tmp_path, ids, expected):
    train, test, _ = make_files(KEY_FORMATS["code"])
    sample = [["Id", "y"], *([sample_id, 0] for sample_id in ids)]
    assert load_template(tmp_path, train, test, sample).cells.tolist() == expected


@pytest.mark.parametrize(
    ("name", "is_found"),
    [
        ("sampleSubmission.csv", True),
        ("Sample Submission.CSV", True),
        ("sample-submission_v2.csv", True),
        ("submission_format.csv", True),
        ("gender_submission.csv", True),
        ("submission.csv", False),
    ],
)
def test_init_finds_a_sample_by_its_usual_names(tmp_path, name, is_found):
    files = zip(("train.csv", "test.csv", name), make_files(KEY_FORMATS["code"]), strict=True)
    train, test, sample = (write_file(tmp_path / file_name, rows) for file_name, rows in files)
    proposal = propose_settings(train, test, "y")
    assert proposal.settings.sample_submission == (sample if is_found else None)
    assert not is_found or proposal.data.template.cells.tolist() == ORDER
