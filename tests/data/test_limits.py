"""Small files that would expand to gigabytes, read in a process with a memory limit."""

import gzip
import os
import subprocess
import sys
import zipfile
from itertools import islice

import pytest

from hpo.errors import HpoError
from hpo.io import limits
from hpo.io.cells import TransposedColumns, from_strings
from tests.data.file_formats import load_contents, write_file

_SCRIPT = """
import resource, sys
from hpo.data.propose import propose_settings
from hpo.errors import HpoError
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
for name in sys.argv[1:]:
    try:
        propose_settings(name, None, "y")
    except HpoError as error:
        print(error)
"""


def test_oversized_lines_cells_and_labels_are_rejected_under_a_memory_limit(tmp_path):
    rows = "a,y\n" + "1,p\n2,q\n" * 20_000
    files = {
        "unpacks to more than": gzip.compress(b"1," * 5_000_000) * 400,
        "line of more than": gzip.compress(b"1," * 5_000_000) * 2,
        "cell of more than": rows + "3," + "r" * 200_000 + "\n",
        "label has 30,000 characters": rows + "3," + "r" * 30_000 + "\n",
        "rows far shorter": ",".join(f"c{j}" for j in range(2999)) + ",y\n" + "1\n" * 200_000,
    }
    paths = [write_file(tmp_path / f"{i}.csv", content) for i, content in enumerate(files.values())]
    command, one_thread = [sys.executable, "-c", _SCRIPT, *paths], {"OMP_NUM_THREADS": "1"}
    output = subprocess.check_output(command, text=True, env=os.environ | one_thread)
    pairs = zip(files, output.splitlines(), strict=True)
    assert [message for message, line in pairs if message not in line] == []


def test_the_decompressed_size_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DECOMPRESSED_BYTES", 10_000)
    content = "user,item\n" + "1,1\n" * 100_000
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", content)
    for compressed in (gzip.compress(content.encode()), (tmp_path / "a.zip").read_bytes()):
        with pytest.raises(HpoError, match="unpacks to more than"):
            load_contents(tmp_path, compressed)
    assert load_contents(tmp_path, content).train.values.tolist() == [[100_000]]


def test_a_long_file_with_two_columns_transposes():
    lines = [from_strings([f"{prefix}{row}" for row in range(300)]) for prefix in "ab"]
    rows = list(islice(TransposedColumns(lines, 300), 301))
    assert len(rows) == 300
    assert rows[-1].to_pylist() == ["a299", "b299"]
