"""Random data round-trips through every format, and a corrupted file is read or rejected."""

import random
import warnings

import numpy as np
import pytest

from hpo.data.propose import propose_settings
from hpo.errors import HpoError
from hpo.io import delimited, source, streams
from tests.data.file_formats import FORMATS, LAYOUTS, format_csv, load_contents, write_file

_SPECIAL_SUFFIXES = ["", " b", ", b", "; b", ' "b"', "é", "\nb", "|b", "'s"]


def make_random_table(rng, row_count):
    levels = [f"kind{rng.choice(_SPECIAL_SUFFIXES)}{letter}" for letter in "xyz"]
    kinds = [rng.choice(levels) for _ in range(row_count)]
    sizes = [
        rng.choice([None, rng.randint(-50, 9000), rng.randint(0, 9)]) for _ in range(row_count - 1)
    ]
    target = [rng.randint(0, 500) for _ in range(row_count)]
    body = [[f"r{i}", *row] for i, row in enumerate(zip(kinds, [7, *sizes], target, strict=True))]
    return [["id", "kind", "size", "y"], *body]


@pytest.mark.parametrize("seed", range(60))
def test_random_data_round_trips_through_a_random_format(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(streams, "CHARACTERS_PER_BLOCK", rng.choice([1, 60, 10**6]))
    max_width = rng.choice([3, 3000])
    for module in (source, delimited):
        monkeypatch.setattr(module, "MAX_COLUMNAR_WIDTH", max_width)
    file_format = FORMATS[rng.choice(sorted(set(FORMATS) - {"padded", "carriage returns"}))]

    _, *body = table = make_random_table(rng, rng.randint(3, 30))
    train = load_contents(
        tmp_path, file_format(table), "regress", target="y", features=("kind", "size")
    ).train
    ids, kinds, sizes, target = map(list, zip(*body, strict=True))
    assert (train.ids.tolist(), train.target.tolist()) == (ids, target)
    assert [train.levels["kind"][int(code)] for code in train.values[:, 0]] == kinds
    np.testing.assert_array_equal(train.values[:, 1], np.array(sizes, float))

    counts = np.random.default_rng(seed).choice([0, 0, 1, 2, 35, 1200], (rng.randint(3, 7), 5))
    counts[:, 2] += 1
    counts[0] += 1
    species = [f"Bird {letter}{rng.choice(_SPECIAL_SUFFIXES[:6])}" for letter in "abcde"]
    ids, layout = [f"c{i}" for i in range(len(counts))], rng.choice(sorted(LAYOUTS))
    train = load_contents(tmp_path, file_format(LAYOUTS[layout](counts, ids, species))).train
    assert (train.ids.tolist(), list(train.columns)) == (ids, species)
    np.testing.assert_array_equal(train.values, counts)


_CORRUPTIONS = [
    *',;\t"\n\r -|',
    "::",
    "\n\n",
    "NA",
    "1e999",
    "inf",
    "1,234",
    "é",
    "\0",
    "2024-13-45",
    "²",
]


def corrupt_bytes(rng, content):
    content = bytearray(content)
    for _ in range(rng.randint(1, 5)):
        position, token = rng.randint(0, len(content)), rng.choice(_CORRUPTIONS).encode()
        content[position : position + rng.choice([0, 0, 1, 4, 40])] = rng.choice(
            [token, token, rng.randbytes(1)]
        )
    return bytes(content)


def read_corrupted_file(directory, seed):
    """Return whether a corrupted file was read. Any exception but HpoError propagates."""
    rng = random.Random(seed)
    baskets = [rng.sample("abcdefg", rng.randint(1, 5)) for _ in range(9)]
    dated = [["day", "y"], *([f"{i}/3/2024", i % 5] for i in range(1, 20))]
    rows = rng.choice(
        [make_random_table(rng, 14), dated, baskets, *(make() for make in LAYOUTS.values())]
    )
    content = (
        format_csv(rows).encode() if rows is baskets else FORMATS[rng.choice(sorted(FORMATS))](rows)
    )
    path = write_file(directory / "fuzz.csv", corrupt_bytes(rng, content))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            return bool(
                propose_settings(
                    path, rng.choice([None, path]), "y" if rows[0][-1] == "y" else None
                )
            )
        except HpoError:
            return False


def test_a_corrupted_file_gives_no_traceback(tmp_path):
    assert 20 < sum(read_corrupted_file(tmp_path, seed) for seed in range(250)) < 230
