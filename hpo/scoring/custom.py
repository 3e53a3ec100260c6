"""Custom scores: functions of `(y_true, y_pred)`, and scikit-learn's scorers by name or object.

A study stores only the name, the direction and a `CustomScore`. The code is loaded when the first
score is computed, so a command that only predicts never needs it.
"""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from hpo.config import user_code
from hpo.config.study import CustomScore, Validation
from hpo.config.tasks import TaskName
from hpo.data.dataset import PAD_INDEX
from hpo.errors import HpoError
from hpo.scoring.base import PredictionType, ScoreError, Scorer, check_finite_score
from hpo.scoring.code_digest import compute_code_digest, is_importable, unwrap_score

_MAX_REASON_LENGTH = 500

_verified_scores: dict[str, Any] = {}  # by digest; a score may change its own state afterwards


def make_custom_scorer(task: TaskName, validation: Validation, names: np.ndarray | None) -> Scorer:
    """Return the scorer of a resolved `validation`. `names` are the task's labels or items."""
    assert validation.score and validation.custom_score
    function = _ScoreFunction(validation.score, validation.custom_score, names)
    maximize = validation.direction == "maximize"
    if task == "recommend":
        steps = function.pair_item_lists, function.score_item_lists
        return Scorer(validation.score, maximize, PredictionType.RANKING, *steps)
    prediction_type = PredictionType.LABEL if task == "classify" else PredictionType.VALUE
    pair_rows = _pair_rows
    if validation.custom_score.needs_probabilities:
        prediction_type = PredictionType.PROBABILITIES
        if not validation.calibrate:
            prediction_type, pair_rows = PredictionType.SCORES, _pair_vote_fractions
    return Scorer(validation.score, maximize, prediction_type, pair_rows, function.score_rows)


def register_score(score: Any) -> tuple[str, CustomScore]:
    """Make the callable `score` available in this process. Return its name and its description."""
    digest = compute_code_digest(score)
    user_code.register_object(digest, score)
    _verified_scores[digest] = score
    return _get_score_name(score), _describe_score(score, digest)


def resolve_custom_score(task: TaskName, validation: Validation) -> Validation:
    """Load the score that `validation` names, check it, and fill in what a study stores of it."""
    name, description = str(validation.score), validation.custom_score
    if description:
        score = load_score(name, description)
    elif user_code.is_reference(name):
        score = user_code.import_reference(name, "score")
        description = _describe_score(score, compute_code_digest(score))
        _verified_scores[description.digest] = score
    else:
        score = _get_sklearn_scorer(name)
        description = _describe_score(score, "")

    direction = validation.direction
    if takes_estimator(score):
        _check_estimator_scorer(task, name, description, direction)
        direction = "maximize"
    elif direction is None:
        raise HpoError(
            f"The score {name} needs a direction. "
            'Add direction = "minimize" or "maximize" to [validation].'
        )
    return validation.model_copy(update={"direction": direction, "custom_score": description})


def load_score(name: str, description: CustomScore) -> Any:
    """Return the study's callable, or raise HpoError if it is unavailable or its code differs."""
    digest = description.digest
    if not digest:
        return _get_sklearn_scorer(name)
    if digest in _verified_scores:
        return _verified_scores[digest]
    score = user_code.get_object(digest)
    if score is None:
        if not user_code.is_reference(name):
            raise HpoError(
                f"The study's score {name} was a Python object, which a database does not hold. "
                "Pass the same object as `score` to load_study. For commands, create the study "
                'with score = "module:function", and give them --import.'
            )
        score = user_code.import_reference(name, "score")
    elif not is_importable(unwrap_score(score)):
        return score  # the launcher sent the code itself
    if compute_code_digest(score) != digest:
        raise HpoError(
            f"The code of the score {name} differs from the code that created the study, so their "
            "scores would not compare. Restore that code, or start a new study with --name."
        )
    _verified_scores[digest] = score
    return score


