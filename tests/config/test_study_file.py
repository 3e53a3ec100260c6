import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpo.config.data import DataSettings
from hpo.config.space import load_space, parse_space
from hpo.errors import HpoError
from hpo.study.settings import read_settings
from tests.factories import RECOMMEND_SPEC

DATA = '[data]\ntrain = "t.csv"\n'


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "data.train: is missing"),
        ("nmae = 1\n" + DATA, "unknown key 'nmae'. Did you mean 'name'?"),
        (DATA + "tset = 'a'", "Did you mean 'test'?"),
        (DATA + "[serach]", "Did you mean 'search'?"),
        (DATA + "[search]\ntrials = 0", "search.trials: cannot be 0"),
        (DATA + "[search]\ntrials = true", "search.trials: cannot be True"),
        (DATA + "[search]\nsampler = 'tep'", "Choose from racing"),
        (DATA + "[validation]\nscheme = 'kflod'", "kfold"),
        (DATA + "columns = {user = 'a'}", "data.columns: item is missing"),
        (DATA + "columns = {species = 'a'}", "data.columns: checklist is missing"),
        (DATA + "columns = {user = 'a', species = 'b'}", "either `user` and `item`"),
        (DATA + "columns = {usr = 'a', item = 'b'}", "Did you mean 'user'?"),
        (DATA + "columns = {user = 'a', item = 'b', spelling = 'c'}", "unknown key 'spelling'"),
        (DATA + "[validation]\naudit = nan", "validation.audit"),
        (DATA + "[validation]\nscore = 'rmse'", "Choose from mae"),
        (DATA + "[validation]\nhide = 1.5", "a fraction such as 0.2"),
        (DATA + "[validation]\nhide = {low = 3, high = 2}", "low 3 is above high 2"),
        ("task = 'recommend'\n" + DATA + "target = 'y'", 'set task = "classify"'),
        ("task = 'regress'\n" + DATA, "needs a target"),
        ("task = 'regress'\n" + DATA + "target='y'\n[validation]\nhide=2", "for the recommend"),
        ("name = ''\n" + DATA, "printable"),
        (DATA + "[space]\nsoftzero = 1", "Did you mean 'soft_zero'?"),
        (DATA + "[space]\nmetric = 'manhatan'", "Did you mean 'manhattan'?"),
        (DATA + "[space]\nmetric = 'haversine'", "for the recommend task"),
        (DATA + "[space]\nk = []", "no choices"),
        (DATA + "[space]\nk = 2.5", "whole number"),
        (DATA + "[space]\nk = true", "whole number"),
        (DATA + "[space]\nk = {low = 9, high = 3}", "low 9 above high 3"),
        (DATA + "[space]\nk = {low = 3}", "needs a low and a high"),
        (DATA + "[space]\nk = {low = 3, hihg = 9}", "Did you mean 'high'?"),
        (DATA + "[space]\nk = {low = 3, high = 9, step = 0}", "step 0"),
        (DATA + "[space]\nsoft_zero = 1.5", "from 0 to 1"),
        (DATA + "[space]\nsoft_zero = {low = 0, high = 1, log = true}", "starts at 0"),
        (DATA + "[space]\nsigma = {low = 1, high = 9, log = true, step = 1}", "log and step"),
        (DATA + "[space]\nsigma = inf", "above 0"),
        (DATA + "[space]\nsigma = 1\nsigma_scale = 1", "Remove one"),
        (DATA + "[space]\nk = ", "not valid TOML"),
    ],
)
def test_an_invalid_setting_is_named(tmp_path, text, message):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(HpoError) as raised:
        read_settings(tmp_path / "study.toml")
    assert message in str(raised.value)


def test_a_file_saved_on_windows_is_read_with_paths_relative_to_it(tmp_path):
    (tmp_path / "study.toml").write_bytes(DATA.replace("\n", "\r\n").encode("utf-8-sig"))
    settings = read_settings(tmp_path / "study.toml")
    assert (settings.name, settings.data.train) == (tmp_path.name, tmp_path / "t.csv")


@pytest.mark.parametrize("keys", [("user", "item"), ("checklist", "species")])
def test_both_spellings_of_columns_round_trip(tmp_path, keys):
    (tmp_path / "study.toml").write_text(f"{DATA}columns = {{{keys[0]} = 'a', {keys[1]} = 'b'}}")
    data = read_settings(tmp_path / "study.toml").data
    assert (data.columns.user, data.columns.item, data.columns.key_names) == ("a", "b", keys)
    assert data.model_dump()["columns"] == {keys[0]: "a", keys[1]: "b", "count": None}
    assert data.model_dump(exclude_none=True)["columns"] == {keys[0]: "a", keys[1]: "b"}
    assert DataSettings.model_validate_json(data.model_dump_json()) == data


def test_stepped_values_have_no_rounding_error():
    space = parse_space({"soft_zero": {"low": 0.1, "high": 0.75, "step": 0.1}}, RECOMMEND_SPEC)
    assert space["soft_zero"].values == (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)


@given(
    st.sampled_from(
        [
            {"k": {"low": 3, "high": 200, "log": True}},
            {"k": {"low": 1, "high": 20, "step": 3}},
            {"k": [5, "all", 9]},
            {"sigma": {"low": 7, "high": 9.75, "step": 0.05}},
            {"sigma": {"low": 1e-4, "high": 3, "log": True}},
        ]
    ),
    st.floats(0, 1),
)
def test_a_dimension_round_trips_through_the_unit_interval(table, fraction):
    ((name, dimension),) = parse_space(table, RECOMMEND_SPEC).items()
    value = dimension.from_unit(fraction)
    assert dimension.match_value(value) == value
    round_tripped = dimension.from_unit(dimension.to_unit(value))
    assert round_tripped == value or math.isclose(round_tripped, value, rel_tol=1e-12)
    assert parse_space({name: dimension.to_toml()}, RECOMMEND_SPEC)[name] == dimension
    assert load_space({name: dimension.to_toml()})[name] == dimension
