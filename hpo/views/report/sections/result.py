"""The "Result" section: the best trial's score, compared with the baselines and the stack."""

from hpo.study.summary import Summary
from hpo.views import charts
from hpo.views.cards import Card, KeyValueList, TextTable
from hpo.views.charts import Chart
from hpo.views.formatting import (
    format_difference,
    format_number,
    format_parameter_value,
    format_percent,
)
from hpo.views.report.glossary import explain_baselines, explain_score
from hpo.views.report.report_data import ReportData
from hpo.views.report.sections.errors import get_recall
from hpo.views.report.sections.stack import build_stack_cards, describe_stack, get_stack_headline


def build_result_cards(report: ReportData) -> list[Card]:
    cards: list[Card] = [_build_headline(report), _build_best_trial_card(report)]
    if report.summary.estimates:
        cards += _build_baseline_cards(report.summary)
    if report.stack:
        cards += build_stack_cards(report.stack, report.summary)
    return cards


def _build_headline(report: ReportData) -> KeyValueList:
    summary, description = report.summary, report.description
    stack = report.stack if report.stack and report.stack.comparison.stack_wins else None
    entries = get_stack_headline(stack) if stack and not stack.is_stale else {}
    subject = " of the best trial" if stack else ""
    if summary.audited and summary.estimates:
        entries[f"audit {summary.score}{subject}"] = format_number(summary.estimates[0].value)
    entries[f"validation {summary.score}{subject}"] = format_number(summary.value)
    explained_scores = [summary.score]
    recall = get_recall(report.errors)
    if recall is not None and summary.score != "recall":
        entries[f"recall{subject}: hidden {description.nouns[1]} found"] = format_percent(recall)
        explained_scores.append("recall")
    if stack and stack.is_stale:
        entries |= get_stack_headline(stack)
    entries["trials"] = format_number(len(report.trials.numbers))

    top = report.definition.validation.top
    remarks = [
        describe_stack(stack, summary) if stack else "",
        _format_audit_remark(summary) if summary.estimates else "",
        f"{'Higher' if report.definition.maximize else 'Lower'} {summary.score} is better.",
        *(explain_score(name, description, top) for name in explained_scores),
        *_format_baseline_warnings(summary),
    ]
    if report.definition.validation.custom_score:
        remarks.append(f"{summary.score} is a custom score, which is not built into knn-hpo.")
    if report.scorer_error:
        remarks.append(f"This page omits what it would have to score anew. {report.scorer_error}")
    return KeyValueList("headline", "", entries, list(filter(None, remarks)))


def _format_audit_remark(summary: Summary) -> str:
    if summary.audited:
        return (
            f"The audit uses {summary.queries:,} queries that the search never scored, so it is "
            "the estimate to quote."
        )
    return (
        f"There is no audit. The scores reuse the {summary.queries:,} validation queries, so they "
        "flatter the best trial."
    )


def _format_baseline_warnings(summary: Summary) -> list[str]:
    """Return a sentence for each baseline that scores better than the best trial."""
    return [
        f"On these queries {estimate.model} beats the best trial, "
        f"{'by more than' if estimate.difference.significant else 'but within'} the noise."
        for estimate in summary.estimates
        if estimate.difference and estimate.difference.lead == "behind"
    ]


def _build_best_trial_card(report: ReportData) -> KeyValueList:
    summary, remarks = report.summary, []
    if summary.fallback_share:
        outcome = "had no neighbor within reach" if report.is_knn else "got a fallback prediction"
        remarks.append(f"{format_percent(summary.fallback_share)} of the queries {outcome}.")
    entries = {}
    for name, value in summary.params.items():
        entries[name] = format_parameter_value(value)
        if scale := report.scales.get(name):
            entries[scale.name] = format_parameter_value(scale.value)
            remarks.append(
                f"The search and its charts use {scale.name}, which is {name} divided by the "
                "typical neighbor distance."
            )
    return KeyValueList("best", f"The best trial is number {summary.trial}", entries, remarks)


def _build_baseline_cards(summary: Summary) -> list[Card]:
    estimates = summary.estimates
    names = [estimate.model for estimate in estimates]
    intervals = [(estimate.value, estimate.low, estimate.high) for estimate in estimates]
    figure = charts.make_interval_figure(names, intervals, summary.score, highlighted_index=0)
    title = f"{'Audit' if summary.audited else 'Validation'} score beside the baselines"
    header = ["model", summary.score, "95% interval", "best trial against it (paired 95%)"]
    rows = [
        [
            estimate.model,
            format_number(estimate.value),
            f"{format_number(estimate.low)} to {format_number(estimate.high)}",
            format_difference(estimate.difference),
        ]
        for estimate in estimates
    ]
    remarks = explain_baselines(names)
    return [
        Chart("audit", title, "With 95% intervals.", figure),
        TextTable("Scores", header, rows, remarks),
    ]
