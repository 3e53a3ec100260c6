"""Upgrade a study of an earlier model version, by scoring the affected trials again."""

import logging

from joblib import cpu_count

from hpo.config.definition import MODEL_VERSION
from hpo.data.dataset import Arrays
from hpo.models.cache import Cache, ScopedCache
from hpo.models.catalog import ModelCatalog
from hpo.models.objective import Objective
from hpo.samplers.search_space import SearchSpace
from hpo.storage.arrays import compute_digest
from hpo.storage.migrations.model_versions import needs_rescoring, regroup_leaked_rows
from hpo.storage.parts import serialize_splits
from hpo.storage.rescoring import replace_scores
from hpo.storage.studies import StoredStudy
from hpo.storage.study_data import StudyData
from hpo.storage.trials import read_trials
from hpo.tasks.registry import restore_task

log = logging.getLogger(__name__)


def rescore_study(study: StoredStudy, cache: Cache, *, to_write: bool) -> StoredStudy:
    """Score again the trials that a changed rule affects, and store them in one transaction.

    An unaffected study is not modified, unless it is opened `to_write` new trials.
    """
    old = study.definition
    if old.model_version >= MODEL_VERSION:
        return study
    data, space = StudyData(study), SearchSpace(old)
    new_groups = regroup_leaked_rows(data.train, data.task.groups)
    has_new_groups = new_groups is not None
    trials = study.read(lambda sql: read_trials(sql, study.study_id))
    affected = {}
    for trial in trials:
        params = space.get_trial_params(trial)
        if has_new_groups or needs_rescoring(
            old.model_version, data.train, params, trial.attributes
        ):
            affected[trial.number] = params
    if not (affected or has_new_groups or to_write):
        return study
    if not (to_write or study.database.is_writable):
        log.info(
            "The scores of %r are by an earlier rule, and its database is read-only.", study.name
        )
        return study

    catalog, splits = data.catalog, data.splits
    parts: dict[str, Arrays] = {}
    if new_groups is not None:
        log.info("%r has identical rows, which now stay on one side of every split.", study.name)
        task = restore_task(old.task, data.train, old.validation, new_groups)
        splits = task.make_splits()
        # The learned arrays and the stack were fitted on the old folds.
        catalog = ModelCatalog(task, ModelCatalog(task).learn(old.dimensions, splits))
        parts = {"learned": catalog.learned, "stack": {}}
        if data.load_stack():
            log.info("The stack of %r is removed. Build it again with `hpo stack`.", study.name)
    if affected:
        log.info(
            "Scoring %d of the %d trials of %r again, as a rule has changed. See the changelog.",
            *(len(affected), len(trials), study.name),
        )
    parts["splits"] = serialize_splits(splits, catalog.task.groups)
    digests = {name: digest for name, digest in old.digests.items() if name not in parts}
    digests |= {name: compute_digest(arrays) for name, arrays in parts.items() if arrays}
    note = "\n".join(catalog.task.describe_validation(splits))
    new = old.model_copy(update={"model_version": MODEL_VERSION, "digests": digests, "note": note})
    cache = ScopedCache(cache, {"migrating": "".join(digests.values()) + old.task})
    objective = Objective(catalog, splits.search, old.dimensions, cache, cpu_count())

    def get_index_key(number: int) -> list[str]:
        return [str(getattr(affected[number], name)) for name in space.reindex_names]

    # Trials that share a neighbor index are scored together, so each cache file is mapped once.
    results = {
        number: objective.evaluate([affected[number]])[0]
        for number in sorted(affected, key=get_index_key)
    }
    return replace_scores(study, new, results, parts)
