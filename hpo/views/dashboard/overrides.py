"""optuna-dashboard's Bottle application, with some routes overridden and some added.

Each override receives the `view` that it replaces. Charts are added to responses and never stored,
so they are also current on a read-only dashboard.
"""

import html
import json
from contextlib import suppress
from functools import lru_cache, partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import optuna_dashboard
from bottle import Bottle, HTTPResponse, Route, request, response, static_file

from hpo.storage.studies import StoredStudy, StudyDeletedError
from hpo.views.charts import Json
from hpo.views.dashboard.file_routes import StudyFileRoutes, get_csv_headers
from hpo.views.dashboard.guard import READ_ONLY_MESSAGE
from hpo.views.dashboard.live_study import LiveStudy, StudySnapshot
from hpo.views.dashboard.page_data import adapt_study_json
from hpo.views.dashboard.plugins import View, ensure_json_response, escape_study_names
from hpo.views.dashboard.sampled_storage import SampledStorage, Sampling, parse_sampling

_STUDY_ROUTE = "/api/studies/<study_id:int>"
_STATIC_DIRECTORY = Path(__file__).with_name("static")
_MAX_CACHED_SAMPLINGS = 32
_HEAD_TAGS = """<meta name="hpo-read-only" content="{read_only_message}">
<link rel="stylesheet" href="/hpo/static/style.css">
<script type="module" src="/hpo/static/main.js"></script>
"""


class DashboardOverrides:
    """The application for one database. It caches trials, so rebuild it if any are removed."""

    def __init__(self, storage: Any, allow_edits: bool) -> None:
        self._storage = storage
        self._allow_edits = allow_edits
        self._studies: dict[int, LiveStudy] = {}  # by study id
        self._get_sampled_view = lru_cache(_MAX_CACHED_SAMPLINGS)(self._create_sampled_view)
        self._route_overrides: dict[tuple[str, str], View] = {
            ("GET", "/"): _redirect_to_dashboard,
            ("GET", "/dashboard<:re:(/.*)?>"): self._serve_index,
            ("GET", _STUDY_ROUTE): self._serve_study,
            ("GET", f"{_STUDY_ROUTE}/param_importances"): self._serve_importances,
            ("DELETE", _STUDY_ROUTE): self._delete_study,
            ("GET", "/csv/<study_id:int>"): self._serve_csv,
        }
        self.app: Bottle = optuna_dashboard.wsgi(storage)
        file_routes = StudyFileRoutes(self._find_stored_study)
        self.app.get("/hpo/static/<name>")(_serve_static_file)
        self.app.get("/hpo/report/<study_id:int>")(file_routes.serve_report)
        self.app.get("/hpo/download/<study_id:int>/<name>.csv")(file_routes.serve_download)
        self.app.get("/api/hpo/progress")(self._serve_progress)
        for plugin in (escape_study_names, ensure_json_response, self):
            self.app.install(plugin)

    def set_studies(self, studies: list[StoredStudy]) -> None:
        """Set the knn-hpo studies. Plain Optuna studies keep the default views."""
        live_studies = {}
        for study in studies:
            live_study = self._studies.get(study.study_id)
            if not live_study or live_study.stored != study:  # resuming may change its definition
                live_study = LiveStudy(study)
            live_studies[study.study_id] = live_study
        self._studies = live_studies

    def apply(self, view: View, route: Route) -> View:
        """Bottle's plugin hook, which it calls once for each route."""
        override = self._route_overrides.get((route.method, route.rule))
        return partial(override, view) if override else view

    def _serve_index(self, view: View) -> str:
        """Add `static/` to the index page, before the script whose requests it intercepts."""
        if policy := view().headers.get("Content-Security-Policy"):
            response.set_header("Content-Security-Policy", policy)
        message = "" if self._allow_edits else html.escape(READ_ONLY_MESSAGE)
        page = files(optuna_dashboard).joinpath("index.html").read_text("utf-8")
        return page.replace("<script", f"{_HEAD_TAGS.format(read_only_message=message)}<script", 1)

    def _serve_study(self, view: View, study_id: int) -> Any:
        """Add the study's charts, and its status for `static/` in the X-Study header.

        Only the pages send the query parameter `one_in`. Without it, the trials are neither
        sampled nor adapted.
        """
        if not (study := self._studies.get(study_id)):
            body = view(study_id=study_id)
            response.set_header("X-Study", json.dumps({"identity": body.get("name")}))
            return body
        snapshot = study.read_snapshot()
        sampling = parse_sampling(request.query, len(snapshot.trial_states))
        body = self._get_sampled_view(sampling)(study_id=study_id)
        if response.status_code == 200:
            body["plotly_graph_objects"] += snapshot.graph_objects
            if "one_in" in request.query:
                adapt_study_json(body, snapshot.definition, snapshot.axis_names)
            status = {
                "identity": f"{study.stored.uid} {snapshot.definition.model_version}",
                "trials": len(snapshot.trial_states),
                "oneIn": sampling.interval,
                "scored": len(snapshot.complete_trials),
                "foreign": snapshot.foreign_count,
                "axes": snapshot.axis_names[:2],
                "importanceCaption": snapshot.importance_caption,
            }
            response.set_header("X-Study", json.dumps(status))
        return body

    def _create_sampled_view(self, sampling: Sampling) -> View:
        """Return the study view of a second application, whose storage is a `SampledStorage`."""
        storage = SampledStorage(self._storage, sampling, self._read_snapshot)
        app: Bottle = optuna_dashboard.wsgi(storage)
        views = {(route.method, route.rule): route.callback for route in app.routes}
        return views["GET", _STUDY_ROUTE]

    def _read_snapshot(self, study_id: int) -> StudySnapshot:
        return self._studies[study_id].read_snapshot()

    def _serve_importances(self, view: View, study_id: int) -> Any:
        if not (study := self._studies.get(study_id)):
            return view(study_id=study_id)
        importances = study.read_snapshot().importances
        entries = [{"name": name, "importance": value} for name, value in importances.items()]
        return {"param_importances": [entries]}

    def _delete_study(self, view: View, study_id: int) -> Any:
        """Also delete the study's stored arrays, which Optuna does not know of."""
        if not (study := self._studies.get(study_id)):
            return view(study_id=study_id)
        study.stored.delete()
        return {}

    def _serve_csv(self, view: View, study_id: int) -> Any:
        """Set a valid file name for any study name."""
        body = view(study_id=study_id)
        if response.status_code == 200:
            response.headers.update(get_csv_headers(self._storage.get_study_name_from_id(study_id)))
        return body

    def _serve_progress(self) -> Json:
        """Return each study's progress, by study id."""
        progress = {}
        for study_id, study in self._studies.items():
            with suppress(StudyDeletedError):
                progress[study_id] = study.read_progress()
        response.set_header("Cache-Control", "no-store")
        return {"studies": progress}

    def _find_stored_study(self, study_id: int) -> StoredStudy | None:
        study = self._studies.get(study_id)
        return study.stored if study else None


def _redirect_to_dashboard(view: View) -> HTTPResponse:
    """Use a relative URL. Bottle's starts with http://, which is wrong behind a TLS proxy."""
    return HTTPResponse(status=302, Location="/dashboard")


def _serve_static_file(name: str) -> HTTPResponse:
    return static_file(name, _STATIC_DIRECTORY, headers={"Cache-Control": "no-cache"})
