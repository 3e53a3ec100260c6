"""Task names, and the rules that relate a task to its target column."""

from typing import Literal

from hpo.errors import HpoError

TaskName = Literal["recommend", "classify", "regress"]

TABLE_TASKS: tuple[TaskName, ...] = ("classify", "regress")
_MAX_INTEGER_LABELS = 20


def check_target(task: TaskName, has_target: bool) -> None:
    """Raise HpoError if a table task has no target, or if another task has one."""
    if task in TABLE_TASKS and not has_target:
        raise HpoError(
            f"The {task} task needs a target. Name the column to predict as `target` (--target)."
        )
    if task not in TABLE_TASKS and has_target:
        raise HpoError(
            f'The {task} task takes no target. Remove it, or set task = "classify" or "regress".'
        )


def is_low_cardinality(distinct_count: int, row_count: int) -> bool:
    """Return whether a numeric target has few enough distinct values to be class labels."""
    return distinct_count <= min(_MAX_INTEGER_LABELS, max(2, row_count // 4))


def infer_task(
    distinct_count: int, row_count: int, *, is_text: bool, is_integer: bool
) -> tuple[TaskName, str]:
    """Return the task for a target column, and the reason as a phrase for a message."""
    if is_text:
        return "classify", f"holds {distinct_count:,} labels"
    if is_integer and is_low_cardinality(distinct_count, row_count):
        return "classify", f"holds only {distinct_count} different whole numbers"
    return "regress", f"holds {distinct_count:,} different numbers"
