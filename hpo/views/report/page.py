"""Render a report's sections as one HTML page, with its scripts and styles inline."""

from importlib.resources import files

import jinja2
from plotly.offline import get_plotlyjs

from hpo.views.cards import SearchableTable
from hpo.views.charts import Chart
from hpo.views.report.report_data import ReportData
from hpo.views.report.sections import build_sections

_SCRIPT_FILES = ("charts.js", "tables.js", "page.js")  # concatenated into one module


def render_report(report: ReportData) -> str:
    sections = build_sections(report)
    cards = [card for section in sections for card in section.cards]
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.from_string(_read_resource("page.jinja")).render(
        study_name=report.study_name,
        model_noun="kNN" if report.is_knn else "model",
        introduction=_format_introduction(report),
        sections=sections,
        figures={card.key: card.figure for card in cards if isinstance(card, Chart)},
        tables={
            card.key: {"formats": list(card.formats.values()), "rows": card.rows}
            for card in cards
            if isinstance(card, SearchableTable)
        },
        style=_read_resource("page.css"),
        script="\n".join(map(_read_resource, _SCRIPT_FILES)),
        plotly=get_plotlyjs(),
    )


def _format_introduction(report: ReportData) -> str:
    definition, target_name = report.definition, report.description.target
    goal = f"predict {target_name}" if target_name else definition.task
    if report.is_knn:
        return f"A weighted k-nearest-neighbor model, tuned to {goal}. {definition.note}"
    return f"The model {report.params.model}, tuned to {goal}. {definition.note}"


def _read_resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")
