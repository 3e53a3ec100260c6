"""Summarize how many rows have context, without quoting any of it."""

from hpo.data.dataset import Dataset

_FIELD_NAMES = ("a place", "a date", "an observer")


def format_coverage(dataset: Dataset) -> str:
    """Return text such as "a place for all, a date for 120", or "none"."""
    if not dataset.context:
        return "none"
    counts = dataset.context.get_known_mask().sum(axis=0).tolist()
    parts = [
        f"{field} for {'all' if count == len(dataset) else f'{count:,}'}"
        for field, count in zip(_FIELD_NAMES, counts, strict=True)
        if count
    ]
    return ", ".join(parts) or "none"
