"""The "Data" section: the dataset's description, as charts and then as tables."""

from collections.abc import Sequence

import numpy as np

from hpo.analysis.description import Description
from hpo.analysis.distances import DistanceProfile
from hpo.analysis.item_description import ItemDescription, ItemStatistics
from hpo.analysis.statistics import SummaryStatistics
from hpo.analysis.table_description import TableDescription
from hpo.views import charts
from hpo.views.cards import Card
from hpo.views.charts import BLUE, MAX_MARKERS, ORANGE, Chart, Json
from hpo.views.description import MAX_LABELS, build_description_tables, get_dataset_shapes
from hpo.views.formatting import to_singular

_MAX_FEATURES = 30
_SET_COLORS = {"training": BLUE, "test": ORANGE}
_SET_OFFSET = 0.12  # from a feature's row to its training and its test marker


def build_data_cards(description: Description) -> list[Card]:
    return [*_plot_description(description), *build_description_tables(description)]


def _plot_description(description: Description) -> list[Chart]:
    if items := description.checklists:
        user_noun, item_noun = description.nouns
        return [
            _plot_item_totals(items, user_noun, item_noun),
            _plot_quintiles(items, item_noun),
            _plot_item_ranking("most-counted", "Most counted", items.most_counted),
            _plot_item_ranking("least-counted", "Least counted", items.least_counted),
            _plot_lengths(description),
            *_plot_distances(description.distances),
            *_plot_hide_rules(items, item_noun),
        ]
    assert description.table
    return [
        *_plot_feature_ranges(description.table),
        _plot_target(description.table, description.target),
        *_plot_distances(description.distances),
    ]


def _plot_item_totals(items: ItemDescription, user_noun: str, item_noun: str) -> Chart:
    ranked_items = sorted(items.species, key=lambda item: -item.total)
    ranks = np.arange(1, len(ranked_items) + 1)
    if len(ranked_items) > MAX_MARKERS:  # the curve is steepest at low ranks
        ranks = np.unique(np.geomspace(1, len(ranked_items), MAX_MARKERS).round().astype(int))
    plotted_items = [ranked_items[rank - 1] for rank in ranks]
    totals = [item.total for item in plotted_items]
    names = [item.name for item in plotted_items]
    trace = charts.make_scatter_trace(ranks, totals, "", BLUE, names)
    y_axis = charts.make_log_axis("total count", totals)
    return Chart(
        "totals",
        f"{to_singular(item_noun).title()} totals",
        f"The count of each {to_singular(item_noun)} over all training {user_noun}.",
        charts.make_figure([trace], charts.make_axis("rank"), y_axis),
    )


def _plot_quintiles(items: ItemDescription, item_noun: str) -> Chart:
    positions = range(len(items.quintiles))
    means = [quintile.mean for quintile in items.quintiles]
    medians = [quintile.median for quintile in items.quintiles]
    traces = [
        charts.make_bar_trace(positions, means, "mean", BLUE),
        charts.make_bar_trace(positions, medians, "median", ORANGE),
    ]
    x_axis = charts.make_category_axis([str(position + 1) for position in positions], "quintile")
    return Chart(
        "quintiles",
        "Totals by quintile",
        f"The {item_noun} in fifths, from the least counted up.",
        charts.make_figure(traces, x_axis, charts.make_log_axis("total count", means + medians)),
    )


def _plot_item_ranking(key: str, title: str, items: list[ItemStatistics]) -> Chart:
    names, totals = [item.name for item in items], [item.total for item in items]
    return Chart(key, title, "", charts.make_ranking_figure(names, totals, "total count"))


def _plot_lengths(description: Description) -> Chart:
    """Plot the distribution of the number of items per user."""
    user_noun, item_noun = description.nouns
    traces, percentile_99, max_length = [], 0, 0
    for name, shape in get_dataset_shapes(description).items():
        if shape.lengths:
            lengths, counts = np.array(list(shape.lengths.items())).T
            fractions = counts / shape.rows
            traces.append(charts.make_bar_trace(lengths, fractions, name, _SET_COLORS[name]))
            percentile_index = counts.cumsum().searchsorted(0.99 * shape.rows)
            percentile_99 = max(percentile_99, lengths[percentile_index])
            max_length = max(max_length, lengths[-1])
    x_axis = charts.make_axis(f"{item_noun} listed")
    y_axis = charts.make_axis(f"share of {user_noun}", tickformat="~%")
    caption = ""
    if len(traces) > 1:
        caption = f"Test {user_noun} are as given, with some {item_noun} hidden."
    if max_length > 2 * percentile_99:
        x_axis["range"] = [-0.5, percentile_99 + 0.5]
        caption += " The longest 1% lie off the scale."
    title = f"{item_noun.title()} per {to_singular(user_noun)}"
    return Chart("lengths", title, caption, charts.make_figure(traces, x_axis, y_axis))


