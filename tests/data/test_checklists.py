import numpy as np
import pytest

from hpo.config.data import LongColumns
from hpo.data.item_list import parse_item_list
from hpo.data.names import normalize_name
from hpo.data.propose import propose_settings
from hpo.data.queries import load_queries
from hpo.errors import HpoError
from tests.data.file_formats import (
    COUNTS,
    IDS,
    LAYOUTS,
    SPECIES,
    assert_matches_example,
    join_notes,
    load_contents,
    make_long_rows,
    make_species_columns,
    make_species_rows,
    write_file,
)


def make_survey_rows(row_count=12):
    header = ["Visit", "Site", "Date", "decimalLatitude", "Elevation (m)", "Breddegrad"]
    metadata = [
        [f"v{i}", f"Pond {i // 2}", f"2024-03-{i + 10}", 19.5 + i / 7, 300, 60.1 + i / 9]
        for i in range(row_count)
    ]
    birds = ["Snow Goose", "Long-tailed Duck", "Rain Quail"]
    return [header + birds, *([*row, i % 3, 1, i % 2] for i, row in enumerate(metadata))]


@pytest.mark.parametrize("test", LAYOUTS)
@pytest.mark.parametrize("train", LAYOUTS)
def test_train_and_test_may_differ_in_layout_order_and_spelling(tmp_path, train, test):
    uppercase_names = [name.upper().replace(" ", "_") for name in SPECIES]
    order = [0, 1, 2, 3] if train == "long" else [2, 0, 3, 1]
    test_rows = LAYOUTS[test](COUNTS[:, order], IDS, [uppercase_names[j] for j in order])
    data = load_contents(tmp_path, LAYOUTS[train](), test=test_rows)
    assert_matches_example(data.train)
    assert_matches_example(data.test)


def test_queries_are_read_without_the_training_file(tmp_path):
    schema = load_contents(tmp_path, make_species_rows()).schema
    (tmp_path / "train.csv").unlink()
    path = write_file(tmp_path / "new.csv", [*make_long_rows(), ["c6", "Dodo", 2]])
    queries, _, notes = load_queries(path, schema)
    assert queries.ids.tolist() == [*IDS, "c6"]
    np.testing.assert_array_equal(queries.values, [*COUNTS, [0, 0, 0, 0]])
    assert "the training set lacks: 'Dodo'" in join_notes(notes)


def test_a_grid_gives_a_long_training_file_its_order_and_unseen_species(tmp_path):
    species = ("Dodo", *SPECIES[::-1])
    data = load_contents(
        tmp_path, make_long_rows(), test=make_species_rows(np.ones((1, 5), int), ["t1"], species)
    )
    assert data.train.columns == data.test.columns == species
    np.testing.assert_array_equal(data.train.values[:, 1:], COUNTS[:, ::-1])
    assert not data.train.values[:, 0].any()


def test_an_ambiguous_layout_is_rejected_unless_the_test_file_shares_labels(tmp_path):
    rows = make_species_rows(ids=["Bog", "Fen", "Moor", "Wood", "Shore"])
    with pytest.raises(HpoError, match='layout = "species-rows"'):
        load_contents(tmp_path, rows)
    assert load_contents(tmp_path, rows, layout="species-rows").train.columns == SPECIES
    test = make_species_rows(COUNTS[:2], ["Heath", "Dune"])
    assert load_contents(tmp_path, rows, test=test).train.columns == SPECIES


def test_numbered_species_are_not_taken_for_checklists(tmp_path):
    species = ("sp1", "sp2", "sp3", "sp4")
    for layout in (make_species_rows, make_species_columns):
        assert load_contents(tmp_path, layout(species=species)).train.columns == species


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("cell", "message"), [(-2, "-2 is negative"), ("few", "'few' is not a number")]
)
@pytest.mark.parametrize("role", ["train", "test"])
def test_an_invalid_count_is_reported_with_its_line_and_column(
    tmp_path, layout, cell, message, role
):
    valid = LAYOUTS[layout]()
    invalid = [[cell if value == 1200 else value for value in row] for row in valid]
    line, column = {"species-rows": (5, "c2"), "species-columns": (3, "Zebra Dove")}.get(
        layout, (5, "count")
    )
    with pytest.raises(HpoError, match=rf"{role}\.csv, line {line} .*column '{column}'.*{message}"):
        load_contents(tmp_path, **{"train": valid, "test": valid, role: invalid})


