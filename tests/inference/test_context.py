"""Context and probabilities through the commands, on one small simulated survey."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import hpo
from hpo.cli.main import app
from hpo.errors import HpoError
from hpo.inference.predictor import Predictor
from hpo.models.cache import MemoryCache
from hpo.scoring.base import PredictionType
from hpo.splitting.holdout import remove_hidden_items, sample_items
from hpo.study.predictors import build_predictor

SITE_COUNT, VISIT_COUNT, SPECIES_COUNT, TEST_COUNT = 60, 600, 24, 120
SPACE = """
transform = "log"
metric = "bray_curtis"
kernel = "inverse"
k = 10
place_weight = [0, 2]
power = 4
soft_zero = 0.5
vote = "presence"
"""


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def run_json(*arguments):
    return json.loads(run_command(*arguments, "--json").stdout)


def simulate_survey(seed=0):
    """Return train, test and context frames. Only a site's coordinates predict its rare species."""
    rng = np.random.default_rng(seed)
    sites = rng.integers(SITE_COUNT, size=VISIT_COUNT)
    rates = np.where(rng.random((SITE_COUNT, SPECIES_COUNT)) < 0.15, 2.5, 0.02)
    rates[:, :8] = 2
    ids = [f"v{index}" for index in range(VISIT_COUNT)]
    species = [f"Bird {index}" for index in range(SPECIES_COUNT)]
    counts = pd.DataFrame(rng.poisson(rates[sites]), ids, species)
    coordinates = rng.uniform(40, 41, (SITE_COUNT, 2)).round(5)
    context = pd.DataFrame(coordinates[sites], ids, ["latitude", "longitude"])
    context["date"] = np.datetime64("2021-01-01") + rng.integers(700, size=VISIT_COUNT)
    context["observer"] = [f"Watcher{site % 7}" for site in sites]
    test = counts[:TEST_COUNT].to_numpy(copy=True)
    test = remove_hidden_items(test, sample_items(test, 2, "uniform", rng))
    return counts[TEST_COUNT:], pd.DataFrame(test, ids[:TEST_COUNT], species), context


@pytest.fixture(scope="module")
def initialized_survey(tmp_path_factory):
    """The directory of a finished study, and the output of its `hpo init`."""
    directory = tmp_path_factory.mktemp("survey")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        for name, frame in zip(("train", "test", "context"), simulate_survey(), strict=True):
            frame.to_csv(f"{name}.csv", index_label="checklist")
        output = run_command("init", "train.csv", "test.csv", "--layout", "species-columns").output
        study_file = Path("study.toml")
        study_file.write_text(study_file.read_text() + SPACE)
        hpo.open_study_file(study_file).run(2, workers=1)
    return directory, output


@pytest.fixture
def study(initialized_survey, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(initialized_survey[0], tmp_path / "moved"))
    return hpo.load_study("study.toml")


def test_a_search_with_context_starts_from_the_recipe_and_scales_sigma_by_the_weights(create_study):
    train, _, context = simulate_survey()
    study = create_study(train, context=context[TEST_COUNT:])
    distance = {"transform": "log", "metric": "manhattan", "kernel": "exponential"}
    weights = {"place_weight": 1.0, "season_weight": 0.25, "observer_weight": 0.25}
    for fixed in ({"sigma_scale": 0.5} | weights, {"sigma": 2.0}):
        study.to_optuna().enqueue_trial(distance | fixed)
    recipe, scaled, absolute = map(study.run(3, workers=1).params, range(3))
    assert (recipe.k, recipe.place_weight, recipe.sigma) == (71, 0.1, pytest.approx(1.5 * 1.6))
    typical_distance = study.data.make_objective(MemoryCache()).get_typical_distance(distance)
    assert scaled.sigma == pytest.approx(0.5 * typical_distance * 4)
    assert absolute.sigma == pytest.approx(2.0)


def test_init_finds_the_adjacent_context_file_and_the_hidden_count(initialized_survey):
    directory, output = initialized_survey
    study_text = (directory / "study.toml").read_text()
    for line in ('context = "context.csv"', "hide = 2 ", "# season_weight = {"):
        assert line in study_text
    assert "Took hide = 2, because" in output


@pytest.mark.parametrize(
    ("hide", "expected"), [("3", "3"), ("0.25", "0.25"), ("0-3", "{ low = 0, high = 3 }")]
)
def test_init_accepts_hide(study, hide, expected):
    run_command("init", "train.csv", "--layout", "species-columns", "--hide", hide, "-o", "b.toml")
    assert f"\nhide = {expected} " in Path("b.toml").read_text()


