"""Workers start without a warning about threads, and a SQL_ASCII database takes any name."""

import sys

import numpy as np
import pandas as pd
import psycopg
import pytest

import hpo

SCRIPT = """
import sys
{first_import}
import hpo
from hpo.workers.process_launcher import can_fork

study = hpo.open_study_file("study.toml")
print(can_fork(study.stored))
if "run" in sys.argv:
    study.run(workers=2)
"""


@pytest.mark.parametrize(
    ("first_import", "arguments", "expected"),
    [("", ["run"], "True"), ("import pyarrow", [], "False")],
)
def test_workers_are_forked_only_without_native_threads(project, first_import, arguments, expected):
    rows = "".join(f"{row % 7},{row * 0.37 % 1}\n" for row in range(40))
    (project.directory / "train.csv").write_text(f"x,y\n{rows}")
    data, search = {"train": "train.csv", "target": "y"}, {"sampler": "grid"}
    project.write_study_file(task="regress", data=data, search=search, space={"k": [2, 3]})
    project.env.pop("JE_ARROW_MALLOC_CONF")  # which this process's import of hpo has set
    script = SCRIPT.format(first_import=first_import)
    project.command = [sys.executable, "-W", "always::DeprecationWarning", "-c", script]
    result = project.run(*arguments)
    assert result.stdout.strip() == expected
    assert "multi-threaded" not in result.stderr


def test_a_sql_ascii_database_stores_names_beyond_ascii(postgres, tmp_path):
    with psycopg.connect(postgres.get_url("postgres"), autocommit=True) as connection:
        connection.execute(
            "CREATE DATABASE legacy ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0"
        )
    table = pd.DataFrame(np.random.default_rng(0).random((40, 3)), columns=["größe", "温度", "€"])
    locations = {"storage": postgres.get_url("legacy"), "cache": tmp_path}
    hpo.create_study(
        table, target="€", name="höhe", search={"sampler": "grid"}, space={"k": 3}, **locations
    ).run(workers=1)
    study = hpo.load_study("höhe", **locations)
    assert study.definition.target_name == "€" and study.data.train.columns == ("größe", "温度")
    assert len(study.trials()) == 1
