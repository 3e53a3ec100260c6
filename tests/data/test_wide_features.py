"""Reading text columns, list columns, .npy files and sparse matrices."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from hpo.data.column_types.text import MAX_TEXT_LENGTH
from hpo.data.embedding_columns import find_embedding_columns
from hpo.data.in_memory.training import load_frames
from hpo.data.propose import propose_settings
from hpo.data.queries import load_queries
from hpo.data.simulated.wide import simulate_embeddings, simulate_reviews
from hpo.errors import HpoError
from hpo.splitting.groups import build_validation_groups
from hpo.storage.arrays import pack_arrays, unpack_arrays
from hpo.storage.parts import deserialize_dataset, serialize_dataset

VECTORS, LABELS = simulate_embeddings(30, 6, 3)


@pytest.fixture
def reviews_path(tmp_path):
    frame = simulate_reviews(60)
    frame["code"] = [f"{row * 7919:x}-ab-{row:04d}" for row in range(60)]
    frame["person"] = [" ".join(review.split()[-2:]) for review in frame["review"]]
    frame["plan"] = np.resize(["pay as you go", "billed once a year"], 60)
    frame["chinese"] = [
        "".join(chr(0x4E00 + ord(letter)) for letter in review[:20]) for review in frame["review"]
    ]
    frame.to_csv(tmp_path / "train.csv", index=False)
    return tmp_path / "train.csv"


def test_init_tells_free_text_from_ids_names_and_categories(reviews_path):
    proposal = propose_settings(reviews_path, None, "rating")
    assert proposal.settings.text == tuple(proposal.data.train.blocks) == ("review", "chinese")
    assert proposal.data.train.columns == ("price", "age", "plan")
    notes = " ".join(proposal.notes)
    assert "as free text, because" in notes
    assert "'person', which holds ids or short texts" in notes


def test_short_texts_are_free_text_if_there_is_no_other_feature(reviews_path):
    frame = pd.read_csv(reviews_path)[["person", "rating"]]
    frame.to_csv(reviews_path, index=False)
    assert propose_settings(reviews_path, None, "rating").settings.text == ("person",)
    assert list(load_frames("regress", frame, None, "rating").train.blocks) == ["person"]


@pytest.mark.parametrize("names", [[], ["person"], ["plan", "review"]])
def test_the_text_setting_overrides_the_inference(reviews_path, names):
    train = propose_settings(reviews_path, None, "rating", text=names).data.train
    assert sorted(train.blocks) == names
    frame = pd.read_csv(reviews_path)
    assert sorted(load_frames("regress", frame, None, "rating", text=names).train.blocks) == names


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"text": ["reviw"]}, "no column 'reviw'"),
        ({"text": ["rating"]}, "also the target"),
        ({"text": ["plan"], "categorical": ["plan"]}, "Remove one"),
    ],
)
def test_a_wrong_text_setting_is_explained(reviews_path, keys, message):
    with pytest.raises(HpoError, match=message):
        propose_settings(reviews_path, None, "rating", **keys)


def test_a_file_and_a_frame_give_the_same_texts(reviews_path, tmp_path):
    schema = propose_settings(reviews_path, None, "rating", features=["review", "age"]).data.schema
    texts = [None, "  two\nlines ", "long " * 20_000, "\uff21\uff22", "12"]
    frame = pd.DataFrame({"review": texts, "age": 1.0})
    frame.to_csv(tmp_path / "new.csv", index=False)
    expected = ["", "two\nlines", texts[2][:MAX_TEXT_LENGTH], "AB", "12"]
    for source in (frame, tmp_path / "new.csv"):
        assert load_queries(source, schema).dataset.blocks["review"].tolist() == expected


def test_a_training_file_may_begin_with_a_very_long_text(tmp_path):
    frame = simulate_reviews(30)
    frame.loc[0, "review"] = 'a "long", text\n' * 5000
    frame.to_csv(tmp_path / "train.csv", index=False)
    train = propose_settings(tmp_path / "train.csv", None, "rating").data.train
    assert (len(train), len(train.blocks["review"][0])) == (30, MAX_TEXT_LENGTH)


def test_a_test_file_of_only_text_is_not_split_at_its_punctuation(tmp_path):
    frame = simulate_reviews(30)[["review", "rating"]]
    frame.loc[5:, "review"] = frame["review"][5:].str.replace(" ", "; ")
    frame.to_csv(tmp_path / "train.csv", index=False)
    frame[["review"]].to_csv(tmp_path / "test.csv", index=False)
    data = propose_settings(tmp_path / "train.csv", tmp_path / "test.csv", "rating").data
    assert data.test.blocks["review"].tolist() == frame["review"].tolist()


def test_duplicate_texts_share_a_group_whatever_their_other_columns():
    frame = simulate_reviews(200)
    frame.loc[1, "review"] = frame.loc[0, "review"].upper() + "!"
    frame.loc[10:19, "review"] = None
    frame.loc[50:99, "review"] = "no comment"
    groups = build_validation_groups(load_frames("regress", frame, None, "rating").train)
    assert groups[0] == groups[1]
    assert len(set(groups)) == 199


def test_blocks_are_stored_without_pickles():
    frame = simulate_reviews(30).assign(vector=list(VECTORS))
    frame.loc[0, "review"] = "naïve \0 😀 \ud7ff"
    matrix = sparse.random_array((30, 10**9), density=1e-8, rng=0)
    for data in (frame, matrix):
        train = load_frames("classify", data, None, LABELS).train
        arrays = unpack_arrays(pack_arrays(serialize_dataset(train)))
        restored = deserialize_dataset(arrays, train.kind)
        assert restored.feature_names == train.feature_names
        for name, block in train.blocks.items():
            assert not (restored.blocks[name] != block).sum()


@pytest.mark.parametrize("label_file", ["labels.npy", "labels.txt", "labels.csv", "train.csv"])
def test_a_npy_matrix_takes_its_labels_from_another_file(tmp_path, label_file):
    np.save(tmp_path / "train.npy", np.asfortranarray(VECTORS.astype(">f8")))
    if label_file.endswith(".npy"):
        np.save(tmp_path / label_file, LABELS)
    else:
        has_header = label_file.endswith(".csv")
        pd.DataFrame({"y": LABELS}).to_csv(tmp_path / label_file, index=False, header=has_header)
    labels = None if label_file == "train.csv" else tmp_path / label_file
    proposal = propose_settings(tmp_path / "train.npy", tmp_path / "train.npy", labels=labels)
    assert (proposal.task, proposal.settings.labels) == ("classify", tmp_path / label_file)
    assert_array_equal(proposal.data.train.target, LABELS)
    for dataset in (proposal.data.train, proposal.data.test):
        assert_array_equal(dataset.blocks["embedding"], VECTORS)


def test_a_npy_matrix_has_the_ids_and_features_of_its_table(tmp_path):
    table = pd.DataFrame({"id": np.arange(30) + 100, "size": VECTORS[:, 0] ** 2, "y": LABELS})
    for name, rows in (("train", slice(20)), ("test", slice(20, None))):
        np.save(tmp_path / f"{name}.npy", VECTORS[rows])
        table[rows].to_csv(tmp_path / f"{name}.csv", index=False)
    data = propose_settings(tmp_path / "train.npy", tmp_path / "test.npy", "y").data
    assert data.test.feature_names == ("size", "embedding")
    assert data.test.ids[0] == "120"


@pytest.mark.parametrize(
    ("matrix", "labels", "message"),
    [
        (VECTORS, None, "needs `labels`"),
        (VECTORS, LABELS[:29], "has 30 rows, and labels.npy has 29"),
        (VECTORS.reshape(30, 2, 3), LABELS, r"shape \(30, 2, 3\)"),
        (VECTORS, LABELS.astype(object), "Save numbers or strings"),
        (VECTORS + np.inf, LABELS, "magnitude inf"),
    ],
)
def test_a_wrong_npy_file_is_explained(tmp_path, matrix, labels, message):
    np.save(tmp_path / "train.npy", matrix)
    np.save(tmp_path / "labels.npy", labels)
    label_path = None if labels is None else tmp_path / "labels.npy"
    with pytest.raises(HpoError, match=message):
        propose_settings(tmp_path / "train.npy", None, labels=label_path)


def test_a_parquet_list_column_is_a_vector_beside_other_columns(tmp_path):
    cells = [None, *VECTORS[1:]]
    frame = pd.DataFrame({"vector": cells, "size": VECTORS[:, 0] ** 2, "y": LABELS})
    frame.to_parquet(tmp_path / "train.parquet")
    data = propose_settings(tmp_path / "train.parquet", None, "y").data
    expected = np.vstack([np.zeros(6), VECTORS[1:]])
    assert data.train.columns == ("size",)
    assert_array_equal(data.train.blocks["vector"], expected)
    assert_array_equal(load_queries(frame, data.schema).dataset.blocks["vector"], expected)

    frame.assign(vector=[*cells[:-1], VECTORS[0, :5]]).to_parquet(tmp_path / "ragged.parquet")
    with pytest.raises(HpoError, match="row 30, column 'vector': the vector has 5 values"):
        load_queries(tmp_path / "ragged.parquet", data.schema)
    frame.to_csv(tmp_path / "printed.csv", index=False)
    with pytest.raises(HpoError, match="not a list of numbers"):
        load_queries(tmp_path / "printed.csv", data.schema)


def test_an_embedding_is_recognized_among_numeric_columns():
    vectors, labels = simulate_embeddings(30, 300, 3)

    def find_columns(values):
        return find_embedding_columns(load_frames("classify", values, None, labels).train).tolist()

    assert find_columns(np.column_stack([np.arange(30) * 1.5, vectors])) == list(range(1, 301))
    assert find_columns(vectors[:, :100]) == find_columns(np.abs(vectors)) == []
