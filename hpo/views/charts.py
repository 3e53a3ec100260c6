"""Builders of plotly.js figures, axes and traces, as JSON-compatible dictionaries."""

import html
import math
import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from os.path import commonprefix
from typing import Any, NamedTuple

import numpy as np

type Json = dict[str, Any]

# The palette of Okabe and Ito, which is safe for color blindness.
COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
BLUE, ORANGE, RED = COLORS[0], COLORS[1], COLORS[5]
GRAY, DARK_GRAY = "#9aa5b1", "#5a6875"

MAX_MARKERS = 1500  # per chart

_LABEL_WIDTH = 22  # characters per line of a label; more would crowd out the chart on a phone
_MAX_TICKS = 7
_AXIS_DEFAULTS = {
    "automargin": True,
    "autotickangles": [0, -90],
    "gridcolor": "#e9edf1",
    "zeroline": False,
    "linecolor": "#c9d1d9",
}


class Chart(NamedTuple):
    key: str  # the HTML id
    title: str
    caption: str
    figure: Json
    wide: bool = False  # whether it spans the full width of the page


def escape_label(label: str) -> str:
    """Escape user text for Plotly, which interprets tags such as <a> and <b> in labels."""
    return html.escape(label, quote=False)


def wrap_label(label: str, width: int) -> str:
    """Escape `label` and wrap it in lines of at most `width` characters."""
    return "<br>".join(map(escape_label, textwrap.wrap(label, width)))


def shorten_label(label: str) -> str:
    """Escape `label` and fit it in two lines. A longer label keeps its start and its end."""
    if " " in label:
        lines = textwrap.wrap(label, _LABEL_WIDTH)
    else:  # break a name such as Turdus_migratorius after an underscore
        spaced_lines = textwrap.wrap(label.replace("_", "_ "), _LABEL_WIDTH)
        lines = [line.replace(" ", "") for line in spaced_lines]
    if len(lines) > 2:
        lines = [f"{label[: _LABEL_WIDTH - 1]}…", label[-_LABEL_WIDTH:]]
    return "<br>".join(map(escape_label, lines))


def shorten_distinct_labels(labels: Sequence[str]) -> list[str]:
    """Apply `shorten_label`. Labels that would then be equal lose their common prefix instead."""
    groups = defaultdict(list)
    for label in dict.fromkeys(labels):
        groups[shorten_label(label)].append(label)
    shortened: dict[str, str] = {}
    for short_label, group in groups.items():
        prefix = commonprefix(group)  # noqa: RUF071 (these are not paths)
        if len(group) == 1 or len(prefix) <= 1:
            shortened |= dict.fromkeys(group, short_label)
            continue
        word_start = max(prefix.rfind(" "), prefix.rfind("_")) + 1
        is_near = word_start > 1 and len(prefix) - word_start < _LABEL_WIDTH // 2
        remainders = [f"…{label[word_start if is_near else len(prefix) :]}" for label in group]
        shortened |= zip(group, shorten_distinct_labels(remainders), strict=True)
    return [shortened[label] for label in labels]


def to_json_numbers(values: Any, digits: int = 7) -> list[Any]:
    """Convert an array to nested lists of floats with `digits` significant digits.

    Rounding keeps the page small. NaN and infinite values become None.
    """
    array = np.asarray(values, np.float64)
    if array.ndim > 1:
        return [to_json_numbers(row, digits) for row in array]
    return [
        float(f"{value:.{digits}g}") if math.isfinite(value) else None for value in array.tolist()
    ]


def format_distinct_values(values: Sequence[Any]) -> list[str]:
    """Format `values` with the fewest significant digits, at least 3, that keep them distinct."""
    for digits in range(3, 18):
        labels = [
            np.format_float_positional(value, digits, fractional=False, trim="-")
            if isinstance(value, float)
            else str(value)
            for value in values
        ]
        if len(set(labels)) == len(set(values)):
            break
    return labels


def make_axis(title: str = "", **options: Any) -> Json:
    return _AXIS_DEFAULTS | {"title": {"text": title, "standoff": 8}} | options


def make_log_axis(title: str, values: Any, **options: Any) -> Json:
    """Return a logarithmic axis for `values`, or a linear one if they span less than a factor of 5.

    It has at most `_MAX_TICKS` round ticks, because Plotly's own overlap on a narrow chart.
    """
    array = np.asarray(values, float)
    positive = array[array > 0]
    if not len(positive) or positive.max() < 5 * positive.min():
        return make_axis(title, type="linear", **options)
    low, high = 0.95 * positive.min(), 1.05 * positive.max()
    exponents = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for mantissas in ((1, 2, 5), (1, 3), (1,)):
        candidates = (mantissa * 10.0**exponent for exponent in exponents for mantissa in mantissas)
        ticks = [tick for tick in candidates if low <= tick <= high]
        if len(ticks) <= _MAX_TICKS:
            break
    ticks = ticks[:: math.ceil(len(ticks) / _MAX_TICKS)]
    labels = [f"{tick:,g}" for tick in ticks]
    return make_axis(title, type="log", tickvals=to_json_numbers(ticks), ticktext=labels, **options)


def make_category_axis(names: Sequence[str], title: str = "", **options: Any) -> Json:
    """Return a numeric axis with `names` as the tick labels at 0, 1, 2, ...

    Plotly's own category axis would parse some names as numbers or dates.
    """
    short_names = shorten_distinct_labels(names)
    occurrences = Counter(short_names)
    labels = [
        name if occurrences[name] == 1 else f"{name} ({number})"
        for number, name in enumerate(short_names, 1)
    ]
    positions = list(range(len(names)))
    return make_axis(title, showgrid=False, tickvals=positions, ticktext=labels, **options)


