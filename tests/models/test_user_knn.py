"""The user kNN on dense counts, against the reference implementation."""

import weakref
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from hpo.models.cache import MemoryCache
from hpo.models.objective import Objective
from hpo.scoring.base import PredictionType
from hpo.splitting.split import Fold
from tests import reference
from tests.factories import (
    KERNELS,
    METRICS,
    RECOMMEND_SPEC,
    TRANSFORMS,
    VOTES,
    WINNING_RECIPE,
    make_catalog,
    make_checklists,
    make_knn_params,
    make_space,
)


@pytest.mark.parametrize("transform, metric, kernel", list(product(TRANSFORMS, METRICS, KERNELS)))
@settings(max_examples=4)
@given(
    seed=st.integers(0, 10**6),
    soft_zero=st.sampled_from([0.0, 0.3, 1.0]),
    k=st.sampled_from([1, 7, 30, "all"]),
    vote=st.sampled_from(VOTES),
    cutoff=st.sampled_from([None, 0.456, 3.21]),
    item_count=st.sampled_from([6, 14, 70]),
)
def test_recommendations_equal_the_reference(transform, metric, kernel, seed, item_count, **values):
    rng = np.random.default_rng(seed)
    train = reference.simulate_counts(rng, 90, item_count, 4 / item_count)
    queries = reference.simulate_counts(rng, 25, item_count, 4 / item_count)
    values |= {"transform": transform, "metric": metric, "kernel": kernel}
    values |= {"sigma": 20 if transform == "none" else 3, "radius": 2.345, "power": 1.5}
    params = RECOMMEND_SPEC.make_params(values)
    model = make_catalog(make_checklists(train), top=3).fit(params)
    test = make_checklists(queries, "q")
    expected = reference.recommend(train, queries, params, top=3, digits=12)
    assert_array_equal(model.predict(test), expected)
    items = model.task.rank_items(model.predict_scores(test), queries)
    assert_array_equal(model.task.decode_predictions(items), expected)


def test_ties_go_to_the_more_frequent_item_then_the_earlier():
    train = make_checklists([[1, 1, 1, 1, 1], [0, 0, 0, 9, 0]])
    model = make_catalog(train, top=2).fit(make_knn_params(k=1, vote="count"))
    assert model.predict(make_checklists([[1, 0, 0, 0, 0]], "q")).tolist() == [[0, 1, 0, 1, 0]]
    assert model.predict(make_checklists([[1, 1, 0, 1, 1]], "q")).tolist() == [[0, 0, 1, 0, 0]]


def test_a_training_row_is_not_its_own_neighbor():
    train = make_checklists([[5, 0, 0], [4, 0, 1], [0, 7, 0], [0, 7, 0]])
    model = make_catalog(train, top=1).fit(make_knn_params(k=1, vote="count"))
    assert model.find_row_neighbors(train).rows.ravel().tolist() == [1, 0, 3, 2]
    same_counts = make_checklists([[5, 0, 0]], "other")
    assert model.find_row_neighbors(same_counts).rows.item() == 0
    same_id = make_checklists([[6, 0, 0]])
    assert model.find_row_neighbors(same_id).rows.item() == 0


@pytest.mark.parametrize("scheme", ["leave-one-out", "holdout", "kfold"])
@pytest.mark.parametrize("has_groups", [False, True])
@pytest.mark.parametrize("soft_zero", [0.25, {"low": 0, "high": 1}])
def test_a_trial_score_equals_the_reference(scheme, has_groups, soft_zero):
    rng = np.random.default_rng(3)
    groups = rng.integers(60, size=400).astype(np.int32) if has_groups else None
    train = make_checklists(reference.simulate_counts(rng, 400, 16, 0.4), groups=groups)
    catalog = make_catalog(train, scheme=scheme, hide=2, top=3, audit=0.1)
    task, split = catalog.task, catalog.task.make_splits().search
    space = make_space({"k": {"low": 1, "high": 40}, "soft_zero": soft_zero})
    objective = Objective(catalog, split, space)

    queries = task.get_queries(split).values
    excluded = task.groups == task.groups[split.rows, None]
    if split.has_folds:
        excluded |= ~split.train_masks[split.query_folds]
    hidden = train.values[split.rows] != queries
    assert (hidden.sum(axis=1) == 2).all()
    for base in (WINNING_RECIPE, make_knn_params("binary", "cosine", 0.25, vote="presence")):
        batch = [base.replace(k=k) for k in (9, 1, 2, 3, 10, 40, 55, "all")]
        expected = [
            (reference.recommend(train.values, queries, params, 3, excluded, 12) != hidden).mean()
            for params in batch
        ]
        batch_scores = [result.score for result in objective.evaluate(batch)]
        assert batch_scores == pytest.approx(expected, abs=1e-12)
        single_scores = [objective.evaluate([params])[0].score for params in batch]
        assert single_scores == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("k_values", [[12], [30, 2, 12, 12], [5, 90]])
