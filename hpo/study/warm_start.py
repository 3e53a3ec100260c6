"""Start a study from the trials of another, for `--from` and `start_from`."""

import logging
from itertools import islice

from hpo.errors import HpoError
from hpo.models.objective import TrialResult
from hpo.samplers.search_space import Point, ScaleUnit, SearchSpace
from hpo.storage.trials import NewTrial
from hpo.study.builder import StudyBuilder
from hpo.study.reader import StudyReader
from hpo.workers.worker import check_model_version

_MAX_RESCORED_POINTS = 20  # of a study whose data or validation differs

log = logging.getLogger(__name__)


def can_reuse_scores(builder: StudyBuilder, source: StudyReader) -> bool:
    """Return whether the scores of `source` are valid in a new study that inherits its splits."""
    if source.definition.task != builder.settings.task:
        raise HpoError(
            f"The trials of {source.name!r} cannot be reused: its task is "
            f"{source.definition.task}. Leave out --from."
        )
    if changes := builder.list_scoring_changes(source.definition):
        log.info("The scores of %r no longer hold: %s.", source.name, "; ".join(changes))
        return False
    source.migrate(to_write=True)
    check_model_version(source.stored)
    return True


def select_best_points(source: StudyReader, space: SearchSpace, unit: ScaleUnit) -> list[Point]:
    """Return the best points of `source` that are in `space`, to be scored again."""
    trials = source.rank_trials() if source.status().trials else []
    points = (
        space.match_point(trial.params) or space.locate_params(source.params(trial), unit)
        for trial in trials
    )
    best = list(islice(filter(None, points), _MAX_RESCORED_POINTS))
    log.info("Starting with the best %d points of %r, scored again.", len(best), source.name)
    return best


def copy_trials(
    source: StudyReader, space: SearchSpace, unit: ScaleUnit, max_count: int
) -> list[NewTrial]:
    """Return the best `max_count` distinct trials of `source` that are in `space`, in order."""
    trials = source.trials()
    copies: dict[int, NewTrial] = {}  # by token
    for trial in trials:
        params = source.params(trial)
        if point := space.locate_params(params, unit):
            result = TrialResult(trial.value, trial.attributes)
            copy = space.make_trial(point, params, result, trial.started, trial.finished)
            copies.setdefault(copy.token, copy)
    maximize = source.definition.maximize
    ranked = sorted(copies.values(), key=lambda copy: copy.value or 0, reverse=maximize)
    best_tokens = {copy.token for copy in ranked[:max_count]}
    log.info("Starting from %d of the %d trials of %r.", len(best_tokens), len(trials), source.name)
    return [copy for copy in copies.values() if copy.token in best_tokens]
