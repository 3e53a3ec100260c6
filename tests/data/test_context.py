import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from hpo.config.data import DataSettings
from hpo.data.context.frames import read_frame_contexts
from hpo.data.context.options import parse_context_options
from hpo.data.context.queries import load_study_context_table, resolve_query_context
from hpo.data.context.table import ContextTable
from hpo.data.context.training import attach_frame_context
from hpo.data.dataset import Context, DataKind
from hpo.data.in_memory.training import load_frames
from hpo.data.load import load_data
from hpo.data.propose import propose_settings
from hpo.data.queries import load_queries
from hpo.errors import HpoError

COUNTS = "checklist,Myna,Dove,Owl\na,1,0,2\nb,0,3,1\nc,2,2,0\n"
CONTEXT = (
    "checklist,latitude,longitude,date,observer\n"
    "c,,,,\n"
    "b,-33.5,151.25,2020-12-31,Bo\n"
    "a,21.3,-157.8,2024-03-01,Ann Lee\n"
    "z,0,0,,\n"
)
EXPECTED = [
    [21.3, -33.5, None],
    [-157.8, 151.25, None],
    [19783, 18627, None],
    ["ann lee", "bo", ""],
]


def to_lists(context):
    return context and [
        [None if cell != cell else cell for cell in field.tolist()] for field in context
    ]


@pytest.fixture
def load_files(tmp_path):
    def load_files(train=COUNTS, **options):
        for key, text in ({"train": train} | options).items():
            if isinstance(text, str) and "\n" in text:
                options[key] = tmp_path / f"{key}.csv"
                options[key].write_text(text)
        load_files.settings = DataSettings(**{"layout": "species-columns"} | options)
        return load_data(load_files.settings, "recommend")

    return load_files


@pytest.mark.parametrize(
    "text",
    [
        CONTEXT,
        CONTEXT.replace("c,,", "c,12,").replace("Bo", "Ｂｏ."),
        (
            '"","id","Lat (deg)","LON","Date","Observer ID"\n'
            '"1","a",21.3,-157.8,"2024-03-01 23:30:00-10:00"," ANN  lee"\n'
            '"2","b",-33.5,151.25,"2020-12-31","Bo"\n'
            '"3","c",NA,NA,NA,NA\n'
        ),
        (
            "name;latitude;longitude;date;observer\n"
            "a;21,3;-157,8;01.03.2024;Ann Lee\n"
            "b;-33,5;151,25;31.12.2020;Bo\n"
            "b;-33,5;151,25;31.12.2020;Bo\n"
        ),
        (
            "checklist,observer,year,month,day,lng,lat\n"
            "a,Ann Lee,2024.0,3.0,1.0,-157.8,21.3\n"
            "b,Bo,2020.0,12.0,31.0,151.25,-33.5\n"
            "c,,,,,,\n"
        ),
    ],
)
def test_a_context_file_is_read_identically_in_every_format(load_files, text):
    assert to_lists(load_files(context=text).train.context) == EXPECTED


@pytest.mark.parametrize(
    "text, message",
    [
        (CONTEXT.replace("21.3,-157.8", "-157.8,21.3"), "line 4.*latitude must be.*-90 to 90"),
        (CONTEXT.replace("21.3", "21°18'N"), "decimal degrees"),
        (CONTEXT.replace("longitude", "x"), "both a latitude and a longitude"),
        (CONTEXT.replace("2024-03-01", "2024-02-30"), "line 4.*2024-02-30"),
        ("checklist,date\na,01/02/2024\nb,03/04/2024\n", "dates = "),
        (CONTEXT + "a,1,1,,\n", "rows that differ for 'a'"),
        ("checklist,date\nx,2024-01-01\n", "no context for the checklists 'a'"),
        ("checklist,site\na,1\n", "Context needs"),
    ],
)
def test_an_invalid_context_file_is_rejected_with_the_cause(load_files, text, message):
    with pytest.raises(HpoError, match=message):
        load_files(context=text)


def test_an_id_cannot_name_different_training_and_test_checklists(load_files):
    with pytest.raises(HpoError, match="same names to different checklists"):
        load_files(test="checklist,Myna,Dove,Owl\na,0,7,0\nb,9,0,0\n", context=CONTEXT)


