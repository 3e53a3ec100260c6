"""The importances, charts and trial sample of a study, updated incrementally as trials finish."""

import heapq
import json
import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from hpo.analysis.parameter_importance import compute_parameter_importances
from hpo.analysis.trial_table import TrialTable
from hpo.config.definition import Definition
from hpo.storage import trials
from hpo.storage.best_trial import read_best_trial
from hpo.storage.driver import Transaction
from hpo.storage.studies import StoredStudy
from hpo.study.reader import StudyReader
from hpo.views.charts import Chart, Json, escape_label, wrap_label
from hpo.views.dashboard.downloads import list_downloads
from hpo.views.trial_charts import describe_importances, plot_heatmaps, plot_slices
from hpo.workers.progress import ProgressMonitor

_TOP_TRIAL_COUNT = 10  # a sample has every trial that ranked this high when it finished
_MAX_TRIALS_READ_BY_ID = 1000  # for more new trials, reading the whole study is faster
_GOLDEN_RATIO_CONJUGATE = 0.6180339887498949  # its multiples modulo 1 do not alias with a grid
# These colors are legible in both the light and the dark theme.
_TEXT_COLOR = "#80868b"
_GRID_COLOR = "rgba(128, 134, 139, 0.25)"
_TRANSPARENT = "rgba(0, 0, 0, 0)"


@dataclass(frozen=True)
class StudySnapshot:
    """A study's trials at one point in time."""

    definition: Definition
    trial_states: Sequence[tuple[int, int, str]]  # each trial's id, number and state
    complete_trials: dict[int, trials.Trial]  # by number, the trials that a worker scored
    best_number: int | None

    @property
    def foreign_count(self) -> int:
        """The number of trials that were added via Optuna, with a value that no worker computed."""
        return sum(state == trials.FOREIGN for _, _, state in self.trial_states)

    def sample_trial_ids(
        self, sampling_interval: int, included_numbers: Collection[int]
    ) -> list[int]:
        """Return the ids of 1 in `sampling_interval` trials, and of those that must be shown.

        Those are the best ones, the unfinished ones and `included_numbers`.
        A page requests only the trials after the finished ones that it has, so whether a trial is
        in the sample must not depend on any later trial.
        """
        sign = 1 if self.definition.maximize else -1
        top_scores = [float("-inf")] * _TOP_TRIAL_COUNT  # a min-heap
        trial_ids = []
        for trial_id, number, state in self.trial_states:
            is_required = state in (trials.WAITING, trials.RUNNING)
            if trial := self.complete_trials.get(number):
                score = sign * trial.value
                is_required = heapq.heappushpop(top_scores, score) < score
            is_required |= number in included_numbers
            if is_required or number * _GOLDEN_RATIO_CONJUGATE % 1 < 1 / sampling_interval:
                trial_ids.append(trial_id)
        return trial_ids

    @cached_property
    def importances(self) -> dict[str, float]:
        return compute_parameter_importances(self._table) if self.complete_trials else {}

    @property
    def importance_caption(self) -> str:
        return describe_importances(self._table, self.importances) if self.importances else ""

    @cached_property
    def axis_names(self) -> list[str]:
        """The parameters that vary, by their fitness for the axis of a plot.

        Those that more trials have come first, then numbers, and then the more important ones.
        """
        if not self.complete_trials:
            return []
        columns = sorted(
            self._table.columns.values(),
            key=lambda column: (
                -column.active_mask.sum(),
                not column.is_numeric,
                -self.importances.get(column.name, 0),
            ),
        )
        return [column.name for column in columns]

    @cached_property
    def graph_objects(self) -> list[Json]:
        """The study's charts, in the format of optuna-dashboard's `plotly_graph_objects`."""
        if not self.complete_trials:
            return []
        table, importances = self._table, self.importances
        charts = plot_heatmaps(table, importances) or plot_slices(table, importances)[:2]
        return [
            {"id": f"hpo-{chart.key}", "graph_object": _serialize_chart(chart)} for chart in charts
        ]

    @cached_property
    def _table(self) -> TrialTable:
        sorted_trials = [self.complete_trials[number] for number in sorted(self.complete_trials)]
        return TrialTable.from_trials(sorted_trials, self.definition, self.best_number)


class LiveStudy:
    """A thread-safe cache of a study's latest snapshot and of its progress."""

    def __init__(self, stored: StoredStudy) -> None:
        self.stored = stored
        self._lock = threading.Lock()
        self._snapshot = StudySnapshot(stored.definition, [], {}, None)
        self._progress_lock = threading.Lock()
        self._monitor = ProgressMonitor(stored)

    def read_progress(self) -> Json:
        """Return what `hpo status` prints, and what the study holds and offers for download."""
        with self._progress_lock:
            status = StudyReader(self.stored).status(self._monitor)
        return {
            "name": status.study,
            "state": status.state,
            "trials": status.trials,
            "total": status.total,
            "workers": len(status.workers),
            "secondsLeft": status.seconds_left,
            "hasResult": status.best is not None,
            "data": self.stored.definition.note.partition("\n")[0],
            "downloads": self._downloads,
        }

    def read_snapshot(self) -> StudySnapshot:
        with self._lock:
            self._snapshot = self.stored.read(self._read_changes)
            return self._snapshot

    @cached_property
    def _downloads(self) -> list[str]:
        return list_downloads(self.stored)

    def _read_changes(self, transaction: Transaction) -> StudySnapshot:
        """Return the cached snapshot, or a new one if a trial was added or changed its state."""
        study_id, definition = self.stored.study_id, self.stored.definition
        states = trials.read_states(transaction, study_id, 0)
        if states == self._snapshot.trial_states:
            return self._snapshot
        cached_trials = self._snapshot.complete_trials
        new_ids = [
            trial_id
            for trial_id, number, state in states
            if state == trials.COMPLETE and number not in cached_trials
        ]
        ids = new_ids if len(new_ids) <= _MAX_TRIALS_READ_BY_ID else None
        new_trials = trials.read_trials(transaction, study_id, ids=ids)
        complete_trials = cached_trials | {trial.number: trial for trial in new_trials}
        best = read_best_trial(transaction, study_id, definition.maximize)
        return StudySnapshot(definition, states, complete_trials, best.number if best else None)


def _serialize_chart(chart: Chart) -> str:
    """Return the figure as JSON. The dashboard shows only that, so it includes the caption."""
    layout = chart.figure["layout"]
    subtitle = {"text": wrap_label(chart.caption, 70), "font": {"size": 12, "color": _TEXT_COLOR}}
    layout = layout | {
        "title": {
            "text": f"<b>{escape_label(chart.title)}</b>",
            "subtitle": subtitle,
            "x": 0.01,
            "y": 0.97,
            "yanchor": "top",
            "font": {"size": 18},
        },
        "height": 450,
        "margin": layout["margin"] | {"t": 100},
        "paper_bgcolor": _TRANSPARENT,
        "plot_bgcolor": _TRANSPARENT,
        "xaxis": layout["xaxis"] | {"gridcolor": _GRID_COLOR},
        "yaxis": layout["yaxis"] | {"gridcolor": _GRID_COLOR},
        "font": layout["font"] | {"color": _TEXT_COLOR},
        "uirevision": chart.key,  # preserves the user's zoom across refreshes
    }
    return json.dumps(chart.figure | {"layout": layout}, separators=(",", ":"))
