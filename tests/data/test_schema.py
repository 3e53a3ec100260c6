"""A schema is inferred once, and then parses every query cell by itself."""

import io
import random
from typing import Literal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from hpo.config.data import DataSettings
from hpo.data.column_types import registry
from hpo.data.column_types.base import ColumnType
from hpo.data.dataset import UNSEEN, DataKind
from hpo.data.in_memory.training import load_frames
from hpo.data.load import load_data
from hpo.data.queries import QueryChunk, iter_queries, load_queries
from hpo.data.schema import Schema
from hpo.errors import HpoError
from hpo.io import streams
from tests.data.file_formats import (
    FORMATS,
    format_csv,
    load_contents,
    make_long_rows,
    make_species_columns,
    write_file,
)

MIXED_TABLE = (
    "city,zip,temp,day,y\nParis,01234,12.5,25/01/1970,1\nPARIS,90210,-200,02/01/1970,2\n"
    "Lyon,01234,3,03/02/1970,4\nArles,02139,7,04/02/1970,3\n"
)
GERMAN_TABLE = "area\trooms\ty\n4.500\t2,5\t1\n800\t3\t2\n1.250\t3,5\t4\n"
ENGLISH_TABLE = "area\trooms\ty\n4500\t2.5\t1\n800\t3\t2\n1250\t3.5\t4\n"


def infer_schema(directory, content, **settings):
    """Return the schema of a regression table, after a round trip through JSON."""
    schema = load_contents(directory, content, "regress", target="y", **settings).schema
    restored = Schema.model_validate_json(schema.model_dump_json())
    assert restored == schema
    return restored


def read_queries(directory, content, schema):
    return load_queries(write_file(directory / "queries.csv", content), schema).dataset


@pytest.fixture
def mixed_schema(tmp_path):
    return infer_schema(tmp_path, MIXED_TABLE, categorical=("zip",), missing=(-200,))


def test_files_and_frames_are_parsed_by_the_same_rules(tmp_path, mixed_schema):
    content = "day,temp,zip,city\n01/03/1970,-200,01234,paris\n1970-01-05,15,90210,Nice\n,,,\n"
    expected = [[2, 0, np.nan, 59], [UNSEEN, 2, 15, 4], [np.nan] * 4]
    frame = pd.read_csv(io.StringIO(content))
    sources = [
        write_file(tmp_path / "new.csv", content),
        write_file(tmp_path / "new.parquet", frame.to_parquet()),
        frame,
        pd.read_csv(io.StringIO(content), dtype=str, keep_default_na=False),
        pl.read_csv(content.encode()),
        pl.read_csv(content.encode()).lazy(),
        frame[list(mixed_schema.column_names)].to_numpy(),
    ]
    for source in sources:
        assert_array_equal(load_queries(source, mixed_schema).dataset.values, expected)
    large_frame = pd.concat([frame] * 500)
    assert_array_equal(load_queries(large_frame, mixed_schema).dataset.values, expected * 500)


def test_a_polars_frame_is_matched_by_name():
    train = pl.DataFrame({"a": [1.0, 2.0], "b": ["u", "v"], "y": [0.5, 1.5]})
    data = load_frames("regress", train, train.select("b", "a"), "y")
    assert data.train.columns == ("a", "b")
    assert_array_equal(data.test.values, data.train.values)
    with pytest.raises(HpoError, match="lacks the training data's 'b'"):
        load_queries(train.select("a", "y"), data.schema)


@pytest.mark.parametrize(
    ("train", "queries", "expected"),
    [
        (GERMAN_TABLE, "area\trooms\n4.500\t3\n", [4500, 3]),
        (GERMAN_TABLE, "area\trooms\n4.500\t2,125\n", [4500, 2.125]),
        (GERMAN_TABLE, "area,rooms\n4500,2.125\n", [4500, 2.125]),
        (GERMAN_TABLE, "area\trooms\n4500\t2.5\n", "has the decimal separator '.'"),
        (GERMAN_TABLE, "area\trooms\n4500\t2.125\n", "could be 2.125 or 2125"),
        (GERMAN_TABLE, "area\trooms\n4,500\t3\n", "could be 4.5 or 4500"),
        (ENGLISH_TABLE, "area\trooms\n4500\t2.125\n", [4500, 2.125]),
        (ENGLISH_TABLE, "area;rooms\n4500;2,125\n", [4500, 2.125]),
        (ENGLISH_TABLE, "area;rooms\n4.500,0;2,5\n", [4500, 2.5]),
        (ENGLISH_TABLE, "area;rooms\n4.500;2,5\n", "could be 4.5 or 4500"),
        (ENGLISH_TABLE, "area\trooms\n4.500\t3\n", "could be 4.5 or 4500"),
        (ENGLISH_TABLE, "area\trooms\n4500\t2,125\n", "could be 2.125 or 2125"),
        (ENGLISH_TABLE, "area\trooms\n4500\t2,5\n", "has the decimal separator ','"),
    ],
)
def test_either_decimal_separator_is_read_correctly_or_rejected(tmp_path, train, queries, expected):
    schema = infer_schema(tmp_path, train)
    if isinstance(expected, str):
        with pytest.raises(HpoError, match=f"line 2.*{expected}"):
            read_queries(tmp_path, queries, schema)
    else:
        assert read_queries(tmp_path, queries, schema).values.tolist() == [expected]


