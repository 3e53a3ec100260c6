"""A worker's access to storage: its unwritten trials, its claims, and other workers' trials."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from hpo.errors import HpoError
from hpo.storage import leases, trial_budget, trials
from hpo.storage.driver import Transaction
from hpo.storage.studies import StoredStudy
from hpo.storage.trial_budget import InsertResult, TrialCounts
from hpo.storage.trials import NewTrial, Trial

BATCH_SECONDS = 0.4  # the minimum flush interval
# Writes are serialized by the study's lock, so the interval grows with the number of workers.
_BATCH_SECONDS_PER_WORKER = 0.06
_MAX_BATCH_SECONDS = 3.0
_STALL_INTERVALS = 1.5  # without a heartbeat, after which a worker counts as blocked or dead
_IDLE_SECONDS_PER_WORKER = 0.03
_MAX_UNITS_PER_CLAIM = 64
# If each of many workers read every trial of the others, reading would dominate its time.
_FETCH_LIMIT = 500
_FETCHED_BEST_COUNT = 50
_IDS_PER_QUERY = 2000


class TrialBuffer:
    """Registers a worker and buffers its trials. It is not thread-safe.

    `flush_and_claim` makes all of the worker's writes and claims, in one transaction.

    Args:
        study: The study to join.
        worker_id: A unique id of the worker.
        grid_unit_count: The number of work units of a grid, or 0 for any other sampler.

    Attributes:
        worker_index: The number of workers that joined the study before this one.
        counts: The study's trial counts at the latest flush.
        claimed_units: The grid units that this worker has claimed and not finished.
        claimed_trial: The id and the fixed parameters of a claimed enqueued trial.
    """

    def __init__(self, study: StoredStudy, worker_id: str, grid_unit_count: int = 0) -> None:
        self.worker_index = study.write(
            lambda sql: leases.register_worker(sql, study.uid, worker_id)
        )
        self.counts = TrialCounts()
        self.claimed_units: list[int] = []
        self.claimed_trial: tuple[int, dict[str, object]] | None = None
        self._study = study
        self._worker_id = worker_id
        self._grid_unit_count = grid_unit_count
        self._pending_trials: list[NewTrial] = []
        self._finished_units: list[int] = []  # those whose last trials are pending
        self._batch_counts: dict[int, int] = {}  # the scored batches of each started unit
        self._units_per_claim = 1
        self._live_worker_count = 1
        self._written_count = 0
        self._trial_rate = 0.0  # trials per second
        self._trial_quota = 0.0  # this worker's part of the remaining budget
        self._unread_ids: list[int] = []
        self._fetch_limit: int | None = None  # a new worker reads the whole history
        self._last_flush_time = self._batch_start_time = time.monotonic()
        self._is_closed = False

    @property
    def needs_flush(self) -> bool:
        """Whether there are pending trials that reach the flush interval or the worker's quota."""
        if not self._pending_trials:
            return False
        is_expired = time.monotonic() - self._batch_start_time > self._flush_interval
        return is_expired or len(self._pending_trials) >= self._trial_quota

    @property
    def remaining_trials(self) -> int:
        """The budget that remained at the latest flush, less the pending trials."""
        return self.counts.capacity - len(self._pending_trials)

    @property
    def _flush_interval(self) -> float:
        scaled = min(_BATCH_SECONDS_PER_WORKER * self._live_worker_count, _MAX_BATCH_SECONDS)
        return max(BATCH_SECONDS, scaled)

    def add_trial(self, trial: NewTrial, *, queued_id: int | None = None) -> None:
        """Add a sampled trial, or the result of the enqueued trial with the id `queued_id`."""
        if queued_id is not None:
            trial = replace(trial, queued_id=queued_id)
        self._pending_trials.append(trial)

    def add_grid_batch(self, unit_index: int, batch: list[NewTrial]) -> None:
        """Add the trials of the next batch of a grid unit."""
        self._pending_trials += batch
        self._batch_counts[unit_index] = self.count_scored_batches(unit_index) + 1

    def count_scored_batches(self, unit_index: int) -> int:
        return self._batch_counts.get(unit_index, 0)

    def finish_unit(self, unit_index: int) -> None:
        """Mark a grid unit as fully scored, so that the next flush releases its claim."""
        self._batch_counts.pop(unit_index, None)
        self._finished_units.append(unit_index)

    def wait_for_work(self) -> None:
        """Sleep before the next claim, for a time that grows with the number of workers."""
        time.sleep(min(_IDLE_SECONDS_PER_WORKER * self._live_worker_count, BATCH_SECONDS))

    def flush_and_claim(self, *, claim: bool = True) -> None:
        """Write the pending trials and, if `claim` is true, claim more work."""
        study = self._study
        elapsed = time.monotonic() - self._last_flush_time
        if self._finished_units and elapsed < self._flush_interval / 2:
            self._units_per_claim = min(2 * len(self._finished_units), _MAX_UNITS_PER_CLAIM)
        # Only a decrease is smoothed: an underestimate would make other workers exceed the budget.
        latest_rate = len(self._pending_trials) / max(elapsed, 1e-3)
        rate = max(latest_rate, (self._trial_rate + latest_rate) / 2)
        if self._live_worker_count > 2 or not self.counts.newest_id:
            # Reading first shortens the write transaction, which holds the study's lock.
            counts = study.read(lambda sql: trial_budget.count_trials(sql, study, self.counts))
            self._update_counts(counts)
        result = study.write(lambda sql: self._write_and_claim(sql, rate, claim))
        self._update_counts(result.counts, result.ids)
        self._trial_rate = rate
        self._written_count += len(result.ids)
        if self._pending_trials:
            self._fetch_limit = max(_FETCH_LIMIT, 2 * len(self._pending_trials))
        if not result.all_accepted:
            self._batch_counts.clear()  # the rejected points must be rescored if the budget grows
        self._pending_trials = []
        self._finished_units = []
        self._last_flush_time = self._batch_start_time = time.monotonic()

    def fetch_new_trials(self) -> list[Trial]:
        """Return the trials that other workers have completed since the previous call.

        If there are more than the fetch limit, return only the best and the latest.
        """
        study = self._study
        if self._fetch_limit and len(self._unread_ids) > self._fetch_limit:
            unread_ids, maximize = self._unread_ids, study.definition.maximize
            best_ids = study.read(
                lambda sql: trials.select_best_ids(sql, unread_ids, maximize, _FETCHED_BEST_COUNT)
            )
            latest_ids = unread_ids[_FETCHED_BEST_COUNT - self._fetch_limit :]
            self._unread_ids = sorted({*best_ids, *latest_ids})
        new_trials: list[Trial] = []
        while ids := self._unread_ids[:_IDS_PER_QUERY]:
            new_trials += study.read(lambda sql: trials.read_trials(sql, study.study_id, ids=ids))
            del self._unread_ids[:_IDS_PER_QUERY]
        # Reading does not count against the flush interval, or it could leave no time to score.
        self._batch_start_time = time.monotonic()
        return new_trials

    @contextmanager
    def run_heartbeat(self) -> Iterator[None]:
        """Renew the worker's claims from a thread, whenever a long trial delays the next flush."""
        stop_event = threading.Event()
        thread = threading.Thread(target=self._send_heartbeats, args=(stop_event,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join(0.1)  # it takes longer only while it is blocked on the database

    def close(self) -> None:
        """Write the pending trials and unregister the worker. It is idempotent."""
        if self._is_closed:
            return
        if self._pending_trials:
            self.flush_and_claim(claim=False)
        study = self._study
        study.database.write(lambda sql: leases.unregister_worker(sql, study.uid, self._worker_id))
        self._is_closed = True

    def _update_counts(self, counts: TrialCounts, own_ids: Iterable[int] = ()) -> None:
        self.counts = counts
        if not self._grid_unit_count:  # a grid does not depend on other workers' results
            self._unread_ids += sorted(set(counts.recent_ids) - set(own_ids))

    def _send_heartbeats(self, stop_event: threading.Event) -> None:
        def record_heartbeat(sql: Transaction) -> None:
            leases.record_heartbeat(
                sql, self._study.uid, self._worker_id, self._written_count, self._trial_rate
            )

        while not stop_event.wait(1):
            if time.monotonic() - self._last_flush_time > leases.HEARTBEAT_TIMEOUT / 5:
                with suppress(HpoError):  # the next flush raises the same error
                    self._study.database.write(record_heartbeat)

    def _write_and_claim(self, sql: Transaction, rate: float, claim: bool) -> InsertResult:
        study_uid, worker_id = self._study.uid, self._worker_id
        result = trial_budget.insert_trials(sql, self._study, self.counts, self._pending_trials)
        written_count = self._written_count + len(result.ids)
        leases.record_heartbeat(sql, study_uid, worker_id, written_count, rate)
        queued_ids = [trial.queued_id for trial in self._pending_trials if trial.queued_id]
        leases.release_claims(sql, study_uid, leases.QUEUED, queued_ids)
        if result.all_accepted:
            leases.release_claims(sql, study_uid, leases.GRID, self._finished_units)
        self._update_quota(leases.list_live_workers(sql, study_uid), result.counts.capacity)
        self.claimed_trial = None
        self.claimed_units = []
        if claim:
            self._claim_work(sql, result.counts)
        return result

    def _update_quota(self, live_workers: list[leases.LiveWorker], capacity: int) -> None:
        """Divide `capacity` among the workers, less an estimate of their unwritten trials."""
        self._live_worker_count = max(1, len(live_workers))
        stall_timeout = _STALL_INTERVALS * self._flush_interval
        unwritten_count = sum(
            worker.rate * worker.silent_seconds
            for worker in live_workers
            if worker.silent_seconds < stall_timeout
        )
        self._trial_quota = (capacity - int(unwritten_count)) / self._live_worker_count

    def _claim_work(self, sql: Transaction, counts: TrialCounts) -> None:
        study_uid, worker_id = self._study.uid, self._worker_id
        if counts.waiting_ids:
            trial_id = leases.claim_queued(sql, study_uid, worker_id, list(counts.waiting_ids))
            if trial_id is not None:
                self.claimed_trial = trial_id, trials.read_queued_params(sql, trial_id)
        if self._grid_unit_count and counts.capacity:
            self.claimed_units = leases.claim_units(
                sql, study_uid, worker_id, self._units_per_claim, self._grid_unit_count
            )
