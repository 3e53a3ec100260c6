"""Descriptive statistics of one numeric array."""

import numpy as np

from hpo.config.base import FrozenModel

_MIN_BINS = 5
_MAX_BINS = 40


class SummaryStatistics(FrozenModel):
    n: int
    mean: float
    median: float
    sd: float  # the sample standard deviation, or 0 for a single value
    min: float
    max: float

    @classmethod
    def from_values(cls, values: np.ndarray) -> SummaryStatistics:
        values = np.asarray(values, np.float64)
        # Dividing by a power of two is exact, and keeps sums and squares from overflowing.
        scale = np.ldexp(0.5, np.frexp(np.abs(values).max())[1])
        scaled = values / scale
        return cls(
            n=len(values),
            mean=scaled.mean() * scale,
            median=float(np.median(scaled) * scale),
            sd=float(scaled.std(ddof=1) * scale) if len(values) > 1 else 0.0,
            min=values.min(),
            max=values.max(),
        )


def split_quintiles(values: np.ndarray) -> list[np.ndarray]:
    """Return the indices of `values` in five groups, lowest first, or one group each if fewer."""
    return np.array_split(np.argsort(values, kind="stable"), min(5, len(values)))


def compute_histogram(values: np.ndarray) -> list[tuple[float, int]]:
    """Return the center and the count of each of about √n bins."""
    # Without the offset, NumPy cannot divide a narrow range of large values into bins.
    offset = values.min()
    bin_count = int(np.clip(np.sqrt(len(values)), _MIN_BINS, _MAX_BINS))
    counts, edges = np.histogram(values - offset, bin_count)
    centers = offset + (edges[:-1] + edges[1:]) / 2
    return list(zip(centers.tolist(), counts.tolist(), strict=True))
