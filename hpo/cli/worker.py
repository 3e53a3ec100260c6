from typing import Annotated

from typer import Option

from hpo.cli.options import CacheOption, StorageOption, StudyArgument, TimeoutOption


def run_workers(
    study: StudyArgument,
    workers: Annotated[
        int | None,
        Option(min=1, max=1024, help="Number of worker processes. Default: one per core."),
    ] = None,
    timeout: TimeoutOption = None,
    wait: Annotated[
        float, Option(min=0, metavar="SECONDS", help="How long to wait for the study to exist.")
    ] = 600,
    storage: StorageOption = None,
    cache: CacheOption = None,
) -> None:
    """Join a study from any machine. No data files are needed."""
    from hpo.cli.progress import show_progress
    from hpo.study.runner import run_search, wait_for_study
    from hpo.study.study import load_study

    loaded_study = wait_for_study(lambda: load_study(study, storage=storage, cache=cache), wait)
    loaded_study.migrate(to_write=True)
    with show_progress(loaded_study.definition.score) as on_progress:
        run_search(
            loaded_study.stored,
            cache,
            workers=workers,
            timeout=timeout,
            on_progress=on_progress,
            supervise=True,
        )
