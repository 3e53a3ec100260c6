"""The "Errors" section, with one module for each class of `ErrorAnalysis`."""

from hpo.analysis.errors import (
    ClassificationErrors,
    ErrorAnalysis,
    RecommendationErrors,
    RegressionErrors,
)
from hpo.study.summary import BEST_TRIAL
from hpo.views.cards import Card
from hpo.views.report.report_data import ReportData
from hpo.views.report.sections.errors.classification import build_classification_cards
from hpo.views.report.sections.errors.profile import build_profile_cards
from hpo.views.report.sections.errors.recommendation import build_recommendation_cards
from hpo.views.report.sections.errors.regression import build_regression_cards


def build_error_cards(report: ReportData) -> list[Card]:
    return [*build_profile_cards(report.error_profile), *_build_task_cards(report)]


def _build_task_cards(report: ReportData) -> list[Card]:
    match errors := report.errors:
        case RecommendationErrors():
            return build_recommendation_cards(errors, report.description)
        case ClassificationErrors():
            return build_classification_cards(errors)
        case RegressionErrors():
            return build_regression_cards(errors, report.description.target or "value")


def get_recall(errors: ErrorAnalysis) -> float | None:
    """Return the best trial's recall of the hidden items, or None if the task hides none."""
    if not isinstance(errors, RecommendationErrors):
        return None
    return errors.scores[BEST_TRIAL]["recall"]
