"""The roles of the columns in interaction logs and in occurrence downloads."""

import random

import pytest

from hpo.config.data import DataSettings
from hpo.data.dataset import DataKind
from hpo.data.load import load_data
from hpo.data.propose import propose_settings
from hpo.data.queries import load_queries
from hpo.data.schema import Schema
from hpo.errors import HpoError
from tests.data.file_formats import format_csv, join_notes, load_contents, write_file


def make_ratings():
    """Return shuffled rows of user, item, rating and time: 30 users, each with 6 of 20 items."""
    rng = random.Random(0)
    rows = [
        [user, item, rng.randint(1, 5), 1_700_000_000 + rng.randrange(10**7)]
        for user in range(1, 31)
        for item in rng.sample(range(101, 121), 6)
    ]
    return rng.sample(rows, len(rows))


def propose_for_content(directory, content, **keys):
    return propose_settings(write_file(directory / "train.csv", content), None, **keys)


def assert_is_binary_log(train):
    assert (train.kind, train.values.shape) == (DataKind.INTERACTIONS, (30, 20))
    assert (train.values.sum(), train.values.max()) == (180, 1)


@pytest.mark.parametrize(
    "header", ["user_id:token item_id:token rating:float timestamp:float", "uid iid rating time"]
)
def test_a_typed_or_abbreviated_header_is_a_log(tmp_path, header):
    content = format_csv([header.split(), *make_ratings()], delimiter="\t")
    assert_is_binary_log(propose_for_content(tmp_path, content).data.train)


@pytest.mark.parametrize("width", [3, 4])
@pytest.mark.parametrize("delimiter", ["::", "\t"])
def test_a_headerless_rating_is_not_a_count(tmp_path, width, delimiter):
    content = format_csv([row[:width] for row in make_ratings()]).replace(",", delimiter)
    assert_is_binary_log(propose_for_content(tmp_path, content).data.train)


def test_headerless_play_counts_are_counts(tmp_path):
    rows = [[user, item, rating**3] for user, item, rating, _ in make_ratings()]
    assert propose_for_content(tmp_path, rows).data.train.values.max() == 125


@pytest.mark.parametrize("header", ["kunde artikel note date", "who what liked date"])
def test_a_log_with_unknown_names_is_not_a_grid(tmp_path, header):
    rows = [[*header.split(), "year"], *([*row[:3], "2024-03-01", 2024] for row in make_ratings())]
    with pytest.raises(HpoError, match="--columns USER,ITEM"):
        propose_for_content(tmp_path, rows)
    columns = dict(zip(("user", "item"), header.split(), strict=False))
    assert_is_binary_log(propose_for_content(tmp_path, rows, columns=columns).data.train)


def test_a_survey_of_three_species_is_a_grid(tmp_path):
    rows = [[f"pond {i % 4}", f"2024-03-{i + 1:02}", i % 2, i % 3, i % 5] for i in range(20)]
    train = propose_for_content(
        tmp_path, [["site", "date", "Coot", "Teal", "Rail"], *rows]
    ).data.train
    assert train.columns == ("Coot", "Teal", "Rail")


SALES = [
    ["StockCode", "Quantity", "CustomerID"],
    *(["A1", 2, "7"], ["B2", 3, "7"], ["A1", 1, "8"]),
    *(["B2", -1, "8"], ["C3", 4, ""], ["C3", -4, "NA"]),
]


@pytest.mark.parametrize(
    ("count", "expected"), [(None, [[1, 1], [1, 0]]), ("Quantity", [[2, 3], [1, 0]])]
)
def test_returns_and_rows_without_a_user_are_excluded_and_counted(tmp_path, count, expected):
    columns = {"checklist": "CustomerID", "species": "StockCode", "count": count}
    data = load_contents(tmp_path, SALES, columns=columns)
    assert (data.train.ids.tolist(), data.train.values.tolist()) == (["7", "8"], expected)
    assert "rows without 'CustomerID': 2." in join_notes(data.notes)
    assert "negative 'Quantity': 1." in join_notes(data.notes)
    assert load_queries(tmp_path / "train.csv", data.schema).dataset.values.tolist() == expected


def test_a_released_study_keeps_the_returns_that_it_counted(tmp_path):
    columns = {"user": "CustomerID", "item": "StockCode"}
    train = load_contents(tmp_path, SALES[:4], columns=columns).train
    settings = DataSettings(train=write_file(tmp_path / "old.csv", SALES[:5]), columns=columns)
    reread = load_data(settings, "recommend", Schema.from_dataset(train, settings)).train
    assert reread.values.tolist() == [[1, 1], [1, 1]]


@pytest.mark.parametrize("record", ["c2,Teal,-1", ",Teal,1"])
def test_a_checklist_has_no_returns_or_guests(tmp_path, record):
    with pytest.raises(HpoError, match="line 4"):
        load_contents(tmp_path, f"checklist,species,count\nc1,Coot,1\nc1,Teal,2\n{record}\n")


@pytest.mark.parametrize("first_column", ["order", "family", "eventID"])
@pytest.mark.parametrize("width", [3, 6])
def test_a_taxonomic_rank_or_an_empty_column_is_no_checklist(tmp_path, first_column, width):
    header = [first_column, "species", "individualCount", "gbifID", "locality", "eventDate"]
    rows = [
        [
            "" if first_column == "eventID" else f"Taxon{i % 2}",
            *(f"Avis {'abcdef'[i % 6]}", 1 + i % 3, 5000 + i),
            *(f"Pond {i // 10}", f"2024-05-0{1 + i // 5}"),
        ]
        for i in range(40)
    ]
    with pytest.raises(HpoError, match="--columns"):
        propose_for_content(tmp_path, [row[:width] for row in (header, *rows)])


@pytest.mark.parametrize(("width", "expected"), [(3, "InvoiceNo"), (4, "CustomerID")])
def test_dated_purchases_belong_to_the_customer(tmp_path, width, expected):
    rows = [["InvoiceNo", "StockCode", "CustomerID", "InvoiceDate"]]
    rows += [[i // 3, f"P{i % 7}", i // 9 or "", f"2024-03-{1 + i // 3:02}"] for i in range(60)]
    settings = propose_for_content(tmp_path, [row[:width] for row in rows]).settings
    assert settings.columns.user == expected
