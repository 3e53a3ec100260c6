"""95% prediction intervals for the score of the next period, from the scores of past periods."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import scipy

from hpo.scoring.base import ScoreError, Scorer
from hpo.scoring.bootstrap import Estimate


def widen_to_next_period(
    estimate: Estimate, scorer: Scorer, periods: Iterable[np.ndarray]
) -> Estimate:
    """Return `estimate` with an interval that also covers the score of the next period.

    `periods` holds each past period's result of `scorer.score_samples`. Only the variance of
    their scores is used, so an optimistic mean does not shift the interval, which never narrows.
    """
    scores = []
    for sample_scores in periods:
        with suppress(ScoreError):  # a custom score can be undefined, as for a single label
            scores.append(scorer.aggregate_scores(sample_scores))
    if len(scores) < 2:
        return estimate
    # The estimate and the next score each deviate from the mean, so their variances add.
    standard_error = np.sqrt(2 * np.var(scores, ddof=1))
    margin = scipy.special.stdtrit(len(scores) - 1, 0.975) * standard_error
    low, high = np.clip([estimate.value - margin, estimate.value + margin], *scorer.bounds).tolist()
    return estimate.model_copy(
        update={"low": min(low, estimate.low), "high": max(high, estimate.high)}
    )
