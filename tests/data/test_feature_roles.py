"""Which columns of a table are codes, copies of the target, or have a missing-value code."""

import numpy as np
import pytest

from hpo.data.propose import propose_settings
from hpo.errors import HpoError
from tests.data.file_formats import load_contents, write_file

RNG = np.random.default_rng(0)
NOISE = RNG.random((40, 2)).round(3)
OFFSETS = RNG.permutation(900)[:40]


def make_rows(name, cells, target=NOISE[:, 1]):
    return [[name, "x", "y"], *map(list, zip(cells, NOISE[:, 0], target, strict=True))]


@pytest.mark.parametrize(
    ("name", "cells", "is_id"),
    [
        ("plot", 555_000 + OFFSETS, True),
        ("Patient", 1 + OFFSETS, True),
        ("parcelle", 555_000 + OFFSETS, True),
        ("tag", [f"{offset * 97:06}" for offset in OFFSETS], True),
        ("income", 100_000 + 900 * OFFSETS, False),
        ("easting", 555_000 + OFFSETS, False),
        ("recorded", 1_700_000_000 + OFFSETS, False),
    ],
)
def test_unique_codes_are_the_id_and_measurements_are_not(tmp_path, name, cells, is_id):
    train = write_file(tmp_path / "train.csv", make_rows(name, cells))
    settings = propose_settings(train, None, "y").settings
    assert (settings.id, settings.features) == ((name, ("x",)) if is_id else (None, (name, "x")))


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        ("age,x\n3,0.5\n", ("age", "x")),
        ("age,x,y\n3,0.5,\n", ("age", "x")),
        ("age,x,y\n3,0.5,9\n", ("x",)),
    ],
)
def test_a_column_of_an_unlabeled_test_file_is_no_copy_of_the_target(tmp_path, test, expected):
    rows = make_rows("age", OFFSETS, OFFSETS**2)
    assert load_contents(tmp_path, rows, "regress", target="y", test=test).train.columns == expected


def test_a_date_is_no_copy_of_a_running_total(tmp_path):
    days = np.datetime64("2024-01-01") + np.arange(40)
    rows = make_rows("day", days, NOISE[:, 1].cumsum())
    assert load_contents(tmp_path, rows, "regress", target="y").train.columns == ("day", "x")


@pytest.mark.parametrize("code", [-999, -99.9, -9999])
def test_one_conventional_missing_code_stops_the_reading(tmp_path, code):
    rows = make_rows("wind", [*NOISE[1:, 1], code], NOISE[::-1, 0])
    with pytest.raises(HpoError, match=f"line 41.*{code}.*--missing"):
        load_contents(tmp_path, rows, "regress", target="y")
    train = load_contents(tmp_path, rows, "regress", target="y", missing=(code,)).train
    assert np.isnan(train.values[-1, 0])
