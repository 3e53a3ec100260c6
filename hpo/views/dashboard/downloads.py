"""The prediction files that a study offers for download.

They contain ids and predictions only: no feature, location, observer or neighbor.
"""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from hpo.data.dataset import DataKind
from hpo.errors import HpoError
from hpo.io.atomic import atomic_write_text
from hpo.storage.studies import StoredStudy
from hpo.storage.study_data import StudyData
from hpo.study.export import export_submission, load_current_test_set
from hpo.study.predictors import build_predictor
from hpo.study.reader import StudyReader

SUBMISSION = "submission"
RECOMMENDATIONS = "recommendations"


def list_downloads(study: StoredStudy) -> list[str]:
    """Return the names of the files that `study` can write without any further input."""
    stored_parts = study.definition.digests
    has_test_set = "test" in stored_parts
    if study.definition.task != "recommend":
        return [SUBMISSION] if has_test_set else []
    if StudyData(study).schema.kind is DataKind.INTERACTIONS:
        # A submission has a row for each user and item, so it is offered only with a template.
        return [SUBMISSION, RECOMMENDATIONS] if "form" in stored_parts else [RECOMMENDATIONS]
    # The id of a training checklist may identify its location, so only the test set is ranked.
    return [SUBMISSION, RECOMMENDATIONS] if has_test_set else []


def open_download(study: StudyReader, name: str, trial_number: int) -> BinaryIO:
    """Write the file `name` with a trial's model, and open it. Closing it frees its disk space."""
    if name not in list_downloads(study.stored):
        raise HpoError(
            f"The study {study.name!r} has no {name} to download. "
            "Use `hpo export --test FILE` or `hpo recommend`."
        )
    with TemporaryDirectory(prefix="hpo-download-") as directory:
        path = Path(directory, f"{name}.csv")
        _WRITERS[name](study, trial_number, path)
        return path.open("rb")


def _write_submission(study: StudyReader, trial_number: int, path: Path) -> None:
    export_submission(study, path, trial_number, stack=False, test=None, ids=None)


def _write_recommendations(study: StudyReader, trial_number: int, path: Path) -> None:
    """Rank items for the test set, or for the training users if the study has none."""
    predictor = build_predictor(study, trial_number)
    has_test_set = predictor.contents.test is not None
    queries = load_current_test_set(study, predictor) if has_test_set else study.data.train
    with atomic_write_text(path) as file:
        predictor.recommend(queries).write_csv(file)


_WRITERS: dict[str, Callable[[StudyReader, int, Path], None]] = {
    SUBMISSION: _write_submission,
    RECOMMENDATIONS: _write_recommendations,
}
