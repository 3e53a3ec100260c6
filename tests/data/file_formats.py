"""One small data set, and the layouts and file formats that it can be written in."""

import csv
import io
import tarfile
import zipfile
from compression import bz2, gzip, lzma, zstd

import numpy as np
import openpyxl
import pandas as pd

from hpo.config.data import DataSettings
from hpo.data.load import load_data

SPECIES = ("Apapane", "Common Myna", "Rüppell's Warbler", "Zebra Dove")
IDS = ["c1", "c2", "c3", "c4", "c5"]
COUNTS = np.array([[0, 4, 0, 1], [2, 0, 0, 1200], [1, 1, 3, 0], [0, 0, 0, 7], [5, 0, 2, 0]])


def make_species_rows(counts=COUNTS, ids=IDS, species=SPECIES):
    return [
        ["", *ids],
        *([name, *row] for name, row in zip(species, counts.T.tolist(), strict=True)),
    ]


def make_species_columns(counts=COUNTS, ids=IDS, species=SPECIES):
    return [
        ["", *species],
        *([row_id, *row] for row_id, row in zip(ids, counts.tolist(), strict=True)),
    ]


def make_long_rows(counts=COUNTS, ids=IDS, species=SPECIES):
    records = [[ids[i], species[j], int(counts[i, j])] for i, j in np.argwhere(counts)]
    return [["checklist", "species", "count"], *records]


LAYOUTS = {
    "species-rows": make_species_rows,
    "species-columns": make_species_columns,
    "long": make_long_rows,
}


def format_csv(rows, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return buffer.getvalue()


def _format_numbers(rows, format_number):
    return [
        [format_number(cell) if isinstance(cell, int) else cell for cell in row] for row in rows
    ]


def _add_row_names(rows):
    """Prepend R's row names, unless the first column is unnamed and so already holds them."""
    return rows if not rows[0][0] else [[str(i or ""), *row] for i, row in enumerate(rows)]


def _format_r_table(rows, delimiter):
    header, *body = _add_row_names(rows)
    return format_csv(
        [header[1:], *body], delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC
    ).encode()


def _make_xlsx(rows):
    workbook, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in [["Spring survey"], [], *([None, *row] for row in rows)]:
        workbook.active.append(row)
    workbook.create_sheet("Notes").append(["Counted at dawn"])
    workbook.save(buffer)
    return buffer.getvalue()


def _make_parquet(rows):
    frame = pd.DataFrame(rows[1:], columns=rows[0])
    return (frame if rows[0][0] else frame.set_index("").rename_axis(None)).to_parquet()


def make_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


def _make_tar(rows):
    content, member, buffer = format_csv(rows).encode(), tarfile.TarInfo("data/a.csv"), io.BytesIO()
    member.size = len(content)
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(member, io.BytesIO(content))
    return gzip.compress(buffer.getvalue(), mtime=0)


FORMATS = {
    "csv": lambda rows: format_csv(rows).encode(),
    "tsv": lambda rows: format_csv(rows, delimiter="\t").encode(),
    "gzip": lambda rows: gzip.compress(format_csv(rows).encode()),
    "bzip2": lambda rows: bz2.compress(format_csv(rows).encode(), compresslevel=1),
    "xz": lambda rows: lzma.compress(format_csv(rows).encode(), preset=0),
    "zstd": lambda rows: zstd.compress(format_csv(rows).encode()),
    "write.csv": lambda rows: format_csv(
        _add_row_names(rows), quoting=csv.QUOTE_NONNUMERIC
    ).encode(),
    "write.table": lambda rows: _format_r_table(rows, " "),
    "write.table with commas": lambda rows: _format_r_table(rows, ","),
    "floats": lambda rows: format_csv(_format_numbers(rows, float)).encode(),
    "decimal commas": lambda rows: format_csv(
        _format_numbers(rows, "{},0".format), delimiter=";"
    ).encode(),
    "byte-order mark": lambda rows: format_csv(rows, lineterminator="\r\n").encode("utf-8-sig"),
    "windows": lambda rows: format_csv(rows, lineterminator="\r\n").encode(),
    "utf-16": lambda rows: format_csv(rows, delimiter="\t").encode("utf-16"),
    "carriage returns": lambda rows: format_csv(rows, lineterminator="\r").encode(),
    "title": lambda rows: ("Survey, spring\nExported:,2024-03-01\n\n" + format_csv(rows)).encode(),
    "empty rows": lambda rows: format_csv(
        [*rows[:2], [], [""] * len(rows[0]), *rows[2:], []]
    ).encode(),
    "trailing delimiter": lambda rows: format_csv([[*row, ""] for row in rows]).encode(),
    "padded": lambda rows: format_csv(rows).replace(",", " , ").encode(),
    "zip": lambda rows: make_zip(
        {"a.csv": format_csv(rows), "README": "Hello", "__MACOSX/._a.csv": ""}
    ),
    "tar.gz": _make_tar,
    "xlsx": _make_xlsx,
    "parquet": _make_parquet,
}


def write_file(path, content):
    if not isinstance(content, str | bytes):
        content = format_csv(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def load_contents(directory, train, task="recommend", **settings):
    """Load a study whose files are given by their content."""
    for key in ("test", "groups", "submission_ids", "sample_submission"):
        if key in settings:
            settings[key] = write_file(directory / f"{key}.csv", settings[key])
    return load_data(
        DataSettings(train=write_file(directory / "train.csv", train), **settings), task
    )


def assert_matches_example(rows):
    assert rows.ids.tolist() == IDS
    assert rows.columns == SPECIES
    assert rows.values.dtype == np.float32
    assert rows.values.flags.c_contiguous
    np.testing.assert_array_equal(rows.values, COUNTS)


def join_notes(notes):
    return "\n".join(notes)
