"""Read and write trials in Optuna's tables, in batches.

This bypasses Optuna's public interface, which takes 29 statements per trial. `tables` checks the
schema revision, and the tests compare these rows with those that `Study.add_trial` writes.

Anyone can add a trial through Optuna, with any parameters and any value. Such a trial is foreign:
it was not scored on the study's validation split, so nothing here reads or counts it. To tell them
apart, each trial that a worker writes is signed with the study's uid and its own number.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from hpo.storage.driver import Row, Transaction
from hpo.storage.migrations.unsigned_trials import IS_SCORED_WITHOUT_SIGNATURE
from hpo.storage.optuna_tables import allocate_trial_ids

COMPLETE = "COMPLETE"
FAIL = "FAIL"
WAITING = "WAITING"
RUNNING = "RUNNING"
FOREIGN = "FOREIGN"  # the state that `read_states` gives a complete trial that no worker scored

UID_KEY = "hpo:uid"
SIGNED_KEY = "hpo:signed"  # a study attribute: all of the study's scored trials have signatures
_SIGNATURE_KEY = "hpo:signature"
_QUEUED_PARAMS_KEY = "fixed_params"
_MAX_ID = 2**31 - 1

# SQL expressions on the trial `t` of the study `:study`.
_STUDY_ATTRIBUTE = (
    "(SELECT value_json FROM study_system_attributes WHERE study_id = :study AND key = '{}')"
)
_EXPECTED_SIGNATURE = f"'[' || {_STUDY_ATTRIBUTE.format(UID_KEY)} || ', ' || t.number || ']'"
# Whether a worker scored the complete trial `t`.
IS_SCORED = f"""coalesce(
    (SELECT value_json FROM trial_system_attributes
        WHERE trial_id = t.trial_id AND key = '{_SIGNATURE_KEY}') = {_EXPECTED_SIGNATURE},
    {_STUDY_ATTRIBUTE.format(SIGNED_KEY)} IS NULL AND {IS_SCORED_WITHOUT_SIGNATURE})"""

StateRow = tuple[int, int, str]  # a trial's id, number and state


class EncodedParam(NamedTuple):
    """A parameter as Optuna stores it."""

    name: str
    internal_value: float  # the value, or its index among the choices
    distribution: str  # JSON


@dataclass
class NewTrial:
    """A finished trial that is not stored yet. A `value` of None means that it failed."""

    token: int  # the idempotency key: of trials with the same token, only one is stored
    params: list[EncodedParam]
    value: float | None
    attributes: dict[str, Any]
    started: datetime  # naive UTC
    finished: datetime
    queued_id: int | None = None  # the id of the waiting trial that this one finishes

    @property
    def state(self) -> str:
        return FAIL if self.value is None else COMPLETE


@dataclass
class Trial:
    """A complete trial that a worker scored."""

    number: int
    value: float
    started: datetime
    finished: datetime
    params: dict[str, Any] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)


def read_states(
    sql: Transaction, study_id: int, first_id: int, last_id: int = _MAX_ID
) -> Sequence[StateRow]:
    """Return the trials with ids from `first_id` to `last_id` inclusive, in order of id."""
    return sql.run(
        f"SELECT trial_id, number, CASE WHEN state <> '{COMPLETE}' THEN CAST(state AS TEXT) "
        f"WHEN {IS_SCORED} THEN '{COMPLETE}' ELSE '{FOREIGN}' END FROM trials t "
        "WHERE study_id = :study AND trial_id BETWEEN :first AND :last ORDER BY trial_id",
        study=study_id,
        first=first_id,
        last=last_id,
    )


def read_raw_states(sql: Transaction, study_id: int, first_id: int) -> list[StateRow]:
    """Like `read_states` but faster, because it does not tell foreign trials from complete ones."""
    rows = sql.run(
        "SELECT trial_id, number, CAST(state AS TEXT) FROM trials "
        "WHERE study_id = :study AND trial_id BETWEEN :first AND :last",
        study=study_id,
        first=first_id,
        last=_MAX_ID,
    )
    return sorted(map(tuple, rows))


def select_best_ids(sql: Transaction, ids: list[int], maximize: bool, count: int) -> list[int]:
    """Return the `count` of `ids` whose trials have the best values, best first."""
    query = "SELECT trial_id, value FROM trial_values WHERE trial_id BETWEEN :low AND :high"
    values: dict[int, float] = dict(sql.run(query, low=min(ids), high=max(ids)))
    scored_ids = [trial_id for trial_id in ids if values.get(trial_id) is not None]
    return sorted(scored_ids, key=values.__getitem__, reverse=maximize)[:count]


def append_trials(
    sql: Transaction, study_id: int, first_number: int, trials: list[NewTrial]
) -> list[int]:
    """Insert finished `trials` and return their ids. Requires the study's lock."""
    ids = allocate_trial_ids(sql, len(trials))
    trials_by_id = dict(zip(ids, trials, strict=True))
    rows = []
    for number, (trial_id, trial) in enumerate(trials_by_id.items(), first_number):
        started, finished = _format_time(trial.started), _format_time(trial.finished)
        rows.append((trial_id, number, study_id, trial.state, started, finished))
    sql.insert(
        "trials", "trial_id, number, study_id, state, datetime_start, datetime_complete", rows
    )
    _insert_details(sql, trials_by_id)
    _insert_signatures(sql, study_id, ids[0], ids[-1])
    return ids


