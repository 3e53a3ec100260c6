"""The worker loop: suggest points, score them, and write the finished trials in batches."""

import math
import secrets
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime

from hpo.config.definition import MODEL_VERSION
from hpo.errors import HpoError
from hpo.models.objective import Objective
from hpo.samplers.grid import Grid
from hpo.samplers.registry import create_sampler, is_optuna_sampler, load_optuna_factory
from hpo.samplers.search_space import Point, SearchSpace, hash_params
from hpo.storage.cache import CacheDirectory
from hpo.storage.studies import StoredStudy
from hpo.storage.study_data import StudyData
from hpo.storage.trials import NewTrial, Trial
from hpo.workers.point_screen import PointScreen
from hpo.workers.trial_buffer import TrialBuffer

_MAX_RESAMPLES = 200  # random replacements of a duplicate, before the space counts as exhausted
# Consecutive failed trials of one worker that stop the run: in a search with no complete trial,
# and in any other, such as a grid, whose neighboring points tend to fail together.
_MAX_INITIAL_FAILURES = 30
_MAX_FAILURES = 500


def check_model_version(study: StoredStudy) -> None:
    """Raise HpoError if the study's trials were scored by another version of the models."""
    version = study.definition.model_version
    if version != MODEL_VERSION:
        raise HpoError(
            f"The study {study.name!r} has model version {version}, and this knn-hpo has "
            f"{MODEL_VERSION}, so their scores would not compare. Install the release that "
            "created the study, or start a new one with --name."
        )


def check_user_code(study: StoredStudy) -> None:
    """Raise HpoError unless this process has the study's custom score and sampler, if any."""
    validation, sampler = study.definition.validation, study.definition.search.sampler
    if validation.custom_score:
        from hpo.scoring.custom import load_score

        load_score(study.definition.score, validation.custom_score)
    if is_optuna_sampler(sampler):
        load_optuna_factory(sampler, 0, study.uid)


def make_failure_error(summary: str, reason: str | None) -> HpoError:
    """Return the error that stops a run because of failed trials. `reason` is the latest one's."""
    return HpoError(
        f"{summary}. The last one: {(reason or 'no reason was recorded').rstrip('.')}. "
        "Correct the score, or narrow [space]."
    )


def load_objective(study: StoredStudy, cache: CacheDirectory, threads: int = 1) -> Objective:
    """Load all data that scoring reads. Workers that are forked afterwards share that memory."""
    check_model_version(study)
    check_user_code(study)
    objective = StudyData(study).make_objective(cache, threads)
    objective.prepare()
    return objective


class _TrialInterrupted(Exception):
    """Another thread closed the worker's buffer while a trial was being scored."""


