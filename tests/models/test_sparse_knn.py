"""The user kNN and the item kNN against their formulas, on dense and on sparse rows."""

from itertools import product

import numpy as np
import pytest
from scipy.sparse import csr_array

from hpo.config.study import Validation
from hpo.data.dataset import Dataset
from hpo.models.cache import MemoryCache
from hpo.models.catalog import ModelCatalog
from hpo.models.objective import Objective
from hpo.neighbors.queries import Queries
from hpo.scoring.base import PredictionType
from hpo.splitting.groups import get_row_groups
from hpo.tasks.registry import restore_task
from tests import reference
from tests.factories import make_space

TRANSFORMS = ["none", "log", "sqrt", "binary", "minmax"]
parametrize_models = pytest.mark.parametrize("model_name", ["user_knn", "item_knn"])


def make_count_catalog(counts, is_sparse, groups=None, **validation):
    columns = tuple(f"s{column}" for column in range(counts.shape[1]))
    values = csr_array(counts) if is_sparse else counts
    train = Dataset(np.arange(len(counts)).astype(str), columns, values, groups=groups)
    settings = Validation(**{"top": 6} | validation)
    return ModelCatalog(restore_task("recommend", train, settings, get_row_groups(train)))


def simulate_counts(rng, row_count=60, item_count=25):
    max_count = rng.choice([1, 5])
    density = rng.choice([0.05, 0.3])
    counts = reference.simulate_counts(rng, row_count, item_count, density, max_count)
    return np.minimum(counts, max_count)


def sample_values(rng, model_name, is_plain=False):
    """Return random parameter values. A plain model has no item weights or discounts."""
    choices = {
        "transform": TRANSFORMS,
        "k": [1, 4, 15, "all"],
        "soft_zero": [0.0, 0.3, 1.0],
        "power": [0.0, 1.0, 2.5],
    }
    values = {"model": model_name}
    if model_name == "user_knn":
        values |= {"sigma": 0.7, "radius": 0.83}
        choices["metric"] = ["cosine", "cosine", "manhattan", "euclidean", "bray_curtis"]
        choices["kernel"] = ["uniform", "exponential", "triangular", "similarity"]
        choices["vote"] = ["transformed", "count", "presence"]
    if not is_plain:
        choices |= {"idf": [0.0, 0.6], "asymmetry": [0.0, 0.2, 0.5, 1.0]}
        choices |= {"voter_discount": [0.0, -0.4], "popularity_discount": [0.0, 0.3]}
    return values | {name: options[rng.integers(len(options))] for name, options in choices.items()}


def compute_asymmetric_cosine(x, is_present, rows, weights, params):
    products = (weights * x * rows).sum(axis=1)
    present_squares = (weights * is_present * rows**2).sum(axis=1)
    absent_squares = (weights * ~is_present * rows**2).sum(axis=1)
    with np.errstate(all="ignore"):
        match = products**2 / (weights @ x**2) / present_squares
        coverage = present_squares / (present_squares + params.soft_zero * absent_squares)
        similarities = match ** (1 - params.asymmetry) * coverage**params.asymmetry
        return np.where(products > 0, similarities, 0)


def select_nearest(distances, k, is_excluded):
    order = np.argsort(distances.round(9), kind="stable")
    return order[~is_excluded[order]][: None if k == "all" else k]


def compute_user_scores(train, query, params, is_excluded, frequency):
    frequency = np.maximum(frequency, 1.0)
    item_weights, is_present = frequency**-params.idf, query > 0
    x = reference.transform_counts(params.transform, query[None])[0]
    rows = reference.transform_counts(params.transform, train)
    if params.metric == "cosine":
        distances = 1 - compute_asymmetric_cosine(x, is_present, rows, item_weights, params)
    else:
        column_weights = item_weights * np.where(is_present, 1, params.soft_zero)
        distances = reference.compute_distances(params.metric, x, rows, column_weights)
    nearest = select_nearest(distances, params.k, is_excluded)
    lengths = np.maximum((train[nearest] > 0).sum(axis=1), 1.0)
    weights = reference.compute_weights(distances[nearest], params)
    weights = weights * lengths**-params.voter_discount
    vote_transform = {"count": "none", "presence": "binary"}.get(params.vote, params.transform)
    votes = reference.transform_counts(vote_transform, train[nearest])
    return weights @ votes / (weights.sum() or 1) * frequency**-params.popularity_discount


