"""Compare an ensemble and each of its members with the best trial."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpo.config.base import FrozenModel
from hpo.config.parameters import Value
from hpo.scoring.base import Scorer
from hpo.scoring.bootstrap import PairedBootstrap

_STANDARD_ERRORS_PER_INTERVAL = 3.92  # the width of a 95% interval


class SampleScores(NamedTuple):
    """Several models' results of `Scorer.score_samples`, on the same queries."""

    by_model: Sequence[np.ndarray]  # the best trial first, and the ensemble last
    groups: np.ndarray  # (queries,)


class ComparisonScore(FrozenModel):
    """One model's score on one split."""

    value: float
    mae: float | None = None  # equal to `value`, if the scorer is the MAE
    difference: float  # `value` minus the best trial's score on the same queries
    low: float  # the bounds of a 95% paired bootstrap interval of `difference`
    high: float


class ComparisonEntry(FrozenModel):
    """One model's name, parameters and scores."""

    model: str
    params: dict[str, Value]
    validation: ComparisonScore
    audit: ComparisonScore | None = None


class Comparison(FrozenModel):
    """The result of `hpo stack`. It is stored as JSON with the ensemble."""

    study: str
    score: str = "mae"
    seed: int
    best_trial: int
    stack_wins: bool  # on validation; otherwise the best trial is used instead of the ensemble
    tolerance: float = 0.0  # how much worse than the best trial a winning ensemble may score
    validation_queries: int
    audit_queries: int
    models: list[ComparisonEntry]  # the best trial first, and the ensemble last


def compare_models(
    scorer: Scorer,
    members: dict[str, dict[str, Value]],
    validation: SampleScores,
    audit: SampleScores | None,
    *,
    study_name: str,
    seed: int,
    best_trial: int,
    wins_ties: bool = False,
) -> Comparison:
    """Return the comparison of an ensemble. Only `validation` decides whether it wins.

    Args:
        scorer: The study's scorer.
        members: Each member's parameters by its display name, in the order of the sample scores.
        validation: The sample scores of the members and then of the ensemble.
        audit: The same on the audit split, if there is one.
        study_name: The name of the study.
        seed: The seed that the ensemble was trained with.
        best_trial: The number of the first member's trial.
        wins_ties: Whether the ensemble also wins if it is behind by less than one standard error.
            Of the two scores, the best trial's is the more biased by selection.
    """
    validation_scores = _estimate_differences(scorer, validation)
    audit_scores = _estimate_differences(scorer, audit) if audit else None
    entries = [
        ComparisonEntry(
            model=name,
            params=params,
            validation=validation_scores[index],
            audit=audit_scores[index] if audit_scores else None,
        )
        for index, (name, params) in enumerate([*members.items(), ("stack", {})])
    ]
    stack_score = validation_scores[-1]
    lead = stack_score.difference if scorer.maximize else -stack_score.difference
    tolerance = (
        (stack_score.high - stack_score.low) / _STANDARD_ERRORS_PER_INTERVAL if wins_ties else 0.0
    )
    return Comparison(
        study=study_name,
        score=scorer.name,
        seed=seed,
        best_trial=best_trial,
        stack_wins=lead + tolerance > 0,
        tolerance=tolerance,
        validation_queries=len(validation.groups),
        audit_queries=len(audit.groups) if audit else 0,
        models=entries,
    )


def format_trial_name(number: int, *, is_best: bool) -> str:
    """Return the display name of a member that is a trial."""
    return f"trial {number} (best)" if is_best else f"trial {number}"


def _estimate_differences(scorer: Scorer, sample_scores: SampleScores) -> list[ComparisonScore]:
    bootstrap = PairedBootstrap(scorer, sample_scores.by_model, sample_scores.groups)
    scores = []
    for index, value in enumerate(bootstrap.values):
        difference = bootstrap.compute_difference(index, 0)
        scores.append(
            ComparisonScore(
                value=value,
                mae=value if scorer.name == "mae" else None,
                difference=difference.value,
                low=difference.low,
                high=difference.high,
            )
        )
    return scores
