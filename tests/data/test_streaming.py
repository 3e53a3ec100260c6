import numpy as np
import pandas as pd
import pytest

from hpo.data.queries import QueryChunk, iter_queries, load_queries
from hpo.data.submissions.writer import open_submission_writer
from hpo.errors import HpoError
from hpo.io import streams
from tests.data.file_formats import (
    SPECIES,
    load_contents,
    make_long_rows,
    make_species_rows,
    write_file,
)

ROW_COUNT = 6000


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(streams, "CHARACTERS_PER_BLOCK", 1000)


@pytest.mark.parametrize("task", ["regress", "recommend"])
def test_chunks_concatenate_to_the_whole_file(tmp_path, task):
    counts = np.random.default_rng(0).integers(0, 4, (ROW_COUNT, 4))
    codes = [f"0{i % 9}, east" for i in range(ROW_COUNT)]
    frame = pd.DataFrame(counts, columns=SPECIES).assign(code=codes)
    path = write_file(tmp_path / "new.csv", frame.to_csv(index=False))
    if task == "regress":
        content = frame[:50].assign(y=1.5).to_csv(index=False)
        schema = load_contents(tmp_path, content, task, target="y").schema
    else:
        schema = load_contents(tmp_path, make_species_rows()).schema
    chunks = list(iter_queries(path, schema, keep=["code"]))
    whole = load_queries(path, schema).dataset
    assert len(chunks) > 3
    concatenated = QueryChunk.concatenate(chunks)
    np.testing.assert_array_equal(concatenated.dataset.values, whole.values)
    assert concatenated.kept[0].to_pylist() == codes
    with open_submission_writer(tmp_path / "out.csv", None, extra_names=["code"]) as writer:
        for chunk in chunks:
            writer.write_batch(chunk.dataset, chunk.dataset.values[:, 0], chunk.kept)
    written = pd.read_csv(tmp_path / "out.csv", dtype=str)
    assert (written.Id.tolist(), written.code.tolist()) == (whole.ids.tolist(), codes)


def test_an_error_in_a_late_chunk_names_its_line(tmp_path):
    schema = load_contents(tmp_path, "a,y\n1,2\n3,5\n", "regress", target="y").schema
    path = write_file(tmp_path / "new.csv", "a\n" + "1.5\n" * ROW_COUNT + "\nfew\n")
    with pytest.raises(HpoError, match=f"line {ROW_COUNT + 3} .*'few' is not a number"):
        list(iter_queries(path, schema))


def test_a_long_file_is_one_chunk(tmp_path):
    data = load_contents(tmp_path, make_species_rows())
    path = write_file(tmp_path / "new.csv", make_long_rows())
    (chunk,) = iter_queries(path, data.schema, keep=["checklist"])
    np.testing.assert_array_equal(chunk.dataset.values, data.train.values)
    assert chunk.kept[0].to_pylist() == data.train.ids.tolist()


@pytest.mark.parametrize("id_name", ["id", ""])
def test_every_chunk_uses_the_same_id_column_and_ids_may_repeat(tmp_path, id_name):
    schema = load_contents(tmp_path, "a,y\n1,2\n3,5\n", "regress", target="y").schema
    ids = [f"q{i}" for i in range(ROW_COUNT)] + ["q1"]
    path = write_file(tmp_path / "new.csv", [[id_name, "a"], *([name, 1] for name in ids)])
    streamed = QueryChunk.concatenate(list(iter_queries(path, schema)))
    assert streamed.dataset.ids.tolist() == load_queries(path, schema).dataset.ids.tolist() == ids