def compute_item_scores(train, query, params, is_excluded, frequency):
    columns = reference.transform_counts(params.transform, train).T
    user_weights = np.maximum((train > 0).sum(axis=1), 1.0) ** -params.idf
    frequency, scores = np.maximum(frequency, 1.0), np.zeros(len(query))
    for item, value in enumerate(reference.transform_counts(params.transform, query[None])[0]):
        x = columns[item]
        similarities = compute_asymmetric_cosine(x, x > 0, columns, user_weights, params)
        is_self = np.arange(len(similarities)) == item
        nearest = select_nearest(-similarities, params.k, (similarities == 0) | is_self)
        weight = value * frequency[item] ** -params.voter_discount
        scores[nearest] += weight * similarities[nearest] ** params.power
    return scores * frequency**-params.popularity_discount


def compute_expected(train, queries, params, excluded=None, allowed=True, top=6):
    """Return the (queries, items) scores and the (queries, top) ranking."""
    formula = compute_user_scores if params.model == "user_knn" else compute_item_scores
    excluded = np.zeros((len(queries), len(train)), bool) if excluded is None else excluded
    frequency = (train > 0).sum(axis=0)
    scores, ranking = np.zeros(queries.shape), np.full((len(queries), top), -1)
    for index, query in enumerate(queries):
        scores[index] = formula(train, query, params, excluded[index], frequency)
        order = np.lexsort((-frequency, [-float(f"{score:.9e}") for score in scores[index]]))
        best = order[((query == 0) & allowed)[order]][:top]
        ranking[index, : len(best)] = best
    return scores, ranking


def predict_ranking(objective, params):
    return objective.predict(params, PredictionType.RANKING).values


@parametrize_models
@pytest.mark.parametrize("seed", range(4))
def test_scores_and_rankings_follow_the_formulas(model_name, seed):
    rng = np.random.default_rng(seed)
    for _ in range(15):
        train, test = np.split(simulate_counts(rng, 70), [60])
        is_sparse = rng.random() < 0.7
        allowed = rng.random(25) < rng.choice([0.3, 1])
        catalog = make_count_catalog(train, is_sparse)
        params = catalog.spec.make_params(sample_values(rng, model_name, rng.random() < 0.3))
        queries = Queries(csr_array(test) if is_sparse else test, np.full(len(test), -1))
        model = catalog.fit(params)
        scores, items = compute_expected(train, test, params, allowed=allowed)
        ranking = model.rank_items(queries, 6, allowed)
        actual_scores = model.predict_queries(queries, PredictionType.SCORES).values
        assert np.allclose(actual_scores, scores, 1e-9, 1e-12), params
        assert np.array_equal(ranking.items, items), params
        assert np.allclose(ranking.scores, np.take_along_axis(scores, items, 1) * (items >= 0))


@pytest.mark.parametrize("hide", [2, 0.3])
@pytest.mark.parametrize("scheme", ["leave-one-out", "kfold"])
def test_dense_and_sparse_rows_get_the_same_ranking_with_and_without_a_cache(hide, scheme):
    rng = np.random.default_rng(1)
    validation = {"hide": hide, "scheme": scheme, "min_species": 3, "queries": 50}
    groups = np.arange(300, dtype=np.int32) // 2
    space = make_space({"soft_zero": {"low": 0, "high": 1}, "k": [1, 15]})
    for density in (0.04, 0.4):
        counts = reference.simulate_counts(rng, 300, 40, density)
        dense_catalog = make_count_catalog(counts, False, groups, **validation)
        split = dense_catalog.task.make_splits().search
        dense = Objective(dense_catalog, split, space)
        sparse = Objective(make_count_catalog(counts, True, groups, **validation), split, space)
        for _ in range(12):
            params = dense_catalog.spec.make_params(sample_values(rng, "user_knn", is_plain=True))
            expected = predict_ranking(dense, params)
            assert np.array_equal(predict_ranking(sparse, params), expected), params