def _plot_hide_rules(items: ItemDescription, item_noun: str) -> list[Chart]:
    """Plot each rule's predicted frequencies against the test set's, if they were compared."""
    estimate = items.hiding
    if not (estimate and estimate.frequencies):
        return []
    indices = np.argsort(estimate.frequencies["test"])[-MAX_MARKERS:]
    names = [items.species[index].name for index in indices]
    frequencies = {key: np.array(values)[indices] for key, values in estimate.frequencies.items()}
    observed = frequencies["test"]
    traces = [
        charts.make_diagonal_trace(0, observed.max()),
        charts.make_scatter_trace(observed, frequencies["uniform"], "uniform", BLUE, names),
        charts.make_scatter_trace(observed, frequencies["count"], "count", ORANGE, names),
    ]
    x_axis = charts.make_axis("share of the test set", tickformat="~%")
    y_axis = charts.make_axis("share predicted", tickformat="~%")
    caption = (
        f"One dot for each {to_singular(item_noun)} and rule; the right rule follows the line. "
        f"{estimate.format_verdict(to_singular(item_noun))}"
    )
    figure = charts.make_figure(traces, x_axis, y_axis)
    return [Chart("hiding", f"How {item_noun} were hidden", caption, figure)]


def _plot_feature_ranges(table: TableDescription) -> list[Chart]:
    """Plot the standardized range of each numeric feature, if there are any."""
    features = table.features[:_MAX_FEATURES]
    if not features:
        return []
    names = [feature.name for feature in features]
    means = np.array([feature.train.mean for feature in features])
    scales = np.array([feature.train.sd or 1.0 for feature in features])

    def make_range_trace(
        set_name: str, statistics: Sequence[SummaryStatistics | None], offset: float
    ) -> Json:
        ranges = [
            (entry.min, entry.median, entry.max) if entry else (np.nan, np.nan, np.nan)
            for entry in statistics
        ]
        lows, medians, highs = (np.array(ranges).T - means) / scales
        positions, color = np.arange(len(features)) + offset, _SET_COLORS[set_name]
        trace = charts.make_scatter_trace(
            medians, positions, set_name, color, names, size=9, opacity=1
        )
        return charts.add_horizontal_error_bars(trace, highs - medians, medians - lows, color)

    train_statistics = [feature.train for feature in features]
    test_statistics = [feature.test for feature in features]
    if any(test_statistics):
        traces = [
            make_range_trace("training", train_statistics, -_SET_OFFSET),
            make_range_trace("test", test_statistics, _SET_OFFSET),
        ]
    else:
        traces = [make_range_trace("training", train_statistics, 0)]
    x_axis = charts.make_axis("SDs from the training mean")
    y_axis = charts.make_category_axis(names, range=[len(features) - 0.5, -0.5])
    height = max(340, 30 + charts.compute_chart_height(names))
    caption = "Minimum, median and maximum."
    if len(features) < len(table.features):
        caption += f" These are the first {len(features)}."
    figure = charts.make_figure(traces, x_axis, y_axis, height)
    return [Chart("features", "Features", caption, figure)]


def _plot_target(table: TableDescription, target_name: str | None) -> Chart:
    title = f"The target, {target_name}" if target_name else "The target"
    if table.labels:
        labels = list(table.labels)[:MAX_LABELS]
        counts = [table.labels[label] for label in labels]
        figure = charts.make_ranking_figure(labels, counts, "training rows")
        return Chart("labels", title, "The most common label first.", figure)
    assert table.target_bins
    centers, row_counts = zip(*table.target_bins, strict=True)
    trace = charts.make_bar_trace(centers, row_counts, "rows", BLUE)
    x_axis = charts.make_axis(charts.shorten_label(target_name or "value"))
    figure = charts.make_figure([trace], x_axis, charts.make_axis("training rows"), bargap=0.05)
    return Chart("target", title, "", figure)


def _plot_distances(profiles: list[DistanceProfile]) -> list[Chart]:
    if not profiles:
        return []
    positions = range(len(profiles))
    lows, medians, highs = np.array([profile.quartiles for profile in profiles]).T
    trace = charts.make_scatter_trace(
        medians, positions, "median distance", BLUE, size=9, opacity=1
    )
    traces = [charts.add_horizontal_error_bars(trace, highs - medians, medians - lows, BLUE)]
    if typical := [profile.typical for profile in profiles if profile.typical]:
        traces.append(
            charts.make_scatter_trace(typical, positions, "typical neighbor", ORANGE, size=9)
        )
    names = [f"{profile.transform}, {profile.metric}" for profile in profiles]
    x_axis = charts.make_log_axis("distance", [*lows, *highs, *typical])
    y_axis = charts.make_category_axis(names, autorange="reversed")
    caption = (
        "Quartiles of a row's median distance to the others. Its nearest neighbors are closer."
    )
    figure = charts.make_figure(traces, x_axis, y_axis)
    return [Chart("distances", "Distances under each transform", caption, figure)]
