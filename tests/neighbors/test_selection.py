"""The selection of each query's k lowest candidate lines."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hpo.neighbors.results import Candidates
from hpo.neighbors.selection.keys import DISTANCE_TOLERANCE


@given(
    seed=st.integers(0, 10**6),
    line_count=st.sampled_from([1, 31, 32, 33, 400]),
    key_spacing=st.sampled_from([4 * DISTANCE_TOLERANCE, 1 << 31, 1 << 40]),
    level_count=st.sampled_from([1, 5, 1000]),
)
def test_close_values_keep_their_order_and_ties_go_to_the_lowest_row(
    seed, line_count, key_spacing, level_count
):
    """The values straddle 1.0, so even tied values can have different coarse keys."""
    rng = np.random.default_rng(seed)
    levels = rng.integers(level_count, size=line_count)
    k = int(rng.integers(1, line_count + 1))
    noise = rng.integers(-99, 99, line_count)
    keys = np.float64(1).view(np.int64) + (levels - level_count // 2) * key_spacing + noise
    rows = rng.permutation(line_count).astype(np.int32)
    sizes = np.array([[line_count]])
    candidates = Candidates(keys.view(float), np.zeros(line_count), rows, sizes, np.array([k]))
    selected_rows, _ = candidates.select_nearest(0.5, k)
    assert set(selected_rows[0]) == set(rows[np.lexsort((rows, levels))[:k]])


@given(
    seed=st.integers(0, 10**6),
    query_count=st.sampled_from([1, 8, 9, 30]),
    k=st.sampled_from([1, 7, 64, 300]),
    scale=st.sampled_from([0, 1e-300, 1, 1e290]),
    outlier_factor=st.sampled_from([0.0, 1e-6, 1e6]),
)
def test_batch_can_mix_line_counts_and_value_ranges(seed, query_count, k, scale, outlier_factor):
    rng = np.random.default_rng(seed)
    counts = rng.choice([0, 1, k, k + 1, 32, 3 * k], query_count)
    sizes = np.stack([counts + rng.integers(3, size=query_count), counts], axis=1)
    line_count = sizes[:, 0].sum()
    intercepts, slopes = rng.integers(40, size=(2, line_count)) * float(scale)
    intercepts[rng.random(line_count) < 0.1] *= outlier_factor
    slopes[intercepts < scale] = 0
    rows = rng.permutation(line_count).astype(np.int32)
    candidates = Candidates(intercepts, slopes, rows, sizes, np.array([k + 1, k]))
    selected_rows, selected_values = candidates.select_nearest(0.5, k)
    for query, start in enumerate(np.cumsum(sizes[:, 0]) - sizes[:, 0]):
        lines = slice(start, start + counts[query])
        values = intercepts[lines] + 0.5 * slopes[lines]
        rounded = np.array([float(f"{value:.12g}") for value in values])
        expected = np.sort(np.lexsort((rows[lines], rounded))[:k])
        padding_count = k - len(expected)
        assert selected_rows[query].tolist() == [*rows[lines][expected], *[0] * padding_count]
        assert selected_values[query].tolist() == [*values[expected], *[np.inf] * padding_count]
