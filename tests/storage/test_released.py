"""Databases and model files that released versions wrote still open, predict and resume.

The files in `released/` hold simulated data. Never write one again with newer code.

- format-N.db.xz: three 12-trial studies in study format N, some with a stack. format-N.json has
  the scores and submissions that the same release reported.
- saved-1.zip: model files of format 1 from those studies, with queries and expected predictions.
- stacks-2.tar.xz: two 12-trial studies in format 2, each with a winning stack, with their data
  files, study files, model files and expected predictions. "purchases" is user-item data, and
  "houses" is a table with categories, day-first dates, decimal commas and a missing-value code.
"""

import io
import json
import lzma
import tarfile
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import hpo
from hpo.data.dataset import DataKind
from hpo.inference.options import RecommendOptions
from hpo.inference.predictor import Predictor
from hpo.inference.submission import write_predictions
from hpo.storage.cache import CacheDirectory
from hpo.storage.tables import FORMAT_VERSION
from hpo.study.recommend import recommend_from_study

RELEASED_DIRECTORY = Path(__file__).with_name("released")
RELEASED_FORMATS = (1, 2)


def extract_study(directory, version, name):
    content = lzma.decompress((RELEASED_DIRECTORY / f"format-{version}.db.xz").read_bytes())
    (directory / "old.db").write_bytes(content)
    return hpo.load_study(name, storage=directory / "old.db", cache=directory / "cache")


def read_format_version(study):
    query = "SELECT format_version FROM hpo_studies WHERE uid = :uid"
    return study.stored.read(lambda sql: sql.fetch_value(query, uid=study.stored.uid))


def compute_trial_scores(study):
    objective = study.data.make_objective(CacheDirectory(study.cache))
    return [objective.evaluate([study.params(trial)])[0].score for trial in study.trials()]


def assert_predictions_match(actual_file, expected_file, atol=1e-5):
    # The expected files have the header that was written before `user` and `item`.
    renames = {"checklist": "user", "species": "item"}
    expected = pd.read_csv(expected_file).rename(columns=renames)
    pd.testing.assert_frame_equal(pd.read_csv(actual_file), expected, rtol=1e-3, atol=atol)


def format_recommendations(recommendations):
    text = io.StringIO()
    recommendations.write_csv(text)
    return io.StringIO(text.getvalue())