@pytest.mark.parametrize(
    ("kernel", "name", "values"),
    [
        ("exponential", "sigma", np.geomspace(0.01, 10, 14).tolist()),
        ("triangular", "radius", [0.1, 3, 30]),
        ("uniform", "vote", ["count", "presence"]),
        ("uniform", "popularity_discount", [0, 0.5]),
    ],
)
def test_a_grid_has_the_results_of_its_batches(k_values, kernel, name, values):
    counts = reference.simulate_counts(np.random.default_rng(0), 200, 14, 0.5)
    catalog = make_catalog(make_checklists(counts), hide=2)
    space = make_space({"k": {"low": 1, "high": 40}, "soft_zero": {"low": 0, "high": 1}})
    objective = Objective(catalog, catalog.task.make_splits().search, space)
    batches = [
        [make_knn_params("log", "manhattan", 0.5, k, kernel, **{name: value}) for k in k_values]
        for value in values
    ]
    assert objective.evaluate_grid(batches) == list(map(objective.evaluate, batches))


def test_models_share_an_index_only_if_it_is_equal_and_in_use():
    counts = reference.simulate_counts(np.random.default_rng(0), 50, 14, 0.5)
    catalog = make_catalog(make_checklists(counts, groups=np.arange(50, dtype=np.int32) // 2))
    params = make_knn_params("log")
    factory, index = catalog.get_factory(params), catalog.fit(params).search.index
    assert catalog.fit(params.replace(soft_zero=0.5, k=9)).search.index is index
    assert catalog.fit(params.replace(transform="sqrt")).search.index is not index
    assert factory.fit(params, Fold()).search.index is not index
    assert factory.fit(params, Fold(np.arange(40))).search.index is not index
    index_reference = weakref.ref(index)
    del index
    assert index_reference() is None


@pytest.mark.parametrize("space", [{}, {"k": 30}])
def test_the_typical_distance_is_the_median_to_the_twenty_nearest(space):
    train = make_checklists(reference.simulate_counts(np.random.default_rng(4), 200, 12, 0.5))
    catalog = make_catalog(train, hide=1)
    evaluator = Objective(
        catalog, catalog.task.make_splits().search, make_space(space)
    ).get_evaluator()
    all_distances = reference.iter_query_distances(
        train.values, evaluator.queries.values, make_knn_params("log")
    )
    nearest = np.array(
        [
            np.sort(np.delete(distances, row))[:20]
            for distances, row in zip(all_distances, evaluator.split.rows, strict=True)
        ]
    )
    actual = evaluator.get_typical_distance({"transform": "log", "metric": "euclidean"})
    assert actual == pytest.approx(np.median(nearest[nearest > 0]))


@pytest.mark.parametrize("k_values", [[3, 20], [3, 20, 45, 90], [45, 90], [3, 70, 80, 85, 90]])
@pytest.mark.parametrize("kernel", [{"kernel": "uniform"}, {"kernel": "triangular", "radius": 3}])
def test_a_batch_of_k_selects_the_items_of_the_exact_ranking(k_values, kernel):
    counts = reference.simulate_counts(np.random.default_rng(0), 200, 14, 0.5, 40)
    catalog = make_catalog(make_checklists(counts), hide=2)
    space = make_space({"k": {"low": 3, "high": 90}})
    objective = Objective(catalog, catalog.task.make_splits().search, space, MemoryCache())
    evaluator = objective.get_evaluator()
    batch = [make_knn_params("log", k=k, vote="presence", **kernel) for k in k_values]
    for params, top_items in zip(
        batch, evaluator.predict_batch(batch, PredictionType.TOP_ITEMS), strict=True
    ):
        expected = evaluator.predict_uncached(params, PredictionType.RANKING)
        assert_array_equal(np.sort(top_items.values), np.sort(expected.values))
