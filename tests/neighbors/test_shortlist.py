"""The float32 and uint8 filters must not change the rows or the distances of the float64 scan."""

import numpy as np
import pytest

from hpo.data.simulated.checklists import simulate_competition
from hpo.neighbors.brute import byte_filter
from hpo.neighbors.brute import index as brute_index
from hpo.neighbors.brute.byte_filter import ByteFilter
from hpo.neighbors.brute.index import BruteForceIndex, create_count_index
from hpo.neighbors.brute.lines import CountRows, Unfiltered
from hpo.neighbors.brute.shortlist import Shortlist
from hpo.neighbors.distances import METRICS
from hpo.neighbors.queries import NO_GROUP, Queries
from hpo.neighbors.results import Neighbors, sort_neighbors
from hpo.neighbors.transforms import get_count_transform

METRIC_NAMES = ["manhattan", "euclidean", "cosine", "bray_curtis"]
ITEM_COUNT = 23


def simulate_counts(rng, scenario, row_count):
    shape = (row_count, ITEM_COUNT)
    is_present = rng.random(shape) < rng.uniform(0, 0.5, (row_count, 1))
    if scenario == "near ties":  # the rows differ by less than the precision of a float32 sum
        template = np.arange(1, ITEM_COUNT + 1) * 1000.0
        return (template + rng.integers(0, 4, shape) / 256).astype(np.float32)
    counts = {
        "counts": np.ceil(rng.lognormal(1, 1.5, shape)),
        "ties": np.ones(shape) * (np.arange(ITEM_COUNT) < 3),
        "rare": np.ceil(rng.lognormal(1, 1, shape)) * (rng.random(shape) < 0.05),
        "spread": 10 ** rng.uniform(-6.5, 6.5, shape),
        "extreme": 10 ** rng.uniform(-30, 30, shape),
    }[scenario]
    return (is_present * counts).astype(np.float32)


@pytest.mark.parametrize("metric", METRIC_NAMES)
@pytest.mark.parametrize("scenario", ["counts", "near ties", "ties", "rare", "spread", "extreme"])
def test_search_matches_scan_bit_for_bit(scenario, metric):
    rng = np.random.default_rng([len(scenario), len(metric)])
    train = simulate_counts(rng, scenario, 1500)
    groups = rng.integers(0, 9, 1500)
    queries = Queries(simulate_counts(rng, scenario, 60), rng.integers(-1, 9, 60))
    for name, soft_zero, k in [("none", 0.0, 1), ("none", 0.3, 20), ("minmax", 1.0, 70)]:
        index = create_count_index(train, groups, get_count_transform(name), METRICS[metric], k)
        candidates = index.find_candidates(queries, k, soft_zero, soft_zero)
        rows, values = sort_neighbors(*candidates.select_nearest(soft_zero, k))
        expected = Neighbors.from_line_values(METRICS[metric], rows, values)
        actual = index.search(queries, k, soft_zero, rank=True)
        np.testing.assert_array_equal(actual.rows, expected.rows)
        np.testing.assert_array_equal(actual.distances, expected.distances)


@pytest.mark.parametrize("metric", METRIC_NAMES)
def test_shortlists_of_typical_counts_are_barely_longer_than_k(metric):
    rng = np.random.default_rng(0)
    transform = get_count_transform("log")
    code = METRICS[metric].code
    train, queries = (
        CountRows.from_counts(simulate_counts(rng, "counts", len(groups)), groups, transform, code)
        for groups in (np.arange(1500), np.full(100, NO_GROUP))
    )
    _, counts = Shortlist(train).list_rows(queries, 20, 0.3)
    sizes = counts[queries.cells.sizes > 2]
    assert sizes.min() >= 20
    assert sizes.mean() < 23


