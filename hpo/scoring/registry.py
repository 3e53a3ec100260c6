"""Each task's scorers, by name. The first is the task's default."""

from hpo.config.study import Validation
from hpo.config.tasks import TABLE_TASKS, TaskName
from hpo.config.user_code import is_reference
from hpo.errors import HpoError
from hpo.scoring import classification, ranking, regression
from hpo.scoring.base import Scorer

SCORERS: dict[TaskName, dict[str, Scorer]] = {
    "recommend": {scorer.name: scorer for scorer in ranking.SCORERS},
    "classify": {scorer.name: scorer for scorer in classification.SCORERS},
    "regress": {scorer.name: scorer for scorer in regression.SCORERS},
}
_CUSTOM_FORMS = {False: '"module:function"', True: '"module:function" or a scikit-learn scorer'}


def get_scorer(task: TaskName, name: str | None = None) -> Scorer:
    """Return the scorer called `name`, or the default scorer of `task`."""
    scorers = SCORERS[task]
    if name is None:
        return next(iter(scorers.values()))
    if name not in scorers:
        raise HpoError(
            f"[validation] score cannot be {name!r} for the {task} task. "
            f"Choose from {', '.join(scorers)}, or give {_CUSTOM_FORMS[task in TABLE_TASKS]}."
        )
    return scorers[name]


def is_custom_score(task: TaskName, validation: Validation) -> bool:
    """Return whether `validation` has a score that is not built in. Raise HpoError if invalid."""
    name = validation.score
    if validation.custom_score or is_reference(name):
        return True
    if name and name not in SCORERS[task] and task in TABLE_TASKS:
        from sklearn.metrics import get_scorer_names

        if name in get_scorer_names():
            return True
    scorer = get_scorer(task, name)
    direction = "maximize" if scorer.maximize else "minimize"
    if validation.direction not in (None, direction):
        raise HpoError(
            f"[validation] direction is {validation.direction!r}, but that of the score "
            f"{scorer.name} is {direction!r}. Remove direction."
        )
    return False
