import numpy as np
import pytest

from hpo.config.data import LongColumns
from hpo.data import limits
from hpo.data.dataset import DataKind
from hpo.data.propose import propose_settings
from hpo.data.queries import load_queries
from hpo.errors import HpoError
from tests.data.file_formats import (
    FORMATS,
    assert_matches_example,
    format_csv,
    join_notes,
    load_contents,
    make_long_rows,
    make_species_rows,
    write_file,
)

FOODS = ["bread", "egg", "green tea", "milk", "pears", "rice", "salt"]
PURCHASED = np.random.default_rng(1).random((12, 7)) < 0.55
PAIRS = np.argwhere(PURCHASED).tolist()
BASKETS = [[FOODS[j] for j in np.roll(np.flatnonzero(row), i)] for i, row in enumerate(PURCHASED)]


def propose_from_content(directory, content, **settings):
    return propose_settings(write_file(directory / "data.csv", content), None, **settings)


@pytest.mark.parametrize(
    ("header", "summary"),
    [
        (["userId", "movieId", "rating", "timestamp"], "12 users of 7 items"),
        (["invoice", "product", "price", "time"], "12 users of 7 items"),
        (["kunde", "vare", "rating", "timestamp"], "12 users of 7 items"),
    ],
)
def test_a_long_file_is_detected_by_its_header_or_its_values(tmp_path, header, summary):
    rows = [[i + 1, j + 10, 1 + i % 5, 900_000_000 + 77 * i * j] for i, j in PAIRS]
    proposal = propose_from_content(tmp_path, [header, *rows])
    assert proposal.settings.columns == LongColumns(user=header[0], item=header[1])
    assert proposal.data.train.kind is DataKind.INTERACTIONS
    np.testing.assert_array_equal(proposal.data.train.values, PURCHASED)
    assert summary in join_notes(proposal.notes)
    assert "species" not in join_notes(proposal.notes)


@pytest.mark.parametrize("delimiter", ["\t", "::", " ", ","])
def test_a_first_row_of_data_is_no_header(tmp_path, delimiter):
    lines = [delimiter.join(map(str, [i + 1, j + 10, 1, 9 * 10**8 + i * j])) for i, j in PAIRS]
    proposal = propose_from_content(tmp_path, "\n".join(lines))
    assert proposal.settings.header is False
    np.testing.assert_array_equal(proposal.data.train.values, PURCHASED)


def test_counts_of_a_few_species_are_not_a_long_file(tmp_path):
    counts = np.random.default_rng(0).integers(0, 9, (40, 3))
    train = load_contents(tmp_path, [["Myna", "Dove", "Tui"], *counts.tolist()]).train
    np.testing.assert_array_equal(train.values, counts)


@pytest.mark.parametrize("preamble", ["", "Item 1,Item 2,Item 3\n", "Sales in May\n\n"])
@pytest.mark.parametrize("padded", [False, True])
def test_baskets_are_read_one_per_line(tmp_path, preamble, padded):
    rows = [basket + [""] * (7 - len(basket)) * padded for basket in BASKETS]
    data = load_contents(tmp_path, preamble + format_csv(rows), test="rice,figs\n")
    assert data.train.columns == tuple(FOODS)
    np.testing.assert_array_equal(data.train.values, PURCHASED)
    assert data.test.values.tolist() == [[0, 0, 0, 0, 0, 1, 0]]
    assert "1 items that the training set lacks: 'figs'" in join_notes(data.notes)


@pytest.mark.parametrize("comments", ["# Exported: 2025-12-11\n# Source: a shop\n", "Sales,,,\n"])
@pytest.mark.parametrize("index", [0, 3])
def test_comments_among_baskets_are_skipped_and_reported(tmp_path, comments, index):
    rows = [[str(i), *basket] for i, basket in enumerate(BASKETS)]
    data = load_contents(
        tmp_path, format_csv(rows[:index]) * bool(index) + comments + format_csv(rows[index:])
    )
    np.testing.assert_array_equal(data.train.values, PURCHASED)
    assert repr(comments.split("\n")[0].rstrip(",")) in join_notes(data.notes)


