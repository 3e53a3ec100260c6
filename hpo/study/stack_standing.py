"""Compare a stored stack with a study's best trial, which may be newer than the stack."""

from typing import NamedTuple

from hpo.ensemble.comparison import Comparison
from hpo.storage.trials import Trial
from hpo.study.reader import StudyReader


class StackStanding(NamedTuple):
    comparison: Comparison  # with the trial that was best when the stack was trained
    best_number: int  # of the current best trial
    difference: float  # the stack's validation score minus the current best trial's
    maximize: bool

    @property
    def is_stale(self) -> bool:
        """Whether another trial has become the best since the stack was trained."""
        return self.best_number != self.comparison.best_trial

    @property
    def wins(self) -> bool:
        """Whether the stack beats or ties the current best trial on validation."""
        # The tolerance was measured against the trial that was best then.
        tolerance = 0.0 if self.is_stale else self.comparison.tolerance
        lead = self.difference if self.maximize else -self.difference
        return self.comparison.stack_wins and lead + tolerance > 0

    def is_improvement(self, difference: float) -> bool:
        """Return whether a score that is higher by `difference` is better."""
        return difference > 0 if self.maximize else difference < 0


def compute_stack_standing(
    study: StudyReader, comparison: Comparison, best_trial: Trial
) -> StackStanding:
    """Subtract what the search has gained since `comparison` from the stack's lead in it.

    A stack may have been validated on a subset of the search's queries, so its score is not always
    comparable with a trial's. Its paired difference from the former best trial is.
    """
    search_gain = best_trial.value - study.trial(comparison.best_trial).value
    difference = comparison.models[-1].validation.difference - search_gain
    return StackStanding(comparison, best_trial.number, difference, study.definition.maximize)
