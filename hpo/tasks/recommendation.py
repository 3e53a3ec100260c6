"""Recommend the items that a row lacks: species for a checklist, or products for a user."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from hpo.config.study import Validation
from hpo.data.dataset import DataKind, Dataset
from hpo.data.events import Events
from hpo.data.train_test import TrainTestData
from hpo.errors import HpoError
from hpo.neighbors.queries import NO_GROUP, Queries
from hpo.neighbors.sparse_rows import SparseRows
from hpo.neighbors.voting.ranking import rank_unseen_items
from hpo.neighbors.voting.sparse import CandidateItems, rank_items_by_votes
from hpo.scoring.base import PredictionType
from hpo.scoring.ranking import HeldOutItems
from hpo.splitting.holdout import (
    count_row_items,
    get_hidden_cells,
    get_hide_bounds,
    remove_hidden_items,
)
from hpo.splitting.split import Split, Splits
from hpo.tasks.base import Task

_DEFAULT_TOP = 5
_DEFAULT_TOP_FOR_FRACTION = 20  # where `hide` is a fraction, and so gives no count
# The defaults for user-item data, which is tested by ranking unless a submission says otherwise.
INTERACTION_VALIDATION: dict[str, Any] = {
    "score": "ndcg",
    "hide": 0.2,
    "top": 20,
    "queries": 10_000,
}


def has_binary_values(counts: Any) -> bool:
    """Return whether a dense or CSR matrix holds only zeros and ones."""
    cells = counts if isinstance(counts, np.ndarray) else counts.data
    return bool(((cells == 0) | (cells == 1)).all())


def is_ranking_default(data: TrainTestData) -> bool:
    """Return whether `INTERACTION_VALIDATION` applies to `data`."""
    return data.train.kind is DataKind.INTERACTIONS and data.template is None


def _select_events(events: Events | None, counts: Any) -> Events | None:
    """Return the `events` whose cell of the dense or CSR `counts` is not 0."""
    if events is None or not len(events.items):
        return events
    return events.filter(counts[events.users, events.items] != 0)


class RecommendationTask(Task):
    """Predictions are (queries, top) item indices, padded with PAD_INDEX."""

    name = "recommend"
    prediction_type = PredictionType.TOP_ITEMS
    baseline_name = "popularity"
    default_scheme = "leave-one-out"

    def __init__(self, train: Dataset, validation: Validation, groups: np.ndarray) -> None:
        super().__init__(train, validation, groups)
        self.top = min(validation.top or _DEFAULT_TOP, len(train.columns))
        self.frequency = (train.values != 0).sum(axis=0)  # (items,) the rows that have each
        # (items,) the rank that breaks ties: the more frequent item first, then the earlier one.
        self.precedence = np.argsort(np.argsort(-self.frequency, kind="stable")).astype(np.int32)

    @classmethod
    def resolve_scheme(cls, given: Validation, data: TrainTestData) -> Validation:
        if is_ranking_default(data) and "hide" not in given.model_fields_set:
            given = given.model_copy(update={"hide": INTERACTION_VALIDATION["hide"]})
        return super().resolve_scheme(given, data)

    @classmethod
    def get_validation_defaults(cls, given: Validation, data: TrainTestData) -> dict[str, Any]:
        if given.repeats:
            raise HpoError(
                '[validation] repeats = true needs scheme = "time", since only a later record can '
                "repeat an item. Name the column of times as `time` under [data], or remove it."
            )
        defaults = super().get_validation_defaults(given, data)
        if is_ranking_default(data):
            query_limit = defaults["queries"] and INTERACTION_VALIDATION["queries"]
            defaults |= {"score": INTERACTION_VALIDATION["score"], "queries": query_limit}
        min_hidden, max_hidden = get_hide_bounds(given.hide)
        if given.min_species is not None and given.min_species <= min_hidden:
            item_noun = data.train.kind.column_noun
            raise HpoError(
                f"[validation] min_{item_noun} is {given.min_species}, which leaves nothing once "
                f"{min_hidden} {item_noun} are hidden. Give at least {min_hidden + 1}."
            )
        # A query keeps at least as many items as the shortest test rows have.
        min_visible = int(np.percentile(count_row_items(data.test.values), 1)) if data.test else 1
        return defaults | {
            "top": max_hidden or _DEFAULT_TOP_FOR_FRACTION,
            "min_species": min_hidden + max(min_visible, 1),
        }

    @property
    def hides_from_all_rows(self) -> bool:
        """Whether the hidden items are also removed from the queries' neighbors.

        A fraction in `hide` models a test on the training users, in which no row has its held-out
        items. A count models new rows, whose neighbors are complete.
        """
        return isinstance(self.validation.hide, float)

    @cached_property
    def is_binary(self) -> bool:
        return has_binary_values(self.train.values)

    def remove_hidden_items(self, split: Split) -> RecommendationTask:
        """Return the task on a copy of the training set without the split's hidden items."""
        values = remove_hidden_items(self.train.values.copy(), split.hidden, split.rows)
        events = _select_events(self.train.events, values)
        train = replace(self.train, values=values, events=events)
        return RecommendationTask(train, self.validation, self.groups)

    def count_visible_items(self, split: Split) -> np.ndarray:
        """Return each item's frequency, without the rows in which the split hides it."""
        hidden_items = get_hidden_cells(split.hidden)[1]
        return self.frequency - np.bincount(hidden_items, minlength=len(self.frequency))

    def get_queries(self, split: Split) -> Queries:
        queries = super().get_queries(split)
        values = remove_hidden_items(queries.values, split.hidden)
        events = self.train.events and self.train.events.take(split.rows)
        return queries._replace(values=values, events=_select_events(events, values))

    def get_target_names(self) -> np.ndarray:
        return np.array(self.train.columns, object)

    def get_targets(self, split: Split) -> HeldOutItems:
        return HeldOutItems(split.hidden, len(self.train.columns))

    def predict_baseline(self, split: Split, prediction_type: PredictionType) -> np.ndarray:
        """Predict the most frequent items that each query lacks."""
        task = self.remove_hidden_items(split) if self.hides_from_all_rows else self
        query_counts = self.get_queries(split).values
        frequency = task.frequency.astype(float)
        if not self.train.is_sparse:
            return task.rank_items(frequency, query_counts)
        # Without votes every score is 0, so the precedence alone orders the items.
        no_votes = SparseRows.from_arrays(np.zeros(len(split.rows) + 1), np.empty(0), np.empty(0))
        candidates = CandidateItems.from_precedence(task.precedence, frequency, None)
        seen = SparseRows.from_csr(query_counts)
        return rank_items_by_votes(no_votes, no_votes, seen, candidates, self.top).items

    def rank_items(
        self, scores: np.ndarray, queries: np.ndarray, top: int | None = None
    ) -> np.ndarray:
        """Return the `top` items that each query lacks, by descending non-negative `scores`."""
        top = min(top or self.top, len(self.precedence))
        return rank_unseen_items(scores, queries != 0, self.precedence, top)

    def decode_predictions(self, predictions: np.ndarray) -> np.ndarray:
        """Return (queries, items) ones and zeros, as a CSR matrix if the training set is one."""
        query_count, item_count = len(predictions), len(self.train.columns)
        if self.train.is_sparse:
            from scipy.sparse import csr_array

            rows, items = get_hidden_cells(predictions)
            ones = np.ones(len(rows), np.uint8)
            return csr_array((ones, (rows, items)), (query_count, item_count))
        indicators = np.zeros((query_count, item_count + 1), np.uint8)
        np.put_along_axis(indicators, predictions, 1, axis=1)  # PAD_INDEX sets the extra column
        return indicators[:, :-1]

    def make_queries(self, dataset: Dataset) -> Queries:
        """Convert the counts to the training set's format, dense or sparse."""
        if dataset.is_sparse != self.train.is_sparse:
            from scipy.sparse import csr_array

            values: Any = dataset.values
            values = values.toarray() if dataset.is_sparse else csr_array(values)
            dataset = replace(dataset, values=values)
        own_rows = self.match_training_rows(dataset)
        return Queries(dataset.values, own_rows, dataset.context, dataset.events)

    def match_training_rows(self, dataset: Dataset) -> np.ndarray:
        """Return the training row that has each row's id and counts, or NO_GROUP."""
        rows = [self._rows_by_id.get(row_id, NO_GROUP) for row_id in dataset.ids.tolist()]
        matches = np.array(rows, np.int32)
        same_id = np.flatnonzero(matches != NO_GROUP)
        differences = (self.train.values[matches[same_id]] != dataset.values[same_id]).sum(axis=1)
        matches[same_id[differences > 0]] = NO_GROUP
        return matches

    def describe_validation(self, splits: Splits) -> list[str]:
        lines = super().describe_validation(splits)
        lines.insert(2, self.describe_hidden_items())
        return lines

    def describe_hidden_items(self) -> str:
        hide, rule = self.validation.hide, self.validation.hide_rule
        amount = f"{hide:.0%} of its" if isinstance(hide, float) else hide
        return f"Each query has {amount} {self.train.kind.column_noun} hidden ({rule})."

    @cached_property
    def _rows_by_id(self) -> dict[str, int]:
        return {row_id: row for row, row_id in enumerate(self.train.ids.tolist())}
