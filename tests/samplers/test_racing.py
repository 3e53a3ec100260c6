"""The default sampler on simulated loss functions, with the local optima of real checklists."""

import math
import zlib
from collections import Counter

import pytest

from hpo.samplers.search_space import hash_params
from tests.samplers.factories import make_sampler

SPACE = {
    "transform": ["none", "log", "sqrt", "binary", "minmax"],
    "metric": ["manhattan", "euclidean", "cosine", "bray_curtis"],
    "soft_zero": {"low": 0.0, "high": 1.0},
    "kernel": ["uniform", "exponential", "triangular", "inverse"],
    "sigma_scale": {"low": 0.01, "high": 3.0, "log": True},
    "radius_scale": {"low": 0.1, "high": 10.0, "log": True},
    "power": {"low": 0.5, "high": 16.0, "log": True},
    "vote": ["transformed", "count", "presence"],
    "k": {"low": 3, "high": 200, "log": True},
}
BASELINE = {
    "transform": "log",
    "metric": "manhattan",
    "soft_zero": 0.25,
    "kernel": "exponential",
    "sigma_scale": 0.3,
    "vote": "transformed",
    "k": 71,
}


def get_region(point):
    return point["transform"], point["metric"]


def make_deceptive_loss(best_region):
    """Return a loss of about 1.03 in all of binary cosine, and 1 in a narrow basin elsewhere."""

    def compute_loss(point):
        distance = math.log(point["sigma_scale"] / 0.08) ** 2 if "sigma_scale" in point else 4
        distance += 8 * (point["soft_zero"] - 0.3) ** 2
        distance += math.log(point["k"] / 30) ** 2 / 3
        distance += 2 * (point["vote"] != "transformed")
        noise = zlib.crc32(repr(point).encode()) / 2**32 / 1000
        if get_region(point) == ("binary", "cosine"):
            return 1.03 + 0.001 * distance + noise
        return 1 + 0.2 * math.tanh(distance / 8) + 0.06 * (get_region(point) != best_region) + noise

    return compute_loss


def run_search(
    space, compute_loss, seed, trial_count, worker_count=1, initial_points=(), screen=None
):
    """Return the points tried. A worker observes another's batch only in the following round."""
    samplers = [make_sampler(space, index, seed=seed) for index in range(worker_count)]
    for sampler in samplers:
        sampler.screen = screen
    points = list(initial_points)
    point_workers = [None] * len(points)
    observed_count = 0
    while len(points) < trial_count:
        round_start = len(points)
        for worker_index, sampler in enumerate(samplers):
            for index in range(observed_count, round_start):
                if point_workers[index] != worker_index:
                    sampler.observe_trial(points[index], compute_loss(points[index]))
            for point in sampler.suggest_points(trial_count - round_start):
                sampler.observe_trial(point, compute_loss(point))
                points.append(point)
                point_workers.append(worker_index)
        observed_count = round_start
    return points[:trial_count]


@pytest.mark.parametrize("worker_count", [1, 2])
@pytest.mark.parametrize("best_region", [("log", "manhattan"), ("sqrt", "euclidean")])
def test_narrow_basin_is_found_despite_a_wide_plateau(best_region, worker_count):
    compute_loss = make_deceptive_loss(best_region)
    for seed in range(5):
        points = run_search(SPACE, compute_loss, seed, 500, worker_count, [BASELINE])
        assert min(map(compute_loss, points)) < 1.005


def test_kernel_that_is_best_at_only_one_width_is_found():
    """The inverse kernel is nearly as good at any power, as it is on real checklists."""

    def compute_loss(point):
        distance = (point["soft_zero"] - 0.6) ** 2 + math.log(point["k"] / 30) ** 2 / 10
        if point["kernel"] == "exponential":
            return 1 + distance + 0.2 * math.tanh(math.log(point["sigma_scale"] / 0.05) ** 2)
        return 1 + distance + (0.015 if point["kernel"] == "inverse" else 0.1)

    space = SPACE | {"transform": "log", "metric": "manhattan", "vote": "transformed"}
    for seed in range(20):
        points = run_search(space, compute_loss, seed, 150, initial_points=[BASELINE])
        assert min(map(compute_loss, points)) < 1.01


def test_every_region_is_probed_and_few_get_many_neighbor_searches():
    compute_loss = make_deceptive_loss(("log", "manhattan"))
    points = run_search(SPACE, compute_loss, 0, 500, initial_points=[BASELINE])
    trial_counts = Counter(map(get_region, points))
    assert len(trial_counts) == 20
    assert min(trial_counts.values()) >= 5
    searches = {(get_region(point), point["soft_zero"], point["k"]) for point in points}
    search_counts = Counter(region for region, *_ in searches)
    assert sum(count > 5 for count in search_counts.values()) <= len(trial_counts) / 3
    assert len(set(map(hash_params, points))) == len(points)


