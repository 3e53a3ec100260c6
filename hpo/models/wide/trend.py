"""The trend of a wide table: a linear model of each wide feature, and an additive one of the rest.

Each model is fitted by itself, with its own penalty. Their held-out scores then get one weight
each, so a feature without signal gets none. In a regression each linear model has a second output,
for the residuals of the models before it.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from hpo.data.blocks import select_arrays
from hpo.data.dataset import Arrays
from hpo.models.tabular.preprocessor import hash_integers
from hpo.models.wide.combiner import (
    CombinerFit,
    combine_terms,
    count_combiner_rows,
    fit_label_weights,
    fit_value_weights,
)
from hpo.models.wide.cross_fitting import ROWS_PER_BATCH, cross_fit
from hpo.models.wide.encoders import Encoder
from hpo.models.wide.features import WideFeature
from hpo.models.wide.inputs import FoldInputs, Inputs
from hpo.models.wide.linear import LinearSolver
from hpo.models.wide.matrices import Matrix

MIN_PROBABILITY = 1e-6


class _Component(NamedTuple):
    """One linear model of the trend."""

    feature: WideFeature
    encoder: Encoder
    solver: LinearSolver

    @property
    def prefix(self) -> str:
        return f"{self.feature.key}/{self.encoder.name}/"

    def encode(self, inputs: Inputs) -> Matrix:
        return self.encoder.transform(inputs.matrices[self.feature.key])


class WideTrend:
    """The model of the `arrays` that `learn_trend` returned for `fold`."""

    def __init__(self, fold: FoldInputs, arrays: Arrays) -> None:
        self._fold = fold
        self._weights = arrays["weights"]
        self._models = []
        for component in _list_components(fold):
            own_arrays = select_arrays(arrays, component.prefix)
            model = component.solver.make_score_function(
                own_arrays, partial(_encode_train_rows, component, fold)
            )
            self._models.append((component, model))

    def predict(self, inputs: Inputs, dtype: type = np.float64) -> np.ndarray:
        """Return (rows, labels) probabilities, or (rows, 1) standardized values."""
        starts = range(0, max(len(inputs.scalars), 1), ROWS_PER_BATCH)
        batches = (inputs.take(slice(start, start + ROWS_PER_BATCH)) for start in starts)
        return np.concatenate([self._predict_batch(batch).astype(dtype) for batch in batches])

    def _predict_batch(self, inputs: Inputs) -> np.ndarray:
        fold, label_count = self._fold, self._fold.table.label_count
        additive = fold.trend.predict(inputs.scalars) if fold.table.inputs else None
        terms = _make_scalar_terms(fold, len(inputs.scalars), additive)
        for component, model in self._models:
            terms += _split_terms(model(component.encode(inputs)), label_count)
        return combine_terms(terms, self._weights, is_label=label_count > 0)


def learn_trend(fold: FoldInputs) -> tuple[Arrays, np.ndarray]:
    """Return the arrays of a `WideTrend`, and its held-out predictions of `fold.rows`."""
    table, row_count = fold.table, len(fold.rows)
    label_count = table.label_count
    y_true = table.target[fold.rows] if label_count else fold.compute_outputs()[:, 0]
    order = np.argsort(hash_integers(fold.rows), kind="stable")
    sample = order[: count_combiner_rows(label_count)]
    terms = _make_scalar_terms(fold, row_count, fold.get_left_out_trend() if table.inputs else None)

    def fit_weights(positions: np.ndarray, scores: np.ndarray | None = None) -> CombinerFit:
        selected = [term[positions] for term in terms]
        if scores is not None:
            selected += _split_terms(scores, label_count)
        return (fit_label_weights if label_count else fit_value_weights)(
            selected, y_true[positions]
        )

    arrays: Arrays = {}
    for component in _list_components(fold):
        targets = y_true if label_count else y_true[:, None]
        if terms and not label_count:
            explained = combine_terms(terms, fit_weights(sample).weights, is_label=False)
            targets = np.hstack([targets, targets - explained])
        result = cross_fit(
            component.solver,
            _encode_train_rows(component, fold),
            targets,
            table.groups[fold.rows],
            lambda positions, scores: fit_weights(positions, scores).loss,
        )
        arrays |= {component.prefix + name: array for name, array in result.arrays.items()}
        terms += _split_terms(result.held_out_scores, label_count)
    weights = fit_weights(sample).weights
    held_out = combine_terms(terms, weights.astype(np.float32), is_label=label_count > 0)
    return arrays | {"weights": weights}, held_out


def _list_components(fold: FoldInputs) -> list[_Component]:
    return [
        _Component(
            feature,
            fold.get_encoder(feature, encoder_type),
            feature.solver_type(fold.table.label_count),
        )
        for feature in fold.table.features
        for encoder_type in feature.list_trend_encoders()
    ]


def _encode_train_rows(component: _Component, fold: FoldInputs) -> Matrix:
    return component.encoder.transform(component.feature.train_matrix[fold.rows])


def _split_terms(scores: np.ndarray, label_count: int) -> list[np.ndarray]:
    """All labels' scores are one term, and each output of a regression is a term of its own."""
    return [scores] if label_count else np.hsplit(scores, scores.shape[1])


def _make_scalar_terms(
    fold: FoldInputs, row_count: int, additive: np.ndarray | None
) -> list[np.ndarray]:
    """Return the terms of the labels' prior, and of the `additive` model's predictions, if any."""
    label_count = fold.table.label_count
    if not label_count:
        return [] if additive is None else [additive]
    log_prior = np.log(fold.label_frequencies, dtype=np.float32)
    terms = [np.broadcast_to(log_prior, (row_count, label_count))]
    if additive is None:
        return terms
    labels = fold.output_labels  # the additive model has no output for the other labels
    if label_count == 2:
        labels, additive = np.arange(2), np.hstack([1 - additive, additive])
    log_ratios = np.zeros((row_count, label_count), np.float32)
    relative_prior = log_prior[labels] - np.log(fold.label_frequencies[labels].sum())
    log_ratios[:, labels] = np.log(np.maximum(additive, MIN_PROBABILITY)) - relative_prior
    return [*terms, log_ratios]
