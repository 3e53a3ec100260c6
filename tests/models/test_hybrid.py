"""The hybrid's scores against a dense reference that is written from the documented formulas."""

import pickle

import numpy as np
import pytest
from scipy.sparse import csr_array

from hpo.config.study import Validation
from hpo.data.dataset import DataKind, Dataset
from hpo.data.events import Events
from hpo.models.catalog import ModelCatalog
from hpo.models.hybrid import model as hybrid_model
from hpo.models.hybrid.low_rank import compute_singular_vectors
from hpo.models.objective import Objective
from hpo.models.parameters import COSINE_KNN
from hpo.models.screening import CandidateScreen
from hpo.scoring.base import PredictionType
from hpo.tasks.registry import restore_task

USER_COUNT, ITEM_COUNT, SHORTLIST_SIZE = 40, 30, 8
TRANSFORMS = {"none": np.asarray, "log": np.log1p, "sqrt": np.sqrt}


def simulate_records(rng):
    """Return (records,) users, items, counts and times. Users have baskets, and repeat items."""
    users = np.repeat(np.arange(USER_COUNT), rng.integers(6, 16, USER_COUNT))
    items = rng.integers(0, ITEM_COUNT, len(users))
    counts = rng.uniform(0.5, 3, len(users)).astype(np.float32)
    return users, items, counts, rng.integers(0, 8, len(users)) * 7.0


def make_catalog(records, *, repeats, sparse=True):
    events = Events.from_records(*records, USER_COUNT)
    counts = events.sum_counts(ITEM_COUNT)
    train = Dataset(
        np.arange(USER_COUNT).astype(str),
        tuple(map(str, range(ITEM_COUNT))),
        counts if sparse else counts.toarray(),
        kind=DataKind.INTERACTIONS,
        events=events,
    )
    validation = Validation(
        scheme="time", hide=1, top=5, min_species=1, repeats=repeats, score="ndcg"
    )
    return ModelCatalog(restore_task("recommend", train, validation, np.arange(USER_COUNT)))


def sample_values(rng, model, repeats):
    return COSINE_KNN | {
        "model": model,
        "transform": str(rng.choice(list(TRANSFORMS))),
        "idf": rng.uniform(0, 1),
        "power": rng.uniform(0.5, 3),
        "voter_discount": rng.uniform(-0.5, 0.5),
        "popularity_discount": rng.uniform(-0.5, 0.5),
        "k": int(rng.integers(3, 15)),
        "half_life": rng.uniform(5, 60),
        "position_decay": rng.uniform(0, 1),
        "repeat_weight": rng.uniform(0.1, 2) * repeats,
        "item_fraction": rng.uniform(0.1, 0.9),
        "low_rank_weight": rng.uniform(0.1, 1),
        "rank": 100,
    }


def decay_counts(records, half_life, position_decay):
    users, items, counts, times = records
    matrix = np.zeros((USER_COUNT, ITEM_COUNT))
    for user, item, count, time in zip(users, items, counts, times, strict=True):
        user_times = np.unique(times[users == user])
        recency = 0.5 ** ((user_times.max() - time) / half_life)
        matrix[user, item] += count * recency * (1.0 + (user_times > time).sum()) ** -position_decay
    return matrix


def compute_neighbor_weights(queries, rows, weights, k, power):
    """Return cosine^power to each query's `k` nearest rows, other than the row at its own index."""
    norms = np.outer(np.sqrt(queries**2 @ weights), np.sqrt(rows**2 @ weights))
    cosines = (queries * weights) @ rows.T / norms
    np.fill_diagonal(cosines, 0)
    threshold = np.sort(cosines, axis=1)[:, -min(k, len(rows)), None]
    return np.where(cosines >= threshold, cosines, 0) ** power


