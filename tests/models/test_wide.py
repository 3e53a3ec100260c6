"""The parts of the wide kNN, beside SciPy's and scikit-learn's implementations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from hpo.models.wide import linear
from hpo.models.wide.block_weights import learn_block_weights
from hpo.models.wide.cross_fitting import cross_fit
from hpo.models.wide.encoders import TextEncoder
from hpo.models.wide.index import Coordinates, ProductIndex
from hpo.models.wide.linear import DenseSolver, SparseSolver
from hpo.models.wide.matrices import normalize_rows, to_dense
from hpo.models.wide.ngrams import TOKEN_PATTERN, count_ngrams
from hpo.neighbors.queries import Queries


def make_sparse_rows(row_count, column_count, seed=0):
    matrix = sparse.random_array((row_count, column_count), density=0.1, rng=seed, dtype="f4")
    return normalize_rows(matrix.tocsr())


def fit_scores(solver, features, targets, penalty):
    arrays = next(solver.iter_fits(features, targets, [penalty]))
    return solver.make_score_function(arrays, lambda: features)(features)


@pytest.mark.parametrize("kinds", [["dense"], ["offset"], ["sparse"], ["dense", "sparse"]])
def test_the_index_finds_the_exact_neighbors_outside_each_group(kinds):
    rng = np.random.default_rng(0)
    dense = rng.normal(size=(300, 37)).astype(np.float32)
    # With the offset, the float32 product has no correct digit of any distance.
    matrices = {"dense": dense, "offset": dense + 30_000, "sparse": make_sparse_rows(300, 90)}
    originals = np.r_[0:280, 0:20]
    parts = [matrices[kind][originals] for kind in kinds]
    groups = np.arange(300) // 3
    index = ProductIndex(Coordinates.from_matrices(parts), groups)
    queries = Queries(Coordinates.from_matrices([part[:40] for part in parts]), groups[:40])
    neighbors = index.search(queries, 12, 1.0)

    joined = np.hstack([to_dense(part) for part in parts])
    distances = cdist(joined[:40], joined)
    distances[groups[:40, None] == groups] = np.inf
    expected_rows = np.argsort(distances, axis=1, kind="stable")[:, :12]
    assert_array_equal(neighbors.rows, expected_rows)
    assert_allclose(neighbors.distances, np.take_along_axis(distances, expected_rows, 1), 1e-9)
    assert (neighbors.distances[:20, 0] == 0).all()


def test_the_index_pads_a_query_that_has_too_few_rows():
    rows = Coordinates.from_matrices([np.eye(3, dtype=np.float32)])
    groups = np.array([0, 0, 1])
    neighbors = ProductIndex(rows, groups, is_cosine=True).search(Queries(rows, groups), 2, 1.0)
    assert_array_equal(neighbors.rows, [[2, 0], [2, 0], [0, 1]])
    assert_array_equal(neighbors.distances, [[1, np.inf], [1, np.inf], [1, 1]])


def test_text_similarity_is_the_mean_of_word_and_character_tfidf_of_the_training_rows():
    train = ["The cat sat, the cat ran!", "A dog sat on a mat", "我喜欢猫", "Кошки и собаки"]
    queries = ["the dogs sat on unseen mats", "猫喜欢鱼", "кошки"]
    train_counts, query_counts = (count_ngrams(np.array(x, object)) for x in (train, queries))
    encoder = TextEncoder(TextEncoder.learn(train_counts))
    similarities = encoder.transform(query_counts) @ encoder.transform(train_counts).T

    expected = 0
    for options in (
        {"ngram_range": (1, 2), "token_pattern": TOKEN_PATTERN},
        {"ngram_range": (2, 5), "analyzer": "char_wb"},
    ):
        vectorizer = TfidfVectorizer(sublinear_tf=True, **options).fit(train)
        expected += (vectorizer.transform(queries) @ vectorizer.transform(train).T).toarray() / 2
    assert_allclose(similarities.toarray(), expected, atol=1e-6)
    assert_array_equal(expected.argmax(axis=1), [1, 2, 3])


@pytest.mark.parametrize("max_weight_cells", [10**6, 100])
def test_the_sparse_solver_matches_linear_svc_and_ridge(monkeypatch, max_weight_cells):
    monkeypatch.setattr(linear, "MAX_WEIGHT_CELLS", max_weight_cells)
    monkeypatch.setattr(linear, "TOLERANCE", 1e-10)
    rng = np.random.default_rng(0)
    features = make_sparse_rows(200, 60)
    values = features @ rng.normal(size=(61, 3))
    labels = values.argmax(axis=1)
    expected = LinearSVC(C=1).fit(features.toarray(), labels).decision_function(features.toarray())
    assert_allclose(fit_scores(SparseSolver(3), features, labels, 0.5), expected, atol=1e-3)
    with_intercept = np.column_stack([features.toarray(), np.ones(200)])
    expected = Ridge(0.5, fit_intercept=False).fit(with_intercept, values).predict(with_intercept)
    assert_allclose(fit_scores(SparseSolver(0), features, values, 0.5), expected, atol=1e-3)


def test_the_dense_solver_matches_discriminant_analysis_and_ridge():
    rng = np.random.default_rng(0)
    labels = np.arange(300) % 3
    features = (rng.normal(size=(300, 8)) + labels[:, None] / 2 + 5).astype(np.float32)
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(features, labels).predict(features)
    assert_array_equal(fit_scores(DenseSolver(3), features, labels, 0).argmax(axis=1), expected)
    values = (features @ rng.normal(size=8))[:, None]
    values -= values.mean()
    ridge = Ridge(0.3 * 300 * features.var(axis=0).mean()).fit(features, values[:, 0])
    scores = fit_scores(DenseSolver(0), features, values, 0.3)
    assert_allclose(scores[:, 0], ridge.predict(features), atol=1e-3)


def test_held_out_scores_do_not_depend_on_the_targets_of_their_own_group():
    features, groups = make_sparse_rows(80, 200), np.arange(80) // 4
    targets = np.random.default_rng(0).normal(size=(80, 1))
    first, second = (
        cross_fit(SparseSolver(0), features, values, groups, lambda *_: 1.0).held_out_scores
        for values in (targets, targets + 9 * (groups == 0)[:, None])
    )
    assert_array_equal(first[:4], second[:4])
    assert (first[4:] != second[4:]).any()


def test_the_part_with_the_signal_gets_the_weight_whatever_its_scale():
    signal, noise = np.random.default_rng(0).normal(size=(2, 400, 2))
    outputs = np.sin(2 * signal[:, :1]) * signal[:, 1:]
    parts = [signal / 100, noise]
    weights = learn_block_weights(parts, outputs, np.zeros_like(outputs), np.arange(400))
    assert weights[0] / 100 > 5 * weights[1]
