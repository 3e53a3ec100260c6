"""Charts of a study's trials, shared by the report and the dashboard.

`importances` is always the result of `compute_parameter_importances`, which may be empty.
"""

from itertools import combinations
from typing import Any

import numpy as np

from hpo.analysis.trial_table import UNUSED, ParameterColumn, TrialTable
from hpo.views import charts
from hpo.views.charts import BLUE, COLORS, MAX_MARKERS, RED, Chart, Json

_TOP_TRIAL_COUNT = 300  # the best trials, which are drawn even if the others are sampled
_CURVE_BIN_COUNT = 12  # a curve joins the best trials of this many bins along its axis
_MAX_HEATMAPS = 4
_MAX_TICK_CHARACTERS = 20  # that fit side by side under the narrowest heatmap
_MIN_TRIALS_PER_PARAMETER = 20  # with fewer, the importance chart has a warning
_MIN_TRIALS_TO_CLIP_AXIS = 20


def plot_history(table: TrialTable) -> Chart:
    numbers, scores, best_rows = table.numbers, table.scores, [table.best_row]
    running_best = np.minimum.accumulate(table.losses)
    improved_rows = np.flatnonzero(np.diff(running_best, prepend=np.inf) < 0)
    step_numbers = [*numbers[improved_rows], numbers[-1]]
    step_scores = scores[[*improved_rows, improved_rows[-1]]]
    rows, sampling_remark = _sample_rows(table.ranked_rows)
    traces = [
        charts.make_scatter_trace(numbers[rows], scores[rows], "trial", BLUE, size=5, opacity=0.5),
        charts.make_line_trace(step_numbers, step_scores, "best so far", RED, shape="hv"),
        charts.make_best_trial_trace(numbers[best_rows], scores[best_rows]),
    ]
    y_axis, clipping_remark = _make_score_axis(table, table.ranked_rows, best_rows)
    direction = "Higher" if table.maximize else "Lower"
    caption = f"{direction} is better.{clipping_remark}{sampling_remark}"
    figure = charts.make_figure(traces, charts.make_axis("trial"), y_axis)
    return Chart("history", "Search history", caption, figure, wide=True)


def plot_importances(table: TrialTable, importances: dict[str, float]) -> Chart:
    figure = charts.make_ranking_figure(
        list(importances), list(importances.values()), "share of the variance", ".0%"
    )
    caption = describe_importances(table, importances)
    return Chart("importances", "What changes the score", caption, figure)


def describe_importances(table: TrialTable, importances: dict[str, float]) -> str:
    """Return what the importances measure, with a caveat if the trials are few."""
    caption = (
        "Each parameter's share of the score's variance over the values that were tried. "
        "What parameters do only together is split between them."
    )
    is_discrete = all(column.is_discrete for column in table.columns.values())
    if not is_discrete and len(table.scores) < _MIN_TRIALS_PER_PARAMETER * len(importances):
        caption += f" From only {len(table.scores)} trials, the shares are rough."
    return caption


def plot_slices(table: TrialTable, importances: dict[str, float]) -> list[Chart]:
    """Plot the score against each searched parameter, the most important first."""
    columns = _rank_columns(table, importances)
    # Markers are colored by the most important categorical parameter that every trial has.
    hue_candidates = (
        column
        for column in columns
        if not column.is_numeric and column.active_mask.all() and len(column.levels) <= len(COLORS)
    )
    hue = next(hue_candidates, None)
    return [_plot_slice(table, column, None if column is hue else hue) for column in columns]


def plot_heatmaps(table: TrialTable, importances: dict[str, float]) -> list[Chart]:
    """Plot the best score per bin for the best trial's most important pairs of parameters.

    Up to two numeric pairs come first.
    """
    columns = [
        column for column in _rank_columns(table, importances) if column.active_mask[table.best_row]
    ]
    pairs = sorted(combinations(columns, 2), key=lambda pair: columns.index(pair[1]))
    numeric_pairs = [pair for pair in pairs if all(column.has_numbers for column in pair)]
    unique_pairs = list(dict.fromkeys(numeric_pairs[:2] + pairs))
    return [_plot_heatmap(table, *pair) for pair in unique_pairs[:_MAX_HEATMAPS]]