@pytest.mark.parametrize("metric", METRIC_NAMES)
@pytest.mark.parametrize("scenario", ["counts", "near ties", "ties", "rare", "spread", "extreme"])
def test_byte_filter_matches_scan_bit_for_bit(scenario, metric, monkeypatch):
    monkeypatch.setattr(brute_index, "_MIN_BYTE_FILTER_ROWS", 0)
    monkeypatch.setattr(brute_index, "_MIN_BYTE_FILTER_ROWS_PER_NEIGHBOR", 0)
    monkeypatch.setattr(byte_filter, "_BATCH_SIZE", 16)
    monkeypatch.setattr(byte_filter, "_MAX_FAILING_FRACTION", 1)
    rng = np.random.default_rng([len(scenario), len(metric)])
    train = simulate_counts(rng, scenario, 9000)
    groups = rng.integers(0, 9, 9000)
    values = np.concatenate([simulate_counts(rng, scenario, 30), train[:10]])
    queries = Queries(values, rng.integers(-1, 9, 40))
    cases = [
        ("none", 0.0, 1),
        ("log", 0.3, 8),
        ("binary", 0.4, 8),
        ("binary", 0.0, 3),
        ("minmax", 1.0, 5),
    ]
    for name, soft_zero, k in cases:
        index = create_count_index(train, groups, get_count_transform(name), METRICS[metric], k)
        expected = BruteForceIndex.find_nearest(index, queries, k, soft_zero)
        np.testing.assert_array_equal(index.find_nearest(queries, k, soft_zero), expected)


@pytest.mark.parametrize(
    ("name", "metric"), [("log", "bray_curtis"), ("sqrt", "manhattan"), ("binary", "cosine")]
)
def test_byte_filter_resolves_most_queries_of_simulated_checklists(name, metric):
    competition = simulate_competition(train=70_000, test=100)
    transform, code = get_count_transform(name), METRICS[metric].code
    train = CountRows.from_counts(competition.train.values, np.arange(70_000), transform, code)
    queries = CountRows.from_counts(
        competition.test.values, np.full(100, NO_GROUP), transform, code
    )
    rows, values = ByteFilter(train).find_nearest(queries, 10, 0.3)
    is_resolved = np.isfinite(values[:, 0])
    assert is_resolved.mean() > 0.8
    expected_rows, expected_values = Shortlist(train).find_nearest(queries, 10, 0.3)
    np.testing.assert_array_equal(rows[is_resolved], expected_rows[is_resolved])
    np.testing.assert_array_equal(values[is_resolved], expected_values[is_resolved])


@pytest.mark.parametrize("metric", METRIC_NAMES)
@pytest.mark.parametrize("scenario", ["near ties", "ties", "rare", "extreme"])
@pytest.mark.parametrize("group_count", [1, 9])
def test_unfiltered_lines_match_scan_for_the_first_queries(scenario, metric, group_count):
    rng = np.random.default_rng(0)
    transform, code = get_count_transform("none"), METRICS[metric].code
    train, groups = simulate_counts(rng, scenario, 1500), rng.integers(group_count, size=1500)
    queries = Queries(simulate_counts(rng, scenario, 20), rng.integers(-1, group_count, 20))
    index = BruteForceIndex(train, groups, transform, METRICS[metric], sparse=True)
    unfiltered = Unfiltered(CountRows.from_counts(train, groups, transform, code))
    query_rows = CountRows.from_counts(queries.values, queries.groups, transform, code)
    expected = index.find_nearest(queries, 7, 0.3)
    np.testing.assert_array_equal(unfiltered.find_nearest(query_rows, 7, 0.3), expected)
    assert np.isinf(unfiltered.find_nearest(query_rows, 7, 0.3)[1]).all()


def test_byte_filter_rejects_count_queries_under_a_metric_of_power_2():
    counts = simulate_counts(np.random.default_rng(0), "counts", 9000)
    transform, code = get_count_transform("none"), METRICS["euclidean"].code
    train = CountRows.from_counts(np.sign(counts), np.arange(9000), transform, code)
    queries = CountRows.from_counts(counts[:20], np.full(20, NO_GROUP), transform, code)
    assert np.isinf(ByteFilter(train).find_nearest(queries, 3, 0.3)[1]).all()
