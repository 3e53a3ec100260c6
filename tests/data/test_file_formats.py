import gzip
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hpo.config.data import DataSettings
from hpo.data import limits
from hpo.data.load import load_data
from hpo.errors import HpoError
from tests.data.file_formats import (
    COUNTS,
    FORMATS,
    LAYOUTS,
    SPECIES,
    assert_matches_example,
    format_csv,
    join_notes,
    load_contents,
    make_long_rows,
    make_species_rows,
    make_zip,
    write_file,
)


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_and_format_gives_the_same_dataset(tmp_path, layout, file_format):
    assert_matches_example(load_contents(tmp_path, FORMATS[file_format](LAYOUTS[layout]())).train)


@pytest.mark.parametrize("file_format", FORMATS)
def test_every_format_gives_the_same_table_and_template(tmp_path, file_format):
    table = [["id", "east", "depth", "kind"], ["a", 181072, -3, "Côte"], ["b", 5, 12, "1"]]
    sample = [["Key", "kind"], ["b", 0], ["a", 0]]
    files = {"test": FORMATS[file_format](table), "sample_submission": FORMATS[file_format](sample)}
    data = load_contents(tmp_path, FORMATS[file_format](table), "classify", target="kind", **files)
    assert data.train.columns == ("east", "depth")
    assert data.train.values.tolist() == data.test.values.tolist() == [[181072, -3], [5, 12]]
    assert data.train.target.tolist() == ["Côte", "1"]
    assert (data.template.header, data.template.cells.tolist()) == (("Key", "kind"), [1, 0])


@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(
    counts=arrays(int, st.tuples(st.integers(1, 6), st.just(4)), elements=st.integers(0, 5000)),
    species=st.lists(st.text('éüç=+<>"; ,', max_size=4), min_size=4, max_size=4),
    layout=st.sampled_from(["species-rows", "species-columns"]),
    file_format=st.sampled_from(sorted(set(FORMATS) - {"padded", "xlsx"})),
)
def test_any_counts_and_names_round_trip(tmp_path_factory, counts, species, layout, file_format):
    species = [f"Bird{infix}{letter}" for infix, letter in zip(species, "abcd", strict=True)]
    ids = [f"c{i}" for i in range(len(counts))]
    content = FORMATS[file_format](LAYOUTS[layout](counts, ids, species))
    train = load_contents(tmp_path_factory.mktemp("any"), content, layout=layout).train
    assert (train.ids.tolist(), list(train.columns)) == (ids, species)
    np.testing.assert_array_equal(train.values, counts)


@pytest.mark.parametrize("name", ["ʻIʻiwi", "Nēnē", "Grünfink", "Mésange à tête", "麻雀", "Зяблик"])
def test_a_single_utf8_name_is_not_decoded_as_windows_1252(tmp_path, name):
    assert (
        load_contents(
            tmp_path, make_species_rows(species=(*SPECIES[:2], "Tui", name))
        ).train.columns[3]
        == name
    )


@pytest.mark.parametrize(
    ("cells", "decimal", "expected"),
    [
        (("1,234", "2.5"), None, [1234, 2.5]),
        (("1,234", "2,5"), None, [1.234, 2.5]),
        (("1.234", "2,5"), None, [1234, 2.5]),
        (("1.234E+03", "2"), None, [1234, 2]),
        (("1 234", "2e1"), None, [1234, 20]),
        (("1.234", "2"), ",", [1234, 2]),
        (("1,234", "2"), ".", [1234, 2]),
    ],
)
def test_the_decimal_separator_comes_from_the_file_or_the_setting(
    tmp_path, cells, decimal, expected
):
    rows = [["", "Myna", "Dove"], ["c1", *cells]]
    np.testing.assert_allclose(
        load_contents(tmp_path, rows, decimal=decimal).train.values, [expected]
    )


@pytest.mark.parametrize("cell", ["1,234", "1.234"])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_an_ambiguous_count_is_rejected(tmp_path, cell, delimiter):
    rows = [["", "Myna", "Dove"], ["c1", 2, 0], ["c2", cell, 1]]
    with pytest.raises(HpoError, match=r"line 3 \('c2'\), column 'Myna'.*decimal ="):
        load_contents(tmp_path, format_csv(rows, delimiter=delimiter))


@pytest.mark.parametrize("decimal", [None, ","])
def test_a_workbooks_numbers_are_never_ambiguous(tmp_path, decimal):
    content = FORMATS["xlsx"]([["", "Myna", "Dove"], ["c1", 1.234, 2]])
    data = load_contents(tmp_path, content, decimal=decimal)
    np.testing.assert_allclose(data.train.values, [[1.234, 2]])
    assert "the largest of 2 sheets" in join_notes(data.notes)
    with pytest.raises(HpoError, match=r"could be 1\.2 or 1200"):
        load_contents(tmp_path, FORMATS["xlsx"]([["", "Myna", "Dove"], ["c1", "1.200", 2]]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b",c1,c2\n", "no rows"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "is an image"),
        (b"\x01\0\xfe\xfd", "not a text file"),
        (b"PK\x03\x04 broken", "not a zip file"),
        (b"PAR1 broken", "as Parquet"),
        (gzip.compress(format_csv(make_species_rows()).encode())[:-12], "Check that it is whole"),
        (format_csv(make_species_rows())[:-8], "line 5 .*column 'c3': the row ends before"),
        (
            format_csv(make_long_rows()) + "c5,Zebra Dove,1,5\n",
            "line 12.*4 cells and the header has 3",
        ),
    ],
)
def test_malformed_files_are_rejected(tmp_path, content, message):
    with pytest.raises(HpoError, match=message):
        load_contents(tmp_path, content)


