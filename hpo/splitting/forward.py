"""Forward validation of a table: each query uses only rows that are earlier in time."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from hpo.config.study import Validation
from hpo.data.dataset import Dataset
from hpo.data.train_test import TrainTestData
from hpo.errors import HpoError, suggest_name
from hpo.scoring.base import Scorer
from hpo.scoring.bootstrap import Estimate
from hpo.scoring.period_interval import widen_to_next_period
from hpo.splitting.base import MAX_AUDIT_QUERIES, get_default_audit
from hpo.splitting.extrapolation import ExtrapolationSplitter, get_resampling_block_count
from hpo.splitting.groups import merge_groups
from hpo.splitting.split import Split, Splits
from hpo.splitting.time_detection import find_time_column

DEFAULT_HORIZON_FRACTION = 0.15  # of the training span, where no test set gives the horizon
MAX_AUDIT_FRACTION = 0.25
INITIAL_TRAIN_FRACTION = 1 / 3  # of the rows before the audit, which only serve as training rows
MIN_WINDOW_FRACTION = 0.005  # of the rows; a shorter window would make the score too noisy
MIN_WINDOW_ROWS = 5
DEFAULT_FOLDS, MAX_DEFAULT_FOLDS = 5, 10
TARGET_QUERY_COUNT = 1000  # short windows get more folds, to approach this number
WINDOW_TOLERANCE = 1.15  # a segment up to this multiple of the horizon is one whole window
MIN_INNER_BLOCKS = 12
MIN_PERIODS = 4  # fewer windows are subdivided, since their variance would be too uncertain


class ForwardSplitter(ExtrapolationSplitter):
    """Expanding-window folds, with the latest rows as the audit.

    The rows are cut into consecutive segments. The queries of a fold are the last `horizon` of
    its segment, less the `gap`, and they use the rows that end `gap` before them. Rows of equal
    time are never separated, and a row without a time is in no fold.
    """

    name = "time"
    default_query_limit = 20_000
    distance_name = "time after the last training row"
    limit_name = "horizon"

    @classmethod
    def resolve_settings(cls, given: Validation, data: TrainTestData) -> dict[str, Any]:
        column = given.time or find_time_column(data.train, data.test, is_required=True)
        if not column or given.time is False:
            raise HpoError(
                '[validation] scheme = "time" needs a column that orders the rows. Name it with '
                "`time` under [data] (--time), or choose another scheme."
            )
        times = _get_sorted_times(data.train, column)
        horizon, gap = _measure_horizon(times, data.test, data.train.columns.index(column))
        horizon = given.horizon or horizon
        if given.gap is not None or given.horizon:
            gap = given.gap or 0.0
        if gap >= horizon:
            raise HpoError(
                f"[validation] gap = {gap:g} is not below horizon = {horizon:g}. Raise horizon."
            )
        window_fraction = float(np.mean(times > times[-1] - (horizon - gap)))
        audit = given.audit
        if audit is None and (audit := get_default_audit(data.train)):
            audit = round(min(max(audit, window_fraction), MAX_AUDIT_FRACTION), 4)
        settings = {"time": column, "horizon": horizon, "gap": gap, "audit": audit}
        if "folds" not in given.model_fields_set:
            settings["folds"] = _choose_fold_count(window_fraction, audit, len(times))
        return settings

    def make_splits(self) -> Splits:
        times, validation = self._sorted_times, self.validation
        rng = np.random.default_rng(validation.seed)
        audit_start = len(times)
        if validation.audit:
            audit_start = self._align_cut(min(len(times) * (1 - validation.audit), len(times) - 1))
        search_start = self._align_cut(audit_start * INITIAL_TRAIN_FRACTION)
        if search_start >= audit_start:
            raise HpoError(
                f"The column {validation.time!r} has too few distinct values for forward "
                'validation. Set audit = 0 or scheme = "kfold" under [validation].'
            )
        search = self._make_split(
            search_start, audit_start, validation.folds, validation.queries, rng
        )
        audit_folds, audit_mask = 0, np.zeros(len(self.train), bool)
        if audit_start < len(times):
            window_count = (times[-1] - times[audit_start - 1]) / self._window / WINDOW_TOLERANCE
            audit_folds = min(math.ceil(window_count), validation.folds)
            audit_mask = self._times >= times[audit_start]
        audit = self._make_split(audit_start, len(times), audit_folds, MAX_AUDIT_QUERIES, rng)
        return Splits(search, audit, audit_mask)

    def describe_scheme(self) -> str:
        return "forward validation"

    def describe_estimate(self, splits: Splits) -> str:
        horizon = self.measure_query_distances(splits.evaluation_split).max()
        return (
            f"The estimate stands for rows up to {self.format_distance(horizon)} after the last "
            f"training row in {self.validation.time!r}; `horizon` or `scheme` under [validation] "
            "changes that."
        )

    @cached_property
    def inner_groups(self) -> np.ndarray:
        """Blocks of about twice the horizon, so that no row is fitted to its adjacent rows."""
        times = self._sorted_times
        if self.train.groups is not None or len(np.unique(times)) < 2 * MIN_INNER_BLOCKS:
            return self.groups
        block_count = min((times[-1] - times[0]) / (2 * self._window), len(times))
        return _assign_time_blocks(self._times, max(MIN_INNER_BLOCKS, int(block_count)))

    def get_resampling_groups(self, split: Split) -> np.ndarray:
        times = self._times[split.rows]
        block_count = get_resampling_block_count(len(times))
        blocks = _assign_time_blocks(times, block_count)
        if self.train.groups is None:
            return blocks if 2 * len(np.unique(blocks)) >= block_count else self.groups[split.rows]
        groups = np.unique(self.groups[split.rows], return_inverse=True)[1]
        merged = merge_groups(groups, np.unique(blocks, return_inverse=True)[1])
        return merged if 2 * len(np.unique(merged)) >= block_count else groups

    def widen_estimate(
        self,
        estimate: Estimate,
        scorer: Scorer,
        splits: Splits,
        sample_scores: np.ndarray,
        score_split: Callable[[Split], np.ndarray],
    ) -> Estimate:
        """The audit is only the latest period, so add the variation between all the windows."""
        scored_splits = [(splits.evaluation_split, sample_scores)]
        if splits.has_audit:
            scored_splits.append((splits.search, score_split(splits.search)))
        window_count = sum(len(split.train_masks) for split, _ in scored_splits)
        periods_per_window = math.ceil(MIN_PERIODS / window_count)
        periods = (
            scores[queries]
            for split, scores in scored_splits
            for queries in self._iter_periods(split, periods_per_window)
        )
        return widen_to_next_period(estimate, scorer, periods)

    def get_batch_blocks(self, split: Split) -> np.ndarray:
        return split.query_folds

    @property
    def distance_unit(self) -> str:
        return "days" if self.validation.time in self.train.dates else "units"

    def measure_distances(self, values: np.ndarray, train_mask: np.ndarray | slice) -> np.ndarray:
        return values[:, self._column] - np.nanmax(self._times[train_mask])

    @cached_property
    def _column(self) -> int:
        return self.train.columns.index(str(self.validation.time))

    @property
    def _times(self) -> np.ndarray:
        return self.train.values[:, self._column]

    @cached_property
    def _sorted_times(self) -> np.ndarray:
        return _get_sorted_times(self.train, str(self.validation.time))

    @property
    def _window(self) -> float:
        """The span of time that the queries of one fold cover."""
        return (self.validation.horizon or math.inf) - (self.validation.gap or 0)

    def _iter_periods(self, split: Split, periods_per_window: int) -> Iterator[np.ndarray]:
        """Yield the positions in `split` of the queries of each period of each fold's window."""
        for fold in np.unique(split.query_folds):
            queries = np.flatnonzero(split.query_folds == fold)
            blocks = _assign_time_blocks(self._times[split.rows[queries]], periods_per_window)
            yield from (queries[blocks == block] for block in np.unique(blocks))

    def _align_cut(self, position: float) -> int:
        """Return the first position in `_sorted_times` of the time at `position`, but not 0."""
        times = self._sorted_times
        start = int(np.searchsorted(times, times[int(position)]))
        return start or int(np.searchsorted(times, times[0], side="right"))

    def _make_split(
        self, start: int, stop: int, fold_count: int, limit: int | None, rng: np.random.Generator
    ) -> Split:
        """Return up to `fold_count` folds over the positions `start:stop` of `_sorted_times`."""
        times = self._sorted_times
        positions = np.linspace(start, stop, fold_count, endpoint=False)
        cuts = sorted({*map(self._align_cut, positions), stop})
        query_folds = np.full(len(self.train), -1)
        train_masks = np.zeros((len(cuts) - 1, len(self.train)), bool)
        for fold, (segment_start, segment_stop) in enumerate(pairwise(cuts)):
            first = self._find_window_start(segment_start, segment_stop)
            in_window = (self._times >= times[first]) & (self._times <= times[segment_stop - 1])
            query_folds[in_window] = fold
            # The gap shrinks with a window that is too short, and leaves half of the earlier rows.
            scale = min(
                1, WINDOW_TOLERANCE * (times[segment_stop - 1] - times[first - 1]) / self._window
            )
            gap = scale * (self.validation.gap or 0)
            end = max(times[first - 1] - gap, times[(first - 1) // 2])
            train_masks[fold] = self._times <= end
        rows = np.sort(rng.permutation(np.flatnonzero(query_folds >= 0))[:limit])
        return Split.from_train_masks(rows, query_folds[rows], train_masks)

    def _find_window_start(self, start: int, stop: int) -> int:
        """Return the position of the first query of the segment `start:stop`."""
        times = self._sorted_times
        if times[stop - 1] - times[start - 1] <= self._window * WINDOW_TOLERANCE:
            return start
        first = np.searchsorted(times, times[stop - 1] - self._window * (1 - 1e-6), side="right")
        min_rows = max(MIN_WINDOW_ROWS, int(MIN_WINDOW_FRACTION * len(times)))
        return self._align_cut(max(start, min(int(first), stop - min_rows)))


def _get_sorted_times(train: Dataset, column: str) -> np.ndarray:
    """Return the values of `column` that are not missing, in ascending order."""
    if column not in train.columns:
        raise HpoError(
            f"`time` names {column!r}, which is not a feature."
            f"{suggest_name(column, train.columns)} Correct it, or remove it."
        )
    if column in train.levels:
        raise HpoError(
            f"`time` names {column!r}, which holds categories. Give a column of dates or numbers."
        )
    times = train.values[:, train.columns.index(column)]
    times = np.sort(times[~np.isnan(times)])
    if not len(times) or times[0] == times[-1]:
        raise HpoError(
            f"`time` names {column!r}, which has fewer than two distinct values. Name another "
            "column, or remove it."
        )
    return times


def _measure_horizon(times: np.ndarray, test: Dataset | None, column: int) -> tuple[float, float]:
    """Return the spans from the last training time to the end of `test`, and to its start."""
    later = np.empty(0) if test is None else test.values[:, column]
    later = later[later > times[-1]]
    if not len(later):
        return float(DEFAULT_HORIZON_FRACTION * (times[-1] - times[0])), 0.0
    steps = np.diff(np.unique(times))
    gap = float(later.min() - times[-1] - np.median(steps))
    # A pause like those among the training rows, such as a weekend, is no gap.
    return float(later.max() - times[-1]), gap if gap > np.quantile(steps, 0.95) / 2 else 0.0


def _choose_fold_count(window_fraction: float, audit: float, row_count: int) -> int:
    """Return as many folds as there are windows, up to a limit that grows for short windows."""
    window_fraction = max(window_fraction, MIN_WINDOW_FRACTION)
    window_count = (1 - audit) * (1 - INITIAL_TRAIN_FRACTION) / window_fraction / WINDOW_TOLERANCE
    needed_count = math.ceil(TARGET_QUERY_COUNT / (window_fraction * row_count))
    limit = min(max(needed_count, DEFAULT_FOLDS), MAX_DEFAULT_FOLDS)
    return max(2, min(math.ceil(window_count), limit))


def _assign_time_blocks(times: np.ndarray, block_count: int) -> np.ndarray:
    """Return (rows,) consecutive blocks of about equal size. Missing times join the last."""
    ranks = np.searchsorted(np.sort(times), times)
    return (ranks * min(block_count, len(times)) // len(times)).astype(np.int32)
