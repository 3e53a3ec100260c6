import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import hpo
from hpo.cli.main import app
from hpo.config.data import DataSettings
from hpo.errors import HpoError


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HPO_STORAGE", f"sqlite:///{tmp_path}/studies.db")
    monkeypatch.setenv("HPO_CACHE", str(tmp_path / "cache"))
    values = np.random.default_rng(0).integers(1, 90, (40, 4))
    frame = pd.DataFrame(values, columns=["zip", "size, net", "weight", "price"])
    frame.to_csv("t.csv", index=False)
    return frame


def run_init(*arguments, output="study.toml"):
    CliRunner().invoke(app, ["init", *arguments, "-o", output], catch_exceptions=False)
    return tomllib.loads(Path(output).read_text("utf-8"))


def test_every_key_of_data_is_an_option():
    for command in ("init", "describe"):
        help_text = CliRunner().invoke(app, [command, "--help"]).output
        keys = set(DataSettings.model_fields) - {"train", "test"}
        assert [key for key in keys if f"--{key.replace('_', '-')}" not in help_text] == []


def test_options_reach_the_study_file():
    options = ["--categorical", "zip", "--missing", "-200,?", "--features", 'zip,"size, net"']
    written = run_init("t.csv", "--target", "price", "--score", "rmse", *options)
    assert written["validation"]["score"] == "rmse"
    assert written["data"]["features"] == ["zip", "size, net"]
    assert (written["data"]["categorical"], written["data"]["missing"]) == (["zip"], [-200, "?"])
    assert (
        run_init("t.csv", "--target", "price", "--missing", "", output="b.toml")["data"]["missing"]
        == []
    )


def test_studies_get_unique_names(tmp_path):
    directory = tmp_path.name
    assert run_init("t.csv", "--target", "price")["name"] == directory
    assert run_init("t.csv", "--target", "weight", output="w.toml")["name"] == f"{directory}-w"
    hpo.open_study_file("study.toml")
    for target, name in (("price", directory), ("zip", f"{directory}-2")):
        (tmp_path / "study.toml").unlink()
        assert run_init("t.csv", "--target", target)["name"] == name


def test_short_checklists_get_a_feasible_hide(tmp_path):
    rows = [f"c{i},bird{(i + k) % 5},{k + 1}\n" for i in range(14) for k in range(3)]
    (tmp_path / "short.csv").write_text("tur,art,antal\n" + "".join(rows))
    assert run_init("short.csv", "--columns", "tur,art,antal")["validation"]["hide"] == 1
    assert hpo.open_study_file("study.toml").run(3, workers=1).status().trials == 3


def test_no_file_is_written_for_a_study_that_cannot_run(tmp_path, table):
    table[:2].to_csv("t.csv", index=False)
    with pytest.raises(HpoError, match="fold"):
        run_init("t.csv", "--target", "price", "--task", "regress")
    assert not (tmp_path / "study.toml").exists()


@pytest.mark.parametrize(
    ("header", "options", "keys"),
    [
        ("customer,sku", [], ("user", "item")),
        ("customer,sku", ["--columns", "customer,sku"], ("user", "item")),
        ("visit,taxon", ["--columns", "item=taxon,user=visit"], ("user", "item")),
        ("visit,taxon", ["--columns", "visit,taxon"], ("checklist", "species")),
        ("visit,taxon", [], ("checklist", "species")),
    ],
)
def test_the_keys_of_columns_follow_the_kind_of_data(tmp_path, header, options, keys):
    rows = [f"c{i},p{(i * k + k) % 23}\n" for i in range(22) for k in range(1, 9)]
    (tmp_path / "long.csv").write_text(f"{header}\n" + "".join(rows))
    columns = run_init("long.csv", *options)["data"]["columns"]
    assert columns == dict(zip(keys, header.split(","), strict=True))
