"""The float64 scan and its cached candidates."""

from fractions import Fraction
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpo.neighbors.brute.index import BruteForceIndex
from hpo.neighbors.distances import METRICS
from hpo.neighbors.queries import NO_GROUP, Queries
from hpo.neighbors.results import sort_neighbors
from hpo.neighbors.transforms import TRANSFORMS, get_count_transform
from tests import reference

COUNT_TRANSFORMS = [name for name, spec in TRANSFORMS.items() if spec.on_counts]
COUNT_METRICS = [name for name, metric in METRICS.items() if metric.on_counts]
SOFT_ZEROS = st.sampled_from([0.0, 1.0, 0.1, 0.25, 0.5, 1e-9, 1 - 1e-11]) | st.floats(1e-6, 1)


@st.composite
def draw_search_inputs(draw):
    """Draw training counts, queries and k."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    row_count = draw(st.sampled_from([2, 9, 80, 513, 2500]))
    item_count = draw(st.integers(1, 25))
    density = draw(st.sampled_from([0.05, 0.3, 0.8]))
    max_count = draw(st.sampled_from([1, 3, 2000]))
    train = reference.simulate_counts(rng, row_count, item_count, density, max_count)
    new_rows = reference.simulate_counts(rng, 35, item_count, density, max_count)
    queries = Queries(np.vstack([new_rows, train[:2]]), np.full(37, NO_GROUP))
    return train, queries, draw(st.integers(1, min(row_count, 70)))


def create_index(train, transform, metric, groups=None):
    if groups is None:
        groups = np.arange(len(train))
    return BruteForceIndex(
        train, groups, get_count_transform(transform), METRICS[metric], sparse=True
    )


@pytest.mark.parametrize("metric", COUNT_METRICS)
@pytest.mark.parametrize("transform", COUNT_TRANSFORMS)
@settings(max_examples=15)
@given(draw_search_inputs(), SOFT_ZEROS)
def test_neighbors_match_reference_up_to_near_ties(transform, metric, inputs, soft_zero):
    train, queries, k = inputs
    neighbors = create_index(train, transform, metric).search(queries, k, soft_zero, rank=True)
    params = SimpleNamespace(transform=transform, metric=metric, soft_zero=soft_zero)
    reference_distances = reference.iter_query_distances(train, queries.values, params)
    for rows, distances, expected in zip(*neighbors, reference_distances, strict=True):
        assert len(set(rows)) == k
        np.testing.assert_allclose(distances, expected[rows], rtol=1e-8, atol=1e-13)
        np.testing.assert_allclose(distances, np.sort(expected)[:k], rtol=1e-8, atol=1e-13)


@pytest.mark.parametrize("metric", COUNT_METRICS)
@pytest.mark.parametrize("transform", COUNT_TRANSFORMS)
@settings(max_examples=15)
@given(draw_search_inputs(), st.lists(SOFT_ZEROS, min_size=2, max_size=5))
def test_candidates_give_the_neighbors_of_a_direct_search(transform, metric, inputs, soft_zeros):
    train, queries, max_k = inputs
    index = create_index(train, transform, metric)
    candidates = index.find_candidates(queries, max_k, min(soft_zeros), max(soft_zeros))
    for soft_zero, k in product(soft_zeros, {1, max_k // 4 + 1, max_k // 2 or 1, max_k}):
        cached_rows, cached_values = sort_neighbors(*candidates.select_nearest(soft_zero, k))
        direct_rows, direct_values = sort_neighbors(*index.find_nearest(queries, k, soft_zero))
        np.testing.assert_array_equal(np.sort(cached_rows), np.sort(direct_rows))
        np.testing.assert_array_equal(np.sort(cached_values), np.sort(direct_values))


def compute_exact_sort_key(transform, soft_zero, query, row):
    """Return a rational number that increases with the Manhattan distance.

    For the log transform it is exp(distance · soft_zero.denominator).
    """
    pairs = zip(query, row, strict=True)
    if transform == "none":
        return sum(abs(x - y) * (1 if x else soft_zero) for x, y in pairs)
    key = Fraction(1)
    for x, y in pairs:
        exponent = soft_zero.denominator if x else soft_zero.numerator
        key *= Fraction(1 + max(x, y), 1 + min(x, y)) ** exponent
    return key


@pytest.mark.parametrize(
    "soft_zero", [Fraction(tenths, 10) for tenths in (0, 1, 3, 5, 10)], ids=str
)
@pytest.mark.parametrize("transform", ["none", "log"])
def test_mathematical_ties_go_to_the_earlier_row(transform, soft_zero):
    rng = np.random.default_rng(1)
    train = reference.simulate_counts(rng, 700, 7, max_count=5)
    queries = Queries(reference.simulate_counts(rng, 12, 7, max_count=5), np.full(12, NO_GROUP))
    index = create_index(train, transform, "manhattan")
    neighbors = index.search(queries, 40, float(soft_zero), rank=True)
    train_rows = train.astype(int).tolist()
    for query, rows in zip(queries.values.astype(int).tolist(), neighbors.rows, strict=True):
        keys = [compute_exact_sort_key(transform, soft_zero, query, row) for row in train_rows]
        assert rows.tolist() == sorted(range(700), key=keys.__getitem__)[:40]


def test_query_skips_its_group_and_is_padded_if_too_few_rows_remain():
    train = np.ones((6, 2), np.float32)
    index = create_index(train, "none", "cosine", groups=np.array([0, 0, 1, 1, 1, 2]))
    neighbors = index.search(Queries(train[:2], np.array([1, 2])), 5, 1.0, rank=True)
    assert neighbors.rows.tolist() == [[0, 1, 5, 0, 0], [0, 1, 2, 3, 4]]
    assert neighbors.distances.tolist() == [[0, 0, 0, np.inf, np.inf], [0] * 5]


@pytest.mark.parametrize("metric", COUNT_METRICS)
def test_candidate_count_is_bounded_despite_many_ties(metric):
    rng = np.random.default_rng(0)
    train = (rng.random((30_000, 12)) < 0.12).astype(np.float32)
    train[::2] = train[0]
    queries = Queries(np.vstack([train[:99], np.zeros(12)]), np.full(100, NO_GROUP))
    candidates = create_index(train, "binary", metric).find_candidates(queries, 50, 0, 1)
    assert candidates.sizes.max() < 700


def test_result_is_independent_of_thread_count():
    train = reference.simulate_counts(np.random.default_rng(2), 2500, 10)
    index = create_index(train, "log", "cosine")
    queries = Queries(train, np.arange(2500))
    np.testing.assert_array_equal(
        index.search(queries, 9, 0.3), index.search(queries, 9, 0.3, threads=3)
    )
