import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from hpo.cli.options import StorageOption, StudyArgument
from hpo.cli.printing import print_stdout

# One thread imports scikit-learn while others make many short calls that release the GIL. By
# default, each of those calls would then wait 5 ms to get it back.
_SWITCH_INTERVAL_SECONDS = 1e-4


def create_report(
    study: StudyArgument,
    output: Annotated[Path, Option("-o", "--output", help="The HTML page to write.")],
    storage: StorageOption = None,
) -> None:
    """Write one HTML page on the data, the search and the best model."""
    from hpo.study.study import load_study
    from hpo.views.report import write_report

    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
    write_report(load_study(study, storage=storage), output)
    print_stdout(f"Wrote {output}. It opens in a browser, offline.")
