"""From a timestamped log to what each user takes next."""

import logging
import tomllib

import numpy as np
import pandas as pd
import pytest

import hpo
from hpo.api.config_template import init_study_file
from hpo.cli.best import print_summary
from hpo.config.data import DataSettings
from hpo.config.study import Validation
from hpo.data.events import Events
from hpo.data.load import load_data
from hpo.errors import HpoError
from hpo.splitting.latest_events import find_latest_events
from hpo.tasks.registry import create_task, resolve_validation

USER_COUNT, BASKET_COUNT = 150, 7


def simulate_log():
    """Simulated shoppers, who draw weekly baskets from favorite items that drift over time."""
    rng = np.random.default_rng(0)
    users, weeks, _ = np.indices((USER_COUNT, BASKET_COUNT, 3)).reshape(3, -1)
    items = (users * 7 + 2 * weeks + rng.integers(0, 6, len(users))) % 90
    return pd.DataFrame(
        {
            "customer": [f"c{user}" for user in users],
            "product": [f"p{item}" for item in items],
            "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * weeks + users % 5, "D"),
            "price": rng.uniform(1, 9, len(users)).round(2),
            "week": weeks,
        }
    )


@pytest.fixture(scope="module")
def log():
    return simulate_log()


@pytest.fixture(scope="module")
def history(log):
    return log[log["week"] < BASKET_COUNT - 1].drop(columns="week")


@pytest.fixture(scope="module")
def directory(tmp_path_factory, history):
    directory = tmp_path_factory.mktemp("log")
    history.sample(frac=1, random_state=0).to_csv(directory / "train.csv", index=False)
    return directory


@pytest.fixture(scope="module")
def notes(directory):
    storage = directory / "hpo.db"
    return init_study_file(directory / "study.toml", directory / "train.csv", storage=storage)


@pytest.fixture(scope="module")
def study(directory, notes):
    locations = {"storage": directory / "hpo.db", "cache": directory / "cache"}
    return hpo.open_study_file(directory / "study.toml", **locations).run(20, workers=1)


@pytest.fixture(scope="module")
def model(directory, study):
    study.save(directory / "model.zip")
    return hpo.load_model(directory / "model.zip")


def load_log(tmp_path, lines, **settings):
    (tmp_path / "log.csv").write_text("\n".join(lines) + "\n")
    return load_data(DataSettings(train=tmp_path / "log.csv", **settings), "recommend")


def make_lines(first, second, name="timestamp"):
    records = [f"{user},x,{second}\n{user},y,{first}\n{user},z,{first}" for user in "abc"]
    return [f"user,item,{name}", *records]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("1700000000", "1700172800"),
        ("1700000000000", "1700172800000"),
        ("2024-02-28", "2024-03-01"),
        ("2024-02-28 10:30:00", "2024-03-01T10:30:00Z"),
        ("28/02/2024", "01/03/2024"),
        ("20240228", "20240301"),
        ("5", "7"),
    ],
)
def test_every_spelling_of_a_time_gives_the_same_ages(tmp_path, first, second):
    events = load_log(tmp_path, make_lines(first, second)).train.events
    assert events.items[:3].tolist() == [1, 2, 0]
    assert events.ages == pytest.approx([2, 2, 0] * 3)


def test_a_duration_or_a_date_of_the_user_is_not_a_time(tmp_path):
    assert load_log(tmp_path, make_lines("5", "7", "watch_time")).train.events is None
    assert load_log(tmp_path, make_lines("1990-01-05", "1990-01-05", "date")).train.events is None
    assert load_log(tmp_path, make_lines("5", "7"), time=False).train.events is None
    assert load_log(tmp_path, make_lines("5", "7", "step"), time="step").train.events


def test_an_ambiguous_or_invalid_time_is_an_error(tmp_path):
    with pytest.raises(HpoError, match="day or the month first"):
        load_log(tmp_path, make_lines("01/02/2024", "01/03/2024"))
    with pytest.raises(HpoError, match="'soon' is not a time"):
        load_log(tmp_path, make_lines("2024-01-02", "soon"), time="timestamp")
    with pytest.raises(HpoError, match="no column 'when'"):
        load_log(tmp_path, make_lines("5", "7"), time="when")


