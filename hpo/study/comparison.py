"""Compare the best trials of two studies on the same queries."""

from functools import partial

import numpy as np

from hpo.config.base import FrozenModel
from hpo.data.dataset import Dataset
from hpo.errors import HpoError
from hpo.scoring.bootstrap import Estimate, estimate_scores
from hpo.study.reader import StudyReader
from hpo.study.summary import score_split


class StudyComparison(FrozenModel):
    score: str
    maximise: bool
    audited: bool  # False if there is no audit, and the search's queries are reused
    queries: int
    trials: list[int]  # each study's best
    estimates: list[Estimate]  # one for each study; the second has the first's difference from it


def compare(first: StudyReader, second: StudyReader) -> StudyComparison:
    """Return the paired difference of the audit scores of two studies with the same queries."""
    if reason := _find_incompatibility(first, second):
        raise HpoError(
            f"{first.name!r} and {second.name!r} cannot be compared: {reason}. Make both from "
            "the same training rows, with the same [validation]."
        )
    task, splits = first.data.task, first.data.splits
    split = splits.evaluation_split
    sample_scores, best_trials = {}, []
    for key, study in (("first", first), ("second", second)):  # their names may be equal
        trial = study.trial()
        sample_scores[key] = score_split(study.data.catalog, study.params(trial), split)
        best_trials.append(trial.number)
    groups = task.splitter.get_resampling_groups(split)
    estimates = estimate_scores(task.scorer, sample_scores, groups)
    return StudyComparison(
        score=task.scorer.name,
        maximise=task.scorer.maximize,
        audited=splits.has_audit,
        queries=len(split.rows),
        trials=best_trials,
        estimates=[
            _finalize_estimate(study, estimate, sample_scores[estimate.model])
            for estimate, study in zip(estimates, (first, second), strict=True)
        ],
    )


def _finalize_estimate(
    study: StudyReader, estimate: Estimate, sample_scores: np.ndarray
) -> Estimate:
    """Return the best trial's `estimate` with the study's name and its scheme's interval."""
    data = study.data
    score_best_trial = partial(score_split, data.catalog, study.params())
    estimate = data.task.splitter.widen_estimate(
        estimate, data.task.scorer, data.splits, sample_scores, score_best_trial
    )
    return estimate.model_copy(update={"model": study.name})


def _find_incompatibility(first: StudyReader, second: StudyReader) -> str | None:
    one, other = first.definition, second.definition
    if one.task != other.task:
        return f"one is to {one.task} and the other to {other.task}"
    if not _has_same_rows(first.data.train, second.data.train):
        return "their training data differs"
    if one.score != other.score:
        return f"one is scored by {one.score} and the other by {other.score}"
    if one.validation.custom_score != other.validation.custom_score:
        return f"the code of their score {one.score} differs"
    if one.validation.top != other.validation.top:
        return f"one has top {one.validation.top} and the other {other.validation.top}"
    if not all(
        map(np.array_equal, _get_query_arrays(first), _get_query_arrays(second), strict=True)
    ):
        return "their audits have other queries"
    return None


def _get_query_arrays(study: StudyReader) -> list[np.ndarray]:
    """Return the arrays that define the evaluation queries and the rows that they may use."""
    return [*vars(study.data.splits.evaluation_split).values(), study.data.task.groups]


def _has_same_rows(first: Dataset, second: Dataset) -> bool:
    """The context may differ, and so may the selection of a table's features."""
    if not np.array_equal(first.ids, second.ids):
        return False
    if first.target is None or second.target is None:
        return first.columns == second.columns and not (first.values != second.values).sum()
    shared = [name for name in first.columns if name in second.columns]
    first_values, second_values = (
        dataset.values[:, list(map(dataset.columns.index, shared))] for dataset in (first, second)
    )
    has_same_features = np.array_equal(first_values, second_values, equal_nan=True)
    return has_same_features and np.array_equal(first.target, second.target)
