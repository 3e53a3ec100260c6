"""Terminal output. Data is never interpreted as markup, and control characters are escaped."""

import json
import logging
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from hpo.io.text import TextBlock, format_table, format_value, render_text


def print_stdout(*lines: object) -> None:
    print("\n".join(map(format_value, lines)), flush=True)


def print_stderr(line: str) -> None:
    print(format_value(line), file=sys.stderr, flush=True)


def print_json(data: Any) -> None:
    print(json.dumps(data, default=str))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> None:
    print(format_table(header, rows, indent))


def print_blocks(blocks: Iterable[TextBlock]) -> None:
    print(render_text(blocks), flush=True)


class StderrLogHandler(logging.Handler):
    """Print each log record's message to standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        print_stderr(record.getMessage())