@pytest.mark.parametrize("seed", range(3))
def test_warmup_is_in_the_first_starting_region_until_that_has_a_result(seed):
    plain = BASELINE | {"transform": "none", "metric": "euclidean"}
    sampler = make_sampler(SPACE, 1, seed=seed)
    sampler.starting_values = [BASELINE, plain]
    sampler.observe_trial(plain, 1.0)
    assert set(map(get_region, sampler.suggest_points())) == {get_region(BASELINE)}
    sampler.observe_trial(BASELINE, 2.0)
    assert set(map(get_region, sampler.suggest_points())) == {get_region(plain)}


def test_last_trials_go_to_the_leading_region():
    compute_loss = make_deceptive_loss(("log", "manhattan"))
    points = run_search(SPACE, compute_loss, 0, 500, initial_points=[BASELINE])
    assert set(map(get_region, points[400:])) == {("log", "manhattan")}
    assert len(set(map(get_region, points[150:300]))) > 1


def test_late_worker_does_not_probe_poor_regions_again():
    compute_loss = make_deceptive_loss(("log", "manhattan"))
    earlier = run_search(SPACE, compute_loss, 0, 300, initial_points=[BASELINE])
    later = run_search(SPACE, compute_loss, 1, 330, initial_points=earlier)[300:]
    assert len(set(map(get_region, later))) <= 6


def test_stagnant_leader_loses_trials_to_an_improving_region():
    """The leader's loss is constant. The other region needs many trials to get below it."""

    def compute_loss(point):
        if point["transform"] == "log":
            return 0.001
        distance = math.log(point["sigma_scale"] / 2) ** 2 + math.log(point["k"] / 150) ** 2
        return distance + (point["soft_zero"] - 0.9) ** 2

    pinned = {"transform": ["log", "sqrt"], "metric": "manhattan", "kernel": "exponential"}
    space = {name: SPACE[name] for name in BASELINE} | pinned | {"vote": "transformed"}
    points = run_search(space, compute_loss, 0, 200, initial_points=[BASELINE])
    assert sum(point["transform"] == "sqrt" for point in points) > 90


@pytest.mark.parametrize("loss", [1.0, math.inf])
def test_constant_loss_still_gets_distinct_points(loss):
    points = run_search(SPACE, lambda _: loss, 0, 200)
    assert len(set(map(hash_params, points))) == 200


class ExactScreen:
    """Screens by the true loss, and records each selection."""

    def __init__(self, compute_loss):
        self.compute_loss = compute_loss
        self.selected = []

    def count_candidates(self, point):
        return 4

    def select_best(self, points):
        assert len(points) == 4
        self.selected.append(min(points, key=self.compute_loss))
        return self.selected[-1]

    def is_clearly_worse(self, points, reference):
        return False


class RejectingScreen:
    """Rejects a probe whose true losses all exceed the reference's by over 2%."""

    def __init__(self, compute_loss):
        self.compute_loss = compute_loss

    def count_candidates(self, point):
        return 1

    def is_clearly_worse(self, points, reference):
        return min(map(self.compute_loss, points)) > 1.02 * self.compute_loss(reference)


@pytest.mark.parametrize("worker_count", [1, 2])
def test_rejected_regions_wait_for_a_long_study_and_every_value_is_tried(worker_count):
    compute_loss = make_deceptive_loss(("sqrt", "euclidean"))
    screen = RejectingScreen(compute_loss)
    points = run_search(SPACE, compute_loss, 0, 1300, worker_count, [BASELINE], screen)
    early_regions = set(map(get_region, points[:1000]))
    assert len(early_regions) <= 15
    assert {value for region in early_regions for value in region} == {
        *SPACE["transform"],
        *SPACE["metric"],
    }
    assert min(map(compute_loss, points[:1000])) < 1.005
    assert len(set(map(get_region, points))) == 20


def test_a_screen_selects_each_trial_and_lowers_the_loss_of_a_short_search():
    space = {name: {"low": 0.0, "high": 1.0} for name in ("soft_zero", "idf", "asymmetry")}

    def compute_loss(point):
        return sum((value - 0.15) ** 2 for value in point.values())

    def run_search(seed, screen):
        sampler, points = make_sampler(space, seed=seed), []
        sampler.screen = screen
        while len(points) < 10:
            for point in sampler.suggest_points():
                sampler.observe_trial(point, compute_loss(point))
                points.append(point)
        assert screen is None or points == screen.selected
        return min(map(compute_loss, points))

    screened_loss = sum(run_search(seed, ExactScreen(compute_loss)) for seed in range(8))
    assert screened_loss < sum(run_search(seed, None) for seed in range(8))
