"""Arrow reads a block of very long lines as the csv module does."""

import random

import pytest

from hpo.errors import HpoError
from hpo.io import delimited, source
from hpo.io.files import open_source

HEADER = "name,a,b,c"
CELLS = ["1", "20", "", "x", '"3"', '""', '"x""y"']
IRREGULAR_LINES = ["", ",,,", HEADER, "r,1,2", "r,1,2,3,4", '"r,s",1,2', '"r,s",1,2,3']
IRREGULAR_LINES += [",1,2,3", 'r,1,2,"3\n4",5,6,7', 'r,1,2,"3']


def read_rows(path):
    file = open_source(path, True, lambda _: (0, True), delimited.TextOptions(delimiter=","))
    try:
        return [line.to_pylist() for line in file.read_columns().lines]
    except HpoError as error:
        return str(error)


@pytest.mark.parametrize("irregular_line", [None, *IRREGULAR_LINES])
def test_both_parsers_give_the_same_rows_or_error(tmp_path, monkeypatch, irregular_line):
    for module in (source, delimited):
        monkeypatch.setattr(module, "MAX_COLUMNAR_WIDTH", 3)
    rng, path = random.Random(0), tmp_path / "wide.csv"
    for _ in range(10):
        lines = [",".join([f'"r{row}"', *rng.choices(CELLS, k=3)]) for row in range(4)]
        if irregular_line is not None:
            lines.insert(rng.randint(0, 4), irregular_line)
        path.write_text("\n".join([HEADER, *lines]) + rng.choice(["", "\n"]))
        with monkeypatch.context() as patch:
            patch.setattr(delimited.DelimitedSource, "_parse_wide_block", lambda *_: None)
            expected = read_rows(path)
        with monkeypatch.context() as patch:
            if irregular_line is None:
                patch.delattr(delimited.DelimitedSource, "_parse_checked_rows")
            assert read_rows(path) == expected
