"""The study file: its sections, and how it is read."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, override

from pydantic import Field, field_validator, model_validator

from hpo.config.base import FrozenModel, validate_settings
from hpo.config.data import PATH_KEYS, DataSettings
from hpo.config.tasks import TABLE_TASKS, TaskName, check_target
from hpo.errors import HpoError

_MAX_COUNT = 10**9
_MAX_NAME_LENGTH = 200

Count = Annotated[int, Field(ge=1, le=_MAX_COUNT, strict=True)]
Seed = Annotated[int, Field(ge=0, lt=2**63, strict=True)]
Distance = Annotated[float, Field(ge=0, strict=True)]

# The [validation] keys that only the tasks on tables accept.
TABLE_KEYS = ("time", "horizon", "gap", "buffer", "near_duplicates", "group_duplicates", "cv")
# The [validation] keys that only the recommend task accepts.
RECOMMENDATION_KEYS = ("hide", "hide_rule", "top", "min_species", "repeats")


class HideRange(FrozenModel):
    """Each query has from `low` to `high` items hidden, and keeps at least one visible."""

    low: Annotated[int, Field(ge=0, strict=True)]
    high: Count

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"low {self.low} is above high {self.high}. Swap them.")
        return self

    def __str__(self) -> str:
        return f"{self.low} to {self.high}"


Hide = int | float | HideRange  # a count, a fraction of each row's items, or a range of counts


class CustomScore(FrozenModel):
    """What a study and a model file record of a score that is not built in."""

    digest: str  # of its code; empty for a scorer that scikit-learn provides by name
    needs_probabilities: bool


class Validation(FrozenModel):
    """The [validation] section. None selects a default that depends on the task or the data."""

    scheme: str | None = None  # a name in `hpo.splitting.registry`, which validates it
    folds: Annotated[int, Field(ge=2, strict=True)] = 5
    queries: Count | None = None
    hide: Hide = 5
    hide_rule: Literal["uniform", "count"] = "uniform"
    top: Count | None = None
    min_species: Count | None = None
    repeats: Annotated[bool, Field(strict=True)] | None = None  # recommend a user's own items too
    audit: Annotated[float, Field(ge=0, le=0.5, strict=True)] | None = None
    blocks: Annotated[int, Field(ge=2, le=10**6, strict=True)] | None = None
    # Whether a target without negative values gets no negative prediction. None in a stored
    # study means that it was created before predictions were clipped.
    clip: Annotated[bool, Field(strict=True)] | None = None
    time: Literal[False] | str | None = None  # a table's time column; `time` under [data] sets it
    horizon: Annotated[float, Field(gt=0, strict=True)] | None = None  # in days, for a date
    gap: Distance | None = None  # the time from the last training row to the first query
    buffer: tuple[Distance, ...] | None = None  # evenly spaced quantiles of the queries' distances
    near_duplicates: Distance | None = None  # rows within this distance are grouped; 0 for none
    # Whether identical rows are grouped. They are, unless this is False.
    group_duplicates: Annotated[bool, Field(strict=True)] | None = None
    cv: str | None = None  # the checksum of the folds that a scikit-learn splitter gave
    score: str | None = None  # a name in `hpo.scoring.registry`, which validates it
    direction: Literal["minimize", "maximize"] | None = None  # required with a custom score
    custom_score: CustomScore | None = None  # derived from `score`, never given
    # Whether a custom score gets calibrated probabilities, or else the fractions of the vote.
    calibrate: Annotated[bool, Field(strict=True)] = True
    average_folds: Annotated[bool, Field(strict=True)] = False  # score each fold on its own
    seed: Seed = 0

    @field_validator("buffer", mode="before")
    @classmethod
    def _validate_buffer(cls, buffer: Any) -> Any:
        if buffer is None:
            return None
        distances = buffer if isinstance(buffer, list | tuple) else [buffer]
        if not any(distances):
            raise ValueError(f"cannot be {buffer!r}. Give a distance above 0, or a list of them.")
        return distances

    @override
    @classmethod
    def normalize_keys(cls, values: dict[str, Any]) -> dict[str, Any]:
        """`min_items` is the name of `min_species` for user-item data."""
        if {"min_items", "min_species"} <= values.keys():
            raise ValueError("has both min_items and min_species, which are the same. Remove one.")
        renamed = {"min_species" if key == "min_items" else key: values[key] for key in values}
        return super().normalize_keys(renamed)

    @field_validator("hide", mode="before")
    @classmethod
    def _validate_hide(cls, hide: Any) -> Any:
        if isinstance(hide, dict | HideRange):
            return validate_settings(HideRange, dict(hide))
        is_count = type(hide) is int and 1 <= hide <= _MAX_COUNT
        is_fraction = type(hide) is float and 0 < hide < 1
        if is_count or is_fraction:
            return hide
        raise ValueError(
            f"cannot be {hide!r}. Give a whole number from 1, a fraction such as 0.2, "
            "or a range such as { low = 0, high = 5 }."
        )


class Search(FrozenModel):
    """The [search] section."""

    trials: Count | None = None
    sampler: str = "racing"  # a name in `hpo.samplers.registry`, which validates it
    early_stopping: Count | None = None  # trials without improvement that end the study
    seed: Seed = 0


class Settings(FrozenModel):
    """A whole study file, before defaults are resolved. `data` is None for in-memory data."""

    name: str
    task: TaskName = "recommend"
    data: DataSettings | None = None
    validation: Validation = Field(default_factory=Validation)
    search: Search = Field(default_factory=Search)
    space: dict[str, Any] = Field(default_factory=dict)

    @field_validator("name")
    @classmethod
    def _validate_name(cls, name: str) -> str:
        if not (name.strip() and name.isprintable() and len(name) <= _MAX_NAME_LENGTH):
            raise ValueError(f"give 1 to {_MAX_NAME_LENGTH} printable characters.")
        if name.lower().endswith(".toml"):
            raise ValueError(
                f"{name!r} ends in .toml, so commands would take it for a file. Choose another."
            )
        return name

    @model_validator(mode="after")
    def _check_task_keys(self) -> Self:
        for key in RECOMMENDATION_KEYS:
            if self.task in TABLE_TASKS and key in self.validation.model_fields_set:
                raise ValueError(f"[validation] {key} is for the recommend task. Remove it.")
        if self.task != "regress" and self.validation.clip is not None:
            raise ValueError("[validation] clip is for the regress task. Remove it.")
        for key in TABLE_KEYS:
            if self.task not in TABLE_TASKS and getattr(self.validation, key) is not None:
                raise ValueError(f"[validation] {key} is for tables. Remove it.")
        if self.data:
            check_target(self.task, bool(self.data.target))
        return self


class _DataSection(FrozenModel):
    data: DataSettings


def get_default_study_name(train: Path) -> str:
    """Return the name of the directory that holds the training file `train`."""
    return train.resolve().parent.name or "study"


def read_study_file(
    path: Path,
    name: str | None = None,
    infer_task: Callable[[str, DataSettings], TaskName] | None = None,
) -> Settings:
    """Read the study file at `path`. `name`, if given, overrides the name in the file.

    `infer_task` receives the name and [data] of a file that has a `target` and no `task`.
    Values that depend on a registry, such as [space] and the score, are validated by
    `hpo.study.settings`.
    """
    values = _read_values(path, name)
    if infer_task and "task" not in values:
        data = values["data"]
        if isinstance(data, dict) and data.get("target"):
            values["task"] = infer_task(str(values["name"]), read_data_settings(path))
    return validate_settings(Settings, values, str(path))


def read_data_settings(path: Path) -> DataSettings:
    """Read only [data] of the study file at `path`."""
    values = {"data": _read_values(path, None)["data"]}
    return validate_settings(_DataSection, values, str(path)).data


def _read_values(path: Path, name: str | None) -> dict[str, Any]:
    """Return the contents of the study file, with a name and with absolute paths."""
    values = _read_toml(path)
    data = values.setdefault("data", {})
    if isinstance(data, dict):
        for key in PATH_KEYS:
            if isinstance(data.get(key), str):
                data[key] = (path.parent / Path(data[key]).expanduser()).absolute()
        train = data.get("train")
        default_name = get_default_study_name(train) if isinstance(train, Path) else "study"
        values.setdefault("name", default_name)
    if name is not None:
        values["name"] = name
    return values


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise HpoError(
            f"Cannot read the study file {path}: {error.strerror}. `hpo init` writes one."
        ) from None
    except UnicodeDecodeError:
        raise HpoError(f"{path} is not a UTF-8 study file. Save it as UTF-8 text.") from None
    except tomllib.TOMLDecodeError as error:
        raise HpoError(f"{path} is not valid TOML: {error}. Fix that line.") from None
