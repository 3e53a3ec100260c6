"""Each query gets one prediction, whatever the command, the file format and the other queries."""

import gzip

import numpy as np
import pandas as pd
import polars as pl
import pytest
import tomli_w
from numpy.testing import assert_allclose, assert_array_equal

import hpo
from hpo.inference.options import RecommendOptions
from hpo.inference.predictor import Predictor
from hpo.inference.submission import write_predictions

TABLE_SPACE = {"transform": "zscore", "metric": "manhattan", "kernel": "uniform", "k": 3}


class SavedStudy:
    """A study of one trial on the file `train`, and its saved model."""

    def __init__(self, train, task="regress", space=TABLE_SPACE, validation=None, **data):
        self.directory = directory = train.parent
        settings = {"task": task, "data": {"train": train.name} | data, "space": space}
        settings["validation"] = validation or {}
        (directory / "study.toml").write_text(tomli_w.dumps(settings))
        locations = {"storage": directory / "t.db", "cache": directory / "cache"}
        self.study = hpo.open_study_file(directory / "study.toml", **locations).run(1, workers=1)
        self.study.save(directory / "m.hpo")
        self.predictor = Predictor.load(directory / "m.hpo")
        self.estimators = [hpo.load_model(directory / "m.hpo"), self.study.best_model()]

    def predict_file(self, path, **options):
        """Return the submission for `path`, after checking that `export` and `predict` agree."""
        exported, predicted = self.directory / "exported.csv", self.directory / "predicted.csv"
        self.study.export(exported, test=path, **options)
        write_predictions(self.predictor, path, predicted, **options)
        assert exported.read_bytes() == predicted.read_bytes()
        return pd.read_csv(exported, index_col=0)

    def predict_text(self, text):
        """Return the (rows,) predictions for a file with the content `text`."""
        (self.directory / "queries.csv").write_text(text)
        return self.predict_file(self.directory / "queries.csv").Expected


@pytest.fixture
def small_chunks(monkeypatch):
    """Make a file of a few hundred bytes span several chunks."""
    monkeypatch.setattr("hpo.io.streams.CHARACTERS_PER_BLOCK", 256)
    monkeypatch.setattr("hpo.io.delimited._MIN_BLOCK_LENGTH_PER_COLUMN", 0)


def write_frame(frame, path, rng, **csv_options):
    """Write `frame` as CSV, with a random line end, encoding and compression."""
    text = frame.to_csv(lineterminator=str(rng.choice(["\n", "\r\n"])), **csv_options)
    content = text.encode(str(rng.choice(["utf-8", "utf-8-sig", "utf-16"])))
    if rng.random() < 0.3:
        path, content = path.with_suffix(".csv.gz"), gzip.compress(content)
    path.write_bytes(content)
    return path


