"""The compiled gradient of the soft vote's error."""

import numpy as np
import pytest

from hpo.models.tabular.weight_learning import tabulate_levels
from hpo.neighbors.voting.gradient import VoteSample, compute_vote_gradient


def compute_loss(queries, voters, weights, power):
    """Return half the summed squared error of the vote."""
    differences = (queries.features[:, None] - voters.features) * weights
    vote_weights = np.exp(-np.linalg.norm(differences, power, axis=2))
    vote_weights[queries.groups[:, None] == voters.groups] = 0
    predictions = vote_weights @ voters.targets / vote_weights.sum(axis=1, keepdims=True)
    return ((predictions - queries.targets) ** 2).sum() / 2


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize(("query_count", "output_count"), [(5, 1), (64, 3), (45, 2)])
@pytest.mark.parametrize(("max_levels", "category_count"), [(0, 0), (3, 1), (9, 2)])
def test_gradient_matches_finite_differences(
    power, query_count, output_count, max_levels, category_count
):
    rng = np.random.default_rng(query_count)
    features = rng.normal(size=(150, 8)).astype(np.float32)
    categories = [np.array([0, 1, 5]), np.array([3, 4])]
    features[:, categories[0]] = np.eye(3)[rng.integers(3, size=150)]
    features[:, categories[1]] = rng.normal(size=(9, 2))[rng.integers(9, size=150)]
    targets, groups = np.sin(features[:, 1 : 1 + output_count]), rng.integers(40, size=150)
    voters = VoteSample(features, np.empty((150, 0)), targets, groups)
    queries = voters.take(np.arange(query_count))
    weights = rng.uniform(0.5, 3, 8).astype(np.float32)
    expected = []
    for step in 1e-5 * np.eye(8):
        upper_loss = compute_loss(queries, voters, weights * np.exp(step), power)
        lower_loss = compute_loss(queries, voters, weights / np.exp(step), power)
        expected.append((upper_loss - lower_loss) / 2e-5)

    order, levels, level_values = tabulate_levels(features, categories, max_levels)
    assert levels.shape == (150, category_count)
    feature_count = 8 - sum(map(len, categories[:category_count]))
    voters = VoteSample(features[:, order[:feature_count]], levels, targets, groups)
    queries = voters.take(np.arange(query_count))
    gradient = compute_vote_gradient(queries, voters, level_values, weights[order], power)
    tolerance = 2e-3 * np.abs(expected).max()
    np.testing.assert_allclose(gradient, np.take(expected, order), atol=tolerance)
