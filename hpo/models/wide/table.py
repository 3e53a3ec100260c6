"""The parts of a wide table's training set that all folds share."""

from copy import copy
from dataclasses import replace

import numpy as np

from hpo.data.blocks import WideRows
from hpo.data.column_types.vector import MAX_VECTOR_MAGNITUDE
from hpo.data.embedding_columns import find_embedding_columns
from hpo.models.tabular.table import Table
from hpo.models.wide.features import make_feature
from hpo.tasks.base import Task


class WideTable(Table):
    """`train` and `inputs` have only the *scalar* columns, and `features` has the wide ones.

    Numeric columns that form an embedding become one wide feature.
    """

    def __init__(self, task: Task, calendar_feature: int | None = None) -> None:
        train = task.train
        self._embedding_columns = embedding = find_embedding_columns(train)
        self._scalar_columns = np.setdiff1d(np.arange(len(train.columns)), embedding)
        self._embedding_name = f"{train.columns[embedding[0]]}…" if len(embedding) else ""
        rows = self.split_features(train.features)
        names = tuple(train.columns[column] for column in self._scalar_columns)
        scalar_task = copy(task)
        scalar_task.train = replace(train, columns=names, values=rows.values, blocks={})
        calendar_name = None if calendar_feature is None else train.columns[calendar_feature]
        super().__init__(
            scalar_task, names.index(calendar_name) if calendar_name in names else None
        )
        self.features = [
            make_feature(name, f"block{index}", block)
            for index, (name, block) in enumerate(rows.blocks.items())
        ]

    def split_features(self, features: np.ndarray | WideRows) -> WideRows:
        """Separate the `Dataset.features` of any rows into scalar columns and wide features."""
        rows = features if isinstance(features, WideRows) else WideRows(features, {})
        if not len(self._embedding_columns):
            return rows
        with np.errstate(over="ignore"):
            vectors = rows.values.astype(np.float32).take(self._embedding_columns, axis=1)
        vectors[np.isnan(vectors)] = 0
        np.clip(vectors, -MAX_VECTOR_MAGNITUDE, MAX_VECTOR_MAGNITUDE, out=vectors)
        blocks = rows.blocks | {self._embedding_name: vectors}
        return WideRows(rows.values.take(self._scalar_columns, axis=1), blocks)
