"""A study's trials in columnar form, with one column for each parameter that varied."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hpo.config.definition import Definition
from hpo.config.space import Dimension, Range
from hpo.storage.trials import Trial

UNUSED = -1  # the code of an inactive parameter, and the row of an empty bin

_MIN_LOG_SCALE_RATIO = 15  # of the largest value to the smallest
_MAX_DISCRETE_BINS = 40


def needs_log_scale(sorted_values: list[Any]) -> bool:
    """Return whether ascending numbers are positive and span enough for a logarithmic axis."""
    return bool(sorted_values) and 0 < _MIN_LOG_SCALE_RATIO * sorted_values[0] < sorted_values[-1]


@dataclass(frozen=True, eq=False)
class ParameterColumn:
    """One parameter's values in all trials, dictionary-encoded."""

    name: str
    levels: list[Any]  # the distinct values: numbers in ascending order, then strings
    codes: np.ndarray  # (trials,) indices into `levels`, or UNUSED
    is_discrete: bool  # True for choices or a complete grid, False for samples from a range
    is_log: bool

    @classmethod
    def from_trials(cls, name: str, dimension: Dimension, trials: list[Trial]) -> ParameterColumn:
        values = [trial.params.get(name) for trial in trials]
        distinct_values: set[Any] = set(values) - {None}
        levels = sorted(distinct_values, key=lambda value: (isinstance(value, str), value))
        code_by_level = {level: code for code, level in enumerate(levels)}
        codes = np.array([code_by_level.get(value, UNUSED) for value in values])
        numbers = [level for level in levels if not isinstance(level, str)]
        if isinstance(dimension, Range):
            is_discrete = len(numbers) < len(levels) or len(levels) >= dimension.size
            is_log = dimension.log and min(numbers, default=0) > 0
        else:
            is_discrete = True
            is_log = needs_log_scale(numbers)
        return cls(name, levels, codes, is_discrete, is_log)

    @property
    def is_numeric(self) -> bool:
        """Whether every level is a number."""
        return not isinstance(self.levels[-1], str)

    @property
    def has_numbers(self) -> bool:
        """Whether any level is a number."""
        return not isinstance(self.levels[0], str)

    @property
    def active_mask(self) -> np.ndarray:
        """(trials,) whether each trial has this parameter."""
        return self.codes != UNUSED

    @cached_property
    def coordinates(self) -> np.ndarray:
        """(levels,) positions in the unit interval. Discrete levels are evenly spaced."""
        if self.is_discrete:
            return (np.arange(len(self.levels)) + 0.5) / len(self.levels)
        scaled = np.log(self.levels) if self.is_log else np.array(self.levels, float)
        return (scaled - scaled[0]) / (scaled[-1] - scaled[0])

    def find_nearest_codes(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the code of the level nearest to each of `coordinates`."""
        midpoints = (self.coordinates[:-1] + self.coordinates[1:]) / 2
        return np.searchsorted(midpoints, coordinates)

    def assign_bins(self, max_bins: int) -> np.ndarray:
        """Return (levels,) consecutive bin indices. A discrete column ignores `max_bins`."""
        bin_count = _MAX_DISCRETE_BINS if self.is_discrete else max_bins
        if len(self.levels) <= bin_count:
            return np.arange(len(self.levels))
        bins = np.minimum((self.coordinates * bin_count).astype(int), bin_count - 1)
        return np.unique(bins, return_inverse=True)[1]


class BinnedTrials(NamedTuple):
    """The best trial in each bin of a grid over some parameters."""

    bin_ranges: list[list[tuple[Any, Any]]]  # per parameter, each bin's first and last level
    rows: np.ndarray  # one axis per parameter: rows of the table, or UNUSED for an empty bin


@dataclass(frozen=True)
class TrialTable:
    score_name: str
    maximize: bool
    numbers: np.ndarray  # (trials,) trial numbers
    scores: np.ndarray  # (trials,)
    best_row: int
    columns: dict[str, ParameterColumn]  # in the space's order, without constant parameters

    @classmethod
    def from_trials(
        cls, trials: list[Trial], definition: Definition, best_number: int | None = None
    ) -> TrialTable:
        """`best_number` selects the best trial among ties. The default is the first of them."""
        numbers = np.array([trial.number for trial in trials])
        scores = np.array([trial.value for trial in trials])
        if best_number is None:
            best_number = numbers[scores.argmax() if definition.maximize else scores.argmin()]
        best_row = int(np.flatnonzero(numbers == best_number)[0])
        columns = {
            name: column
            for name, dimension in definition.dimensions.items()
            if len((column := ParameterColumn.from_trials(name, dimension, trials)).levels) > 1
        }
        return cls(definition.score, definition.maximize, numbers, scores, best_row, columns)

    @property
    def losses(self) -> np.ndarray:
        """(trials,) scores, negated if necessary so that lower is better."""
        return -self.scores if self.maximize else self.scores

    @cached_property
    def ranked_rows(self) -> np.ndarray:
        """(trials,) rows from best to worst, with `best_row` first among its ties."""
        return np.lexsort((np.arange(len(self.scores)) != self.best_row, self.losses))

    def find_best_per_bin(
        self, names: list[str], max_bins: int, trial_mask: np.ndarray | bool = True
    ) -> BinnedTrials:
        """Bin the trials in `trial_mask` by the parameters `names`, and find each bin's best."""
        columns = [self.columns[name] for name in names]
        mask = np.logical_and.reduce([column.active_mask for column in columns]) & trial_mask
        rows = self.ranked_rows[mask[self.ranked_rows]]
        bin_ranges, bin_indices = [], []
        for column in columns:
            bins = column.assign_bins(max_bins)
            codes_by_bin = np.split(np.arange(len(bins)), np.flatnonzero(np.diff(bins)) + 1)
            bin_ranges.append(
                [(column.levels[codes[0]], column.levels[codes[-1]]) for codes in codes_by_bin]
            )
            bin_indices.append(bins[column.codes[rows]])
        best_rows = np.full([len(ranges) for ranges in bin_ranges], UNUSED)
        flat_bins = np.ravel_multi_index(bin_indices, best_rows.shape)
        occupied_bins, first_positions = np.unique(flat_bins, return_index=True)
        best_rows.flat[occupied_bins] = rows[first_positions]
        return BinnedTrials(bin_ranges, best_rows)
