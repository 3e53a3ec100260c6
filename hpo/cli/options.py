"""The arguments and options that several commands share."""

from collections.abc import Callable, Mapping
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from hpo.config.user_code import allow_module

type Command = Callable[..., None]

StudyArgument = Annotated[
    str, Argument(metavar="STUDY", help="A study file (.toml) or a study's name.")
]
StorageOption = Annotated[
    str | None,
    Option(metavar="URL", help="The database. Default: HPO_STORAGE, or storage/studies.db."),
]
CacheOption = Annotated[
    Path | None,
    Option(
        "--cache",
        metavar="DIRECTORY",
        help="The distance cache. Default: HPO_CACHE, or storage/cache.",
    ),
]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]
CsvOption = Annotated[bool, Option("--csv", help="Print CSV.")]
WorkersOption = Annotated[
    int | None, Option(min=0, max=1024, help="Number of worker processes. Default: one per core.")
]
TimeoutOption = Annotated[
    float | None, Option(min=0, metavar="SECONDS", help="Stop the search after this time.")
]
TrialOption = Annotated[
    int | None, Option("--trial", min=0, help="Use this trial instead of the best.")
]
StackOption = Annotated[bool, Option("--stack", help="Use the stack that `hpo stack` stored.")]
ProbabilitiesOption = Annotated[
    bool | None,
    Option(
        help="Write probabilities. Default: only if the score or the sample submission needs them.",
        show_default=False,
    ),
]


def add_option_group(command: Command, annotations: Mapping[str, Any]) -> Command:
    """Replace `**options` in the signature that Typer sees by one option for each annotation.

    `annotations` maps parameter names to `Annotated[type, Option(...)]`. The default of a `bool`
    is False, and that of any other type is None.
    """
    original = signature(command)
    parameters = [p for p in original.parameters.values() if p.kind != Parameter.VAR_KEYWORD]
    for name, annotation in annotations.items():
        default = False if annotation.__origin__ is bool else None
        command.__annotations__[name] = annotation
        parameters.append(
            Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        )
    command.__signature__ = original.replace(parameters=parameters)  # type: ignore[attr-defined]
    return command


_ImportOption = Annotated[
    list[str] | None,
    Option(
        "--import",
        metavar="MODULE",
        help="Allow the import of the module with the study's custom score or sampler.",
    ),
]


def add_import_option(command: Command) -> Command:
    """Return `command` with the option --import, if it opens a database."""
    if "storage" not in signature(command).parameters:
        return command

    @wraps(command)
    def run_with_modules(*, modules: list[str] | None, **options: Any) -> None:
        for module in modules or ():
            allow_module(module, Path.cwd())
        command(**options)

    run_with_modules.__annotations__ = dict(command.__annotations__)
    return add_option_group(run_with_modules, {"modules": _ImportOption})
