"""Forward validation of tables: when it is the default, and which rows a query may use."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpo.errors import HpoError
from hpo.models.catalog import ModelCatalog
from hpo.scoring.base import PredictionType
from tests.splitting.tables import make_builder, make_series

LEARNED_MEAN = {"weighting": "learned", "metric": "manhattan", "kernel": "uniform", "trend": 0.5}
TRAINED_PROCESS = {"aggregation": "gp", "gp_metric": "euclidean"}


def get_times(builder):
    train = builder.data.train
    return train.values[:, train.columns.index(builder.validation.time)]


def assert_queries_follow_their_rows(builder):
    times = get_times(builder)
    for split in (builder.splits.search, builder.splits.audit):
        for fold, train_mask in enumerate(split.train_masks):
            assert times[train_mask].max() < times[split.rows[split.query_folds == fold]].min()


@settings(max_examples=40)
@given(
    times=st.lists(st.integers(0, 40) | st.none(), min_size=20, max_size=80),
    horizon=st.sampled_from([0.5, 3, 100]),
    gap_fraction=st.sampled_from([0, 0.5]),
    audit=st.sampled_from([0, 0.2]),
)
def test_every_query_is_later_than_its_training_rows(times, horizon, gap_fraction, audit):
    times = [*times, *range(0, 40, 2)]
    frame = pd.DataFrame({"t": np.array(times, float), "y": np.arange(len(times)) / 2})
    builder = make_builder(
        frame, time="t", horizon=horizon, gap=horizon * gap_fraction, audit=audit
    )
    assert_queries_follow_their_rows(builder)
    assert len(builder.splits.search.rows)
    assert not builder.splits.audit_mask[builder.splits.search.rows].any()


@pytest.mark.parametrize(
    "task, values",
    [
        ("regress", LEARNED_MEAN | {"absolute_time": "used"}),
        ("classify", LEARNED_MEAN | {"absolute_time": "ignored"}),
        pytest.param("regress", TRAINED_PROCESS, marks=pytest.mark.slow),
    ],
)
@settings(max_examples=3)
@given(cutoff=st.integers(50, 110), seed=st.integers(0, 100))
def test_later_targets_never_change_a_prediction(task, values, cutoff, seed):
    frame = make_series(120).sample(frac=1, random_state=0)
    is_changed = (frame["date"] >= frame["date"].min() + pd.Timedelta(days=cutoff)).to_numpy()
    changed = frame.assign(
        y=np.where(is_changed, np.random.default_rng(seed).normal(size=120), frame["y"])
    )
    prediction_type = PredictionType.VALUE if task == "regress" else PredictionType.PROBABILITIES

    def predict_search_queries(rows):
        rows = rows.assign(y=rows["y"] > 1) if task == "classify" else rows
        space = values | {"k": 10}
        builder = make_builder(rows, task=task, space=space, time="date", folds=2, horizon=40)
        objective = builder.objective
        model = objective.predict(objective.catalog.spec.make_params(space), prediction_type).values
        baseline = builder.task.predict_baseline(objective.split, prediction_type)
        days = get_times(builder)[objective.split.rows] - get_times(builder).min()
        return np.column_stack([model, baseline])[days <= cutoff]

    before = predict_search_queries(frame)
    assert len(before)
    np.testing.assert_array_equal(predict_search_queries(changed), before)


def test_a_later_negative_target_does_not_change_the_clipping_of_earlier_predictions():
    frame = pd.DataFrame({"t": np.arange(60.0), "y": np.maximum(25 - np.arange(60.0), 0)})
    space = {"metric": "euclidean", "transform": "none", "kernel": "uniform", "trend": 1.0, "k": 3}

    def predict_search_queries(rows, clip=True):
        objective = make_builder(rows, space=space, time="t", clip=clip).objective
        return objective.predict(objective.catalog.spec.make_params(space)).values

    assert predict_search_queries(frame, clip=False).min() < 0
    changed = frame.assign(y=[*frame["y"][:-1], -1])
    np.testing.assert_array_equal(predict_search_queries(changed), predict_search_queries(frame))


def test_windows_have_the_horizon_of_the_test_set_and_the_audit_is_latest():
    frame = make_series(1230)
    builder = make_builder(frame[:1200], frame[1200:])
    validation, splits = builder.validation, builder.splits
    assert (validation.scheme, validation.time, validation.horizon) == ("time", "date", 30)
    assert_queries_follow_their_rows(builder)
    assert np.flatnonzero(splits.audit_mask).tolist() == list(range(1020, 1200))
    for split in (splits.search, splits.audit):
        assert builder.task.splitter.measure_query_distances(split).max() == 30
        assert (np.diff(split.train_masks.sum(axis=1)) > 0).all()


def test_a_gap_before_the_test_set_is_kept_in_every_fold():
    frame = make_series(440)
    builder = make_builder(frame[:400], frame[420:])
    distances = builder.task.splitter.measure_query_distances(builder.splits.search)
    assert (distances.min(), distances.max()) == (21, 40)


def test_the_bootstrap_resamples_blocks_of_time():
    builder = make_builder(make_series())
    groups = builder.task.splitter.get_resampling_groups(builder.splits.search)
    assert len(set(groups)) == 8
    assert (np.diff(groups) >= 0).all()


def make_people(date_name, row_count=400):
    """Independent rows, whose target depends on an age."""
    rng = np.random.default_rng(0)
    days = rng.integers(0, 15_000, row_count)
    dates = pd.Timestamp("1960-01-01") + pd.to_timedelta(days, "D")
    return pd.DataFrame({date_name: dates, "y": days / 1000 + rng.normal(size=row_count)})


def make_independent_rows(**columns):
    rng = np.random.default_rng(0)
    return pd.DataFrame({"a": rng.normal(size=400), "y": rng.normal(size=400), **columns})


@pytest.mark.parametrize(
    "frame, has_test_set, expected",
    [
        (make_series(), False, "time"),
        (make_series().sample(frac=1, random_state=0), False, "time"),
        (make_series().sample(frac=1, random_state=0), True, "kfold"),
        (make_series().assign(date=np.arange(400)).rename(columns={"date": "week"}), False, "time"),
        (make_series().assign(date=np.arange(400)).rename(columns={"date": "n"}), True, "time"),
        (make_people("birth_date"), False, "kfold"),
        (make_people("birth_date").sort_values("birth_date"), False, "kfold"),
        (make_people("hire_date"), False, "kfold"),
        (make_people("hire_date"), True, "kfold"),
        (make_independent_rows(date=pd.date_range("2020", periods=400)), False, "kfold"),
        (make_independent_rows(date=pd.date_range("2020", periods=400)), True, "time"),
        (make_independent_rows(number=np.arange(400)), True, "kfold"),
        (make_independent_rows(size=np.arange(400), y=np.arange(400) ** 0.5), False, "kfold"),
    ],
)
def test_the_default_scheme(frame, has_test_set, expected):
    sets = (frame[:350], frame[350:]) if has_test_set else (frame,)
    assert make_builder(*sets).validation.scheme == expected


def test_the_default_can_be_turned_off():
    for keys in ({"time": False}, {"scheme": "kfold"}):
        builder = make_builder(make_series(), **keys)
        assert builder.validation.scheme == "kfold"
        assert "absolute_time" not in builder.space


def test_a_table_with_text_can_ignore_absolute_time():
    rng = np.random.default_rng(0)
    reviews = [" ".join(rng.choice([*map("word{}".format, range(30))], 9)) for _ in range(100)]
    builder = make_builder(make_series(100).assign(review=reviews))
    assert builder.space["absolute_time"].values == ("ignored", "used")
    catalog, rows = ModelCatalog(builder.task), builder.data.train.take(np.arange(20))
    values = {"model": "wide_knn", "transform": "zscore", "absolute_time": "ignored"}
    model = catalog.fit(catalog.spec.make_params(values))
    expected = model.predict(rows)
    rows.values[:, 0] += 70
    np.testing.assert_array_equal(model.predict(rows), expected)


def test_a_model_that_ignores_absolute_time_keeps_the_calendar():
    space = {"metric": "euclidean", "transform": "zscore"}
    builder = make_builder(make_series(100), space=space)
    assert builder.space["absolute_time"].values == ("ignored",)
    catalog, rows = builder.objective.catalog, builder.data.train.take(np.arange(20))

    def predict_shifted(choice, days):
        model = catalog.fit(catalog.spec.make_params(space | {"absolute_time": choice}))
        shifted = rows.take(np.arange(20))
        shifted.values[:, 0] += days
        return model.predict(shifted).tolist()

    assert predict_shifted("ignored", 70) == predict_shifted("ignored", 0)
    assert predict_shifted("ignored", 73) != predict_shifted("ignored", 0)
    assert predict_shifted("used", 70) != predict_shifted("used", 0)


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"time": "dat"}, "not a feature"),
        ({"time": "shop"}, "holds categories"),
        ({"scheme": "time", "time": False}, "needs a column"),
        ({"scheme": "kfold", "horizon": 3}, 'horizon is for scheme = "time"'),
        ({"horizon": 3, "gap": 3}, "not below horizon"),
    ],
)
def test_invalid_settings_are_explained(keys, message):
    with pytest.raises(HpoError, match=message):
        _ = make_builder(make_series(50), **keys).splits
