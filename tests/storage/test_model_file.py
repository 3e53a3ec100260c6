"""A model file is read intact or rejected, and never takes more memory than its size."""

import io
import pickle
import tracemalloc
import zipfile

import numpy as np
import pytest

from hpo.errors import HpoError
from hpo.storage import model_file
from hpo.storage.model_file import read_model_file, write_model_file

PARTS = {
    "train": {"ids": np.array(["Nēnē", "b"]), "values": np.eye(2)},
    "more": {"a/b": np.array(3)},
}


@pytest.fixture
def path(tmp_path):
    write_model_file(tmp_path / "m.hpo", {"task": "regress"}, PARTS)
    return tmp_path / "m.hpo"


def test_truncation_or_a_flipped_bit_never_gives_other_content(path):
    original, rng = path.read_bytes(), np.random.default_rng(0)
    changed = [
        original[:i] + bytes([original[i] ^ 1 << rng.integers(8)]) + original[i + 1 :]
        for i in range(len(original))
    ]
    rejected_count = 0
    for content in (*changed, *(original[:i] for i in range(0, len(original), 9))):
        path.write_bytes(content)
        try:
            np.testing.assert_equal(read_model_file(path), ({"task": "regress"}, PARTS))
        except HpoError as error:
            rejected_count += "is damaged" in str(error)
    assert rejected_count > 0.7 * len(original)


def make_npy_header(shape, descr):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"descr": descr, "fortran_order": False, "shape": shape}
    )
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "compression"),
    [
        (lambda: make_npy_header((10**9,), "<f8"), zipfile.ZIP_STORED),
        (lambda: make_npy_header((10**7,), "|u1") + bytes(10**7), zipfile.ZIP_DEFLATED),
        (lambda: make_npy_header((1,), "|O") + pickle.dumps(np.array([print])), zipfile.ZIP_STORED),
    ],
)
def test_oversized_compressed_and_pickled_arrays_are_rejected(path, content, compression):
    with zipfile.ZipFile(path, "a", compression) as archive:
        archive.writestr("train/extra.npy", content())
    tracemalloc.start()
    with pytest.raises(HpoError, match="is damaged"):
        read_model_file(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**6


def test_a_later_format_asks_for_an_upgrade(path, monkeypatch):
    monkeypatch.setattr(model_file, "FORMAT_VERSION", 1)
    with pytest.raises(HpoError, match=r"format 2.*Upgrade"):
        read_model_file(path)
