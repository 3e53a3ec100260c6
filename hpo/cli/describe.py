from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from hpo.cli.data_options import add_data_options, parse_data_options
from hpo.cli.options import JsonOption
from hpo.cli.printing import print_json, print_stderr, print_stdout, print_table


@add_data_options
def describe_data(
    file: Annotated[Path, Argument(help="A training file, or a study file (.toml).")],
    test: Annotated[Path | None, Argument(help="A test file to compare it with.")] = None,
    json: JsonOption = False,
    **options: Any,
) -> None:
    """Summarize the data, and suggest kernel widths and a hide_rule."""
    from hpo.api.describing import describe_files
    from hpo.views.description import build_description_tables

    description, notes = describe_files(file, test, **parse_data_options(options))
    for note in notes:
        print_stderr(note)
    if json:
        print_json(description.model_dump(exclude_none=True))
        return
    for table in build_description_tables(description):
        print_stdout(table.title)
        if table.rows:
            print_table(table.header, table.rows, "  ")
        print_stdout(*(f"  {remark}" for remark in table.remarks), "")
