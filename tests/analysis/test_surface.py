"""The score surface of a table's Gaussian process, whose values of k share each solve."""

import numpy as np
import pandas as pd
import pytest

from hpo.analysis.surface import compute_score_surface
from hpo.models.cache import MemoryCache
from hpo.samplers.search_space import SearchSpace
from hpo.scoring.base import round_score
from tests.splitting.tables import make_builder


@pytest.mark.parametrize("sample_size", [None, 25])
def test_each_point_has_the_score_of_its_own_trial(monkeypatch, sample_size):
    if sample_size:
        monkeypatch.setattr("hpo.analysis.surface._SAMPLE_SIZE", sample_size)
    table = pd.DataFrame(np.random.default_rng(0).random((80, 2)), columns=["a", "b"])
    table["y"] = np.sin(6 * table.a) + table.b
    center = {"aggregation": "gp", "gp_metric": "euclidean", "length_scale": 1.0, "k": 9}
    builder = make_builder(table, space=center | {"length_scale": [0.5, 1, 2], "k": [4, 9]})
    objective, space = builder.objective, SearchSpace(builder.build_definition()[0])
    surface = compute_score_surface(
        objective.catalog, objective.split, space, center, [], MemoryCache()
    )
    assert surface.axes == {"length_scale": [0.5, 1, 2], "k": [4, 9]}
    assert surface.scores.shape == (1, 2, 3)
    assert surface.sample_size == sample_size
    query_count = len(objective.split.rows)
    selection = np.linspace(0, query_count - 1, sample_size or query_count, dtype=int)
    for (_, row, column), score in np.ndenumerate(surface.scores):
        point = {"length_scale": surface.axes["length_scale"][column], "k": surface.axes["k"][row]}
        query_scores = objective.score_samples(space.spec.make_params(center | point))
        expected = objective.task.scorer.aggregate_scores(query_scores[selection])
        assert score == pytest.approx(round_score(expected), rel=1e-12)
