"""All that differs between the tasks at inference time, behind one interface."""

from typing import ClassVar

from hpo.errors import HpoError
from hpo.tasks.base import Task
from hpo.tasks.recommendation import RecommendationTask
from hpo.tasks.tabular import ClassificationTask

MAX_SUBMISSION_CELLS = 100_000_000  # about 1.5 GB of CSV
RANKED_LISTS_HINT = (
    "Write each list's best items instead, with `hpo recommend STUDY FILE --top 20 -o OUTPUT` "
    "or with --top for `hpo predict`."
)


class TaskOutputs:
    """The outputs that a task offers besides its point predictions."""

    has_intervals: ClassVar[bool] = False
    ensemble_uses_test_set: ClassVar[bool] = False  # as additional neighbors

    def __init__(self, task: Task) -> None:
        self.task = task

    def get_probability_labels(self) -> list[str]:
        """Return the label of each column of probabilities, or [] if the columns are items."""
        return []

    def get_default_top(self) -> int:
        """Return the default number of recommendations per query."""
        raise HpoError("--top ranks items, and this model is of a table. Leave it out.")

    def check_probabilities(self) -> None:
        """Raise `HpoError` if the task has no probabilities."""

    def check_submission_size(self, row_count: int) -> None:
        """Raise `HpoError` if a submission for `row_count` queries would be too large."""


class ClassificationOutputs(TaskOutputs):
    task: ClassificationTask

    def get_probability_labels(self) -> list[str]:
        return self.task.labels.tolist()


class RegressionOutputs(TaskOutputs):
    has_intervals = True

    def check_probabilities(self) -> None:
        raise HpoError("A regress study predicts values, so leave out --probabilities.")


class RecommendationOutputs(TaskOutputs):
    task: RecommendationTask
    ensemble_uses_test_set = True

    def get_default_top(self) -> int:
        return self.task.top

    def check_submission_size(self, row_count: int) -> None:
        item_count = len(self.task.train.columns)
        line_count = row_count * item_count
        if line_count > MAX_SUBMISSION_CELLS:
            raise HpoError(
                f"A submission has a line for every cell, and {row_count:,} lists × "
                f"{item_count:,} items would make {line_count:,} lines. "
                f"The limit is {MAX_SUBMISSION_CELLS:,}. {RANKED_LISTS_HINT}"
            )


TASK_OUTPUTS: dict[str, type[TaskOutputs]] = {
    "classify": ClassificationOutputs,
    "regress": RegressionOutputs,
    "recommend": RecommendationOutputs,
}
