"""The order and the century of a table's dates are inferred once, and never guessed."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from hpo.api.config_template import init_study_file
from hpo.config.study import read_study_file
from hpo.data.load import load_data
from hpo.data.parsing.numbers import parse_number
from hpo.data.propose import propose_settings
from hpo.data.queries import load_queries
from hpo.errors import HpoError
from tests.data.file_formats import load_contents, write_file

MONTHS = [date(year, month, 1) for year in (2018, 2019) for month in range(1, 13)]
DAYS = [date(2023, 1, 5) + timedelta(days=11 * step) for step in range(60)]
BIRTHS = [date(1940, 2, 3) + timedelta(days=397 * step) for step in range(60)]


def propose_dates(directory, days, pattern, **keys):
    rows = [[day.strftime(pattern), row * 7 % 13 + 0.5] for row, day in enumerate(days)]
    return propose_settings(
        write_file(directory / "train.csv", [["when", "y"], *rows]), None, "y", **keys
    )


def to_dates(dataset):
    return dataset.values[:, 0].astype("datetime64[D]").tolist()


@pytest.mark.parametrize(
    ("days", "pattern", "order"),
    [
        (MONTHS, "%m/%d/%Y", "month-first"),
        (MONTHS, "%d/%m/%Y", "day-first"),
        (MONTHS, "%d.%m.%Y", "day-first"),
        (MONTHS, "%m-%d-%Y 00:00", "month-first"),
        (DAYS, "%y-%m-%d", "year-first"),
        (DAYS, "%d/%m/%y", "day-first"),
    ],
)
def test_an_ambiguous_order_stops_until_it_is_set(tmp_path, days, pattern, order):
    with pytest.raises(HpoError, match=f'line .*"{order}"') as error:
        propose_dates(tmp_path, days, pattern)
    assert "--dates" in str(error.value)
    assert to_dates(propose_dates(tmp_path, days, pattern, dates=order).data.train) == days


@pytest.mark.parametrize(
    ("days", "pattern", "order"),
    [
        (DAYS, "%d.%m.%Y", "day-first"),
        (DAYS, "%m/%d/%y", "month-first"),
        (DAYS, "%Y%m%d", None),
        (DAYS, "%Y%m%d00", None),
        (BIRTHS, "%m/%d/%y", "month-first"),
        (BIRTHS, "%d/%m/%y", "day-first"),
        (BIRTHS, "%y-%m-%d", "year-first"),
        (BIRTHS, "%d-%b-%y", None),
        (BIRTHS[:25], "%m/%d/%y", "month-first"),
        ([date(year, 1, 1) for year in range(2000, 2020)], "%m/%d/%Y", None),
    ],
)
def test_dates_that_show_their_order_are_read_alike_in_queries(tmp_path, days, pattern, order):
    proposal = propose_dates(tmp_path, days, pattern)
    assert (to_dates(proposal.data.train), proposal.settings.dates) == (days, order)
    assert ("%y" in pattern) == bool(proposal.settings.min_year)
    texts = [[days[3].strftime(pattern)], [days[3].isoformat()]]
    queries = write_file(tmp_path / "queries.csv", [["when"], *texts])
    assert to_dates(load_queries(queries, proposal.data.schema).dataset) == [days[3]] * 2


def test_years_that_fill_a_century_need_min_year(tmp_path):
    days = [date(year, 3, 25) for year in range(1925, 2023, 2)]
    with pytest.raises(HpoError, match="--min-year"):
        propose_dates(tmp_path, days, "%m/%d/%y")
    for setting in (1925, {"when": 1925}):
        assert (
            to_dates(propose_dates(tmp_path, days, "%m/%d/%y", min_year=setting).data.train) == days
        )


def test_a_two_digit_query_year_gets_the_century_of_the_training_dates(tmp_path):
    schema = propose_dates(tmp_path, BIRTHS, "%m/%d/%Y").data.schema
    queries = pd.DataFrame({"when": ["3/4/45", "3/4/01"]})
    assert to_dates(load_queries(queries, schema).dataset) == [date(1945, 3, 4), date(2001, 3, 4)]


def test_a_compact_date_in_a_frame_is_not_a_count_of_days(tmp_path):
    schema = propose_dates(tmp_path, DAYS, "%Y%m%d").data.schema
    queries = pd.DataFrame({"when": [20230704, np.nan]})
    assert to_dates(load_queries(queries, schema).dataset) == [date(2023, 7, 4), None]


def test_a_date_past_the_year_9999_is_an_error(tmp_path):
    schema = propose_dates(tmp_path, DAYS, "%Y-%m-%d").data.schema
    queries = pd.DataFrame({"when": np.array(["2024-01-01", "12024-01-01"], "datetime64[s]")})
    with pytest.raises(HpoError, match=r"row 2.*9999"):
        load_queries(queries, schema)


def test_init_writes_the_order_the_century_and_the_types(tmp_path):
    train = propose_dates(tmp_path, BIRTHS, "%m/%d/%y").settings.train
    path = tmp_path / "study.toml"
    init_study_file(path, train, target="y", storage=tmp_path / "studies.db")
    settings = read_study_file(path).data
    assert settings.dates == "month-first" and 1905 < settings.min_year["when"] <= 1940
    assert to_dates(load_data(settings, "regress").train) == BIRTHS
    assert '# Read as date: "when"\n# Read with the decimal separator "."' in path.read_text()


def test_a_few_consecutive_days_are_categories_until_their_order_is_set(tmp_path):
    days = [date(2021, 3, day) for day in range(1, 7)] * 6
    proposal = propose_dates(tmp_path, days, "%m/%d/%Y")
    assert len(proposal.data.train.levels["when"]) == 6 and proposal.settings.dates is None
    assert any("as categories" in note and "--dates" in note for note in proposal.notes)
    dated = propose_dates(tmp_path, days, "%m/%d/%Y", dates="month-first")
    assert to_dates(dated.data.train) == days
    for other_days, keys in ((days, {"time": "when"}), (MONTHS[:6] * 6, {})):
        with pytest.raises(HpoError, match="--dates"):
            propose_dates(tmp_path, other_days, "%m/%d/%Y", **keys)


@pytest.mark.parametrize("pattern", ["%Y/%m/%d %H:%M", "%d.%m.%Y", "%Y%m%d"])
def test_full_width_dates_are_dates(tmp_path, pattern):
    to_full_width = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}
    rows = [[day.strftime(pattern).translate(to_full_width), day.day + 0.5] for day in DAYS]
    path = write_file(tmp_path / "train.csv", [["when", "y"], *rows])
    assert to_dates(propose_settings(path, None, "y").data.train) == DAYS


def test_full_width_digits_are_digits_and_superscripts_are_not():
    assert parse_number("－１２．５") == -12.5
    assert parse_number("10²") is None


def test_two_digit_years_of_logs_and_contexts_are_not_in_the_future(tmp_path):
    days = [date(1968, 3, 25), date(1971, 3, 26), date(2004, 3, 27)]
    expected = [(day - date(1970, 1, 1)).days for day in days]
    rows = [["u1", f"p{day.day}", day.strftime("%m/%d/%y")] for day in days]
    log = load_contents(tmp_path, [["user", "item", "date"], *rows])
    assert sorted(log.train.events.times) == expected
    rows = [[f"c{day.day}", day.strftime("%d %b %y"), 1, day.day] for day in days]
    header = ["checklist", "date", "Common Myna", "Zebra Dove"]
    survey = load_contents(tmp_path, [header, *rows], ignore=("date",))
    assert survey.train.context.day.tolist() == expected
