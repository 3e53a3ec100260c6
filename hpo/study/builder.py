"""Resolve settings and data into a study's definition, or list how they differ from one."""

from functools import cached_property
from typing import Any

from joblib import cpu_count

from hpo.config.definition import Definition
from hpo.config.space import Space, parse_space
from hpo.config.study import Settings, Validation
from hpo.data.dataset import Arrays, DataKind
from hpo.data.fingerprints import compute_fingerprints
from hpo.data.train_test import TrainTestData
from hpo.models.base import SpaceRequest
from hpo.models.catalog import ModelCatalog
from hpo.models.objective import Objective
from hpo.models.registry import get_search_space_spec
from hpo.splitting.split import Splits
from hpo.storage.arrays import compute_digest
from hpo.storage.parts import serialize_data, serialize_splits
from hpo.tasks.base import Task
from hpo.tasks.recommendation import has_binary_values
from hpo.tasks.registry import create_task, resolve_validation

_PART_DESCRIPTIONS = {
    "train": "the training data",
    "test": "the test data",
    "form": "the submission's ids",
}


class StudyBuilder:
    """Resolves each part of a study when it is first accessed.

    `validation` and `splits` are given when they are inherited from another study, or from `cv`.
    """

    def __init__(
        self,
        settings: Settings,
        data: TrainTestData,
        validation: Validation | None = None,
        splits: Splits | None = None,
    ) -> None:
        # Hiding a fraction of binary rows is how user-item data is tested, whatever its format.
        hide = (validation or settings.validation).hide
        if isinstance(hide, float) and has_binary_values(data.train.values):
            data = data.with_kind(DataKind.INTERACTIONS)
        if settings.data and settings.data.time is not None and data.train.kind is DataKind.TABLE:
            # The splitter sees only [validation], which is stored with every model.
            given = settings.validation.model_copy(update={"time": settings.data.time})
            settings = settings.model_copy(update={"validation": given})
        self.settings = settings
        self.data = data
        self._inherited_validation = validation
        self._inherited_splits = splits
        self._explicit_space = parse_space(settings.space, get_search_space_spec(settings.task))
        self._explicit_keys = (
            *(f"validation.{key}" for key in sorted(settings.validation.model_fields_set)),
            *(f"space.{name}" for name in self._explicit_space),
        )

    @cached_property
    def digests(self) -> dict[str, str]:
        """The checksum of each part of the data."""
        return {name: compute_digest(arrays) for name, arrays in self._data_parts.items()}

    @cached_property
    def validation(self) -> Validation:
        if self._inherited_validation:
            return self._inherited_validation
        return resolve_validation(self.settings.validation, self.settings.task, self.data)

    @cached_property
    def task(self) -> Task:
        return create_task(self.settings.task, self.data.train, self.validation)

    @cached_property
    def splits(self) -> Splits:
        return self._inherited_splits or self.task.make_splits()

    @cached_property
    def space(self) -> Space:
        is_grid = self.settings.search.sampler == "grid"
        request = SpaceRequest(self._explicit_space, self.splits.search, self.data.test, is_grid)
        return ModelCatalog(self.task).resolve_space(request)

    @cached_property
    def objective(self) -> Objective:
        """The study's objective, with everything fitted that its trials share."""
        learned = ModelCatalog(self.task).learn(self.space, self.splits)
        return Objective(ModelCatalog(self.task, learned), self.splits.search, threads=cpu_count())

    def build_definition(self) -> tuple[Definition, dict[str, Arrays]]:
        """Return the definition, and the arrays to store with it by the name of their part."""
        derived_parts = {"splits": serialize_splits(self.splits, self.task.groups)}
        if learned := self.objective.catalog.learned:
            derived_parts["learned"] = learned
        derived_digests = {name: compute_digest(arrays) for name, arrays in derived_parts.items()}
        definition = Definition(
            task=self.settings.task,
            data=self.settings.data,
            validation=self.validation,
            maximize=self.task.scorer.maximize,
            search=self.settings.search,
            space=_format_space(self.space),
            digests=self.digests | derived_digests,
            explicit_keys=self._explicit_keys,
            note="\n".join(self.task.describe_validation(self.splits)),
            target_name=self.data.target_name,
            fingerprints=compute_fingerprints(self.settings.data),
        )
        return definition, self._data_parts | derived_parts

    def list_scoring_changes(self, stored: Definition) -> list[str]:
        """Return the changes that make the scores of `stored` incomparable with this study's."""
        if stored.task != self.settings.task:
            return [f"the task was {stored.task} and is now {self.settings.task}"]
        if changes := self._list_data_changes(stored, ["train"]):
            return changes
        old, new = dict(stored.validation), dict(self.validation)
        old_code, new_code = old.pop("custom_score"), new.pop("custom_score")
        if old_code != new_code and old["score"] == new["score"]:
            return [f"the code of the score {stored.score} changed"]
        if not (old_code or new_code):  # a built-in score implies its direction
            del old["direction"], new["direction"]
        return self._list_key_changes("validation", stored, old, new)

    def list_search_changes(self, stored: Definition) -> list[str]:
        """Return the other changes that prevent `stored` from resuming."""
        return self._list_data_changes(stored, ["test", "form"]) + self.list_space_changes(stored)

    def list_space_changes(self, stored: Definition) -> list[str]:
        old_sampler, new_sampler = stored.search.sampler, self.settings.search.sampler
        if (old_sampler == "grid") != (new_sampler == "grid"):
            return [f"the sampler was {old_sampler} and is now {new_sampler}"]
        old, new = _format_space(stored.dimensions), _format_space(self.space)
        return self._list_key_changes("space", stored, old, new)

    @cached_property
    def _data_parts(self) -> dict[str, Arrays]:
        return serialize_data(self.data)

    def _list_data_changes(self, stored: Definition, parts: list[str]) -> list[str]:
        return [
            f"{_PART_DESCRIPTIONS[part]} changed"
            for part in parts
            if stored.digests.get(part) != self.digests.get(part)
        ]

    def _list_key_changes(
        self, section: str, stored: Definition, old: dict[str, Any], new: dict[str, Any]
    ) -> list[str]:
        """A key that neither study sets explicitly counts as unchanged, whatever its defaults."""
        explicit_keys = {*stored.explicit_keys, *self._explicit_keys}
        return [
            f"[{section}] {key} was {old.get(key, 'unused')} and is now {new.get(key, 'unused')}"
            for key in old | new
            if f"{section}.{key}" in explicit_keys and old.get(key) != new.get(key)
        ]


def _format_space(space: Space) -> dict[str, Any]:
    return {name: dimension.to_toml() for name, dimension in space.items()}
