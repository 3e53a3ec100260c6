"""The "Best trial" section: the model's kernel, feature importances and ablations."""

from hpo.analysis.kernel_profile import KernelProfile
from hpo.scoring.bootstrap import Estimate
from hpo.study.summary import Summary
from hpo.views import charts
from hpo.views.cards import Card, TextTable
from hpo.views.charts import BLUE, GRAY, RED, Chart
from hpo.views.formatting import format_difference, format_number
from hpo.views.report.report_data import ReportData

_MAX_FEATURES = 20
_MIN_IMPORTANCE = 0.001


def build_model_cards(report: ReportData) -> list[Card]:
    cards: list[Card] = []
    if report.kernel:
        cards.append(_plot_kernel(report.kernel))
    if report.summary.features:
        cards.append(_plot_feature_importances(report.summary.features))
    if report.ablations:
        cards.append(_build_ablation_table(report.ablations, report.summary))
    return cards


def _plot_kernel(profile: KernelProfile) -> Chart:
    centers = (profile.bin_edges[:-1] + profile.bin_edges[1:]) / 2
    neighbor_bars = charts.make_bar_trace(centers, profile.neighbor_fractions, "neighbors", GRAY)
    weight_bars = charts.make_bar_trace(centers, profile.weight_fractions, "their weight", BLUE)
    curve = charts.make_line_trace(profile.curve_distances, profile.curve_weights, "kernel", RED)
    kernel_axis = charts.make_axis(
        "kernel", overlaying="y", side="right", range=[0, 1.03], showgrid=False, tickmode="auto"
    )
    figure = charts.make_figure(
        [neighbor_bars, weight_bars | {"opacity": 0.55}, curve | {"yaxis": "y2"}],
        charts.make_axis("distance"),
        charts.make_axis("share", tickformat="~%"),
        barmode="overlay",
        bargap=0.05,
        yaxis2=kernel_axis,
    )
    caption = (
        "Over the distances from validation queries to their neighbors, less the farthest 1%. "
        "Only ratios matter: the kernel starts at 1, and each query's weights add up to 1."
    )
    if profile.weight_fractions.min() < 0:
        caption += " A negative weight corrects for redundant neighbors, or follows a slope."
    return Chart("kernel", f"The {profile.kernel_name} kernel", caption, figure)


def _plot_feature_importances(importances: dict[str, float]) -> Chart:
    names = [name for name, value in importances.items() if value >= _MIN_IMPORTANCE]
    names = names[:_MAX_FEATURES]
    values = [importances[name] for name in names]
    figure = charts.make_ranking_figure(names, values, "share of the rise in error", ".0%")
    caption = (
        "How much the squared error rises when a feature is shuffled. One that another can stand "
        "in for counts for less."
    )
    if omitted_count := len(importances) - len(names):
        caption += f" Features that count for less are not shown: {omitted_count:,}."
    return Chart("feature-shares", "The features that it depends on", caption, figure)


def _build_ablation_table(estimates: list[Estimate], summary: Summary) -> TextTable:
    split_name = "audit" if summary.audited else "validation"
    header = ["model", f"{split_name} {summary.score}", "best trial against it (paired 95%)"]
    rows = [
        [estimate.model, format_number(estimate.value), format_difference(estimate.difference)]
        for estimate in estimates
    ]
    remark = (
        "Each row resets one parameter to its default, which for most turns a part off, and keeps "
        "the rest as it is. A search without that part would win some of the difference back."
    )
    return TextTable("What each part adds", header, rows, [remark])
