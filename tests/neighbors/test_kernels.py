import numpy as np
import pytest

from hpo.neighbors.kernels import compute_weights


@pytest.mark.parametrize(
    "distances, kernel, width, cutoff, proportions, fallback_count",
    [
        ([2, 1, 9], "uniform", 0, None, [1, 1, 1], 0),
        ([2, 1, 9], "uniform", 0, 2, [1, 1, 0], 0),
        ([2, 1, 9], "uniform", 0, 0.5, [1, 1, 1], 1),
        ([2, 1, 3], "exponential", 2, None, np.exp([-1, -0.5, -1.5]), 0),
        ([2000, 1000, 1000], "exponential", 1e-300, None, [0, 1, 1], 0),
        ([2, 1, 9], "triangular", 4, None, [2, 3, 0], 0),
        ([4, 5, 9], "triangular", 4, None, [1, 1, 1], 1),
        ([0.3 - 1e-16, 5, np.inf], "triangular", 0.3, None, [1, 1, 0], 1),
        ([2, 1, 4], "inverse", 2, None, [4, 16, 1], 0),
        ([0, 1, 0], "inverse", 2, None, [1, 0, 1], 0),
        ([2e-200, 1e-200, 1], "inverse", 3, None, [1, 8, 0], 0),
        ([2, 1, np.inf], "inverse", 0, None, [1, 1, 0], 0),
    ],
)
def test_weights_have_the_expected_proportions(
    distances, kernel, width, cutoff, proportions, fallback_count
):
    weights = compute_weights(np.array([distances], float), kernel, width, cutoff)
    expected = np.divide(proportions, sum(proportions))
    np.testing.assert_allclose(weights.values[0] / weights.values.sum(), expected)
    assert weights.fallback_count == fallback_count
