"""A study's fully resolved settings, as stored in the database."""

from functools import cached_property
from typing import Any

from pydantic import Field

from hpo.config.base import FrozenModel
from hpo.config.data import DataSettings
from hpo.config.space import Space, load_space
from hpo.config.study import Search, Validation
from hpo.config.tasks import TaskName

# Increment this whenever a change can alter a trial's score, and add a rule for the affected trials
# to `storage/migrations/model_versions.py`. Workers reject a study of another version, and cache
# keys include it.
MODEL_VERSION = 3


class Definition(FrozenModel):
    """Everything that is needed to score a trial, except the arrays. All defaults are resolved."""

    model_version: int = MODEL_VERSION
    task: TaskName
    data: DataSettings | None
    validation: Validation
    maximize: bool
    search: Search
    space: dict[str, Any]  # in study file syntax, with every parameter that a trial can use
    digests: dict[str, str]  # by stored part: "train", "test", "splits" and so on
    explicit_keys: tuple[str, ...]  # each "section.key" that the user set, rather than a default
    note: str  # a description of the data and the validation
    target_name: str | None = None  # for a DataFrame; a file's target is `data.target`
    fingerprints: dict[str, str] = Field(default_factory=dict)  # of the files, by [data] key

    @cached_property
    def dimensions(self) -> Space:
        """`space`, parsed."""
        return load_space(self.space)

    @property
    def score(self) -> str:
        """The name of the scorer."""
        return str(self.validation.score)