@pytest.mark.parametrize("hide", ["0", "1.5", "3-1", "five"])
def test_init_rejects_an_invalid_hide(study, hide):
    with pytest.raises(HpoError):
        run_command(
            "init", "train.csv", "--layout", "species-columns", "--hide", hide, "-o", "b.toml"
        )
    assert not Path("b.toml").exists()


def test_coordinates_improve_the_score_and_apply_to_a_file_and_to_seen(study):
    unweighted, weighted = sorted(study.trials(), key=lambda trial: trial.params["place_weight"])
    assert weighted.value < 0.95 * unweighted.value
    _, test, context = simulate_survey()
    file_scores = [row["score"] for row in run_json("recommend", study.name, "test.csv")[:2]]
    seen = ", ".join(f"{name}={count}" for name, count in test.iloc[0].items() if count)
    coordinates = f"{context.latitude.iloc[0]},{context.longitude.iloc[0]}"
    arguments = ("recommend", study.name, "--seen", seen, "--explain")
    with_coordinates = run_json(*arguments, "--at", coordinates)
    assert [row["score"] for row in with_coordinates] == file_scores
    assert [row["score"] for row in run_json(*arguments)] != file_scores
    neighbor = with_coordinates[0]["neighbours"][0]
    latitude, longitude, date, _ = context.loc[neighbor["checklist"]]
    expected = [latitude, longitude, str(date.date())]
    assert [neighbor[key] for key in ("latitude", "longitude", "date")] == expected


