"""The shell commands of docs/tutorial.md, run in order in one shell."""

import os
import re
import subprocess
import sysconfig

import pandas as pd
import pytest

from tests.test_project import read_code_blocks

PAGE = "docs/tutorial.md"


def parse_test_mae(output):
    """Return the MAE that `hpo score` printed in `output`."""
    (value,) = re.findall(r"^mae (\S+)$", output, re.MULTILINE)
    return float(value)


@pytest.mark.slow
def test_tutorial_commands_reproduce_the_documented_result(project):
    script = "".join(read_code_blocks(PAGE, "sh"))
    search_path = os.pathsep.join([sysconfig.get_path("scripts"), project.env["PATH"]])
    result = subprocess.run(
        ["bash", "-e", "-c", script],
        cwd=project.directory,
        env=project.env | {"PATH": search_path},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert result.returncode == 0, result.stderr

    output_directory = project.directory / "houses"
    assert "Map of the residuals" in (output_directory / "report.html").read_text()
    predictions = pd.read_csv(output_directory / "prices.csv")
    assert list(predictions.columns) == ["Id", "Expected", "low", "high"]
    assert len(predictions) == 1000
    expected_mae = parse_test_mae("".join(read_code_blocks(PAGE, "text")))
    assert parse_test_mae(result.stdout) == pytest.approx(expected_mae, rel=0.05)
