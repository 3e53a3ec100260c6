"""Check a study's settings against the registered parameters, scorers, splitters and samplers."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from hpo.config.base import validate_settings
from hpo.config.data import DataSettings
from hpo.config.space import parse_space
from hpo.config.study import Settings, Validation, read_study_file
from hpo.config.tasks import TaskName
from hpo.config.user_code import allow_reference, register_object
from hpo.errors import HpoError
from hpo.models.registry import get_search_space_spec
from hpo.samplers.registry import check_sampler_name, get_sampler_object_name
from hpo.scoring.registry import is_custom_score
from hpo.splitting.registry import get_splitter_class
from hpo.storage.studies import StoredStudy

log = logging.getLogger(__name__)

type StudyFinder = Callable[[str], StoredStudy | None]  # by name


def read_settings(
    path: Path, name: str | None = None, find_study: StudyFinder | None = None
) -> Settings:
    """Read and check the study file at `path`. `name` overrides the name in it.

    The modules that the file names may then be imported, also from its directory. A file with
    a `target` and no `task` keeps the task of its stored study, or else infers it from the target.
    """
    settings = read_study_file(path, name, partial(_infer_task, find_study))
    try:
        _check_registered_names(settings)
    except HpoError as error:
        raise HpoError(f"{path}: {error}") from None
    _allow_named_modules(settings, path.parent)
    return settings


def parse_settings(values: dict[str, Any]) -> Settings:
    """Check `values`, which have the structure of a study file."""
    settings = validate_settings(Settings, values)
    _check_registered_names(settings)
    return settings


def parse_python_settings(values: dict[str, Any]) -> Settings:
    """Like `parse_settings`, for a program: it may name modules, or give objects.

    The score is registered here. The caller passes a sampler to `attach_objects`.
    """
    validation, search = dict(values["validation"]), dict(values["search"])
    validation_update: dict[str, Any] = {}
    search_update = {}
    if callable(validation.get("score")):
        from hpo.scoring.custom import register_score

        name, description = register_score(validation.pop("score"))
        validation_update = {"score": name, "custom_score": description}
        validation_update["direction"] = validation.pop("direction", None)
        validate_settings(Validation, validation_update)
    if not isinstance(search.get("sampler", ""), str):
        search_update["sampler"] = get_sampler_object_name(search.pop("sampler"))
    settings = parse_settings(values | {"validation": validation, "search": search})
    _allow_named_modules(settings, None)
    sections = {
        "validation": settings.validation.model_copy(update=validation_update),
        "search": settings.search.model_copy(update=search_update),
    }
    return settings.model_copy(update=sections)


def attach_objects(study: StoredStudy, score: Any, sampler: Any) -> None:
    """Give this process the `score` and the `sampler` object of `study`. Each may be None."""
    definition = study.definition
    if score is not None:
        from hpo.scoring.custom import register_score

        if not callable(score) or register_score(score)[1] != definition.validation.custom_score:
            raise HpoError(
                f"The code of `score` differs from that of the study's score {definition.score}. "
                "Pass the same code, or create a new study."
            )
    if sampler is not None:
        if (name := get_sampler_object_name(sampler)) != definition.search.sampler:
            raise HpoError(
                f"`sampler` is a {name}, and the study's is {definition.search.sampler}. "
                "To change it, resume the study with create_study."
            )
        register_object(study.uid, sampler)


def _infer_task(find_study: StudyFinder | None, name: str, data: DataSettings) -> TaskName:
    study = find_study(name) if find_study else None
    if study and study.definition.data and study.definition.data.target == data.target:
        return study.definition.task

    from hpo.data.schema_inference.training_file import infer_file_task

    task, reason = infer_file_task(data)
    log.info("Chose to %s, because %r %s. `task` overrides it.", task, data.target, reason)
    return task


def _allow_named_modules(settings: Settings, directory: Path | None) -> None:
    for name in (settings.validation.score, settings.search.sampler):
        allow_reference(name, directory)


def _check_registered_names(settings: Settings) -> None:
    parse_space(settings.space, get_search_space_spec(settings.task))
    if settings.validation.custom_score:
        raise HpoError("[validation] custom_score is derived from score. Remove it.")
    is_custom_score(settings.task, settings.validation)  # raises for an unknown name
    check_sampler_name(settings.search.sampler)
    if settings.validation.scheme is not None:
        get_splitter_class(settings.validation.scheme)
