"""The settings `encoding`, `delimiter` and `skip_rows`, in training files and in queries."""

import csv

import pytest

from hpo.cli.data_options import parse_data_options
from hpo.config.base import validate_settings
from hpo.config.data import DataSettings
from hpo.config.study import Validation
from hpo.data.load import load_data
from hpo.data.propose import propose_settings
from hpo.data.queries import load_queries
from hpo.data.schema import Schema
from hpo.errors import HpoError
from hpo.inference.item_filter import build_item_mask
from hpo.io import streams
from hpo.io.dialect import detect_delimiter
from hpo.storage.migrations.schemas import derive_schema
from hpo.storage.parts import serialize_data
from tests.data.file_formats import (
    FORMATS,
    LAYOUTS,
    assert_matches_example,
    format_csv,
    join_notes,
    load_contents,
    make_long_rows,
    write_file,
)

HEADER = ["a", "b", "y"]
BODY = [[(7 * i) % 23, (5 * i) % 11, (3 * i) % 13] for i in range(30)]
FEATURES = [row[:2] for row in BODY]
LEVELS_BY_ENCODING = {
    "cp1252": ("Côte", "Forêt"),
    "cp1250": ("Łódź", "Plzeň"),
    "cp1251": ("Центр", "Север"),
    "gbk": ("晴天", "多云"),
    "cp949": ("맑음", "흐림"),
    "iso2022_jp": ("晴れ", "曇り"),
    "utf-16-le": ("Côte", "晴れ"),
}


def load_table(directory, content, **settings):
    return load_contents(directory, content, "regress", target="y", **settings)


def read_query_values(directory, schema, content):
    stored_schema = Schema.model_validate_json(schema.model_dump_json())
    path = write_file(directory / "queries.csv", content)
    return load_queries(path, stored_schema).dataset.values.tolist()


def format_levels(levels):
    return format_csv([["area", "y"], *([levels[i % 2], row[2]] for i, row in enumerate(BODY))])


@pytest.mark.parametrize("encoding", ["cp1252", "cp1250", "cp1251", "gbk", "cp949"])
def test_a_legacy_encoding_is_not_guessed(tmp_path, encoding):
    content = format_levels(LEVELS_BY_ENCODING[encoding]).encode(encoding)
    with pytest.raises(HpoError, match=r"line 2: .*not valid utf-8.*--encoding"):
        load_table(tmp_path, content)


@pytest.mark.parametrize(("encoding", "levels"), LEVELS_BY_ENCODING.items())
def test_queries_may_have_the_declared_encoding_or_unicode(tmp_path, encoding, levels):
    text = format_levels(levels)
    data = load_table(tmp_path, text.encode(encoding), encoding=encoding)
    assert set(data.train.levels["area"]) == set(levels)
    for query_encoding in (encoding, "utf-8", "utf-8-sig", "utf-16", "utf-32"):
        values = read_query_values(tmp_path, data.schema, text.encode(query_encoding))
        assert values == data.train.values.tolist()


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_one_stray_byte_is_located(tmp_path, monkeypatch, line_end):
    monkeypatch.setattr("hpo.io.encoding._BYTES_PER_CHUNK", 64)
    lines = format_levels(("Côte", "Forêt")).encode().splitlines()
    lines[24] += b"\xe9"
    with pytest.raises(HpoError, match="line 25: "):
        load_table(tmp_path, line_end.join(lines))


def test_the_encoding_applies_to_a_list_of_items(tmp_path):
    path = write_file(tmp_path / "deny.txt", "Côte\n".encode("cp1252"))
    assert build_item_mask(["Côte", "Forêt"], None, path, "cp1252").tolist() == [False, True]
    with pytest.raises(HpoError, match="line 1: the text is not valid utf-8"):
        build_item_mask(["Côte", "Forêt"], None, path)


def test_a_query_error_names_no_encoding_option(tmp_path):
    text = format_levels(("Côte", "Forêt"))
    schema = load_table(tmp_path, text).schema
    with pytest.raises(HpoError, match=r"save the file as UTF-8\.$"):
        read_query_values(tmp_path, schema, text.encode("cp1252"))


