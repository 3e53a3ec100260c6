from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from hpo.cli.options import CsvOption, JsonOption, ProbabilitiesOption
from hpo.cli.printing import print_stdout
from hpo.cli.recommend_options import (
    add_recommend_options,
    get_option_paths,
    print_recommendations,
    write_recommendations,
)
from hpo.errors import HpoError


@add_recommend_options
def predict_from_model(
    model: Annotated[Path, Argument(help="A model file that `hpo save` wrote.")],
    file: Annotated[Path | None, Argument(help="The rows to predict for.")] = None,
    output: Annotated[
        Path | None, Option("-o", "--output", help="The file to write. Optional with --top.")
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Copy this input column to the output.")
    ] = None,
    interval: Annotated[
        float | None,
        Option(metavar="LEVEL", help="Add prediction intervals with this coverage, such as 0.9."),
    ] = None,
    grid: Annotated[
        float | None,
        Option(metavar="CELL_SIZE", help="Predict a map's cells, in place of the rows of FILE."),
    ] = None,
    probabilities: ProbabilitiesOption = None,
    csv: CsvOption = False,
    json: JsonOption = False,
    **options: Any,
) -> None:
    """Predict with a saved model, without a database.

    The output is that of `hpo export`. With --top, it is that of `hpo recommend`, and the same
    options apply. For a table, --explain adds the training rows with the largest weights.
    """
    from hpo.inference.map_grid import write_grid_predictions
    from hpo.inference.options import RecommendOptions
    from hpo.inference.predictor import Predictor
    from hpo.inference.submission import write_predictions
    from hpo.study.output_paths import check_output_path

    is_ranking = bool(options["top"]) or options["similar_to"] is not None
    if grid is not None and (file or keep or is_ranking or options["context"] or not output):
        raise HpoError(
            "--grid writes the cells of a map to -o OUTPUT. Give that, and leave out FILE, --keep, "
            "--context and --top."
        )
    if is_ranking:
        if keep or interval is not None or probabilities is not None:
            raise HpoError(
                "--top writes ranked lists. Leave out --keep, --interval and --probabilities."
            )
    else:
        _reject_ranking_options(options | {"csv": csv, "json": json})
        if grid is None and not (file and output):
            raise HpoError("Without --top, `hpo predict` requires both FILE and -o OUTPUT.")
    if output:
        check_output_path(output, [model, file, *get_option_paths(options)])
    predictor = Predictor.load(model)
    message = f"Wrote {output} from {predictor.origin.source} of {predictor.origin.study!r}"
    columns: dict[str, Any] = {
        "interval": interval,
        "probabilities": probabilities,
        "explain": options["explain"],
    }
    if grid is not None and output:
        cell_count = write_grid_predictions(predictor, grid, output, **columns)
        print_stdout(f"{message} on {cell_count:,} cells.")
        return
    if file and output and not is_ranking:
        row_count = write_predictions(
            predictor, file, output, context=options["context"], keep=keep or (), **columns
        )
        print_stdout(f"{message} on {row_count:,} rows.")
        return
    recommendations = predictor.list_items(file, RecommendOptions(**options))
    if output:
        write_recommendations(recommendations, output, f"{message}.")
    else:
        print_recommendations(recommendations, csv=csv, json=json, hide_ids=bool(options["seen"]))


def _reject_ranking_options(options: dict[str, Any]) -> None:
    """Raise if an option that applies only to ranked lists was given without --top."""
    for name, value in options.items():
        if name not in ("context", "explain") and value is not None and value is not False:
            flag = name.replace("_", "-")
            raise HpoError(f"--{flag} applies to ranked lists. Add --top N, or remove --{flag}.")