class Worker:
    """Scores a study's trials. Pending trials are written however the loop ends.

    One thread calls `run`. Any other may call `stop_immediately`.

    Args:
        study: The study to join.
        objective: The result of `load_objective`.
        worker_id: A unique id of this worker.
        should_stop: Polled between trials.
    """

    def __init__(
        self,
        study: StoredStudy,
        objective: Objective,
        worker_id: str,
        should_stop: Callable[[], bool],
    ) -> None:
        definition = study.definition
        self._objective = objective
        self._should_stop = should_stop
        self._search_space = SearchSpace(definition)
        self._grid = Grid(self._search_space) if definition.search.sampler == "grid" else None
        self._buffer = TrialBuffer(study, worker_id, self._grid.unit_count if self._grid else 0)
        self._sampler = create_sampler(
            definition, self._search_space, self._buffer.worker_index, study.uid
        )
        self._sampler.screen = PointScreen(objective, self._search_space, self._release_buffer)
        self._sampler.starting_values = [
            params.to_dict() for params in objective.get_starting_params()
        ]
        self._loss_sign = -1 if definition.maximize else 1
        self._suggestions: deque[Point] = deque()
        self._tried_hashes: set[int] = set()
        self._is_space_exhausted = False
        self._is_interrupted = False
        self._consecutive_failures = 0
        self._has_complete_trial = False
        self._buffer_lock = threading.Lock()  # `run` holds it, except while a trial is scored

    def run(self) -> None:
        """Score trials until the study is finished or `should_stop` returns True."""
        buffer = self._buffer
        with self._buffer_lock, buffer.run_heartbeat(), suppress(_TrialInterrupted):
            while not self._should_stop():
                buffer.flush_and_claim()
                if buffer.counts.is_finished:
                    break
                new_trials = buffer.fetch_new_trials()
                try:
                    self._fill_buffer(new_trials)
                except BaseException:
                    buffer.close()
                    raise
            buffer.close()

    def stop_immediately(self) -> None:
        """Write the pending trials and unregister now. `should_stop` must already return True.

        The trial in progress is discarded, since it may be building a large cache.
        """
        with self._buffer_lock:
            self._is_interrupted = True
            self._buffer.close()

    @contextmanager
    def _release_buffer(self) -> Iterator[None]:
        """Allow `stop_immediately` during a long computation that does not use the buffer."""
        self._buffer_lock.release()
        try:
            yield
        finally:
            self._buffer_lock.acquire()
        if self._is_interrupted:
            raise _TrialInterrupted

    def _fill_buffer(self, new_trials: list[Trial]) -> None:
        """Record other workers' trials, then score points until the next flush is needed."""
        buffer = self._buffer
        for trial in new_trials:
            self._record_result(self._search_space.match_point(trial.params), trial.value)
        if buffer.claimed_trial:
            self._score_queued_trial(*buffer.claimed_trial)
        elif self._grid and buffer.claimed_units:
            self._score_grid_units(self._grid)
        elif buffer.counts.capacity and not self._grid:
            while not (self._should_stop() or buffer.needs_flush):
                self._score_next_suggestion()
                if self._sampler.is_exploring and not self._suggestions:
                    break  # flush now, or other workers would repeat these expensive trials
        else:
            buffer.wait_for_work()

    def _score_queued_trial(self, trial_id: int, fixed_values: dict[str, object]) -> None:
        """Score an enqueued trial. Invalid parameters make it a failed trial."""
        space, unit = self._search_space, self._objective.get_typical_distance
        try:
            with self._release_buffer():
                point = space.complete_point(fixed_values, self._sampler.sample_coordinates(), unit)
                self._objective.check_params(space.make_params(point, unit))
        except HpoError as error:
            now = _get_utc_time()
            trial = NewTrial(0, [], None, {"error": str(error)}, now, now)
        else:
            (trial,) = self._score_points([point])
            self._record_result(space.match_point(point), trial.value)
        self._buffer.add_trial(trial, queued_id=trial_id)

    def _score_grid_units(self, grid: Grid) -> None:
        buffer = self._buffer
        for unit_index in buffer.claimed_units:
            for batch in grid.get_batches(unit_index)[buffer.count_scored_batches(unit_index) :]:
                if self._should_stop() or buffer.needs_flush:
                    return
                trials = self._score_points(batch)
                buffer.add_grid_batch(unit_index, trials)
                self._check_failures(trials)
            buffer.finish_unit(unit_index)

    def _score_next_suggestion(self) -> None:
        if not self._suggestions:
            self._suggestions.extend(self._sampler.suggest_points(self._buffer.remaining_trials))
        point = self._suggestions.popleft()
        for _ in range(0 if self._is_space_exhausted else _MAX_RESAMPLES):
            if hash_params(point) not in self._tried_hashes:
                break
            point = self._search_space.decode_coordinates(self._sampler.sample_coordinates())
        (trial,) = self._score_points([point])
        if trial.token in self._tried_hashes:
            # The budget exceeds the space. A random token stops storage from dropping the repeat.
            self._is_space_exhausted = True
            trial = replace(trial, token=secrets.randbits(63))
        self._record_result(point, trial.value)
        self._buffer.add_trial(trial)
        self._check_failures([trial])

    def _check_failures(self, trials: list[NewTrial]) -> None:
        """Raise HpoError if too many trials in a row have failed."""
        if any(trial.value is not None for trial in trials):
            self._consecutive_failures = 0
            self._has_complete_trial = True
            return
        self._consecutive_failures += len(trials)
        may_recover = self._grid or self._has_complete_trial or self._buffer.counts.complete
        if self._consecutive_failures >= (_MAX_FAILURES if may_recover else _MAX_INITIAL_FAILURES):
            summary = f"{self._consecutive_failures} trials in a row failed"
            raise make_failure_error(summary, trials[-1].attributes["error"])

    def _score_points(self, points: list[Point]) -> list[NewTrial]:
        """Score points that differ only in the batched parameter. They share the time equally."""
        space, unit = self._search_space, self._objective.get_typical_distance
        start_time = _get_utc_time()
        with self._release_buffer():
            batch = [space.make_params(point, unit) for point in points]
            results = self._objective.evaluate(batch)
        duration = (_get_utc_time() - start_time) / len(points)
        trials = []
        for index, (point, params, result) in enumerate(zip(points, batch, results, strict=True)):
            started = start_time + index * duration
            trials.append(space.make_trial(point, params, result, started, started + duration))
        return trials

    def _record_result(self, point: Point | None, score: float | None) -> None:
        """Report a trial to the sampler, unless it lies outside the space."""
        if point is not None:
            self._tried_hashes.add(hash_params(point))
            loss = math.inf if score is None else self._loss_sign * score
            self._sampler.observe_trial(point, loss)


def _get_utc_time() -> datetime:
    """Return the current UTC time as a naive datetime, which is what storage expects."""
    return datetime.now(UTC).replace(tzinfo=None)