def test_export_follows_a_changed_context_file(study):
    run_command("export", "study.toml", "--probabilities", "-o", "before.csv")
    context = pd.read_csv("context.csv")
    context.loc[0, "latitude"] = 12
    context.to_csv("context.csv", index=False)
    run_command("export", "study.toml", "--probabilities", "-o", "after.csv")
    before, after = (pd.read_csv(f"{name}.csv")["Expected"] for name in ("before", "after"))
    assert set(np.flatnonzero(before != after) // SPECIES_COUNT) == {0}


@pytest.fixture
def study_without_test_set(tmp_path, monkeypatch):
    """A study whose context file also lists the checklists of new.csv, which it has not read."""
    monkeypatch.chdir(tmp_path)
    for name, frame in zip(("train", "new", "context"), simulate_survey(), strict=True):
        frame.to_csv(f"{name}.csv", index_label="checklist")
    data = '[data]\ntrain = "train.csv"\ncontext = "context.csv"\nlayout = "species-columns"\n'
    Path("study.toml").write_text(f"{data}[space]{SPACE.replace('[0, 2]', '2')}")
    return hpo.open_study_file("study.toml").run(1, workers=1)


def test_a_saved_model_uses_the_context_file_that_export_uses(study_without_test_set):
    study, new = study_without_test_set, simulate_survey()[1]
    study.save("m.hpo")
    study.export("exported.csv", test="new.csv")
    np.testing.assert_array_equal(
        study.best_model().predict(new).ravel(), pd.read_csv("exported.csv").Expected
    )
    Path("context.csv").unlink()
    run_command("predict", "m.hpo", "new.csv", "-o", "predicted.csv")
    assert Path("predicted.csv").read_text() == Path("exported.csv").read_text()
    model = hpo.load_model("m.hpo")
    np.testing.assert_array_equal(model.predict(new).ravel(), pd.read_csv("exported.csv").Expected)
    assert (model.predict(new.rename(index="other-{}".format)) != model.predict(new)).any()


def test_a_context_frame_overrides_the_context_file(study_without_test_set):
    _, new, context = simulate_survey()
    model, moved = study_without_test_set.best_model(), context[:TEST_COUNT].assign(latitude=40.5)
    moved.to_csv("moved.csv", index_label="checklist")
    study_without_test_set.export("exported.csv", test="new.csv", context="moved.csv")
    predictions = model.predict(new, context=moved)
    np.testing.assert_array_equal(predictions.ravel(), pd.read_csv("exported.csv").Expected)
    assert (predictions != model.predict(new)).any()


def test_refit_gives_old_coordinates_only_to_the_same_checklists(study_without_test_set):
    train, new, context = simulate_survey()
    reusing_ids = simulate_survey(seed=1)[0][200:]
    combined = pd.concat([train[:200], new, reusing_ids]).assign(**{"New bird": 0})
    combined.loc[reusing_ids.index[0], "New bird"] = 1
    combined.iloc[:, ::-1].to_csv("more.csv", index_label="checklist")
    study_without_test_set.save("m.hpo", train="more.csv")
    predictor = Predictor.load("m.hpo")
    expected = context.latitude.drop(reusing_ids.index).reindex(combined.index)
    np.testing.assert_array_equal(predictor.task.train.context.latitude, expected)
    queries = predictor.reader.load_dataset("more.csv")
    np.testing.assert_array_equal(queries.context.latitude, expected)


def test_refit_fails_if_every_id_is_reused_and_the_model_needs_coordinates(study_without_test_set):
    simulate_survey(seed=1)[0].to_csv("more.csv", index_label="checklist")
    with pytest.raises(HpoError, match="place"):
        study_without_test_set.save("m.hpo", train="more.csv")


def test_recommendations_are_filtered_and_sorted_by_probability(study):
    unfiltered = pd.DataFrame(run_json("recommend", study.name, "train.csv"))
    options = ("--min-probability", 0.8, "--likeliest-first", "-o", "out.csv")
    output = run_command("recommend", study.name, "train.csv", *options).output
    filtered = pd.read_csv("out.csv")
    assert list(filtered) == ["checklist", "rank", "species", "score", "probability"]
    expected = sorted(unfiltered.query("probability >= 0.8")["probability"], reverse=True)
    assert filtered["probability"].tolist() == expected
    assert 0 < len(filtered) < len(unfiltered)
    empty_list_count = VISIT_COUNT - TEST_COUNT - filtered["checklist"].nunique()
    assert f"Nothing looks missing from {empty_list_count} of" in output
    output = run_command("recommend", study.name, "--seen", "Bird 1", "--min-probability", 1).stdout
    assert output.startswith("Nothing looks missing:")


def test_predict_top_has_the_options_of_recommend(study):
    Path("deny.txt").write_text("Bird 0\nBird 1\n")
    options = ["--top", 3, "--explain", "--deny", "deny.txt", "--min-probability", 0.2]
    options += ["--likeliest-first", "--context", "context.csv"]
    study.save("m.hpo")
    run_command("recommend", study.name, "test.csv", *options, "-o", "expected.csv")
    run_command("predict", "m.hpo", "test.csv", *options, "-o", "actual.csv")
    assert Path("actual.csv").read_text() == Path("expected.csv").read_text()
    assert pd.read_csv("actual.csv").neighbours.notna().any()


def test_coordinates_and_observers_are_absent_from_the_report_and_the_dashboard_data(study):
    run_command("report", study.name, "-o", "report.html")
    optuna_study = study.to_optuna()
    dashboard_data = repr([optuna_study.user_attrs, optuna_study.trials])
    text = (Path("report.html").read_text() + dashboard_data).lower()
    assert "place_weight" in text
    assert "watcher" not in text
    latitudes = simulate_survey()[2]["latitude"].unique()
    assert not any(f"{latitude:.5f}" in text for latitude in latitudes)


def test_a_study_created_before_inline_context_was_read_resumes(study):
    train, test, context = simulate_survey()
    for name, frame in (("train", train), ("test", test)):
        context.loc[frame.index].join(frame).to_csv(f"{name}.csv", index_label="checklist")
    text = (
        f'name = "old"\n[data]\ntrain = "train.csv"\ntest = "test.csv"\nignore = {list(context)}\n'
    )
    Path("old.toml").write_text(text + "context = false\n")
    old = hpo.open_study_file("old.toml", trials=3)
    old_space = old.definition.space
    # Such a study has neither the setting `context` nor fingerprints of its files.
    changes = {"data": old.definition.data.model_copy(update={"context": None}), "fingerprints": {}}
    old.stored.update(old.definition.model_copy(update=changes), None)
    Path("old.toml").write_text(text)
    assert hpo.open_study_file("old.toml").definition.space == old_space
    new_space = hpo.open_study_file("old.toml", name="new").definition.space
    assert "place_weight" in new_space.keys() - old_space.keys()


def test_the_stack_uses_context_and_stays_calibrated_without_it(create_study):
    train, test, context = simulate_survey()
    space = {
        "transform": "log",
        "metric": "cosine",
        "kernel": "uniform",
        "k": 40,
        "place_weight": 0.3,
    }
    study = create_study(train, test, context=context, validation={"hide": 2}, space=space)
    assert study.run(4, workers=1).stack().stack_wins
    model = build_predictor(study, stack=True).calibrated_model
    queries = model.task.make_queries(study.load_test_set())
    with_context, without_context = (
        model.predict_queries(batch, PredictionType.PROBABILITIES).values
        for batch in (queries, queries._replace(context=None))
    )
    assert model.calibration["chances"]
    assert not np.allclose(with_context, without_context, atol=0.05)
    missing_counts = [values.sum(axis=1).mean() for values in (with_context, without_context)]
    assert missing_counts == pytest.approx([2, 2], rel=0.25)
