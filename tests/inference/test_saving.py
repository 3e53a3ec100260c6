"""A saved model predicts exactly as its study does, with no database."""

import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import tomli_w

import hpo
from hpo.data.simulated.checklists import simulate_competition, write_competition
from hpo.inference import uncertainty
from hpo.inference.predictor import Predictor
from hpo.inference.submission import write_predictions
from hpo.models.catalog import ModelCatalog
from tests.support import Project


def simulate_houses(row_count, seed):
    """The noise in `price` grows with `size`. `kind` is a category, and `age` may be missing."""
    rng = np.random.default_rng(seed)
    size, age = rng.random(row_count), rng.random(row_count)
    kind = rng.choice(["flat", "=hut", "barn"], row_count)
    price = 3 * size + np.sin(6 * age) + (kind == "flat") + size * rng.normal(size=row_count)
    band = np.array(["low", "mid", "top"])[np.digitize(price, [1, 3])]
    age = np.where(age < 0.02, np.nan, age)
    index = pd.Index([f"h{seed}-{row}" for row in range(row_count)], name="Key")
    columns = {"size": size, "age": age, "kind": kind, "price": price, "band": band}
    return pd.DataFrame(columns, index)


def create_stacked_study(directory, task):
    data = {"train": "training_set.csv", "test": "test_set.csv"}
    sections = {"space": {"metric": ["manhattan", "cosine"], "transform": "log"}}
    if task == "recommend":
        write_competition(simulate_competition(0, 30, 500, 40), directory)
    else:
        target = "band" if task == "classify" else "price"
        simulate_houses(400, 0).to_csv(directory / "training_set.csv")
        test = simulate_houses(60, 1)
        test[["size", "age", "kind"]].to_csv(directory / "test_set.csv")
        if task == "regress":
            sample = test[[target]][::-1]
        else:
            sample = test[[]].assign(low=0.3, mid=0.3, top=0.4)
        sample.to_csv(directory / "sample_submission.csv")
        data |= {"sample_submission": "sample_submission.csv", "target": target, "id": "Key"}
        data["features"] = ["size", "age", "kind"]
        # Models with k = 1 have so much variance that their blend always wins.
        space = {"transform": ["zscore", "rank"], "weighting": ["none", "learned"], "k": 1}
        sections = {"search": {"sampler": "grid"}, "space": space | {"trend": [0, 0.5]}}
        sections["validation"] = {"score": "log_loss" if task == "classify" else "rmse"}
    study_file = directory / "s.toml"
    study_file.write_text(tomli_w.dumps({"name": "s", "task": task, "data": data} | sections))
    study = hpo.open_study_file(study_file, storage=directory / "s.db", cache=directory / "cache")
    assert study.run(40, workers=1).stack().stack_wins
    return study


@pytest.fixture(scope="module")
def get_study(tmp_path_factory):
    """Return a task's study and its directory. Each is created once."""
    studies = {}

    def get_or_create_study(task):
        if task not in studies:
            directory = tmp_path_factory.mktemp(task)
            studies[task] = create_stacked_study(directory, task), directory
        return studies[task]

    return get_or_create_study


@pytest.mark.parametrize("task", ["recommend", "classify", "regress"])
@pytest.mark.parametrize("stack", [False, True])
def test_predict_and_the_estimator_agree_with_export(get_study, tmp_path, task, stack):
    study, directory = get_study(task)
    model_file, exported, predicted, subset_file = (
        tmp_path / name for name in ("m.hpo", "exported.csv", "predicted.csv", "subset.csv")
    )
    study.save(model_file, stack=stack)
    assert str(directory).encode() not in model_file.read_bytes()
    test = pd.read_csv(directory / "test_set.csv", index_col=0)
    subset = test.iloc[:, :7] if task == "recommend" else test.iloc[:7, ::-1]
    subset.to_csv(subset_file)
    for file, test_option in ((directory / "test_set.csv", None), (subset_file, subset_file)):
        for probabilities in (None, task != "regress"):
            study.export(exported, stack=stack, test=test_option, probabilities=probabilities)
            predictor = Predictor.load(model_file)
            write_predictions(predictor, file, predicted, probabilities=probabilities)
            assert exported.read_bytes() == predicted.read_bytes()

    study.export(exported, stack=stack, test=subset_file)
    expected = pd.read_csv(exported, index_col=0)
    assert expected.index.name == ("Id" if task == "recommend" else "Key")
    best_model = study.best_model(stack=stack)
    unpickled = pickle.loads(pickle.dumps(best_model))
    for estimator in (hpo.load_model(model_file), best_model, unpickled):
        predict = estimator.predict_proba if task == "classify" else estimator.predict
        actual = predict(subset.T if task == "recommend" else subset)
        np.testing.assert_allclose(actual.ravel(), expected.to_numpy().ravel(), rtol=1e-9)
        assert (estimator.origin_["source"] == "the stack") == stack


@pytest.mark.parametrize("task", ["recommend", "regress"])
def test_export_and_best_model_fit_one_model_and_no_uncertainty(
    get_study, tmp_path, monkeypatch, task
):
    study, fit, fitted_params = get_study(task)[0], ModelCatalog.fit, []

    def record_fit(catalog, params):
        fitted_params.append(params)
        return fit(catalog, params)

    monkeypatch.setattr(ModelCatalog, "fit", record_fit)
    monkeypatch.setattr(uncertainty, "calibrate_model", None)
    monkeypatch.setattr(uncertainty, "ConformalScores", None)
    study.export(tmp_path / "out.csv")
    assert len(fitted_params) == 1
    study.best_model()
    assert len(fitted_params) == 2


