"""Map a table's features to inputs without missing values: numbers, indicators and encodings."""

from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hpo.data.dataset import UNSEEN, Dataset
from hpo.models.tabular.target_encoding import encode_targets
from hpo.neighbors.transforms import MAX_MAGNITUDE

INNER_FOLD_COUNT = 5
MAX_TARGET_ENCODINGS = 8  # per category; with more labels, only the most frequent are encoded
CYCLE_PERIODS = (365.2425, 7.0, 1.0)  # the year, the week and the day, in days


class InputKind(Enum):
    NUMBER = auto()  # the feature itself, with missing values imputed by the median
    MISSING_INDICATOR = auto()  # 1 where the feature is missing
    CYCLE = auto()  # the sine or cosine of a date's phase in one of the `CYCLE_PERIODS`
    CATEGORY = auto()  # the level's code
    TARGET_ENCODING = auto()  # the level's mean target minus the overall mean


class Input(NamedTuple):
    """One column of the preprocessor's output."""

    kind: InputKind
    feature: int  # the index of the table column that it is derived from
    # Of a category, counting "missing" as a level. The code `level_count` is any unseen level.
    level_count: int = 0
    missing_code: int = 0  # of a category; the unseen code if no training value is missing
    output: int = 0  # of a target encoding: the index of the encoded output
    period: float = 0.0  # of a cycle, in days
    phase: float = 0.0  # of a cycle, as a fraction of the period


def list_inputs(train: Dataset, output_count: int) -> list[Input]:
    """Return the inputs of `train`, with the numbers first. They do not depend on the target.

    A category's target encodings directly follow it.
    """
    numbers, others = [], []
    has_missing = np.isnan(train.values).any(axis=0)
    for feature, name in enumerate(train.columns):
        if name in train.levels:
            missing_code = len(train.levels[name])
            level_count = missing_code + int(has_missing[feature])
            others.append(Input(InputKind.CATEGORY, feature, level_count, missing_code))
            encoding_count = min(output_count, MAX_TARGET_ENCODINGS) if level_count > 2 else 0
            others += [
                Input(InputKind.TARGET_ENCODING, feature, level_count, missing_code, output)
                for output in range(encoding_count)
            ]
            continue
        numbers.append(Input(InputKind.NUMBER, feature))
        if has_missing[feature]:
            others.append(Input(InputKind.MISSING_INDICATOR, feature))
        if name in train.dates:
            others += [
                Input(InputKind.CYCLE, feature, period=period, phase=phase)
                for period in _find_periods(train.values[:, feature])
                for phase in (0, 0.25)
            ]
    return numbers + others


def find_number_inputs(inputs: list[Input]) -> dict[int, int]:
    """Return the index in `inputs` of each numeric feature, by feature index."""
    return {spec.feature: i for i, spec in enumerate(inputs) if spec.kind is InputKind.NUMBER}


def _find_periods(days: np.ndarray) -> list[float]:
    """Return the periods that `days` span more than once, and within which they vary."""
    days = days[~np.isnan(days)]
    span = np.ptp(days) if len(days) else 0
    return [period for period in CYCLE_PERIODS if span > 1.5 * period and np.ptp(days % period) > 0]


