"""What `predict` and `export` write and report, besides the predictions."""

import csv
import stat

import numpy as np
import pytest

import hpo
from hpo.data.submissions.solutions import read_predictions_and_solution
from hpo.inference.predictor import Predictor
from hpo.inference.submission import write_predictions

LABELS = ["=1+1", "-", "-1"]
QUERIES = "id,size,town\n=2+2,0.1,North\n@b,0.5,North\nc,0.9,North\n"


def run_study(directory, *data_lines):
    sizes = np.linspace(0, 0.99, 60).tolist()
    rows = [
        f"r{row},{size},{['North', 'South'][row % 2]},{LABELS[int(size * 3)]}\n"
        for row, size in enumerate(sizes)
    ]
    (directory / "train.csv").write_text("id,size,town,y\n" + "".join(rows))
    (directory / "test.csv").write_text(QUERIES)
    lines = ['task = "classify"', "[data]", 'train = "train.csv"', 'test = "test.csv"']
    lines += ['target = "y"', *data_lines, "[search]", 'sampler = "grid"', "[space]", "k = 3"]
    (directory / "study.toml").write_text("\n".join(lines))
    locations = {"storage": directory / "studies.db", "cache": directory / "cache"}
    return hpo.open_study_file(directory / "study.toml", name="s", **locations).run(workers=1)


def read_rows(path):
    return list(csv.reader(path.read_text().splitlines()))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return run_study(tmp_path_factory.mktemp("study"))


def test_ids_and_labels_are_escaped_and_still_match_a_solution(study, tmp_path):
    output, solution = tmp_path / "out.csv", tmp_path / "solution.csv"
    study.export(output)
    assert read_rows(output)[1:] == [["'=2+2", "'=1+1"], ["'@b", "-"], ["c", "-1"]]
    solution.write_text("Id,Expected\nc,-1\n@b,-\n=2+2,=1+1\n")
    predicted, expected = read_predictions_and_solution(output, solution)
    assert predicted.tolist() == expected.tolist() == LABELS[::-1]
    study.export(output, probabilities=True)
    assert read_rows(output)[0] == ["Id", "-", "-1", "'=1+1"]


def test_a_sample_submission_keeps_ids_and_labels_verbatim(tmp_path):
    (tmp_path / "sample.csv").write_text("id,y\nc,-\n=2+2,-\n@b,-\n")
    run_study(tmp_path, 'sample_submission = "sample.csv"').export(tmp_path / "out.csv")
    assert read_rows(tmp_path / "out.csv")[1:] == [["c", "-1"], ["=2+2", "=1+1"], ["@b", "-"]]


def test_missing_and_unseen_values_are_counted_by_feature(study, tmp_path, caplog):
    study.save(tmp_path / "model.hpo")
    predictor, queries = Predictor.load(tmp_path / "model.hpo"), tmp_path / "queries.csv"
    with caplog.at_level("INFO", "hpo"):
        queries.write_text(QUERIES)
        write_predictions(predictor, queries, tmp_path / "out.csv")
        assert not caplog.messages
        queries.write_text("id,size,town\na,,East\nb,NA,West\nc,0.5,\nd,0.5,North\n")
        write_predictions(predictor, queries, tmp_path / "out.csv")
    missing, unseen = caplog.messages
    assert "Of 4 rows" in missing and "missing value: 2 in 'size', 1 in 'town'." in missing
    assert "unseen value" in unseen and unseen.endswith(": 2 in 'town'.")


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_model_file_keeps_its_permissions(study, tmp_path, mode):
    path = tmp_path / "model.hpo"
    path.touch()
    path.chmod(mode)
    study.save(path)
    assert path.stat().st_size and stat.S_IMODE(path.stat().st_mode) == mode
