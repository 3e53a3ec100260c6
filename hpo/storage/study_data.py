"""The data of a stored study, loaded lazily and ready for scoring trials."""

from functools import cached_property

from hpo.config.definition import MODEL_VERSION
from hpo.data.dataset import Arrays, Dataset, SubmissionTemplate
from hpo.data.schema import Schema
from hpo.models.cache import Cache, ScopedCache
from hpo.models.catalog import ModelCatalog
from hpo.models.objective import Objective
from hpo.splitting.split import Splits
from hpo.storage.migrations.parts import UpgradeContext, upgrade_part
from hpo.storage.parts import (
    SCHEMA_PART,
    deserialize_dataset,
    deserialize_schema,
    deserialize_template,
)
from hpo.storage.studies import StoredStudy
from hpo.tasks.base import Task
from hpo.tasks.registry import restore_task


class StudyData:
    """A study's parts as objects. Each is read on first use, and upgraded to the current format."""

    def __init__(self, study: StoredStudy) -> None:
        self._study = study

    @cached_property
    def schema(self) -> Schema:
        return deserialize_schema(self._load_part(SCHEMA_PART))

    @cached_property
    def train(self) -> Dataset:
        return deserialize_dataset(self._train_arrays, self.schema.kind)

    @cached_property
    def task(self) -> Task:
        definition = self._study.definition
        groups = self._split_arrays["groups"]
        return restore_task(definition.task, self.train, definition.validation, groups)

    @cached_property
    def catalog(self) -> ModelCatalog:
        return ModelCatalog(self.task, self._load_part("learned") or None)

    @cached_property
    def splits(self) -> Splits:
        return Splits.from_arrays(self._split_arrays)

    def load_test_set(self) -> Dataset | None:
        arrays = self._load_part("test")
        return deserialize_dataset(arrays, self.schema.kind) if arrays else None

    def load_template(self) -> SubmissionTemplate | None:
        arrays = self._load_part("form")
        return deserialize_template(arrays) if arrays else None

    def load_stack(self) -> Arrays | None:
        """Return the arrays of the ensemble that `hpo stack` stored, if any."""
        return self._load_part("stack") or None

    def make_objective(self, cache: Cache, threads: int = 1) -> Objective:
        """Return the objective that scores trials. `threads` are used to build missing caches."""
        space = self._study.definition.dimensions
        return Objective(self.catalog, self.splits.search, space, self.scope_cache(cache), threads)

    def scope_cache(self, cache: Cache) -> Cache:
        """Return a view of `cache` that is shared only by studies with the same data and splits."""
        definition = self._study.definition
        digests = [definition.digests.get(name, "") for name in ("train", "splits", "learned")]
        scope = {"task": definition.task, "data": "".join(digests), "version": MODEL_VERSION}
        return ScopedCache(cache, scope)

    @cached_property
    def _train_arrays(self) -> Arrays:
        return self._load_part("train")

    @cached_property
    def _split_arrays(self) -> Arrays:
        return self._load_part("splits")

    def _load_part(self, name: str) -> Arrays:
        definition = self._study.definition
        context = UpgradeContext(
            task=definition.task,
            data=definition.data,
            validation=definition.validation,
            load_train=lambda: self._train_arrays,
        )
        return upgrade_part(name, self._study.load_arrays(name) or {}, context)
