"""The routes that compute a file from a study: its report and its predictions."""

import json
import re
import threading
from collections.abc import Callable
from urllib.parse import quote

from bottle import HTTPResponse, request

from hpo.errors import HpoError
from hpo.storage.studies import StoredStudy
from hpo.study.reader import StudyReader
from hpo.views.dashboard.downloads import open_download
from hpo.views.dashboard.responses import render_message_page

_UNSAFE_FILE_NAME_PATTERN = re.compile(r'[\\/:*?"<>|\s\x00-\x1f]+')
_UNKNOWN_STUDY_MESSAGE = "knn-hpo has no such study here."
_BUSY_MESSAGE = "Another report or download is being written."


def get_csv_headers(file_stem: str) -> dict[str, str]:
    """Return the headers of a CSV attachment, with a valid file name for any `file_stem`."""
    encoded_stem = quote(_UNSAFE_FILE_NAME_PATTERN.sub("-", file_stem), safe="")
    return {
        "Content-Disposition": f"attachment; filename*=UTF-8''{encoded_stem}.csv",
        "Content-Type": "text/csv; charset=utf-8",
    }


class StudyFileRoutes:
    """Serves one request at a time, since each uses all cores for seconds.

    Further requests get 503, because blocking them could exhaust the server's threads.
    """

    def __init__(self, find_study: Callable[[int], StoredStudy | None]) -> None:
        self._find_study = find_study
        self._lock = threading.Lock()

    def serve_report(self, study_id: int) -> HTTPResponse:
        from hpo.views.report.page import render_report
        from hpo.views.report.report_data import collect_report_data

        if not (stored := self._find_study(study_id)):
            return HTTPResponse(render_message_page("No report", _UNKNOWN_STUDY_MESSAGE), 404)
        if not self._lock.acquire(blocking=False):
            return HTTPResponse(render_message_page("One moment", _BUSY_MESSAGE, refresh=True), 503)
        try:
            page = render_report(collect_report_data(StudyReader(stored), requires_scorer=False))
        except HpoError as error:
            return HTTPResponse(render_message_page("No report", str(error)), 409)
        finally:
            self._lock.release()
        # The page contains user text, so the sandbox denies it the dashboard's origin.
        policy = "sandbox allow-scripts allow-downloads"
        return HTTPResponse(page, headers={"Content-Security-Policy": policy})

    def serve_download(self, study_id: int, name: str) -> HTTPResponse:
        """Serve the file `name` of the trial in the query parameter `trial`, or of the best."""
        if not (stored := self._find_study(study_id)):
            return _make_error_response(404, _UNKNOWN_STUDY_MESSAGE)
        trial_text = request.query.getunicode("trial")
        if trial_text is not None and not re.fullmatch("[0-9]{1,10}", trial_text):
            reason = f"trial cannot be {trial_text!r}. Give a trial's number, or leave it out."
            return _make_error_response(400, reason)
        if not self._lock.acquire(blocking=False):
            return _make_error_response(503, f"{_BUSY_MESSAGE} Try again in a moment.")
        try:
            study = StudyReader(stored)
            trial_number = study.trial(int(trial_text) if trial_text else None).number
            file = open_download(study, name, trial_number)
        except HpoError as error:
            return _make_error_response(409, str(error))
        finally:
            self._lock.release()
        headers = get_csv_headers(f"{study.name}-trial-{trial_number}-{name}")
        return HTTPResponse(file, headers=headers | {"Cache-Control": "no-store"})


def _make_error_response(status: int, reason: str) -> HTTPResponse:
    headers = {"Content-Type": "application/json"}
    return HTTPResponse(json.dumps({"reason": reason}), status, headers)