def test_a_single_column_is_not_split_at_a_decimal_comma(tmp_path):
    schema = infer_schema(tmp_path, "a;y\n1,5;1\n2,5;4\n7;2\n")
    assert read_queries(tmp_path, "a\n2,5\n3,5\n", schema).values.tolist() == [[2.5], [3.5]]


def test_a_workbook_is_read_whatever_the_training_separator(tmp_path):
    content = FORMATS["xlsx"]([["area", "rooms"], [1.234, 2.5]])
    queries = read_queries(tmp_path, content, infer_schema(tmp_path, GERMAN_TABLE))
    assert queries.values.tolist() == [[1.234, 2.5]]


@pytest.mark.parametrize("seed", range(30))
def test_a_row_does_not_depend_on_other_rows_or_on_blocks(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    delimiter = rng.choice(",;\t")
    numbers = rng.choice([["4.500", "2,5", "7"], ["4,500", "2.5", "7"], ["4500", "2", "7"]])
    days = rng.choice([["1970-01-02"] * 2, ["25/01/1970", "02/01/1970"]])
    header = ["level", "x", "day"]
    train = [[*header, "y"], *zip("uvu", numbers, [*days, ""], [1, 5, 2], strict=True)]
    schema = infer_schema(tmp_path, format_csv(train, delimiter=delimiter), features=tuple(header))
    cells = (
        ["u", "v", "Total", "Average", "", "NA"],
        ["4.500", "4,500", "2,5", "2.5", "3", "", "-", "1,234.5", "$5", "NaN"],
        ["1970-01-09", "03/04/1970", "25/04/1970", "04/04/1970", ""],
    )
    rows = [[rng.choice(choices) for choices in cells] for _ in range(25)]
    delimiter = rng.choice(",;\t")

    def parse_rows(selected_rows):
        content = format_csv([header, *selected_rows], delimiter=delimiter)
        chunks = iter_queries(write_file(tmp_path / "new.csv", content), schema)
        try:
            return QueryChunk.concatenate(list(chunks)).dataset.values
        except HpoError:
            return None

    results = [parse_rows([row]) for row in rows]
    valid_rows = [row for row, result in zip(rows, results, strict=True) if result is not None]
    expected = np.vstack([result for result in results if result is not None])
    assert_array_equal(parse_rows(valid_rows), expected)
    for row in (row for row in rows if row not in valid_rows):
        assert parse_rows([*valid_rows, row]) is None
    monkeypatch.setattr(streams, "CHARACTERS_PER_BLOCK", 1)
    monkeypatch.setattr("hpo.io.delimited._MIN_BLOCK_LENGTH_PER_COLUMN", 0)
    assert_array_equal(parse_rows(valid_rows), expected)


@pytest.mark.parametrize("file_format", ["csv", "tsv", "padded", "xlsx", "parquet"])
def test_every_query_row_gives_one_row(tmp_path, file_format):
    train = "condition,area,y\nGood,100,1\nAverage,50,4\nGood,70,2\n"
    rows = [["condition", "area"], ["Good", 190], [None, None], ["Good", 35], ["Average", 225]]
    content = FORMATS[file_format](rows)
    data = load_contents(tmp_path, train, "regress", target="y", test=content)
    for queries in (data.test, read_queries(tmp_path, content, data.schema)):
        assert queries.ids.tolist() == ["1", "2", "3", "4"]
        assert_array_equal(queries.values, [[1, 190], [np.nan, np.nan], [1, 35], [0, 225]])


def test_an_empty_checklist_keeps_its_row_number(tmp_path):
    schema = load_contents(tmp_path, make_species_columns()).schema
    content = format_csv([schema.items, [1, 0, 0, 2], [""] * 4, [0, 3, 0, 0]])
    queries = read_queries(tmp_path, content, schema)
    assert queries.ids.tolist() == ["1", "2", "3"]
    assert queries.values.tolist() == [[1, 0, 0, 2], [0, 0, 0, 0], [0, 3, 0, 0]]


def test_a_study_rejects_repeated_test_ids(tmp_path):
    train, test = "id,a,y\np,1,2\nq,3,5\n", "id,a\nr,1\nr,2\n"
    with pytest.raises(HpoError, match=r"test\.csv, line 3.*'r' occurs twice"):
        load_contents(tmp_path, train, "regress", target="y", test=test)


def test_the_kind_is_stored_with_the_data(tmp_path):
    purchases = "user,item\nu1,a\nu1,b\nu2,a\nu2,c\n"
    assert load_contents(tmp_path, purchases).schema.kind is DataKind.INTERACTIONS
    assert infer_schema(tmp_path, ENGLISH_TABLE).kind is DataKind.TABLE
    data = load_contents(tmp_path, make_long_rows(), test=make_long_rows())
    assert data.schema.kind is data.train.kind is data.test.kind is DataKind.CHECKLISTS
    data = data.with_kind(DataKind.INTERACTIONS)
    queries = load_queries(tmp_path / "test.csv", data.schema).dataset
    assert {data.train.kind, data.test.kind, queries.kind} == {DataKind.INTERACTIONS}
    settings = DataSettings(train=tmp_path / "train.csv")
    assert load_data(settings, "recommend", data.schema).train.kind is DataKind.INTERACTIONS


def test_a_stored_schema_fixes_the_columns_and_refits_the_levels(tmp_path, mixed_schema):
    content = "extra,city,zip,temp,day,y\n5,Nice,7,-200,01/03/1970,1\n8,Nice,9,2,02/03/1970,2\n"
    settings = DataSettings(train=write_file(tmp_path / "more.csv", content), target="y")
    data = load_data(settings, "regress", mixed_schema)
    assert data.train.levels == {"city": ("Nice",), "zip": ("7", "9")}
    assert_array_equal(data.train.values, [[0, 0, np.nan, 59], [0, 1, 2, 60]])
    assert data.schema.features[0].levels == ("Nice",)


def test_a_schema_is_derived_from_a_stored_dataset_and_its_settings(tmp_path):
    path = write_file(tmp_path / "train.csv", MIXED_TABLE)
    settings = DataSettings(
        train=path, target="y", categorical=("zip",), missing=(-200,), dates="day-first"
    )
    train = load_data(settings, "regress").train
    schema = Schema.from_dataset(train, settings)
    assert_array_equal(load_queries(path, schema).dataset.values, train.values)


@pytest.mark.parametrize(
    "index",
    [
        [7, 3, 5],
        pd.RangeIndex(3),
        pd.RangeIndex(3, name="n"),
        [0.5, 2.0, 1.5],
        pd.date_range("2024-01-01", periods=3),
    ],
)
def test_ids_are_restored_to_the_type_of_the_index(index):
    frame = pd.DataFrame({"a": [1, 2, 4]}, index=index)
    data = load_frames("regress", frame, target=[0.5, 0.1, 0.2])
    restored = data.schema.restore_ids(data.train.ids[::-1])
    assert restored.dtype == frame.index.dtype
    assert frame.loc[restored, "a"].tolist() == [4, 2, 1]


class LengthColumn(ColumnType):
    """A toy text type with two outputs."""

    type: Literal["length"] = "length"

    @classmethod
    def accepts(cls, column):
        return column.name == "review"

    @classmethod
    def fit(cls, column, rules):
        return cls(name=column.name)

    def encode(self, column, rules):
        codes, texts = column.to_dictionary()
        return np.array([[len(text), len(text.split())] for text in texts], float)[codes]

    def get_output_names(self):
        return (f"{self.name} characters", f"{self.name} words")


def test_a_new_column_type_reads_files_and_frames(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "COLUMN_TYPES", [LengthColumn, *registry.COLUMN_TYPES])
    content = "review,a,y\nvery good,1,2\nbad,3,5\n"
    frame = pd.read_csv(io.StringIO(content))
    for schema in (
        infer_schema(tmp_path, content),
        load_frames("regress", frame, None, "y").schema,
    ):
        for source in (frame, tmp_path / "train.csv"):
            queries = load_queries(source, schema).dataset
            assert queries.columns == ("review characters", "review words", "a")
            assert queries.values.tolist() == [[9, 2, 1], [3, 1, 3]]