def _rank_columns(table: TrialTable, importances: dict[str, float]) -> list[ParameterColumn]:
    return [table.columns[name] for name in importances or table.columns]


def _sample_rows(ranked_rows: np.ndarray) -> tuple[np.ndarray, str]:
    """Return at most `MAX_MARKERS` of `ranked_rows`, including the best, and a caption remark."""
    if len(ranked_rows) <= MAX_MARKERS:
        return ranked_rows, ""
    other_rows = np.random.default_rng(0).permutation(ranked_rows[_TOP_TRIAL_COUNT:])
    remark = (
        f" Dots show the best {_TOP_TRIAL_COUNT} and a sample, "
        f"{MAX_MARKERS:,} of {len(ranked_rows):,}."
    )
    return np.concatenate([ranked_rows[:_TOP_TRIAL_COUNT], other_rows])[:MAX_MARKERS], remark


def _make_score_axis(
    table: TrialTable, rows: np.ndarray, required_rows: list[int]
) -> tuple[Json, str]:
    """Return an axis for the scores of `rows` that clips outliers, and a caption remark.

    The scores of `required_rows` are never clipped.
    """
    losses = table.losses[rows]
    title = f"validation {table.score_name}"
    best_loss = losses.min()
    max_visible_loss = max(np.quantile(losses, 0.9), *table.losses[required_rows])
    span = max_visible_loss - best_loss
    if len(rows) < _MIN_TRIALS_TO_CLIP_AXIS or not 0 < 2 * span < losses.max() - best_loss:
        return charts.make_axis(title), ""
    loss_range = np.array([best_loss - 0.06 * span, max_visible_loss + 0.1 * span])
    score_range = sorted(-loss_range if table.maximize else loss_range)
    clipped_count = (losses > loss_range[1]).sum()
    axis = charts.make_axis(title, range=charts.to_json_numbers(score_range))
    return axis, f" The worst {clipped_count:,} lie off the scale."


def _plot_slice(table: TrialTable, column: ParameterColumn, hue: ParameterColumn | None) -> Chart:
    """Plot the score against `column`, with one color for each level of `hue`."""
    rows = table.ranked_rows[column.active_mask[table.ranked_rows]]
    sampled_rows, sampling_remark = _sample_rows(rows)
    x, x_axis = _make_parameter_axis(column)

    group_masks = {"trial": column.active_mask}
    if hue:
        names = map(charts.escape_label, charts.format_distinct_values(hue.levels))
        group_masks = {name: hue.codes == code for code, name in enumerate(names)}
    traces = []
    for (name, mask), color in zip(group_masks.items(), COLORS, strict=False):
        curve_rows = table.find_best_per_bin([column.name], _CURVE_BIN_COUNT, mask).rows
        curve_rows = curve_rows[curve_rows != UNUSED]
        if not len(curve_rows):
            continue
        marker_rows = np.union1d(sampled_rows[mask[sampled_rows]], curve_rows)
        labels = [f"trial {number}" for number in table.numbers[marker_rows]]
        markers = charts.make_scatter_trace(
            x[marker_rows], table.scores[marker_rows], name, color, labels, size=5, opacity=0.5
        )
        traces.append(markers | {"legendgroup": name, "showlegend": bool(hue)})
        if column.has_numbers:
            curve = charts.make_line_trace(
                x[curve_rows], table.scores[curve_rows], name, color, width=1.5
            )
            traces.append(curve | {"legendgroup": name, "showlegend": False, "hoverinfo": "skip"})
    if column.active_mask[table.best_row]:
        best = charts.make_best_trial_trace(x[[table.best_row]], table.scores[[table.best_row]])
        traces.append(best | {"showlegend": False})

    required_rows = [rows[0], *_find_required_rows(table, column, hue)]
    y_axis, clipping_remark = _make_score_axis(table, rows, required_rows)
    hue_remark = f"Colored by {hue.name}." if hue else ""
    curve_remark = " Lines follow the best trials." if column.has_numbers else ""
    return Chart(
        f"by-{column.name}",
        f"Score against {column.name}",
        f"{hue_remark}{curve_remark}{clipping_remark}{sampling_remark}".strip(),
        charts.make_figure(traces, x_axis, y_axis, 300),
    )


