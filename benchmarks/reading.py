"""How long files take to read beside pandas, and how much memory large ones need."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from benchmarks.measurement import (
    assert_close,
    format_comparison,
    make_temporary_directory,
    run_command,
    time_fastest,
)
from hpo.config.data import DataSettings
from hpo.data.load import load_data

EBIRD_SPECIES = 500
EBIRD_COLUMNS = 50
EBIRD_HEADER = [
    "CATEGORY",
    "COMMON NAME",
    "SCIENTIFIC NAME",
    "OBSERVATION COUNT",
    "SAMPLING EVENT IDENTIFIER",
    "GROUP IDENTIFIER",
    "ALL SPECIES REPORTED",
    "APPROVED",
]
RECORDS_PER_CHECKLIST = 15
_READ = """
from hpo.config.data import DataSettings
from hpo.data.load import load_data
load_data(DataSettings(train={path!r}, target={target!r}), {task!r})
"""


def _make_read_command(path: Path, target: str | None = None) -> list[str]:
    task = "regress" if target else "recommend"
    return [sys.executable, "-c", _READ.format(path=str(path), target=target, task=task)]


def measure_csv(data: Path) -> Iterator[list[str]]:
    path = data / "training_set.csv"
    yield from _compare_with_pandas("the training set", path, None, 1, index_col=0)
    with make_temporary_directory() as directory:
        pd.read_csv(path, index_col=0).T.to_csv(transposed := directory / "turned.csv")
        yield from _compare_with_pandas(
            "it with species as columns", transposed, None, 0.67, index_col=0
        )
        values = np.random.default_rng(0).normal(50, 20, (300_000, 10)).round(2)
        csv_options: dict[str, Any] = {"sep": ";", "decimal": ","}
        table = pd.DataFrame(values, columns=list("abcdefghiy"))
        table.to_csv(tall := directory / "tall.csv", index=False, **csv_options)
        yield from _compare_with_pandas(
            "300,000 × 10 with decimal commas", tall, "y", 0.67, **csv_options
        )


def _compare_with_pandas(
    description: str, path: Path, target: str | None, target_ratio: float, **options: Any
) -> Iterator[list[str]]:
    """The call alone, and then a whole process with its imports."""
    settings = DataSettings(train=path, target=target)
    ours, result = time_fastest(lambda: load_data(settings, "regress" if target else "recommend"))
    theirs, frame = time_fastest(lambda: pd.read_csv(path, **options))
    expected = frame.drop(columns=target or []).to_numpy().sum()
    assert_close("The sum of the cells", result.train.values.sum(dtype=float), expected, 1e-3)
    yield format_comparison(f"Reading {description}", "pandas", ours, theirs, target_ratio)
    peer = [sys.executable, "-c", f"import pandas; pandas.read_csv({str(path)!r}, **{options})"]
    ours, theirs = (
        min(run_command(arguments, path.parent).seconds for _ in range(3))
        for arguments in (_make_read_command(path.resolve(), target), peer)
    )
    yield format_comparison("The same, with imports", "pandas", ours, theirs, target_ratio)


def measure_large() -> Iterator[list[str]]:
    for description, write, target in (
        ("a simulated eBird file of 1 GB", lambda path: write_ebird(path, 10**9), "under 1 GB"),
        ("20 million simulated records of 1,000,000 × 100,000", write_records, "under 8 GB"),
    ):
        with make_temporary_directory() as directory:
            write(directory / "data.txt")
            cost = run_command(_make_read_command(directory / "data.txt"), directory)
        yield [
            f"Reading {description}",
            f"{cost.megabytes:.0f} MB, in {cost.seconds:.1f} s",
            target,
        ]


def write_records(path: Path, records: int = 20_000_000) -> None:
    """Users and items in no order, with some items far more popular than others."""
    rng = np.random.default_rng(0)
    users, items = rng.integers(0, 10**6, records), (rng.random(records) ** 2 * 1e5).astype(int)
    arrow_csv.write_csv(pa.table({"user": users, "item": items}), path)


def write_ebird(path: Path, size: int) -> None:
    """Write a Basic Dataset of about `size` bytes, with each checklist's rows far apart."""
    others = [f"OTHER {j}" for j in range(EBIRD_COLUMNS - len(EBIRD_HEADER))]
    filler = "\t".join(['a 5" nest', *["filler"] * (len(others) - 1)])
    names = [f"Simulated bird {j}\tSimulata avis{j}" for j in range(EBIRD_SPECIES)]
    counts = ["X", *map(str, range(1, 9))]

    def format_line(checklist: int, species: int) -> str:
        shared = "" if checklist % 20 > 1 else f"G{checklist // 20}"
        return (
            f"species\t{names[species]}\t{counts[(checklist + species) % 9]}\tS{checklist + 10**8}"
            f"\t{shared}\t{int(checklist % 10 != 9)}\t1\t{filler}\t\n"
        )

    checklists = -(-size // (RECORDS_PER_CHECKLIST * len(format_line(2, EBIRD_SPECIES - 1))))
    rng = np.random.default_rng(0)
    with path.open("w", encoding="utf-8") as file:
        file.write("\t".join(EBIRD_HEADER + others) + "\t\n")
        for _ in range(RECORDS_PER_CHECKLIST):
            seen = rng.integers(0, EBIRD_SPECIES, checklists).tolist()
            file.writelines(map(format_line, range(checklists), seen, strict=True))
