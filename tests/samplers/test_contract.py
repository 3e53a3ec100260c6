"""The contract of every sampler: the built-in ones, Optuna's, and a third party's."""

import os
import shutil
import signal

import pytest

import hpo
from hpo.config.user_code import allow_reference
from hpo.samplers.registry import OPTUNA_SAMPLERS, SAMPLERS
from hpo.samplers.search_space import hash_params
from tests.samplers import third_party
from tests.samplers.factories import SPACE, compute_loss, make_sampler, run_search
from tests.service.harness import ServiceFixture, assert_study_consistent
from tests.support import wait_until

THIRD_PARTY = "tests.samplers.third_party:make_sampler"
SAMPLER_NAMES = [*SAMPLERS, *OPTUNA_SAMPLERS, THIRD_PARTY]
ADAPTIVE_NAMES = [name for name in SAMPLER_NAMES if name not in ("random", "qmc", "grid")]


@pytest.fixture(autouse=True)
def _allow_third_party():
    allow_reference(THIRD_PARTY)


@pytest.mark.parametrize("sampler_name", SAMPLER_NAMES)
def test_seed_is_reproducible_workers_differ_and_conditions_hold(sampler_name):
    first, repeated, other = (run_search(sampler_name, 1, index, 30) for index in (0, 0, 1))
    assert first == repeated
    assert not set(map(hash_params, first)) & set(map(hash_params, other))
    search_space = make_sampler(SPACE, sampler="random").search_space
    for point in first:
        assert hash_params(search_space.match_point(point)) == hash_params(point)
        assert ("sigma" in point) == (point["kernel"] == "exponential")
        assert ("power" in point) == (point["kernel"] == "inverse")


@pytest.mark.parametrize("sampler_name", ADAPTIVE_NAMES)
def test_sampler_learns_from_other_workers_trials(sampler_name):
    history = run_search("random", seed=0, trial_count=160)

    def count_suggestions(best_transform):
        """Count suggestions of "log", after trials in which `best_transform` won."""
        sampler, count = make_sampler(SPACE, 1, sampler=sampler_name), 0

        def observe_point(point):
            loss = compute_loss(point | {"transform": "log"}) + 9 * (
                point["transform"] != best_transform
            )
            sampler.observe_trial(point, loss)

        for point in history:
            observe_point(point)
        for _ in range(20):  # its own points are not scored, so it learns only from the history
            count += sampler.suggest_points()[0]["transform"] == "log"
        return count

    assert count_suggestions("log") >= 10 >= count_suggestions("sqrt") + 3


@pytest.mark.parametrize("sampler_name", SAMPLER_NAMES)
def test_sampler_continues_after_failed_trials(sampler_name):
    sampler, hashes = make_sampler(SPACE, sampler=sampler_name), set()
    while len(hashes) < 45:
        for point in sampler.suggest_points():
            has_failed = len(hashes) < 20 or point["kernel"] == "uniform"
            sampler.observe_trial(point, float("inf") if has_failed else compute_loss(point))
            hashes.add(hash_params(point))
            assert sampler.search_space.match_point(point) == point


@pytest.mark.slow
@pytest.mark.parametrize("sampler_name", SAMPLER_NAMES)
def test_total_is_exact_when_a_worker_is_killed_on_postgres(tmp_path, postgres, sampler_name):
    harness = ServiceFixture(tmp_path, postgres.create_database())
    try:
        shutil.copy(third_party.__file__, tmp_path)
        sampler_name = sampler_name.removeprefix("tests.samplers.")
        space = {
            "transform": "log",
            "metric": "manhattan",
            "k": 9,
            "kernel": ["uniform", "inverse"],
        }
        space |= {"soft_zero": {"low": 0.0, "high": 1.0, "step": 0.01}, "power": [1, 2]}
        harness.write_study_file(search={"trials": 70, "sampler": sampler_name}, space=space)
        harness.block_workers(after=12)
        launcher = harness.start_command("run", "study.toml", "--workers", 2)
        killed_pid, _ = harness.wait_for_blocked_workers(2)
        os.kill(killed_pid, signal.SIGKILL)
        wait_until(lambda: killed_pid not in harness.wait_for_blocked_workers(2))
        harness.unblock_workers()
        harness.wait_for_exit(launcher)

        study = hpo.load_study("birds", storage=harness.storage)
        assert_study_consistent(study, 70)
        assert len({pid for pid, _ in harness.read_scored_models()}) == 3
        for trial in study.to_optuna().trials:
            assert ("power" in trial.params) == (trial.params["kernel"] == "inverse")
            assert trial.system_attrs.keys() <= {"hpo:signature", "fixed_params"}
    finally:
        harness.close()