def enqueue_trials(
    sql: Transaction, study_id: int, first_number: int, points: list[dict[str, Any]]
) -> None:
    """Insert a waiting trial for the parameters of each point, as `Study.enqueue_trial` does."""
    ids = allocate_trial_ids(sql, len(points))
    sql.insert(
        "trials",
        "trial_id, number, study_id, state",
        [(trial_id, first_number + i, study_id, WAITING) for i, trial_id in enumerate(ids)],
    )
    sql.insert(
        "trial_system_attributes",
        "trial_id, key, value_json",
        [
            (trial_id, _QUEUED_PARAMS_KEY, json.dumps(point))
            for trial_id, point in zip(ids, points, strict=True)
        ],
    )


def read_queued_params(sql: Transaction, trial_id: int) -> dict[str, Any]:
    """Return the parameters with which a waiting trial was enqueued."""
    query = "SELECT value_json FROM trial_system_attributes WHERE trial_id = :id AND key = :key"
    return json.loads(sql.fetch_value(query, id=trial_id, key=_QUEUED_PARAMS_KEY) or "{}")


def finish_queued_trial(sql: Transaction, study_id: int, trial_id: int, trial: NewTrial) -> bool:
    """Store `trial` as the result of `trial_id`. Return False if that is no longer waiting.

    The trial keeps its number and any attributes that the user gave it.
    """
    query = f"SELECT state FROM trials WHERE trial_id = :id{sql.get_lock_clause('trials')}"
    if sql.fetch_value(query, id=trial_id) != WAITING:
        return False
    sql.run(
        "UPDATE trials SET state = :state, datetime_start = :started, "
        "datetime_complete = :finished WHERE trial_id = :id",
        state=trial.state,
        started=trial.started if sql.is_postgres else _format_time(trial.started),
        finished=trial.finished if sql.is_postgres else _format_time(trial.finished),
        id=trial_id,
    )
    for table in ("trial_params", "trial_values"):
        sql.run(f"DELETE FROM {table} WHERE trial_id = :id", id=trial_id)
    for scope, keys in (("user", list(trial.attributes)), ("system", [_SIGNATURE_KEY])):
        query = f"DELETE FROM trial_{scope}_attributes WHERE trial_id = :id AND key IN :keys"
        sql.run(query, id=trial_id, keys=keys)
    _insert_details(sql, {trial_id: trial})
    _insert_signatures(sql, study_id, trial_id, trial_id)
    return True


def read_trials(
    sql: Transaction,
    study_id: int,
    *,
    ids: list[int] | None = None,
    number: int | None = None,
) -> list[Trial]:
    """Return scored trials in order of number: all, those with `ids`, or the one with `number`."""
    condition = "t.study_id = :study"
    bindings: dict[str, Any] = {"study": study_id}
    if ids is not None:
        # The + 0 and the range keep Postgres from scanning the whole study to find a few trials.
        condition = (
            "t.study_id + 0 = :study AND t.trial_id IN :ids AND d.trial_id BETWEEN :low AND :high"
        )
        bindings |= {"ids": ids, "low": min(ids, default=0), "high": max(ids, default=0)}
    elif number is not None:
        condition += " AND t.number = :number"
        bindings["number"] = number

    def select_joined(columns: str, table: str, extra_condition: str = "") -> Sequence[Row]:
        return sql.run(
            f"SELECT t.trial_id, {columns} FROM trials t JOIN {table} d USING (trial_id) "
            f"WHERE {condition} AND t.state = '{COMPLETE}' {extra_condition}",
            **bindings,
        )

    trial_rows = select_joined(
        "number, value, datetime_start, datetime_complete",
        "trial_values",
        f"AND value IS NOT NULL AND {IS_SCORED}",
    )
    params: dict[int, dict[str, Any]] = defaultdict(dict)
    param_rows = select_joined("param_name, param_value, distribution_json", "trial_params")
    for trial_id, name, internal_value, distribution in param_rows:
        params[trial_id][name] = _make_decoder(distribution)(internal_value)
    attributes: dict[int, dict[str, Any]] = defaultdict(dict)
    for trial_id, key, value_json in select_joined("key, value_json", "trial_user_attributes"):
        attributes[trial_id][key] = json.loads(value_json)
    trials = [
        Trial(
            trial_number,
            value,
            _parse_time(started),
            _parse_time(finished),
            params[trial_id],
            attributes[trial_id],
        )
        for trial_id, trial_number, value, started, finished in trial_rows
    ]
    return sorted(trials, key=lambda trial: trial.number)


