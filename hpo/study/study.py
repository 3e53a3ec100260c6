"""The public `Study` class. Its methods import what they need, so that opening one is fast."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpo.config.base import validate_settings
from hpo.config.parameters import ModelParams
from hpo.config.study import Search
from hpo.config.user_code import allow_module
from hpo.storage import studies
from hpo.storage.database import Database
from hpo.storage.url import StorageURL
from hpo.study.reader import StorageLocation, StudyReader
from hpo.study.settings import attach_objects
from hpo.study.study_files import find_study_by_file, is_study_file
from hpo.workers.progress import Progress

if TYPE_CHECKING:
    import optuna
    import pandas

    from hpo.study.out_of_fold import OutOfFoldPredictor
    from hpo.study.summary import Summary


class Study(StudyReader):
    """A stored study. Get one from `create_study`, `open_study_file` or `load_study`."""

    def run(
        self,
        trials: int | None = None,
        *,
        workers: int | None = None,
        timeout: float | None = None,
        dask: str | None = None,
        on_progress: Callable[[Progress], None] | None = None,
    ) -> Study:
        """Search until the study has `trials` in total, or for `timeout` seconds.

        `workers` defaults to one per core. With 0, this waits for workers that run elsewhere.
        """
        from hpo.study.runner import run_search

        self.migrate(to_write=True)
        if trials is not None:
            self.set_total(trials)
        run_search(
            self.stored,
            self.cache,
            workers=workers,
            timeout=timeout,
            dask=dask,
            on_progress=on_progress,
        )
        return self

    def set_total(self, trials: int) -> None:
        """Set the number of trials at which the study is finished."""
        requested = validate_settings(Search, {"trials": trials}).trials
        total = self.search_space.resolve_trial_count(requested)
        self.stored = self.stored.update(self.definition, total)

    def best_model(self, *, stack: bool = False) -> Any:
        """Return the best trial or the stack as a scikit-learn estimator, fitted on all rows."""
        from hpo.study.predictors import make_best_estimator

        return make_best_estimator(self, stack)

    def save(
        self,
        path: str | Path,
        *,
        trial: int | None = None,
        params: Mapping[str, Any] | ModelParams | None = None,
        stack: bool = False,
        train: str | Path | None = None,
    ) -> str:
        """Write a model file, and return its description. With `train`, refit on that file.

        `params` selects a model as it does for `validate`, whether or not a trial scored it.
        """
        from hpo.study.predictors import save_model

        return save_model(self, Path(path), trial, stack, Path(train) if train else None, params)

    def summary(self, *, keep: bool = False) -> "Summary":
        """Return the best trial's audit score beside the baselines'. `keep` stores it for reuse."""
        from hpo.study.summary import summarize_study

        return summarize_study(self, keep=keep)

    def validate(self, params: Mapping[str, Any] | ModelParams | None = None) -> "pandas.DataFrame":
        """Return the validation queries' ids, folds, true values and out-of-fold predictions.

        The model has the given `params`, or by default the best trial's. Nothing is stored.
        """
        return self._out_of_fold_predictor.predict_frame(params)

    def export(
        self,
        path: str | Path,
        *,
        trial: int | None = None,
        stack: bool = False,
        test: str | Path | None = None,
        ids: str | Path | None = None,
        probabilities: bool | None = None,
        context: str | Path | None = None,
    ) -> str:
        """Write a submission for the stored test set or for `test`, and return its description."""
        from hpo.study.export import export_submission

        test, ids, context = (Path(file) if file else None for file in (test, ids, context))
        return export_submission(self, Path(path), trial, stack, test, ids, probabilities, context)

    def stack(self, **options: Any) -> Any:
        """Train an ensemble of several models, and store it with the study."""
        from hpo.study.stacking import build_stack

        return build_stack(self, **options)

    def to_optuna(self) -> "optuna.Study":
        """Return the study as an Optuna study, whose `sampler` is the one that workers use."""
        import optuna

        from hpo.samplers.optuna_view import make_optuna_sampler

        storage = self.stored.database.to_optuna_storage()
        sampler = make_optuna_sampler(self.definition, self.stored.uid)
        return optuna.load_study(study_name=self.name, storage=storage, sampler=sampler)

    def delete(self) -> None:
        self.stored.delete()

    @cached_property
    def _out_of_fold_predictor(self) -> OutOfFoldPredictor:
        from hpo.study.out_of_fold import OutOfFoldPredictor

        return OutOfFoldPredictor(self)


def load_study(
    study: str | Path,
    *,
    storage: StorageLocation = None,
    cache: StorageLocation = None,
    imports: str | Iterable[str] = (),
    score: Any = None,
    sampler: Any = None,
) -> Study:
    """Open a stored study by its name, or by a study file that defines it.

    A database never causes an import, so `imports` names the modules of a custom score or
    sampler. A `score` or a `sampler` that `create_study` got as an object is passed again.
    """
    for module in [imports] if isinstance(imports, str) else imports:
        allow_module(module)
    database = Database(StorageURL.parse(storage))
    if is_study_file(study):
        loaded = Study(find_study_by_file(database, Path(study)), cache, Path(study))
    else:
        loaded = Study(studies.find_study(database, str(study)), cache)
    attach_objects(loaded.stored, score, sampler)
    return loaded


def list_studies(*, storage: StorageLocation = None) -> list[Study]:
    url = StorageURL.parse(storage)
    if url.is_default and url.file and not url.file.exists():
        return []
    return [Study(stored) for stored in studies.list_studies(Database(url))]
