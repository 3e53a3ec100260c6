"""`hpo init`: choose the settings for some data, and write them as a first study file."""

import math
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from joblib import cpu_count

from hpo.analysis.hidden_count import estimate_hidden_count
from hpo.analysis.hide_rule import infer_hide_rule
from hpo.api.imbalance import propose_imbalanced_score
from hpo.api.panel_data import ungroup_time_series
from hpo.api.schema_comments import format_schema_comments
from hpo.api.study_file_writer import DEFAULT_HIDE, write_study_file
from hpo.api.study_names import choose_study_name
from hpo.config.base import validate_settings
from hpo.config.study import Validation
from hpo.config.tasks import TaskName
from hpo.config.user_code import allow_reference
from hpo.data.coordinates import find_latitude_longitude
from hpo.data.dataset import DataKind
from hpo.data.propose import propose_settings
from hpo.data.train_test import TrainTestData
from hpo.errors import HpoError
from hpo.models.hybrid.space import estimate_trial_seconds
from hpo.models.parameters import CONTEXT_RANGE, CONTEXT_WEIGHTS
from hpo.models.registry import get_search_space_spec
from hpo.models.screening import estimate_screening_factor
from hpo.samplers.search_space import DEFAULT_TRIALS
from hpo.splitting.holdout import count_row_items
from hpo.study.builder import StudyBuilder
from hpo.study.reader import StorageLocation
from hpo.study.settings import parse_settings
from hpo.tasks.next_items import NextItemsTask, compute_repeat_fraction
from hpo.tasks.recommendation import INTERACTION_VALIDATION, RecommendationTask, is_ranking_default

_MIN_TRIALS = 30
_SEARCH_SECONDS = 80  # that the trials on user-item data should take


def init_study_file(
    path: Path,
    train: Path,
    test: Path | None = None,
    *,
    task: TaskName | None = None,
    score: str | None = None,
    direction: str | None = None,
    hide: str | None = None,
    storage: StorageLocation = None,
    **keys: Any,
) -> tuple[str, ...]:
    """Write a commented study file to `path`, and return notes on what was chosen and why.

    `keys` are those of [data]. Nothing is written unless the data can be validated as proposed.
    """
    if os.path.lexists(path):
        raise HpoError(f"{path} already exists. Move it away, or name another file with -o.")
    proposal = propose_settings(train, test, task=task, **keys)
    if keys.get("group") is None and keys.get("groups") is None:
        proposal = ungroup_time_series(proposal, keys | {"task": task})
    notes = list(proposal.notes)
    validation = _propose_validation(proposal.data, hide, notes)
    if score:
        validation["score"] = score
        allow_reference(score, path.parent)
    elif proposal.task == "classify" and "score" not in validation:
        validation |= propose_imbalanced_score(proposal.data, notes)
    if direction:
        validation["direction"] = direction
    sections = {"data": proposal.settings, "validation": validation}
    settings = parse_settings({"name": "proposed", "task": proposal.task, **sections})
    builder = StudyBuilder(settings, proposal.data)
    trials, ranges = _propose_search(builder, notes)  # raises any error that `hpo run` would
    data_settings = proposal.settings
    if is_ranking_default(proposal.data):
        validation |= _describe_ranking(builder, notes)
    if sentence := builder.task.describe_estimate(builder.splits):
        notes.append(sentence)
    if proposal.data.train.kind is DataKind.TABLE and not builder.task.splitter.is_exchangeable:
        validation = {"scheme": builder.validation.scheme} | validation
        time = builder.validation.time or data_settings.time
        data_settings = data_settings.model_copy(update={"time": time})
    name = choose_study_name(path, train, builder.digests["train"], storage)
    comments = format_schema_comments(proposal.data.schema)
    scheme = builder.validation.scheme
    write_study_file(
        path, name, proposal.task, data_settings, validation, trials, ranges, comments, scheme
    )
    return (*notes, f"Named the study {name!r}.")


def _propose_search(builder: StudyBuilder, notes: list[str]) -> tuple[int, dict[str, Any]]:
    """Return the number of trials, and the default ranges to show if they depend on the data."""
    space, task = builder.space, builder.task
    if not isinstance(task, RecommendationTask):
        notes += _describe_coordinates(builder)
        return DEFAULT_TRIALS, {name: dimension.to_toml() for name, dimension in space.items()}
    if weights := space.keys() & CONTEXT_WEIGHTS.values():
        return DEFAULT_TRIALS, {
            name: CONTEXT_RANGE if name in weights else parameter.search_range
            for name, parameter in get_search_space_spec(task.name).items()
        }
    if task.train.kind is DataKind.CHECKLISTS:
        return DEFAULT_TRIALS, {}

    query_count = len(builder.splits.search.rows)
    trial_seconds = estimate_trial_seconds(task, query_count) / cpu_count()
    trial_seconds *= estimate_screening_factor(query_count)
    trials = int(np.clip(round(_SEARCH_SECONDS / trial_seconds, -1), _MIN_TRIALS, DEFAULT_TRIALS))
    minutes = math.ceil(trials * trial_seconds / 60)
    notes.append(f"Set trials = {trials}, which should end within about {minutes} min here.")
    # Setting `transform` would pin the other parameters.
    return trials, {name: space[name].to_toml() for name in space if name != "transform"}


