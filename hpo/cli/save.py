from pathlib import Path
from typing import Annotated

from typer import Option

from hpo.cli.options import CacheOption, StackOption, StorageOption, StudyArgument, TrialOption
from hpo.cli.printing import print_stdout


def save_model(
    study: StudyArgument,
    output: Annotated[Path, Option("-o", "--output", help="The model file to write.")],
    trial: TrialOption = None,
    stack: StackOption = False,
    train: Annotated[
        Path | None, Option(help="Refit on this file with the same parameters.")
    ] = None,
    storage: StorageOption = None,
    cache: CacheOption = None,
) -> None:
    """Write the best model to one file, which predicts without the database."""
    from hpo.study.study import load_study

    loaded_study = load_study(study, storage=storage, cache=cache)
    description = loaded_study.save(output, trial=trial, stack=stack, train=train)
    print_stdout(f"Wrote {output}: {description}.")