def test_empty_and_uncounted_cells_are_reported(tmp_path):
    data = load_contents(tmp_path, ",c1,c2,c3\nMyna,,NA,X\nDove,2,,\n")
    assert data.train.values.tolist() == [[0, 2], [0, 0], [1, 0]]
    assert "read as zero: 4." in join_notes(data.notes)
    assert "read as 1: 1." in join_notes(data.notes)


@pytest.mark.parametrize("layout", [make_species_rows, make_species_columns])
def test_duplicate_species_and_ids_are_rejected(tmp_path, layout):
    with pytest.raises(HpoError, match=r"'Zebra Dove' twice \(also as 'zebra_dove'\)"):
        load_contents(tmp_path, layout(species=("Apapane", "Zebra Dove", "Tui", "zebra_dove")))
    with pytest.raises(HpoError, match=r"'c2' (occurs )?twice"):
        load_contents(tmp_path, layout(ids=["c1", "c2", "c3", "c2", "c5"]))


def test_mismatched_species_are_rejected_with_a_suggestion(tmp_path):
    test = make_species_rows(species=(*SPECIES[:3], "Zebra Dov"))
    with pytest.raises(HpoError, match=r"has 'Zebra Dov'.*Did you mean 'Zebra Dove'"):
        load_contents(tmp_path, make_species_rows(), test=test)


def test_totals_and_descriptions_are_not_counts(tmp_path):
    header, *body = make_species_rows()
    rows = [["Common name", "Scientific name", *header[1:], "Total"]]
    rows += [[row[0], "Avis rara", *row[1:], sum(row[1:])] for row in body]
    data = load_contents(tmp_path, [*rows, ["Total", "", *COUNTS.sum(axis=0)[:1].repeat(6)]])
    assert_matches_example(data.train)
    assert "'Scientific name', 'Total'" in join_notes(data.notes)
    assert "a row of totals" in join_notes(data.notes)


def test_metadata_columns_are_rejected_as_species(tmp_path):
    expected = r'ignore = \["Site", "Date", "decimalLatitude", "Elevation \(m\)", "Breddegrad"\]'
    with pytest.raises(HpoError, match=expected):
        load_contents(tmp_path, make_survey_rows())


