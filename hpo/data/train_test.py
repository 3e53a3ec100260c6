"""A study's training and test sets, with their schema."""

from dataclasses import dataclass, field, replace
from typing import Self

from hpo.data.dataset import DataKind, Dataset, SubmissionTemplate
from hpo.data.schema import Schema


@dataclass(frozen=True)
class TrainTestData:
    """A study's data. `test` has the columns of `train`, in the same order, and no target."""

    train: Dataset
    test: Dataset | None = None
    template: SubmissionTemplate | None = None
    notes: tuple[str, ...] = ()  # messages about what was dropped, merged or filled in
    target_name: str | None = None  # of a DataFrame's target; a file's is in its settings
    schema: Schema = field(kw_only=True)

    def __post_init__(self) -> None:
        # Context can be attached after the schema is inferred, from a file or frame of its own.
        has_context = self.train.context is not None
        if self.schema.has_context != has_context:
            schema = self.schema.model_copy(update={"has_context": has_context})
            object.__setattr__(self, "schema", schema)

    def with_kind(self, kind: DataKind) -> Self:
        """Return a copy in which both datasets and the schema have `kind`."""
        return replace(
            self,
            train=replace(self.train, kind=kind),
            test=None if self.test is None else replace(self.test, kind=kind),
            schema=self.schema.with_kind(kind),
        )
