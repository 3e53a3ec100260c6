"""The search with location, season and observer in the distance."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.sparse import csr_array

from hpo.neighbors.context import blocks
from hpo.neighbors.context.distance import ContextEncoder, ContextWeights
from hpo.neighbors.context.index import ContextLayout, ContextTree
from hpo.neighbors.distances import METRICS
from hpo.neighbors.queries import NO_GROUP
from hpo.neighbors.sparse_rows import SparseRows
from hpo.neighbors.transforms import transform_sparse_counts
from tests import reference

COUNT_METRICS = [name for name, metric in METRICS.items() if metric.on_counts]


def simulate_context(rng, row_count, spread_degrees, missing_fraction):
    """Return visits to a few sites, so that many locations, days and observers are equal."""
    site_count = 1 + row_count // 6
    sites = rng.normal([40, 179], spread_degrees, (site_count, 2))
    locations = sites[rng.integers(site_count, size=row_count)]
    days = rng.integers(18_000, 19_000, row_count).astype(float)
    observers = rng.integers(400, size=row_count).astype(str)
    locations[rng.random(row_count) < missing_fraction] = np.nan
    days[rng.random(row_count) < missing_fraction] = np.nan
    observers[rng.random(row_count) < missing_fraction] = ""
    return (*locations.T, days, observers)


def split_context(context, train_count):
    """Return the context of the first `train_count` rows, and that of the others."""
    return [array[:train_count] for array in context], [array[train_count:] for array in context]


def compute_half_chords(queries, rows):
    """Return (queries, rows) half chords between locations on a sphere and days on a circle."""
    query_latitude, query_longitude = np.radians(queries[:2])[:, :, None]
    row_latitude, row_longitude = np.radians(rows[:2])
    latitude_term = np.sin((query_latitude - row_latitude) / 2) ** 2
    longitude_term = np.sin((query_longitude - row_longitude) / 2) ** 2
    haversine = latitude_term + np.cos(query_latitude) * np.cos(row_latitude) * longitude_term
    return np.sqrt(haversine), abs(np.sin(np.pi * (queries[2][:, None] - rows[2]) / 365.2425))


def compute_reference_terms(train, queries):
    """Return the documented (3, queries, rows) terms, NaN where the query lacks a component."""
    place_terms, season_terms = (
        np.nan_to_num((query_chords / np.sqrt(np.nanmean(train_chords**2))) ** power, nan=1)
        for query_chords, train_chords, power in zip(
            compute_half_chords(queries, train),
            compute_half_chords(train, train),
            (0.25, 1),
            strict=True,
        )
    )
    terms = np.array([place_terms, season_terms, queries[3][:, None] != train[3]])
    terms[np.array([np.isnan(queries[0]), np.isnan(queries[2]), queries[3] == ""])] = np.nan
    return terms


def create_search(
    train, train_context, queries, query_context, transform="log", metric="manhattan", groups=None
):
    """`groups` is the training rows' and the queries' groups. By default no row is excluded."""

    def to_cells(counts):
        matrix = csr_array(counts)
        return SparseRows.from_csr(matrix, transform_sparse_counts(transform, matrix))

    row_groups, query_groups = groups or (np.arange(len(train)), [NO_GROUP] * len(queries))
    tree = ContextTree(train_context)
    layout = ContextLayout(tree, train, to_cells)
    encoded_context = tree.encode_queries(query_context, len(queries))
    return layout.bind_queries(metric, row_groups, to_cells(queries), query_groups, encoded_context)


@pytest.mark.parametrize("metric", COUNT_METRICS)
@pytest.mark.parametrize("seed", range(6))
def test_neighbors_match_reference_with_and_without_lower_bounds(seed, metric, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(blocks, "_MAX_BLOCKS", 7 if seed % 3 == 0 else 1024)
    row_count = [700, 40, 300][seed % 3]
    transform = ["none", "log", "sqrt", "binary", "minmax"][seed % 5]
    counts = reference.simulate_counts(rng, row_count + 30, 12, max_count=[3, 2000][seed % 2])
    context = simulate_context(
        rng,
        row_count + 30,
        spread_degrees=[5, 0.002][seed // 3],
        missing_fraction=0.3 if seed % 4 > 1 else 0,
    )
    train_context, query_context = split_context(context, row_count)
    train, queries = counts[:row_count], counts[row_count:]
    row_groups = rng.integers(9, size=row_count).astype(float)
    row_groups[:5] = np.nan
    query_groups = rng.integers(-1, 9, 30)
    search = create_search(
        train, train_context, queries, query_context, transform, metric, (row_groups, query_groups)
    )
    lower_bounds = search.compute_lower_bounds(0, 1)
    terms = compute_reference_terms(train_context, query_context)
    transformed = reference.transform_counts(transform, train)
    unit = reference.compute_distances(metric, transformed.mean(axis=0), transformed, 1).mean()

    for soft_zero, k in zip([0, 1, *rng.random(3)], [1, 40, 7, 20, 3], strict=True):
        weights = 10 ** rng.uniform(-3, 1, 3) * (rng.random(3) < 0.8)
        params = SimpleNamespace(transform=transform, metric=metric, soft_zero=soft_zero)
        item_distances = np.array(list(reference.iter_query_distances(train, queries, params)))
        scaled_terms = np.where(np.isnan(terms), 2 * item_distances, unit * terms)
        expected = item_distances + np.tensordot(weights, scaled_terms, 1)
        expected[np.isnan(row_groups) | (row_groups == query_groups[:, None])] = np.inf
        item_weights = 1 + 2 * weights @ np.isnan(terms[:, :, 0])
        expected -= (expected.min(axis=1) * (1 - 1 / item_weights))[:, None]

        neighbors, bounded_neighbors = (
            search.find_neighbors(k, soft_zero, ContextWeights(*weights), bounds, rank=True)
            for bounds in (None, lower_bounds)
        )
        np.testing.assert_array_equal(bounded_neighbors.rows, neighbors.rows)
        np.testing.assert_array_equal(bounded_neighbors.distances, neighbors.distances)
        np.testing.assert_allclose(neighbors.distances, np.sort(expected)[:, :k], 1e-6, 1e-10)
        is_valid = np.isfinite(neighbors.distances)
        expected_at_rows = np.take_along_axis(expected, neighbors.rows, 1)[is_valid]
        np.testing.assert_allclose(neighbors.distances[is_valid], expected_at_rows, 1e-6, 1e-10)
        for rows, mask in zip(neighbors.rows, is_valid, strict=True):
            assert len(set(rows[mask])) == mask.sum()


def test_ties_across_blocks_go_to_the_earlier_row():
    days = np.append(np.where(np.arange(200) % 2, 103.0, 97.0), 100.0)
    context = (np.full(201, np.nan), np.full(201, np.nan), days, np.full(201, ""))
    train_context, query_context = split_context(context, 200)
    search = create_search(np.ones((200, 2)), train_context, np.ones((1, 2)), query_context)
    lower_bounds = search.compute_lower_bounds(0, 1)
    neighbors = search.find_neighbors(9, 0.5, ContextWeights(0, 1, 0), lower_bounds, rank=True)
    assert neighbors.rows.tolist() == [list(range(9))]


def test_december_is_near_january_in_any_year():
    days = np.array(["2020-03-01", "2015-12-30", "2020-01-20", "2020-01-02"], "datetime64[D]")
    context = (np.zeros(4), np.zeros(4), days.astype(float), np.full(4, ""))
    train_context, query_context = split_context(context, 3)
    search = create_search(np.ones((3, 1)), train_context, np.ones((1, 1)), query_context)
    neighbors = search.find_neighbors(3, 1, ContextWeights(1, 1, 1), rank=True)
    assert neighbors.rows.tolist() == [[1, 2, 0]]


def test_constant_or_missing_component_is_not_listed_as_varying():
    varying = np.array([1, 2, np.nan])
    missing = np.full(3, np.nan)
    encoder = ContextEncoder((varying, np.ones(3), missing, np.array(["a", "", "a"])))
    assert encoder.varying_components == ["place"]
    encoder = ContextEncoder((missing, missing, varying, np.array(["a", "", "b"])))
    assert encoder.varying_components == ["season", "observer"]


def test_metric_without_context_formula_is_rejected():
    context = (np.zeros(1), np.zeros(1), np.zeros(1), np.full(1, ""))
    with pytest.raises(NotImplementedError, match="'haversine'"):
        create_search(np.ones((1, 1)), context, np.ones((1, 1)), context, metric="haversine")
