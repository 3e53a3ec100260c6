"""End a study after `early_stopping` trials without improvement.

The rule depends only on the stored trials' numbers and values, so every worker, launcher and
later command reaches the same verdict.
"""

from collections.abc import Sequence
from typing import NamedTuple

from hpo.storage import trials
from hpo.storage.driver import Transaction
from hpo.storage.studies import StoredStudy
from hpo.storage.trials import NewTrial


class BestTrial(NamedTuple):
    """The minimum of these tuples is the first trial with the best score."""

    loss: float
    number: int


def update_best_trial(
    sql: Transaction, study: StoredStudy, best: BestTrial | None, recent_ids: Sequence[int]
) -> BestTrial | None:
    """Return the best of `best` and the newly completed trials, if the study can stop early."""
    definition = study.definition
    if not (definition.search.early_stopping and recent_ids):
        return best
    id_range = min(recent_ids), max(recent_ids)
    recent = trials.read_best_in_range(sql, study.study_id, definition.maximize, *id_range)
    return _select_best(study, best, *recent) if recent else best


def should_stop(study: StoredStudy, best: BestTrial | None, next_number: int) -> bool:
    """Return whether `early_stopping` trials follow `best`, among those below `next_number`."""
    limit = study.definition.search.early_stopping
    return bool(limit and best and next_number - best.number > limit)


def truncate_batch(
    study: StoredStudy, best: BestTrial | None, next_number: int, batch: list[NewTrial]
) -> list[NewTrial]:
    """Return the trials of `batch` up to the one that ends the study."""
    for index, trial in enumerate(batch):
        if should_stop(study, best, next_number + index):
            return batch[:index]
        if trial.value is not None:
            best = _select_best(study, best, trial.value, next_number + index)
    return batch


def _select_best(
    study: StoredStudy, best: BestTrial | None, value: float, number: int
) -> BestTrial:
    candidate = BestTrial(-value if study.definition.maximize else value, number)
    return min(best, candidate) if best else candidate
