"""Under forward validation, a score's interval includes the variation between periods."""

import numpy as np
import pandas as pd
import pytest

import hpo
from hpo.scoring.bootstrap import Estimate
from hpo.scoring.registry import get_scorer
from hpo.study.comparison import compare
from tests.splitting.tables import make_builder, make_series

MAE = get_scorer("regress", "mae")


def widen_interval(builder, row_scores, scorer=MAE, margin=0.0):
    """Return the splitter's interval, given each row's sample score and the bootstrap's margin."""
    sample_scores = row_scores[builder.splits.evaluation_split.rows]
    value = scorer.aggregate_scores(sample_scores)
    estimate = Estimate(model="model", value=value, low=value - margin, high=value + margin)
    estimate = builder.task.splitter.widen_estimate(
        estimate, scorer, builder.splits, sample_scores, lambda split: row_scores[split.rows]
    )
    return estimate.low, estimate.high


@pytest.mark.parametrize("validation", [{"audit": 0.15}, {"audit": 0, "folds": 2}])
def test_the_interval_covers_the_next_period_of_simulated_regimes(validation):
    builder, rng = make_builder(make_series(400), **validation), np.random.default_rng(0)
    is_covered = []
    for _ in range(300):
        regimes = np.cumsum(rng.random(460) < 0.02)
        errors = rng.normal(size=460) * rng.lognormal(0, 0.5, 460)[regimes]
        low, high = widen_interval(builder, errors)
        is_covered.append(low <= np.abs(errors[400:]).mean() <= high)
    assert 0.88 <= np.mean(is_covered) <= 0.98


def test_equal_periods_do_not_narrow_the_interval():
    builder = make_builder(make_series(), audit=0.15)
    assert widen_interval(builder, np.ones(400), margin=0.5) == (0.5, 1.5)


def test_the_interval_is_clipped_to_the_possible_scores():
    builder, is_correct = make_builder(make_series(), audit=0.15), np.arange(400) > 250
    assert widen_interval(builder, is_correct, get_scorer("classify", "accuracy")) == (0, 1)


def test_random_folds_keep_the_bootstrap_interval():
    builder = make_builder(make_series(), scheme="kfold", audit=0.15)
    assert np.ptp(widen_interval(builder, np.arange(400.0))) == 0


def test_a_low_error_audit_does_not_hide_the_errors_of_earlier_periods(tmp_path):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=300) * np.where(np.arange(300) < 240, 1, 0.01)
    a = rng.integers(2, size=300)
    frame = pd.DataFrame({"date": pd.date_range("2020", periods=300), "a": a, "y": 9 * a + noise})
    paths = {"storage": tmp_path / "t.db", "cache": tmp_path / "cache"}
    options = {"validation": {"audit": 0.15}, "space": {"aggregation": "mean"}}
    study = hpo.create_study(frame, name="t", target="y", time="date", **options, **paths)
    summary = study.run(5, workers=1).summary()
    best = summary.estimates[0]
    assert 2 * best.value < summary.value < best.high
    compared = compare(study, study).estimates[0]
    assert (compared.low, compared.high) == pytest.approx((best.low, best.high))
