"""The chart of the score surface, in the "Search" section."""

import numpy as np

from hpo.analysis.surface import ScoreSurface
from hpo.analysis.trial_table import TrialTable, needs_log_scale
from hpo.views import charts
from hpo.views.charts import Chart, Json
from hpo.views.formatting import format_number, format_parameter_value

_CONTOUR_LEVEL_COUNT = 12


def plot_surface(surface: ScoreSurface, table: TrialTable) -> Chart:
    """Plot `surface` in 3D, with a slider for its layers, which share one color scale.

    The figure's "flat" entry is a contour plot for phones, print and browsers without WebGL.
    """
    x_name, y_name, *layer_names = surface.axes
    layer_index, sliders = 0, []
    for name in layer_names:
        layer_index = surface.axes[name].index(surface.center[name])
        sliders.append(_make_slider(name, surface.axes[name], surface.scores, layer_index))
    color_scale = charts.make_score_color_scale(surface.scores, table.maximize, table.score_name)
    low, high = color_scale.pop("zmin"), color_scale.pop("zmax")
    grid: Json = {
        "x": charts.to_json_numbers(surface.axes[x_name]),
        "y": charts.to_json_numbers(surface.axes[y_name]),
        "z": charts.to_json_numbers(surface.scores[layer_index]),
        "hovertemplate": f"{x_name} %{{x:.4g}}<br>{y_name} %{{y:.4g}}<br>"
        f"{table.score_name} %{{z:.5g}}<extra></extra>",
        **color_scale,
    }
    best = charts.make_best_trial_trace([surface.center[x_name]], [surface.center[y_name]])
    best["showlegend"] = True
    x_axis = _make_grid_axis(x_name, surface.axes[x_name])
    y_axis = _make_grid_axis(y_name, surface.axes[y_name])

    level_size = (high - low) / _CONTOUR_LEVEL_COUNT or 1
    levels = {"start": low, "end": high, "size": level_size, "showlines": False}
    flat_traces = [grid | {"type": "contour", "contours": levels}, best | {"cliponaxis": False}]
    flat_figure = charts.make_figure(flat_traces, x_axis, y_axis, 420, sliders=sliders)

    best_3d = best | {
        "type": "scatter3d",
        "z": [_get_trial_score(surface, table)],
        "marker": best["marker"] | {"symbol": "diamond", "size": 6},
    }
    traces = [grid | {"type": "surface", "cmin": low, "cmax": high}, best_3d]
    scene = _make_scene(x_axis, y_axis, surface.scores, table.score_name)
    figure = charts.make_figure(traces, {}, {}, 580, scene=scene, sliders=sliders)
    title = f"Score around the best trial: {' × '.join(surface.axes)}"
    caption = _format_caption(surface, table)
    return Chart("surface", title, caption, figure | {"flat": flat_figure}, wide=True)


def _make_grid_axis(name: str, values: list[float]) -> Json:
    """Return an axis whose range is exactly that of the ascending `values`."""
    if needs_log_scale(values):
        axis = charts.make_log_axis(name, values)
    else:
        axis = charts.make_axis(name, type="linear")
    limits = values[0], values[-1]
    axis_range = np.log10(limits) if axis["type"] == "log" else limits
    return axis | {"range": charts.to_json_numbers(axis_range)}


def _make_scene(x_axis: Json, y_axis: Json, scores: np.ndarray, score_name: str) -> Json:
    margin = 0.03 * np.ptp(scores) or 0.01
    z_range = charts.to_json_numbers([scores.min() - margin, scores.max() + margin])
    return {
        "xaxis": x_axis,
        "yaxis": y_axis,
        "zaxis": {"title": {"text": score_name}, "range": z_range},
        "aspectratio": {"x": 1.3, "y": 1.3, "z": 0.8},
        "camera": {"eye": {"x": 1.5, "y": 1.3, "z": 1.05}, "center": {"z": -0.3}},
    }


def _make_slider(name: str, values: list[float], scores: np.ndarray, active_index: int) -> Json:
    """Return a slider that selects one of the (layers, y, x) `scores`, labeled by `values`."""
    steps = [
        {
            "label": format_parameter_value(value),
            "method": "restyle",
            "args": [{"z": [charts.to_json_numbers(layer)]}, [0]],
        }
        for value, layer in zip(values, scores, strict=True)
    ]
    return {
        "active": active_index,
        "steps": steps,
        "currentvalue": {"prefix": f"{name} = "},
        "pad": {"t": 36, "b": 8},
    }


def _get_trial_score(surface: ScoreSurface, table: TrialTable) -> float:
    """Return the best trial's score on the queries of `surface`."""
    return surface.get_center_score() if surface.sample_size else table.scores[table.best_row]


def _format_caption(surface: ScoreSurface, table: TrialTable) -> str:
    method, caveat = "Scored for this page on", "More trials may find it"
    if surface.sample_size:
        method = f"Estimated for this page on a sample of {surface.sample_size:,} of"
        caveat = "That may be due to the sample"
    caption = (
        f"{method} the search's own queries, with the other parameters as in the "
        "best trial. Yellow is better, and the worst quarter share the darkest color."
    )
    point, grid_score = surface.find_best_point(table.maximize)
    trial_score = _get_trial_score(surface, table)
    is_better = grid_score > trial_score if table.maximize else grid_score < trial_score
    if not is_better:
        return f"{caption} No point here beats the best trial."
    values = ", ".join(f"{name} {format_parameter_value(value)}" for name, value in point.items())
    spread = abs(grid_score - trial_score) * 10
    return (
        f"{caption} This grid holds a point better than the best trial: {values} scores "
        f"{format_number(grid_score, spread)}, against {format_number(trial_score, spread)}. "
        f"{caveat}; the audit has not checked it."
    )
