"""The error against the time or distance from the training rows."""

from hpo.analysis.error_profile import ErrorProfile
from hpo.views import charts
from hpo.views.cards import Card
from hpo.views.charts import BLUE, GRAY, Chart


def build_profile_cards(profile: ErrorProfile | None) -> list[Card]:
    if profile is None:
        return []
    baseline_name = "most common label" if profile.is_classification else "mean"
    error_name = "fraction of wrong labels" if profile.is_classification else "mean absolute error"
    traces = [
        charts.make_line_trace(profile.distances, errors, name, color) | {"mode": "lines+markers"}
        for errors, name, color in (
            (profile.errors, "best trial", BLUE),
            (profile.baseline_errors, baseline_name, GRAY),
        )
    ]
    figure = charts.make_figure(
        traces,
        charts.make_axis(f"{profile.distance_name} ({profile.distance_unit})"),
        charts.make_axis(error_name, rangemode="tozero"),
    )
    caption = "Each point averages about the same number of queries."
    return [Chart("error-profile", f"Error by {profile.distance_name}", caption, figure)]
