"""Estimate how many species were hidden from each test checklist.

Each candidate count is applied to the training checklists, and the result is compared with the test
set by two χ² tests:

- Length: the checklists must have the same number of species.
- Completeness: among checklists of equal length, as many likely species must be absent, since
  hiding removes species that the remaining ones predict.

If no count fits the lengths, completeness alone decides. If none fits that either, the two sets
come from different populations and give no estimate.
"""

from typing import Any, NamedTuple

import numpy as np

from hpo.data.dataset import Dataset

_MAX_HIDDEN_COUNT = 30
_MIN_CHECKLISTS = 20
_MAX_CHECKLISTS = 4000
_COMMON_SPECIES_COUNT = 128  # completeness is measured on this many of the most frequent species
_RIDGE_PENALTY = 20
_REJECTION_MARGIN = 6.6  # the true count's χ² exceeds the best one's by this with probability 0.01
_MAX_REDUCED_CHI_SQUARE = 5.0  # χ² per degree of freedom above which the populations differ
_LENGTH_DEGREES_OF_FREEDOM = 2
_COMPLETENESS_DEGREES_OF_FREEDOM = 4
_ALL_CELLS = slice(None)


class HiddenCountEstimate(NamedTuple):
    hide: int  # the value for `[validation] hide`
    reason: str  # an explanation for the user


def estimate_hidden_count(train: Dataset, test: Dataset, default: int = 5) -> HiddenCountEstimate:
    """Return the count that fits best, or `default` if the data does not reject `default`."""
    plausible_counts, lengths_fit = _HiddenCountTest(train, test).find_plausible_counts()
    assumption = f"hide = {default} is assumed. If you know the number, give `hpo init --hide`."
    if not plausible_counts or (default in plausible_counts and len(plausible_counts) > 1):
        reason = f"The two sets do not show how many species were hidden, so {assumption}"
        return HiddenCountEstimate(default, reason)

    best_count = plausible_counts[0]
    if best_count == 0:
        reason = f"The test checklists look as complete as the training ones, so {assumption}"
        return HiddenCountEstimate(default, reason)

    similarity = "as long and as complete" if lengths_fit else "as complete"
    reason = (
        f"Took hide = {best_count}, because training checklists that lose {best_count} species "
        f"are {similarity} as the test checklists."
    )
    if len(plausible_counts) > 1 or not lengths_fit:
        reason += " The evidence is not sharp, so if you know the number, give `hpo init --hide`."
    return HiddenCountEstimate(best_count, reason)


class _ChecklistSample:
    """The nonzero cells of a (checklists, species) matrix, in coordinate format.

    Attributes:
        removal_ranks: For the `uniform` and the `count` rule, a (cells,) array with the position
            of each cell in the random order in which the rule hides its checklist's species.
    """

    def __init__(self, values: Any, rng: np.random.Generator) -> None:
        self.size = values.shape[0]
        self.rows, self.species = values.nonzero()
        self.counts = np.asarray(values[self.rows, self.species], np.float64)
        self.lengths = np.bincount(self.rows, minlength=self.size)
        # Sorting by exponential variates, divided by weights, samples without replacement.
        uniform_keys = rng.exponential(size=len(self.rows))
        row_offsets = np.cumsum(self.lengths) - self.lengths
        self.removal_ranks = [
            np.argsort(np.lexsort((keys, self.rows))) - row_offsets[self.rows]
            for keys in (uniform_keys, uniform_keys / self.counts)
        ]

    def build_presence_matrix(
        self, species_columns: np.ndarray, cell_mask: np.ndarray | slice = _ALL_CELLS
    ) -> np.ndarray:
        """Return a (checklists, common species) indicator matrix of the cells in `cell_mask`.

        `species_columns` maps each species to its column, or to `_COMMON_SPECIES_COUNT` to omit it.
        """
        presence = np.zeros((self.size, _COMMON_SPECIES_COUNT + 1), np.float32)
        presence[self.rows[cell_mask], species_columns[self.species[cell_mask]]] = 1
        return presence[:, :-1]

    def compute_features(
        self, model: _CooccurrenceModel, cell_mask: np.ndarray | slice = _ALL_CELLS
    ) -> np.ndarray:
        """Return (checklists, 4) completeness features of the cells in `cell_mask`.

        The columns are the likely species that are absent, those that are present, the mean log
        count and the mean log frequency. The last two distinguish the hide rules.
        """
        presence = self.build_presence_matrix(model.species_columns, cell_mask)
        probabilities = np.clip(presence @ model.weights, 0, 1)
        rows = self.rows[cell_mask]
        lengths = np.maximum(np.bincount(rows, minlength=self.size), 1)
        log_counts = np.log1p(self.counts[cell_mask])
        log_frequencies = model.log_frequency[self.species[cell_mask]]
        return np.column_stack(
            [
                np.einsum("ls,ls->l", probabilities * probabilities, 1 - presence),
                np.einsum("ls,ls->l", probabilities, presence),
                np.bincount(rows, log_counts, self.size) / lengths,
                np.bincount(rows, log_frequencies, self.size) / lengths,
            ]
        )


class _CooccurrenceModel:
    """A ridge regression of each common species' presence on that of the others."""

    def __init__(self, sample: _ChecklistSample, species_count: int) -> None:
        frequency = np.bincount(sample.species, minlength=species_count)
        self.log_frequency = np.log1p(frequency)
        frequency_ranks = np.argsort(np.argsort(-frequency, kind="stable"))
        self.species_columns = np.minimum(frequency_ranks, _COMMON_SPECIES_COUNT)
        presence = sample.build_presence_matrix(self.species_columns)
        identity = np.eye(_COMMON_SPECIES_COUNT)
        precision = np.linalg.inv(presence.T @ presence + _RIDGE_PENALTY * identity)
        self.weights = (identity - precision / precision.diagonal()).astype(np.float32)


