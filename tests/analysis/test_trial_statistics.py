"""Parameter importances and binned trials, for score functions with a known result."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from hpo.analysis.parameter_importance import compute_parameter_importances
from hpo.analysis.trial_table import UNUSED, TrialTable
from hpo.config.space import Choices, Range


def make_table(points, compute_score, maximize=False, **space):
    trials = [
        SimpleNamespace(number=number, value=compute_score(**point), params=point)
        for number, point in enumerate(points)
    ]
    definition = SimpleNamespace(dimensions=space, score="score", maximize=maximize)
    return TrialTable.from_trials(trials, definition)


def make_grid_table(compute_score, **space):
    grid = itertools.product(*(dimension.values for dimension in space.values()))
    points = [dict(zip(space, values, strict=True)) for values in grid]
    return make_table(points, compute_score, **space)


@pytest.mark.parametrize("seed", range(3))
def test_importances_on_a_full_grid_equal_the_shapley_effects(seed):
    rng = np.random.default_rng(seed)
    scores = 3 * rng.normal(size=(3, 1)) + rng.normal(size=(1, 12)) + rng.normal(size=(3, 12))
    space = {"a": Choices(("x", "y", "z")), "pinned": Choices((1,)), "b": Range(0, 11, 1)}
    table = make_grid_table(lambda a, pinned, b: scores["xyz".index(a), b], **space)
    importances = compute_parameter_importances(table)
    main_effects = np.array([scores.mean(axis=1).var(), scores.mean(axis=0).var()]) / scores.var()
    expected_a, expected_b = main_effects + (1 - main_effects.sum()) / 2
    assert importances == pytest.approx({"a": expected_a, "b": expected_b}, abs=0.015)
    assert list(importances.values()) == sorted(importances.values(), reverse=True)


def test_importances_are_unbiased_by_concentrated_trials_and_conditional_parameters():
    """As with a sampler, 90% of trials have the good choice. `width` needs `shape = "bell"`."""
    rng, points = np.random.default_rng(0), []
    for _ in range(400):
        point = {"choice": "good" if rng.random() < 0.9 else "poor", "noise": rng.random()}
        point["shape"] = str(rng.choice(["bell", "flat"]))
        if point["shape"] == "bell":
            point["width"] = rng.random()
        points.append(point)
    space = {
        "choice": Choices(("good", "poor")),
        "shape": Choices(("bell", "flat")),
        "width": Range(0.0, 1.0),
        "noise": Range(0.0, 1.0),
    }

    def compute_score(choice, shape, noise, width=0.5):
        return (choice == "poor") + 2 * width

    # `choice` has variance 1/4 and `width` 1/6, half of which is an interaction with `shape`.
    expected = {"choice": 0.6, "width": 0.3, "shape": 0.1, "noise": 0}
    importances = compute_parameter_importances(make_table(points, compute_score, **space))
    assert importances == pytest.approx(expected, abs=0.04)


def test_tied_or_too_few_trials_give_no_importances():
    tied_table = make_grid_table(lambda a: 1.0, a=Range(0, 20, 1))
    small_table = make_table([{"a": 0.1}, {"a": 0.7}], lambda a: a, a=Range(0.0, 1.0))
    assert compute_parameter_importances(tied_table) == {}
    assert compute_parameter_importances(small_table) == {}


@pytest.mark.parametrize("maximize", [False, True])
def test_each_bin_holds_its_best_trial(maximize):
    rng = np.random.default_rng(0)
    points = [{"a": [20, 3, "all"][i % 3], "b": 10 ** rng.uniform(-3, 0)} for i in range(60)]
    space = {"a": Choices((20, "all", 3)), "b": Range(0.001, 1.0, log=True)}
    table = make_table(points, lambda a, b: rng.random(), maximize, **space)
    (a_ranges, b_ranges), best_rows = table.find_best_per_bin(["a", "b"], 10)
    assert [first for first, _ in a_ranges] == [3, 20, "all"]
    for a_bin, (a, _) in enumerate(a_ranges):
        for b_bin, (low, high) in enumerate(b_ranges):
            rows = [
                row
                for row, point in enumerate(points)
                if point["a"] == a and low <= point["b"] <= high
            ]
            expected_row = min(rows, key=table.losses.__getitem__, default=UNUSED)
            assert best_rows[a_bin, b_bin] == expected_row