def read_best_in_range(
    sql: Transaction, study_id: int, maximize: bool, first_id: int, last_id: int
) -> tuple[float, int] | None:
    """Return the value and the number of the first best scored trial in a range of ids."""
    rows = sql.run(
        "SELECT value, number FROM trials t "
        f"JOIN trial_values d USING (trial_id) WHERE study_id = :study AND state = '{COMPLETE}' "
        "AND t.trial_id BETWEEN :first AND :last AND d.trial_id BETWEEN :first AND :last "
        f"AND value IS NOT NULL AND {IS_SCORED} "
        f"ORDER BY value {'DESC' if maximize else 'ASC'}, number LIMIT 1",
        study=study_id,
        first=first_id,
        last=last_id,
    )
    return (rows[0][0], rows[0][1]) if rows else None


def read_failure_reason(sql: Transaction, study_id: int) -> str | None:
    """Return the attribute "error" of the study's latest failed trial that has one."""
    reason = sql.fetch_value(
        "SELECT value_json FROM trials t JOIN trial_user_attributes a USING (trial_id) WHERE "
        f"study_id = :study AND state = '{FAIL}' AND a.key = 'error' ORDER BY number DESC LIMIT 1",
        study=study_id,
    )
    return str(json.loads(reason)) if reason else None


def _insert_signatures(sql: Transaction, study_id: int, first_id: int, last_id: int) -> None:
    """Sign the study's trials with ids from `first_id` to `last_id`, which were just written."""
    sql.run(
        "INSERT INTO trial_system_attributes (trial_id, key, value_json) "
        f"SELECT trial_id, '{_SIGNATURE_KEY}', {_EXPECTED_SIGNATURE} FROM trials t "
        "WHERE study_id = :study AND trial_id BETWEEN :first AND :last",
        study=study_id,
        first=first_id,
        last=last_id,
    )


def _insert_details(sql: Transaction, trials_by_id: dict[int, NewTrial]) -> None:
    """Insert the parameters, value and attributes of each trial."""
    param_rows: list[Row] = []
    value_rows: list[Row] = []
    attribute_rows: list[Row] = []
    for trial_id, trial in trials_by_id.items():
        param_rows += [(trial_id, *param) for param in trial.params]
        if trial.value is not None:
            value_rows.append((trial_id, 0, trial.value, "FINITE"))
        for key, value in trial.attributes.items():
            attribute_rows.append((trial_id, key, json.dumps(value)))
    sql.insert("trial_params", "trial_id, param_name, param_value, distribution_json", param_rows)
    sql.insert("trial_values", "trial_id, objective, value, value_type", value_rows)
    sql.insert("trial_user_attributes", "trial_id, key, value_json", attribute_rows)


@lru_cache(maxsize=256)
def _make_decoder(distribution_json: str) -> Callable[[float], Any]:
    """Return a function that maps Optuna's internal value of a parameter to its actual value."""
    distribution = json.loads(distribution_json)
    if choices := distribution["attributes"].get("choices"):
        return lambda index: choices[int(index)]
    return int if distribution["name"].startswith("Int") else float


def _format_time(timestamp: datetime) -> str:
    return timestamp.isoformat(" ", "microseconds")


def _parse_time(timestamp: str | datetime) -> datetime:
    """Convert SQLite's text timestamps. Postgres already returns datetimes."""
    return datetime.fromisoformat(timestamp) if isinstance(timestamp, str) else timestamp