@pytest.mark.parametrize("transposed", [False, True])
def test_init_proposes_id_group_and_ignore(tmp_path, transposed):
    rows = list(zip(*make_survey_rows(), strict=True)) if transposed else make_survey_rows()
    layout = "species-rows" if transposed else None
    proposal = propose_settings(write_file(tmp_path / "s.csv", rows), None, None, layout=layout)
    settings = proposal.settings
    assert (settings.id, settings.group) == (None if transposed else "Visit", "Site")
    assert settings.ignore == ("Date", "decimalLatitude", "Elevation (m)", "Breddegrad")
    assert "'Snow Goose', 'Long-tailed Duck', 'Rain Quail'" in join_notes(proposal.notes)
    data = load_contents(
        tmp_path,
        rows,
        test=rows,
        **settings.model_dump(include={"id", "group", "ignore", "layout"}),
    )
    assert data.train.groups.tolist() == [i // 2 for i in range(12)]
    assert data.test.ids[3] == "v3"
    assert data.test.values[3].tolist() == [0, 1, 1]


def test_features_keeps_a_species_named_like_metadata(tmp_path):
    rows = make_species_columns(species=("Apapane", "Rain", "Tui", "Kea"))
    data = load_contents(tmp_path, rows, test=rows, features=("Rain", "Kea"))
    np.testing.assert_array_equal(data.test.values, COUNTS[:, [1, 3]])


def test_row_numbers_are_not_a_species(tmp_path):
    rows = [["Løbenr", "Myna", "Dove"], *([3 * i + 1, i % 2, 1] for i in range(12))]
    train = load_contents(tmp_path, rows, layout="species-columns").train
    assert (train.columns, train.ids[2]) == (("Myna", "Dove"), "7")


def test_a_misspelled_setting_gets_a_suggestion(tmp_path):
    with pytest.raises(HpoError, match=r"no column 'Dates'.*Did you mean 'Date'"):
        load_contents(tmp_path, make_survey_rows(), ignore=("Dates",))


def test_long_columns_can_be_configured_and_duplicate_records_are_summed(tmp_path):
    content = "tur,art,antal,sted\na,Myna,2,x\nb,Dove,1,y\na,myna,3,x\nc,Dove,1,x\n"
    with pytest.raises(HpoError, match="--columns USER,ITEM,COUNT"):
        load_contents(
            tmp_path, "site,date,species,count\na,May,Myna,2\na,June,Myna,1\n", layout="long"
        )
    columns = LongColumns(checklist="tur", species="art", count="antal")
    train = load_contents(tmp_path, content, columns=columns, group="sted").train
    assert (train.columns, train.groups.tolist()) == (("Dove", "Myna"), [0, 1, 0])
    assert train.values.tolist() == [[0, 5], [1, 0], [1, 0]]
    with pytest.raises(HpoError, match="'a' has two groups"):
        load_contents(tmp_path, content + "a,Dove,1,y\n", columns=columns, group="sted")


def test_groups_file(tmp_path):
    groups = "checklist,group\nc9,z\nc5,a\nc4,b\nc3,a\nc2,c\n"
    with pytest.raises(HpoError, match="no group for 'c1'"):
        load_contents(tmp_path, make_species_rows(), groups=groups)
    train = load_contents(tmp_path, make_species_rows(), groups=groups + "c1,b\n").train
    assert (train.groups.tolist(), train.groups.dtype) == ([0, 1, 2, 0, 2], np.int32)


def test_normalize_name():
    spellings = ["Rüppell's Warbler", " RU\u0308PPELL’S_warbler", "Rüppell.s.Warbler"]
    assert len(set(map(normalize_name, spellings))) == 1
    assert normalize_name("otu_1_1") != normalize_name("otu_11")


def test_parse_item_list():
    query = parse_item_list("common_myna=4, Zebra Dove, =1+1, Apapane = X,", (*SPECIES, "=1+1"))
    assert query.values.tolist() == [[1, 4, 0, 1, 1]]


@pytest.mark.parametrize(
    ("seen", "message"),
    [
        ("comon mina", "Did you mean 'Common Myna'"),
        ("Apapane=-1", "0 or more"),
        ("Apapane=", "0 or more"),
        ("Apapane, apapane=2", "twice"),
        (" ", "Nothing was seen"),
    ],
)
def test_parse_item_list_rejects_invalid_input(seen, message):
    with pytest.raises(HpoError, match=message):
        parse_item_list(seen, SPECIES)


def test_visits_numbered_within_sites_are_not_merged(tmp_path):
    content = "site,visit,species,count\nA,1,Myna,1\nB,1,Dove,2\nA,2,Myna,3\n"
    with pytest.raises(HpoError, match="visit '1' has more than one 'site'"):
        propose_settings(write_file(tmp_path / "long.csv", content), None, None)
    proposal = propose_settings(
        write_file(tmp_path / "long.csv", content.replace("B", "A")), None, None
    )
    assert proposal.settings.columns == LongColumns(
        checklist="visit", species="species", count="count"
    )


@pytest.mark.parametrize("last_id", ["Total", "Average", "c7"])
def test_a_last_query_that_looks_like_a_total_is_kept(tmp_path, last_id):
    counts = np.array([*COUNTS, [1, 1, 1, 1], COUNTS.sum(axis=0) + 1])
    rows = make_species_columns(counts, [*IDS, "c6", last_id])
    data = load_contents(tmp_path, make_species_columns(), test=rows)
    for queries in (data.test, load_queries(tmp_path / "test.csv", data.schema).dataset):
        assert queries.ids[-1] == last_id
        np.testing.assert_array_equal(queries.values, counts)


def test_a_row_of_totals_in_a_species_rows_query_file_is_not_a_species(tmp_path):
    rows = [*make_species_rows(), ["Total", *COUNTS.sum(axis=1)]]
    data = load_contents(tmp_path, make_species_rows(), test=rows)
    assert_matches_example(data.test)
    assert_matches_example(load_queries(tmp_path / "test.csv", data.schema).dataset)


@pytest.mark.parametrize("row_count", [1, 12])
def test_the_header_alone_selects_the_species_of_a_query_grid(tmp_path, row_count):
    schema = load_contents(tmp_path, make_species_columns()).schema
    rows = [["", *SPECIES, "Dodo"], *([f"q{i}", 1, 0, 2, i, 0.5 + i] for i in range(row_count))]
    queries, _, notes = load_queries(write_file(tmp_path / "new.csv", rows), schema)
    assert queries.values.tolist() == [[1, 0, 2, i] for i in range(row_count)]
    assert "the training set lacks: 'Dodo'" in join_notes(notes)
    rows[0][1] = "Apapan"
    with pytest.raises(HpoError, match="Did you mean 'Apapane'"):
        load_queries(write_file(tmp_path / "new.csv", rows), schema)


def test_a_column_cannot_have_two_roles(tmp_path):
    columns = LongColumns(user="species", item="species")
    with pytest.raises(HpoError, match="both `user` and `item` to the column 'species'"):
        load_contents(tmp_path, make_long_rows(), columns=columns)
