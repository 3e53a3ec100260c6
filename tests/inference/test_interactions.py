"""From a file of users and items to every user's recommendations and their scores."""

import io
import tomllib

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array, issparse, random_array

import hpo
from hpo.api.config_template import init_study_file
from hpo.api.describing import describe_files
from hpo.api.scoring import score_submission
from hpo.data import limits
from hpo.errors import HpoError
from hpo.inference.options import RecommendOptions
from hpo.study.predictors import build_predictor
from hpo.views.report import write_report


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Simulated users in twelve clusters, in files that are read as sparse rows."""
    directory, rng = tmp_path_factory.mktemp("interactions"), np.random.default_rng(0)
    users = np.repeat(np.arange(1000), rng.integers(2, 16, 1000))
    items = users % 12 * 100 + (100 * rng.random(len(users)) ** 2).astype(int)
    pairs = pd.DataFrame({"user": [f"u{u}" for u in users], "item": [f"i{i}" for i in items]})
    pairs = pairs.drop_duplicates().replace({"i0": "=i0", "u0": "@u0"})
    is_held_out = (rng.random(len(pairs)) < 0.25) & pairs.duplicated("user")
    pairs[~is_held_out].to_csv(directory / "train.csv", index=False)
    pairs[is_held_out].to_csv(directory / "test.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "MAX_DENSE_CELLS", 0)
        study_file, train_file = directory / "study.toml", directory / "train.csv"
        init_study_file(study_file, train_file, storage=directory / "hpo.db")
        yield directory


@pytest.fixture(scope="module")
def study(directory):
    locations = {"storage": directory / "hpo.db", "cache": directory / "cache"}
    return hpo.open_study_file(directory / "study.toml", **locations).run(10, workers=1)


@pytest.fixture(scope="module")
def knn_study(directory):
    """A study of the user kNN and the item kNN, which the default study combines."""
    path = directory / "knn.toml"
    path.write_text((directory / "study.toml").read_text() + 'model = ["user_knn", "item_knn"]\n')
    locations = {"storage": directory / "hpo.db", "cache": directory / "cache"}
    return hpo.open_study_file(path, name="knn", **locations).run(30, workers=1)


def recommend_for_training_users(study, directory, **options):
    return pd.DataFrame(hpo.recommend(study, file=directory / "train.csv", **options))


def find_best_trial(study, model):
    return next(trial.number for trial in study.rank_trials() if trial.params["model"] == model)


def format_csv(recommendations):
    text = io.StringIO()
    recommendations.write_csv(text)
    return text.getvalue()


def test_init_proposes_a_ranking_score_and_the_search_beats_the_baselines(directory, study):
    proposed = tomllib.loads((directory / "study.toml").read_text())["validation"]
    assert (proposed["score"], proposed["hide"], proposed["top"]) == ("ndcg", 0.2, 20)
    assert study.data.train.is_sparse
    scores = {estimate.model: estimate.value for estimate in study.summary().estimates}
    assert scores["best trial"] > scores["cosine kNN"] > 3 * scores["popularity"]


def test_outputs_name_users_and_items(study):
    predictor, options = build_predictor(study), RecommendOptions(seen="i1, i2", explain=True)
    header = format_csv(predictor.recommend(None, options)).splitlines()[0]
    assert header == "user,rank,item,score,probability,neighbours"
    first_object = next(predictor.recommend(None, options).iter_json())
    assert ",".join(first_object) == header
    assert {"user", "item"} & first_object["neighbours"][0].keys()
    record = next(hpo.recommend(study, seen="i1, i2"))
    assert (record.user, record.item) == (record.checklist, record.species)
    assert record.item == first_object["item"]


@pytest.mark.parametrize("top", [None, 3, 50])
def test_score_agrees_with_the_definitions(directory, study, top):
    recommendations = build_predictor(study).recommend(study.data.train, RecommendOptions(top=10))
    (directory / "lists.csv").write_text(format_csv(recommendations))
    lists = recommend_for_training_users(study, directory, top=10).groupby("user")["item"]
    depth = top or 10
    discounts = 1 / np.log2(np.arange(depth) + 2)
    user_scores = []
    for user, held_out in pd.read_csv(directory / "test.csv").groupby("user")["item"]:
        ranks = np.flatnonzero(lists.get_group(user)[:depth].isin(held_out))
        precisions = np.arange(1, len(ranks) + 1) / (ranks + 1)
        ndcg = discounts[ranks].sum() / discounts[: len(held_out)].sum()
        user_scores.append((len(ranks) / len(held_out), ndcg, precisions.sum() / len(held_out)))
    expected = dict(zip(("recall", "ndcg", "map"), np.mean(user_scores, axis=0), strict=True))
    actual = score_submission(directory / "lists.csv", directory / "test.csv", top)
    assert actual == pytest.approx(expected)


def test_a_user_without_recommendations_scores_zero(tmp_path):
    (tmp_path / "lists.csv").write_text("checklist,rank,species\na,2,y\na,1,z\nc,1,x\n")
    (tmp_path / "held_out.csv").write_text("who,what\na,y\nb,x\n")
    actual = score_submission(tmp_path / "lists.csv", tmp_path / "held_out.csv")
    assert actual == pytest.approx({"recall": 0.5, "ndcg": 0.5 / np.log2(3), "map": 0.25})


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("a,1,x\na,1,y", "where 2 was due"),
        ("a,first,x", "where 1 was due"),
        ("a,1,x\na,2,x", "already"),
        ("z,1,x", "no list in common"),
    ],
)
def test_score_rejects_invalid_lists(tmp_path, lines, message):
    (tmp_path / "lists.csv").write_text(f"checklist,rank,species\n{lines}\n")
    (tmp_path / "held_out.csv").write_text("user,item\na,y\nb,x\n")
    with pytest.raises(HpoError, match=message):
        score_submission(tmp_path / "lists.csv", tmp_path / "held_out.csv")


@pytest.mark.parametrize("model", ["user_knn", "item_knn", "hybrid_knn"])
def test_allow_and_deny_filter_the_full_ranking(directory, study, knn_study, model):
    study = study if model == "hybrid_knn" else knn_study
    query = {"seen": "i1, i2", "trial": find_best_trial(study, model)}
    ranking = [record.item for record in hpo.recommend(study, top=5000, **query)]
    assert len(ranking) == len(study.data.train.columns) - 2
    allowed = [*ranking[1:9:2], ranking[-1], "i1", "no such item"]
    (directory / "deny.txt").write_text(f'item\r\n"{ranking[3]}"\r\n', "utf-16")
    records = hpo.recommend(study, allow=allowed, deny=directory / "deny.txt", **query)
    assert [record.item for record in records] == [ranking[index] for index in (1, 5, 7, -1)]
    with pytest.raises(HpoError, match="lacks 'typo'"):
        hpo.recommend(study, deny=["typo"], **query)
    with pytest.raises(HpoError, match=r"leave nothing to recommend: 1 of the .* and 1 are denied"):
        hpo.recommend(study, allow=["i3"], deny=["i3"], **query)


def test_item_knn_explains_with_items_and_user_knn_with_users(knn_study):
    study = knn_study

    def get_neighbors(model):
        trial = find_best_trial(study, model)
        return next(hpo.recommend(study, seen="i1, i2", trial=trial, explain=True)).neighbours

    assert {neighbor.species for neighbor in get_neighbors("item_knn")} <= {"i1", "i2"}
    assert sum(neighbor.share for neighbor in get_neighbors("item_knn")) == pytest.approx(1)
    users = {neighbor.checklist for neighbor in get_neighbors("user_knn")}
    assert users < set(study.data.train.ids)


@pytest.mark.parametrize("model", ["item_knn", "hybrid_knn"])
def test_the_block_size_does_not_change_the_output(study, knn_study, model, monkeypatch):
    study = study if model == "hybrid_knn" else knn_study
    predictor = build_predictor(study, find_best_trial(study, model))
    expected = format_csv(predictor.recommend(study.data.train))
    monkeypatch.setattr("hpo.inference.recommendations.MAX_QUERIES_PER_BLOCK", 70)
    assert format_csv(predictor.recommend(study.data.train)) == expected
    assert "\n'@u0,1," in expected


def test_a_huge_submission_is_rejected_and_a_small_one_is_written(directory, study, monkeypatch):
    study.export(directory / "cells.csv", test=directory / "test.csv")
    user_count = pd.read_csv(directory / "test.csv")["user"].nunique()
    assert pd.read_csv(directory / "cells.csv", usecols=[1]).sum().item() == 20 * user_count
    monkeypatch.setattr("hpo.inference.task_outputs.MAX_SUBMISSION_CELLS", 1000)
    with pytest.raises(HpoError, match="hpo recommend"):
        study.export(directory / "more.csv", test=directory / "test.csv")


def test_the_stack_combines_user_knn_and_item_knn(directory, knn_study):
    study = knn_study
    comparison = study.stack()
    best, other, stack = comparison.models
    assert {best.params["model"], other.params["model"]} == {"user_knn", "item_knn"}
    assert comparison.stack_wins and stack.validation.value > best.validation.value
    recommended = recommend_for_training_users(study, directory, stack=True)
    assert (recommended.groupby("user")["item"].nunique() == 20).all()
    assert recommended.merge(pd.read_csv(directory / "train.csv"), on=["user", "item"]).empty
    hits = recommended.merge(pd.read_csv(directory / "test.csv"), on=["user", "item"])
    assert recommended["probability"].sum() == pytest.approx(len(hits), rel=0.5)
    records = hpo.recommend(study, seen="i1", stack=True, allow=["i2", "i1101"])
    assert [record.item for record in records] == ["i2", "i1101"]


def test_describe_and_the_report_accept_sparse_rows(directory, study):
    statistics = describe_files(directory / "study.toml")[0].train
    pairs = pd.read_csv(directory / "train.csv")
    assert statistics.zero_share == pytest.approx(1 - len(pairs) / 1000 / pairs["item"].nunique())
    assert statistics.duplicates == pairs.groupby("user")["item"].agg(frozenset).duplicated().sum()
    write_report(study, directory / "report.html")
    assert "hpo recommend" in (directory / "report.html").read_text()


@pytest.mark.parametrize("model", ["user_knn", "item_knn"])
def test_the_estimator_predicts_the_same_for_a_wide_sparse_matrix_and_a_dense_one(model):
    narrow = (random_array((200, 30), density=0.2, rng=0) > 0).toarray()
    wide = csr_array(narrow)
    wide.resize(200, 50_000)
    settings = {"model": model, "metric": "cosine", "kernel": "similarity", "k": 20, "top": 3}
    dense, sparse = (hpo.KNNRecommender(**settings).fit(X) for X in (narrow, wide))
    items, scores = sparse.recommend(wide[:50])
    assert np.array_equal(items, dense.recommend(narrow[:50]).items)
    assert np.allclose(scores, np.take_along_axis(dense.decision_function(narrow[:50]), items, 1))
    indicators = sparse.predict(wide[:50])
    assert issparse(indicators)
    assert np.array_equal(indicators[:, :30].toarray(), dense.predict(narrow[:50]))


def test_loaded_hybrid_needs_no_singular_value_decomposition(study, tmp_path, monkeypatch):
    assert study.params().low_rank_weight > 0
    queries = study.data.train.values[:50]
    expected = study.best_model().predict(queries)
    hpo.load_study(study.name, storage=study.stored.database.url.file, cache=study.cache).save(
        tmp_path / "model.hpo"
    )
    monkeypatch.delattr("hpo.models.hybrid.low_rank.compute_singular_vectors")
    actual = hpo.load_model(tmp_path / "model.hpo").predict(queries)
    np.testing.assert_array_equal(actual.toarray(), expected.toarray())
