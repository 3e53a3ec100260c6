"""A classifier's errors: the confusion matrix, calibration, the ROC curve and recall by label."""

from collections import Counter

import numpy as np

from hpo.analysis.errors import ClassificationErrors
from hpo.scoring.registry import get_scorer
from hpo.views import charts
from hpo.views.cards import Card, ConfusionMatrix, SearchableTable
from hpo.views.charts import BLUE, Chart
from hpo.views.report.sections.errors.calibration import plot_calibration

_MAX_MATRIX_LABELS = 30
_MAX_ROC_POINTS = 200


def build_classification_cards(errors: ClassificationErrors) -> list[Card]:
    cards: list[Card] = [_build_confusion_matrix(errors)]
    if errors.probabilities is not None:
        cards.append(_plot_label_calibration(errors.probabilities, errors.y_true, errors.labels))
    if errors.scores is not None and len(errors.labels) == 2 and np.ptp(errors.y_true):
        cards.append(_plot_roc_curve(errors.scores, errors.y_true, errors.labels[1]))
    cards.append(_build_recall_table(errors))
    return cards


def _build_confusion_matrix(errors: ClassificationErrors) -> ConfusionMatrix:
    """Labels beyond the `_MAX_MATRIX_LABELS` most frequent share the last row and column."""
    label_count = len(errors.labels)
    support = np.bincount(errors.y_true, minlength=label_count)
    shown_labels = np.sort(np.argsort(-support, kind="stable")[:_MAX_MATRIX_LABELS])
    matrix_indices = np.full(label_count, len(shown_labels))
    matrix_indices[shown_labels] = np.arange(len(shown_labels))
    names = [errors.labels[label] for label in shown_labels]
    caption = "Correct predictions lie on the diagonal."
    if merged_count := label_count - len(shown_labels):
        names.append(f"({merged_count:,} rarer labels)")
        caption += " The last cell also counts mistakes among the rarer labels."
    caption += " Shades show each count's share of its row."
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, (matrix_indices[errors.y_true], matrix_indices[errors.y_pred]), 1)
    return ConfusionMatrix("confusion", "Confusion matrix", caption, names, counts.tolist())


def _plot_label_calibration(
    probabilities: np.ndarray, y_true: np.ndarray, labels: list[str]
) -> Chart:
    """Use the positive class of a binary problem, and otherwise each row's most probable label."""
    if len(labels) == 2:
        subject = f"Each row's probability of {labels[1]}"
        return plot_calibration(probabilities[:, 1], y_true == 1, "rows", subject)
    subject = "The probability of each row's likeliest label"
    is_correct = probabilities.argmax(axis=1) == y_true
    return plot_calibration(probabilities.max(axis=1), is_correct, "rows", subject)


def _plot_roc_curve(scores: np.ndarray, y_true: np.ndarray, positive_label: str) -> Chart:
    """`scores` is (queries, 2), and `y_true` is 1 for `positive_label`."""
    from sklearn.metrics import roc_curve

    false_positive_rates, true_positive_rates, _ = roc_curve(y_true == 1, scores[:, 1])
    positions = np.linspace(0, len(false_positive_rates) - 1, _MAX_ROC_POINTS)
    points = np.unique(positions.round().astype(int))
    curve = charts.make_line_trace(
        false_positive_rates[points], true_positive_rates[points], "", BLUE
    )
    figure = charts.make_figure(
        [charts.make_diagonal_trace(0, 1), curve],
        charts.make_axis("false positive rate", tickformat=".0%"),
        charts.make_axis("true positive rate", tickformat=".0%"),
        showlegend=False,
    )
    area = get_scorer("classify", "auc")(scores, y_true)
    caption = f"Positive means {positive_label}. The area under the curve is {area:.4f}."
    return Chart("roc", "ROC curve", caption, figure)


def _build_recall_table(errors: ClassificationErrors) -> SearchableTable:
    labels, y_true, y_pred = errors.labels, errors.y_true, errors.y_pred
    is_correct = y_true == y_pred
    support = np.bincount(y_true, minlength=len(labels))
    predicted_counts = np.bincount(y_pred, minlength=len(labels))
    correct_counts = np.bincount(y_true[is_correct], minlength=len(labels))
    with np.errstate(invalid="ignore"):
        recalls = charts.to_json_numbers(correct_counts / support, 3)
        precisions = charts.to_json_numbers(correct_counts / predicted_counts, 3)

    confusions = Counter(
        zip(y_true[~is_correct].tolist(), y_pred[~is_correct].tolist(), strict=True)
    )
    top_confusions: dict[int, str] = {}
    for (true_label, predicted_label), count in confusions.most_common():
        top_confusions.setdefault(true_label, f"{labels[predicted_label]} ({count})")

    rows = zip(
        labels,
        support.tolist(),
        correct_counts.tolist(),
        recalls,
        precisions,
        map(top_confusions.get, range(len(labels))),
        strict=True,
    )
    return SearchableTable(
        "recall-labels",
        "Recall by label",
        "Recall is the share of a label's rows that got it, and precision the share of its "
        "predictions that were correct. A heading sorts.",
        {
            "label": "text",
            "rows": "number",
            "correct": "number",
            "recall": "percent",
            "precision": "percent",
            "most often taken for": "text",
        },
        sorted(rows, key=lambda row: -row[1]),
    )