def compute_reference_scores(records, values, repeats):
    transform, k, power = TRANSFORMS[values["transform"]], values["k"], values["power"]
    counts = decay_counts(records, np.inf, 0)
    rows = transform(decay_counts(records, values["half_life"], 0))
    queries = transform(decay_counts(records, values["half_life"], values["position_decay"]))
    binary = (counts > 0).astype(float)
    lengths, frequency = binary.sum(axis=1), binary.sum(axis=0)
    is_candidate = repeats | (counts == 0)

    def normalize(scores):
        scores = scores * is_candidate
        return scores / np.maximum(np.linalg.norm(scores, axis=1, keepdims=True), 1e-300)

    discounts = frequency ** -values["popularity_discount"]
    neighbors = compute_neighbor_weights(queries, rows, frequency ** -values["idf"], k, power)
    user_term = normalize(neighbors * lengths ** -values["voter_discount"] @ rows * discounts)
    history_term = values["repeat_weight"] * normalize(queries)
    if values["model"] == "user_knn":
        return user_term + history_term
    if values["model"] == "item_knn":
        columns = transform(counts).T
        similar = compute_neighbor_weights(columns, columns, lengths ** -values["idf"], k, power)
        voters = queries * frequency ** -values["voter_discount"]
        return normalize(voters @ similar * discounts) + history_term

    similar = compute_neighbor_weights(binary.T, binary.T, lengths**-0.5, 200, 1)
    fraction = values["item_fraction"]
    scores = (1 - fraction) * user_term + fraction * normalize(queries @ similar) + history_term
    vectors = np.linalg.svd(binary / np.sqrt(np.outer(lengths, frequency)))[2][: values["rank"]].T
    projected = queries / np.sqrt(frequency) @ vectors @ vectors.T * np.sqrt(frequency)
    in_shortlist = scores >= np.sort(scores, axis=1)[:, -SHORTLIST_SIZE, None]
    gains = np.maximum(projected, 0) * in_shortlist
    gains /= np.maximum(gains.sum(axis=1, keepdims=True), 1e-300)
    shortlist_sums = (scores * in_shortlist).sum(axis=1, keepdims=True)
    return scores + values["low_rank_weight"] * shortlist_sums * gains


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("model", ["user_knn", "item_knn", "hybrid_knn"])
def test_scores_and_rankings_equal_the_dense_reference(model, repeats, seed, monkeypatch):
    monkeypatch.setattr(hybrid_model, "SHORTLIST_SIZE", SHORTLIST_SIZE)
    # Subspace iteration is approximate. Enough of it, on enough vectors, gives the exact ones.
    monkeypatch.setattr("hpo.models.hybrid.low_rank._OVERSAMPLING", 8)
    rng = np.random.default_rng(seed)
    records, values = simulate_records(rng), sample_values(rng, model, repeats) | {"rank": 4}
    catalog = make_catalog(records, repeats=repeats, sparse=seed % 2 == 0)
    fitted = catalog.fit(catalog.spec.make_params(values))
    queries = catalog.task.make_queries(catalog.task.train)
    expected = compute_reference_scores(records, values, repeats)

    scores = fitted.predict_queries(queries, PredictionType.SCORES).values
    np.testing.assert_allclose(scores, expected, atol=2e-4)
    allowed = rng.random(ITEM_COUNT) < 0.8
    for top, mask in ((3, None), (12, None), (3, allowed)):
        items, top_scores = fitted.rank_items(queries, top, mask)
        candidates = expected if mask is None else expected * mask
        np.testing.assert_allclose(top_scores, -np.sort(-candidates)[:, :top], atol=2e-4)
        np.testing.assert_allclose(top_scores, np.take_along_axis(scores, items, 1), atol=1e-9)


def test_subspace_iteration_finds_the_leading_singular_vectors():
    rng = np.random.default_rng(0)
    clusters = np.kron(np.eye(7), np.ones((30, 20)))
    matrix = (rng.random(clusters.shape) < 0.02 + 0.6 * clusters).astype(np.float32)
    actual = compute_singular_vectors(csr_array(matrix), 7)
    expected = np.linalg.svd(matrix)[2][:7].T
    np.testing.assert_allclose(actual @ actual.T, expected @ expected.T, atol=1e-3)


@pytest.mark.parametrize("model", ["user_knn", "item_knn", "hybrid_knn"])
def test_changing_the_held_out_items_changes_no_validation_prediction(model):
    rng = np.random.default_rng(5)
    users, items, counts, times = simulate_records(rng)
    is_latest = times == np.array([times[users == user].max() for user in users])
    values = sample_values(rng, model, True) | {"rank": 4}
    predictions = []
    for variant in (items, np.where(is_latest, rng.permutation(items), items)):
        catalog = make_catalog((users, variant, counts, times), repeats=True)
        catalog.fit(catalog.spec.make_params(values))  # its learned arrays have the held-out items
        objective = Objective(catalog, catalog.task.make_splits().search)
        predictions.append(objective.predict(catalog.spec.make_params(values)).values)
    assert len(predictions[0]) == USER_COUNT
    assert np.array_equal(*predictions)


def test_a_subsample_predicts_like_the_whole_split_and_the_screen_selects_by_it():
    rng = np.random.default_rng(6)
    users, _, counts, times = simulate_records(rng)
    items = (users + rng.integers(0, 3, len(users))) % ITEM_COUNT
    catalog = make_catalog((users, items, counts, times), repeats=True)
    objective = Objective(catalog, catalog.task.make_splits().search)
    params = catalog.spec.make_params(sample_values(rng, "hybrid_knn", True) | {"rank": 4})
    selection = np.arange(1, USER_COUNT, 3)
    subsample = objective.get_evaluator("hybrid_knn").make_subsample(selection)
    actual = subsample.predict_uncached(params, PredictionType.RANKING).values
    assert np.array_equal(actual, objective.predict(params).values[selection])

    # These users only repeat their own items.
    good, poor = (params.replace(repeat_weight=weight, item_fraction=1) for weight in (50, 0))
    assert CandidateScreen(objective).select_best([poor, good, poor]) == 1


def test_a_fitted_hybrid_can_be_pickled():
    rng = np.random.default_rng(7)
    catalog = make_catalog(simulate_records(rng), repeats=False)
    fitted = catalog.fit(catalog.spec.make_params(sample_values(rng, "hybrid_knn", False)))
    queries = catalog.task.make_queries(catalog.task.train)
    expected = fitted.rank_items(queries, 5)
    assert np.array_equal(pickle.loads(pickle.dumps(fitted)).rank_items(queries, 5), expected)


def test_learned_projection_is_replaced_for_another_rank():
    rng = np.random.default_rng(8)
    records, values = simulate_records(rng), sample_values(rng, "hybrid_knn", False)
    used, fresh = (make_catalog(records, repeats=False) for _ in range(2))
    used.fit(used.spec.make_params(values | {"rank": 2}))
    reloaded = ModelCatalog(used.task, used.learned)
    params = used.spec.make_params(values | {"rank": 5})
    queries = used.task.make_queries(used.task.train)
    expected = fresh.fit(params).rank_items(queries, 5)
    assert np.array_equal(reloaded.fit(params).rank_items(queries, 5), expected)
