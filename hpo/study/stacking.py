"""Train a study's ensemble, which users know as its stack, store it, and load it again."""

import logging

from joblib import cpu_count

from hpo.config.base import validate_settings
from hpo.config.study import Search
from hpo.data.dataset import Arrays
from hpo.ensemble.base import (
    CandidateTrial,
    Ensemble,
    EnsembleConfig,
    ProgressCallback,
    discard_progress,
)
from hpo.ensemble.comparison import Comparison
from hpo.ensemble.registry import load_ensemble, read_comparison, train_ensemble
from hpo.errors import HpoError
from hpo.storage.cache import CacheDirectory
from hpo.study.reader import StudyReader
from hpo.study.stack_standing import compute_stack_standing
from hpo.workers.worker import check_model_version

log = logging.getLogger(__name__)


def build_stack(
    study: StudyReader, seed: int = 0, progress: ProgressCallback | None = None
) -> Comparison:
    """Train a stack, store it in place of any earlier one, and compare it with the best trial.

    Args:
        study: A study with at least one complete trial.
        seed: The same seed gives the same stack.
        progress: Called with a stage's name, its completed steps and its total steps.
    """
    seed = validate_settings(Search, {"seed": seed}).seed
    study.migrate(to_write=True)
    check_model_version(study.stored)
    ranked_trials = get_candidate_trials(study)
    config = EnsembleConfig(
        study_name=study.name,
        catalog=study.data.catalog,
        test=study.load_test_set(),
        splits=study.data.splits,
        ranked_trials=ranked_trials,
        seed=seed,
        on_progress=progress or discard_progress,
        cached_objective=study.data.make_objective(CacheDirectory(study.cache), cpu_count()),
    )
    comparison, arrays = train_ensemble(config)
    study.stored.save_arrays("stack", arrays)
    return comparison


def get_candidate_trials(study: StudyReader) -> list[CandidateTrial]:
    """Return the study's complete trials, the best first."""
    return [CandidateTrial(trial.number, study.params(trial)) for trial in study.rank_trials()]


def load_stack_arrays(study: StudyReader) -> Arrays | None:
    """Return the arrays of the stored stack, or None unless it beats the current best trial.

    Raises:
        HpoError: If the study has no stack, or one of another version.
    """
    arrays = study.data.load_stack()
    if not arrays:
        raise HpoError(f"The study {study.name!r} has no stack. Build one with `hpo stack`.")
    comparison = read_comparison(arrays)
    if comparison is None:
        raise HpoError(
            f"The stack of {study.name!r} is from another version of hpo. "
            "Build it again with `hpo stack`."
        )
    standing = compute_stack_standing(study, comparison, study.trial())
    if standing.is_stale:
        log.warning(
            "The stack is out of date: trial %d has become the best since `hpo stack` ran, and the "
            "stack's validation %s is %s than that trial's by %.4g. Run `hpo stack` again.",
            standing.best_number,
            comparison.score,
            "better" if standing.wins else "worse",
            abs(standing.difference),
        )
    if not standing.wins:
        log.info("The stack did not win on validation, so the best trial is used.")
        return None
    return arrays


def load_stack(study: StudyReader) -> Ensemble | None:
    """Return the stored stack as a model, or None if it did not beat the best trial."""
    arrays = load_stack_arrays(study)
    return load_ensemble(arrays, study.data.catalog, study.load_test_set()) if arrays else None


def load_stack_comparison(study: StudyReader) -> Comparison | None:
    """Return the result of the latest `hpo stack`, or None if there is no usable stack."""
    arrays = study.data.load_stack()
    return read_comparison(arrays) if arrays else None