class _ScoreFunction:
    """Calls the user's score on labels, values or item names, as `Study.validate` gives them."""

    def __init__(self, name: str, description: CustomScore, names: np.ndarray | None) -> None:
        self._name = name
        self._description = description
        self._names = names

    def pair_item_lists(self, ranking: np.ndarray, y_true: Any) -> np.ndarray:
        """Return (queries, 2) lists of the held-out and of the recommended items."""
        assert self._names is not None
        pairs = np.empty((len(ranking), 2), object)
        for column, items in enumerate((y_true.hidden, ranking)):
            lists = (self._names[row[row != PAD_INDEX]].tolist() for row in items)
            pairs[:, column] = np.fromiter(lists, object, len(ranking))
        return pairs

    def score_item_lists(self, pairs: np.ndarray) -> float:
        return self._call_score(*([list(items) for items in column] for column in pairs.T))

    def score_rows(self, pairs: np.ndarray) -> float:
        """Score rows of `_pair_rows`. The function gets copies, which it may modify."""
        y_true, y_pred = pairs["y_true"].copy(), pairs["y_pred"].copy()
        if self._names is not None:
            y_true = self._names[y_true]
            y_pred = y_pred if self._description.needs_probabilities else self._names[y_pred]
        return self._call_score(y_true, y_pred)

    @cached_property
    def _function(self) -> Callable[[Any, Any], Any]:
        score = load_score(self._name, self._description)
        if not takes_estimator(score):
            return score
        from hpo.scoring.sklearn_scorers import adapt_scorer

        return adapt_scorer(score, self._names)

    def _call_score(self, y_true: Any, y_pred: Any) -> float:
        function = self._function
        try:
            value = function(y_true, y_pred)
        except Exception as error:
            reason = user_code.format_exception(error)[:_MAX_REASON_LENGTH]
            raise ScoreError(f"The score {self._name} raised {reason}") from error
        return check_finite_score(self._name, value)


def _pair_rows(y_pred: np.ndarray, y_true: np.ndarray) -> np.ndarray:
    """Return (queries,) records of `y_true` and `y_pred`, which may be a row of probabilities."""
    fields = [("y_true", y_true.dtype), ("y_pred", y_pred.dtype, y_pred.shape[1:])]
    pairs = np.empty(len(y_true), fields)
    pairs["y_true"], pairs["y_pred"] = y_true, y_pred
    return pairs


def _pair_vote_fractions(y_pred: np.ndarray, y_true: np.ndarray) -> np.ndarray:
    votes = np.maximum(y_pred, 0)
    return _pair_rows(votes / votes.sum(axis=1, keepdims=True), y_true)


def _get_sklearn_scorer(name: str) -> Any:
    from sklearn.metrics import get_scorer

    return get_scorer(name)


def takes_estimator(score: Any) -> bool:
    """Return whether `score` has scikit-learn's signature `(estimator, X, y)`."""
    try:
        parameters = inspect.signature(score).parameters.values()
    except TypeError, ValueError:
        return False
    required = [p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    return len(required) == 3


def _describe_score(score: Any, digest: str) -> CustomScore:
    needs_probabilities = "predict_proba" in getattr(score, "_response_method", ())
    return CustomScore(digest=digest, needs_probabilities=needs_probabilities)


def _get_score_name(score: Any) -> str:
    """Return "module:function" if a command could import `score`, or else a label for reports."""
    if is_importable(score):
        return f"{score.__module__}:{score.__qualname__}"
    name = unwrap_score(score).__name__.strip("<>")
    return f"make_scorer({name})" if hasattr(score, "_score_func") else f"{name}()"


def _check_estimator_scorer(
    task: TaskName, name: str, description: CustomScore, direction: str | None
) -> None:
    if task == "recommend" or (task == "regress" and description.needs_probabilities):
        raise HpoError(
            f"The scikit-learn scorer {name} does not apply to the {task} task. "
            "Give a built-in score, or a function of (y_true, y_pred)."
        )
    if direction == "minimize":
        raise HpoError(
            f"The scikit-learn scorer {name} is maximized, as they all are. Remove direction."
        )