def _describe_ranking(builder: StudyBuilder, notes: list[str]) -> dict[str, Any]:
    """Return the keys of [validation] that were resolved from user-item data, and note them."""
    validation = builder.validation
    notes.append(
        f"Chose to rank {validation.top} items by {validation.score}, as recommenders are usually "
        "tested. [validation] changes that."
    )
    keys = {"hide": validation.model_dump()["hide"]}
    if validation.scheme != NextItemsTask.default_scheme:
        return keys
    if "half_life" in builder.space:
        notes.append("The records have times, so the search weights recent ones more.")
    fraction = compute_repeat_fraction(builder.data.train, validation.hide)
    notes.append(
        f"Set repeats = {str(validation.repeats).lower()}, because {fraction:.0%} of the users' "
        "latest items are ones that they had before."
    )
    return keys | {"scheme": validation.scheme, "repeats": validation.repeats}


def _describe_coordinates(builder: StudyBuilder) -> list[str]:
    train, metrics = builder.data.train, builder.space.get("metric")
    columns = find_latitude_longitude(train)
    if not (columns and metrics and "haversine" in metrics.values):
        return []
    latitude, longitude = (train.columns[column] for column in columns)
    note = f"Took {latitude!r} and {longitude!r} as a place, so distance on the ground is searched."
    if builder.task.splitter.is_exchangeable:
        note += " To score on places away from the data, add blocks = 10 under [validation]."
    return [note]


def _propose_validation(
    data: TrainTestData, hide_option: str | None, notes: list[str]
) -> dict[str, Any]:
    """Return the keys of [validation] that suit the data, and append the reasons to `notes`."""
    if data.train.kind is DataKind.TABLE:
        if hide_option is not None:
            raise HpoError("--hide is for the recommend task. Leave it out for a table.")
        return {"score": "log_loss"} if data.template and data.template.labels else {}
    if is_ranking_default(data):
        keys = {key: value for key, value in INTERACTION_VALIDATION.items() if key != "hide"}
        return keys | ({"hide": _parse_hide(hide_option)} if hide_option else {})

    hide = _propose_hide(data, notes) if hide_option is None else _parse_hide(hide_option)
    validation = {"hide": hide, "hide_rule": "uniform"}
    if data.test and not data.train.is_sparse and isinstance(hide, int):
        estimate = infer_hide_rule(data.train.values, data.test.values, hide)
        validation["hide_rule"] = estimate.rule
        notes.append(estimate.format_verdict())
    return validation


def _propose_hide(data: TrainTestData, notes: list[str]) -> int:
    """Estimate `hide` from the test set, or else use the default, reduced if the rows are short."""
    item_counts = count_row_items(data.train.values)
    median = int(np.median(item_counts[item_counts > 0])) if item_counts.any() else 0
    default = DEFAULT_HIDE if median > DEFAULT_HIDE else max(1, median // 2)
    estimate = estimate_hidden_count(data.train, data.test, default) if data.test else None
    hide = estimate.hide if estimate else default
    if median <= DEFAULT_HIDE and hide == default:
        rows, items = data.train.kind.row_noun, data.train.kind.column_noun
        notes.append(f"Set hide = {hide}, because half the {rows} have at most {median} {items}.")
    if estimate:
        notes.append(estimate.reason)
    return hide


def _parse_hide(text: str) -> Any:
    """Parse the option --hide into a value of the key `hide`."""
    if bounds := re.fullmatch(r"(\d{1,9})(?:-|\.\.|,)(\d{1,9})", text):
        hide: Any = {"low": int(bounds[1]), "high": int(bounds[2])}
    elif re.fullmatch(r"\d{1,9}|0?\.\d+", text):
        hide = float(text) if "." in text else int(text)
    else:
        raise HpoError(
            f"--hide cannot be {text!r}. Give a count such as 5, a fraction such as 0.2, "
            "or a range such as 0-5."
        )
    validate_settings(Validation, {"hide": hide})
    return hide