class _HiddenCountTest:
    """The goodness of fit of each candidate count, for one training set and one test set."""

    def __init__(self, train: Dataset, test: Dataset) -> None:
        rng = np.random.default_rng(0)
        self._train_lengths = np.bincount(train.values.nonzero()[0], minlength=len(train))
        test_lengths = np.bincount(test.values.nonzero()[0], minlength=len(test))
        self._test_lengths = test_lengths[test_lengths > 0]
        # Test sets often omit short checklists, so shorter training checklists are omitted too.
        self._min_length = self._test_lengths.min(initial=len(train.columns))
        train_rows = rng.permutation(np.flatnonzero(self._train_lengths >= self._min_length))
        test_rows = rng.permutation(np.flatnonzero(test_lengths))[:_MAX_CHECKLISTS]
        self._test = _ChecklistSample(test.values[test_rows], rng)
        self._train = _ChecklistSample(train.values[train_rows[::2][:_MAX_CHECKLISTS]], rng)
        model_sample = _ChecklistSample(train.values[train_rows[1::2][:_MAX_CHECKLISTS]], rng)
        self._model = _CooccurrenceModel(model_sample, len(train.columns))
        self._test_features = self._test.compute_features(self._model)

    def find_plausible_counts(self) -> tuple[list[int], bool]:
        """Return the counts that are not rejected, best first, and whether the lengths fit them."""
        if min(self._test.size, self._train.size / 2) < _MIN_CHECKLISTS:
            return [], False
        candidates = [
            hide
            for hide in range(_MAX_HIDDEN_COUNT + 1)
            if np.count_nonzero(self._train.lengths >= self._min_length + hide) >= _MIN_CHECKLISTS
        ]

        degrees_of_freedom = _LENGTH_DEGREES_OF_FREEDOM + _COMPLETENESS_DEGREES_OF_FREEDOM
        max_length_statistic = _MAX_REDUCED_CHI_SQUARE * (degrees_of_freedom + _REJECTION_MARGIN)
        statistics = {}
        for hide in candidates:
            length_statistic = self._compare_lengths(hide)
            if length_statistic < max_length_statistic:
                statistics[hide] = length_statistic + self._compare_completeness(
                    hide, default=_COMPLETENESS_DEGREES_OF_FREEDOM
                )
        if counts := _select_plausible_counts(statistics, degrees_of_freedom):
            return counts, True

        statistics = {hide: self._compare_completeness(hide, default=np.inf) for hide in candidates}
        return _select_plausible_counts(statistics, _COMPLETENESS_DEGREES_OF_FREEDOM), False

    def _compare_lengths(self, hide: int) -> float:
        """Return the χ² of the lengths and their logarithms, after hiding `hide` species."""
        remaining = self._train_lengths[self._train_lengths >= self._min_length + hide] - hide
        train_features = np.column_stack([remaining, np.log(remaining)])
        test_features = np.column_stack([self._test_lengths, np.log(self._test_lengths)])
        return _compute_chi_square(train_features, np.ones(len(remaining)), test_features)

    def _compare_completeness(self, hide: int, default: float) -> float:
        """Return the χ² of the completeness features, under the hide rule that fits better.

        Training checklists are weighted to match the test set's distribution of lengths. The result
        is `default` if too few checklists have a length that occurs in both sets.
        """
        remaining = self._train.lengths - hide
        train_mask = np.isin(remaining, self._test.lengths)
        test_mask = np.isin(self._test.lengths, remaining)
        if train_mask.sum() < _MIN_CHECKLISTS or test_mask.mean() < 2 / 3:
            return default
        lengths = remaining[train_mask]
        weights = np.bincount(self._test.lengths)[lengths] / np.bincount(lengths)[lengths]
        return min(
            _compute_chi_square(
                self._train.compute_features(self._model, ranks >= hide)[train_mask],
                weights,
                self._test_features[test_mask],
            )
            for ranks in self._train.removal_ranks
        )


def _compute_chi_square(train: np.ndarray, train_weights: np.ndarray, test: np.ndarray) -> float:
    """Return Hotelling's statistic for the means of two (rows, features) samples."""
    weights = train_weights / train_weights.sum()
    difference = weights @ train - test.mean(axis=0)
    pooled_covariance = (np.cov(train.T, aweights=weights, ddof=0) + np.cov(test.T)) / 2
    covariance = pooled_covariance * (weights @ weights + 1 / len(test))
    covariance += 1e-9 * np.eye(len(difference))
    return float(difference @ np.linalg.solve(covariance, difference))


def _select_plausible_counts(statistics: dict[int, float], degrees_of_freedom: int) -> list[int]:
    """Return the counts whose χ² in `statistics` is within a margin of the lowest, best first.

    The margin grows with the lowest reduced χ². Above `_MAX_REDUCED_CHI_SQUARE`, no count remains.
    """
    lowest = min(statistics.values(), default=np.inf)
    if lowest > _MAX_REDUCED_CHI_SQUARE * degrees_of_freedom:
        return []
    margin = _REJECTION_MARGIN * max(lowest / degrees_of_freedom, 1)
    ranked_counts = sorted(statistics, key=statistics.__getitem__)
    return [hide for hide in ranked_counts if statistics[hide] < lowest + margin]
