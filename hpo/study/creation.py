"""Create a study, or resume the one that is stored under its name."""

import logging
import shlex
from collections.abc import Sequence
from typing import Any, Literal

from hpo.config.tasks import TaskName
from hpo.config.user_code import import_reference, is_reference
from hpo.data.fingerprints import compute_fingerprints
from hpo.errors import HpoError
from hpo.models.parameters import CONTEXT_WEIGHTS
from hpo.samplers.grid import Grid
from hpo.samplers.search_space import Point, SearchSpace, hash_params
from hpo.storage import studies
from hpo.storage.database import Database
from hpo.storage.driver import Transaction
from hpo.storage.studies import StoredStudy, try_find_study
from hpo.storage.study_data import StudyData
from hpo.storage.trial_budget import TrialCounts, insert_trials
from hpo.storage.trials import enqueue_trials
from hpo.storage.url import StorageURL
from hpo.study.builder import StudyBuilder
from hpo.study.cross_validation import make_cv_builder
from hpo.study.reader import StorageLocation, StudyReader
from hpo.study.settings import attach_objects, parse_python_settings
from hpo.study.study import Study
from hpo.study.warm_start import can_reuse_scores, copy_trials, select_best_points
from hpo.workers.worker import check_model_version

_UNUSED_CONTEXT_MESSAGE = (
    "This study makes no use of the context. For one that does, name place_weight, season_weight "
    "or observer_weight in [space]."
)
_TPE_MESSAGE = ' That is Optuna\'s TPE. To keep the faster default, write sampler = "racing".'

log = logging.getLogger(__name__)


def create_study(
    train: Any,
    test: Any = None,
    *,
    name: str,
    task: TaskName | None = None,
    target: Any = None,
    groups: Any = None,
    context: Any = None,
    time: str | Literal[False] | None = None,
    fold: Any = None,
    text: Sequence[str] | None = None,
    validation: dict[str, Any] | None = None,
    search: dict[str, Any] | None = None,
    space: dict[str, Any] | None = None,
    start_from: str | None = None,
    storage: StorageLocation = None,
    cache: StorageLocation = None,
) -> Study:
    """Create or resume a study of DataFrames or arrays, with one row per sample or checklist.

    Without `task`, it is inferred from the target, as by `hpo init`. `target` and `groups` are a
    column's name or an array. `validation`, `search` and `space` take the keys of the study file's
    sections. `context` is a DataFrame with any of latitude and longitude, date and observer, and
    a row for each checklist of both sets.

    For a table, `time` names the column that orders the rows, and `fold` is a column's name or an
    array of predefined folds. `validation["cv"]` may be any scikit-learn splitter. `text` names the
    free-text columns, which are otherwise inferred. `train` may also be a list of texts or a sparse
    matrix, and a DataFrame may have columns of vectors.

    `validation["score"]` may be a function of `(y_true, y_pred)` or a scikit-learn scorer, and
    `search["sampler"]` may be an Optuna sampler.
    """
    from hpo.data.in_memory.training import infer_task, load_frames

    if task is None and target is not None:
        task, reason = infer_task(train, target)
        log.info("Chose to %s, because the target %s. `task` overrides it.", task, reason)
    task = task or "recommend"
    validation = dict(validation or {}) | ({} if time is None else {"time": time})
    cv = validation.pop("cv", None)
    sections = {"validation": validation, "search": search or {}, "space": space or {}}
    settings = parse_python_settings({"name": name, "task": task, **sections})
    database = Database(StorageURL.parse(storage))
    existing = try_find_study(database, settings.name)
    stored_schema = StudyData(existing).schema if existing and target is not None else None
    data = load_frames(
        task, train, test, target, groups, fold, text=text, stored_schema=stored_schema
    )
    if context is not None:
        from hpo.data.context.training import attach_frame_context

        if task != "recommend":
            raise HpoError(
                "context is for checklists. Give a table's coordinates or date as features."
            )
        data = attach_frame_context(context, [train] if test is None else [train, test], data)
    builder = (
        StudyBuilder(settings, data) if cv is None else make_cv_builder(settings, data, cv, train)
    )
    stored = create_or_resume(builder, database, start_from, cache)
    if not isinstance(sampler := (search or {}).get("sampler", ""), str):
        attach_objects(stored, None, sampler)
    return Study(stored, cache)


