"""A study of coordinates: its grid, kriging intervals, explanations and report."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors

import hpo
from hpo.ensemble.blend import BlendEnsemble, Blender
from hpo.errors import HpoError
from hpo.inference.map_grid import write_grid_predictions
from hpo.inference.neighbor_rows import NeighborExplainer
from hpo.inference.predictor import Predictor
from hpo.inference.submission import write_predictions
from hpo.study.predictors import build_predictor
from hpo.views.report import write_report

TRAIN_ROWS = 300


@pytest.fixture(scope="module")
def field():
    """A simulated Gaussian random field around 20, on 10 by 5 units."""
    rng = np.random.default_rng(0)
    points = rng.random((700, 2)) * [10, 5]
    covariance = np.exp(-cdist(points, points) / 2) + 0.02 * np.eye(700)
    values = 20 + np.linalg.cholesky(covariance) @ rng.normal(size=700)
    return pd.DataFrame({"x": points[:, 0], "y": points[:, 1], "level": values})


@pytest.fixture(scope="module")
def study(field, tmp_path_factory):
    directory = tmp_path_factory.mktemp("map")
    paths = {"storage": directory / "t.db", "cache": directory / "cache"}
    options = {"space": {"aggregation": "gp", "trend": 0, "k": 32}, "validation": {"score": "rmse"}}
    study = hpo.create_study(field[:TRAIN_ROWS], name="map", target="level", **paths, **options)
    return study.run(25, workers=1)


@pytest.mark.in_process
def test_a_grid_covers_the_training_area_in_raster_order(study, project, tmp_path):
    study.save(tmp_path / "map.hpo")
    result = project.run("predict", "map.hpo", "--grid", "0.5", "--interval", "0.9", "-o", "g.csv")
    assert "on 200 cells" in result.stdout
    cells = pd.read_csv(tmp_path / "g.csv")
    assert_array_equal(cells.x, np.tile(np.arange(0.25, 10, 0.5), 10))
    assert_array_equal(cells.y, np.repeat(np.arange(4.75, 0, -0.5), 20))
    model = study.best_model()
    assert_allclose(cells.iloc[:, 1], model.predict(cells[["x", "y"]]))
    assert_allclose(cells[["low", "high"]], model.predict_interval(cells[["x", "y"]]))
    assert "leave out FILE" in project.run_failing("predict", "map.hpo", "g.csv", "--grid", "1")


@pytest.mark.parametrize(
    ("cell_size", "message"), [(0, "above 0"), (np.nan, "above 0"), (1e-320, "larger cell size")]
)
def test_an_impossible_cell_size_is_rejected(study, tmp_path, cell_size, message):
    with pytest.raises(HpoError, match=message):
        write_grid_predictions(build_predictor(study), cell_size, tmp_path / "g.csv")


def test_a_grid_needs_a_model_of_coordinates_only(field, create_study, tmp_path):
    space = {"metric": "euclidean", "transform": "none", "k": 3}
    study = create_study(field[:50].assign(depth=field.x % 1), target="level", space=space)
    with pytest.raises(HpoError, match="only features are two coordinates"):
        write_grid_predictions(build_predictor(study.run(1, workers=1)), 1, tmp_path / "g.csv")


def test_intervals_follow_the_kriging_variance(study, field):
    model, test = study.best_model(), field[TRAIN_ROWS:]
    low, high = model.predict_interval(test[["x", "y"]], 0.9).T
    assert 0.85 < ((low <= test.level) & (test.level <= high)).mean() < 0.96
    nearest_distances = model.kneighbors(test[["x", "y"]], 1)[0][:, 0]
    assert np.corrcoef(high - low, nearest_distances)[0, 1] > 0.8
    # Unlike a multiple of the distance, the variance has a limit.
    widths = np.ptp(model.predict_interval(pd.DataFrame({"x": [1e4, 1e6], "y": 2.0})), axis=1)
    assert widths[0] == pytest.approx(widths[1], rel=0.01)


@pytest.mark.parametrize("aggregation", ["mean", "gp"])
def test_explained_rows_reproduce_the_prediction(field, create_study, tmp_path, aggregation):
    train = field[:80].rename(index="site {}".format)
    space = {"aggregation": aggregation, "metric": "euclidean", "transform": "none", "k": 4}
    create_study(train, target="level", space=space).run(2, workers=1).save(tmp_path / "m.hpo")
    test = field.loc[80:90, ["x", "y"]]
    test.to_csv(tmp_path / "new.csv", index=False)
    predictor = Predictor.load(tmp_path / "m.hpo")
    write_predictions(predictor, tmp_path / "new.csv", tmp_path / "out.csv", explain=True)
    output = pd.read_csv(tmp_path / "out.csv")
    weights, targets = (output.filter(like=name).to_numpy() for name in ("weight_", "target_"))
    mean = train.level.mean()
    assert_allclose(mean + (weights * (targets - mean)).sum(axis=1), output.iloc[:, 1])
    assert (np.diff(np.abs(weights)) <= 0).all()
    first_rows = train.loc[output.neighbor_1]
    assert_allclose(first_rows.level, output.target_1)
    assert_allclose(np.diag(cdist(first_rows[["x", "y"]], test)), output.distance_1)


def test_explained_rows_of_a_stack_reproduce_its_prediction(field, create_study):
    space = {"metric": "euclidean", "transform": "none", "kernel": "uniform", "k": [1, 4]}
    study = create_study(field[:80], target="level", space=space | {"aggregation": "mean"})
    members = [study.params(trial) for trial in study.run(2, workers=1).trials()]
    catalog, test = study.data.catalog, field.loc[80:90, ["x", "y"]]
    blend = BlendEnsemble(catalog, members, Blender(np.array([0.3, 0.7]), 0.0, np.empty(0)))
    predictor = study.best_model()._get_predictor()
    dataset = predictor.reader.load_dataset(test)
    columns = NeighborExplainer(predictor.contents, blend).compute_columns(dataset)
    targets, weights = np.array(columns[1::4]), np.array(columns[3::4])
    assert len(weights) == 4
    assert_allclose((weights * targets).sum(axis=0), blend.predict(dataset))


def test_kneighbors_equals_scikit_learn(field):
    X, queries = np.split(field[["x", "y"]].to_numpy()[:60], [50])
    model = hpo.KNNClassifier(4).fit(X, X[:, 0] > 5)
    reference = NearestNeighbors(n_neighbors=4).fit(X)
    for arguments in [(), (queries,), (queries, 9)]:
        assert_allclose(model.kneighbors(*arguments), reference.kneighbors(*arguments))
    assert model.kneighbors(queries, return_distance=False).shape == (10, 4)
    with pytest.raises(HpoError, match="from 1 to 50"):
        model.kneighbors(queries, 51)


def test_a_recommender_has_neighbors_unless_it_compares_items():
    counts = np.random.default_rng(0).poisson(1, (30, 8))
    distances, rows = hpo.KNNRecommender(3).fit(counts).kneighbors(counts[:5])
    assert_array_equal(rows[:, 0], np.arange(5))
    assert not distances[:, 0].any()
    with pytest.raises(HpoError, match="needs neighboring rows"):
        hpo.KNNRecommender(3, model="item_knn").fit(counts).kneighbors(counts)


def test_the_report_shows_the_covariance(study, tmp_path):
    write_report(study, tmp_path / "report.html")
    assert "The Gaussian process kernel" in (tmp_path / "report.html").read_text()
