import csv
import errno
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpo.data.dataset import Dataset
from hpo.data.propose import propose_settings
from hpo.data.submissions.label_columns import match_label_columns
from hpo.data.submissions.recommendations import is_recommendation_file, read_recommendations
from hpo.data.submissions.solutions import read_predictions_and_solution
from hpo.data.submissions.writer import write_submission
from hpo.errors import HpoError
from hpo.io.atomic import atomic_write
from hpo.io.csv_writer import write_rows
from hpo.storage.parts import deserialize_template, serialize_data
from tests.data.file_formats import (
    COUNTS,
    FORMATS,
    IDS,
    SPECIES,
    join_notes,
    load_contents,
    make_species_rows,
    write_file,
)

INDICATORS = (COUNTS > 0).astype(np.uint8)
MAPPING = [[f"{row_id}/{j}", name, row_id] for j, name in enumerate(SPECIES) for row_id in IDS]
MAP_HEADER = ["Id", "row_name", "col_name"]


def write_example_submission(directory, **template_files):
    data = load_contents(directory, make_species_rows(), test=make_species_rows(), **template_files)
    write_submission(directory / "out.csv", INDICATORS, data.test, data.template)
    return (directory / "out.csv").read_text().splitlines()


def test_default_ids_number_the_cells_in_row_major_order(tmp_path):
    indicators = np.random.default_rng(0).integers(0, 2, (30_001, 7), np.uint8)
    write_submission(tmp_path / "s.csv", indicators, Dataset(np.array([]), (), indicators), None)
    lines = [f"row_{i},{indicator}\n" for i, indicator in enumerate(indicators.flat, 1)]
    assert (tmp_path / "s.csv").read_text() == "Id,Expected\n" + "".join(lines)


@pytest.mark.parametrize("file_format", FORMATS)
def test_submission_ids_decide_ids_and_order_and_the_sample_the_header(tmp_path, file_format):
    sample = [["Cell", "Seen"], *([row[0], 0] for row in MAPPING[::-1])]
    ids = FORMATS[file_format]([MAP_HEADER, *MAPPING])
    lines = [
        f"{row[0]},{indicator}" for row, indicator in zip(MAPPING, INDICATORS.T.flat, strict=True)
    ]
    assert write_example_submission(tmp_path, submission_ids=ids, sample_submission=sample) == [
        "Cell,Seen",
        *lines,
    ]


def test_a_samples_ids_are_cells_by_number_or_by_name(tmp_path):
    order = np.random.default_rng(0).permutation(INDICATORS.size)
    for format_id in (lambda i: f"row_{i + 1}", str, lambda i: f"{IDS[i // 4]}_{SPECIES[i % 4]}"):
        sample = [["Id", "Expected"], *([format_id(i), 0] for i in order)]
        expected = [f"{format_id(i)},{INDICATORS.flat[i]}" for i in order]
        assert write_example_submission(tmp_path, sample_submission=sample)[1:] == expected


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ([], "no ids for 'Zebra Dove' on 'c5'"),
        ([["c1/0", "Zebra Dove", "c5"]], "duplicate ids: 'c1/0'"),
        ([["z", "Zebra Dove", "c4"]], "2 ids for 'Zebra Dove' on 'c4'"),
        ([["z", "Dodo", "c5"]], "species that the test set lacks: 'Dodo'"),
        ([["z", "Zebra Dove", "c6"]], "checklist that the test set lacks: 'c6'"),
    ],
)
def test_submission_ids_must_match_the_test_set(tmp_path, last, message):
    with pytest.raises(HpoError, match=message):
        write_example_submission(tmp_path, submission_ids=[MAP_HEADER, *MAPPING[:-1], *last])


def test_a_sample_must_match_the_test_set(tmp_path):
    sample = "Id,Expected\nrow_1,0\n"
    with pytest.raises(HpoError, match=r"has 1 rows.*20 cells"):
        write_example_submission(tmp_path, sample_submission=sample)
    with pytest.raises(HpoError, match=r"does not match submission_ids\.csv"):
        write_example_submission(
            tmp_path, sample_submission=sample, submission_ids=[MAP_HEADER, *MAPPING]
        )
    with pytest.raises(HpoError, match="does not match the test set"):
        table = "id,a,y\np,1,2\n"
        load_contents(tmp_path, table, "regress", target="y", test=table, sample_submission=sample)


def test_init_uses_only_the_templates_that_match(tmp_path):
    path = write_file(tmp_path / "test.csv", make_species_rows())
    ids = write_file(tmp_path / "submission_ids.csv", [MAP_HEADER, *MAPPING])
    write_file(tmp_path / "sample_submission.csv", "Id,Expected\nrow_1,0\n")
    proposal = propose_settings(path, path, None)
    assert (proposal.settings.submission_ids, proposal.settings.sample_submission) == (ids, None)
    assert "Did not take sample_submission.csv" in join_notes(proposal.notes)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=8)
    | st.lists(st.text('é,"; =', max_size=4).map("a{}z".format), min_size=1, max_size=8)
)
def test_values_and_labels_round_trip_exactly(tmp_path_factory, values):
    path = tmp_path_factory.mktemp("round") / "s.csv"
    test = Dataset(
        np.array([f'é,"{i}' for i in range(len(values))]), (), np.zeros((len(values), 0))
    )
    write_submission(path, np.array(values), test, None)
    assert read_predictions_and_solution(path, path)[0].tolist() == values


