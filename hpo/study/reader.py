"""Read access to a stored study. Heavy imports are deferred, so that opening one is fast."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from hpo.config.definition import MODEL_VERSION, Definition
from hpo.config.parameters import ModelParams
from hpo.data.dataset import Dataset
from hpo.errors import HpoError
from hpo.samplers.search_space import SearchSpace
from hpo.storage.best_trial import read_best_trial
from hpo.storage.leases import LiveWorker, list_live_workers
from hpo.storage.studies import StoredStudy
from hpo.storage.trials import Trial, read_trials
from hpo.workers.progress import Progress, ProgressMonitor

if TYPE_CHECKING:
    from hpo.models.base import Model
    from hpo.storage.study_data import StudyData

StorageLocation = str | Path | None  # a URL or a path; None for the default

_MAX_TRIAL_NUMBER = 2**31 - 1  # of the database's integer column


class Status(NamedTuple):
    study: str
    task: str
    score: str
    trials: int
    total: int
    best: float | None
    finished: bool
    workers: list[LiveWorker]

    @property
    def state(self) -> Literal["finished", "running", "idle"]:
        return "finished" if self.finished else "running" if self.workers else "idle"

    @property
    def seconds_left(self) -> float | None:
        """The time to reach `total` at the live workers' recent rates, if those are known."""
        rate = 0 if self.finished else sum(worker.rate for worker in self.workers)
        return Progress(self.trials, self.total, self.best, rate).seconds_left


class StudyReader:
    """What the commands' modules take. `Study` adds a method for each command."""

    def __init__(
        self, stored: StoredStudy, cache: StorageLocation = None, study_file: Path | None = None
    ) -> None:
        self.stored = stored
        self.cache = cache
        self.study_file = study_file
        self._is_migrated = False

    @property
    def name(self) -> str:
        return self.stored.name

    @property
    def definition(self) -> Definition:
        return self.stored.definition

    @cached_property
    def data(self) -> "StudyData":
        """The stored training set with its schema, task, models and splits."""
        from hpo.storage.study_data import StudyData

        self.migrate()
        return StudyData(self.stored)

    @cached_property
    def search_space(self) -> SearchSpace:
        return SearchSpace(self.definition)

    def migrate(self, *, to_write: bool = False) -> None:
        """Rescore a study of an earlier model version, before its scores are used."""
        if self.definition.model_version < MODEL_VERSION and (to_write or not self._is_migrated):
            from hpo.storage.cache import CacheDirectory
            from hpo.study.rescoring import rescore_study

            self.stored = rescore_study(self.stored, CacheDirectory(self.cache), to_write=to_write)
        self._is_migrated = True

    def load_test_set(self) -> Dataset | None:
        return self.data.load_test_set()

    def status(self, monitor: ProgressMonitor | None = None) -> Status:
        """Return the study's progress. With a reused `monitor`, only new trials are read."""
        monitor = monitor or ProgressMonitor(self.stored)
        progress = monitor.poll_progress()
        return Status(
            study=self.name,
            task=self.definition.task,
            score=self.definition.score,
            trials=progress.done,
            total=progress.total,
            best=progress.best,
            finished=monitor.counts.is_finished,
            workers=self.stored.read(lambda sql: list_live_workers(sql, self.stored.uid)),
        )

    def trials(self) -> list[Trial]:
        """Return the complete trials, by number."""
        self.migrate()
        return self.stored.read(lambda sql: read_trials(sql, self.stored.study_id))

    def rank_trials(self) -> list[Trial]:
        """Return the complete trials, the best first."""
        best = self.trial().number
        sign = -1 if self.definition.maximize else 1
        return sorted(self.trials(), key=lambda trial: (trial.number != best, sign * trial.value))

    def trial(self, number: int | None = None) -> Trial:
        """Return the complete trial with this `number`, or by default the best."""
        self.migrate()
        study_id, maximize = self.stored.study_id, self.definition.maximize
        if number is None:
            if best := self.stored.read(lambda sql: read_best_trial(sql, study_id, maximize)):
                return best
            raise HpoError(f"The study {self.name!r} has no complete trial yet. Use `hpo run`.")
        if 0 <= number <= _MAX_TRIAL_NUMBER and (
            matches := self.stored.read(lambda sql: read_trials(sql, study_id, number=number))
        ):
            return matches[0]
        raise HpoError(f"{self.name!r} has no complete trial {number}. `hpo trials` lists them.")

    def params(self, trial: int | Trial | None = None) -> ModelParams:
        """Return the parameters of `trial` or of the best, with scales resolved to distances."""
        resolved = trial if isinstance(trial, Trial) else self.trial(trial)
        return self.search_space.get_trial_params(resolved)

    def fit_model(self, trial: int | Trial | None = None) -> "Model":
        """Return the model of `trial` or of the best, fitted on all training rows."""
        return self.data.catalog.fit(self.params(trial))