@pytest.mark.parametrize("first_cell", ["", "n/a"])
def test_one_basket_without_its_id_does_not_turn_the_other_ids_into_items(tmp_path, first_cell):
    rows = [[first_cell if i == 4 else str(i), *basket] for i, basket in enumerate(BASKETS)]
    with pytest.raises(HpoError, match=f"basket 5 begins with {first_cell!r}"):
        load_contents(tmp_path, rows, layout="baskets")


@pytest.mark.parametrize("prefix", ["T", ""])
def test_baskets_may_begin_with_their_id(tmp_path, prefix):
    train = load_contents(
        tmp_path, [[f"{prefix}{2 * i}", *basket] for i, basket in enumerate(BASKETS)]
    ).train
    assert (train.ids[3], train.columns) == (f"{prefix}6", tuple(FOODS))
    np.testing.assert_array_equal(train.values, PURCHASED)


def test_a_status_column_decides_presence(tmp_path):
    records = "e1,Abra,,present\ne1,Doris,4,Absent\ne2,Abra,,absent\ne2,Doris,3,present\n"
    header = "eventID,scientificName,individualCount,occurrenceStatus\n"
    assert load_contents(tmp_path, header + records).train.values.tolist() == [[1, 0], [0, 3]]
    with pytest.raises(HpoError, match="'doubtful' is not present or absent"):
        load_contents(tmp_path, header + records + "e3,Abra,1,doubtful\n")


def test_ids_that_differ_in_case_are_different_items(tmp_path):
    data = load_contents(
        tmp_path, "user,item\nu1,aB3\nu1,Ab3\nu2,aB3\n", test="user,item\nu,Ab3\nu,AB3\n"
    )
    assert data.train.columns == ("aB3", "Ab3")
    assert data.test.values.tolist() == [[0, 1]]


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_large_and_sparse_records_become_a_sparse_matrix(tmp_path, monkeypatch, file_format):
    rows = [
        ["user", "item", "n"],
        *([f"u{i}", f"i{i * k % 70}", k] for i in range(70) for k in (0, 1, 3)),
    ]
    content, queries = (
        FORMATS[file_format](rows),
        [["user", "item"], ["v", "i9"], ["v", "new"], ["v", "i1"]],
    )
    dense = load_contents(tmp_path, content, test=queries)
    monkeypatch.setattr(limits, "MAX_DENSE_CELLS", 100)
    sparse = load_contents(tmp_path, content, test=queries)
    for actual, expected in ((sparse.train, dense.train), (sparse.test, dense.test)):
        assert actual.is_sparse and not expected.is_sparse
        assert actual.values.has_canonical_format and actual.values.data.all()
        assert (actual.values.dtype, actual.columns) == (np.float32, expected.columns)
        np.testing.assert_array_equal(actual.values.toarray(), expected.values)


def test_init_groups_checklists_by_a_repeating_site(tmp_path):
    rows = [[f"c{i}", FOODS[j], 1, f"s{i // 2}"] for i, j in PAIRS]
    content = [["checklist", "species", "count", "site"], *rows]
    assert propose_from_content(tmp_path, content).data.train.groups.tolist() == [
        i // 2 for i in range(12)
    ]
    assert propose_from_content(tmp_path, content, group="").data.train.groups is None


@pytest.mark.parametrize(
    ("rows", "column", "layout"),
    [
        ([[*row, ""] for row in make_long_rows()], 3, "long"),
        (make_long_rows(), 1, "long"),
        (make_species_rows(), 0, "species-rows"),
        (BASKETS, 0, "baskets"),
    ],
)
@pytest.mark.parametrize("closing_line", [None, 2, 4])
def test_an_unclosed_quote_is_rejected(tmp_path, rows, column, layout, closing_line):
    lines = [list(map(str, row)) for row in rows]
    lines[0][column] = lines[0][column] or "note"
    for index in filter(None, (1, closing_line)):
        lines[index][column] = '"' + lines[index][column]
    with pytest.raises(HpoError, match="line 2: a quote opens"):
        load_contents(tmp_path, "\n".join(map(",".join, lines)) + "\n", layout=layout)


def test_a_wide_export_is_read_by_its_relevant_columns(tmp_path):
    header, *rows = make_long_rows()
    wide = [[*(f"other{j}" for j in range(20)), *header], *(["a, b"] * 20 + row for row in rows)]
    assert_matches_example(load_contents(tmp_path, wide).train)