SHEET = """checklist,Lat,Long,Date,Observer,Myna,Dove,Owl
a,21.3,-157.8,2024-03-01,Ann Lee,1,0,2
b,-33.5,151.25,2020-12-31,Bo,0,3,1
c,,,,,2,2,0
"""
CONTEXT_COLUMNS = ("Lat", "Long", "Date", "Observer")


def test_inline_context_is_read_for_training_test_and_query_files(load_files):
    data = load_files(SHEET, test=SHEET, ignore=CONTEXT_COLUMNS)
    queries = load_queries(load_files.settings.test, data.schema).dataset
    assert [to_lists(dataset.context) for dataset in (data.train, data.test, queries)] == [
        EXPECTED
    ] * 3
    assert load_files(SHEET, ignore=CONTEXT_COLUMNS, context=False).train.context is None


def test_invalid_inline_context_is_dropped_with_a_note_that_quotes_no_value(load_files):
    data = load_files(
        SHEET.replace("21.3", "2355017").replace("2024-03-01", "spring"), ignore=CONTEXT_COLUMNS
    )
    assert data.train.context.get_known_mask().tolist() == [
        [False, False, True],
        [True] * 3,
        [False] * 3,
    ]
    notes = " ".join(data.notes)
    assert "'Lat' out of the context" in notes
    assert not any(word in notes for word in ("2355017", "Ann", "151"))


def test_ebird_exports_need_no_setting(load_files):
    basic = (
        "COMMON NAME\tOBSERVATION COUNT\tLATITUDE\tLONGITUDE\tOBSERVATION DATE\tOBSERVER ID\t"
        "SAMPLING EVENT IDENTIFIER\tCATEGORY\tALL SPECIES REPORTED\n"
        "Myna\t1\t5\t5\t2001-01-01\tobsr9\tS0\tspecies\t0\n"
        "Myna\tX\t21.3\t-157.8\t2024-03-01\tobsr1\tS1\tspecies\t1\n"
        "Dove\t2\t-33.5\t151.25\t2020-12-31\tobsr2\tS2\tspecies\t1\n"
        "Dove\t2\t21.3\t-157.8\t2024-03-01\tobsr1\tS1\tspecies\t1\n"
    )
    personal = (
        "Submission ID,Common Name,Scientific Name,Taxonomic Order,Coun"
        "t,Latitude,Longitude,Date,All Obs Reported\n"
        "S1,Myna,Acridotheres tristis,1,2,21.3,-157.8,2024-03-01,1\n"
        "S2,Dove,Geopelia striata,2,X,-33.5,151.25,2020-12-31,1\n"
    )
    for text, observers in ((basic, ["obsr1", "obsr2"]), (personal, ["", ""])):
        assert to_lists(load_files(text, layout=None).train.context) == [
            *(field[:2] for field in EXPECTED[:3]),
            observers,
        ]


def test_a_date_that_varies_within_users_is_not_context(load_files):
    ratings = "user,item,date\nu,a,2020-01-01\nu,b,2021-05-05\nv,a,2020-02-02\nv,c,2020-03-03\n"
    assert load_files(ratings, layout=None).train.context is None


def test_queries_inherit_context_by_id_only_if_their_counts_match(load_files):
    train, settings = load_files(context=CONTEXT).train, load_files.settings
    values = np.array([[1, 0, 0], [5, 0, 5], [1, 1, 1]], np.float32)
    new = replace(train, ids=np.array(["a", "b", "z"]), values=values, context=None)

    def resolve_latitudes(override_table=None):
        study_table = load_study_context_table(settings, train)
        return to_lists(resolve_query_context(new, [train], study_table, override_table).context)[0]

    assert resolve_latitudes() == [21.3, None, 0]
    assert resolve_latitudes(ContextTable.from_file(settings.context)) == [21.3, -33.5, 0]
    settings.context.unlink()
    assert resolve_latitudes() == [21.3, None, None]


def test_a_context_frame_is_matched_by_label_or_else_by_position():
    dates = pd.to_datetime(["2024-03-01", "2020-12-31", None])
    frame = pd.DataFrame(
        {
            "latitude": EXPECTED[0],
            "longitude": EXPECTED[1],
            "date": dates,
            "observer": ["Ann Lee", "Bo", None],
        }
    )
    counts = pd.DataFrame(np.ones((3, 2)))
    for context_frame, inputs in [
        (frame[::-1], [counts[:2], counts[2:]]),
        (frame.assign(checklist=list("abc"))[::-1], [counts.set_axis(list("abc"))]),
        (frame, [np.ones((2, 2)), np.ones((1, 2))]),
    ]:
        assert (
            to_lists(
                Context.concatenate(
                    *read_frame_contexts(context_frame, inputs, list(map(len, inputs)))
                )
            )
            == EXPECTED
        )
    with pytest.raises(HpoError, match="it needs 4"):
        read_frame_contexts(frame, [np.ones((4, 2))], [4])


