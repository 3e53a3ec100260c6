"""Write a predictor's output as a submission, for both `export` and `predict`."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hpo.data.dataset import Dataset, SubmissionTemplate
from hpo.data.names import format_names
from hpo.data.submissions.writer import open_submission_writer
from hpo.errors import HpoError
from hpo.inference.extrapolation import DistantRowCounter
from hpo.inference.feature_coverage import FeatureCoverage
from hpo.inference.neighbor_rows import NeighborExplainer
from hpo.inference.predictor import Predictor
from hpo.inference.templates import select_template
from hpo.scoring.base import PredictionType

if TYPE_CHECKING:
    from hpo.data.queries import QueryChunk

INTERVAL_COLUMNS = ("low", "high")

log = logging.getLogger(__name__)


def write_predictions(
    predictor: Predictor,
    file: Path,
    output: Path,
    *,
    context: Path | None = None,
    keep: Sequence[str] = (),
    interval: float | None = None,
    probabilities: bool | None = None,
    explain: bool = False,
) -> int:
    """Predict the queries in `file` a chunk at a time, and return the number of rows.

    The other arguments are those of `write_submission`, and `context` is a context file.
    """
    chunks = predictor.reader.iter_chunks(file, context, keep)
    chunks, template = _match_template(predictor, chunks)
    batches = ((chunk.dataset, chunk.kept) for chunk in chunks)
    return write_submission(
        predictor,
        batches,
        output,
        template,
        keep=keep,
        interval=interval,
        probabilities=probabilities,
        explain=explain,
    )


def write_submission(
    predictor: Predictor,
    batches: Iterable[tuple[Dataset, Sequence[Any]]],
    output: Path,
    template: SubmissionTemplate | None,
    *,
    keep: Sequence[str] = (),
    interval: float | None = None,
    probabilities: bool | None = None,
    explain: bool = False,
) -> int:
    """Write the predictions for `batches` to `output`, and return the number of rows.

    Args:
        predictor: The predictor to use.
        batches: Queries, each with its input columns named in `keep`.
        output: The CSV file to write.
        template: The header, ids and order. One with ids needs all the queries in one batch.
        keep: The names of the input columns to copy to the output.
        interval: The level of the bounds `low` and `high`, or None for no bounds.
        probabilities: Whether to write probabilities. None follows the score and the template.
        explain: Whether to add the training rows with the largest weights.
    """
    model = predictor.calibrated_model
    regressor = None if interval is None else predictor.get_conformal_regressor()
    prediction_type = _choose_prediction_type(predictor, template, probabilities)
    labels = [] if prediction_type.is_point else predictor.outputs.get_probability_labels()
    extra_names = [*(INTERVAL_COLUMNS if regressor else ()), *keep]
    explainer = NeighborExplainer(predictor.contents, predictor.ensemble) if explain else None
    extra_names += explainer.column_names if explainer else []
    row_count = fallback_count = 0
    coverage = FeatureCoverage(predictor.schema)
    distant_rows = DistantRowCounter(predictor.contents)
    with open_submission_writer(output, template, labels, extra_names) as writer:
        for dataset, kept_columns in batches:
            row_count += len(dataset)
            predictor.outputs.check_submission_size(row_count)
            coverage.add_batch(dataset)
            distant_rows.add_batch(dataset)
            predictions = model.predict_rows(dataset, prediction_type)
            fallback_count += predictions.fallback_count
            values: Any = predictions.values
            if prediction_type.is_point:
                values = predictor.task.decode_predictions(values)
            if not isinstance(values, np.ndarray):
                values = values.toarray()
            extra_columns = list(kept_columns)
            if regressor and interval is not None:
                extra_columns[:0] = regressor.predict_interval(values, dataset, interval).T
            if explainer:
                extra_columns += explainer.compute_columns(dataset)
            writer.write_batch(dataset, values, extra_columns)
    for note in (*coverage.format_notes(), *distant_rows.format_notes()):
        log.info("%s", note)
    if fallback_count:
        counts = f"{fallback_count:,} of the {row_count:,}"
        log.info("%s rows %s.", counts, model.fallback_description)
    return row_count


def _choose_prediction_type(
    predictor: Predictor, template: SubmissionTemplate | None, probabilities: bool | None
) -> PredictionType:
    """Choose probabilities if they are requested, or if the score or the template needs them."""
    if probabilities:
        predictor.outputs.check_probabilities()
    elif probabilities is None:
        scored_type = predictor.task.scorer.prediction_type
        is_scored = scored_type in (PredictionType.PROBABILITIES, PredictionType.SCORES)
        probabilities = is_scored or bool(template and template.labels)
    elif template and len(template.header) > 2:
        raise HpoError(
            "The sample submission has a probability column for each label "
            f"({format_names(template.header[1:])}). Leave out --no-probabilities."
        )
    return PredictionType.PROBABILITIES if probabilities else predictor.task.prediction_type


def _match_template(
    predictor: Predictor, chunks: Iterator[QueryChunk]
) -> tuple[Iterator[QueryChunk], SubmissionTemplate | None]:
    """Return `chunks` and the template that applies to them.

    The template orders its whole test set, so up to that many rows are buffered.
    """
    from hpo.data.queries import QueryChunk

    template, fingerprint = predictor.contents.template, predictor.test_fingerprint
    if not (template and fingerprint):
        return chunks, template.drop_rows() if template else None
    buffered_chunks = []
    row_count = 0
    for chunk in chunks:
        buffered_chunks.append(chunk)
        row_count += len(chunk.dataset)
        if row_count > fingerprint["rows"]:
            return chain(buffered_chunks, chunks), template.drop_rows()
    merged = QueryChunk.concatenate(buffered_chunks)
    return iter([merged]), select_template(merged.dataset, template, fingerprint)