class Preprocessor:
    """The medians and target encodings of the given `rows` of (rows, features) `values`.

    `outputs` is (len(rows), outputs): standardized targets, or one-hot labels. Sums are taken in
    row order, so that every machine computes the same values.
    """

    def __init__(
        self, inputs: list[Input], values: np.ndarray, rows: np.ndarray, outputs: np.ndarray
    ) -> None:
        self.inputs = inputs
        self._values = values
        self._rows = rows
        self._outputs = outputs[:, :MAX_TARGET_ENCODINGS].copy()
        self._features = np.array([spec.feature for spec in inputs], np.intp)
        self._numbers = self._find_inputs(InputKind.NUMBER)
        self._indicators = self._find_inputs(InputKind.MISSING_INDICATOR)
        self._cycles = self._find_inputs(InputKind.CYCLE)
        self._categories = self._find_inputs(InputKind.CATEGORY)
        self._encodings = self._find_inputs(InputKind.TARGET_ENCODING)

        # A level's index is its code plus the start of its category, so one table serves them all.
        categories = [inputs[index] for index in self._categories]
        self._missing_codes = np.array([spec.missing_code for spec in categories])
        self._level_counts = np.array([spec.level_count for spec in categories], np.intp)
        self._level_starts = np.cumsum(self._level_counts + 1) - self._level_counts - 1
        self._level_categories = np.arange(len(categories)).repeat(self._level_counts + 1)
        self._encoded_categories = np.searchsorted(self._categories, self._encodings) - 1
        self._encoded_outputs = np.array([inputs[i].output for i in self._encodings], np.intp)

        levels = self._to_levels(values[rows])
        self._level_encodings = encode_targets(levels, self._level_categories, self._outputs)
        # A level that is absent from `rows` counts as unseen.
        is_seen = np.bincount(levels.ravel(), minlength=len(self._level_categories)) > 0
        codes = np.arange(len(is_seen)) - self._level_starts[self._level_categories]
        self._level_codes = np.where(is_seen, codes, self._level_counts[self._level_categories])

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Return the (rows, inputs) inputs of rows that the preprocessor was not fitted on."""
        levels = self._to_levels(values)
        return self._assemble_inputs(values, levels, self._look_up(self._level_encodings, levels))

    def transform_train_rows(self, groups: np.ndarray) -> np.ndarray:
        """Return the inputs of the rows that it was fitted on, whose groups are `groups`.

        Their target encodings are cross-fitted by group. Otherwise the encoding of a rare level
        would leak the row's own target.
        """
        values = self._values[self._rows]
        levels = self._to_levels(values)
        encodings = np.empty((len(values), len(self._encodings)))
        inner_folds = hash_integers(groups) % INNER_FOLD_COUNT
        for fold in range(INNER_FOLD_COUNT if encodings.size else 0):
            in_fold = inner_folds == fold
            level_encodings = encode_targets(
                levels[~in_fold], self._level_categories, self._outputs[~in_fold]
            )
            encodings[in_fold] = self._look_up(level_encodings, levels[in_fold])
        return self._assemble_inputs(values, levels, encodings)

    def _look_up(self, level_encodings: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return the (rows, target encodings) inputs of (rows, categories) `levels`."""
        starts = levels.take(self._encoded_categories, axis=1) * level_encodings.shape[1]
        return level_encodings.take(starts + self._encoded_outputs)

    def _assemble_inputs(
        self, values: np.ndarray, levels: np.ndarray, encodings: np.ndarray
    ) -> np.ndarray:
        """Return the (rows, inputs) inputs, given the rows' levels and target encodings."""
        selected = values.take(self._features, axis=1)
        result = np.clip(selected, -MAX_MAGNITUDE, MAX_MAGNITUDE, dtype=np.float64)
        is_missing = np.isnan(result)
        result[:, self._categories] = self._level_codes[levels]
        result[:, self._encodings] = encodings
        result[:, self._indicators] = is_missing[:, self._indicators]
        for index in self._cycles.tolist():
            cycle = self.inputs[index]
            phases = result[:, index] % cycle.period / cycle.period
            result[:, index] = np.sin(2 * np.pi * (phases + cycle.phase)).round(9)
            result[is_missing[:, index], index] = 0
        rows, columns = np.nonzero(is_missing[:, : len(self._numbers)])
        if len(rows):
            result[rows, columns] = self._medians[columns]
        return result

    @cached_property
    def _medians(self) -> np.ndarray:
        """The median of each number, or 0 if all its values are missing."""
        medians = []
        for feature in self._features[self._numbers]:
            column = self._values[self._rows, feature]
            known = column[~np.isnan(column)]
            medians.append(np.median(known) if len(known) else 0.0)
        return np.array(medians)

    def _find_inputs(self, kind: InputKind) -> np.ndarray:
        return np.flatnonzero([spec.kind is kind for spec in self.inputs])

    def _to_levels(self, values: np.ndarray) -> np.ndarray:
        """Convert (rows, features) `values` to (rows, categories) level indices."""
        values = values.take(self._features[self._categories], axis=1)
        codes = np.where(np.isnan(values), self._missing_codes, values).astype(np.intp)
        return np.where(codes == UNSEEN, self._level_counts, codes) + self._level_starts


def hash_integers(numbers: np.ndarray) -> np.ndarray:
    """Return a 31-bit hash of each number. Unlike a random generator, it is version-independent."""
    mixed = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return (mixed >> np.uint64(33)).astype(np.int64)
