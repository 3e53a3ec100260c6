"""Several models' scores with their intervals, as a table for the terminal or a notebook."""

from collections.abc import Callable, Sequence

from hpo.io.text import TextBlock, TextTable
from hpo.scoring.bootstrap import Estimate


def tabulate_estimates(
    estimates: Sequence[Estimate],
    score_name: str,
    name_header: str,
    format_name: Callable[[str], str],
    coverage: dict[str, float] | None = None,
) -> list[TextBlock]:
    """Return each estimate with its paired difference from the first, and flag better ones.

    `name_header` is the header of the first column. `format_name` formats a name in a sentence.
    `coverage` is each model's fraction of the catalog, by name.
    """
    reference, *others = estimates
    header = [name_header, score_name, "95% interval", f"{reference.model} against it (paired 95%)"]
    rows: list[list[object]] = [
        [
            estimate.model,
            estimate.value,
            f"{_format_bound(estimate.low)} to {_format_bound(estimate.high)}",
            estimate.difference or "",
        ]
        for estimate in estimates
    ]
    if reference.recall is not None:
        header.insert(3, "recall")
        for row, estimate in zip(rows, estimates, strict=True):
            row.insert(3, f"{estimate.recall:.1%}")
    if coverage:
        header.insert(3, "catalog coverage")
        for row, estimate in zip(rows, estimates, strict=True):
            row.insert(3, f"{coverage[estimate.model]:.1%}")
    blocks: list[TextBlock] = [TextTable(header, rows)]
    for other in others:
        if other.difference and other.difference.lead == "behind":
            margin = "by more than" if other.difference.significant else "but within"
            winner, loser = format_name(other.model), format_name(reference.model)
            blocks.append(f"  On these queries {winner} beats {loser}, {margin} the noise.")
    return blocks


def _format_bound(value: float) -> str:
    """Return four significant digits, or the whole integer part in place of a small exponent."""
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
