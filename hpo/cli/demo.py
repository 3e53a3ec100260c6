from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from hpo.cli.options import CacheOption, StorageOption, WorkersOption
from hpo.cli.printing import print_stdout
from hpo.cli.recommend import recommend_items
from hpo.cli.run import run_study
from hpo.cli.score import score_predictions


def run_demo(
    directory: Annotated[Path, Argument(help="The output directory.")] = Path("demo"),
    example: Annotated[
        Literal["checklists", "table", "baskets"],
        Option(help="Items missing from lists of counts, house prices, or users and items."),
    ] = "checklists",
    trials: Annotated[int, Option(min=1)] = 300,
    seed: Annotated[int, Option(min=0)] = 0,
    workers: WorkersOption = None,
    storage: StorageOption = None,
    cache: CacheOption = None,
) -> None:
    """Simulate data, then search, predict and score.

    It overwrites nothing: if the directory is in use, it takes the next free name.
    """
    from hpo.api.demo import prepare_demo

    study_file = prepare_demo(directory, example, seed, storage)
    study, directory = str(study_file), study_file.parent
    print_stdout(f"Wrote simulated data and its study file to {directory}.")
    if example == "baskets":
        output = directory / "recommendations.csv"
        run_study(study, trials, workers, storage=storage, cache=cache)
        recommend_items(study, directory / "train.csv", output=output, storage=storage, cache=cache)
    else:
        output = directory / "submission.csv"
        run_study(study, trials, workers, output=output, storage=storage, cache=cache)
    print_stdout("Against the simulated solution:")
    score_predictions(output, directory / "solution.csv")
    print_stdout("To look through the trials: hpo dashboard")
