"""Buffered validation: each query lies as far from its training rows as new locations do."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hpo.config.study import Validation
from hpo.data.train_test import TrainTestData
from hpo.errors import HpoError
from hpo.splitting.base import MAX_AUDIT_QUERIES, assign_folds
from hpo.splitting.extrapolation import ExtrapolationSplitter, get_resampling_block_count
from hpo.splitting.groups import merge_groups
from hpo.splitting.locations import Locator, measure_nearest_distances, measure_new_distances
from hpo.splitting.split import NO_FOLD, Split, Splits

BUFFER_QUANTILE_COUNT = 41
SMALL_TABLE_ROWS = 1000
SMALL_TABLE_FOLDS = 10  # the buffers of a fold remove many of a small table's rows
BLOCK_SIZE_FACTORS = (1, 2, 4, 8, 16)  # times the mean buffer
MIN_BLOCKS_PER_SIDE = 5
MISMATCH_TOLERANCE = 0.1  # of the mean buffer; among sizes this close, the smallest is taken
# A large table has this many held-out rows for each query, so that their distances can be matched.
CANDIDATES_PER_QUERY = 5
MIN_MATCHED_QUERIES = 1500
BUFFER_TOLERANCE = 0.8  # a query at this fraction of its buffer is far enough
MIN_TRAIN_FRACTION = 0.3  # of the rows, which the buffers of a fold must leave
BUFFER_SHRINK_FACTOR = 0.8
MAX_SHRINK_STEPS = 30
INNER_BLOCK_FACTOR = 3  # times the mean buffer


class _Queries(NamedTuple):
    """(queries,) arrays."""

    rows: np.ndarray
    distances: np.ndarray  # to the nearest row outside the query's fold
    buffers: np.ndarray  # the distances that the queries should have


class BufferedSplitter(ExtrapolationSplitter):
    """Holds out square blocks, and removes the rows within a buffer around each query.

    A block leaves data on one side of a query only, as a gap in a map does. Its size is chosen
    so that the distances are distributed nearly as `buffer` is, and the buffers add the rest.
    """

    name = "buffered"
    default_query_limit = 10_000
    distance_name = "distance to the nearest training row"
    limit_name = "distance"

    @classmethod
    def resolve_settings(cls, given: Validation, data: TrainTestData) -> dict[str, Any]:
        locator = Locator.from_table(data.train)
        if locator is None:
            raise HpoError(
                '[validation] scheme = "buffered" needs coordinates: features named latitude and '
                "longitude, or x and y. Add or rename them, or choose another scheme."
            )
        settings: dict[str, Any] = {}
        if given.buffer is None:
            distances = measure_new_distances(locator, data.train, data.test)
            if not distances.any():
                raise HpoError(
                    '[validation] scheme = "buffered" found no new location away from the training '
                    "rows. Give the distance as `buffer`, or choose another scheme."
                )
            quantiles = np.quantile(distances, np.linspace(0, 1, BUFFER_QUANTILE_COUNT))
            settings["buffer"] = tuple(float(f"{value:.5g}") for value in quantiles)
        if "folds" not in given.model_fields_set and len(data.train) < SMALL_TABLE_ROWS:
            settings["folds"] = SMALL_TABLE_FOLDS
        return settings

    def make_splits(self) -> Splits:
        validation = self.validation
        rng = np.random.default_rng(validation.seed)
        audit_mask, search_folds, search_queries = self._choose_blocks(rng)
        search = self._apply_buffers(search_queries, search_folds)
        audit_folds = np.where(audit_mask, 0, NO_FOLD)
        audit_queries = self._match_queries(audit_folds, MAX_AUDIT_QUERIES, rng)
        return Splits(search, self._apply_buffers(audit_queries, audit_folds), audit_mask)

    def describe_scheme(self) -> str:
        return "buffered validation"

    def describe_estimate(self, splits: Splits) -> str:
        distances = self.measure_query_distances(splits.evaluation_split)
        mean, largest = map(self.format_distance, (distances.mean(), distances.max()))
        return (
            f"The estimate stands for locations that lie {mean} on average, and up to {largest}, "
            "from the nearest training row; `buffer` or `scheme` under [validation] changes that."
        )

    @cached_property
    def inner_groups(self) -> np.ndarray:
        """Blocks, so that no row is fitted to rows that are nearer than new locations have."""
        size = min(INNER_BLOCK_FACTOR * self._mean_buffer, self._max_block_size)
        return self._assign_blocks(size)

    def get_resampling_groups(self, split: Split) -> np.ndarray:
        """Bisect the queries along their longer side, until there are enough blocks."""
        points = self._points[split.rows]
        blocks = [np.arange(len(points))]
        while len(blocks) < min(get_resampling_block_count(len(points)), len(points)):
            block = blocks.pop(0)
            axis = np.ptp(points[block], axis=0).argmax()
            order = np.argsort(points[block, axis], kind="stable")
            blocks += [half for half in np.array_split(block[order], 2) if len(half)]
        groups = np.empty(len(points), np.int32)
        for index, block in enumerate(blocks):
            groups[block] = index
        return groups

    @property
    def distance_unit(self) -> str:
        return "km" if self._locator.is_geographic else "units"

    def measure_distances(self, values: np.ndarray, train_mask: np.ndarray | slice) -> np.ndarray:
        points = self._locator.locate_rows(values)
        return measure_nearest_distances(points, self._points[train_mask])

    @cached_property
    def _locator(self) -> Locator:
        locator = Locator.from_table(self.train)
        assert locator is not None, "resolve_settings requires coordinates"
        return locator

    @cached_property
    def _points(self) -> np.ndarray:
        return self._locator.locate_rows(self.train.values)

    @cached_property
    def _has_point(self) -> np.ndarray:
        return np.isfinite(self._points).all(axis=1)

    @cached_property
    def _mean_buffer(self) -> float:
        return float(self._get_buffers(1000).mean())

    @cached_property
    def _max_block_size(self) -> float:
        """It is measured without outlying rows, which would put all others in one block."""
        low, high = np.quantile(self._points[self._has_point], [0.01, 0.99], axis=0)
        return float((high - low).max()) / MIN_BLOCKS_PER_SIDE or self._mean_buffer

    def _get_buffers(self, count: int) -> np.ndarray:
        """Return `count` ascending distances that are distributed as `buffer` is."""
        quantiles = np.sort(self.validation.buffer or (0.0,))
        levels = (np.arange(count) + 0.5) / max(count, 1)
        return np.interp(levels, np.linspace(0, 1, len(quantiles)), quantiles)

    def _assign_blocks(self, size: float) -> np.ndarray:
        """Return each row's square block, merged with those that its group also lies in."""
        cells = np.floor(np.nan_to_num((self._points - np.nanmin(self._points, axis=0)) / size))
        blocks = np.zeros(len(cells), np.int64)
        for axis_cells in cells.T:
            axis_codes = np.unique(axis_cells, return_inverse=True)[1]
            blocks = np.unique(blocks * len(cells) + axis_codes, return_inverse=True)[1]
        if self.train.groups is None and not self.validation.blocks:
            return blocks.astype(np.int32)
        merged = merge_groups(self.groups, blocks)
        # Groups that span the area would join all blocks. The buffers then provide the distance.
        return merged if np.bincount(merged).max() <= len(merged) / 4 else self.groups

    def _choose_blocks(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, _Queries]:
        """Return the audit mask, each row's search fold and the queries, for the best size."""
        sizes = np.minimum(np.multiply(BLOCK_SIZE_FACTORS, self._mean_buffer), self._max_block_size)
        options, mismatches = [], []
        for size in np.unique(sizes):
            audit_mask, row_folds = self._assign_block_folds(self._assign_blocks(size), rng)
            if row_folds.max() < 1:
                continue
            queries = self._match_queries(row_folds, self.validation.queries, rng)
            options.append((audit_mask, row_folds, queries))
            mismatches.append(np.abs(queries.distances - queries.buffers).mean())
        if not options:
            raise HpoError(
                "The rows have too few distinct locations for buffered validation. Set "
                'scheme = "kfold" under [validation].'
            )
        tolerance = MISMATCH_TOLERANCE * self._mean_buffer
        return options[int(np.argmax(np.array(mismatches) <= min(mismatches) + tolerance))]

    def _assign_block_folds(
        self, blocks: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (rows,) audit mask, and each row's search fold or NO_FOLD."""
        sizes = np.bincount(blocks, self._has_point)
        audit_size = (self.validation.audit or 0) * sizes.sum()
        order = rng.permutation(np.flatnonzero((sizes > 0) & (sizes <= audit_size)))
        is_audit = np.zeros(len(sizes), bool)
        is_audit[order] = np.cumsum(sizes[order]) - sizes[order] / 2 < audit_size
        is_search = (sizes > 0) & ~is_audit
        block_folds = np.full(len(sizes), NO_FOLD)
        block_folds[is_search] = assign_folds(-sizes[is_search], self.validation.folds, rng)
        row_folds = np.where(self._has_point, block_folds[blocks], NO_FOLD)
        return is_audit[blocks] & self._has_point, row_folds

    def _match_queries(
        self, row_folds: np.ndarray, limit: int | None, rng: np.random.Generator
    ) -> _Queries:
        """Select up to `limit` held-out rows, whose distances are the closest to the buffers."""
        rows = rng.permutation(np.flatnonzero(row_folds != NO_FOLD))
        rows = rows[: limit and CANDIDATES_PER_QUERY * limit]
        query_count = max(MIN_MATCHED_QUERIES, len(rows) // CANDIDATES_PER_QUERY)
        distances = np.empty(len(rows))
        for fold in np.unique(row_folds[rows]):
            in_fold = row_folds[rows] == fold
            train_points = self._points[row_folds != fold]
            distances[in_fold] = measure_nearest_distances(
                self._points[rows[in_fold]], train_points
            )
        # On a grid, equal distances differ in their last digits, which must not order the rows.
        order = np.argsort((distances / self._mean_buffer).round(2), kind="stable")
        buffers = self._get_buffers(min(query_count, len(rows), limit or len(rows)))
        selected = order[_match_sorted(np.sort(distances), buffers)]
        return _Queries(rows[selected], distances[selected], buffers)

    def _apply_buffers(self, queries: _Queries, row_folds: np.ndarray) -> Split:
        query_folds = row_folds[queries.rows]
        train_masks = row_folds != np.arange(row_folds.max() + 1)[:, None]
        is_too_near = queries.distances < BUFFER_TOLERANCE * queries.buffers
        for fold in np.unique(query_folds[is_too_near]):
            selected = is_too_near & (query_folds == fold)
            self._remove_buffered_rows(
                train_masks[fold], queries.rows[selected], queries.buffers[selected]
            )
        order = np.argsort(queries.rows)
        return Split.from_train_masks(queries.rows[order], query_folds[order], train_masks)

    def _remove_buffered_rows(
        self, train_mask: np.ndarray, query_rows: np.ndarray, buffers: np.ndarray
    ) -> None:
        """Clear the rows within `buffers` of the queries. The buffers shrink if too few remain."""
        from scipy.spatial import KDTree

        rows = np.flatnonzero(train_mask & self._has_point)
        min_count = MIN_TRAIN_FRACTION * min(self._has_point.sum(), 2 * len(rows))
        # A row lies in some query's buffer if, with one more coordinate of sqrt(max² - buffer²)
        # for the query and 0 for the row, their distance is below the largest buffer.
        points = np.column_stack([self._points[rows], np.zeros(len(rows))])
        buffers = np.minimum(buffers, MIN_BLOCKS_PER_SIDE * self._max_block_size)
        for _ in range(MAX_SHRINK_STEPS):
            radius = buffers.max()
            centers = np.column_stack([self._points[query_rows], np.sqrt(radius**2 - buffers**2)])
            is_inside = KDTree(centers).query(points, distance_upper_bound=radius)[0] < radius
            if np.count_nonzero(~is_inside) >= min_count:
                train_mask[rows[is_inside]] = False
                return
            buffers = buffers * BUFFER_SHRINK_FACTOR


def _match_sorted(values: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return a distinct index into `values` near each of `targets`. Both are ascending."""
    offsets = np.arange(len(targets))
    skipped = np.maximum.accumulate(np.searchsorted(values, 0.99 * targets) - offsets)
    return np.clip(skipped, 0, len(values) - len(targets)) + offsets
