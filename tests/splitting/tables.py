"""Simulated tables whose rows depend on each other in time, in space or by subject."""

import numpy as np
import pandas as pd

from hpo.data.in_memory.training import load_frames
from hpo.study.builder import StudyBuilder
from hpo.study.settings import parse_settings


def make_series(row_count=400, seed=0, frequency="D"):
    """The target has a weekly cycle, an effect of `a` and of `shop`, and a random walk."""
    rng = np.random.default_rng(seed)
    dates = pd.date_range("2020-01-01", periods=row_count, freq=frequency)
    a, shop = rng.normal(size=row_count), rng.integers(12, size=row_count)
    y = 2 * a + shop / 4 + 3 * (dates.day_of_week > 4) + rng.normal(size=row_count).cumsum() / 2
    return pd.DataFrame({"date": dates, "a": a, "shop": np.char.add("s", shop.astype(str)), "y": y})


def make_stations(points, seed=0):
    """The target is a smooth field of the (rows, 2) `points`, with a little noise."""
    x, y = points.T
    noise = np.random.default_rng(seed).normal(0, 0.02, len(points))
    return pd.DataFrame({"x": x, "y": y, "z": np.sin(x) * np.cos(1.3 * y) + noise})


def make_clustered_points(cluster_count=60, cluster_size=5, seed=0):
    rng = np.random.default_rng(seed)
    centers = rng.uniform(0, 10, (cluster_count, 2)).repeat(cluster_size, axis=0)
    return centers + rng.normal(0, 0.02, centers.shape)


def make_repeated_measurements(subject_count=80, repeats=4, seed=0):
    """Each subject has its own features and target, measured several times with little noise."""
    rng = np.random.default_rng(seed)
    subjects = rng.normal(size=(subject_count, 6))
    subjects[:, -1] += subjects[:, 0]
    rows = subjects.repeat(repeats, axis=0) + rng.normal(0, 0.02, (subject_count * repeats, 6))
    return pd.DataFrame(rows, columns=[*"abcde", "y"])


def make_builder(train, test=None, target="y", task="regress", space=None, fold=None, **validation):
    """Return the builder of a study of these frames. `test` may include the target."""
    queries = None if test is None else test.drop(columns=target)
    sections = {"validation": validation, "space": space or {}}
    settings = parse_settings({"name": "table", "task": task, **sections})
    return StudyBuilder(settings, load_frames(task, train, queries, target, fold=fold))
