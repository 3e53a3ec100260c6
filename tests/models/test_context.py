"""The user kNN with location, season and observer terms in its distance."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from hpo.data.dataset import Context
from hpo.errors import HpoError
from hpo.models.base import SpaceRequest
from hpo.models.cache import MemoryCache
from hpo.models.objective import Objective
from hpo.models.user_knn.context import get_context_weights
from hpo.neighbors.queries import Queries
from hpo.scoring.base import PredictionType
from tests import reference
from tests.factories import make_catalog, make_checklists, make_knn_params, make_space
from tests.neighbors.test_context import compute_reference_terms, simulate_context

WEIGHTS = {"place_weight": 0.7, "season_weight": 0.2, "observer_weight": 0.1}


def simulate_survey(row_count=200, seed=0, id_prefix="c", groups=None):
    rng = np.random.default_rng(seed)
    counts = reference.simulate_counts(rng, row_count, 14, 0.5, 40)
    context = Context(*simulate_context(rng, row_count, 5.0, 0.0))
    return replace(make_checklists(counts, id_prefix, groups), context=context)


@pytest.mark.parametrize("scheme", ["leave-one-out", "kfold", "holdout"])
def test_the_cache_changes_no_prediction_and_no_query_uses_its_group_or_fold(scheme):
    train = simulate_survey(groups=np.arange(200, dtype=np.int32) // 4)
    catalog = make_catalog(train, scheme=scheme, hide=2)
    split, groups = catalog.task.make_splits().search, catalog.task.groups
    space = make_space({"soft_zero": {"low": 0, "high": 1}, "k": {"low": 1, "high": 30}})
    evaluator = Objective(catalog, split, space, MemoryCache()).get_evaluator()
    for soft_zero, place_weight in [(0.3, 0.7), (0.3, 0.1), (0.8, 0.1)]:
        values = WEIGHTS | {"place_weight": place_weight, "kernel": "inverse", "power": 3}
        batch = [make_knn_params("log", "cosine", soft_zero, k, **values) for k in (4, 25)]
        results = evaluator.predict_batch(batch, PredictionType.RANKING)
        for params, predictions in zip(batch, results, strict=True):
            expected = evaluator.predict_uncached(params, PredictionType.RANKING)
            assert_array_equal(predictions.values, expected.values)
    rows = evaluator.find_neighbors(batch[1]).rows
    assert (groups[rows] != groups[split.rows, None]).all()
    assert scheme == "leave-one-out" or split.train_masks[split.query_folds[:, None], rows].all()


@pytest.mark.parametrize("idf", [0, 0.6])
@pytest.mark.parametrize("to_matrix", [np.asarray, csr_array])
def test_dense_and_sparse_rows_get_the_neighbors_of_the_formula(to_matrix, idf):
    train, test = simulate_survey(), simulate_survey(20, 1, "new")
    params = make_knn_params("sqrt", "euclidean", 0.4, 6, idf=idf, **WEIGHTS)
    model = make_catalog(replace(train, values=to_matrix(train.values)), hide=2).fit(params)
    neighbors = model.find_row_neighbors(replace(test, values=to_matrix(test.values)))

    rows = np.sqrt(train.values, dtype=float)
    item_weights = np.count_nonzero(train.values, axis=0) ** -float(idf)
    item_distances = [
        reference.compute_distances("euclidean", x, rows, item_weights * np.where(x, 1, 0.4))
        for x in np.sqrt(test.values, dtype=float)
    ]
    unit = reference.compute_distances("euclidean", rows.mean(axis=0), rows, item_weights).mean()
    terms = compute_reference_terms(train.context, test.context)
    expected = item_distances + unit * np.tensordot(list(WEIGHTS.values()), terms, 1)
    assert_array_equal(neighbors.rows, np.argsort(expected)[:, :6])
    assert_allclose(neighbors.distances, np.sort(expected)[:, :6], 1e-6)


def test_a_query_without_context_gets_the_neighbors_of_its_items():
    catalog = make_catalog(simulate_survey(), hide=2)
    test = replace(simulate_survey(20, 1, "new"), context=None)
    plain = catalog.fit(make_knn_params("log", k=9)).find_row_neighbors(test)
    weighted = catalog.fit(make_knn_params("log", k=9, **WEIGHTS)).find_row_neighbors(test)
    assert_array_equal(weighted.rows, plain.rows)
    assert_allclose(weighted.distances[:, 0], plain.distances[:, 0])


@pytest.mark.parametrize("metric", ["manhattan", "euclidean", "cosine", "bray_curtis", "jaccard"])
@pytest.mark.parametrize(("to_matrix", "idf"), [(np.asarray, 0), (np.asarray, 0.6), (csr_array, 0)])
def test_queries_without_context_get_the_result_of_the_block_search(to_matrix, idf, metric):
    train, test = simulate_survey(), simulate_survey(20, 1, "new")
    test.values[:2] = 0
    params = make_knn_params("sqrt", metric, 0.4, 6, idf=idf, **WEIGHTS)
    model = make_catalog(replace(train, values=to_matrix(train.values)), hide=2).fit(params)
    context = test.context.mask(np.tile(np.arange(20)[:, None] % 3 > 0, 3))
    queries = Queries(to_matrix(test.values), np.arange(20, dtype=np.int32), context)
    index = model.search.index
    block_search = index.bind_queries(
        index.layout.to_cells(queries.values),
        queries.groups,
        index.layout.tree.encode_queries(context, 20),
    )
    expected = block_search.find_neighbors(6, 0.4, get_context_weights(params), rank=True)
    neighbors = index.search(queries, 6, 0.4, rank=True)
    assert_array_equal(neighbors.rows, expected.rows)
    assert_allclose(neighbors.distances, expected.distances, 1e-12)


def test_a_weight_without_training_context_is_named_in_the_error():
    catalog = make_catalog(replace(simulate_survey(), context=None), hide=2)
    with pytest.raises(HpoError, match=r"season_weight = 0\.2, but the training checklists"):
        catalog.fit(make_knn_params(season_weight=0.2))


def list_searched_components(train, given=None, test=None, is_grid=False):
    catalog = make_catalog(train, hide=2)
    split = catalog.task.make_splits().search
    space = catalog.resolve_space(SpaceRequest(make_space(given or {}), split, test, is_grid))
    return [name.removesuffix("_weight") for name in space if name in WEIGHTS]


def test_weights_are_searched_only_where_they_can_help_and_no_distance_is_named():
    train = simulate_survey()
    undated = replace(train, context=train.context.mask(np.array([False, True, False])))
    assert list_searched_components(train) == ["place", "season", "observer"]
    assert list_searched_components(undated) == ["place", "observer"]
    assert list_searched_components(train, test=undated) == ["place", "observer"]
    assert list_searched_components(train, test=replace(train, context=None)) == []
    assert list_searched_components(train, {"metric": "cosine"}) == []
    assert list_searched_components(train, is_grid=True) == []
    assert list_searched_components(train, {"metric": "cosine", "place_weight": 1}) == ["place"]
    with pytest.raises(HpoError, match="have no season"):
        list_searched_components(undated, {"season_weight": 0.5})
    with pytest.raises(HpoError, match="asymmetry"):
        list_searched_components(train, {"place_weight": 1, "asymmetry": 0.2})