def test_a_released_study_still_reads_windows_1252(tmp_path):
    content = format_levels(("Côte", "Forêt")).encode("cp1252")
    data = load_table(tmp_path, content, encoding="cp1252")
    settings = DataSettings(train=tmp_path / "train.csv", target="y")
    schema = derive_schema(serialize_data(data)["train"], "regress", settings, Validation())
    assert read_query_values(tmp_path, schema, content) == data.train.values.tolist()
    assert load_data(settings, "regress", schema).train.levels == data.train.levels


@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|"])
@pytest.mark.parametrize(
    "cell", ["std::map", "a|b", "a;b;c", "a, b", "Flat 2\n1,High St,Leeds,UK", "\nx", 'a "b"\nc']
)
def test_valid_rfc_4180_is_read(tmp_path, delimiter, cell):
    rows = [[*HEADER, "c"], *([*row, f"{cell}{i % 2}"] for i, row in enumerate(BODY))]
    train = load_table(tmp_path, format_csv(rows, delimiter=delimiter)).train
    assert train.values[:, :2].tolist() == FEATURES
    assert set(train.levels["c"]) == {f"{cell}{i}".strip() for i in range(2)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("user\titems\n" + "1\t4,8,15,16\n" * 9, "\t"),
        ("id,tags\n" + "1,4|8|15|16\n" * 9, ","),
        ("Rain, March\nExported:,today\n\na;b\n" + "1,5;2,5\n" * 3, ";"),
        ("1,5;2,5;3,1\n" * 9, ";"),
        ("text\ty\n" + ("so, " * 500 + "\tp\n") * 9, "\t"),
        ("whole milk\nrye bread;tea\nsoft cheese\ntea\n" * 5, ";"),
        ("city\n" + "New York\nLeeds\n" * 5, ","),
        ('18.0   8   307.0  70  1\t"ford torino"\n' * 9, " "),
        ("4 8 15\n16\n23 42\n" * 5, " "),
    ],
    ids=range(9),
)
def test_the_delimiter_is_not_a_symbol_inside_the_cells(text, expected):
    assert detect_delimiter(text) == expected


def test_a_basket_may_have_a_quoted_line_break(tmp_path):
    baskets = [["tea", "rye\nbread"], ["tea"], ["egg", "tea", "jam"]]
    assert load_contents(tmp_path, baskets, layout="baskets").train.values.sum() == 6


@pytest.mark.parametrize("delimiter", ["~", "¦", "||"])
def test_a_declared_delimiter_does_not_bind_queries(tmp_path, delimiter):
    text = format_csv([HEADER, *BODY])
    data = load_table(tmp_path, text.replace(",", delimiter), delimiter=delimiter)
    assert data.train.values.tolist() == FEATURES
    for query_delimiter in (delimiter, ",", "\t"):
        content = text.replace(",", query_delimiter)
        assert read_query_values(tmp_path, data.schema, content) == FEATURES


_EXTRA_HEADERS = {
    "metadata above": ([["Site", "Lat", "Lon"], ["Demo", 48.2, 9.1], HEADER], "line 3", "2"),
    "survey": ([HEADER, ["Age?", "Size?", "Why?"], ['{"id":1}'] * 3], "lines 2 and 3", "2-3"),
    "units": ([["Report"], HEADER, ["kg", "%", "m"]], "line 3", "1-1,3-3"),
}


@pytest.mark.parametrize(
    ("top", "location", "option"), _EXTRA_HEADERS.values(), ids=list(_EXTRA_HEADERS)
)
def test_extra_header_rows_are_named_and_skipped(tmp_path, top, location, option):
    rows = [*top, *BODY]
    with pytest.raises(HpoError, match=rf"{location}.*\(--skip-rows {option}\)"):
        load_table(tmp_path, rows)
    settings = parse_data_options({"skip_rows": [option]})
    data = load_table(tmp_path, rows, test=[HEADER, *BODY], **settings)
    assert data.train.values.tolist() == data.test.values.tolist() == FEATURES
    for queries in (rows, [row[:2] for row in rows], [HEADER, *BODY]):
        assert read_query_values(tmp_path, data.schema, queries) == FEATURES


def test_a_workbook_with_a_header_of_two_rows(tmp_path):
    content = FORMATS["xlsx"]([["Place:", "North"], HEADER, ["kg", "kg", "m"], *BODY])
    with pytest.raises(HpoError, match=r"skip_rows = \[1, 2, 3, 5\]"):
        load_table(tmp_path, content)
    assert load_table(tmp_path, content, skip_rows=[1, 2, 3, 5]).train.values.tolist() == FEATURES


