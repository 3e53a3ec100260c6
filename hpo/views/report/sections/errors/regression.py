"""A regressor's errors: residual plots, maps, and the rows with the largest residuals."""

import numpy as np

from hpo.analysis.errors import RegressionErrors
from hpo.analysis.statistics import compute_histogram
from hpo.views import charts
from hpo.views.cards import Card, TextTable
from hpo.views.charts import BLUE, ORANGE, Chart
from hpo.views.formatting import format_number
from hpo.views.report.sections.errors.maps import plot_maps

_MAX_MARKERS = 3000
_WORST_ROW_COUNT = 10


def build_regression_cards(errors: RegressionErrors, target_name: str) -> list[Card]:
    ranked_rows = np.argsort(-np.abs(errors.residuals), kind="stable")
    worst_rows = ranked_rows[:_WORST_ROW_COUNT]
    other_rows = np.random.default_rng(0).permutation(ranked_rows[_WORST_ROW_COUNT:])
    # The worst rows come last, so that they are drawn on top.
    rows = np.concatenate([other_rows[: _MAX_MARKERS - _WORST_ROW_COUNT], worst_rows])
    sampling_remark = ""
    if len(rows) < len(ranked_rows):
        sampling_remark = f" Dots show {len(rows):,} of {len(ranked_rows):,} rows."
    maps = plot_maps(errors, rows, target_name) if errors.coordinates else []
    return [
        *maps,
        _plot_residuals(errors, rows, target_name, sampling_remark),
        _plot_residual_histogram(errors.residuals),
        _build_worst_row_table(errors, worst_rows, target_name),
    ]


def _plot_residuals(
    errors: RegressionErrors, rows: np.ndarray, target_name: str, sampling_remark: str
) -> Chart:
    x_range = [errors.y_pred.min(), errors.y_pred.max()]
    zero_line = charts.make_line_trace(x_range, [0, 0], "", ORANGE, dash="dot")
    markers = charts.make_scatter_trace(
        errors.y_pred[rows], errors.residuals[rows], "", BLUE, errors.ids[rows].tolist()
    )
    figure = charts.make_figure(
        [zero_line, markers],
        charts.make_axis(f"predicted {charts.shorten_label(target_name)}"),
        charts.make_axis("residual"),
        showlegend=False,
    )
    caption = f"The true {target_name} less the prediction.{sampling_remark}"
    return Chart("residuals", "Residuals", caption, figure)


def _plot_residual_histogram(residuals: np.ndarray) -> Chart:
    centers, counts = zip(*compute_histogram(residuals), strict=True)
    figure = charts.make_figure(
        [charts.make_bar_trace(centers, counts, "", BLUE)],
        charts.make_axis("residual"),
        charts.make_axis("rows"),
        bargap=0.05,
    )
    return Chart("residual-sizes", "Distribution of the residuals", "", figure)


def _build_worst_row_table(
    errors: RegressionErrors, worst_rows: np.ndarray, target_name: str
) -> TextTable:
    columns = [errors.ids[worst_rows].tolist()]
    for values in (*errors.coordinates.values(), errors.y_true, errors.y_pred):
        spread = np.nanstd(values)
        columns.append([format_number(value, spread) for value in values[worst_rows]])
    columns.append([format_number(residual) for residual in errors.residuals[worst_rows]])
    header = ["row", *errors.coordinates, target_name, "predicted", "residual"]
    return TextTable("The worst rows", header, [list(row) for row in zip(*columns, strict=True)])
