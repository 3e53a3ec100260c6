"""Upgrade the header and the parts of a model file, one format at a time."""

from collections.abc import Callable
from typing import Any

from hpo.config.data import DataSettings
from hpo.config.study import Validation
from hpo.data.dataset import Arrays
from hpo.storage.migrations.parts import UpgradeContext, upgrade_parts

_Header = dict[str, Any]
_Parts = dict[str, Arrays]


def _upgrade_format_1(header: _Header, parts: _Parts) -> tuple[_Header, _Parts]:
    """Format 1 had no schema, and copied the study's stack in whatever format that had."""
    context = UpgradeContext(
        task=header["task"],
        data=DataSettings.model_validate(header["data"]) if header["data"] else None,
        validation=Validation.model_validate(header["validation"]),
        load_train=lambda: parts["train"],
    )
    return header, upgrade_parts(parts, context)


_STEPS: dict[int, Callable[[_Header, _Parts], tuple[_Header, _Parts]]] = {1: _upgrade_format_1}


def upgrade_model_file(version: int, header: _Header, parts: _Parts) -> tuple[_Header, _Parts]:
    """Convert `header` and `parts` from the format `version` to the next one."""
    return _STEPS[version](header, parts)
