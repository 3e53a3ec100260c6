"""A self-contained HTML report on a study.

`report_data` computes the contents, `sections` converts them to cards, and `page` renders those.
"""

from pathlib import Path

from hpo.io.atomic import atomic_write
from hpo.study.output_paths import check_output_path, get_input_paths
from hpo.study.study import Study
from hpo.views.report.page import render_report
from hpo.views.report.report_data import collect_report_data


def write_report(study: Study, path: str | Path) -> None:
    """Write the report on the data, the search and the best trial of `study` to `path`."""
    check_output_path(Path(path), get_input_paths(study))
    page = render_report(collect_report_data(study))
    with atomic_write(Path(path)) as file:
        file.write(page.encode(errors="replace"))
