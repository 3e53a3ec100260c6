"""The stack's part of the "Result" section: its scores against the current best trial's."""

import math

from hpo.ensemble.comparison import ComparisonEntry, ComparisonScore
from hpo.scoring.bootstrap import format_verdict
from hpo.study.stack_standing import StackStanding
from hpo.study.summary import Summary
from hpo.views import charts
from hpo.views.cards import Card, TextTable
from hpo.views.charts import Chart
from hpo.views.formatting import format_number


def get_stack_headline(stack: StackStanding) -> dict[str, str]:
    """Return the headline's entry for a stack that won when it was trained."""
    comparison = stack.comparison
    split_name = "audit" if comparison.audit_queries else "validation"
    label = f"{split_name} {comparison.score} of the stack"
    value = format_number(_get_evaluation_score(comparison.models[-1]).value)
    return {f"{label} (out of date)" if stack.is_stale else label: value}


def describe_stack(stack: StackStanding, summary: Summary) -> str:
    """Return how the stack compares with the current best trial."""
    if not stack.is_stale:
        score = _get_evaluation_score(stack.comparison.models[-1])
        difference, interval = _format_paired_difference(score, score.high - score.low)
        verdict = _format_score_verdict(stack, score)
        return f"The stack against the best trial: {difference} ({interval}), {verdict}."
    outcomes = [
        f"{format_verdict(difference, stack.is_improvement(difference))} by "
        f"{format_number(abs(difference))} on {split_name}"
        for split_name, difference in _get_current_differences(stack, summary).items()
    ]
    return (
        f"The stack is out of date: trial {stack.best_number} has become the best since it was "
        f"trained. Against that trial it is {', and '.join(outcomes)}. Run hpo stack again."
    )


def build_stack_cards(stack: StackStanding, summary: Summary) -> list[Card]:
    comparison = stack.comparison
    reference, *other_entries = comparison.models
    reference_name = f"trial {comparison.best_trial}"
    names = [entry.model for entry in other_entries]
    scores = [_get_evaluation_score(entry) for entry in other_entries]
    split_name = "audit" if reference.audit else "validation"

    intervals = [(score.difference, score.low, score.high) for score in scores]
    axis_title = f"{summary.score} less {reference_name}'s"
    figure = charts.make_interval_figure(names, intervals, axis_title, highlighted_index=-1)
    figure["layout"]["xaxis"] |= {"zeroline": True, "rangemode": "tozero"}
    query_count = comparison.audit_queries or comparison.validation_queries
    caption = (
        f"With 95% paired intervals, on {query_count:,} {split_name} queries. "
        f"{'Right' if stack.maximize else 'Left'} of zero is better."
    )

    header = ["model", f"{split_name} {summary.score}", f"against {reference_name} (paired 95%)"]
    first_name = f"{reference_name} (formerly best)" if stack.is_stale else reference.model
    rows = [[first_name, format_number(_get_evaluation_score(reference).value), ""]]
    resolution = scores[-1].high - scores[-1].low
    for name, score in zip(names, scores, strict=True):
        difference, interval = _format_paired_difference(score, resolution)
        verdict = _format_score_verdict(stack, score)
        rows.append([name, format_number(score.value), f"{difference} ({interval}), {verdict}"])
    if stack.wins and not stack.is_improvement(stack.difference):
        remarks = [
            "The stack ties on validation, within one standard error, so --stack exports it."
        ]
    elif stack.wins:
        remarks = ["The stack wins on validation, and --stack exports it."]
    else:
        remarks = ["The stack does not win on validation, so --stack exports the best trial."]
    if not stack.is_stale:
        return [
            Chart("stack", "The stack against the best trial", caption, figure),
            TextTable("The stack", header, rows, remarks),
        ]
    if _has_same_queries(stack, summary):
        current_value = format_number(summary.estimates[0].value)
        rows.append([f"trial {stack.best_number} (best)", current_value, ""])
    return [
        Chart("stack", f"The out-of-date stack against {reference_name}", caption, figure),
        TextTable(
            "The stack (out of date)", header, rows, [describe_stack(stack, summary), *remarks]
        ),
    ]


def _get_evaluation_score(entry: ComparisonEntry) -> ComparisonScore:
    """Return the score on the audit, or on validation if there is no audit."""
    return entry.audit or entry.validation


def _has_same_queries(stack: StackStanding, summary: Summary) -> bool:
    """Return whether the stack's evaluation scores are on the queries of `summary.estimates`."""
    comparison = stack.comparison
    query_count = comparison.audit_queries if summary.audited else comparison.validation_queries
    return bool(summary.estimates) and query_count == summary.queries


def _get_current_differences(stack: StackStanding, summary: Summary) -> dict[str, float]:
    """Return the stack's score minus the current best trial's, by the name of the split."""
    differences = {"validation": stack.difference}
    if (audit := stack.comparison.models[-1].audit) and _has_same_queries(stack, summary):
        differences = {"the audit": audit.value - summary.estimates[0].value} | differences
    return differences


def _format_score_verdict(stack: StackStanding, score: ComparisonScore) -> str:
    is_significant = not score.low <= 0 <= score.high
    return format_verdict(score.difference, stack.is_improvement(score.difference), is_significant)


def _format_paired_difference(score: ComparisonScore, resolution: float) -> tuple[str, str]:
    """Format the difference and its interval with the decimals that give `resolution` 3 digits."""
    decimals = max(0, 2 - math.floor(math.log10(resolution or 1)))
    difference, low, high = (
        f"{value:+,.{decimals}f}" for value in (score.difference, score.low, score.high)
    )
    return difference, f"{low} to {high}"
