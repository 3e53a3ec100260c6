"""The components of the checklist stack, each on its own."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, softmax

from hpo.ensemble.checklists.clusters import (
    TUNING_TRIALS,
    ClusterParams,
    fit_clusters,
    iter_tuning_trials,
)
from hpo.ensemble.checklists.combiner import Combiner
from hpo.ensemble.checklists.denoiser import Denoiser
from hpo.ensemble.checklists.features import Features
from hpo.ensemble.checklists.neighbor_pool import NeighborPool, select_extra_neighbors
from hpo.ensemble.checklists.overlaps import compute_overlaps
from hpo.ensemble.mlp import MLP
from hpo.errors import HpoError
from hpo.neighbors.queries import NO_GROUP, Queries
from tests.ensemble.factories import StackFixture, take_ungrouped
from tests.factories import make_catalog, make_checklists

# Two habitats with no species in common, and a query from each that lacks one species.
HABITAT_COUNTS = np.kron(np.eye(2), np.full((100, 4), 3)).astype(np.float32)
QUERY_COUNTS = np.array([[3, 3, 0, 3, 0, 0, 0, 0], [0, 0, 0, 0, 3, 0, 3, 3]], np.float32)
MISSING_SPECIES = [2, 5]


def test_clusters_separate_the_habitats():
    model = fit_clusters(HABITAT_COUNTS, ClusterParams("log", 2, 10, 0.5), seed=0)
    unseen_scores = np.where(QUERY_COUNTS == 0, model.predict_scores(QUERY_COUNTS), -1)
    assert unseen_scores.argmax(axis=1).tolist() == MISSING_SPECIES


def test_cluster_tuning_is_seeded_and_varies_every_parameter():
    def run_tuning(seed):
        return list(iter_tuning_trials(HABITAT_COUNTS, lambda model: len(model.centroids), seed))

    trials = run_tuning(0)
    assert len(trials) == TUNING_TRIALS
    assert all(loss == params.clusters for loss, params in trials)
    values_by_parameter = zip(*(params for _, params in trials), strict=True)
    assert all(len(set(values)) > 2 for values in values_by_parameter)
    assert run_tuning(0) == trials != run_tuning(1)


def test_denoiser_predicts_a_hidden_species():
    rng = np.random.default_rng(0)
    splitter = make_catalog(make_checklists(HABITAT_COUNTS), hide=1).task.splitter
    denoiser = Denoiser.create_untrained(8, rng)
    list(denoiser.train_epochs(splitter, np.arange(200), rng))
    assert (denoiser.predict_scores(QUERY_COUNTS)[[0, 1], MISSING_SPECIES] > 0.9).all()


def simulate_combiner(rng, species_count=0):
    features = Features(
        shortlist=np.array([rng.permutation(7)[:4] for _ in range(6)]),
        is_unseen=np.tile([True, True, True, False], (6, 1)),
        species=rng.normal(1, 2, (6, 4, 3)).astype(np.float32),
        neighbors=rng.normal(1, 2, (6, 2, 21)).astype(np.float32),
        log_counts=rng.poisson(1, (6, 4, 21)).astype(np.float32),
    )
    combiner = Combiner.create_untrained(features, np.arange(6), rng, species_count)
    for network in combiner[:2]:
        network.weights += rng.normal(0, 0.05, network.weights.shape)  # so that no bias is 0
    return combiner, features


def compute_reference_probabilities(combiner, features):
    attention, output, (neighbor_means, neighbor_scales), (means, scales) = combiner
    neighbors = (features.neighbors.mT - neighbor_means) / neighbor_scales
    weights = softmax(attention.run_forward(neighbors)[-1], axis=1)
    votes = np.sign(features.log_counts) @ weights + 0.02
    inputs = [2 * votes - 0.7, np.log(votes) + 1.5, features.log_counts @ weights - 0.4]
    inputs += [(features.species - means) / scales, np.eye(7)[features.shortlist]]
    inputs = np.concatenate(inputs, axis=2)[..., : output.layer_sizes[0]]
    return expit(output.run_forward(inputs)[-1][..., 0] - 1.5)


@pytest.mark.parametrize("species_count", [0, 7])
def test_combiner_matches_reference_and_its_finite_differences(species_count):
    rng = np.random.default_rng(0)
    combiner, features = simulate_combiner(rng, species_count)
    hidden, batch = features.shortlist[:, :1], np.array([4, 0, 3])
    networks = [MLP(network.layer_sizes, network.weights.astype(float)) for network in combiner[:2]]
    reference = Combiner(*networks, *combiner[2:])
    expected = compute_reference_probabilities(reference, features)
    np.testing.assert_allclose(combiner.predict_probabilities(features), expected, rtol=1e-5)

    def compute_loss():
        probabilities = compute_reference_probabilities(reference, features)
        likelihoods = np.where(features.shortlist == hidden, probabilities, 1 - probabilities)
        return -np.log(likelihoods[batch][features.is_unseen[batch]]).sum() / len(batch)

    gradients = [np.ones_like(network.weights) for network in combiner[:2]]
    combiner.make_pass(features).compute_gradients(batch, hidden, *gradients)
    for network, gradient in zip(networks, gradients, strict=True):
        step = rng.normal(0, 1e-8, gradient.shape)
        previous_loss = compute_loss()
        network.weights += step
        assert compute_loss() - previous_loss == pytest.approx(gradient @ step, rel=1e-4, abs=0)


def test_combiner_rejects_features_of_another_shape():
    combiner, features = simulate_combiner(np.random.default_rng(0))
    with pytest.raises(HpoError, match="does not match its 4 neighbor features"):
        combiner.predict_probabilities(features._replace(neighbors=features.log_counts))


@pytest.mark.parametrize("k", [1, 3, 27])
def test_overlaps_match_reference(k):
    rng = np.random.default_rng(k)
    counts = rng.poisson(np.geomspace(0.01, 3, 19), (45, 19))
    counts[0] = 0
    query_logs, pool_logs = np.split(np.log1p(counts, dtype=np.float32), [5])
    scores = rng.uniform(0, 0.3, query_logs.shape).astype(np.float32)
    rows = rng.integers(len(pool_logs), size=(5, k))
    overlaps = compute_overlaps(query_logs, scores, pool_logs, rows)

    for query, likely, logs, actual in zip(
        query_logs, np.minimum(5 * scores, 1), pool_logs[rows].astype(float), overlaps, strict=True
    ):
        seen, unseen, presence = query > 0, query == 0, np.sign(logs)
        centered = logs - logs.mean(axis=0)
        norms = (centered**2).sum(axis=1)
        similarities = 2 * centered @ centered.T / (norms[:, None] + norms + 1e-6)
        weights = np.exp((similarities - 0.6) / 0.12)
        np.fill_diagonal(weights, 1)
        totals = weights.sum(axis=1, keepdims=True)
        smoothed, residuals = weights @ presence / totals, weights @ logs / totals - query
        sums = [
            (presence, seen, query, unseen, likely),
            (logs, seen, query, unseen, likely),
            (logs**2, seen, unseen),
            (np.minimum(logs, query), seen),
            (residuals, seen, unseen),
            (np.abs(residuals), seen),
            (residuals**2, seen),
            (smoothed, unseen),
            (smoothed**2, unseen),
            (np.log(smoothed + 0.03), seen, query),
        ]
        expected = [terms @ factor for terms, *factors in sums for factor in factors]
        expected += [np.log(totals[:, 0]), similarities[:5].mean(axis=0), similarities.mean(axis=0)]
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def test_pool_includes_test_checklists_except_copies_of_the_query():
    fixture = StackFixture.from_simulation(row_count=30)
    extra = fixture.test.take(np.tile(np.arange(len(fixture.test)), 2))
    pool = NeighborPool(fixture.task.train, fixture.task.groups, extra, 48)
    neighbors = pool.find_neighbors(Queries(extra.values[:1], np.array([NO_GROUP])))
    assert set(neighbors.rows[0]) == set(range(50)) - {30, 40}


def test_pool_excludes_test_checklists_that_could_leak_targets():
    fixture = StackFixture.from_simulation(row_count=30)
    train = fixture.task.train
    test = take_ungrouped(train, [0, 1, 2])
    test.values[1, test.values[1].argmax()] = 0  # training row 1, with a species hidden
    test.values[2] += 1  # a different checklist with the id of training row 2
    np.testing.assert_array_equal(select_extra_neighbors(train, test).values, test.values[2:])
    grouped = replace(train, groups=fixture.task.groups)
    assert not len(select_extra_neighbors(grouped, fixture.test))
