"""Studies of model version 2 are split and scored again only if their splits leaked.

`released/model-2.tar.xz` holds simulated tables, as that version stored them. Never write it again.

- "copied": 92 rows repeated 11 times, with noise of SD 1. It has learned weights and a stack.
- "discrete": 300 independent rows with 20 distinct feature rows, and a count as the target.
- dated.hpo: a model of dates such as 23.04.55 and of numbers with a decimal point.
"""

import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hpo
from hpo.config.definition import MODEL_VERSION
from hpo.inference.predictor import Predictor
from hpo.storage.cache import CacheDirectory
from hpo.storage.trials import read_trials


@pytest.fixture
def directory(tmp_path):
    with tarfile.open(Path(__file__).with_name("released") / "model-2.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def get_locations(directory):
    return {"storage": directory / "studies.db", "cache": directory / "cache"}


def read_stored_scores(study):
    trials = study.stored.read(lambda sql: read_trials(sql, study.stored.study_id))
    return [trial.value for trial in trials]


def compute_scores(study):
    objective = study.data.make_objective(CacheDirectory(study.cache))
    return [objective.evaluate([study.params(trial)])[0].score for trial in study.trials()]


def test_a_study_that_leaked_gets_the_splits_and_learned_arrays_of_a_new_one(directory, caplog):
    study = hpo.load_study("copied", **get_locations(directory))
    assert min(read_stored_scores(study)) < 1e-9
    assert study.stored.load_arrays("stack")
    with caplog.at_level("INFO", "hpo"):
        scores = [trial.value for trial in study.trials()]
    assert "Scoring 8 of the 8 trials" in caplog.text and "`hpo stack`" in caplog.text
    assert min(scores) > 0.7

    reopened = hpo.load_study("copied", **get_locations(directory))
    assert reopened.definition.model_version == MODEL_VERSION
    assert read_stored_scores(reopened) == scores == pytest.approx(compute_scores(reopened))
    assert reopened.summary().estimates[0].value > 0.5
    with pytest.raises(hpo.HpoError, match="has no stack"):
        reopened.best_model(stack=True)

    train = reopened.data.train
    fresh = hpo.create_study(
        pd.DataFrame(train.values, columns=train.columns),
        target=train.target,
        name="fresh",
        space=reopened.definition.space,
        **get_locations(directory),
    )
    for part in ("splits", "learned"):
        assert reopened.definition.digests[part] == fresh.definition.digests[part]
        np.testing.assert_equal(reopened.stored.load_arrays(part), fresh.stored.load_arrays(part))


def test_a_study_that_did_not_leak_keeps_its_splits_and_scores(directory):
    study = hpo.load_study("discrete", **get_locations(directory))
    scores, rows = read_stored_scores(study), study.data.splits.search.rows
    study = hpo.load_study("discrete", **get_locations(directory)).run(10, workers=1)
    assert study.definition.model_version == MODEL_VERSION
    assert read_stored_scores(study)[:8] == scores == pytest.approx(compute_scores(study)[:8])
    np.testing.assert_array_equal(study.data.splits.search.rows, rows)
    np.testing.assert_array_equal(study.data.task.make_splits().search.rows, rows)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('born,size\n03.04.55,"1,234"\n07.08.99,800.5\n', [12.049873084352008, 7.893457909545008]),
        ("born,size\n05.06.85,1.234\n", [0.9984784845055403]),
        ("born;size\n03.04.55;1,234\n", [1.4889282141731393]),
        ("born\tsize\n03.04.55\t1.234\n", [1.4889282141731393]),
    ],
)
def test_a_model_without_a_schema_parses_numbers_and_dates_as_it_did(directory, content, expected):
    (directory / "queries.csv").write_text(content)
    predictions = Predictor.load(directory / "dated.hpo").predict(directory / "queries.csv")
    assert predictions.tolist() == pytest.approx(expected)
