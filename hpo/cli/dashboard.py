import os
from typing import Annotated

from typer import Option

from hpo.cli.options import StorageOption
from hpo.cli.printing import print_stdout


def start_dashboard(
    host: Annotated[
        str,
        Option(help="The address to listen on. A non-loopback one needs HPO_DASHBOARD_PASSWORD."),
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 selects any free port.")] = 8080,
    allow_edits: Annotated[
        bool, Option("--allow-edits", help="Allow editing notes and deleting studies.")
    ] = False,
    storage: StorageOption = None,
) -> None:
    """Monitor the studies in a browser, with Optuna's dashboard."""
    from hpo.storage.url import StorageURL
    from hpo.views.dashboard.guard import PASSWORD_VARIABLE, AccessPolicy
    from hpo.views.dashboard.server import serve_dashboard

    policy = AccessPolicy(host, allow_edits, os.environ.get(PASSWORD_VARIABLE))
    mode = "edits allowed" if allow_edits else "read-only"
    if policy.password:
        mode += ", password required"

    def print_url(url: str) -> None:
        print_stdout(f"The dashboard is at {url} ({mode}). Ctrl-C stops it.")

    serve_dashboard(StorageURL.parse(storage), policy, port, print_url)
