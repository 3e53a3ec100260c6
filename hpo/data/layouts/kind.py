"""What the layout and the column names of a count file say about its kind of data."""

import numpy as np

from hpo.config.data import ITEM_LAYOUT_NAMES, DataSettings
from hpo.data.dataset import DataKind, Dataset
from hpo.data.layouts.columns import vocabulary

# As the id of a grid's rows. The other names of users and baskets also occur in surveys.
_SHOP_ID_PREFIXES = ("user", "customer", "client", "basket", "invoice", "receipt", "transaction")


def is_shop_id(name: str | None) -> bool:
    """Return whether a grid whose id column is `name` holds user-item data."""
    return vocabulary.normalize_header(name or "").startswith(_SHOP_ID_PREFIXES)


def format_layout(layout: str, id_name: str | None) -> str:
    """Return the name of `layout` in the words that suit a file with the id column `id_name`."""
    return ITEM_LAYOUT_NAMES.get(layout, layout) if is_shop_id(id_name) else layout


def has_user_item_layout(settings: DataSettings | None, train: Dataset) -> bool:
    """Return whether `train`, read with the resolved `settings`, is user-item data.

    That holds for baskets, a grid of customers, and `columns` with the keys `user` and `item`. In
    any other long file the column names decide. If they are not recognized, as in another language,
    a file of bare pairs is user-item data, and one with counts holds checklists.
    """
    if settings is None:
        return False
    if settings.layout == "baskets":
        return True
    if (columns := settings.columns) is None:
        return is_shop_id(settings.id)
    if columns.spelling == "user-item":
        return True
    if vocabulary.is_species_column(columns.item):
        return False
    user_names = vocabulary.USER_NAMES + vocabulary.BASKET_NAMES
    has_user_column = vocabulary.normalize_header(columns.user) in user_names
    has_item_column = vocabulary.normalize_header(columns.item) in vocabulary.ITEM_NAMES
    counts = np.asarray(train.values.data if train.is_sparse else train.values)
    return has_user_column or has_item_column or bool(((counts == 0) | (counts == 1)).all())


def respell_columns(settings: DataSettings, kind: DataKind) -> DataSettings:
    """Return `settings` with the keys `user` and `item` in `columns`, for user-item data."""
    if settings.columns is None or kind is not DataKind.INTERACTIONS:
        return settings
    columns = settings.columns.model_copy(update={"spelling": "user-item"})
    return settings.model_copy(update={"columns": columns})
