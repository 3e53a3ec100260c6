"""Paired differences between two studies, and between the best trial and its baselines."""

import numpy as np
import pytest

import hpo
from hpo.cli.best import print_summary

pytestmark = pytest.mark.in_process
RNG = np.random.default_rng(0)
X = RNG.random((600, 2))
Y = 5 * X.sum(axis=1) + RNG.normal(size=600)


def run_pinned_study(create_study, name, k, y=Y, **validation):
    space = {"transform": "none", "metric": "euclidean", "kernel": "uniform", "k": k}
    options = {"validation": {"audit": 0.4} | validation, "space": space}
    return create_study(X, target=y, task="regress", name=name, **options).run(workers=1)


def test_pairing_detects_a_difference_although_the_intervals_overlap(create_study):
    large_k = run_pinned_study(create_study, "large", 15)
    small_k = run_pinned_study(create_study, "small", 2)
    first, second = hpo.compare(large_k, small_k).estimates
    difference = second.difference
    assert (first.model, second.model) == ("large", "small")
    assert first.value == large_k.summary().estimates[0].value
    assert second.value == small_k.summary().estimates[0].value
    assert second.low < first.high
    assert difference.percent == pytest.approx(100 * (first.value / second.value - 1))
    assert difference.percent_low < difference.percent < difference.percent_high < 0
    assert (difference.lead, difference.significant) == ("ahead", True)
    tie = hpo.compare(large_k, large_k).estimates[1].difference
    assert (tie.low, tie.high, tie.lead, tie.significant) == (0, 0, "level", False)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"y": Y + 1}, "data differs"), ({"seed": 1}, "other queries"), ({"score": "rmse"}, "rmse")],
)
def test_incompatible_studies_are_rejected(create_study, changes, message):
    first = run_pinned_study(create_study, "a", 5)
    second = run_pinned_study(create_study, "b", 5, **changes)
    with pytest.raises(hpo.HpoError, match=message):
        hpo.compare(first, second)


def test_the_summary_reports_when_a_baseline_wins(create_study, capsys):
    print_summary(run_pinned_study(create_study, "poor", 1).summary(), json=False)
    output = capsys.readouterr().out
    assert "the plain kNN beats the best trial, by more than the noise" in output
    assert "the mean beats" not in output


def test_the_compare_command(project):
    project.simulate_checklists(train=300)
    storage = project.storage.replace("storage/", "")
    for name, k in (("a", 30), ("b", 2)):
        space = {"transform": "log", "metric": "cosine", "k": k}
        file = project.directory / project.write_study_file(name=name, space=space)
        hpo.open_study_file(file, storage=storage, cache=project.directory).run(3, workers=1)
    project.env["HPO_STORAGE"] = storage
    assert "), better" in project.run("compare", "a", "b").stdout
    assert project.run("--version").stdout == f"knn-hpo {hpo.__version__}\n"
