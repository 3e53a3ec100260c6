import csv
import io
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from hpo.cli.main import app
from hpo.inference.options import RecommendOptions
from tests import reference
from tests.factories import make_knn_params

pytestmark = pytest.mark.in_process
MODEL = make_knn_params("log", "manhattan", 0.5, 9, "exponential", sigma=2.0, vote="count")
SPECIES = ["Common_Myna", "Zebra_Dove", "=1+1", "<script>x</script>", "'; --", "[red]\x1b[31m"]


@pytest.fixture
def survey(project):
    counts = reference.simulate_counts(np.random.default_rng(0), 150, 6, 0.5)
    frame = pd.DataFrame(counts.T.astype(int), SPECIES, [f"c{i}" for i in range(150)])
    frame.to_csv(project.directory / "survey.csv")
    data = {"train": "survey.csv", "layout": "species-rows"}
    file = project.write_study_file(data=data, validation={"hide": 2}, space=MODEL.to_dict())
    project.run_study(file)
    return counts


def test_one_checklist_is_ranked_and_explained(project, survey):
    records = project.run_json(
        "recommend", "birds", "--seen", "common myna=4, Zebra Dove", "--explain"
    )
    query = np.array([[4, 1, 0, 0, 0, 0]])
    (distances,) = reference.iter_query_distances(survey, query, MODEL)
    neighbors = np.argsort(distances.round(12), kind="stable")[:9]
    votes = (
        np.exp(-distances[neighbors, None] / 2)
        * survey[neighbors]
        / np.exp(-distances[neighbors] / 2).sum()
    )
    best = 2 + np.argsort(-votes.sum(axis=0)[2:], kind="stable")[:2]
    assert [record["species"] for record in records] == [SPECIES[j] for j in best]
    assert records[0]["score"] == pytest.approx(votes[:, best[0]].sum())
    assert records[0]["neighbours"][0]["checklist"] == f"c{neighbors[votes[:, best[0]].argmax()]}"
    assert "Common_Myna" in project.run_failing("recommend", "birds", "--seen", "Comon Myna")


def test_the_training_file_leaves_each_checklist_out(project, survey):
    recommended = np.zeros(survey.shape, np.uint8)
    for record in project.run_json("recommend", "birds", "survey.csv"):
        recommended[int(record["checklist"][1:]), SPECIES.index(record["species"])] = 1
    expected = reference.recommend(survey, survey, MODEL, 2, np.eye(150, dtype=bool), 12)
    np.testing.assert_array_equal(recommended, expected)


def test_names_are_escaped_in_terminal_and_csv_output(project, survey):
    arguments = ("recommend", "birds", "--seen", "Zebra Dove", "--top", 9)
    stdout = project.run(*arguments).stdout
    assert all(name in stdout for name in (*SPECIES[2:5], "[red]\\x1b[31m"))
    project.run(*arguments, "-o", "out.csv")
    text = (project.directory / "out.csv").read_text()
    assert "'=1+1" in {row["species"] for row in csv.DictReader(io.StringIO(text))}
    assert "is an input" in project.run_failing(*arguments, "-o", "survey.csv")


def test_names_are_printed_in_utf8_whatever_the_locale(project):
    name = project.simulate_checklists(train=100).train.columns[0]
    file = project.directory / "training_set.csv"
    file.write_text(file.read_text().replace(name, "ʻIʻiwi"), "utf-8")
    project.is_in_process = False
    project.env |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "ʻIʻiwi" in project.run("describe", file).stdout


@pytest.mark.parametrize("command", ["recommend", "predict"])
def test_every_recommend_option_is_a_command_line_option(command):
    help_text = CliRunner().invoke(app, [command, "--help"]).output
    flags = [f"--{field.name.replace('_', '-')} " for field in fields(RecommendOptions)]
    assert [flag for flag in flags if flag not in help_text] == []


def test_predict_top_matches_recommend_with_the_same_options(project, survey):
    project.run("save", "birds", "-o", "model.hpo")
    (project.directory / "deny.txt").write_text("Zebra Dove\n")
    options = ["--top", 3, "--deny", "deny.txt", "--explain", "--likeliest-first"]
    for arguments in (
        ["survey.csv", *options, "--min-probability", 0.2, "--csv"],
        ["--seen", "Common Myna=4", *options, "--json"],
    ):
        expected = project.run("recommend", "birds", *arguments).stdout
        assert "=1+1" in expected
        assert project.run("predict", "model.hpo", *arguments).stdout == expected
    predict = ("predict", "model.hpo", "survey.csv")
    assert "is an input" in project.run_failing(*predict, *options, "-o", "deny.txt")
    assert "Add --top" in project.run_failing(*predict, "--deny", "deny.txt", "-o", "out.csv")
    assert "-o OUTPUT" in project.run_failing(*predict)


def test_user_item_recommendations_have_their_own_header_and_can_be_scored(project):
    rows = [f"u{i},p{(i + k) % 20}\n" for i in range(60) for k in range(6)]
    (project.directory / "train.csv").write_text("customer,sku\n" + "".join(rows))
    (project.directory / "held_out.csv").write_text("customer,sku\nu0,p6\nu1,p7\n")
    project.run("init", "train.csv")
    project.run_study("study.toml", 2)
    project.run("recommend", "study.toml", "train.csv", "--top", 14, "-o", "top.csv")
    header = (project.directory / "top.csv").read_text().splitlines()[0]
    assert header == "user,rank,item,score,probability"
    scores = project.run_json("score", "top.csv", "held_out.csv")
    assert [value for name, value in scores.items() if name.startswith("recall")] == [1]