@pytest.mark.parametrize("block_length", [1, 40, 10**6])
def test_a_footer_is_skipped_by_its_line_number(tmp_path, monkeypatch, block_length):
    monkeypatch.setattr(streams, "CHARACTERS_PER_BLOCK", block_length)
    text = "Title\n\n" + format_csv([HEADER, *BODY]) + 'Source: a 5" gauge,,7\n'
    with pytest.raises(HpoError, match=r"line 34.*--skip-rows"):
        load_table(tmp_path, text.replace(",,7", ",,see notes"))
    assert load_table(tmp_path, text, skip_rows=[34]).train.values.tolist() == FEATURES


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_padded_footnote_is_not_a_species_or_a_checklist(tmp_path, layout):
    rows = LAYOUTS[layout]()
    rows.append(["Source: spring survey", *[""] * (len(rows[0]) - 1)])
    with pytest.raises(HpoError, match=f"line {len(rows)} .*footnote.*--skip-rows"):
        load_contents(tmp_path, rows)
    assert_matches_example(load_contents(tmp_path, rows, skip_rows=[len(rows)]).train)


def test_a_padded_footnote_is_not_a_class(tmp_path):
    rows = [["y", "a"], *([f"c{y % 2}", a] for a, _, y in BODY), ["* Provisional", ""]]
    with pytest.raises(HpoError, match=r"line 32.*footnote"):
        load_contents(tmp_path, rows, "classify", target="y")


def test_skipped_lines_may_hold_anything(tmp_path):
    content = '"a;b;c\n' * 300 + format_csv(make_long_rows(), quoting=csv.QUOTE_ALL)
    data = load_contents(tmp_path, content, test=content, skip_rows=300)
    assert_matches_example(data.train)
    assert_matches_example(data.test)


def test_a_line_above_a_headerless_table_is_reported_and_stays_skipped(tmp_path):
    path = write_file(tmp_path / "a.csv", [[3], *BODY])
    proposal = propose_settings(path, None, "3")
    assert "left out line 1" in join_notes(proposal.notes)
    assert load_data(proposal.settings, proposal.task).train.values.tolist() == FEATURES


def test_an_unnamed_last_column_is_left_out(tmp_path):
    rows = [[*HEADER, ""], *([*row, "" if i else "x"] for i, row in enumerate(BODY))]
    data = load_table(tmp_path, rows)
    assert data.train.values.tolist() == FEATURES
    assert "cells after 'y'" in join_notes(data.notes)
    with pytest.raises(HpoError, match="line 32: the row has 5 cells and the header has 4"):
        load_table(tmp_path, [*rows, [1, 2, 3, 4, ""]])


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("encoding", name) for name in ("klingon", "zip", "")),
        *(("delimiter", text) for text in ("", '"', "a")),
        *(("skip_rows", value) for value in (-1, [0], True, "2")),
    ],
)
def test_an_invalid_setting_is_rejected(key, value):
    with pytest.raises(HpoError, match=f"{key}: .* Give a"):
        validate_settings(DataSettings, {"train": "a.csv", key: value})


@pytest.mark.parametrize(
    ("text", "expected"), [("2", 2), ("2,3", [2, 3]), ("[2]", [2]), ("1-3,9-9", [1, 2, 3, 9])]
)
def test_skip_rows_option_is_a_count_or_line_numbers(text, expected):
    assert parse_data_options({"skip_rows": [text]}) == {"skip_rows": expected}


def test_the_encoding_applies_to_groups_and_sample_submissions(tmp_path):
    ids = [f"é{i}" for i in range(len(BODY))]
    table = [["id", *HEADER], *([row_id, *row] for row_id, row in zip(ids, BODY, strict=True))]
    files = {
        "test": table,
        "groups": [["id", "site"], *([row_id, f"à{len(row_id)}"] for row_id in ids)],
        "sample_submission": [["id", "prévu"], *([row_id, 0] for row_id in ids)],
    }
    encoded = {key: format_csv(rows).encode("cp1252") for key, rows in files.items()}
    data = load_table(tmp_path, table, encoding="cp1252", **encoded)
    assert (data.template.header, len(set(data.train.groups))) == (("id", "prévu"), 2)
