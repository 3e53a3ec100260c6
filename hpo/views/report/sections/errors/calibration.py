"""The reliability diagram: observed frequency against predicted probability."""

import numpy as np

from hpo.views import charts
from hpo.views.charts import BLUE, Chart

_BIN_COUNT = 10
_Z_95 = 1.96


def plot_calibration(
    probabilities: np.ndarray, outcomes: np.ndarray, unit: str, subject: str
) -> Chart:
    """Plot the mean of `outcomes` in each bin of `probabilities`.

    Args:
        probabilities: (cases,) predicted probabilities.
        outcomes: (cases,) whether each event occurred.
        unit: The word after a bin's size in its hover text.
        subject: The start of the caption.
    """
    bins = np.minimum((probabilities * _BIN_COUNT).astype(int), _BIN_COUNT - 1)
    bins = np.unique(bins, return_inverse=True)[1]
    sizes = np.bincount(bins)
    predicted = np.bincount(bins, probabilities) / sizes
    observed = np.bincount(bins, outcomes) / sizes
    # The Wilson score interval, which keeps its coverage in small bins.
    denominator = sizes + _Z_95**2
    center = (observed * sizes + _Z_95**2 / 2) / denominator
    half_width = _Z_95 * np.sqrt(observed * (1 - observed) * sizes + _Z_95**2 / 4) / denominator

    labels = [f"{size:,} {unit}" for size in sizes]
    trace = charts.make_scatter_trace(predicted, observed, "", BLUE, labels, size=8, opacity=1)
    above, below = center + half_width - observed, observed - center + half_width
    trace["error_y"] = charts.make_error_bars(above, below, BLUE) | {"thickness": 1}
    figure = charts.make_figure(
        [charts.make_diagonal_trace(0, 1), trace],
        charts.make_axis("probability given", tickformat=".0%"),
        charts.make_axis("share observed", tickformat=".0%"),
        showlegend=False,
    )
    calibration_error = np.average(np.abs(predicted - observed), weights=sizes)
    caption = (
        f"{subject}, in bins with 95% intervals. Calibrated probabilities follow the line; these "
        f"are {100 * calibration_error:.1f} points off on average."
    )
    return Chart("calibration", "Calibration", caption, figure)
