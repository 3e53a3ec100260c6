"""The options and the output that `hpo recommend` and `hpo predict --top` share."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from hpo.cli.options import Command, add_option_group
from hpo.cli.printing import print_json, print_stderr, print_stdout, print_table

if TYPE_CHECKING:
    from hpo.inference.recommendations import Recommendations
    from hpo.inference.similar_items import SimilarItems

# One option for each field of `hpo.inference.options.RecommendOptions`.
_RECOMMEND_OPTIONS: dict[str, Any] = {
    "top": Annotated[int | None, Option(min=1, help="Number of items to rank for each query.")],
    "seen": Annotated[str | None, Option(help='One query instead of FILE: "milk=4, bread".')],
    "similar_to": Annotated[
        str | None, Option(metavar="ITEM", help="List the items that are most similar to this one.")
    ],
    "at": Annotated[str | None, Option(help="The coordinates of --seen, as LAT,LON in degrees.")],
    "on": Annotated[str | None, Option(help="The date of --seen, such as 2024-03-31.")],
    "observer": Annotated[str | None, Option(help="The observer of --seen, as in the data.")],
    "context": Annotated[
        Path | None, Option(help="A file with the coordinates, dates and observers of FILE's rows.")
    ],
    "min_probability": Annotated[
        float | None, Option(help="Omit recommendations with a lower probability.")
    ],
    "likeliest_first": Annotated[
        bool, Option("--likeliest-first", help="Sort all output rows by descending probability.")
    ],
    "explain": Annotated[
        bool, Option("--explain", help="Show the neighbors that support each result.")
    ],
    "allow": Annotated[Path | None, Option(help="A file of the only items to recommend.")],
    "deny": Annotated[Path | None, Option(help="A file of items never to recommend.")],
}


def add_recommend_options(command: Command) -> Command:
    """Decorate a command with the fields of `RecommendOptions`, passed in its `**options`."""
    return add_option_group(command, _RECOMMEND_OPTIONS)


def get_option_paths(options: dict[str, Any]) -> list[Path]:
    """Return the input files among `options`, which an output must not overwrite."""
    return [value for value in options.values() if isinstance(value, Path)]


def write_recommendations(
    recommendations: Recommendations | SimilarItems, output: Path, message: str
) -> None:
    """Write CSV to `output`, then print `message` and any warning about empty lists."""
    from hpo.io.atomic import atomic_write_text

    with atomic_write_text(output) as file:
        recommendations.write_csv(file)
    print_stdout(message)
    if warning := recommendations.describe_empty_lists():
        print_stdout(warning)


def print_recommendations(
    recommendations: Recommendations | SimilarItems, *, csv: bool, json: bool, hide_ids: bool
) -> None:
    """Print CSV, JSON or a table. With `hide_ids`, the table omits the query id."""
    if csv:
        recommendations.write_csv(sys.stdout)
    elif json:
        print_json(list(recommendations.iter_json()))
    else:
        first_column = 1 if hide_ids else 0
        rows = [row[first_column:] for row in recommendations.iter_rows()]
        if rows or not recommendations.describe_empty_lists():
            print_table(recommendations.header[first_column:], rows)
    if warning := recommendations.describe_empty_lists():
        print_warning = print_stderr if csv or json else print_stdout
        print_warning(warning)
