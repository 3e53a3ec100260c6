"""An aggregator that needs coordinates and per-fold learning is one class and one declaration."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hpo.data.dataset import Dataset
from hpo.models import parameters
from hpo.models.base import Predictions, SpaceRequest
from hpo.models.catalog import ModelCatalog
from hpo.models.objective import Objective
from hpo.models.tabular.aggregator import TabularAggregator
from hpo.scoring.base import PredictionType
from tests.factories import make_catalog, make_space


def learn_target_mean(state):
    return state.get_or_learn("mean", lambda: {"value": state.table.target[state.rows].mean()})


class LocalLinear(TabularAggregator):
    """Fits a plane through the neighbors, and evaluates it at the query."""

    @classmethod
    def make_learner(cls, space):
        return learn_target_mean

    def aggregate(self, neighborhood, k_values, prediction_type):
        rows, mean = neighborhood.neighbors.rows, learn_target_mean(self.state)["value"]
        origins = self.feature_map.transform(neighborhood.queries.values)
        offsets = self.train_coordinates[rows] - origins[:, None]
        design = np.concatenate([np.ones((*rows.shape, 1)), offsets], axis=-1)
        residuals = self.table.target[rows, None] - mean
        fits = [np.linalg.pinv(design[:, :k]) @ residuals[:, :k] for k in k_values]
        return Predictions(np.stack(fits)[..., 0, 0] + mean)


@pytest.mark.parametrize("scheme", ["kfold", "leave-one-out"])
def test_a_local_linear_aggregator_reproduces_a_plane(scheme, monkeypatch):
    monkeypatch.setitem(
        parameters.TABULAR_AGGREGATORS, "regress", {"mean": f"{__name__}:LocalLinear"}
    )
    values = np.random.default_rng(0).random((120, 2)) * [1, 50]
    dataset = Dataset(np.arange(120).astype(str), ("x1", "x2"), values, values @ [3, -0.1])
    unlearned = make_catalog(dataset.take(slice(100)), "regress", scheme=scheme, audit=0.0)
    splits = unlearned.task.make_splits()
    given = make_space({"transform": "zscore", "metric": "euclidean", "k": [6, 12]}, "regress")
    space = unlearned.resolve_space(SpaceRequest(given, splits.search, None, False))
    learned = unlearned.learn(space, splits)
    assert len(learned) == 6  # five folds, and all rows

    catalog = ModelCatalog(unlearned.task, learned)
    batch = [catalog.spec.make_params({"transform": "zscore", "k": k}) for k in (6, 12)]
    for objective in (Objective(catalog, splits.search, space), Objective(catalog, splits.search)):
        for predictions in objective.get_evaluator().predict_batch(batch, PredictionType.VALUE):
            assert_allclose(predictions.values, objective.y_true, atol=1e-9)
    test = dataset.take(slice(100, None))
    assert_allclose(catalog.fit(batch[0]).predict(test), test.target, atol=1e-9)
    assert len(learned) == 6