@pytest.mark.parametrize("notes", [('"wet', "dry"), ('"wet', '5" of rain'), ('"', '"')])
def test_an_unclosed_quote_does_not_merge_rows(tmp_path, notes):
    content = ",Myna,Dove,Notes\nc1,1,0,{}\nc2,0,1,dry\nc3,1,1,{}\nc4,2,2,\n".format(*notes)
    with pytest.raises(HpoError, match="line 2: a quote opens"):
        load_contents(tmp_path, content, ignore=("Notes",))
    content = ',Myna,Dove,Notes\nc1,1,0,"wet,\nthen dry"\nc2,0,1,\n'
    assert len(load_contents(tmp_path, content, ignore=("Notes",)).train) == 2


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(HpoError, match=r"gone\.csv: No such file"):
        load_data(DataSettings(train=tmp_path / "gone.csv"), "recommend")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("limit", "message"), [("MAX_ROWS", "checklists"), ("MAX_COLUMNS", "species")]
)
def test_size_limits(tmp_path, monkeypatch, layout, limit, message):
    monkeypatch.setattr(limits, limit, 3)
    monkeypatch.setattr(limits, "MAX_SPARSE_COLUMNS", 3)
    with pytest.raises(HpoError, match=f"more than 3 {message}"):
        load_contents(tmp_path, LAYOUTS[layout]())


def test_data_beyond_memory_is_rejected_before_it_is_allocated():
    with pytest.raises(HpoError, match=r"need about 2000\.0 GB"):
        limits.check_size("big.csv", limits.MAX_ROWS, limits.MAX_COLUMNS)


def test_a_table_with_categories_and_missing_numbers_is_read_without_pandas(tmp_path):
    rows = [[["flat", "villa"][i % 2], i / 8 if i % 5 else "NA", i * i % 37] for i in range(60)]
    write_file(tmp_path / "a.csv", [["kind", "area", "price"], *rows])
    script = (
        "import sys, numpy; from hpo.data.load import *; from hpo.config.data import *;"
        "data = load_data(DataSettings(train='a.csv', target='price'), 'regress');"
        "assert numpy.isnan(data.train.values).sum() == 12 and 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_a_competition_is_read_without_pandas_or_threads(tmp_path):
    ids = [f"c{i}" for i in range(3005)]
    write_file(tmp_path / "a.csv", make_species_rows(np.tile(COUNTS, (601, 1)), ids))
    cells = [(name, row_id) for row_id in ids for name in SPECIES]
    write_file(
        tmp_path / "i.csv",
        [["Id", "row_name", "col_name"], *([i, *c] for i, c in enumerate(cells))],
    )
    script = (
        "import sys, threading; from hpo.data.load import *; from hpo.config.data import *;"
        "files = dict(train='a.csv', test='a.csv', submission_ids='i.csv');"
        "load_data(DataSettings(**files), 'recommend');"
        "assert 'pandas' not in sys.modules and threading.active_count() == 1"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_an_archive_of_several_tables_names_them(tmp_path):
    with pytest.raises(HpoError, match=r"several files: 'a\.csv', 'b\.csv'"):
        load_contents(tmp_path, make_zip({"a.csv": "a,b\n", "b.csv": "a,b\n"}))


def test_a_workbooks_hidden_sheet_and_errors_are_not_data(tmp_path):
    workbook = openpyxl.Workbook()
    hidden = workbook.create_sheet("Lookup")
    hidden.sheet_state = "hidden"
    for row in make_species_rows():
        workbook.active.append(row)
        hidden.append(row * 3)
    workbook.save(tmp_path / "a.xlsx")
    assert_matches_example(load_contents(tmp_path, (tmp_path / "a.xlsx").read_bytes()).train)
    workbook.active["B2"] = "#DIV/0!"
    workbook.save(tmp_path / "a.xlsx")
    with pytest.raises(HpoError, match=r"column 'c1': '#DIV/0!' is not a number"):
        load_contents(tmp_path, (tmp_path / "a.xlsx").read_bytes())


def test_parquet_keeps_an_index_only_if_it_names_the_rows(tmp_path):
    frame = pd.DataFrame({"a": [0.1, None, 3], "b": pd.Categorical(["u", "v", None]), "y": 1.5})
    frame["day"] = pd.to_datetime(["1970-01-02", None, "1970-01-05"])
    for index, ids in (([0, 1, 0], "123"), ([7, 3, 4], "734"), (range(4, 7), "456")):
        train = load_contents(
            tmp_path, frame.set_axis(index).to_parquet(), "regress", target="y"
        ).train
        assert train.ids.tolist() == list(ids)
        np.testing.assert_array_equal(
            train.values, [[0.1, 0, 1], [np.nan, 1, np.nan], [3, np.nan, 4]]
        )


def test_a_cell_between_line_breaks_is_no_pair_of_ditto_marks(tmp_path):
    content = 'Notes,Myna,Dove\n"\nwet, cold, windy\n",1,0\ndry,0,1\n'
    assert (
        len(load_contents(tmp_path, content, ignore=("Notes",), layout="species-columns").train)
        == 2
    )