def _make_parameter_axis(column: ParameterColumn) -> tuple[np.ndarray, Json]:
    """Return the (trials,) x coordinates, with jitter for categories, and their axis."""
    if not column.is_numeric:
        jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(column.codes))
        names = charts.format_distinct_values(column.levels)
        return column.codes + jitter, charts.make_category_axis(names, column.name)
    x = np.array(column.levels, float)[column.codes]
    if column.is_log:
        return x, charts.make_log_axis(column.name, column.levels)
    return x, charts.make_axis(column.name)


def _find_required_rows(
    table: TrialTable, column: ParameterColumn, hue: ParameterColumn | None
) -> list[int]:
    """Return the rows that a slice must not clip: each category's best, and 3/4 of its curve."""
    rows: list[int] = []
    for categorical in (column, hue):
        if categorical and not categorical.has_numbers:
            rows.extend(table.find_best_per_bin([categorical.name], 0, column.active_mask).rows)
    curve_rows = table.find_best_per_bin([column.name], _CURVE_BIN_COUNT).rows
    rows.extend(sorted(curve_rows, key=table.losses.__getitem__)[: len(curve_rows) * 3 // 4])
    return [row for row in rows if row != UNUSED]


def _plot_heatmap(table: TrialTable, *pair: ParameterColumn) -> Chart:
    y_column, x_column = sorted(pair, key=lambda column: len(column.levels))
    # About two trials per cell, so that few cells are empty.
    trial_count = (y_column.active_mask & x_column.active_mask).sum()
    max_bins = int(np.clip(np.sqrt(trial_count / 2), 4, 20))
    bin_ranges, rows = table.find_best_per_bin([y_column.name, x_column.name], max_bins)
    scores = np.where(rows == UNUSED, np.nan, table.scores[rows])
    y_labels, x_labels = map(_format_bin_labels, bin_ranges)
    heatmap = {
        "type": "heatmap",
        "x": x_labels,
        "y": y_labels,
        "z": charts.to_json_numbers(scores),
        "hoverongaps": False,
        "hovertemplate": f"{x_column.name} %{{x}}<br>{y_column.name} %{{y}}<br>"
        f"best {table.score_name} %{{z:.5g}}<extra></extra>",
        **charts.make_score_color_scale(scores, table.maximize, table.score_name),
    }
    y_index, x_index = np.argwhere(rows == table.best_row)[0]
    best = charts.make_best_trial_trace([], []) | {
        "x": [x_labels[x_index]],
        "y": [y_labels[y_index]],
        "showlegend": False,
        "hoverinfo": "skip",
    }
    x_axis, y_axis = (
        charts.make_axis(name, type="category", showgrid=False, range=[-0.5, len(labels) - 0.5])
        for name, labels in ((x_column.name, x_labels), (y_column.name, y_labels))
    )
    # Plotly rotates labels only after laying out the color bar, too late to widen the margin.
    if len(x_labels) * max(map(len, x_labels)) > _MAX_TICK_CHARACTERS:
        x_axis["tickangle"] = -90
    return Chart(
        f"map-{x_column.name}-{y_column.name}",
        f"Best score by {x_column.name} and {y_column.name}",
        "Each cell shows its best trial, if it has one, and the star is the best of all. Yellow is "
        "better; the worst quarter share the darkest color.",
        charts.make_figure([heatmap, best], x_axis, y_axis),
    )


def _format_bin_labels(bin_ranges: list[tuple[Any, Any]]) -> list[str]:
    firsts, lasts = zip(*bin_ranges, strict=True)
    first_labels = map(charts.escape_label, charts.format_distinct_values(firsts))
    last_labels = map(charts.escape_label, charts.format_distinct_values(lasts))
    separator = " to " if str(firsts[0]).startswith("-") else "–"  # a dash resembles a minus sign
    return [
        first_label if first == last else f"{first_label}{separator}{last_label}"
        for (first, last), first_label, last_label in zip(
            bin_ranges, first_labels, last_labels, strict=True
        )
    ]
