"""Exclude the records of a shop's export that are not purchases by a known user."""

import numpy as np

from hpo.config.data import LongColumns
from hpo.data.frame import Frame
from hpo.data.layouts.columns import vocabulary
from hpo.errors import HpoError

_QUANTITY_NAMES = ("quantity", "qty", "units", "menge", "quantité", "cantidad", "count")


def may_have_returns(names: LongColumns) -> bool:
    """Return False for the columns of checklists, where a negative count or no id is an error."""
    checklist_names = vocabulary.SPECIFIC_CHECKLIST_NAMES + vocabulary.SITE_NAMES
    is_checklist_column = vocabulary.normalize_header(names.user) in checklist_names
    is_survey = is_checklist_column or vocabulary.is_species_column(names.item)
    return names.spelling == "user-item" or not is_survey


def exclude_records(
    frame: Frame, user_column: int, count_column: int | None, notes: list[str]
) -> Frame:
    """Return `frame` without returns and rows that have no user, and count both in `notes`.

    A return has a negative quantity, whether or not the quantity is the `count_column`.
    """
    lacks_user = frame.encode_column(user_column).missing_mask
    masks_by_reason = {f"rows without {frame.header[user_column]!r}": lacks_user}
    quantity_columns = vocabulary.find_columns(frame.header, _QUANTITY_NAMES)
    if count_column is not None and not vocabulary.is_rating(frame.header[count_column]):
        quantity_columns = [count_column]
    for column in quantity_columns[:1]:
        is_return = (frame.parse_numbers(column, counts=True).values < 0) & ~lacks_user
        masks_by_reason[f"returns, which have a negative {frame.header[column]!r}"] = is_return
    is_excluded = np.any(list(masks_by_reason.values()), axis=0)
    if is_excluded.all():
        reasons = " and ".join(reason for reason, mask in masks_by_reason.items() if mask.any())
        raise HpoError(f"{frame.name} has only {reasons}. Check it, and `columns` (--columns).")
    notes += [
        f"{frame.name}: left out {reason}: {mask.sum():,}."
        for reason, mask in masks_by_reason.items()
        if mask.any()
    ]
    return frame.take(np.flatnonzero(~is_excluded)) if is_excluded.any() else frame
