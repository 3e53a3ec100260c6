"""A damaged stored array and a target that would overflow give errors, not tracebacks."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

import hpo
from hpo.analysis.statistics import SummaryStatistics

X = np.random.default_rng(0).random((30, 2))


def create_study(directory, target):
    locations = {"storage": directory / "studies.db", "cache": directory / "cache"}
    return hpo.create_study(
        X, target=target, name="s", search={"sampler": "grid"}, space={"k": 3}, **locations
    )


def test_a_flipped_bit_is_an_error_or_changes_nothing(tmp_path):
    stored = create_study(tmp_path, X[:, 0]).stored
    expected, error_count = stored.load_arrays("train"), 0
    with closing(sqlite3.connect(tmp_path / "studies.db", autocommit=True)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        query = "SELECT content FROM hpo_arrays WHERE name = 'train'"
        (content,) = connection.execute(query).fetchone()
        for index in range(0, len(content), 7):
            damaged = bytearray(content)
            damaged[index] ^= 16
            connection.execute("UPDATE hpo_arrays SET content = ? WHERE name = 'train'", [damaged])
            try:
                np.testing.assert_equal(stored.load_arrays("train"), expected)
            except hpo.HpoError as error:
                assert "'train' of the study 's' is damaged" in str(error)
                error_count += 1
    assert error_count > 100


def test_a_target_that_would_overflow_is_rejected(tmp_path):
    with pytest.raises(hpo.HpoError, match=r"target reaches .*e\+199"):
        create_study(tmp_path, X[:, 0] * 1e200)


def test_summary_statistics_do_not_overflow():
    statistics = SummaryStatistics.from_values(np.array([1e200, 2e200, 3e200]))
    assert (statistics.mean, statistics.sd) == pytest.approx((2e200, 1e200))
