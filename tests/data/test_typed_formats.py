"""Parquet, Feather, archives, and the formats that are only named."""

import gzip
import io
import pickle
import tarfile
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from hpo.config.data import DataSettings
from hpo.data.fingerprints import compute_fingerprint
from hpo.data.load import load_data
from hpo.errors import HpoError
from tests.data.file_formats import (
    assert_matches_example,
    format_csv,
    load_contents,
    make_long_rows,
    make_zip,
)

TARGET = [3.0, 1.0, 4.0, 1.0]


def load_column(directory, column, file_format, **settings):
    table, path = pa.table({"x": column, "y": TARGET}), directory / "train"
    if file_format == "feather":
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table, max_chunksize=3)
    else:
        parquet.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=True)
    settings = DataSettings(train=path, target="y", features=("x",), **settings)
    return load_data(settings, "regress").train


@pytest.fixture(params=["parquet", "feather"])
def file_format(request):
    return request.param


def test_decimals_are_numbers_whatever_the_decimal_setting(tmp_path, file_format):
    column = pa.array([Decimal("1.234"), None, Decimal("0.100"), Decimal("-7.000")])
    train = load_column(tmp_path, column, file_format, decimal=",")
    np.testing.assert_array_equal(train.values[:, 0], [1.234, np.nan, 0.1, -7])


def test_durations_are_days(tmp_path, file_format):
    column = pa.array([timedelta(hours=6), None, timedelta(days=2), timedelta(hours=-12)])
    train = load_column(tmp_path, column, file_format)
    np.testing.assert_array_equal(train.values[:, 0], [0.25, np.nan, 2, -0.5])


def test_binary_columns_are_text(tmp_path, file_format):
    train = load_column(tmp_path, pa.array(["Côte".encode(), b"\xff\x01"] * 2), file_format)
    assert set(train.levels["x"]) == {"Côte", "0xff01"}


def test_float32_matches_its_decimal_spelling(tmp_path, file_format):
    column = pa.array([0.1, -999.9, 2, 0.1], pa.float32())
    train = load_column(tmp_path, column, file_format, missing=(-999.9,))
    np.testing.assert_allclose(train.values[:, 0], [0.1, np.nan, 2, 0.1], rtol=1e-7)
    train = load_column(tmp_path, column, file_format, categorical=("x",), missing=())
    assert "0.1" in train.levels["x"]


def test_timestamps_do_not_overflow(tmp_path, file_format):
    years = (1600, 1970, 2024, 2500)
    train = load_column(tmp_path, pa.array([datetime(year, 1, 1) for year in years]), file_format)
    expected = [(date(year, 1, 1) - date(1970, 1, 1)).days for year in years]
    assert train.values[:, 0].tolist() == expected


def test_a_directory_of_dask_parts_keeps_its_order_and_partitions(tmp_path):
    for part in range(12):
        frame = pd.DataFrame({"x": [part, -part], "y": [1.5, part % 5]})
        directory = tmp_path / "data" / f"zone={'east' if part < 11 else 'west'}"
        directory.mkdir(parents=True, exist_ok=True)
        frame.index = pd.Index([0, 1], name="__null_dask_index__")
        frame.to_parquet(directory / f"part.{part}.parquet", index=True)
    (tmp_path / "data" / "_SUCCESS").touch()
    train = load_data(DataSettings(train=tmp_path / "data", target="y"), "regress").train
    assert (train.columns, tuple(train.levels["zone"])) == (("x", "zone"), ("east", "west"))
    assert train.values[::2, 0].tolist() == list(range(12))
    fingerprint = compute_fingerprint(tmp_path / "data")
    directory.rename(directory.with_name("zone=westward"))
    assert compute_fingerprint(tmp_path / "data") != fingerprint


def test_a_directory_of_other_files_is_rejected(tmp_path):
    (tmp_path / "a.csv").write_text("a,y\n1,2\n")
    with pytest.raises(HpoError, match="as a directory of Parquet files"):
        load_data(DataSettings(train=tmp_path, target="y"), "regress")


def test_ebirds_download_archive_is_read(tmp_path):
    content = format_csv(make_long_rows(), delimiter="\t").encode()
    extra_names = ["BCRCodes.txt", "IBACodes.txt", "USFWSCodes.txt", "Protocols.txt"]
    extra_names += ["terms_of_use.txt", "recommended_citation.txt", "Metadata_v1.15.pdf"]
    files = dict.fromkeys([*extra_names, "ebd_US-HI_smp_relJan-2025_sampling.txt"], b"a\tb\n")
    archive = make_zip(files | {"ebd_US-HI_smp_relJan-2025.txt": content})
    assert_matches_example(load_contents(tmp_path, archive).train)

    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, data in (files | {"ebd_relJan-2025.txt.gz": gzip.compress(content)}).items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    assert_matches_example(load_contents(tmp_path, buffer.getvalue()).train)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b"+1 1:0.5 3:-0.25\n-1 2:1\n", "LIBSVM"),
        (b"2 qid:1 1:0.5\n", "LIBSVM"),
        (b'{"a": 1}\n{"a": 2}\n', "JSON"),
        (b"% comment\n@RELATION seeds\n", "ARFF"),
        (b"SQLite format 3\0", "SQLite"),
        (b"\x89HDF\r\n", "HDF5"),
        (gzip.compress(b"X\n\0\0\0\3"), "R data"),
        (pickle.dumps([1]), "pickle"),
    ],
)
def test_an_unsupported_format_is_named(tmp_path, content, name):
    with pytest.raises(HpoError, match=f"train.csv is .*{name}.*not supported"):
        load_contents(tmp_path, content)
