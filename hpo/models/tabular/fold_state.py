"""The state that is fitted on one set of training rows, and shared by all models that use them."""

from collections.abc import Callable, Hashable
from functools import cached_property, partial
from typing import Any

import numpy as np
import xxhash

from hpo.data.dataset import Arrays
from hpo.models.blas import limit_blas_threads
from hpo.models.tabular.additive_model import AdditiveModel, fit_additive_model
from hpo.models.tabular.learned_columns import CandidateColumns, LearnedColumns, learn_columns
from hpo.models.tabular.preprocessor import Preprocessor, hash_integers
from hpo.models.tabular.table import MAX_OUTPUTS, Table
from hpo.neighbors.arrays import as_read_only
from hpo.splitting.split import Split

MAX_CALIBRATION_ROWS = 2000
MAX_CALIBRATION_CELLS = 2_000_000  # rows × labels
# Feature weights are learned on the residuals at this `trend`, and then serve every `trend`.
TREND_FOR_WEIGHT_LEARNING = 0.5
LEAVE_ONE_OUT_PARTITIONS = 5
MAX_CACHED_INPUT_CELLS = 1_000_000  # rows × inputs


class FoldState:
    """Everything that is fitted on the training `rows`. Each part is fitted on first use.

    Expensive parts are stored in `learned`, under names that contain a hash of `rows`.
    """

    def __init__(self, table: Table, rows: np.ndarray, learned: Arrays) -> None:
        self.table = table
        self.rows = rows
        self._learned = learned
        self._recent: dict[str, tuple[Hashable, Any]] = {}

    @cached_property
    def name(self) -> str:
        prefix = "table" if self.table.calendar_feature is None else "calendar"
        return f"{prefix}/{xxhash.xxh3_64_hexdigest(self.rows.astype('<i4').tobytes())}"

    def get_or_learn(self, part: str, learn: Callable[[], Arrays]) -> Arrays:
        """Return the arrays stored for these rows as `part`. If there are none, call `learn`."""
        prefix = f"{self.name}/{part}/"
        names = [name for name in list(self._learned) if name.startswith(prefix)]
        if names:
            return {name.removeprefix(prefix): self._learned[name] for name in names}
        with limit_blas_threads():
            arrays = learn()
        self._learned.update({prefix + name: array for name, array in arrays.items()})
        return arrays

    def get_recent[T](self, part: str, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the result of `compute`. Only that of the latest `key` is kept for each `part`."""
        entry = self._recent.get(part)
        if entry is None or entry[0] != key:
            entry = self._recent[part] = key, compute()
        return entry[1]

    @property
    def target_mean(self) -> float:
        """The mean of a regression's target over `rows`."""
        return self._target_scale[0]

    @cached_property
    def label_frequencies(self) -> np.ndarray:
        """Each label's fraction of the rows, smoothed by half a row so that none is 0."""
        counts = np.bincount(self.table.target[self.rows], minlength=self.table.label_count) + 0.5
        return counts / counts.sum()

    @cached_property
    def output_labels(self) -> np.ndarray:
        """The label index of each column of `compute_outputs`."""
        if self.table.label_count <= 2:
            return np.array([self.table.label_count - 1])
        return np.argsort(-self.label_frequencies, kind="stable")[:MAX_OUTPUTS]

    def compute_outputs(self) -> np.ndarray:
        """Return the (rows, outputs) standardized targets or one-hot labels of `rows`."""
        target = self.table.target[self.rows, None]
        if self.table.label_count:
            return (target == self.output_labels).astype(np.float64)
        mean, deviation = self._target_scale
        return (target - mean) / deviation

    @cached_property
    def preprocessor(self) -> Preprocessor:
        table = self.table
        return Preprocessor(table.inputs, table.train.values, self.rows, self.compute_outputs())

    def compute_train_inputs(self) -> np.ndarray:
        """Return the (rows, inputs) inputs of `rows`. They are shared, unless they are large."""
        compute = partial(self.preprocessor.transform_train_rows, self.table.groups[self.rows])
        if len(self.rows) * len(self.table.inputs) > MAX_CACHED_INPUT_CELLS:
            return compute()
        return as_read_only(self.get_recent("train inputs", None, compute))

    def compute_all_inputs(self, train_inputs: np.ndarray) -> np.ndarray:
        """Return the inputs of the whole table, given the result of `compute_train_inputs`."""
        input_values = self.preprocessor.transform(self.table.train.values)
        input_values[self.rows] = train_inputs
        return input_values

    @cached_property
    def trend(self) -> AdditiveModel:
        arrays = self.get_or_learn("trend", self._learn_trend)
        return AdditiveModel._make(arrays[name] for name in AdditiveModel._fields)

    def predict_trend(self, input_values: np.ndarray) -> np.ndarray:
        """Return (rows, outputs) values in the target's units, or `output_labels` probabilities."""
        mean, deviation = self._target_scale
        return self.trend.predict(input_values) * deviation + mean

    def predict_query_trend(self, features: Any) -> np.ndarray:
        """Return the trend at new rows, given their `Dataset.features`."""
        return self.predict_trend(self.preprocessor.transform(features))

    @cached_property
    def table_trend(self) -> np.ndarray:
        """The trend at every row of the table. Outside `rows`, it is an out-of-fold prediction."""
        return self.predict_trend(self.compute_all_inputs(self.compute_train_inputs()))

    @cached_property
    def calibration_positions(self) -> np.ndarray:
        """The positions in `rows` of a sample that is as balanced by label as possible."""
        order = np.argsort(hash_integers(self.rows), kind="stable")
        labels = self.table.target[self.rows][order]
        label_counts = np.bincount(labels)
        label_starts = np.repeat(np.cumsum(label_counts) - label_counts, label_counts)
        ranks_in_label = np.empty(len(order), np.intp)
        ranks_in_label[np.argsort(labels, kind="stable")] = np.arange(len(order)) - label_starts
        sample_size = min(MAX_CALIBRATION_ROWS, MAX_CALIBRATION_CELLS // self.table.label_count)
        return np.sort(order[np.argsort(ranks_in_label, kind="stable")[:sample_size]])

    def get_calibration_trend(self) -> np.ndarray:
        """Return the leave-one-out trend at each of the `calibration_positions`."""
        return self.get_or_learn("trend", self._learn_trend)["left_out"].astype(np.float64)

    def get_learned_columns(self, metric: str, train_inputs: np.ndarray) -> LearnedColumns:
        """Return the weighted columns for the `metric` manhattan, euclidean or haversine."""
        table = self.table
        coordinates = table.coordinate_columns if metric == "haversine" else None
        candidates = CandidateColumns(table.inputs, train_inputs, self.trend, coordinates)

        def learn_column_weights() -> Arrays:
            _, left_out_trend = self._fitted_trend
            residuals = self.compute_outputs() - TREND_FOR_WEIGHT_LEARNING * left_out_trend
            power = 1 if metric == "manhattan" else 2
            groups = table.groups[self.rows]
            return learn_columns(candidates, train_inputs, residuals, groups, power)

        return LearnedColumns(candidates, self.get_or_learn(metric, learn_column_weights))

    @cached_property
    def _target_scale(self) -> tuple[float, float]:
        """The mean and standard deviation of the target, or 0 and 1 for labels."""
        if self.table.label_count:
            return 0.0, 1.0
        target = self.table.target[self.rows]
        unit = np.abs(target).max() or 1.0  # keeps the squares from overflowing
        return float(target.mean()), float((target / unit).std() * unit) or 1.0

    @cached_property
    def _fitted_trend(self) -> tuple[AdditiveModel, np.ndarray]:
        return fit_additive_model(
            self.table.inputs,
            self.compute_train_inputs(),
            self.compute_outputs(),
            is_classification=self.table.label_count > 0,
        )

    def _learn_trend(self) -> Arrays:
        trend, left_out_trend = self._fitted_trend
        positions = self.calibration_positions if self.table.label_count else slice(0)
        return trend._asdict() | {"left_out": left_out_trend[positions].astype(np.float32)}


def partition_queries(
    table: Table, split: Split, learned: Arrays, state_type: type[FoldState] = FoldState
) -> list[tuple[FoldState, np.ndarray | slice]]:
    """Return each fold's state, with the positions of the queries that it predicts.

    A split without folds would need one state per group, so its groups are assigned to a few
    partitions. A query's state then omits its whole partition, and its neighbors only its group.
    """
    if not len(split.rows):
        return []
    if split.has_folds:
        return [
            (state_type(table, fold.train_rows, learned), fold.queries)
            for fold in split.iter_folds(table.groups, refit=False)
            if fold.train_rows is not None
        ]
    groups, group_indices = np.unique(table.groups, return_inverse=True)
    group_ranks = np.argsort(np.argsort(hash_integers(groups), kind="stable"))
    row_partitions = (group_ranks % LEAVE_ONE_OUT_PARTITIONS)[group_indices]
    query_partitions = row_partitions[split.rows]
    return [
        (
            state_type(
                table, np.flatnonzero(row_partitions != partition).astype(np.int32), learned
            ),
            np.flatnonzero(query_partitions == partition),
        )
        for partition in np.unique(query_partitions)
    ]
