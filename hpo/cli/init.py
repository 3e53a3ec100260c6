import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from hpo.cli.data_options import add_data_options, parse_data_options
from hpo.cli.options import StorageOption
from hpo.cli.printing import print_stdout

_DEFAULT_OUTPUT = Path("study.toml")


@add_data_options
def init_study(
    train: Path,
    test: Annotated[Path | None, Argument()] = None,
    output: Annotated[Path, Option("-o", "--output", help="The file to write.")] = _DEFAULT_OUTPUT,
    score: Annotated[
        str | None, Option(help="The score to optimize, such as auc, or module:function.")
    ] = None,
    direction: Annotated[
        str | None, Option(help="For a custom score: minimize or maximize.")
    ] = None,
    hide: Annotated[
        str | None,
        Option(help="Items to hide in each query: a count (5), a fraction (0.2) or a range (0-5)."),
    ] = None,
    storage: StorageOption = None,
    **options: Any,
) -> None:
    """Write a commented study file for your data."""
    from hpo.api.config_template import init_study_file

    notes = init_study_file(
        output,
        train,
        test,
        score=score,
        direction=direction,
        hide=hide,
        storage=storage,
        **parse_data_options(options),
    )
    argument = f"./{output}" if str(output).startswith("-") else str(output)
    print_stdout(*notes, f"Wrote {output}. Next: hpo run {shlex.quote(argument)}")
