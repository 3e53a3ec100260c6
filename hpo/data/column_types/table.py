"""Assemble encoded features into a dataset."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hpo.data.blocks import Block
from hpo.data.column_types.base import ColumnType
from hpo.data.column_types.category import CategoryColumn
from hpo.data.column_types.date import DateColumn
from hpo.data.dataset import DataKind, Dataset


def assemble_table(
    ids: NDArray[np.str_], features: Sequence[ColumnType], encoded: Sequence[Block]
) -> Dataset:
    """Return the dataset of `encoded`, which has the result of each feature's `encode`."""
    pairs = list(zip(features, encoded, strict=True))
    columns = [values for feature, values in pairs if not feature.is_wide]
    blocks = {feature.name: block for feature, block in pairs if feature.is_wide}
    return make_table(ids, features, np.column_stack(columns or [np.empty((len(ids), 0))]), blocks)


def make_table(
    ids: NDArray[np.str_],
    features: Sequence[ColumnType],
    values: NDArray[np.floating],
    blocks: dict[str, Block] | None = None,
) -> Dataset:
    """Wrap `values`, of shape (rows, outputs of all `features`), and `blocks` in a dataset."""
    # `type` is compared first because isinstance is slow on pydantic models.
    other_features = [feature for feature in features if feature.type != "number"]
    return Dataset(
        ids,
        tuple(name for feature in features for name in feature.get_output_names()),
        values,
        levels={
            feature.name: feature.levels
            for feature in other_features
            if isinstance(feature, CategoryColumn)
        },
        dates=tuple(feature.name for feature in other_features if isinstance(feature, DateColumn)),
        kind=DataKind.TABLE,
        blocks=blocks or {},
    )
