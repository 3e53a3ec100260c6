"""Upgrade the JSON of a stored `Definition`, one format at a time."""

import json
from collections.abc import Callable
from typing import Any


def _upgrade_format_1(definition: dict[str, Any]) -> None:
    """Format 1 stored typical distances, and maximized exactly the classify task's score."""
    definition.pop("typical", None)
    definition["maximise"] = definition["task"] == "classify"


def _upgrade_format_2(definition: dict[str, Any]) -> None:
    """Format 3 renames two keys, and the racing sampler, which had the name "tpe"."""
    if definition["search"].get("sampler", "tpe") == "tpe":
        definition["search"]["sampler"] = "racing"
    for old_key, new_key in (("maximise", "maximize"), ("stated", "explicit_keys")):
        if old_key in definition:
            definition[new_key] = definition.pop(old_key)


# The step for format N edits a definition in place, so that it is valid in format N + 1.
_STEPS: dict[int, Callable[[dict[str, Any]], None]] = {
    1: _upgrade_format_1,
    2: _upgrade_format_2,
}


def upgrade_definition(text: str, format_version: int) -> str:
    """Return the definition JSON `text`, written in `format_version`, in the current format."""
    definition = json.loads(text)
    for version, upgrade in _STEPS.items():
        if version >= format_version:
            upgrade(definition)
    return json.dumps(definition)
