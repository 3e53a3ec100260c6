"""Maps of a regressor's predictions and residuals."""

import math

import numpy as np

from hpo.analysis.errors import RegressionErrors
from hpo.views import charts
from hpo.views.charts import BLUE, DARK_GRAY, RED, Chart, Json

_COORDINATE_DIGITS = 10
_DIVERGING_COLOR_SCALE = [[0, BLUE], [0.5, "#eef0f2"], [1, RED]]
_LONGITUDE_TICK_COUNT = 4


def plot_maps(errors: RegressionErrors, rows: np.ndarray, target_name: str) -> list[Chart]:
    """Map those of the queries `rows` that have both coordinates, if any has."""
    x, y = errors.coordinates.values()
    is_located = np.isfinite(x) & np.isfinite(y)
    rows = rows[is_located[rows]]
    if not len(rows):
        return []
    remark = ""
    if len(rows) < (located_count := is_located.sum()):
        remark += f" Dots show {len(rows):,} of {located_count:,} rows."
    if omitted_count := len(is_located) - located_count:
        remark += f" Rows omitted for lack of coordinates: {omitted_count:,} of {len(x):,}."

    predictions, residuals = errors.y_pred[rows], errors.residuals[rows]
    low, high = charts.to_json_numbers(np.quantile(predictions, [0.02, 0.98]))
    prediction_scale = {"colorscale": "Viridis", "cmin": low, "cmax": high}
    limit = float(np.quantile(np.abs(residuals), 0.98))
    residual_scale = {"colorscale": _DIVERGING_COLOR_SCALE, "cmin": -limit, "cmax": limit}
    return [
        Chart(
            "map-predictions",
            f"Map of the predicted {target_name}",
            f"Each row is predicted without its own value.{remark}",
            _make_map_figure(errors, rows, predictions, "predicted", prediction_scale),
        ),
        Chart(
            "map-residuals",
            "Map of the residuals",
            f"The true {target_name} is higher than predicted where red, and lower where blue."
            f"{remark}",
            _make_map_figure(errors, rows, residuals, "residual", residual_scale),
        ),
    ]


def unwrap_longitudes(longitudes: np.ndarray) -> np.ndarray:
    """Add 360 to the western `longitudes`, if that makes their range much narrower."""
    ordered = np.sort(longitudes)
    steps = np.diff(ordered)
    outer_step = 360 - np.ptp(ordered)
    # Worldwide data has no wide step, and keeps its usual layout.
    if not len(steps) or outer_step < 0 or steps.max() < outer_step + 90:
        return longitudes
    return np.where(longitudes <= ordered[steps.argmax()], longitudes + 360, longitudes)


def _make_map_figure(
    errors: RegressionErrors, rows: np.ndarray, values: np.ndarray, title: str, color_scale: Json
) -> Json:
    """Plot the queries `rows` at their coordinates, colored by their `values`."""
    x_name, y_name = errors.coordinates
    x, y = (coordinates[rows] for coordinates in errors.coordinates.values())
    x_axis = charts.make_axis(charts.shorten_label(x_name), nticks=5)
    plotted_x, aspect_ratio = x, 1.0
    if errors.is_geographic and np.abs(y).max() <= 90:
        # A degree of longitude is cos(latitude) times as long as a degree of latitude.
        aspect_ratio = 1 / max(math.cos(math.radians(y.mean())), 0.1)
        plotted_x = unwrap_longitudes(x)
        if (plotted_x != x).any():
            x_axis |= _make_longitude_ticks(plotted_x, first_longitude=-180 if x.min() < 0 else 0)
    marker: Json = {
        "size": 8 if len(rows) < 500 else 5,
        "opacity": 0.9,
        "color": charts.to_json_numbers(values),
        "line": {"width": 0.4, "color": DARK_GRAY},
        "colorbar": charts.make_color_bar(title),
        **color_scale,
    }
    trace = charts.make_scatter_trace([], [], "", BLUE, errors.ids[rows].tolist(), **marker)
    trace["x"] = charts.to_json_numbers(plotted_x, _COORDINATE_DIGITS)
    trace["y"] = charts.to_json_numbers(y, _COORDINATE_DIGITS)
    trace["customdata"] = charts.to_json_numbers(x, _COORDINATE_DIGITS)
    trace["hovertemplate"] = "%{hovertext}<br>%{customdata}, %{y}<br>%{marker.color}<extra></extra>"
    y_axis = charts.make_axis(
        charts.shorten_label(y_name), scaleanchor="x", scaleratio=aspect_ratio
    )
    return charts.make_figure([trace], x_axis, y_axis, 420)


def _make_longitude_ticks(unwrapped: np.ndarray, first_longitude: int) -> Json:
    """Return round ticks around the seam, labeled from `first_longitude` to 360 degrees more."""
    min_step = np.ptp(unwrapped) / _LONGITUDE_TICK_COUNT or 1
    magnitude = 10 ** math.floor(math.log10(min_step))
    step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= min_step)
    seam = first_longitude + 360
    ticks = seam + step * np.arange(-2 * _LONGITUDE_TICK_COUNT, 2 * _LONGITUDE_TICK_COUNT + 1)
    labels = [f"{tick - 360 if tick > seam else tick:.10g}" for tick in ticks]
    return {"tickvals": charts.to_json_numbers(ticks, _COORDINATE_DIGITS), "ticktext": labels}