@pytest.mark.parametrize(
    ("hide", "expected"),
    [
        (1, "0000011 0 00 01"),
        (2, "0001111 0 00 00"),
        (0.1, "0000011 0 00 01"),
        (0.4, "0001111 0 00 01"),
    ],
)
def test_whole_baskets_are_held_out_and_the_first_never_is(hide, expected):
    times = np.array([1, 2, 2, 3, 3, 4, 4, 9, 5, 5, 1, 2])
    users = np.repeat(np.arange(4), [7, 1, 2, 2])
    events = Events.from_records(users, np.arange(12), np.ones(12), times, 5)
    actual = "".join(map(str, find_latest_events(events, hide).astype(int)))
    assert actual == expected.replace(" ", "")


@pytest.mark.parametrize(("repeats", "expected"), [(True, [0, 2]), (False, [2])])
def test_a_repeated_item_is_a_target_only_with_repeats(tmp_path, repeats, expected):
    records = [f"{user},x,1\n{user},y,1\n{user},x,2\n{user},z,2" for user in "ab"]
    data = load_log(tmp_path, ["user,item,timestamp", *records])
    validation = resolve_validation(Validation(repeats=repeats), "recommend", data)
    task = create_task("recommend", data.train, validation)
    split = task.make_splits().search
    assert split.hidden.tolist() == [expected] * 2
    assert task.get_queries(split).values.tolist() == [[1, 1, 0]] * 2


def test_random_validation_hides_the_events_of_its_hidden_items(directory):
    data = load_data(DataSettings(train=directory / "train.csv"), "recommend")
    validation = resolve_validation(Validation(scheme="leave-one-out"), "recommend", data)
    task = create_task("recommend", data.train, validation)
    split = task.make_splits().search
    for rows in (task.get_queries(split), task.remove_hidden_items(split).train):
        assert rows.values.sum() < data.train.values.sum()
        assert np.array_equal(rows.events.sum_counts(90).toarray(), rows.values)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"validation": {"scheme": "time"}}, "needs the time of each record"),
        ({"validation": {"repeats": True}}, 'repeats = true needs scheme = "time"'),
        ({"space": {"half_life": 5}}, "records have no times"),
    ],
)
def test_settings_that_need_times_are_rejected_without_them(tmp_path, history, sections, message):
    with pytest.raises(HpoError, match=message):
        pairs = history[["customer", "product"]]
        hpo.create_study(pairs, name="pairs", storage=tmp_path / "hpo.db", **sections)


def test_init_turns_on_time_and_repeats_and_names_the_unused_column(directory, notes):
    settings = tomllib.loads((directory / "study.toml").read_text())
    assert settings["data"]["time"] == "date"
    assert settings["validation"].items() >= {"scheme": "time", "hide": 1, "repeats": True}.items()
    text = "\n".join(notes)
    assert "columns not used: 'price'." in text and "Set repeats = true, because" in text


def test_the_estimate_and_the_probabilities_match_the_next_baskets(log, history, study, model):
    assert {"half_life", "repeat_weight", "item_fraction"} <= study.summary().params.keys()
    best, cosine, popularity = (estimate.value for estimate in study.summary().estimates)
    assert best > 1.1 * cosine > popularity
    lists = model.recommend(history).set_index(["user", "item"])
    baskets = log[log["week"] == BASKET_COUNT - 1].drop_duplicates(["customer", "product"])
    is_hit = lists.index.isin(list(zip(baskets["customer"], baskets["product"], strict=True)))
    assert lists["probability"].mean() == pytest.approx(is_hit.mean(), abs=0.03)
    gains = (is_hit / np.log2(lists["rank"] + 1)).groupby("user").sum()
    ideal_gains = np.cumsum(1 / np.log2(np.arange(3) + 2))[baskets.groupby("customer").size() - 1]
    assert (gains / ideal_gains).mean() == pytest.approx(best, rel=0.25)


def test_a_file_a_dataframe_and_one_user_get_the_same_lists(directory, history, study, model):
    columns = ["user", "rank", "item", "probability"]
    from_file = pd.DataFrame(hpo.recommend(study, file=directory / "train.csv"))[columns]
    from_frame = model.recommend(history)[columns]
    assert sorted(from_file.values.tolist()) == sorted(from_frame.values.tolist())
    one_user = model.recommend(history[history["customer"] == "c3"])[columns]
    assert one_user.values.tolist() == from_frame[from_frame["user"] == "c3"].values.tolist()


