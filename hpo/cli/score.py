from pathlib import Path
from typing import Annotated

from typer import Option

from hpo.cli.options import JsonOption
from hpo.cli.printing import print_json, print_stdout


def score_predictions(
    submission: Path,
    solution: Path,
    top: Annotated[int | None, Option(min=1, help="Score recommendations at this rank.")] = None,
    json: JsonOption = False,
) -> None:
    """Score a submission against its solution, or recommendations against held-out items."""
    from hpo.api.scoring import score_submission

    scores = score_submission(submission, solution, top)
    if json:
        print_json(scores)
    else:
        print_stdout(*(f"{name} {value:.7g}" for name, value in scores.items()))
