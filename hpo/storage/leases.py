"""A study's workers and their claims on work. A claim expires when its worker's heartbeat stops.

In every function, `uid` is the study's uid and `worker` is a worker's id.
"""

import os
import socket
from typing import NamedTuple

from hpo.storage.driver import Transaction

HEARTBEAT_TIMEOUT = 10.0  # seconds without a heartbeat until other workers may take over claims

# The kinds of claim. The claimed item is a grid's work unit or a queued trial's id.
GRID = "grid"
QUEUED = "queued"

_IS_LIVE = f"uid = :uid AND seen > {{now}} - {HEARTBEAT_TIMEOUT}"
_SELECT_LIVE_WORKERS = f"SELECT worker FROM hpo_workers WHERE {_IS_LIVE}"
_FROM_WORKER_ROW = "FROM hpo_workers WHERE uid = :uid AND worker = :worker"


class LiveWorker(NamedTuple):
    host: str
    pid: int
    trials: int
    rate: float  # recent trials per second
    silent_seconds: float  # since the last heartbeat


def register_worker(sql: Transaction, uid: str, worker: str) -> int:
    """Add a worker, and return how many joined the study before it. Requires the study's lock."""
    ordinal = sql.fetch_value(f"SELECT ordinal {_FROM_WORKER_ROW}", uid=uid, worker=worker)
    if ordinal is None:
        ordinal = sql.fetch_value("SELECT starts FROM hpo_studies WHERE uid = :uid", uid=uid)
        sql.run("UPDATE hpo_studies SET starts = starts + 1 WHERE uid = :uid", uid=uid)
        sql.run(
            "INSERT INTO hpo_workers (uid, worker, host, pid, ordinal, trials, rate, seen) "
            "VALUES (:uid, :worker, :host, :pid, :ordinal, 0, 0, {now})",
            uid=uid,
            worker=worker,
            host=socket.gethostname(),
            pid=os.getpid(),
            ordinal=ordinal,
        )
    return ordinal


def record_heartbeat(sql: Transaction, uid: str, worker: str, trials: int, rate: float) -> None:
    """Renew a worker's claims, and store its count of `trials` and its `rate` per second."""
    sql.run(
        "UPDATE hpo_workers SET seen = {now}, trials = :trials, rate = :rate "
        "WHERE uid = :uid AND worker = :worker",
        uid=uid,
        worker=worker,
        trials=trials,
        rate=rate,
    )


def unregister_worker(sql: Transaction, uid: str, worker: str) -> int:
    """Remove a worker that exited or died, which frees its claims. Return its trial count."""
    trial_count = sql.fetch_value(f"SELECT trials {_FROM_WORKER_ROW}", uid=uid, worker=worker)
    sql.run(f"DELETE {_FROM_WORKER_ROW}", uid=uid, worker=worker)
    return trial_count or 0


def list_live_workers(sql: Transaction, uid: str) -> list[LiveWorker]:
    """Return the workers with a recent heartbeat, in the order in which they joined."""
    rows = sql.run(
        "SELECT host, pid, trials, rate, {now} - seen FROM hpo_workers "
        f"WHERE {_IS_LIVE} ORDER BY ordinal",
        uid=uid,
    )
    return [LiveWorker(*row) for row in rows]


def claim_queued(sql: Transaction, uid: str, worker: str, waiting_ids: list[int]) -> int | None:
    """Claim and return the lowest of `waiting_ids` that no other live worker has claimed."""
    rows = sql.run(
        f"SELECT item FROM hpo_claims WHERE uid = :uid AND kind = '{QUEUED}' "
        f"AND worker <> :worker AND worker IN ({_SELECT_LIVE_WORKERS})",
        uid=uid,
        worker=worker,
    )
    claimed_ids = {item for (item,) in rows}
    trial_id = min(set(waiting_ids) - claimed_ids, default=None)
    if trial_id is not None:
        _assign_claim(sql, uid, worker, QUEUED, trial_id)
    return trial_id


def claim_units(sql: Transaction, uid: str, worker: str, count: int, unit_count: int) -> list[int]:
    """Claim up to `count` of a grid's `unit_count` work units, and return their indices.

    The worker's own claims come first, then expired claims, then units that were never claimed.
    """
    rows = sql.run(
        f"SELECT item FROM hpo_claims WHERE uid = :uid AND kind = '{GRID}' "
        f"AND (worker = :worker OR worker NOT IN ({_SELECT_LIVE_WORKERS})) "
        "ORDER BY worker <> :worker, item",
        uid=uid,
        worker=worker,
    )
    units = [item for (item,) in rows[:count]]
    next_unit = sql.fetch_value("SELECT next_unit FROM hpo_studies WHERE uid = :uid", uid=uid)
    new_units = range(next_unit, min(next_unit + count - len(units), unit_count))
    if new_units:
        query = "UPDATE hpo_studies SET next_unit = :next_unit WHERE uid = :uid"
        sql.run(query, uid=uid, next_unit=new_units.stop)
    units.extend(new_units)
    for unit in units:
        _assign_claim(sql, uid, worker, GRID, unit)
    return units


def release_claims(sql: Transaction, uid: str, kind: str, items: list[int]) -> None:
    """Delete the claims of `kind` on `items`, whose trials have been written."""
    if items:
        query = "DELETE FROM hpo_claims WHERE uid = :uid AND kind = :kind AND item IN :items"
        sql.run(query, uid=uid, kind=kind, items=items)


def _assign_claim(sql: Transaction, uid: str, worker: str, kind: str, item: int) -> None:
    sql.run(
        "INSERT INTO hpo_claims (uid, kind, item, worker) VALUES (:uid, :kind, :item, :worker) "
        "ON CONFLICT (uid, kind, item) DO UPDATE SET worker = :worker",
        uid=uid,
        kind=kind,
        item=item,
        worker=worker,
    )
