"""The parts of a table's training set that all folds share."""

from functools import cached_property

import numpy as np

from hpo.data.coordinates import find_coordinates
from hpo.models.tabular.preprocessor import InputKind, list_inputs
from hpo.neighbors.voting.dense import VoteMatrix
from hpo.tasks.base import Task
from hpo.tasks.tabular import ClassificationTask

MAX_OUTPUTS = 100  # with more labels, the trend and the weights are fitted to the most frequent
MAX_LOG_TARGET = 700  # keeps its exponential finite


class Table:
    """`target` holds label indices, or for regression values, with a `label_count` of 0.

    Under the score `rmsle` the values are ln(1 + y), so that the logarithms are averaged.
    The feature at the index `calendar_feature` has no input other than its calendar cycles.
    """

    def __init__(self, task: Task, calendar_feature: int | None = None) -> None:
        self.train = task.train
        self.groups = task.splitter.inner_groups
        self.coordinate_columns = find_coordinates(task.train)
        self.has_log_target = task.scorer.name == "rmsle"
        if isinstance(task, ClassificationTask):
            self.target = task.classes
            self.label_count = len(task.labels)
        else:
            values = np.asarray(task.train.target, np.float64)
            self.target = np.log1p(values) if self.has_log_target else values
            self.label_count = 0
        self.inputs = list_inputs(task.train, self.label_count if self.label_count > 2 else 1)
        self.calendar_feature = calendar_feature
        self.inputs = [
            spec
            for spec in self.inputs
            if spec.feature != calendar_feature or spec.kind is InputKind.CYCLE
        ]
        if calendar_feature in (self.coordinate_columns or ()):
            self.coordinate_columns = None

    def to_target_units(self, values: np.ndarray) -> np.ndarray:
        """Convert `values` from the scale of `target` to that of the training data."""
        return np.expm1(np.clip(values, 0, MAX_LOG_TARGET)) if self.has_log_target else values

    @cached_property
    def label_votes(self) -> VoteMatrix:
        """The (rows, labels) one-hot labels."""
        row_count = len(self.target)
        shape = row_count, self.label_count
        return VoteMatrix.from_cells(shape, np.arange(row_count), self.target, np.ones(row_count))
