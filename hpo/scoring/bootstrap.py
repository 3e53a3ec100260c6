"""95% confidence intervals from a paired bootstrap that resamples whole groups of queries."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Literal

import numpy as np

from hpo.config.base import FrozenModel
from hpo.scoring.base import ScoreError, Scorer, round_score

_RESAMPLE_COUNT = 1000


class Difference(FrozenModel):
    """One model's score minus another's on the same queries, with a 95% paired interval."""

    value: float
    low: float
    high: float
    # The same as a percentage of the other model's score, unless that score can be 0.
    percent: float | None = None
    percent_low: float | None = None
    percent_high: float | None = None
    lead: Literal["ahead", "behind", "level"]
    significant: bool  # the interval excludes 0

    def __str__(self) -> str:
        if self.percent is None:
            size = f"{self.value:+.3g} ({self.low:+.3g} to {self.high:+.3g})"
        else:
            interval = f"{self.percent_low:+.1f}% to {self.percent_high:+.1f}%"
            size = f"{self.percent:+.1f}% ({interval})"
        is_better = self.lead == "ahead"
        return f"{size}, {format_verdict(self.value, is_better, self.significant)}"


class Estimate(FrozenModel):
    """A model's score, with a 95% interval from `low` to `high`."""

    model: str
    value: float
    low: float
    high: float
    difference: Difference | None = None  # the first model of the comparison minus this one
    recall: float | None = None  # given where recommendations are scored by MAE


class PairedBootstrap:
    """Scores several models on the same resamples of the queries.

    `sample_scores` holds each model's result of `scorer.score_samples`, and `groups` is
    (queries,) codes of the groups, which are resampled whole.
    """

    def __init__(
        self, scorer: Scorer, sample_scores: Sequence[np.ndarray], groups: np.ndarray
    ) -> None:
        self._maximize = scorer.maximize
        self.values = [scorer.aggregate_scores(scores) for scores in sample_scores]

        rng = np.random.default_rng(0)
        query_groups = np.unique(groups, return_inverse=True)[1]
        group_count = query_groups.max() + 1
        queries = np.arange(len(query_groups))
        resampled = []
        for _ in range(_RESAMPLE_COUNT):
            sample = rng.integers(group_count, size=group_count)
            if group_count < len(queries):
                repeats = np.bincount(sample, minlength=group_count)[query_groups]
                sample = np.repeat(queries, repeats)
            # A custom score can be undefined on a resample, such as one with a single label.
            with suppress(ScoreError):
                resampled.append([scorer.aggregate_scores(rows[sample]) for rows in sample_scores])
        if not resampled:
            raise ScoreError(
                f"The score {scorer.name} fails on every resample of the queries, so it has no "
                "interval. It must accept any selection of the queries, with repeats."
            )
        self._resampled = np.array(resampled).T  # (models, resamples)

    def compute_interval(self, model: int) -> tuple[float, float]:
        """Return the interval of the score of the model at index `model`."""
        return _compute_percentile_interval(self._resampled[model])

    def compute_difference(self, model: int, reference: int) -> Difference:
        """Return the score of the model at index `model` minus that of the one at `reference`."""
        value = round_score(self.values[model]) - round_score(self.values[reference])
        scores, reference_scores = self._resampled[model], self._resampled[reference]
        low, high = _compute_percentile_interval(scores - reference_scores)
        percent = percent_low = percent_high = None
        if self.values[reference] > 0 and reference_scores.min() > 0:
            percent = 100 * value / self.values[reference]
            percentages = 100 * (scores / reference_scores - 1)
            percent_low, percent_high = _compute_percentile_interval(percentages)
        is_better = (value > 0) == self._maximize
        return Difference(
            value=value,
            low=low,
            high=high,
            percent=percent,
            percent_low=percent_low,
            percent_high=percent_high,
            lead="level" if not value else "ahead" if is_better else "behind",
            significant=bool(value) and not low <= 0 <= high,
        )


def estimate_scores(
    scorer: Scorer, sample_scores: Mapping[str, np.ndarray], groups: np.ndarray
) -> list[Estimate]:
    """Return each named model's score, and the first model's difference from each of the rest.

    Any of the rest is omitted if its score is undefined, as a correlation is for a constant.
    """
    sample_scores = {
        name: scores
        for index, (name, scores) in enumerate(sample_scores.items())
        if index == 0 or _is_score_defined(scorer, scores)
    }
    bootstrap = PairedBootstrap(scorer, list(sample_scores.values()), groups)
    estimates = []
    for index, name in enumerate(sample_scores):
        low, high = bootstrap.compute_interval(index)
        difference = bootstrap.compute_difference(0, index) if index else None
        value = bootstrap.values[index]
        estimates.append(
            Estimate(model=name, value=value, low=low, high=high, difference=difference)
        )
    return estimates


def format_verdict(difference: float, is_better: bool, is_significant: bool = True) -> str:
    """Return "better", "worse" or "equal", since a difference's sign does not say which it is."""
    if not difference:
        return "equal"
    verdict = "better" if is_better else "worse"
    return verdict if is_significant else f"{verdict} but within the noise"


def _is_score_defined(scorer: Scorer, sample_scores: np.ndarray) -> bool:
    try:
        scorer.aggregate_scores(sample_scores)
    except ScoreError:
        return False
    return True


def _compute_percentile_interval(scores: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(scores, [0.025, 0.975])
    return float(low), float(high)
