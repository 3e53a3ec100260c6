from typing import Annotated

import typer

from hpo.cli.options import StorageOption, StudyArgument
from hpo.cli.printing import print_stdout
from hpo.errors import HpoError


def delete_study(
    study: StudyArgument,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Skip the confirmation.")] = False,
    storage: StorageOption = None,
) -> None:
    """Delete a study with its trials and its copy of the data."""
    from hpo.study.study import load_study

    loaded_study = load_study(study, storage=storage)
    try:
        is_confirmed = yes or typer.confirm(
            f"Delete {loaded_study.name!r} and its {loaded_study.status().trials} trials?"
        )
    except typer.Abort:
        is_confirmed = False
    if not is_confirmed:
        raise HpoError("Nothing was deleted. Answer y, or give --yes.")
    loaded_study.delete()
    print_stdout(f"Deleted {loaded_study.name!r}.")
