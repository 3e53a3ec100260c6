"""Sentences and tables as terminal text or as HTML. Data is never interpreted as markup."""

import re
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import NamedTuple

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class TextTable(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


type TextBlock = str | TextTable


def format_value(value: object) -> str:
    """Format `value` for a terminal: None as "-", and a float with 6 significant digits."""
    if value is None:
        return "-"
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def format_params(params: Mapping[str, object]) -> str:
    return ", ".join(f"{name} {format_value(value)}" for name, value in params.items())


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> str:
    """Return left-aligned columns, without truncating or wrapping any cell."""
    cells = [[format_value(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells)
    return "\n".join(indent + line for line in lines)


def render_text(blocks: Iterable[TextBlock]) -> str:
    return "\n".join(
        format_value(block) if isinstance(block, str) else format_table(*block, indent="  ")
        for block in blocks
    )


def render_html(blocks: Iterable[TextBlock]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, str):
            parts.append(_wrap_cells("p", [block]))
            continue
        header = f"<thead><tr>{_wrap_cells('th', block.header)}</tr></thead>"
        rows = "".join(f"<tr>{_wrap_cells('td', row)}</tr>" for row in block.rows)
        parts.append(f"<table>{header}<tbody>{rows}</tbody></table>")
    return "\n".join(parts)


def _wrap_cells(tag: str, values: Iterable[object]) -> str:
    return "".join(f"<{tag}>{escape(format_value(value))}</{tag}>" for value in values)
