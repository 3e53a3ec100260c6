"""A sampler that knows only Optuna's public interface, as one from OptunaHub would."""

import numpy as np
from optuna.distributions import CategoricalDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.trial import TrialState


class HillClimbingSampler(BaseSampler):
    """Keeps each of the best trial's choices with probability 1/2, and samples all else."""

    def __init__(self, seed):
        self._rng = np.random.default_rng(seed)
        self._random_sampler = RandomSampler(seed)

    def infer_relative_search_space(self, study, trial):
        return {}

    def sample_relative(self, study, trial, search_space):
        return {}

    def sample_independent(self, study, trial, param_name, param_distribution):
        has_trials = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        best_params = study.best_params if has_trials else {}
        is_choice = isinstance(param_distribution, CategoricalDistribution)
        if is_choice and param_name in best_params and self._rng.random() < 0.5:
            return best_params[param_name]
        return self._random_sampler.sample_independent(study, trial, param_name, param_distribution)


def make_sampler(seed):
    return HillClimbingSampler(seed)
