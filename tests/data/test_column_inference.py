"""The column roles and types inferred by `hpo init`, and for a study file that omits a key."""

import numpy as np
import pandas as pd
import pytest

from hpo.data.dataset import UNSEEN
from hpo.data.load import load_data
from hpo.data.propose import propose_settings
from hpo.data.queries import load_queries
from hpo.data.schema import Schema
from hpo.errors import HpoError
from hpo.storage.arrays import compute_digest
from hpo.storage.parts import serialize_dataset
from tests.data.file_formats import join_notes, load_contents, write_file


def propose_from_content(directory, frame, target=None, **keys):
    """Return init's proposal, after checking that its settings and schema reproduce its data."""
    content = frame if isinstance(frame, str) else frame.to_csv(index=False)
    proposal = propose_settings(write_file(directory / "data.csv", content), None, target, **keys)
    expected = compute_digest(serialize_dataset(proposal.data.train))
    for schema in (None, proposal.data.schema):
        reloaded = load_data(proposal.settings, proposal.task, schema)
        assert compute_digest(serialize_dataset(reloaded.train)) == expected
    return proposal


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.uniform(1, 50, (30, 3)).round(1), columns=["a", "b", "y"])


@pytest.fixture
def survey():
    rng = np.random.default_rng(0)
    counts = rng.integers(1, 9, (30, 8)) * (rng.random((30, 8)) < 0.35)
    frame = pd.DataFrame(counts, columns=[f"Bird {letter}ill" for letter in "BDFGHMPW"])
    return frame.assign(checklist=[f"c{i}" for i in range(30)], site=np.arange(30) // 5)


@pytest.mark.parametrize(
    ("name", "column", "reason"),
    [
        ("Stratum", lambda birds: 1 + birds.index % 4, "never zero"),
        ("Alle", lambda birds: birds.sum(axis=1), "total of the other|never zero"),
        ("Arter", lambda birds: (birds > 0).sum(axis=1), "total of the other|never zero"),
        ("Old Growth", lambda birds: birds.index // 5, "constant within each 'site'"),
        ("TotalSpp", lambda birds: birds.index % 3, "named like a detail"),
        ("Remark", lambda birds: [""] * 29 + ["windy"], "holds text"),
    ],
)
def test_a_metadata_column_is_not_a_species(tmp_path, survey, name, column, reason):
    birds = tuple(survey.columns[:8])
    survey.insert(4, name, column(survey[list(birds)]))
    proposal = propose_from_content(tmp_path, survey)
    assert (proposal.settings.features, proposal.settings.ignore) == (birds, (name,))
    with pytest.raises(HpoError, match=rf"'{name}' .*({reason}).*--ignore"):
        load_contents(tmp_path, survey.to_csv(index=False), group="site")


def test_a_species_on_every_checklist_is_kept_with_a_note(tmp_path, survey):
    survey.insert(0, "Common Myna", 1 + survey.index % 4)
    proposal = propose_from_content(tmp_path, survey)
    assert proposal.settings.features[0] == "Common Myna"
    assert "though never zero: 'Common Myna'" in join_notes(proposal.notes)


def test_categories_booleans_dates_and_missing_values_are_encoded(tmp_path):
    train = (
        "soil,wet,day,zip,cost,y\nsand,TRUE,1970-01-03,10,$5,1\nClay,false,,20,?,2\n"
        'NA,,1970-01-01 12:00,10,(2.5),3\nclay,true,2 Jan 1970,,"$1,200",4\nsand,true,,10,1,\n'
    )
    test = "zip,day,wet,soil,cost\n20.0,1969-12-31,false,peat,\n30,,,SAND,3\n"
    data = load_contents(tmp_path, train, "regress", target="y", test=test, categorical=("zip",))
    nan = np.nan
    assert data.train.levels == data.test.levels == {"soil": ("Clay", "sand"), "zip": ("10", "20")}
    assert data.train.dates == data.test.dates == ("day",)
    expected = [
        [1, 1, 2, 0, 5],
        [0, 0, nan, 1, nan],
        [nan, nan, 0.5, 0, -2.5],
        [0, 1, 1, nan, 1200],
    ]
    np.testing.assert_array_equal(data.train.values, expected)
    np.testing.assert_array_equal(
        data.test.values, [[UNSEEN, 0, -1, 1, nan], [1, nan, nan, UNSEEN, 3]]
    )
    assert "rows without a target: 1." in join_notes(data.notes)


def test_a_columns_type_comes_from_all_its_cells(tmp_path):
    rows = np.arange(600)
    frame = pd.DataFrame({"late": np.where(rows < 400, "", np.where(rows % 2, "a", "b"))})
    frame["ticket"] = [f"PC {i}" if i > 590 else i * 7 for i in rows]
    frame["children"] = np.where(rows > 500, "3+", (rows % 3).astype(str))
    proposal = propose_from_content(tmp_path, frame.assign(y=rows % 7 / 2), "y")
    assert proposal.data.train.levels == {"late": ("a", "b"), "children": ("0", "1", "2", "3+")}
    assert "'ticket', which holds ids or short texts" in join_notes(proposal.notes)


def test_queries_parse_their_dates_in_the_order_of_the_training_set(tmp_path, table):
    proposal = propose_from_content(
        tmp_path, table.assign(day=[f"{i % 20 + 1:02}/02/1970" for i in table.index]), "y"
    )
    path, train = write_file(tmp_path / "new.csv", "a,b,day\n1,2,01/03/1970\n"), proposal.data.train
    assert load_queries(path, proposal.data.schema).dataset.values[0, 2] == 59
    with pytest.raises(HpoError, match=r"day-first or month-first.*--dates"):
        load_queries(path, Schema.from_dataset(train))


@pytest.mark.parametrize("code", [-200, -9999, 999.9])
def test_a_sentinel_value_is_an_error_until_missing_is_set(tmp_path, table, code):
    table.loc[[3, 9], "a"] = table.loc[9, "y"] = code
    with pytest.raises(HpoError, match=rf"line 5, column 'a'.*missing = \[{code}\]"):
        propose_from_content(tmp_path, table, "y")
    train = propose_from_content(tmp_path, table, "y", missing=[code]).data.train
    assert (len(train), np.isnan(train.values).sum(), train.ids[9]) == (29, 1, "11")
    assert propose_from_content(tmp_path, table, "y", missing=[]).data.train.target[9] == code


def test_copies_of_the_target_and_constants_are_not_features(tmp_path, table):
    leaks = table.assign(index_value=np.sqrt(table.y * 90).round(), feet=table.y * -3.28, unit="m")
    assert propose_from_content(tmp_path, leaks, "y").settings.features == ("a", "b")
    labels = table.assign(y=np.where(table.a > 25, "yes", "no"), won=(table.a > 25) * 1)
    assert load_contents(
        tmp_path, labels.to_csv(index=False), "classify", target="y"
    ).train.columns == (
        "a",
        "b",
    )
    assert propose_from_content(tmp_path, leaks, "y", features=["feet"]).data.train.columns == (
        "feet",
    )


@pytest.mark.parametrize("name", ["patient_id", "Site ID", "station", "id"])
def test_init_makes_a_repeating_id_the_group(tmp_path, table, name):
    proposal = propose_from_content(
        tmp_path, table.assign(households=table.index % 7, **{name: table.index // 5}), "y"
    )
    assert (proposal.settings.group, proposal.settings.features) == (name, ("a", "b", "households"))
    assert proposal.data.train.groups.tolist() == [i // 5 for i in range(30)]
    assert f"Took {name!r} as the group" in join_notes(proposal.notes)


def test_a_group_column_may_have_missing_values(tmp_path, table):
    subjects = ["", "", *(f"s{i // 4}" for i in range(28))]
    groups = propose_from_content(tmp_path, table.assign(subject=subjects), "y").data.train.groups
    assert groups.tolist() == [0, 1, *(2 + i // 4 for i in range(28))]


def test_measurements_are_not_proposed_as_checklists(tmp_path, table):
    with pytest.raises(HpoError, match="--target"):
        propose_from_content(tmp_path, table)


@pytest.mark.parametrize("label", ["Total", "", "Yhteensä"])
def test_a_row_of_totals_is_not_data(tmp_path, table, label):
    content = table.assign(town=["Ely", "Rye"] * 15).iloc[:, ::-1].to_csv(index=False)
    totals = ",".join(f"{total:.1f}" for total in table.sum()[::-1])
    train = propose_from_content(tmp_path, f"{content}{label},{totals}\n,,,\n", "y").data.train
    np.testing.assert_array_equal(train.target, table.y)


def test_a_table_without_a_header_keeps_its_first_row(tmp_path, table):
    aligned = table.to_string(index=False, header=False)
    for content in (aligned, table.to_csv(index=False, header=False)):
        np.testing.assert_array_equal(
            propose_from_content(tmp_path, content, "3").data.train.target, table.y
        )
    with pytest.raises(HpoError, match=r"no column 'y'.*no header"):
        propose_from_content(tmp_path, aligned, "y")
    years = table.set_axis([2019, 2020, 2021], axis=1)
    assert propose_from_content(tmp_path, years, "2021").settings.features == ("2019", "2020")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("% seeds\n@RELATION s\n@attribute a numeric\n@data\n1\n", "is ARFF"),
        (
            "\nFrequency of observations in the selected location(s).:\n\tJan\nTui\t0.5\n",
            "bar chart",
        ),
        ("LOCALITY ID\tSAMPLING EVENT IDENTIFIER\tALL SPECIES REPORTED\nL\tS\t1\n", "no species"),
        ("species,list1,list2\n,1,2\n,3,0\n", "the rows have no names"),
    ],
)
def test_unsupported_files_are_identified(tmp_path, content, message):
    with pytest.raises(HpoError, match=message):
        propose_from_content(tmp_path, content)
