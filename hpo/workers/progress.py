"""Monitor a study's progress while its workers run."""

import time
from collections import deque
from typing import NamedTuple

from hpo.storage import trial_budget, trials
from hpo.storage.driver import Transaction
from hpo.storage.studies import StoredStudy
from hpo.storage.trial_budget import TrialCounts

_RATE_WINDOW = 5.0  # seconds


class Progress(NamedTuple):
    done: int  # finished trials
    total: int  # the trial budget, or `done` once the study has stopped early
    best: float | None  # the best score
    rate: float  # recent trials per second, over all workers

    @property
    def seconds_left(self) -> float | None:
        return max(self.total - self.done, 0) / self.rate if self.rate else None


class ProgressMonitor:
    """Polls a study. Each poll reads only the trials that were added since the previous one.

    Attributes:
        counts: The study's trial counts at the latest poll.
    """

    def __init__(self, study: StoredStudy) -> None:
        self.counts = TrialCounts()
        self._study = study
        self._best_score: float | None = None
        self._samples: deque[tuple[float, int]] = deque()  # (time, finished trials)

    def poll_progress(self) -> Progress:
        self.counts, new_best_score = self._study.read(self._read_new_trials)
        scores = [score for score in (self._best_score, new_best_score) if score is not None]
        select_best = max if self._study.definition.maximize else min
        self._best_score = select_best(scores, default=None)
        done = self.counts.done
        rate = self._update_rate(done)
        total = done if self.counts.stopped_early else max(self.counts.budget, done)
        return Progress(done, total, self._best_score, rate)

    def _update_rate(self, done: int) -> float:
        """Record the number of finished trials, and return trials per second in the window."""
        now = time.monotonic()
        self._samples.append((now, done))
        while len(self._samples) > 2 and self._samples[0][0] < now - _RATE_WINDOW:
            self._samples.popleft()
        start_time, start_count = self._samples[0]
        return (done - start_count) / (now - start_time) if now > start_time else 0.0

    def _read_new_trials(self, sql: Transaction) -> tuple[TrialCounts, float | None]:
        """Return the updated counts, and the best score among the newly completed trials."""
        study = self._study
        counts = trial_budget.count_trials(sql, study, self.counts)
        if not counts.recent_ids:
            return counts, None
        id_range = min(counts.recent_ids), max(counts.recent_ids)
        maximize = study.definition.maximize
        best = trials.read_best_in_range(sql, study.study_id, maximize, *id_range)
        return counts, best[0] if best else None
