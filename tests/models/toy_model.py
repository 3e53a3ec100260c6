"""A linear model that is no kNN, and implements only the required parts of the interfaces.

It is one ridge regression, of the target, of the one-hot labels, or of each item on the others.
"""

import numpy as np
from scipy.special import softmax

from hpo.config.parameters import Bounds, Parameter
from hpo.models.base import Model, ModelFactory, Predictions
from hpo.models.registry import ModelEntry
from hpo.scoring.base import PredictionType

PENALTY = Parameter(
    "penalty",
    "of the ridge regression",
    bounds=Bounds(exclusive_low=True),
    search_range={"low": 0.01, "high": 100.0, "log": True},
    default=1.0,
)
TOY_MODELS = (
    ModelEntry("ridge", "regress", (PENALTY,), f"{__name__}:RegressorFactory"),
    ModelEntry("ridge", "classify", (PENALTY,), f"{__name__}:ClassifierFactory"),
    ModelEntry("ridge", "recommend", (PENALTY,), f"{__name__}:RecommenderFactory"),
)


def build_design(values):
    return np.column_stack([np.log1p(np.abs(values), dtype=float), np.ones(len(values))])


class RidgeModel(Model):
    def __init__(self, task, coefficients):
        self.task = task
        self.coefficients = coefficients

    def predict_queries(self, queries, prediction_type, threads=1):
        outputs = (build_design(queries.values)[..., None] * self.coefficients).sum(axis=1)
        match prediction_type:
            case PredictionType.VALUE:
                return Predictions(outputs[:, 0])
            case PredictionType.LABEL:
                return Predictions(outputs.argmax(axis=1))
            case PredictionType.PROBABILITIES:
                return Predictions(softmax(4 * outputs, axis=1))
            case PredictionType.SCORES:
                return Predictions(np.exp(outputs))
        return Predictions(self.task.rank_items(np.exp(outputs), queries.values))


class RidgeFactory(ModelFactory):
    def fit(self, params, fold=None):
        rows = slice(None) if fold is None or fold.train_rows is None else fold.train_rows
        design = build_design(self.task.train.values[rows])
        gram = design.T @ design + params.penalty * np.eye(design.shape[1])
        return RidgeModel(self.task, np.linalg.solve(gram, design.T @ self.get_outputs()[rows]))

    def requires_refit(self, params):
        return True


class RegressorFactory(RidgeFactory):
    prediction_types = (PredictionType.VALUE,)

    def get_outputs(self):
        return self.task.target[:, None]


class ClassifierFactory(RidgeFactory):
    prediction_types = (PredictionType.LABEL, PredictionType.PROBABILITIES, PredictionType.SCORES)

    def get_outputs(self):
        return np.eye(len(self.task.labels))[self.task.classes]


class RecommenderFactory(RidgeFactory):
    prediction_types = (PredictionType.TOP_ITEMS, PredictionType.RANKING, PredictionType.SCORES)

    def get_outputs(self):
        return (self.task.train.values != 0).astype(float)
