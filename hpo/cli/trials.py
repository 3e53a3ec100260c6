import sys
from typing import Annotated

from typer import Option

from hpo.cli.options import CsvOption, JsonOption, StorageOption, StudyArgument
from hpo.cli.printing import print_json, print_table


def show_trials(
    study: StudyArgument,
    top: Annotated[int | None, Option(min=1, help="Show only this many, the best first.")] = None,
    csv: CsvOption = False,
    storage: StorageOption = None,
    json: JsonOption = False,
) -> None:
    """List a study's complete trials."""
    from hpo.io.csv_writer import write_rows
    from hpo.models.registry import get_search_space_spec
    from hpo.study.study import load_study

    loaded_study = load_study(study, storage=storage)
    definition, trials = loaded_study.definition, loaded_study.trials()
    if top:
        trials = sorted(trials, key=lambda trial: trial.value, reverse=definition.maximize)[:top]
    if json:
        print_json([vars(trial) for trial in trials])
        return
    trial_values = [trial.params | trial.attributes for trial in trials]
    used_names = set().union(*trial_values)
    spec = get_search_space_spec(definition.task)
    names = [name for name in spec if name in used_names and name not in spec.scales]
    header = ["trial", definition.score, *names]
    rows = [
        (trial.number, trial.value, *map(values.get, names))
        for trial, values in zip(trials, trial_values, strict=True)
    ]
    if csv:
        write_rows(sys.stdout, header, rows)
    else:
        print_table(header, rows)
