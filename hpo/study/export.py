"""Write the predictions of a study's trial or stack as a submission."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from hpo.data.dataset import Dataset, SubmissionTemplate
from hpo.errors import HpoError
from hpo.inference.predictor import Predictor
from hpo.inference.submission import write_submission
from hpo.inference.task_outputs import RANKED_LISTS_HINT
from hpo.inference.templates import select_template
from hpo.study.output_paths import check_output_path, get_input_paths
from hpo.study.predictors import build_predictor
from hpo.study.reader import StudyReader
from hpo.study.study_files import find_changed_test_settings

log = logging.getLogger(__name__)


class _TestFiles(NamedTuple):
    """The files that replace the stored test set and its template. Each is optional."""

    test: Path | None
    context: Path | None
    submission_ids: Path | None
    sample_submission: Path | None = None


def export_submission(
    study: StudyReader,
    path: Path,
    trial: int | None,
    stack: bool,
    test: Path | None,
    ids: Path | None,
    probabilities: bool | None = None,
    context: Path | None = None,
) -> str:
    """Write a submission to `path`, and return a description of the model and the rows.

    Args:
        study: The study to predict with.
        path: The CSV file to write.
        trial: The number of the trial. The default is the best.
        stack: Whether to use the stack.
        test: A file of queries. The default is the study's test set.
        ids: A submission_ids.csv that gives the lines their ids and order.
        probabilities: Whether to write probabilities. None follows the score and the template.
        context: A file with the context of `test`.
    """
    if context and not test:
        raise HpoError("--context is for the rows of --test FILE. Give both, or neither.")
    predictor = build_predictor(study, trial, stack)
    check_output_path(path, [*get_input_paths(study), test, ids, context])
    files = _resolve_test_files(study, _TestFiles(test, context, ids))
    queries = _load_queries(predictor, files)
    template = _load_template(predictor, files, queries)
    write_submission(predictor, [(queries, ())], path, template, probabilities=probabilities)
    return f"{predictor.origin.source} of {study.name!r} on {len(queries):,} test rows"


def load_current_test_set(study: StudyReader, predictor: Predictor) -> Dataset:
    """Return the queries that `export_submission` predicts by default."""
    return _load_queries(predictor, _resolve_test_files(study, _TestFiles(None, None, None)))


def _resolve_test_files(study: StudyReader, requested: _TestFiles) -> _TestFiles:
    """Without --test, the study's test files override the stored copies if they have changed."""
    if requested.test:
        return requested
    settings = find_changed_test_settings(study.study_file, study.definition)
    if settings is None:
        return requested
    log.info("Predicting %s as it is now, which may differ from the stored copy.", settings.test)
    return _TestFiles(
        test=settings.test,
        context=settings.context if settings.context and settings.context.is_file() else None,
        submission_ids=requested.submission_ids or settings.submission_ids,
        sample_submission=settings.sample_submission,
    )


def _load_queries(predictor: Predictor, files: _TestFiles) -> Dataset:
    if files.test:
        return predictor.reader.load_dataset(files.test, files.context)
    if predictor.contents.test is None:
        is_sparse = predictor.task.train.is_sparse
        hint = RANKED_LISTS_HINT if is_sparse else "Give one with --test FILE."
        raise HpoError(f"The study {predictor.origin.study!r} has no test set. {hint}")
    return predictor.contents.test


def _load_template(
    predictor: Predictor, files: _TestFiles, queries: Dataset
) -> SubmissionTemplate | None:
    stored = predictor.contents.template
    if not (files.submission_ids or files.sample_submission):
        if stored and files.test and predictor.test_fingerprint:
            return select_template(queries, stored, predictor.test_fingerprint)
        return stored
    from hpo.data.submissions.sample_keys import QuerySource
    from hpo.data.submissions.templates import load_template

    task = predictor.task
    source = QuerySource(files.test, predictor.schema) if files.test else None
    template = load_template(
        queries,
        task.name,
        files.submission_ids,
        files.sample_submission,
        task.train,
        source,
        predictor.schema.encoding,
    )
    if template and stored and not files.sample_submission:
        return replace(template, header=stored.header)  # a file of ids has no header of its own
    return template
