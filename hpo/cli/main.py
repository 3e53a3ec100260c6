"""The entry point of `hpo`: command registration, logging and top-level error handling."""

import atexit
import gc
import logging
import os
import re
import signal
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

import hpo
from hpo.cli.option_hints import OptionHints
from hpo.cli.options import add_import_option
from hpo.cli.printing import StderrLogHandler, print_stderr, print_stdout
from hpo.errors import HpoError, hide_passwords
from hpo.io.atomic import find_file_descriptor

# Each command, in the order of --help, and its function in the module `hpo.cli.<command>`.
COMMANDS = {
    "demo": "run_demo",
    "describe": "describe_data",
    "init": "init_study",
    "run": "run_study",
    "worker": "run_workers",
    "studies": "show_studies",
    "status": "show_status",
    "best": "show_best_trial",
    "trials": "show_trials",
    "compare": "compare_studies",
    "save": "save_model",
    "predict": "predict_from_model",
    "dashboard": "start_dashboard",
    "report": "create_report",
    "stack": "train_stack",
    "export": "export_predictions",
    "score": "score_predictions",
    "recommend": "recommend_items",
    "cache": "show_cache",
    "delete": "delete_study",
}

app = typer.Typer(
    help="Tune a weighted kNN with Optuna: search, monitor, export.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command, function_name in COMMANDS.items():
    function = getattr(import_module(f"hpo.cli.{command}"), function_name)
    app.command(command)(add_import_option(function))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print_stdout(f"knn-hpo {hpo.__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


def _reject_misplaced_urls(arguments: list[str]) -> None:
    """Raise for a database URL outside --storage, where an error or a name would leak it."""
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        is_url = re.search(r"postgres[\w+]*://", argument) or hide_passwords(argument) != argument
        if is_url and previous != "--storage" and not argument.startswith("--storage="):
            raise HpoError("A database's URL goes after --storage, and STUDY is a name or a file.")


def _is_output_stdout(arguments: list[str]) -> bool:
    """Return whether an argument, such as -o /dev/stdout, names standard output."""
    paths = (re.sub(r"^(-o|--output=)", "", argument) for argument in arguments)
    return any(find_file_descriptor(Path(path)) == 1 for path in paths)


def main() -> None:
    # Imports create many long-lived objects. Collecting them would dominate a short command.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    # An idle OpenBLAS thread spins for 2 to this power of CPU cycles. By default that is 0.1 s,
    # which each start and each fork takes from the other threads.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    arguments = sys.argv[1:]
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    if _is_output_stdout(arguments):
        sys.stdout = sys.stderr  # keep messages out of the data
    logger = logging.getLogger("hpo")
    handler, hints = StderrLogHandler(), OptionHints(app, arguments)
    handler.addFilter(hints)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        _reject_misplaced_urls(arguments)
        app(prog_name="hpo")
    except HpoError as error:
        print_stderr(hints.adapt_message(f"Error: {error}"))
        sys.exit(1)
    except MemoryError:
        remedy = "Use less data, a smaller k, or in a search fewer workers (--workers)."
        print_stderr(hints.adapt_message(f"Error: out of memory. {remedy}"))
        sys.exit(1)
    except OSError as error:
        path = f" ({os.fspath(error.filename)})" if error.filename else ""
        print_stderr(
            f"Error: {error.strerror or error}{path}. Check the path, its permissions and the disk."
        )
        sys.exit(1)
