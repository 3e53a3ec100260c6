"""What is particular to Optuna's samplers: objects, the bounded history, and `to_optuna`."""

import threading

import optuna
import pytest
from optuna import samplers

import hpo
from hpo.config.user_code import register_object
from hpo.samplers import optuna_adapter
from hpo.samplers.registry import create_sampler, get_sampler_object_name
from hpo.samplers.search_space import SearchSpace, hash_params
from tests.samplers.factories import SPACE, compute_loss, create_regression_study, make_definition
from tests.samplers.third_party import HillClimbingSampler

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")


def search_with_object(template, trial_count, worker_index=0, maximize=False, space=SPACE):
    definition = make_definition(space, sampler=get_sampler_object_name(template))
    definition = definition.model_copy(update={"maximize": maximize})
    register_object("uid", template)
    sampler = create_sampler(definition, SearchSpace(definition), worker_index, "uid")
    points = []
    for _ in range(trial_count):
        points += sampler.suggest_points()
        sampler.observe_trial(points[-1], compute_loss(points[-1]))
    return points


@pytest.fixture
def small_history(monkeypatch):
    limits = {"MAX_HISTORY": 30, "_BEST_COUNT": 3, "_OWN_RECENT_COUNT": 12, "_OTHER_COUNT": 5}
    for name, limit in limits.items():
        monkeypatch.setattr(optuna_adapter, name, limit)


def test_tpe_object_suggests_what_stock_optuna_does():
    space = SPACE | {"transform": "log", "kernel": "uniform"}
    del space["sigma"], space["power"]

    def compute_objective(trial):
        trial.suggest_float("soft_zero", 0, 1), trial.suggest_int("k", 1, 200, log=True)
        return -compute_loss(trial.params | {"transform": "log"})

    stock = optuna.create_study(sampler=samplers.TPESampler(seed=3), direction="maximize")
    stock.optimize(compute_objective, 25)
    points = search_with_object(samplers.TPESampler(seed=3), 25, maximize=True, space=space)
    assert [(point["soft_zero"], point["k"]) for point in points] == [
        (trial.params["soft_zero"], trial.params["k"]) for trial in stock.trials
    ]


def test_history_stays_bounded_and_keeps_the_best_trial(small_history):
    sizes, best_values = [], []

    class RecordingSampler(samplers.RandomSampler):
        def before_trial(self, study, trial):
            sizes.append(len(study.trials))
            best_values.append(study.best_value if trial.number else None)

    losses = list(map(compute_loss, search_with_object(RecordingSampler(0), 90)))
    assert max(sizes) == 31
    assert best_values[1:] == [min(losses[:count]) for count in range(1, 90)]


@pytest.mark.parametrize(
    "make_sampler",
    [
        lambda: samplers.CmaEsSampler(seed=0, warn_independent_sampling=False),
        lambda: samplers.NSGAIISampler(seed=0, population_size=6, mutation_prob=0.99),
        lambda: samplers.QMCSampler(seed=0, warn_independent_sampling=False),
        lambda: samplers.TPESampler(seed=0, multivariate=True, group=True),
    ],
)
def test_stateful_sampler_continues_after_its_history_is_cut(small_history, make_sampler):
    points = search_with_object(make_sampler(), 70)
    assert len(set(map(hash_params, points))) > 65


def test_copies_of_an_object_have_distinct_reproducible_seeds():
    template = samplers.CmaEsSampler(seed=0, warn_independent_sampling=False)
    first, second, repeated = (
        [point["soft_zero"] for point in search_with_object(template, 6, index)]
        for index in (1, 2, 2)
    )
    assert second == repeated
    assert not set(first) & set(second)


def test_sampler_that_stops_its_study_still_reaches_the_total(tmp_path):
    study = create_regression_study(tmp_path, samplers.BruteForceSampler(seed=0))
    assert {trial.params["k"] for trial in study.run(33, workers=1).trials()} == set(range(1, 31))
    assert study.status().trials == 33


def test_object_reaches_spawned_workers_and_is_never_stored(tmp_path):
    class LocalSampler(samplers.NSGAIISampler):  # it holds a lock
        def sample_independent(self, study, trial, name, distribution):
            if name == "k":
                return 17
            return super().sample_independent(study, trial, name, distribution)

    # A worker replaces a duplicate with a random point. The continuous sigma prevents duplicates.
    sigma = {"low": 0.1, "high": 10.0}
    study = create_regression_study(
        tmp_path, LocalSampler(seed=0), kernel="exponential", sigma=sigma
    )
    stop_event = threading.Event()
    threading.Thread(target=stop_event.wait).start()  # with another thread, workers cannot fork
    try:
        study.run(4, workers=2)
    finally:
        stop_event.set()
    assert [trial.params["k"] for trial in study.trials()] == [17] * 4
    assert study.definition.search.sampler == "LocalSampler()"


@pytest.mark.parametrize(
    ("sampler", "class_name"),
    [
        ("racing", "RacingSampler"),
        ("tpe", "TPESampler"),
        ("cmaes", "CmaEsSampler"),
        (HillClimbingSampler(0), "HillClimbingSampler"),
    ],
)
def test_to_optuna_has_the_true_sampler_and_pickles_nothing(tmp_path, sampler, class_name):
    study = create_regression_study(tmp_path, sampler).run(3, workers=1).to_optuna()
    assert type(study.sampler).__name__ == class_name
    assert isinstance(study.sampler, getattr(samplers, class_name, samplers.BaseSampler))
    study.optimize(lambda trial: trial.suggest_int("k", 1, 30), 6)
    assert not [key for trial in study.trials for key in trial.system_attrs if "cma" in key]


@pytest.mark.parametrize(
    ("sampler", "message"),
    [
        (samplers.TPESampler, "an instance of optuna.samplers.BaseSampler"),
        ("no_such_module:make_sampler", "Cannot import the sampler no_such_module:make_sampler"),
        ("math:no_such_function", "has no function 'no_such_function'"),
        ("math:sqrt", "returned a float"),
        ("math:dist", r"The sampler failed \(TypeError"),
    ],
)
def test_invalid_sampler_is_reported(tmp_path, sampler, message):
    with pytest.raises(hpo.HpoError, match=message):
        create_regression_study(tmp_path, sampler).run(3, workers=1)
