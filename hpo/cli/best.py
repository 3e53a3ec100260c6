from typing import TYPE_CHECKING

from hpo.cli.options import JsonOption, StorageOption, StudyArgument
from hpo.cli.printing import print_json

if TYPE_CHECKING:
    from hpo.study.summary import Summary


def show_best_trial(
    study: StudyArgument, storage: StorageOption = None, json: JsonOption = False
) -> None:
    """Show the best trial, and compare its audit score with the baselines."""
    from hpo.study.study import load_study

    print_summary(load_study(study, storage=storage).summary(), json)


def print_summary(summary: Summary, json: bool) -> None:
    if json:
        print_json(summary.model_dump(exclude_none=True))
    else:
        print(summary, flush=True)