def test_a_loaded_model_takes_item_names_and_skips_unknown_ones(study, model, caplog):
    with caplog.at_level(logging.INFO, "hpo"):
        actual = model.recommend(["p1", "p2", "discontinued"], top=4)
    assert "Skipped the items that the training set lacks: 'discontinued'." in caplog.text
    expected = [record.item for record in hpo.recommend(study, seen="p1, p2, gone", top=4)]
    assert actual["item"].tolist() == expected
    several = model.recommend([["p50"], {"p1": 1, "p2": 1}], top=4)
    assert several[several["user"] == "2"]["item"].tolist() == expected
    assert len(model.recommend(["discontinued"], top=4)) == 4
    with pytest.raises(HpoError, match="count of 'p1' is -1"):
        model.recommend({"p1": -1})


def test_similar_items_are_ranked_by_the_cosine_of_their_users(history, study, model):
    binary = pd.crosstab(history["customer"], history["product"]).clip(upper=1)
    cosines = (binary.T @ binary["p5"] / np.sqrt(binary.sum() * binary["p5"].sum())).drop("p5")
    actual = model.find_similar_items("p5", top=6)
    assert actual["similarity"].tolist() == pytest.approx(cosines.nlargest(6).tolist())
    assert actual["similarity"].tolist() == pytest.approx(cosines[actual["item"]].tolist())
    records = hpo.recommend(study, similar_to="p5", top=6)
    assert [record.item for record in records] == actual["item"].tolist()
    with pytest.raises(HpoError, match="has no 'p500'"):
        model.find_similar_items("p500")


def test_the_summary_reports_coverage_in_the_words_of_a_shop(study, notes, capsys):
    summary = study.summary()
    assert summary.coverage["popularity"] == pytest.approx(20 / 90)
    assert summary.coverage["best trial"] > 0.9
    print_summary(summary, json=False)
    output = capsys.readouterr().out
    assert "catalog coverage" in output
    text = " ".join([output, study.definition.note, *notes]).lower()
    assert not [word for word in ("species", "checklist", "bird", "recipe") if word in text]


def test_a_long_dataframe_makes_the_same_study_as_its_file(tmp_path, history, study):
    created = hpo.create_study(history, name="frame", storage=tmp_path / "hpo.db")
    assert created.definition.validation == study.definition.validation
    assert created.definition.space == study.definition.space


def test_the_stack_and_a_refit_follow_the_time_scheme(directory, log, history, study):
    comparison = study.stack()
    assert comparison.models[0].validation.value == pytest.approx(study.summary().value)
    log.drop(columns="week").to_csv(directory / "all.csv", index=False)
    study.save(directory / "refit.zip", train=directory / "all.csv")
    lists = hpo.load_model(directory / "refit.zip").recommend(log, top=3)
    latest = log[log["week"] >= BASKET_COUNT - 2].drop_duplicates(["customer", "product"])
    repeated = lists.merge(latest, left_on=["user", "item"], right_on=["customer", "product"])
    assert len(repeated) > len(lists) / 2


def test_describe_and_the_report_accept_a_log(directory, study):
    assert hpo.describe_files(directory / "study.toml")[0].train.zero_share > 0.5
    hpo.write_report(study, directory / "report.html")
    assert "repeat_weight" in (directory / "report.html").read_text()


def test_a_small_grid_of_customers_gets_the_defaults_of_a_shop(tmp_path, history):
    grid = pd.crosstab(history["customer"], history["product"])
    grid.to_csv(tmp_path / "grid.csv")
    storage = tmp_path / "hpo.db"
    notes = init_study_file(tmp_path / "study.toml", tmp_path / "grid.csv", storage=storage)
    assert "species" not in " ".join(notes) + (tmp_path / "study.toml").read_text()
    from_file = hpo.open_study_file(tmp_path / "study.toml", storage=storage)
    for study in (from_file, hpo.create_study(grid, name="grid", storage=storage)):
        assert (study.definition.score, study.definition.validation.hide) == ("ndcg", 0.2)


def test_numbers_are_item_ids_only_where_they_cannot_be_counts():
    ratings = pd.DataFrame({"userId": [1, 1, 2, 2, 3, 3], "movieId": [10, 20, 10, 20, 30, 40]})
    model = hpo.KNNRecommender(model="item_knn").fit(ratings)
    assert model.recommend([10], top=1)["item"].tolist() == ["20"]
    assert model.recommend([[0, 0, 1, 0]], top=1).items.tolist() == [[3]]
    with pytest.raises(HpoError, match=r"It must be \(rows, columns\)"):
        hpo.KNNRecommender(k=1).fit(np.eye(3)).recommend([1, 0])
