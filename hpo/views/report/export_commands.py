"""Build the shell commands that reproduce a study's predictions."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from hpo.data.dataset import DataKind
from hpo.study.output_paths import try_read_toml
from hpo.study.reader import StudyReader
from hpo.study.study_files import is_study_file
from hpo.study.summary import BEST_TRIAL

TEST_FILE_PLACEHOLDER = "TEST_FILE"


class _Subcommand(NamedTuple):
    name: str
    arguments: list[str]  # positional, after the study's name
    options: list[str]
    output_file: str


def build_export_commands(
    study: StudyReader, trial_number: int, *, include_stack: bool, directory: Path | None = None
) -> dict[str, str]:
    """Return a command for each model, by name, with the recommended model first.

    The commands contain no password, and write to different files. They work in any directory, or
    else in `directory`, even after it is moved: the paths under it are then relative.
    """
    subcommand = _select_subcommand(study, directory)
    arguments = [_choose_study_argument(study, directory), *subcommand.arguments]
    url = study.stored.database.url
    if url.file:
        url = replace(url, file=_shorten_path(url.file, directory))
    common_options = [*subcommand.options, "--storage", url.public_url]

    def format_command(model_options: list[str], output_file: str) -> str:
        options = [*model_options, "-o", output_file, *common_options]
        if any(argument.startswith("-") for argument in arguments):
            return shlex.join(["hpo", subcommand.name, *options, "--", *arguments])
        return shlex.join(["hpo", subcommand.name, *arguments, *options])

    trial_options = ["--trial", str(trial_number)]
    if not include_stack:
        return {BEST_TRIAL: format_command(trial_options, subcommand.output_file)}
    return {
        "stack": format_command(["--stack"], subcommand.output_file),
        BEST_TRIAL: format_command(trial_options, f"trial-{trial_number}.csv"),
    }


def _shorten_path(path: Path, directory: Path | None) -> Path:
    """Return `path` relative to `directory` if it lies there, and otherwise absolute."""
    path = path.absolute()
    return path.relative_to(directory) if directory and path.is_relative_to(directory) else path


def _choose_study_argument(study: StudyReader, directory: Path | None) -> str:
    """Prefer a study file under `directory`, since it finds the test file after a move."""
    if is_study_file(study.name) and study.study_file:  # the name would be parsed as a path
        return str(_shorten_path(study.study_file, directory))
    if directory and (file := _find_study_file(study, directory)):
        return str(_shorten_path(file, directory))
    return study.name


def _find_study_file(study: StudyReader, directory: Path) -> Path | None:
    """Return a file under `directory` with the name, training file and test file of `study`."""
    data = study.definition.data
    if not (data and data.test):
        return None
    candidates = [study.study_file.absolute()] if study.study_file else []
    for parent in (data.train.absolute().parent, directory):
        candidates += sorted(parent.glob("*.toml"))
    for file in candidates:
        settings = try_read_toml(file)
        section = settings.get("data")
        if settings.get("name") != study.name or not isinstance(section, dict):
            continue
        paths = [(file.parent / str(section.get(key))).resolve() for key in ("train", "test")]
        if file.is_relative_to(directory) and paths == [data.train.resolve(), data.test.resolve()]:
            return file
    return None


def _select_subcommand(study: StudyReader, directory: Path | None) -> _Subcommand:
    definition = study.definition
    # A submission has a row for each user and item, which is too large for interactions.
    if study.data.train.kind is DataKind.INTERACTIONS:
        query_file = TEST_FILE_PLACEHOLDER
        if data_settings := definition.data:
            query_file = str(_shorten_path(data_settings.test or data_settings.train, directory))
        return _Subcommand("recommend", [query_file], [], "recommendations.csv")
    options = [] if "test" in definition.digests else ["--test", TEST_FILE_PLACEHOLDER]
    return _Subcommand("export", [], options, "submission.csv")
