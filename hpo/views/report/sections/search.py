"""The "Search" section: the trials, the score surface around the best one, and the search space."""

from hpo.config.space import Dimension, Range
from hpo.views.cards import Card, TextTable
from hpo.views.formatting import format_parameter_value
from hpo.views.report.report_data import ReportData
from hpo.views.report.sections.surface import plot_surface
from hpo.views.trial_charts import plot_heatmaps, plot_history, plot_importances, plot_slices


def build_search_cards(report: ReportData) -> list[Card]:
    table, importances = report.trials, report.importances
    cards: list[Card] = []
    if len(table.numbers) > 1:
        cards.append(plot_history(table))
    if len(importances) > 1:
        cards.append(plot_importances(table, importances))
    cards += plot_slices(table, importances)
    cards += plot_heatmaps(table, importances)
    if report.surface:
        cards.append(plot_surface(report.surface, table))
    cards.append(_build_space_table(report))
    return cards


def _build_space_table(report: ReportData) -> TextTable:
    rows, pinned = [], []
    for name, dimension in report.definition.dimensions.items():
        if dimension.size > 1:
            rows.append([name, _format_dimension(dimension)])
        else:
            pinned.append(f"{name} = {_format_dimension(dimension)}")
    remarks = [f"Pinned: {', '.join(pinned)}."] if pinned else []
    search = report.definition.search
    remarks.append(f"Sampler: {search.sampler}.")
    if search.early_stopping:
        remarks.append(f"It stops after {search.early_stopping:,} trials without improvement.")
    if len(report.trials.columns) > 1 and not report.importances:
        remarks.append("The trials are too few or too alike to say what changes the score.")
    return TextTable("The space", ["parameter", "searched"], rows, remarks)


def _format_dimension(dimension: Dimension) -> str:
    if not isinstance(dimension, Range):
        return ", ".join(map(format_parameter_value, dimension.values))
    bounds = f"{format_parameter_value(dimension.low)} to {format_parameter_value(dimension.high)}"
    if dimension.log:
        return f"{bounds}, on a log scale"
    return f"{bounds} by {format_parameter_value(dimension.step)}" if dimension.step else bounds