@pytest.fixture
def stacks_directory(tmp_path):
    with tarfile.open(RELEASED_DIRECTORY / "stacks-2.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_every_earlier_format_has_a_database():
    assert tuple(range(1, FORMAT_VERSION)) == RELEASED_FORMATS


@pytest.mark.parametrize("version", RELEASED_FORMATS)
@pytest.mark.parametrize("name", ["birds", "classes", "values"])
def test_a_released_study_reads_exports_and_resumes(tmp_path, version, name):
    expected = json.loads((RELEASED_DIRECTORY / f"format-{version}.json").read_text())[name]
    study = extract_study(tmp_path, version, name)

    def export_predictions(**options):
        study.export(tmp_path / "out.csv", **options)
        return pd.read_csv(tmp_path / "out.csv").Expected.tolist()

    if name != "values":  # the others were stored with the sampler "tpe"
        assert study.definition.search.sampler == "racing"
    assert [trial.value for trial in study.trials()] == expected["scores"]
    assert study.summary().trial == study.to_optuna().best_trial.number == expected["best"]
    assert study.data.schema.kind is (DataKind.CHECKLISTS if name == "birds" else DataKind.TABLE)
    assert export_predictions() == pytest.approx(expected["submission"])
    if "stack" in expected:
        assert export_predictions(stack=True) == pytest.approx(expected["stack"])
    assert compute_trial_scores(study) == pytest.approx(expected["scores"], rel=1e-12)
    if version > 1:  # format 1 has model version 1, whose trials may be rescored on reading
        assert read_format_version(study) == version

    scores = [trial.value for trial in study.run(15, workers=1).trials()]
    assert (len(scores), scores[:12]) == (15, expected["scores"])


@pytest.mark.parametrize("version", RELEASED_FORMATS)
def test_a_released_study_stores_a_new_stack_and_summary(tmp_path, version):
    study = extract_study(tmp_path, version, "values").run(15, workers=1)
    comparison, summary = study.stack(), study.summary(keep=True)

    reopened = hpo.load_study("values", storage=tmp_path / "old.db", cache=tmp_path / "cache")
    assert read_format_version(reopened) == FORMAT_VERSION
    assert json.loads(reopened.data.load_stack()["json"].item()) == comparison.model_dump()
    assert reopened.stored.load_arrays("summary") and reopened.summary() == summary
    assert compute_trial_scores(reopened) == pytest.approx([t.value for t in study.trials()])


@pytest.mark.parametrize("name", ["birds", "birds-stack", "classes", "values", "values-stack"])
def test_a_released_model_predicts_as_it_did(tmp_path, name):
    with zipfile.ZipFile(RELEASED_DIRECTORY / "saved-1.zip") as archive:
        archive.extractall(tmp_path)
    queries = tmp_path / f"{name.partition('-')[0]}.csv"
    interval = 0.9 if "values" in name else None
    predictor = Predictor.load(tmp_path / f"{name}.hpo")
    output = tmp_path / "out.csv"
    write_predictions(predictor, queries, output, interval=interval, probabilities=interval is None)
    assert_predictions_match(output, tmp_path / f"{name}.expected.csv")


@pytest.mark.parametrize("stack", [False, True])
def test_a_released_user_item_study_and_its_model_recommend_as_they_did(stacks_directory, stack):
    stem = "purchases-stack" if stack else "purchases"
    queries, options = stacks_directory / "purchases.csv", RecommendOptions(top=5)
    study = hpo.load_study(
        "purchases", storage=stacks_directory / "studies.db", cache=stacks_directory / "cache"
    )
    predictor = Predictor.load(stacks_directory / f"{stem}.hpo")
    assert study.data.schema.kind is predictor.schema.kind is DataKind.INTERACTIONS
    expected_file = stacks_directory / f"{stem}.expected.csv"
    from_model = format_recommendations(predictor.recommend(queries, options))
    assert_predictions_match(from_model, expected_file)
    # A study refits a trial's probabilities, which agree only up to the solver's tolerance.
    from_study = format_recommendations(recommend_from_study(study, queries, options, stack=stack))
    assert_predictions_match(from_study, expected_file, atol=2e-4)


@pytest.mark.parametrize("stack", [False, True])
def test_a_released_mixed_table_study_and_its_model_predict_as_they_did(stacks_directory, stack):
    stem = "houses-stack" if stack else "houses"
    queries, output = stacks_directory / "houses.csv", stacks_directory / "out.csv"
    expected_file = stacks_directory / f"{stem}.expected.csv"
    study = hpo.load_study(
        "houses", storage=stacks_directory / "studies.db", cache=stacks_directory / "cache"
    )
    for test in (None, queries):
        study.export(output, stack=stack, test=test)
        assert_predictions_match(output, expected_file)
    write_predictions(Predictor.load(stacks_directory / f"{stem}.hpo"), queries, output)
    assert_predictions_match(output, expected_file)


@pytest.mark.parametrize("name", ["purchases", "houses"])
def test_a_released_study_resumes_from_its_study_file(stacks_directory, name):
    expected_scores = json.loads((stacks_directory / "scores.json").read_text())[name]
    study = hpo.open_study_file(
        stacks_directory / f"{name}.toml",
        storage=stacks_directory / "studies.db",
        cache=stacks_directory / "cache",
    )
    assert compute_trial_scores(study) == pytest.approx(expected_scores, rel=1e-12)
    scores = [trial.value for trial in study.run(15, workers=1).trials()]
    assert (len(scores), scores[:12]) == (15, expected_scores)


def test_a_released_study_file_that_says_tpe_resumes_with_optunas(stacks_directory, caplog):
    study_file = stacks_directory / "houses.toml"
    study_file.write_text(study_file.read_text() + '\nsampler = "tpe"\n')
    paths = {"storage": stacks_directory / "studies.db", "cache": stacks_directory / "cache"}
    with caplog.at_level("INFO", "hpo"):
        study = hpo.open_study_file(study_file, **paths)
    assert 'write sampler = "racing"' in caplog.text
    assert study.definition.search.sampler == "tpe"
    assert (len(study.trials()), len(study.run(14, workers=1).trials())) == (12, 14)