def create_or_resume(
    builder: StudyBuilder, database: Database, start_from: str | None, cache: StorageLocation
) -> StoredStudy:
    """Store the study of `builder`, or check that the stored one of that name can resume."""
    for note in builder.data.notes:
        log.info("%s", note)
    if is_reference(sampler := builder.settings.search.sampler):
        import_reference(sampler, "sampler")  # an error then leaves no study behind
    existing = try_find_study(database, builder.settings.name)
    if existing and existing.name == start_from:
        raise HpoError(f"--from {start_from} needs a new study. Give it another name with --name.")
    if existing:
        stored = existing
    else:
        source = (
            StudyReader(studies.find_study(database, start_from), cache) if start_from else None
        )
        stored = _insert_study(builder, database, source)
    # Another process may have created the study first, so a new one is checked too.
    stored = _resume_study(builder, StudyReader(stored, cache))
    action = "Resumed" if existing else "Created"
    log.info("%s the study %r in %s.", action, stored.name, database.url)
    uses_context = stored.definition.space.keys() & CONTEXT_WEIGHTS.values()
    if builder.data.train.context and not uses_context:
        log.info(_UNUSED_CONTEXT_MESSAGE)
    return stored


def _resume_study(builder: StudyBuilder, study: StudyReader) -> StoredStudy:
    stored = study.definition
    changes = builder.list_scoring_changes(stored)
    if not changes and builder.validation.scheme != stored.validation.scheme:
        # The default scheme has changed, and the study keeps its own.
        builder = StudyBuilder(builder.settings, builder.data, stored.validation, study.data.splits)
    if changes := changes or builder.list_search_changes(stored):
        raise HpoError(
            f"The study {study.name!r} cannot resume: {'; '.join(changes)}. Undo the change, or "
            f"start a new study with --name NEW. Add --from {shlex.quote(study.name)} to begin "
            "it with the trials that lie in its space."
        )
    study.migrate(to_write=True)
    check_model_version(study.stored)
    # The sampler, its seed, the total and the paths of the files may change.
    search, data = builder.settings.search, builder.settings.data
    if search.sampler != stored.search.sampler:
        log.info(
            "The sampler was %s and is now %s.%s",
            stored.search.sampler,
            search.sampler,
            _TPE_MESSAGE if (stored.search.sampler, search.sampler) == ("racing", "tpe") else "",
        )
    changed = {"search": search, "data": data, "fingerprints": compute_fingerprints(data)}
    definition = study.definition.model_copy(update=changed)
    total = SearchSpace(definition).resolve_trial_count(search.trials) if search.trials else None
    return study.stored.update(definition, total, allow_lower=False)


def _insert_study(
    builder: StudyBuilder, database: Database, source: StudyReader | None
) -> StoredStudy:
    """Store a new study with its first trials queued. `source` is the study to start from."""
    reuses_scores = source is not None and can_reuse_scores(builder, source)
    if source and reuses_scores:
        validation, splits = source.definition.validation, source.data.splits
        builder = StudyBuilder(builder.settings, builder.data, validation, splits)
    definition, parts = builder.build_definition()
    space = SearchSpace(definition)
    builder.objective.catalog.compile_code(builder.space)
    unit = builder.objective.get_typical_distance
    budget = space.resolve_trial_count(builder.settings.search.trials)
    copied_trials = copy_trials(source, space, unit, budget) if source and reuses_scores else []

    queued: list[Point] = []
    if definition.search.sampler == "grid":
        Grid(space)  # raises if the grid is too large
    else:
        best = select_best_points(source, space, unit) if source and not reuses_scores else []
        catalog = builder.objective.catalog
        starting_params = catalog.get_starting_params(builder.space, builder.splits.search)
        points = [*best, *(space.locate_params(params, unit) for params in starting_params)]
        by_token = {hash_params(point): point for point in points if point}
        copied_tokens = {trial.token for trial in copied_trials}
        queued = [point for token, point in by_token.items() if token not in copied_tokens]

    def insert_first_trials(sql: Transaction, study: StoredStudy) -> None:
        counts = insert_trials(sql, study, TrialCounts(), copied_trials).counts
        enqueue_trials(sql, study.study_id, counts.next_number, queued[: counts.capacity])

    name = builder.settings.name
    return studies.create_study(database, name, definition, budget, parts, insert_first_trials)
