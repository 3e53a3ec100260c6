"""Open a study of 20,000 simulated trials: `python -m benchmarks.dashboard`.

It measures the first response that a study's page waits for, beside stock optuna-dashboard's.
"""

import json
import time
from wsgiref.types import WSGIApplication
from wsgiref.util import setup_testing_defaults

import optuna_dashboard

import hpo
from benchmarks.measurement import assert_close, make_temporary_directory, print_table
from hpo.data.simulated.checklists import simulate_competition
from hpo.storage.url import StorageURL
from hpo.views.dashboard.guard import AccessPolicy
from hpo.views.dashboard.server import create_app

_GRID = {
    **{"transform": ["none", "log"], "metric": "manhattan", "kernel": "exponential"},
    **{"k": {"low": 1, "high": 100}, "sigma": {"low": 0.2, "high": 20, "step": 0.2}},
}


def _open_study(name: str, app: WSGIApplication, study_id: int, best: float) -> list[str]:
    request = {"PATH_INFO": f"/api/studies/{study_id}", "QUERY_STRING": "after=0&one_in=auto"}
    setup_testing_defaults(request)
    start_time = time.process_time()
    body = b"".join(app(request, lambda *_: print))
    seconds, response = time.process_time() - start_time, json.loads(body)
    assert_close(
        "The best score shown", min(trial["values"][0] for trial in response["trials"]), best, 0
    )
    return [name, f"{seconds:.1f} s", f"{len(body) / 1e6:.1f} MB", f"{len(response['trials']):,}"]


def main() -> None:
    with make_temporary_directory() as directory:
        counts, file = simulate_competition(0, 30, 400, 1).train.values, directory / "studies.db"
        options = {
            "space": _GRID,
            "search": {"sampler": "grid"},
            "storage": file,
            "cache": directory,
        }
        study = hpo.create_study(counts, name="grid", **options).run(workers=1)
        apps = {
            "hpo dashboard": create_app(StorageURL.parse(file), AccessPolicy()),
            "optuna-dashboard": optuna_dashboard.wsgi(study.stored.database.to_optuna_storage()),
        }
        study_id, best = study.stored.study_id, study.trial().value
        rows = (_open_study(name, app, study_id, best) for name, app in apps.items())
        print_table(["Server", "CPU time", "Sent", "Trials sent"], rows)


if __name__ == "__main__":
    main()
