from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from hpo.cli.options import (
    CacheOption,
    CsvOption,
    JsonOption,
    StackOption,
    StorageOption,
    StudyArgument,
    TrialOption,
)
from hpo.cli.recommend_options import (
    add_recommend_options,
    get_option_paths,
    print_recommendations,
    write_recommendations,
)


@add_recommend_options
def recommend_items(
    study: StudyArgument,
    file: Annotated[
        Path | None, Argument(help="The lists to recommend for; may be the training file.")
    ] = None,
    trial: TrialOption = None,
    stack: StackOption = False,
    output: Annotated[Path | None, Option("-o", "--output", help="Write CSV to this file.")] = None,
    csv: CsvOption = False,
    storage: StorageOption = None,
    cache: CacheOption = None,
    json: JsonOption = False,
    **options: Any,
) -> None:
    """Rank the items to recommend for each list, or the items similar to one."""
    from hpo.inference.options import RecommendOptions
    from hpo.study.output_paths import check_output_path, get_input_paths
    from hpo.study.recommend import recommend_from_study
    from hpo.study.study import load_study

    loaded_study = load_study(study, storage=storage, cache=cache)
    if output:
        inputs = [*get_input_paths(loaded_study), file, *get_option_paths(options)]
        check_output_path(output, inputs)
    recommendations = recommend_from_study(
        loaded_study, file, RecommendOptions(**options), trial=trial, stack=stack
    )
    if output:
        write_recommendations(recommendations, output, f"Wrote {output}.")
    else:
        print_recommendations(recommendations, csv=csv, json=json, hide_ids=bool(options["seen"]))