@pytest.mark.parametrize("stack", [False, True])
def test_intervals_have_their_coverage_and_widen_with_the_noise(get_study, tmp_path, stack):
    study = get_study("regress")[0]
    study.save(tmp_path / "m.hpo", stack=stack)
    queries = simulate_houses(3000, 2)
    queries.to_csv(tmp_path / "new.csv")
    predictor, options = Predictor.load(tmp_path / "m.hpo"), {"keep": ["kind", "size"]}
    write_predictions(
        predictor, tmp_path / "new.csv", tmp_path / "out.csv", interval=0.9, **options
    )
    output = pd.read_csv(tmp_path / "out.csv", index_col=0)
    assert list(output) == ["price", "low", "high", "kind", "size"]
    assert output.kind.tolist() == queries.kind.replace("=hut", "'=hut").tolist()
    assert queries.price.between(output.low, output.high).mean() == pytest.approx(0.9, abs=0.035)
    widths = output.high - output.low
    assert widths[queries["size"] > 0.8].mean() > 1.2 * widths[queries["size"] < 0.2].mean()
    for model in (hpo.load_model(tmp_path / "m.hpo"), study.best_model(stack=stack)):
        np.testing.assert_allclose(model.predict_interval(queries[:9]), output[["low", "high"]][:9])
        with pytest.raises(hpo.HpoError, match=r"at most 0\.9975"):
            model.predict_interval(queries[:9], 0.999)
    with pytest.raises(hpo.HpoError, match="Intervals need a study"):
        model.fit(queries[:99].iloc[:, :3], queries.price[:99]).predict_interval(queries[:9])


@pytest.mark.parametrize("stack", [False, True])
def test_save_refits_the_parameters_on_a_new_training_file(get_study, tmp_path, stack):
    study, train, queries = (
        get_study("regress")[0],
        simulate_houses(600, 3),
        simulate_houses(200, 4),
    )
    train = train.assign(price=train.price + 100)
    train.to_csv(tmp_path / "more.csv")
    study.save(tmp_path / "m.hpo", stack=stack, train=tmp_path / "more.csv")
    model = hpo.load_model(tmp_path / "m.hpo")
    assert np.abs(model.predict(queries) - 100 - queries.price).mean() < 0.8
    if not stack:
        expected = hpo.KNNRegressor(**study.summary().params).fit(train.iloc[:, :3], train.price)
        np.testing.assert_allclose(model.predict(queries), expected.predict(queries))


def test_refit_keeps_the_spatial_blocks_of_the_study(tmp_path, locations):
    rng = np.random.default_rng(0)
    latitude, longitude = rng.uniform(40, 45, 1000), rng.uniform(0, 5, 1000)
    y = 10 * np.sin(3 * latitude) * np.cos(3 * longitude) + 0.3 * rng.normal(size=1000)
    points = pd.DataFrame({"latitude": latitude, "longitude": longitude, "y": y}).round(4)
    is_held_out = (np.floor(latitude) + 2 * np.floor(longitude)) % 5 == 0
    points[~is_held_out].to_csv(tmp_path / "train.csv", index=False)
    settings = {"task": "regress", "data": {"train": "train.csv", "target": "y"}}
    settings |= {"validation": {"blocks": 5}, "space": {"transform": "none", "k": 5}}
    (tmp_path / "study.toml").write_text(tomli_w.dumps(settings))
    study = hpo.open_study_file(tmp_path / "study.toml", **locations).run(3, workers=1)
    study.save(tmp_path / "m.hpo", train=tmp_path / "train.csv")
    queries = points[is_held_out]
    intervals = hpo.load_model(tmp_path / "m.hpo").predict_interval(queries)
    np.testing.assert_array_equal(intervals, study.best_model().predict_interval(queries))
    assert queries.y.between(*intervals.T).mean() > 0.85


def test_the_commands_work_in_a_directory_with_no_database(get_study, tmp_path):
    directory = get_study("recommend")[1]
    source = Project(directory, f"sqlite:///{directory}/s.db", is_in_process=True)
    destination = Project(tmp_path)
    source.run("save", "s", "--stack", "--train", "training_set.csv", "-o", tmp_path / "m.hpo")
    source.run("recommend", "s", "test_set.csv", "--stack", "--top", 3, "-o", "lists.csv")
    shutil.copy(directory / "test_set.csv", tmp_path)
    destination.run("predict", "m.hpo", "test_set.csv", "--top", 3, "-o", "lists.csv")
    assert (tmp_path / "lists.csv").read_text() == (directory / "lists.csv").read_text()
    destination.is_in_process = True
    for arguments, message in [
        (("m.hpo", "test_set.csv", "--interval", 0.9, "-o", "x"), "for regression"),
        (("lists.csv", "test_set.csv", "-o", "x"), "not a knn-hpo model"),
        (("m.hpo", "test_set.csv", "-o", "m.hpo"), "is an input"),
    ]:
        assert message in destination.run_failing("predict", *arguments)
    assert not (tmp_path / "storage").exists()


@pytest.mark.parametrize(
    ("target", "task"),
    [
        ("band", "classify"),
        ("price", "regress"),
        (np.arange(99) % 3, "classify"),
        (np.arange(99) > 9, "classify"),
    ],
)
def test_create_study_infers_the_task(create_study, target, task):
    study = create_study(simulate_houses(99, 0), target=target, space={"transform": "none"})
    assert study.definition.task == task
