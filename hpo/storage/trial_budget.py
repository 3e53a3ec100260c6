"""Count a study's trials, and insert new ones without exceeding the budget or adding duplicates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import batched
from typing import NamedTuple

from hpo.storage import early_stopping, trials
from hpo.storage.driver import Transaction
from hpo.storage.studies import StoredStudy
from hpo.storage.trials import COMPLETE, FAIL, RUNNING, WAITING, NewTrial, StateRow

_TOKENS_PER_QUERY = 5000


@dataclass(frozen=True)
class TrialCounts:
    """A snapshot of a study's progress.

    Each is computed incrementally from the previous one, so its cost does not grow with the study.
    """

    budget: int = 0
    done: int = 0  # trials that count toward the budget; in a grid, queued trials do not
    next_number: int = 0
    waiting_ids: tuple[int, ...] = ()  # the queued trials that fit in the budget
    capacity: int = 0  # how many more sampled trials fit in the budget
    complete: int = 0
    recent_ids: tuple[int, ...] = ()  # the trials that completed since the previous snapshot
    unfinished_ids: tuple[int, ...] = ()  # waiting and running trials, the only mutable ones
    newest_id: int = 0
    sampled: int = 0  # trials that workers appended, which excludes queued trials
    failed: int = 0  # outside a grid, they do not count toward the budget
    best: early_stopping.BestTrial | None = None  # tracked only for early stopping
    stopped_early: bool = False

    @property
    def is_finished(self) -> bool:
        return (self.done >= self.budget or self.stopped_early) and not self.waiting_ids


class InsertResult(NamedTuple):
    counts: TrialCounts
    ids: list[int]  # of the trials that this call stored
    all_accepted: bool  # False if some new trials did not fit in the budget


def count_trials(sql: Transaction, study: StoredStudy, previous: TrialCounts) -> TrialCounts:
    """Return the current counts. For the first call, pass `TrialCounts()` as `previous`."""
    query = "SELECT budget, sampled FROM hpo_studies WHERE uid = :uid"
    budget, sampled = sql.run(query, uid=study.uid)[0]
    new_rows = _read_new_states(sql, study, previous, sampled)
    rows = [*_read_unfinished_states(sql, study, previous), *new_rows]

    def select_ids(*states: str) -> tuple[int, ...]:
        return tuple(trial_id for trial_id, _, state in rows if state in states)

    recent_ids = select_ids(COMPLETE)
    waiting_ids = select_ids(WAITING)
    complete = previous.complete + len(recent_ids)
    if study.definition.search.sampler == "grid":
        done = sampled
        capacity = budget - done
    else:
        done = complete
        waiting_ids = waiting_ids[: max(budget - done, 0)]
        capacity = budget - done - len(waiting_ids)
    newest_id, next_number = previous.newest_id, previous.next_number
    if new_rows:
        newest_id, newest_number, _ = new_rows[-1]
        next_number = newest_number + 1
    best = early_stopping.update_best_trial(sql, study, previous.best, recent_ids)
    stopped_early = capacity > 0 and early_stopping.should_stop(study, best, next_number)
    return TrialCounts(
        budget=budget,
        done=done,
        next_number=next_number,
        waiting_ids=waiting_ids,
        capacity=0 if stopped_early else max(capacity, 0),
        complete=complete,
        recent_ids=recent_ids,
        unfinished_ids=select_ids(WAITING, RUNNING),
        newest_id=newest_id,
        sampled=sampled,
        failed=previous.failed + len(select_ids(FAIL)),
        best=best,
        stopped_early=stopped_early,
    )


def insert_trials(
    sql: Transaction, study: StoredStudy, previous: TrialCounts, batch: list[NewTrial]
) -> InsertResult:
    """Store the trials of `batch` that are new and fit the budget. Requires the study's lock."""
    counts = count_trials(sql, study, previous)
    ids = []
    for trial in batch:
        if trial.queued_id in counts.waiting_ids and trials.finish_queued_trial(
            sql, study.study_id, trial.queued_id, trial
        ):
            ids.append(trial.queued_id)
    new_trials = _drop_duplicates(sql, study, [trial for trial in batch if trial.queued_id is None])
    accepted = early_stopping.truncate_batch(
        study, counts.best, counts.next_number, new_trials[: counts.capacity]
    )
    if accepted:
        ids += trials.append_trials(sql, study.study_id, counts.next_number, accepted)
        sql.insert("hpo_written", "uid, token", [(study.uid, trial.token) for trial in accepted])
        sql.run(
            "UPDATE hpo_studies SET sampled = sampled + :count WHERE uid = :uid",
            count=len(accepted),
            uid=study.uid,
        )
    if ids:
        updated = count_trials(sql, study, counts)
        counts = replace(updated, recent_ids=counts.recent_ids + updated.recent_ids)
    return InsertResult(counts, ids, all_accepted=len(accepted) == len(new_trials))


def _drop_duplicates(sql: Transaction, study: StoredStudy, batch: list[NewTrial]) -> list[NewTrial]:
    """Return one trial of `batch` for each token that is not stored yet."""
    trials_by_token = {trial.token: trial for trial in batch}
    query = "SELECT token FROM hpo_written WHERE uid = :uid AND token IN :tokens"
    for tokens in batched(list(trials_by_token), _TOKENS_PER_QUERY, strict=False):
        for (token,) in sql.run(query, uid=study.uid, tokens=list(tokens)):
            del trials_by_token[token]
    return list(trials_by_token.values())


def _read_new_states(
    sql: Transaction, study: StoredStudy, previous: TrialCounts, sampled: int
) -> Sequence[StateRow]:
    """Return the states of the trials that were added since `previous`."""
    first_id = previous.newest_id + 1
    if previous.newest_id:
        # If workers appended all the new trials, none is foreign.
        rows = trials.read_raw_states(sql, study.study_id, first_id)
        if len(rows) == sampled - previous.sampled:
            return rows
    return trials.read_states(sql, study.study_id, first_id)


def _read_unfinished_states(
    sql: Transaction, study: StoredStudy, previous: TrialCounts
) -> list[StateRow]:
    """Return the current states of the trials that were unfinished in `previous`."""
    if not (ids := set(previous.unfinished_ids)):
        return []
    rows = trials.read_states(sql, study.study_id, min(ids), max(ids))
    return [row for row in rows if row[0] in ids]
