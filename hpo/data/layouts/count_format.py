"""The rules for reading count files that are inferred once, from the training file."""

from collections.abc import Sequence

import numpy as np

from hpo.config.base import FrozenModel
from hpo.config.data import DataSettings, DateOrder
from hpo.data.dataset import DataKind, Dataset
from hpo.data.layouts.columns import vocabulary


class TimeFormat(FrozenModel):
    """How the time column of a long file is converted to days."""

    column: str
    units_per_day: float | None = None  # of a column of numbers; None for dates
    date_order: DateOrder | None = None
    min_year: int | None = None  # the first of the 100 years that two digits stand for


class CountFormat(FrozenModel):
    """Rules that would otherwise be inferred from the rows of each query file.

    Attributes:
        exact_item_names: Whether items are ids, in which case and punctuation are significant.
        has_basket_ids: Whether each line of a baskets file starts with an id. None if the
            training data does not determine it.
        status_column: The column of a long file that marks records as present or absent. It is
            "" if the training file has a column named like one that holds other values, and None
            if it has no such column.
        time: The column of a long file that orders each user's records, if there is one.
        is_item_log: Whether a long file is a log of users and items. Returns and rows without a
            user are then left out, and an unnamed column of ratings is no count.
    """

    exact_item_names: bool = False
    has_basket_ids: bool | None = None
    status_column: str | None = None
    time: TimeFormat | None = None
    is_item_log: bool = False

    @classmethod
    def from_dataset(cls, train: Dataset, settings: DataSettings | None = None) -> CountFormat:
        """Derive the format from `train` and its resolved `settings`, without reading a file."""
        has_item_ids = are_item_ids(train.columns)
        if settings and settings.layout == "baskets":
            row_numbers = np.arange(1, len(train) + 1).astype(str)
            # The ids 1, 2, 3 may be the file's own, or may have been generated.
            has_basket_ids = None if np.array_equal(train.ids, row_numbers) else True
            return cls(exact_item_names=has_item_ids, has_basket_ids=has_basket_ids)
        if settings and settings.columns:
            has_item_ids = has_item_ids and vocabulary.is_item_column(settings.columns.item)
        else:
            has_item_ids = has_item_ids and not settings and train.kind is DataKind.INTERACTIONS
        return cls(exact_item_names=has_item_ids)


def are_item_ids(items: Sequence[str]) -> bool:
    """Return whether `items` look like ids (aB3 differs from Ab3), as opposed to typed names."""
    characters = "".join(items)
    return " " not in characters and any(map(str.isdigit, characters))
