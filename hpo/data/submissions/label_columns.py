"""Match class labels to the probability columns of a submission or a sample submission."""

from collections.abc import Sequence

from hpo.data.names import normalize_name


def find_column_label(column_name: str, labels: Sequence[str]) -> str | None:
    """Return the label that is `column_name`, or else the longest that ends it, as in Class_1."""
    if column_name in labels:
        return column_name
    key = normalize_name(column_name)
    suffixes = [label for label in labels if key.endswith(normalize_name(label))]
    return max(suffixes, key=len, default=None)


def match_label_columns(column_names: Sequence[str], labels: Sequence[str]) -> dict[str, int]:
    """Return the index in `column_names` of each of `labels` that has a column.

    If several columns match one label, the shortest name wins. For example, if `labels` has 1 but
    not 11, then Class_1 is the column of 1, and Class_11 is unmatched.
    """
    longest_first = sorted(range(len(column_names)), key=lambda index: -len(column_names[index]))
    return {
        label: index
        for index in longest_first
        if (label := find_column_label(column_names[index], labels)) is not None
    }
