"""The report's sections. Each module converts `ReportData` to the cards of one section."""

from typing import NamedTuple

from hpo.views.cards import Card
from hpo.views.report.report_data import ReportData
from hpo.views.report.sections.data import build_data_cards
from hpo.views.report.sections.errors import build_error_cards
from hpo.views.report.sections.model import build_model_cards
from hpo.views.report.sections.reproduce import build_command_cards
from hpo.views.report.sections.result import build_result_cards
from hpo.views.report.sections.search import build_search_cards


class Section(NamedTuple):
    key: str  # the HTML id
    title: str
    cards: list[Card]
    introduction: str = ""


def build_sections(report: ReportData) -> list[Section]:
    """Return the sections in page order, omitting those without cards."""
    summary = report.summary
    split_name = "audit" if summary.audited else "validation"
    error_introduction = f"The best trial's, on the {summary.queries:,} {split_name} queries."
    sections = [
        Section("result", "Result", build_result_cards(report)),
        Section("data", "Data", build_data_cards(report.description)),
        Section("search", "Search", build_search_cards(report)),
        Section("model", "Best trial", build_model_cards(report)),
        Section("errors", "Errors", build_error_cards(report), error_introduction),
        Section("reproduce", "Reproduce", build_command_cards(report)),
    ]
    return [section for section in sections if section.cards]
