"""The table and baskets demos. The checklists demo is in test_end_to_end.py."""

import re

import pytest


@pytest.mark.parametrize(
    ("example", "score", "baseline"), [("table", "mae", "mean"), ("baskets", "ndcg", "popularity")]
)
@pytest.mark.slow
def test_the_demo_beats_its_baseline_on_the_solution(project, example, score, baseline):
    stdout = project.run("demo", "--example", example, "--trials", 12, "--workers", 1).stdout
    baseline_score = float(re.search(rf"^  {baseline} +(\S+)", stdout, re.MULTILINE)[1])
    model_score = float(re.search(rf"^{score}\S* (\S+)", stdout, re.MULTILINE)[1])
    assert (
        model_score < baseline_score / 2
        if example == "table"
        else model_score > 1.5 * baseline_score
    )