def read_queries(directory, schema, content):
    dataset = load_queries(write_file(directory / "queries.csv", content), schema).dataset
    return dataset.ids.tolist(), dataset.values.tolist()


@pytest.mark.parametrize(
    ("columns", "kind"),
    [
        (None, DataKind.CHECKLISTS),
        (LongColumns(checklist="checklist", species="species"), DataKind.CHECKLISTS),
        (LongColumns(user="checklist", item="species"), DataKind.INTERACTIONS),
    ],
)
def test_the_keys_user_and_item_select_user_item_data(tmp_path, columns, kind):
    data = load_contents(tmp_path, make_long_rows(), columns=columns)
    assert data.train.kind is data.schema.kind is kind


def test_one_query_basket_has_an_id_if_the_training_baskets_do(tmp_path):
    rows = [[f"T{i}", *basket] for i, basket in enumerate(BASKETS)]
    schema = load_contents(tmp_path, rows).schema
    assert read_queries(tmp_path, schema, "T99,rice\n") == (["T99"], [[0, 0, 0, 0, 0, 1, 0]])
    with pytest.raises(HpoError, match="basket 2 begins with 'egg'"):
        read_queries(tmp_path, schema, "T99,rice\negg,rice\n")


def test_query_baskets_that_start_with_increasing_items_have_no_ids(tmp_path):
    baskets = [[9 - i % 10, (3 * i) % 4 + 10, *[20] * (i % 2)] for i in range(30)]
    schema = load_contents(tmp_path, baskets, layout="baskets").schema
    ids, values = read_queries(tmp_path, schema, [[i, 20] for i in range(10)])
    assert ids == [str(i + 1) for i in range(10)]
    assert [sum(row) for row in values] == [2] * 10


def test_a_padded_query_basket_with_one_item_is_not_a_title(tmp_path):
    schema = load_contents(tmp_path, BASKETS).schema
    ids, values = read_queries(tmp_path, schema, "salt,,\negg,milk,rice\nfigs,,\n")
    assert (ids, [sum(row) for row in values]) == (["1", "2", "3"], [1, 3, 0])


@pytest.mark.parametrize("other_record", ["", "w,green tea\n"])
def test_other_queries_do_not_decide_whether_item_ids_are_case_sensitive(tmp_path, other_record):
    schema = load_contents(tmp_path, "user,item\nu1,aB3\nu1,Ab3\nu2,aB3\n").schema
    assert read_queries(tmp_path, schema, "user,item\nv,aB3\n" + other_record)[1][0] == [1, 0]


def test_a_query_with_only_unknown_items_is_an_empty_row(tmp_path):
    schema = load_contents(tmp_path, "user,item\nu1,a\nu1,b\nu2,a\n").schema
    assert read_queries(tmp_path, schema, "user,item\nv,new\n") == (["v"], [[0, 0]])
    with pytest.raises(HpoError, match="shares no items"):
        load_contents(tmp_path, "user,item\nu1,a\nu1,b\nu2,a\n", test="user,item\nv,new\n")


@pytest.mark.parametrize("other_record", ["", "e9,Abra,1,unsure\n"])
def test_other_queries_do_not_disable_the_status_column(tmp_path, other_record):
    header = "checklist,species,count,status\n"
    records = "e1,Abra,2,present\ne1,Doris,4,absent\ne2,Doris,3,present\n"
    schema = load_contents(tmp_path, header + records).schema
    assert read_queries(tmp_path, schema, header + records + other_record)[1][0] == [2, 0]


@pytest.mark.parametrize(
    ("header", "count", "kind"),
    [
        ("tur,art,antal", 3, DataKind.CHECKLISTS),
        ("tur,art,antal", 1, DataKind.INTERACTIONS),
        ("customer,art,antal", 3, DataKind.INTERACTIONS),
        ("tur,product,antal", 3, DataKind.INTERACTIONS),
        ("user,species,antal", 1, DataKind.CHECKLISTS),
    ],
)
def test_the_counts_decide_the_kind_if_no_column_name_is_recognized(tmp_path, header, count, kind):
    columns = dict(zip(("checklist", "species", "count"), header.split(","), strict=True))
    data = load_contents(tmp_path, f"{header}\na,x,1\na,y,{count}\nb,x,1\n", columns=columns)
    assert data.train.kind is kind
