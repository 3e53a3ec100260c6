"""Format settings as a study file, with the defaults and alternatives as comments."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tomli_w

from hpo.config.data import PATH_KEYS, DataSettings
from hpo.config.tasks import TABLE_TASKS, TaskName
from hpo.data.layouts.kind import format_layout
from hpo.io.atomic import atomic_write
from hpo.models.registry import get_search_space_spec
from hpo.samplers.search_space import DEFAULT_TRIALS
from hpo.scoring.registry import SCORERS, get_scorer
from hpo.splitting.registry import SPLITTERS
from hpo.tasks.registry import TASKS

DEFAULT_HIDE = 5

_TEMPLATE = """\
{header}
# Paths are relative to this file.
[data]
{data}
[validation]
{validation}
# audit = 0.15                # the fraction of rows reserved to check the best trial
seed = 0

[search]
{trials}
sampler = "racing"            # or "tpe", "cmaes", "random", "qmc", "grid", "module:function"
# early_stopping = 200        # stop after this many trials without improvement
seed = 0

# A value pins a parameter, a list gives choices, and a table gives a range.
# What is left out is searched over its default range.
[space]
{space}"""
_VALIDATION_COMMENTS = {
    "hide": "hidden in each query: a count, a fraction, or { low = 0, high = 5 }",
    "hide_rule": '"uniform", or "count" to hide those with high counts more often',
    "repeats": "whether items that a user already has may be recommended",
    "top": "the length of each list of recommendations",
    "queries": "the maximum number of queries that score a trial",
}
_TRIALS_COMMENT = "the study's total: raise it and run again to continue"


def write_study_file(
    path: Path,
    name: str,
    task: TaskName,
    data: DataSettings,
    validation: dict[str, Any] | None = None,
    trials: int = DEFAULT_TRIALS,
    ranges: dict[str, Any] | None = None,
    data_comments: str = "",
    scheme: str | None = None,
) -> None:
    """Write the file. `ranges` and `scheme` are this data's defaults, if not the declared ones."""
    text = _TEMPLATE.format(
        header=tomli_w.dumps({"name": name, "task": task}),
        data=data_comments + _format_data(data, path.resolve().parent),
        validation=_format_validation(task, validation or {}, scheme),
        trials=_format_setting("trials", trials, _TRIALS_COMMENT, is_active=True),
        space=_format_space(task, ranges),
    )
    with atomic_write(path) as file:
        file.write(text.encode())


def _format_data(data: DataSettings, directory: Path) -> str:
    values: dict[str, Any] = data.model_dump(exclude_defaults=True)
    if data.layout:
        values["layout"] = format_layout(data.layout, data.id)
    for key in filter(values.get, PATH_KEYS):
        values[key] = Path(os.path.relpath(values[key].resolve(), directory)).as_posix()
    if "columns" in values:
        columns = values["columns"].items()
        values["columns"] = {key: name for key, name in columns if name is not None}
    return tomli_w.dumps({"data": values}).removeprefix("[data]\n")


def _format_validation(task: TaskName, validation: dict[str, Any], scheme: str | None) -> str:
    """A common key that `validation` omits is shown as a comment, with its default."""
    values: dict[str, Any] = {"scheme": scheme or TASKS[task].default_scheme}
    if task not in TABLE_TASKS:
        values["hide"] = DEFAULT_HIDE
    values |= {"score": get_scorer(task).name} | validation
    comments = _VALIDATION_COMMENTS | {
        "score": _format_alternatives(SCORERS[task], values["score"]),
        "scheme": _format_alternatives(_list_schemes(task), values["scheme"]),
    }
    if values["scheme"] == "time":
        comments["hide"] = "each user's last baskets, or a fraction of the latest records"
    return "\n".join(
        _format_setting(key, value, comments.get(key, ""), is_active=key in validation)
        for key, value in values.items()
    )


def _list_schemes(task: TaskName) -> list[str]:
    if task in TABLE_TASKS:
        return [name for name in SPLITTERS if name != "predefined"]  # which `fold` selects
    return [name for name, splitter in SPLITTERS.items() if splitter.is_exchangeable]


def _format_alternatives(names: Iterable[str], chosen: str) -> str:
    return "or " + ", ".join(json.dumps(name) for name in names if name != chosen)


def _format_space(task: TaskName, ranges: dict[str, Any] | None) -> str:
    spec = get_search_space_spec(task)
    ranges = ranges or {name: parameter.search_range for name, parameter in spec.items()}
    return "".join(
        _format_setting(name, search_range, spec[name].description, is_active=False) + "\n"
        for name, search_range in ranges.items()
        if search_range is not None
    )


def _format_setting(key: str, value: Any, comment: str, *, is_active: bool) -> str:
    """Return a line that sets `key`, commented out unless it `is_active`."""
    text = json.dumps(value)
    if isinstance(value, dict):
        entries = ", ".join(f"{name} = {json.dumps(entry)}" for name, entry in value.items())
        text = f"{{ {entries} }}"
    setting = f"{key} = {text}" if is_active else f"# {key} = {text}"
    return f"{setting:<28}  # {comment}" if comment else setting
