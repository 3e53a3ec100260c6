"""The `Splitter` interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from hpo.config.study import Validation
from hpo.data.dataset import Dataset
from hpo.data.train_test import TrainTestData
from hpo.scoring.base import Scorer
from hpo.scoring.bootstrap import Estimate
from hpo.splitting.holdout import count_row_items, sample_holdout_items
from hpo.splitting.split import Split, Splits

AUDIT_FRACTION = 0.15
MIN_ROWS_FOR_AUDIT = 1000
MAX_AUDIT_QUERIES = 10_000


class Splitter(ABC):
    """A validation scheme, applied to one training set.

    `validation` has all its defaults resolved. `groups` is (training rows,) codes of the rows
    that must stay on one side of every split, and `strata` is (training rows,) classes to
    distribute evenly, if there are any.
    """

    name: ClassVar[str]  # the value of [validation] scheme
    default_query_limit: ClassVar[int | None] = None  # the default of [validation] queries
    # Whether the folds are random, so that any row of another group could have served a query.
    # If not, all that predicts a query must be fitted within its fold's `train_masks`.
    is_exchangeable: ClassVar[bool] = True

    def __init__(
        self, train: Dataset, validation: Validation, groups: np.ndarray, strata: np.ndarray | None
    ) -> None:
        self.train = train
        self.validation = validation
        self.groups = groups
        self.strata = strata

    @classmethod
    def resolve_settings(cls, given: Validation, data: TrainTestData) -> dict[str, Any]:
        """Return the [validation] keys that the scheme derives from `data`, or raise `HpoError`."""
        return {}

    @abstractmethod
    def make_splits(self) -> Splits:
        """Return the splits of the search and the audit. They depend only on the arguments."""

    def describe_scheme(self) -> str:
        """Return the scheme's name as it is shown to users."""
        return self.name

    def describe_estimate(self, splits: Splits) -> str:
        """Return a sentence on what the score stands for, and which key changes that."""
        if self.validation.blocks:
            subject, key = "new areas", "`blocks` under [validation]"
        elif self.train.groups is not None:
            subject, key = "new groups", "`group` or `groups` under [data]"
        elif self.validation.near_duplicates:
            subject = "new rows that have no near-duplicate among the training rows"
            key = "`near_duplicates = 0` under [validation]"
        elif self.validation.group_duplicates is False:
            subject = "new rows that repeat a training row as often as the training rows do"
            key = "`group_duplicates = true` under [validation]"
        else:
            subject = f"new {self.train.kind.row_noun} that are drawn like the training ones"
            key = "`scheme` under [validation]"
        return f"The estimate stands for {subject}; {key} changes that."

    @property
    def inner_groups(self) -> np.ndarray:
        """(training rows,) codes of the rows that a fit leaves out together, within its own rows.

        They apply to target encodings, learned weights and calibrations.
        """
        return self.groups

    def get_resampling_groups(self, split: Split) -> np.ndarray:
        """Return (queries,) codes of the queries that a bootstrap resamples together."""
        return self.groups[split.rows]

    def widen_estimate(
        self,
        estimate: Estimate,
        scorer: Scorer,
        splits: Splits,
        sample_scores: np.ndarray,
        score_split: Callable[[Split], np.ndarray],
    ) -> Estimate:
        """Return `estimate`, with any variation that its bootstrap omits added to its interval.

        `sample_scores` is the model's result of `scorer.score_samples` on the evaluation split
        of `splits`, and `score_split` computes the same for another split.
        """
        return estimate

    @property
    def hides_items(self) -> bool:
        """Whether a query is a row with some of its items hidden, as the table has no target."""
        return self.validation.min_species is not None

    def find_eligible_rows(self) -> np.ndarray:
        """Return a (training rows,) mask of the rows that have enough items to be queries."""
        if not self.hides_items:
            return np.ones(len(self.train), bool)
        return count_row_items(self.train.values) >= self.validation.min_species

    def sample_hidden_items(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the (rows, max hidden) items to hide from these training rows."""
        if not self.hides_items:
            return np.zeros((len(rows), 0), np.int16)
        return sample_holdout_items(self.train.values[rows], self.validation, rng)

    def make_query_split(self, rows: np.ndarray, rng: np.random.Generator) -> Split:
        """Return further queries, with newly hidden items, to fit a calibration or an ensemble."""
        return Split.from_rows(rows, self.sample_hidden_items(rows, rng))


def get_default_audit(train: Dataset) -> float:
    """Return the default of [validation] audit. A small training set cannot spare the rows."""
    return AUDIT_FRACTION if len(train) >= MIN_ROWS_FOR_AUDIT else 0.0


def assign_folds(priority: np.ndarray, fold_count: int, rng: np.random.Generator) -> np.ndarray:
    """Assign groups to folds round-robin, by ascending `priority` with ties in random order."""
    return np.argsort(np.lexsort((rng.random(len(priority)), priority))) % fold_count
