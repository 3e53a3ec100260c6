import numpy as np
import pytest

from hpo.scoring.base import PredictionType, Scorer
from hpo.scoring.bootstrap import PairedBootstrap

MEAN_ERROR = Scorer("mean error", False, PredictionType.VALUE, np.subtract)


def compute_interval_width(sample_scores, groups):
    return np.ptp(PairedBootstrap(MEAN_ERROR, [sample_scores], groups).compute_interval(0))


def test_an_interval_counts_groups_rather_than_rows():
    values, groups = np.random.default_rng(0).normal(size=400), np.arange(400)
    width = compute_interval_width(values, groups)
    assert width == pytest.approx(2 * 1.96 / 20, rel=0.15)
    repeated_width = compute_interval_width(np.repeat(values, 9), np.repeat(groups, 9))
    assert repeated_width == pytest.approx(width, rel=0.15)
