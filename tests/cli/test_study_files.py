"""A study file opens only the study that it defines, and never lowers its trial total."""

import numpy as np
import pandas as pd
import pytest
import tomli_w

import hpo
from hpo.models.cache import MemoryCache

TABLE = pd.DataFrame(
    np.random.default_rng(0).random((60, 4)), columns=["a", "b", "price", "weight"]
)
SPACE = {"transform": "none", "metric": "euclidean", "kernel": "exponential", "sigma": [0.1, 0.2]}


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE[:50].to_csv("train.csv", index_label="Id")
    TABLE[50:].to_csv("test.csv", index_label="Id")
    return tmp_path


def write_study_file(directory, target="price", data=(), **sections):
    files = {"train": "train.csv", "test": "test.csv", "target": target, "features": ["a", "b"]}
    settings = {"name": "houses", "task": "regress", "data": files | dict(data), "space": SPACE}
    (directory / f"{target}.toml").write_text(tomli_w.dumps(settings | sections))
    return f"{target}.toml"


@pytest.mark.parametrize(("target", "task"), [("price", "regress"), ("sold", "classify")])
def test_a_file_without_a_task_infers_it_once(directory, target, task):
    TABLE.assign(sold=TABLE["price"].round()).to_csv("train.csv", index_label="Id")
    data = {"train": "train.csv", "target": target, "features": ["a", "b"]}
    (directory / "study.toml").write_text(tomli_w.dumps({"data": data, "space": SPACE}))
    assert hpo.open_study_file("study.toml").definition.task == task
    (directory / "train.csv").unlink()
    assert hpo.load_study("study.toml").definition.task == task


def test_two_files_with_one_name_do_not_open_each_others_study(directory):
    hpo.open_study_file(write_study_file(directory))
    hpo.open_study_file(write_study_file(directory, "weight"), name="weight")
    assert hpo.load_study("price.toml").name == "houses"
    with pytest.raises(hpo.HpoError, match=r"does not define.*It defines 'weight'"):
        hpo.load_study("weight.toml")


@pytest.mark.parametrize("change", [{"space": SPACE | {"k": 3}}, {"validation": {"seed": 4}}, {}])
def test_a_file_that_has_changed_no_longer_defines_its_study(directory, change):
    hpo.open_study_file(write_study_file(directory))
    if not change:
        TABLE[:40].to_csv("train.csv", index_label="Id")
    with pytest.raises(hpo.HpoError, match="does not define"):
        hpo.load_study(write_study_file(directory, **change))


def test_resaved_or_deleted_data_files_still_match_the_study(directory):
    hpo.open_study_file(write_study_file(directory)).run(2, workers=1).export("first.csv")
    TABLE[:50].to_csv("train.csv", index_label="Id", lineterminator="\r\n")
    assert hpo.load_study(write_study_file(directory, search={"trials": 9})).name == "houses"
    for name in ("train.csv", "test.csv"):
        (directory / name).unlink()
    hpo.load_study("price.toml").export("second.csv")
    assert (directory / "second.csv").read_text() == (directory / "first.csv").read_text()


def test_export_uses_the_current_test_file(directory):
    hpo.open_study_file(write_study_file(directory)).run(2, workers=1)
    TABLE[55:].to_csv("test.csv", index_label="Id")
    for study in ("price.toml", "houses"):
        hpo.load_study(study).export("out.csv")
        assert pd.read_csv("out.csv").Id.tolist() == list(range(55, 60))


def test_export_reports_that_the_test_file_is_gone(directory, caplog):
    hpo.open_study_file(write_study_file(directory)).run(2, workers=1)
    (directory / "test.csv").unlink()
    with caplog.at_level("INFO", "hpo"):
        hpo.load_study("houses").export("out.csv")
    assert "test.csv is no longer there" in caplog.text
    assert len(pd.read_csv("out.csv")) == 10


def test_only_an_explicit_total_lowers_it(directory):
    file = write_study_file(directory, search={"trials": 30})
    totals = [
        hpo.open_study_file(file, trials=n).status().total for n in (None, 900, None, 10, None)
    ]
    assert totals == [30, 900, 900, 10, 30]


@pytest.mark.parametrize("searched", ["sigma", "sigma_scale"])
@pytest.mark.parametrize("queued", ["sigma", "sigma_scale"])
def test_a_queued_width_may_be_absolute_or_a_scale(directory, searched, queued):
    space = {"metric": ["euclidean", "manhattan"], searched: {"low": 0.01, "high": 9}}
    study = hpo.open_study_file(write_study_file(directory, space=space))
    study.to_optuna().enqueue_trial({queued: 0.5, "metric": "manhattan", "transform": "none"})
    trial = study.run(4, workers=1).trial(1)
    unit = study.data.make_objective(MemoryCache()).get_typical_distance(trial.params)
    assert trial.attributes["sigma"] == pytest.approx(0.5 if queued == "sigma" else 0.5 * unit)