def test_a_submission_is_aligned_with_its_solution_by_id(tmp_path):
    solution = write_file(tmp_path / "a.csv", "Id,y,Usage\na,1,Public\nb,2,Private\nc,3,Public\n")
    predicted, expected = read_predictions_and_solution(
        write_file(tmp_path / "b.csv", "Id;y\nc;3,5\na;1\nb;0\n"), solution
    )
    assert (predicted.tolist(), expected.tolist()) == ([1, 0, 3.5], [1, 2, 3])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,1\n", r"missing 1 of its ids \('b'\)"),
        ("a,1\nb,1\nc,1\n", r"1 extra \('c'\)"),
        ("a,1\nb,1\na,1\n", "duplicate ids: 'a'"),
        ("a,1\nb,\n", "no value for 'b'"),
    ],
)
def test_a_submission_must_match_its_solution(tmp_path, rows, message):
    solution = write_file(tmp_path / "a.csv", "Id,Expected\na,1\nb,0\n")
    with pytest.raises(HpoError, match=message):
        read_predictions_and_solution(
            write_file(tmp_path / "b.csv", "Id,Expected\n" + rows), solution
        )


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = write_file(tmp_path / "out", "old")
    with pytest.raises(HpoError, match="No space left"), atomic_write(path) as file:
        file.write(b"new")
        raise OSError(errno.ENOSPC, "No space left on device")
    with pytest.raises(KeyboardInterrupt), atomic_write(path):
        raise KeyboardInterrupt
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])
    for unwritable in (tmp_path / "absent" / "out", tmp_path):
        with pytest.raises(HpoError, match="Cannot write"), atomic_write(unwritable):
            pass


def test_a_written_file_has_ordinary_permissions(tmp_path):
    with atomic_write(tmp_path / "a") as file:
        file.write(b"new")
    assert (tmp_path / "a").stat().st_mode == write_file(tmp_path / "b", "").stat().st_mode


def test_formulas_stay_text_and_numbers_stay_numbers():
    out = io.StringIO()
    write_rows(out, ["=name"], [["=1+1", "@x", "-x", "a\r=1", "-1.5", -2, np.float64(0.5), None]])
    assert list(csv.reader(io.StringIO(out.getvalue()))) == [
        ["'=name"],
        ["'=1+1", "'@x", "'-x", "a\n=1", "-1.5", "-2", "0.5", ""],
    ]


@pytest.mark.parametrize(
    ("labels", "sample", "expected_labels", "written"),
    [
        ("ab", "id,y\np,a\n", (), None),
        ("ab", "id,y\np,0.5\n", ("b",), "id,y\np,0.25\n"),
        ("abc", "id,Class_c,Class_a,Class_b\np,0,0,1\n", ("c", "a", "b"), "p,0.5,0.125,0.25\n"),
    ],
)
def test_a_sample_may_require_probabilities(tmp_path, labels, sample, expected_labels, written):
    train = [["a", "y"], *([i * i, label] for i, label in enumerate(labels))]
    data = load_contents(
        tmp_path, train, "classify", target="y", test="id,a\np,1\n", sample_submission=sample
    )
    stored = serialize_data(data)["form"]
    assert (deserialize_template(stored).labels, "labels" in stored) == (
        expected_labels,
        bool(expected_labels),
    )
    if written:
        probabilities = np.array([[0.125, 0.25, 0.5][: len(labels)]])
        write_submission(tmp_path / "out.csv", probabilities, data.test, data.template, labels)
        assert (tmp_path / "out.csv").read_text().endswith(written)


def test_a_label_matches_the_shortest_column_that_ends_with_it():
    assert match_label_columns(["Class_11", "Class_1", "b"], ["1", "b"]) == {"1": 1, "b": 2}
    assert match_label_columns(["Class_11", "Class_1"], ["1", "11"]) == {"11": 0, "1": 1}


@pytest.mark.parametrize("header", ["user,rank,item", "checklist,rank,species"])
def test_recommendations_are_read_with_either_header(tmp_path, header):
    path = write_file(tmp_path / "top.csv", f"{header},score\nu,1,b,0.9\nu,2,z,0.5\n")
    held_out = write_file(tmp_path / "held_out.csv", "user,item\nu,b\nv,a\n")
    assert is_recommendation_file(path) and not is_recommendation_file(held_out)
    matched = read_recommendations(path, held_out)
    assert matched.ranked.toarray().tolist() == [[2, 3], [0, 0]]
    assert matched.held_out.toarray().tolist() == [[0, 1], [1, 0]]
    assert matched.missing_users == ["v"]
