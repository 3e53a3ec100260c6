from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from hpo.cli.best import print_summary
from hpo.cli.options import (
    CacheOption,
    JsonOption,
    StorageOption,
    StudyArgument,
    TimeoutOption,
    WorkersOption,
)
from hpo.cli.printing import print_json, print_stderr, print_stdout
from hpo.errors import HpoError

if TYPE_CHECKING:
    from hpo.study.study import Study


def run_study(
    study: StudyArgument,
    trials: Annotated[int | None, Option(min=1, help="The study's total number of trials.")] = None,
    workers: WorkersOption = None,
    timeout: TimeoutOption = None,
    name: Annotated[str | None, Option(help="Overrides the name in the study file.")] = None,
    start_from: Annotated[
        str | None,
        Option("--from", metavar="OLD", help="Start with the compatible trials of the study OLD."),
    ] = None,
    dask: Annotated[str | None, Option(metavar="ADDRESS", help="Run on a Dask cluster.")] = None,
    output: Annotated[Path | None, Option("-o", "--output", help="Write a submission.")] = None,
    storage: StorageOption = None,
    cache: CacheOption = None,
    json: JsonOption = False,
) -> None:
    """Create or resume a study, and search.

    With --workers 0 the study is left to `hpo worker`; -o then waits for it to finish.
    """
    from hpo.cli.progress import show_progress
    from hpo.study.opening import open_study_file
    from hpo.study.study_files import is_study_file

    if is_study_file(study):
        if output:
            _check_output_for_study_file(Path(study), output, storage)
        opened_study = open_study_file(
            study, name=name, trials=trials, start_from=start_from, storage=storage, cache=cache
        )
    elif name or start_from:
        raise HpoError("--name and --from make a new study, so STUDY must be a study file.")
    else:
        opened_study = _resume_study(study, trials, output, storage, cache)
    if workers == 0 and not output:
        _print_trial_counts(opened_study, json)
        return

    from hpo.study.runner import run_search

    with show_progress(opened_study.definition.score) as on_progress:
        run_search(
            opened_study.stored,
            cache,
            workers=workers,
            timeout=timeout,
            dask=dask,
            on_progress=on_progress,
            supervise=True,
        )
    print_summary(opened_study.summary(keep=True), json)
    if output:
        print_message = print_stderr if json else print_stdout
        print_message(f"Wrote {output} from {opened_study.export(output)}.")


def _resume_study(
    name: str, trials: int | None, output: Path | None, storage: str | None, cache: Path | None
) -> Study:
    """Open the stored study `name` for writing, after checking that it can export to `output`."""
    from hpo.study.output_paths import check_output_path, get_input_paths
    from hpo.study.study import load_study

    study = load_study(name, storage=storage, cache=cache)
    if output:
        check_output_path(output, get_input_paths(study))
        if "test" not in study.definition.digests:
            raise HpoError(
                "-o needs a test set, and the study has none. Use `hpo export --test FILE`."
            )
    study.migrate(to_write=True)
    print_stderr(f"Resumed the study {study.name!r} in {study.stored.database.url}.")
    if trials:
        study.set_total(trials)
    return study


def _check_output_for_study_file(study_file: Path, output: Path, storage: str | None) -> None:
    """Check `output` before the study is created, so that an error leaves nothing behind."""
    from hpo.config.study import read_data_settings
    from hpo.storage.database import Database
    from hpo.storage.url import StorageURL
    from hpo.study.output_paths import check_output_path

    data_settings = read_data_settings(study_file)
    database = Database(StorageURL.parse(storage))
    check_output_path(output, [study_file, database, *data_settings.paths])
    if not data_settings.test:
        raise HpoError("-o needs a test set. Add test to [data], or use `hpo export --test FILE`.")


def _print_trial_counts(study: Study, json: bool) -> None:
    status = study.status()
    if json:
        print_json({"study": study.name, "trials": status.trials, "total": status.total})
    else:
        print_stdout(
            f"{study.name!r} has {status.trials} of {status.total} trials. Next: hpo worker"
        )
