"""The attributes by which forward validation tests the top trial against an untuned model.

The queries of one period share their errors, so a few periods decide the score, and the top of
hundreds of trials often fits those periods alone. The untuned model remains the best trial unless
the top trial beats it consistently over blocks of time.
"""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.config.space import Space
from hpo.models.selection.base import SelectionCriterion
from hpo.scoring.base import ScoreError, check_finite_score

REFERENCE_BASELINES = ("learned kNN", "manhattan GP")  # the first that the search tries is used
MAX_BLOCKS = 30


class ForwardCriterion(SelectionCriterion):
    """Scores models on consecutive blocks of the queries."""

    def supports(self, space: Space) -> bool:
        return bool(self.catalog.task.validation.time)

    def compute_attributes(
        self, params: ModelParams, predictions: np.ndarray, sample_scores: np.ndarray
    ) -> dict[str, Any]:
        """Return the `block_scores` of a model, and `is_reference` if it is an untuned one."""
        if not self._references:
            return {}
        scores = [self._score_block(sample_scores[block]) for block in self._blocks]
        is_reference = self._get_values(params) in self._references
        return {"block_scores": scores} | ({"is_reference": True} if is_reference else {})

    @cached_property
    def _references(self) -> list[list[Any]]:
        """The parameter values of each untuned model."""
        baselines = self.catalog.get_baselines(self.split)
        return [
            self._get_values(baselines[name]) for name in REFERENCE_BASELINES if name in baselines
        ]

    @cached_property
    def _blocks(self) -> list[np.ndarray]:
        """The queries of each block."""
        groups = self.catalog.task.splitter.get_resampling_groups(self.split)
        codes, groups = np.unique(groups, return_inverse=True)
        block_count = min(len(codes), MAX_BLOCKS)
        blocks = groups * block_count // len(codes)
        return [np.flatnonzero(blocks == block) for block in range(block_count)]

    def _get_values(self, params: ModelParams) -> list[Any]:
        # A width is searched as a scale, so that of a baseline's own trial may be rounded.
        spec = self.catalog.spec
        return [getattr(params, name) for name in spec if name not in spec.scales.values()]

    def _score_block(self, sample_scores: np.ndarray) -> float | None:
        """Return None if the score is undefined, as some are for a single label."""
        scorer = self.catalog.task.scorer
        with suppress(ScoreError):
            score = scorer.aggregate_scores(sample_scores)
            return float(f"{check_finite_score(scorer.name, score):.6g}")
        return None