def iter_batches(row_count, rng):
    """Yield the indices of all rows, of a shuffled subset, and of single rows."""
    yield np.arange(row_count)
    yield rng.permutation(row_count)[: row_count // 2]
    yield from np.array([[0], [row_count - 1]])


def simulate_table(row_count, id_prefix, rng):
    """Return a frame with typed columns, in which -200 is the code of a missing `level`."""
    ids = pd.Index([f"{id_prefix}{row}" for row in range(row_count)], name="id")
    columns = {
        "grade": rng.choice(["Poor", "Average", "Total", "São Paulo"], row_count),
        "area": rng.integers(1000, 9000, row_count) / 1000 + 0.0005 * (id_prefix == "train"),
        "level": np.where(rng.random(row_count) < 0.2, -200, rng.integers(50, size=row_count)),
        "sold": pd.Timestamp("2024") + pd.to_timedelta(rng.integers(365, size=row_count), "D"),
        "depth": np.where(rng.random(row_count) < 0.2, np.nan, rng.random(row_count).round(2)),
    }
    return pd.DataFrame(columns, ids)


@pytest.mark.parametrize("seed", range(8))
def test_every_path_agrees_on_a_random_table(tmp_path, small_chunks, seed):
    rng, task = np.random.default_rng(seed), ["regress", "classify"][seed % 2]
    separator, decimal = [(",", "."), (";", ","), ("\t", ","), ("\t", ".")][seed // 2]
    date_format = str(rng.choice(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y"]))
    csv_options = {"sep": separator, "decimal": decimal, "date_format": date_format}
    train, queries = simulate_table(120, "train", rng), simulate_table(24, "query", rng)
    y = train.area + train.sold.dt.month + rng.normal(size=len(train))
    train["y"] = y if task == "regress" else pd.qcut(y, 3, ["a", "b", "c"]).astype(str)
    queries.iloc[0] = ["Average", 4.125, -200, pd.Timestamp("2024-03-04"), np.nan]  # ambiguous
    queries.iloc[-1] = [np.nan, np.nan, -200, pd.NaT, np.nan]
    train_file = write_frame(train, tmp_path / "train.csv", rng, **csv_options)
    saved = SavedStudy(train_file, task, target="y", id="id", missing=[-200])
    probabilities = task == "classify"

    def predict_frame(estimator, frame):
        return (
            estimator.predict_proba(frame) if probabilities else estimator.predict(frame)[:, None]
        )

    expected = predict_frame(saved.estimators[0], queries)
    assert len(np.unique(expected, axis=0)) > 3
    for rows in iter_batches(len(queries), rng):
        batch = queries.iloc[rows, rng.permutation(queries.shape[1])]
        files = [write_frame(batch, tmp_path / "queries.csv", rng, **csv_options)]
        files.append(tmp_path / "queries.parquet")
        batch.reset_index().to_parquet(files[-1])
        for file in files:
            submission = saved.predict_file(file, probabilities=probabilities)
            assert submission.index.tolist() == batch.index.tolist()
            assert_allclose(submission, expected[rows], rtol=1e-12)
        with_text_dates = batch.assign(sold=batch.sold.dt.strftime(date_format))
        for estimator in saved.estimators:
            for frame in (batch, with_text_dates, pl.from_pandas(batch)):
                assert_allclose(predict_frame(estimator, frame), expected[rows], rtol=1e-12)


def simulate_counts(row_count, id_prefix, rng):
    """Return a (checklists, species) frame in which every checklist has at least three species."""
    counts = rng.integers(1, 6, (row_count, 12)) * (rng.random((row_count, 12)) < 0.3)
    for row in counts:
        row[rng.choice(12, 3, replace=False)] = rng.integers(1, 6, 3)
    ids = pd.Index([f"{id_prefix}{row}" for row in range(row_count)], name="checklist")
    species = pd.Index([f"Bird {letter}" for letter in "abcdefghijkl"], name="species")
    return pd.DataFrame(counts, ids, species)


def convert_layout(counts, layout):
    if layout == "long":
        cells = counts.stack().rename("count")
        return cells[cells > 0]
    return counts.T if layout == "species-rows" else counts


@pytest.mark.parametrize("seed", range(6))
def test_every_path_agrees_on_random_checklists(tmp_path, small_chunks, seed):
    rng, layout = np.random.default_rng(seed), ["species-columns", "species-rows", "long"][seed % 3]
    separator = str(rng.choice([",", ";", "\t"]))
    train, queries = simulate_counts(120, "train", rng), simulate_counts(24, "query", rng)
    train_file = write_frame(convert_layout(train, layout), tmp_path / "t.csv", rng, sep=separator)
    space = {"transform": "log", "metric": str(rng.choice(["cosine", "manhattan"])), "k": 15}
    saved = SavedStudy(train_file, "recommend", space, {"hide": 2}, layout=layout)
    items = list(saved.predictor.task.train.columns)
    expected = pd.DataFrame(saved.estimators[0].predict(queries), queries.index, queries.columns)
    expected_probabilities = saved.predictor.predict_proba(queries)
    assert (expected.sum(axis=1) == 2).all()
    for rows in iter_batches(len(queries), rng):
        batch = queries.iloc[rows, rng.permutation(queries.shape[1])]
        file = write_frame(convert_layout(batch, layout), tmp_path / "q.csv", rng, sep=separator)
        indicators = expected.iloc[rows]
        assert_array_equal(saved.predict_file(file).Expected, indicators[items].to_numpy().ravel())
        probabilities = saved.predict_file(file, probabilities=True).Expected
        assert_allclose(probabilities, expected_probabilities[rows].ravel(), atol=1e-6)

        records = list(hpo.recommend(saved.study, file=file))
        assert records == list(saved.predictor.recommend(file, RecommendOptions()).iter_records())
        cells = indicators.stack()
        assert {(record.user, record.item) for record in records} == set(cells[cells > 0].index)
        for record in records:
            cell = queries.index.get_loc(record.user), items.index(record.item)
            assert record.probability == pytest.approx(expected_probabilities[cell], abs=1e-6)
        for estimator in saved.estimators:
            for frame in (batch, pl.from_pandas(batch)):
                assert_array_equal(estimator.predict(frame), indicators[batch.columns])


def test_frames_and_parquet_follow_the_missing_codes_and_categories_of_the_training_file(tmp_path):
    rng = np.random.default_rng(0)
    city_effects = pd.Series({"Paris": 100, "Lyon": 50, "Nice": 0}).sample(
        400, replace=True, random_state=0
    )
    zip_effects = pd.Series({"01234": 40, "02139": 0, "90210": -40}).sample(
        400, replace=True, random_state=1
    )
    temperature = rng.uniform(0, 30, 400).round(1)
    temperature[::20] = 15  # these are recorded as missing
    train = pd.DataFrame(
        {"city": city_effects.index, "zip": zip_effects.index, "temp": temperature}
    )
    train["y"] = city_effects.to_numpy() + zip_effects.to_numpy() + temperature
    train.loc[::20, "temp"] = -200
    train.loc[(train.city == "Paris").idxmax(), "city"] = "PARIS"
    train.to_csv(tmp_path / "train.csv", index=False)
    saved = SavedStudy(tmp_path / "train.csv", target="y", categorical=["zip"], missing=[-200])
    expected = saved.predict_text(
        "city,zip,temp\nParis,90210,15\nLyon,01234,15\nLyon,90210,-200\nLyon,90210,15\n"
    )
    assert_allclose(expected, [75, 105, 25, 25], atol=4)
    frame = pd.read_csv(tmp_path / "queries.csv")  # with `zip` as integers
    for estimator in saved.estimators:
        assert_allclose(estimator.predict(frame), expected)
    frame.to_parquet(tmp_path / "queries.parquet")
    assert_allclose(saved.predict_file(tmp_path / "queries.parquet").Expected, expected)


@pytest.fixture
def dated_study(tmp_path):
    """A study whose target is the month, and whose training file has ISO dates."""
    dates = pd.date_range("2024-01-01", "2024-12-31")
    train = pd.DataFrame({"id": dates.strftime("r%j"), "when": dates, "y": dates.month + 0.5})
    train.to_csv(tmp_path / "train.csv", index=False)
    return SavedStudy(tmp_path / "train.csv", validation={"scheme": "kfold"}, target="y", id="id")


def test_an_ambiguous_date_is_an_error_whatever_a_later_chunk_holds(dated_study, small_chunks):
    queries, output = dated_study.directory / "a.csv", dated_study.directory / "out.csv"
    lines = "".join(f"q{row},03/04/2024\n" for row in range(200))
    queries.write_text(f"id,when\n{lines}z,25/04/2024\n")
    with pytest.raises(hpo.HpoError, match="03/04/2024") as export_error:
        dated_study.study.export(output, test=queries)
    with pytest.raises(hpo.HpoError) as predict_error:
        write_predictions(dated_study.predictor, queries, output)
    assert str(predict_error.value) == str(export_error.value)


def test_an_id_that_repeats_in_a_later_chunk_gets_its_own_prediction(dated_study, small_chunks):
    lines = "".join(f"q{row},2024-04-15\n" for row in range(200))
    predictions = dated_study.predict_text(f"id,when\n{lines}q1,2024-09-15\n")
    assert predictions.tolist() == [4.5] * 200 + [9.5]
    assert predictions["q1"].tolist() == [4.5, 9.5]
    chunks = dated_study.predictor.reader.iter_chunks(dated_study.directory / "queries.csv")
    assert len(list(chunks)) > 1


def test_no_query_row_is_dropped(tmp_path, small_chunks):
    offsets = {"Poor": 0, "Average": 10, "Good": 20}
    lines = [
        f"{condition},{area},{area + offset}\n"
        for area in range(30, 200)
        for condition, offset in offsets.items()
    ]
    (tmp_path / "train.csv").write_text("condition,area,y\n" + "".join(lines))
    saved = SavedStudy(tmp_path / "train.csv", target="y")
    header = "condition,area\n"
    assert saved.predict_text(f"{header}Good,100\nPoor,50\nAverage,80\n").tolist() == [120, 50, 90]
    predictions = saved.predict_text(header + "Average,80\n" * 5 + "Good,100\nAverage,80\n" * 150)
    assert predictions.tolist() == [90] * 5 + [120, 90] * 150
    predictions = saved.predict_text(f"{header}Good,190\n,\nPoor,35\nGood,100\n")
    assert predictions.index.tolist() == [1, 2, 3, 4]
    assert predictions[[1, 3, 4]].tolist() == [210, 35, 120]


def test_the_decimal_separator_of_the_training_file_applies_to_every_later_file(
    tmp_path, small_chunks
):
    header = "id\tarea\trooms"
    lines = [
        f"r{area}-{index}\t{f'{area:,}'.replace(',', '.')}\t{rooms}\t{area // 10}\n"
        for area in range(100, 5000, 50)
        for index, rooms in enumerate(["2,5", "3"])
    ]
    (tmp_path / "train.tsv").write_text(f"{header}\ty\n" + "".join(lines))
    saved = SavedStudy(tmp_path / "train.tsv", target="y", id="id", features=["area", "rooms"])
    assert saved.predict_text(f"{header}\na\t4.500\t3\n").tolist() == [450]
    for row_count in (1, 200):
        rows = "".join(f"q{row}\t4.500\t3\n" for row in range(row_count))
        predictions = saved.predict_text(f"{header}\n{rows}z\t800\t2,5\n")
        assert predictions.tolist() == [450] * row_count + [80]

    # Nothing in this file shows the separator, so `save --train` must use the study's.
    (tmp_path / "more.tsv").write_text(f"{header}\ty\n" + "".join(lines[41::2]))
    saved.study.save(tmp_path / "refitted.hpo", train=tmp_path / "more.tsv")
    query = pd.DataFrame({"area": [4500], "rooms": [3]})
    assert hpo.load_model(tmp_path / "refitted.hpo").predict(query).tolist() == [450]


def test_an_array_follows_the_missing_codes_of_the_training_file(tmp_path):
    train = pd.DataFrame(np.random.default_rng(0).random((60, 3)), columns=["a", "b", "y"])
    train.loc[::4, "b"] = -200
    train.to_csv(tmp_path / "train.csv", index=False)
    saved = SavedStudy(tmp_path / "train.csv", target="y", missing=[-200])
    queries = np.array([[0.5, -200], [0.2, 0.3]])
    assert_allclose(saved.predictor.predict(queries), saved.predict_text("a,b\n0.5,\n0.2,0.3\n"))
    assert queries[0, 1] == -200
