"""A recommender's errors: hits by rank, by item frequency and by item, and calibration."""

import numpy as np

from hpo.analysis.description import Description
from hpo.analysis.errors import RecommendationErrors
from hpo.analysis.statistics import split_quintiles
from hpo.study.summary import BEST_TRIAL
from hpo.views import charts
from hpo.views.cards import Card, SearchableTable, TextTable
from hpo.views.charts import BLUE, GRAY, Chart, Json
from hpo.views.formatting import format_number, to_singular
from hpo.views.report.glossary import explain_score
from hpo.views.report.sections.errors.calibration import plot_calibration

_MAX_TABLE_ITEMS = 50_000  # about 2 MB of the page
_MAX_LABELED_RANKS = 9  # up to this list length, every rank has a tick


def build_recommendation_cards(
    errors: RecommendationErrors, description: Description
) -> list[Card]:
    assert description.checklists
    items, item_noun = description.checklists.species, description.nouns[1]
    frequencies = np.array([item.frequency for item in items])
    cards: list[Card] = [
        _plot_hits_by_rank(errors, item_noun),
        _plot_recall_by_frequency(errors, frequencies, item_noun),
    ]
    if len(errors.probabilities):
        subject = f"The probability of each recommended {to_singular(item_noun)}"
        cards.append(plot_calibration(errors.probabilities, errors.is_hit, "recommended", subject))
    cards.append(_build_score_table(errors, description))
    cards.append(_build_recall_table(errors, [item.name for item in items], frequencies, item_noun))
    return cards


def _make_model_bars(values_by_model: dict[str, np.ndarray], first_x: int) -> list[Json]:
    return [
        charts.make_bar_trace(
            first_x + np.arange(len(values)), values, model, BLUE if model == BEST_TRIAL else GRAY
        )
        for model, values in values_by_model.items()
    ]


def _plot_hits_by_rank(errors: RecommendationErrors, item_noun: str) -> Chart:
    x_axis = charts.make_axis("rank", showgrid=False)
    if len(errors.hit_rates[BEST_TRIAL]) <= _MAX_LABELED_RANKS:
        x_axis["dtick"] = 1
    y_axis = charts.make_axis("hits", tickformat="~%")
    return Chart(
        "ranks",
        "Hits by rank",
        f"How often the {to_singular(item_noun)} at each rank of a list was one of those hidden.",
        charts.make_figure(_make_model_bars(errors.hit_rates, first_x=1), x_axis, y_axis),
    )


def _plot_recall_by_frequency(
    errors: RecommendationErrors, frequencies: np.ndarray, item_noun: str
) -> Chart:
    quintiles = split_quintiles(frequencies)

    def sum_by_quintile(counts: np.ndarray) -> np.ndarray:
        return np.array([counts[items].sum() for items in quintiles])

    hidden_counts = sum_by_quintile(errors.hidden_counts)
    recalls = {
        model: sum_by_quintile(hit_counts) / np.maximum(hidden_counts, 1)
        for model, hit_counts in errors.hit_counts.items()
    }
    labels = [f"{number} ({count:,})" for number, count in enumerate(hidden_counts, 1)]
    x_axis = charts.make_category_axis(labels, "quintile (times hidden)")
    y_axis = charts.make_axis("recall", tickformat="~%", rangemode="tozero")
    return Chart(
        "recall-quintiles",
        "Recall by frequency quintile",
        f"The share of hidden {item_noun} that were recommended, from the rarest fifth up.",
        charts.make_figure(_make_model_bars(recalls, first_x=0), x_axis, y_axis),
    )


def _build_score_table(errors: RecommendationErrors, description: Description) -> TextTable:
    rows = [
        [model, *map(format_number, scores.values())] for model, scores in errors.scores.items()
    ]
    score_names, top = errors.scores[BEST_TRIAL], len(errors.hit_rates[BEST_TRIAL])
    remarks = [explain_score(name, description, top) for name in score_names]
    return TextTable(f"Every score, for lists of {top}", ["model", *score_names], rows, remarks)


def _build_recall_table(
    errors: RecommendationErrors, item_names: list[str], frequencies: np.ndarray, item_noun: str
) -> SearchableTable:
    order = np.lexsort((-frequencies, -errors.hidden_counts))[:_MAX_TABLE_ITEMS]
    hidden_counts = errors.hidden_counts[order]
    hit_counts = errors.hit_counts[BEST_TRIAL][order]
    recommended_counts = errors.recommended_counts[order]
    with np.errstate(invalid="ignore"):
        recalls = charts.to_json_numbers(hit_counts / hidden_counts, 3)
        precisions = charts.to_json_numbers(hit_counts / recommended_counts, 3)
    rows = zip(
        [item_names[item] for item in order],
        hidden_counts.tolist(),
        hit_counts.tolist(),
        recalls,
        recommended_counts.tolist(),
        precisions,
        strict=True,
    )
    caption = (
        f"Each {to_singular(item_noun)}'s recall is found over hidden, and its precision is found "
        "over recommended."
    )
    if len(order) < len(item_names):
        caption += f" The page holds the {len(order):,} most often hidden of {len(item_names):,}."
    return SearchableTable(
        "recall-items",
        f"Recall by {to_singular(item_noun)}",
        f"{caption} A heading sorts.",
        {
            to_singular(item_noun): "text",
            "hidden": "number",
            "found": "number",
            "recall": "percent",
            "recommended": "number",
            "precision": "percent",
        },
        list(rows),
    )
