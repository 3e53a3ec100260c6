"""The base class of settings and results, and validation with user-facing error messages."""

from collections.abc import Collection, Iterable
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from hpo.errors import HpoError, suggest_name


class FrozenModel(BaseModel):
    """An immutable pydantic model that rejects unknown keys and non-finite numbers."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, values: Any) -> Any:
        return cls.normalize_keys(values) if isinstance(values, dict) else values

    @classmethod
    def normalize_keys(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Check the input keys and return `values` by field name. Override to accept aliases."""
        reject_unknown_keys(values, cls.model_fields)
        return values


def reject_unknown_keys(keys: Iterable[str], known_keys: Collection[str]) -> None:
    """Raise ValueError for the first of `keys` that is not in `known_keys`."""
    for key in keys:
        if key not in known_keys:
            remedy = suggest_name(key, known_keys) or f" The keys are {', '.join(known_keys)}."
            raise ValueError(f"unknown key {key!r}.{remedy}")


def validate_settings[M: BaseModel](model: type[M], values: dict[str, Any], source: str = "") -> M:
    """Build `model` from `values`, or raise an HpoError for the first validation error.

    The message has the form "source: dotted.key: problem". `source` is usually a file name.
    """
    try:
        return model.model_validate(values)
    except ValidationError as validation_error:
        error = validation_error.errors()[0]
        key = ".".join(str(part) for part in error["loc"])
        if error["type"] == "value_error":
            message = str(error["ctx"]["error"])
        elif error["type"] == "missing":
            message = "is missing. Add it."
        else:
            message = f"cannot be {error['input']!r}. {error['msg']}."
        raise HpoError(": ".join(filter(None, [source, key, message]))) from None
