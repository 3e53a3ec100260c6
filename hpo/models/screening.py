"""Choose among candidate models by their scores on a subsample of the queries."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.models.objective import Objective
from hpo.scoring.base import ScoreError, check_finite_score

SUBSAMPLE_COUNT = 5  # disjoint subsamples, which are used in turn so that none is overfitted
_MIN_QUERY_COUNT = 4000  # a subsample of fewer is too noisy to rank similar models
CANDIDATES_PER_TRIAL = 4

_PROBE_BLOCK_COUNT = 16  # the blocks' scores give a standard error for any scorer
_PROBE_QUERY_COUNT = 20 * _PROBE_BLOCK_COUNT
_MIN_PROBED_QUERY_COUNT = 2000  # with fewer, a full trial costs little more than the subsample
_MIN_STANDARD_ERRORS = 3.0  # by which a model must trail to count as clearly worse


def estimate_screening_factor(query_count: int) -> float:
    """Return the time of a trial with its screened candidates, relative to the trial alone."""
    is_screened = query_count >= _MIN_QUERY_COUNT
    return 1 + is_screened * CANDIDATES_PER_TRIAL / SUBSAMPLE_COUNT


class CandidateScreen:
    """Scores candidates on a fraction of `objective`'s queries, for that fraction of the time."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._call_count = 0

    def count_candidates(self, values: Mapping[str, Any]) -> int:
        """Return how many candidates to screen for one trial of the model in `values`, or 1."""
        objective = self._objective
        is_large = len(objective.split.rows) >= _MIN_QUERY_COUNT
        is_screened = is_large and objective.shares_fits_with_subsample(values)
        return CANDIDATES_PER_TRIAL if is_screened else 1

    def select_best(self, candidates: Sequence[ModelParams]) -> int:
        """Return the index of the best of `candidates`, which are all of one supported model."""
        objective = self._objective
        self._call_count += 1
        offset = self._call_count % SUBSAMPLE_COUNT
        subsample = objective.make_subsample(
            np.arange(offset, len(objective.split.rows), SUBSAMPLE_COUNT)
        )
        sign = -1 if objective.task.scorer.maximize else 1
        scores = (subsample.evaluate([params])[0].score for params in candidates)
        return int(np.argmin([np.inf if score is None else sign * score for score in scores]))


class ProbeScreen:
    """Recognizes poor models from a few hundred of `objective`'s queries."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._reference: tuple[ModelParams, np.ndarray] | None = None  # with its block losses

    def supports(self, values: Mapping[str, Any]) -> bool:
        """Return whether the subsample saves time on the model in `values`."""
        objective = self._objective
        return (
            len(objective.split.rows) >= _MIN_PROBED_QUERY_COUNT
            and objective.get_evaluator(values.get("model"), values).is_search_bound
        )

    def get_typical_distance(self, values: Mapping[str, Any]) -> float:
        """Return the unit of the scale parameters, as the subsample estimates it."""
        return self._subsample.get_typical_distance(values)

    def is_clearly_worse(self, candidates: Sequence[ModelParams], reference: ModelParams) -> bool:
        """Return whether each of `candidates` trails `reference` by several standard errors."""
        try:
            if not self._reference or self._reference[0] != reference:
                self._reference = reference, self._compute_block_losses(reference)
            for params in candidates:
                differences = self._compute_block_losses(params) - self._reference[1]
                standard_error = differences.std(ddof=1) / np.sqrt(len(differences))
                if differences.mean() <= _MIN_STANDARD_ERRORS * standard_error:
                    return False
        except ScoreError:  # a custom score may be undefined on so few queries
            return False
        return True

    @cached_property
    def _subsample(self) -> Objective:
        last_query = len(self._objective.split.rows) - 1
        selection = np.linspace(0, last_query, _PROBE_QUERY_COUNT, dtype=int)
        return self._objective.make_subsample(selection)

    def _compute_block_losses(self, params: ModelParams) -> np.ndarray:
        scorer = self._objective.task.scorer
        blocks = np.split(self._subsample.score_samples(params), _PROBE_BLOCK_COUNT)
        scores = [check_finite_score(scorer.name, scorer.aggregate_scores(rows)) for rows in blocks]
        return -np.array(scores) if scorer.maximize else np.array(scores)