@parametrize_models
@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_hidden_fraction_is_removed_from_every_row(model_name, is_sparse):
    rng = np.random.default_rng(2)
    counts = reference.simulate_counts(rng, 80, 25)
    catalog = make_count_catalog(counts, is_sparse, hide=0.3, min_species=2, queries=30)
    split, visible = catalog.task.make_splits().search, counts.copy()
    for row, hidden in zip(split.rows, split.hidden, strict=True):
        visible[row, hidden[hidden >= 0]] = 0
    is_own_row = split.rows[:, None] == np.arange(80)
    for _ in range(5):
        params = catalog.spec.make_params(sample_values(rng, model_name))
        _, expected = compute_expected(visible, visible[split.rows], params, is_own_row)
        assert np.array_equal(predict_ranking(Objective(catalog, split), params), expected)


@parametrize_models
def test_a_query_does_not_use_its_own_group(model_name):
    """Each group has its own items, which only its other rows could reveal."""
    rng = np.random.default_rng(3)
    groups = np.arange(200, dtype=np.int32) // 5
    counts = np.float32((groups[:, None] == np.arange(400) // 10) & (rng.random((200, 400)) < 0.8))
    values = {"model": model_name, "metric": "cosine", "kernel": "similarity", "k": 10}

    def compute_recall(groups):
        catalog = make_count_catalog(counts, True, groups, hide=1, min_species=2, score="recall")
        objective = Objective(catalog, catalog.task.make_splits().search)
        return objective.evaluate([catalog.spec.make_params(values)])[0].score

    assert compute_recall(groups) < 0.1
    assert compute_recall(None) > 0.9


@parametrize_models
def test_the_fractions_of_an_explanation_sum_to_the_score(model_name):
    train, test = np.split(reference.simulate_counts(np.random.default_rng(4), 50, 20), [40])
    catalog, queries = make_count_catalog(train, True), Queries(csr_array(test), np.full(10, -1))
    values = {"model": model_name, "transform": "log", "metric": "cosine", "kernel": "similarity"}
    model = catalog.fit(catalog.spec.make_params(values | {"k": 8, "power": 2, "idf": 0.5}))
    items, scores = model.rank_items(queries, 4)
    _, names, counts, distances, fractions = model.explain_items(queries, items, 40)
    assert np.allclose(fractions.sum(axis=2), scores > 0)
    assert (np.diff(fractions) <= 0).all()
    votes = np.log1p(counts) * (1 - distances) ** 2 * (fractions > 0)
    assert np.allclose(votes, fractions * votes.sum(axis=2, keepdims=True), atol=1e-6)
    for query, rank, voter in np.argwhere(fractions > 0):
        name = names[query, rank, voter]
        if model_name == "user_knn":
            expected = train[int(name), items[query, rank]]
        else:
            expected = test[query, int(name.removeprefix("s"))]
        assert counts[query, rank, voter] == expected


def test_trials_of_one_distance_share_a_search_and_keep_their_predictions():
    counts = simulate_counts(np.random.default_rng(5), 200)
    catalog = make_count_catalog(counts, True, hide=0.3, min_species=2)
    split, cache = catalog.task.make_splits().search, MemoryCache()
    space = make_space({"idf": [0.3, 0.8], "power": [1, 3], "k": [2, 30]})
    cached, uncached = Objective(catalog, split, space, cache), Objective(catalog, split)
    cached.prepare()
    for idf, power, k in product(*(space[name].values for name in ("idf", "power", "k"))):
        values = {"metric": "cosine", "kernel": "similarity", "idf": idf, "power": power, "k": k}
        params = catalog.spec.make_params(values)
        assert np.array_equal(predict_ranking(cached, params), predict_ranking(uncached, params))
    assert len(cache._entries) == 2
