"""The input and the output of every layout's reader."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpo.config.data import DataSettings
from hpo.data.dataset import Dataset
from hpo.data.frame import Frame
from hpo.data.layouts.count_format import CountFormat
from hpo.data.names import normalize_name


@dataclass(frozen=True)
class ReadOptions:
    settings: DataSettings
    known_columns: Sequence[str] = ()  # the training set's items or features; empty for training
    is_proposing: bool = False  # `hpo init` chooses a group column and drops doubtful columns
    stored_format: CountFormat | None = None  # of a study whose training file is read again


@dataclass
class ParsedFile:
    """One file's dataset, and how it was read."""

    name: str
    dataset: Dataset
    notes: list[str] = field(default_factory=list)
    inferred_settings: dict[str, Any] = field(default_factory=dict)  # by [data] key
    has_only_observed_items: bool = False  # a long file has no column for an item without records
    normalize_item: Callable[[str], str] = normalize_name  # equal results identify one item
    frame: Frame | None = None  # the cells that `dataset` was parsed from
    source_rows: NDArray[np.integer] | None = None  # a `frame` row for each row; None if one-to-one

    def get_row_frame(self) -> Frame | None:
        """Return the file's columns with one cell for each row of `dataset`."""
        if self.frame is None or self.source_rows is None:
            return self.frame
        return self.frame.take(self.source_rows)