def test_parse_context_options():
    assert to_lists(parse_context_options("21.3, -157.8", "2024-03-01", "ANN Lee")) == [
        field[:1] for field in EXPECTED
    ]
    for at, on in [
        ("-157.8,21.3", None),
        ("21.3", None),
        ("nan,1", None),
        (None, "01/02/2024"),
        (None, ""),
    ]:
        with pytest.raises(HpoError, match="cannot be"):
            parse_context_options(at, on, None)


def test_a_query_resolves_identically_alone_and_in_a_batch(load_files):
    train = load_files(context=CONTEXT).train
    table = ContextTable.from_arrays(
        load_study_context_table(load_files.settings, train).to_arrays()
    )
    values = np.array([[5, 0, 5], [1, 0, 2], [1, 0, 2], [1, 1, 1]], np.float32)
    queries = replace(train, ids=np.array(["a", "a", "a", "z"]), values=values, context=None)
    for study_table, expected in ((table, [None, 21.3, 21.3, 0]), (None, [None, 21.3, 21.3, None])):
        batch = resolve_query_context(queries, [train], study_table)
        assert to_lists(batch.context)[0] == expected
        for row, latitude in enumerate(expected):
            alone = resolve_query_context(queries.take(slice(row, row + 1)), [train], study_table)
            assert to_lists(alone.context or Context.make_missing(1))[0] == [latitude]


def test_the_id_column_of_a_context_file_does_not_depend_on_the_queries(tmp_path):
    path = tmp_path / "context.csv"
    path.write_text(",name,lat,lon\n1,3,30,0\n2,40,40,0\n3,50,50,0\n")
    table = ContextTable.from_file(path)
    assert to_lists(table.lookup(np.array(["3", "1", "2"])))[0] == [30, None, None]
    assert to_lists(table.lookup(np.array(["3", "40"])))[0] == [30, 40]


@pytest.mark.parametrize("other_date", ["2024-03-01", "25/12/2024", "12/25/2024"])
def test_other_queries_do_not_decide_an_ambiguous_date(load_files, tmp_path, other_date):
    schema = load_files(SHEET, ignore=CONTEXT_COLUMNS).schema
    path = tmp_path / "new.csv"
    path.write_text(f"checklist,Date,Myna,Dove,Owl\nx,01/02/2024,1,0,0\ny,{other_date},0,1,0\n")
    assert np.isnan(load_queries(path, schema).dataset.context.day).tolist() == [True, False]


def test_conflicting_records_of_one_query_do_not_remove_the_context_of_others(load_files, tmp_path):
    header = "checklist,species,count,date\n"
    consistent = "a,Myna,1,2024-03-01\na,Dove,2,2024-03-01\n"
    schema = load_files(header + consistent + "b,Myna,1,2020-12-31\n", layout=None).schema
    path = tmp_path / "new.csv"
    path.write_text(header + consistent + "b,Myna,1,2020-12-31\nb,Dove,1,2021-01-01\n")
    assert to_lists(load_queries(path, schema).dataset.context)[2] == [19783, None]


@pytest.mark.parametrize("has_coordinates", [False, True])
def test_over_1000_columns_are_items_unless_the_rows_have_coordinates(
    load_files, tmp_path, has_coordinates
):
    counts = pd.DataFrame(np.eye(3, 1001, dtype=int), list("abc")).add_prefix("sp")
    context = pd.read_csv(io.StringIO(CONTEXT), index_col=0)
    context = context if has_coordinates else context[["date"]]
    assert load_files(counts.to_csv()).train.kind is DataKind.INTERACTIONS
    from_frames = load_frames("recommend", counts)
    assert from_frames.train.kind is DataKind.INTERACTIONS
    for data in (
        load_files(counts.to_csv(), context=context.to_csv()),
        propose_settings(tmp_path / "train.csv", None, layout="species-columns").data,
        attach_frame_context(context, [counts], from_frames),
    ):
        expected = DataKind.CHECKLISTS if has_coordinates else DataKind.INTERACTIONS
        assert data.train.kind is data.schema.kind is expected