def compute_chart_height(row_names: Sequence[str]) -> int:
    """Return the height in pixels of a chart with one row for each of `row_names`."""
    has_wrapped_labels = max(map(len, row_names), default=0) > _LABEL_WIDTH
    return 70 + len(row_names) * (32 if has_wrapped_labels else 22)


def make_figure(
    traces: list[Json], x_axis: Json, y_axis: Json, height: int = 340, **layout: Any
) -> Json:
    return {
        "data": traces,
        "layout": {
            "height": height,
            "margin": {"l": 10, "r": 14, "t": 10, "b": 10},
            "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#24303c"},
            "colorway": COLORS,
            "legend": {"orientation": "h", "x": 0, "y": 1.01, "yanchor": "bottom"},
            "hovermode": "closest",
            "xaxis": x_axis,
            "yaxis": y_axis,
            **layout,
        },
    }


def make_ranking_figure(
    names: Sequence[str], values: Sequence[float], title: str, tickformat: str = ","
) -> Json:
    """Return horizontal bars, the first on top, labeled in the d3 number format `tickformat`."""
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": to_json_numbers(values),
        "y": list(range(len(names))),
        "hovertext": [escape_label(name) for name in names],
        "hoverinfo": "text+x",
        "texttemplate": f"%{{x:{tickformat}}}",
        "textposition": "auto",
        "textangle": 0,
    }
    x_axis = make_axis(title, tickformat=tickformat)
    y_axis = make_category_axis(names, autorange="reversed")
    return make_figure([bars], x_axis, y_axis, max(300, compute_chart_height(names)))


def make_score_color_scale(scores: np.ndarray, maximize: bool, title: str) -> Json:
    """Return a color scale from the best of `scores` to the worst quartile, robust to outliers."""
    losses = -scores if maximize else scores
    best, quartile, worst = np.nanquantile(losses, [0, 0.75, 1])
    loss_range = np.array([best, quartile if quartile > best else worst])
    low, high = to_json_numbers(sorted(-loss_range if maximize else loss_range))
    return {
        "colorscale": "Viridis",
        "reversescale": not maximize,
        "zmin": low,
        "zmax": high,
        "colorbar": make_color_bar(title),
    }


def make_color_bar(title: str) -> Json:
    return {
        "thickness": 12,
        "outlinewidth": 0,
        "xpad": 4,
        "title": {"text": title, "side": "right"},
    }


def make_scatter_trace(
    x: Any, y: Any, name: str, base_color: str, labels: Sequence[str] = (), **marker: Any
) -> Json:
    """`labels` are the points' hover texts. `marker` overrides Plotly's marker attributes."""
    return {
        "type": "scatter",
        "mode": "markers",
        "name": name,
        "x": to_json_numbers(x),
        "y": to_json_numbers(y),
        "marker": {"color": base_color, "size": 6, "opacity": 0.65} | marker,
        "hovertext": [escape_label(label) for label in labels],
        "hoverinfo": "text+x+y",
    }


def make_best_trial_trace(x: Any, y: Any) -> Json:
    outline = {"color": "#fff", "width": 1}
    return make_scatter_trace(
        x, y, "best trial", RED, symbol="star", size=15, opacity=1, line=outline
    )


def make_line_trace(x: Any, y: Any, name: str, color: str, **style: Any) -> Json:
    return {
        "type": "scatter",
        "mode": "lines",
        "name": name,
        "x": to_json_numbers(x),
        "y": to_json_numbers(y),
        "line": {"color": color, "width": 2} | style,
    }


def make_diagonal_trace(low: float, high: float) -> Json:
    """Return the reference line y = x, from `low` to `high`."""
    trace = make_line_trace([low, high], [low, high], "equal", GRAY, dash="dot", width=1)
    return trace | {"showlegend": False, "hoverinfo": "skip"}


def make_bar_trace(x: Any, y: Any, name: str, color: str) -> Json:
    return {
        "type": "bar",
        "name": name,
        "x": to_json_numbers(x),
        "y": to_json_numbers(y),
        "marker": {"color": color},
    }


def make_error_bars(above: np.ndarray, below: np.ndarray, color: str) -> Json:
    """Return the value of a trace's `error_x` or `error_y`, from each point's two bar lengths."""
    return {
        "array": to_json_numbers(above),
        "arrayminus": to_json_numbers(below),
        "symmetric": False,
        "color": color,
    }


def add_horizontal_error_bars(
    trace: Json, above: np.ndarray, below: np.ndarray, color: str
) -> Json:
    """Return a copy of the scatter `trace` with error bars along its x axis."""
    return trace | {"error_x": make_error_bars(above, below, color), "hoverinfo": "text+x"}


def make_interval_figure(
    names: list[str],
    intervals: list[tuple[float, float, float]],
    axis_title: str,
    *,
    highlighted_index: int,
) -> Json:
    """Plot one (value, low, high) of `intervals` for each of `names`."""
    values, lows, highs = np.array(intervals).T
    colors = [GRAY] * len(names)
    colors[highlighted_index] = BLUE
    trace = make_scatter_trace(
        values, range(len(names)), "", BLUE, names, size=11, opacity=1, color=colors
    )
    trace = add_horizontal_error_bars(trace, highs - values, values - lows, DARK_GRAY)
    y_axis = make_category_axis(names, range=[len(names) - 0.5, -0.5])
    height = max(180, 70 + 30 * len(names))
    return make_figure([trace], make_axis(axis_title), y_axis, height)
