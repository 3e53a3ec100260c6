"""Infer `[validation] hide_rule` from the species frequencies of a test set.

Training checklists are weighted so that, after hiding, their lengths match the test set's. Each
rule then predicts every species' frequency, and the observed frequencies are projected on the line
between the two predictions. Species co-occur, so the projection uses the Mahalanobis distance.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Literal

import numpy as np
from joblib import cpu_count

from hpo.config.base import FrozenModel
from hpo.splitting.holdout import sample_items

_HIDE_RULES = ("uniform", "count")
_MAX_CELLS = 1 << 22  # of either set; a larger one is sampled
_MIN_CHECKLISTS = 30
_SIMULATED_CHECKLISTS = 20_000  # per prediction of the frequencies
_MAX_ROUNDS = 20
_MIN_LIKELIHOOD_RATIO = 1000  # of one rule over the other, for a clear result


class HideRuleEstimate(FrozenModel):
    """The field names are keys of `hpo describe --json`."""

    rule: Literal["uniform", "count"]  # "uniform" unless the evidence for "count" is clear
    clear: bool
    hide: int
    # The remaining fields are None if too few checklists can be compared.
    position: float | None = None  # 0 at the prediction of "uniform", 1 at that of "count"
    error: float | None = None  # the standard error of `position`
    gaps: dict[str, float] | None = None  # by rule, the RMS error of the predicted frequencies
    frequencies: dict[str, list[float]] | None = None  # per species, for "test" and for each rule

    def format_verdict(self, item_noun: str = "species") -> str:
        if self.clear:
            return (
                f'hide_rule = "{self.rule}" reproduces '
                f"the test set's {item_noun} frequencies best."
            )
        return (
            f"The test set's {item_noun} frequencies are too weak evidence to tell the rules "
            'apart, which leaves the default, hide_rule = "uniform".'
        )


def infer_hide_rule(
    train_counts: np.ndarray, test_counts: np.ndarray, hide: int
) -> HideRuleEstimate:
    """Estimate which rule hid the species of the test checklists.

    Args:
        train_counts: (training checklists, species) counts, with nothing hidden.
        test_counts: (test checklists, species) counts.
        hide: The number of species that was hidden from each test checklist.
    """
    estimate = HideRuleEstimate(rule="uniform", clear=False, hide=hide)
    counts, weights, test_presence = _match_lengths(train_counts, test_counts, hide)
    if min(len(counts), len(test_presence)) < _MIN_CHECKLISTS:
        return estimate

    observed = test_presence.mean(axis=0)
    with ThreadPoolExecutor(cpu_count()) as pool:
        # The direction comes from a second seed, so its noise is independent of the predictions'.
        uniform, count, direction_start, direction_end = pool.map(
            partial(_simulate_frequencies, counts, weights, hide), _HIDE_RULES * 2, (1, 1, 2, 2)
        )
    predicted = {"uniform": uniform, "count": count}
    rms_errors = {
        rule: math.sqrt(np.mean((values - observed) ** 2)) for rule, values in predicted.items()
    }
    frequencies = {"test": observed.tolist(), "uniform": uniform.tolist(), "count": count.tolist()}
    estimate = estimate.model_copy(update={"gaps": rms_errors, "frequencies": frequencies})

    presence = _simulate_presence(counts, hide, "uniform", np.random.default_rng(0))
    covariance = np.atleast_2d(np.cov(presence, rowvar=False, aweights=weights))
    # Shrinkage prevents overfitting to rare species and to small sets.
    shrinkage = 0.1 + counts.shape[1] / len(counts)
    ridge = np.diag(shrinkage * covariance.diagonal() + 10 / len(counts))
    precision = np.linalg.inv(covariance + ridge)
    direction = precision @ (direction_end - direction_start)
    separation = direction @ (count - uniform)
    if separation <= 0:  # for example, if every count is 1, the two rules are identical
        return estimate

    position = float(direction @ (observed - uniform) / separation)
    variance_factor = 1 / len(test_presence) + weights @ weights
    # A test set from another region or season fits neither rule, which inflates the error.
    residual = observed - uniform - np.clip(position, 0, 1) * (count - uniform)
    expected_residual = variance_factor * np.sum(precision * covariance)
    overdispersion = max(residual @ precision @ residual / expected_residual, 1)
    variance = direction @ covariance @ direction * variance_factor * overdispersion
    error = float(math.sqrt(variance) / separation)
    is_clear = abs(position - 0.5) > math.log(_MIN_LIKELIHOOD_RATIO) * error**2 and error < 0.5
    rule = "count" if is_clear and position > 0.5 else "uniform"
    return estimate.model_copy(
        update={"rule": rule, "clear": is_clear, "position": position, "error": error}
    )


def _match_lengths(
    train_counts: np.ndarray, test_counts: np.ndarray, hide: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sample the checklists whose length before hiding occurs in both sets.

    Returns:
        The (rows, species) training counts, (rows,) weights that give them the test set's
        distribution of lengths, and the (test rows, species) presence mask.
    """
    rng = np.random.default_rng(0)
    species_count = train_counts.shape[1]
    train_lengths = np.count_nonzero(train_counts, axis=1)
    test_lengths = np.count_nonzero(test_counts, axis=1) + hide

    def sample_rows(mask: np.ndarray) -> np.ndarray:
        return np.sort(rng.permutation(np.flatnonzero(mask))[: _MAX_CELLS // species_count])

    train_rows = sample_rows(np.isin(train_lengths, test_lengths[test_lengths > hide]))
    lengths = train_lengths[train_rows]
    test_rows = sample_rows(np.isin(test_lengths, lengths))
    train_histogram = np.bincount(lengths, minlength=species_count + 1)
    test_histogram = np.bincount(test_lengths[test_rows], minlength=species_count + 1)
    weights = test_histogram[lengths] / train_histogram[lengths] / max(len(test_rows), 1)
    return train_counts[train_rows], weights, test_counts[test_rows] != 0


def _simulate_presence(
    counts: np.ndarray, hide: int, rule: str, rng: np.random.Generator
) -> np.ndarray:
    """Return the (checklists, species) presence mask after `rule` has hidden `hide` species."""
    presence = counts != 0
    np.put_along_axis(presence, sample_items(counts, hide, rule, rng), False, axis=1)
    return presence


def _simulate_frequencies(
    counts: np.ndarray, weights: np.ndarray, hide: int, rule: str, seed: int
) -> np.ndarray:
    """Return the (species,) expected fraction of checklists with each species, after hiding."""
    rng = np.random.default_rng(seed)
    round_count = min(math.ceil(_SIMULATED_CHECKLISTS / len(counts)), _MAX_ROUNDS)
    rounds = [weights @ _simulate_presence(counts, hide, rule, rng) for _ in range(round_count)]
    return np.mean(rounds, axis=0)
