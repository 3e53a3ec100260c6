from pathlib import Path
from typing import Annotated

from typer import Option

from hpo.cli.options import (
    CacheOption,
    ProbabilitiesOption,
    StackOption,
    StorageOption,
    StudyArgument,
    TrialOption,
)
from hpo.cli.printing import print_stdout
from hpo.errors import HpoError


def export_predictions(
    study: StudyArgument,
    output: Annotated[Path, Option("-o", "--output", help="The submission to write.")],
    trial: TrialOption = None,
    stack: StackOption = False,
    test: Annotated[
        Path | None, Option(help="Predict for this file instead of the stored test set.")
    ] = None,
    ids: Annotated[
        Path | None, Option(help="A submission_ids.csv that defines the ids and their order.")
    ] = None,
    context: Annotated[Path | None, Option(help="A file with the context of --test.")] = None,
    probabilities: ProbabilitiesOption = None,
    out_of_fold: Annotated[
        bool, Option("--out-of-fold", help="Write the validation queries' targets and predictions.")
    ] = False,
    storage: StorageOption = None,
    cache: CacheOption = None,
) -> None:
    """Write the best trial's predictions as a submission."""
    from hpo.study.study import load_study

    loaded_study = load_study(study, storage=storage, cache=cache)
    if out_of_fold:
        from hpo.study.out_of_fold import write_out_of_fold

        if stack or test or ids:
            raise HpoError(
                "--out-of-fold writes one trial's validation predictions. "
                "Leave out --stack, --test and --ids."
            )
        query_count = write_out_of_fold(loaded_study, output, trial)
        print_stdout(f"Wrote {output} with {query_count:,} queries.")
        return
    source = loaded_study.export(
        output,
        trial=trial,
        stack=stack,
        test=test,
        ids=ids,
        probabilities=probabilities,
        context=context,
    )
    print_stdout(f"Wrote {output} from {source}.")
