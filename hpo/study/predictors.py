"""Build the `Predictor` of a study's trial or stack. Every command that predicts starts here."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hpo
from hpo.config.data import DataSettings
from hpo.config.parameters import ModelParams
from hpo.data.dataset import Dataset
from hpo.errors import HpoError
from hpo.inference.contents import ModelContents, Origin
from hpo.inference.predictor import Predictor
from hpo.storage.arrays import compute_digest
from hpo.storage.cache import CacheDirectory
from hpo.storage.parts import serialize_dataset
from hpo.study.output_paths import check_output_path, get_input_paths
from hpo.study.reader import StudyReader

if TYPE_CHECKING:
    from hpo.data.context.table import ContextTable


def build_predictor(
    study: StudyReader,
    trial: int | None = None,
    stack: bool = False,
    train: Path | None = None,
    params: Mapping[str, Any] | ModelParams | None = None,
) -> Predictor:
    """Return the predictor of a trial or of the stack. It does not read the database again.

    Args:
        study: The study.
        trial: The number of the trial. The default is the best.
        stack: Whether to use the stack. The best trial replaces one that lost on validation.
        train: A new training file, on which the same parameters are fitted.
        params: The parameters of a model to use in place of a trial.
    """
    if stack and trial is not None:
        raise HpoError("--trial and --stack each choose the model. Give only one.")
    if params is not None and (stack or trial is not None):
        raise HpoError("params, trial and stack each choose the model. Give only one.")
    ensemble_arrays = None
    if stack:
        from hpo.study.stacking import load_stack_arrays

        ensemble_arrays = load_stack_arrays(study)
    source, model_params, value = _select_model(study, trial, params)
    data, settings = study.data, study.definition.data
    contents = ModelContents(
        schema=data.schema,
        catalog=data.catalog,
        params=model_params,
        settings=settings,
        ensemble_arrays=ensemble_arrays,
        test=data.load_test_set(),
        template=data.load_template(),
        load_context_table=partial(_load_context_table, settings, data.train),
        splits=data.splits,
        cache=data.scope_cache(CacheDirectory(study.cache)),
    )
    if train:
        from hpo.study.refit import refit_contents

        contents = refit_contents(study, contents, train)
    origin = Origin(
        study=study.name,
        source="the stack" if contents.ensemble_arrays else source,
        score=study.definition.score,
        value=value,
        train_digest=compute_digest(serialize_dataset(contents.catalog.task.train)),
        refitted=train is not None,
        release=hpo.__version__,
        saved=datetime.now(UTC).isoformat(timespec="seconds"),
    )
    return Predictor(replace(contents, origin=origin))


def save_model(
    study: StudyReader,
    path: Path,
    trial: int | None,
    stack: bool,
    train: Path | None,
    params: Mapping[str, Any] | ModelParams | None = None,
) -> str:
    """Write the model file of `build_predictor` to `path`, and return a description of it."""
    check_output_path(path, [*get_input_paths(study), train])
    predictor = build_predictor(study, trial, stack, train, params)
    predictor.save(path)
    row_count = len(predictor.task.train)
    return f"{predictor.origin.source} of {study.name!r}, fitted on {row_count:,} rows"


def make_best_estimator(study: StudyReader, stack: bool) -> Any:
    """Return the best trial, or with `stack` the stack, as a fitted scikit-learn estimator."""
    from hpo.inference.estimators import make_estimator

    return make_estimator(build_predictor(study, stack=stack))


def _select_model(
    study: StudyReader, trial: int | None, given: Mapping[str, Any] | ModelParams | None
) -> tuple[str, ModelParams, float]:
    """Return a description of the model, its parameters and its validation score."""
    if given is None:
        selected = study.trial(trial)
        return f"trial {selected.number}", study.params(selected), selected.value
    from hpo.study.out_of_fold import OutOfFoldPredictor

    return "the given parameters", *OutOfFoldPredictor(study).score_model(given)


def _load_context_table(settings: DataSettings | None, train: Dataset) -> ContextTable | None:
    from hpo.data.context.queries import load_study_context_table

    return load_study_context_table(settings, train)
