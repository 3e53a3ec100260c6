"""An additive model (GAM) of the target: the sum of one piecewise-linear curve per input.

It is the *trend*, whose residuals the neighbors correct. It is a ridge regression in which each
input has one penalty for its slope and one for its changes of slope. The penalties maximize the
marginal likelihood (MacKay's updates), so an uninformative input stays flat without any tuning.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hpo.models.tabular.curves import sum_curves
from hpo.models.tabular.preprocessor import Input, InputKind
from hpo.models.tabular.scaling import compute_mid_ranks

MAX_ONE_HOT_LEVELS = 64  # a category with more levels enters by its target encoding only
MAX_SEGMENTS_PER_INPUT = 48
MAX_TOTAL_SEGMENTS = 500
MAX_COEFFICIENTS = 1000
MAX_BASIS_CELLS = 20_000_000  # the model is fitted on as many rows as this allows
MAX_BLOCK_CELLS = 4_000_000  # of a temporary copy of some of the basis's rows
ITERATION_COUNT = 8
MAX_STEP_HALVINGS = 8
POOLING_STRENGTH = 3.0  # shrinks a term's penalty towards that of all terms of its kind
SLOPE_TERM, SPLINE_TERM, LEVEL_TERM = range(3)


class AdditiveModel(NamedTuple):
    """The curve of input j has the knots and heights from `starts[j]` to `starts[j + 1]`.

    The field names are the names of the stored arrays.
    """

    starts: np.ndarray  # (inputs + 1,)
    knots: np.ndarray  # (knots,)
    heights: np.ndarray  # (knots, outputs)
    intercept: np.ndarray  # (outputs,)
    sharpness: np.ndarray  # (): the factor from the sums to logits, or 0 for regression

    def get_curve(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the knots and heights of input `index`. An unused input has none."""
        span = slice(self.starts[index], self.starts[index + 1])
        return self.knots[span], self.heights[span]

    def predict(self, input_values: np.ndarray) -> np.ndarray:
        """Return (rows, outputs) standardized values, or label probabilities."""
        sums = self.intercept + sum_curves(input_values, self.starts, self.knots, self.heights)
        return _apply_inverse_link(sums, float(self.sharpness))


class _Term(NamedTuple):
    """Basis columns that share a penalty. Each is a piecewise-linear function of one input."""

    input_index: int
    kind: int  # SLOPE_TERM, SPLINE_TERM or LEVEL_TERM
    knots: np.ndarray
    heights: np.ndarray  # (knots, columns)

    def compute_basis(self, input_values: np.ndarray) -> np.ndarray:
        knot_count = len(self.knots)
        positions = np.interp(input_values[:, self.input_index], self.knots, np.arange(knot_count))
        segments = np.minimum(positions.astype(np.intp), knot_count - 2)
        rises = np.diff(self.heights, axis=0)
        return self.heights[segments] + (positions - segments)[:, None] * rises[segments]


def fit_additive_model(
    inputs: list[Input], input_values: np.ndarray, outputs: np.ndarray, *, is_classification: bool
) -> tuple[AdditiveModel, np.ndarray]:
    """Return the model, and its (rows, outputs) leave-one-out predictions.

    `input_values` is (rows, inputs). `outputs` holds standardized targets or one-hot labels. Two
    labels have a single output, and get a logistic model.
    """
    terms = _select_terms(_build_terms(inputs, input_values), input_values, outputs)
    sizes = [term.heights.shape[1] for term in terms]
    coefficient_count = sum(sizes) + 1  # the last is the intercept
    max_rows = MAX_BASIS_CELLS // coefficient_count
    rows = np.random.default_rng(0).permutation(len(input_values))[:max_rows]
    sample = input_values[rows]
    basis = np.ones((len(rows), coefficient_count))
    spans = [slice(*bounds) for bounds in pairwise(np.cumsum([0, *sizes]))]
    for term, span in zip(terms, spans, strict=True):
        basis[:, span] = term.compute_basis(sample)
    basis_means = np.append(basis[:, :-1].mean(axis=0), 0)
    basis -= basis_means

    is_logistic = is_classification and outputs.shape[1] == 1
    kinds = np.array([term.kind for term in terms], np.intp)
    coefficients, left_out_sums = _fit_ridge(basis, outputs[rows], sizes, kinds, is_logistic)
    sharpness = float(is_logistic)
    if is_classification and not is_logistic:
        sharpness = _fit_sharpness(left_out_sums, outputs[rows])

    knots = [np.empty(0)] * len(inputs)
    heights = [np.empty((0, outputs.shape[1]))] * len(inputs)
    for term, span in zip(terms, spans, strict=True):
        index = term.input_index
        curve = term.heights @ coefficients[span]
        knots[index] = term.knots  # the terms of one input have the same knots
        heights[index] = heights[index] + curve if len(heights[index]) else curve
    model = AdditiveModel(
        np.cumsum([0, *map(len, knots)]),
        np.concatenate(knots),
        np.concatenate(heights),
        coefficients[-1] - basis_means @ coefficients,
        np.array(sharpness),
    )
    predictions = model.predict(input_values)
    predictions[rows] = _apply_inverse_link(left_out_sums, sharpness)
    return model, predictions


def _apply_inverse_link(sums: np.ndarray, sharpness: float) -> np.ndarray:
    """Apply the identity if `sharpness` is 0, and otherwise the sigmoid or the softmax."""
    if not sharpness:
        return sums
    if sums.shape[1] == 1:
        return (1 + np.tanh(sums * sharpness / 2)) / 2
    odds = np.exp(sharpness * (sums - sums.max(axis=1, keepdims=True)))
    return odds / odds.sum(axis=1, keepdims=True)


def _fit_sharpness(sums: np.ndarray, outputs: np.ndarray) -> float:
    """Return the softmax factor that minimizes the log loss of least-squares label `sums`."""
    factors = np.geomspace(1, 40, 20)
    log_likelihoods = [
        (outputs * np.log(_apply_inverse_link(sums, factor) + 1e-9)).sum() for factor in factors
    ]
    return float(factors[np.argmax(log_likelihoods)])


def _build_terms(inputs: list[Input], input_values: np.ndarray) -> list[_Term]:
    number_count = max(1, sum(spec.kind is InputKind.NUMBER for spec in inputs))
    affordable_segments = min(len(input_values) ** 0.5 / 3, MAX_TOTAL_SEGMENTS / number_count)
    segment_count = int(np.clip(affordable_segments, 1, MAX_SEGMENTS_PER_INPUT))
    terms = []
    for index, spec in enumerate(inputs):
        column = input_values[:, index]
        if np.ptp(column) < 1e-150:
            continue
        # A category enters either by its levels or by its target encoding.
        needs_encoding = spec.level_count > MAX_ONE_HOT_LEVELS
        if spec.level_count and needs_encoding != (spec.kind is InputKind.TARGET_ENCODING):
            continue
        if spec.kind in (InputKind.CATEGORY, InputKind.MISSING_INDICATOR):
            codes = np.arange(max(spec.level_count + 1, 2))
            repeated_codes = np.flatnonzero(np.bincount(column.astype(np.intp)) > 1)
            one_hot = (codes[:, None] == repeated_codes).astype(np.float64)
            terms.append(_Term(index, LEVEL_TERM, codes.astype(np.float64), one_hot))
        else:
            is_number = spec.kind is InputKind.NUMBER
            terms += _build_curve_terms(index, column, segment_count if is_number else 1)
    return [term for term in terms if term.heights.size]


def _build_curve_terms(index: int, column: np.ndarray, segment_count: int) -> list[_Term]:
    """Return a slope term, and a spline term with one ramp between each two adjacent knots.

    The knots are spaced half by rows and half by distinct values, so that a column that is
    mostly one value still has knots among the others. The slope extends two standard deviations
    beyond the training values, and the curve is constant from there.
    """
    distinct, ranks = compute_mid_ranks(column)
    deviation = column.std()
    inner_knots = distinct
    if len(distinct) > segment_count + 1:
        positions = (ranks + np.linspace(0, 1, len(distinct))) / 2
        selected = np.searchsorted(positions[:-1], np.linspace(0, 1, segment_count + 1))
        inner_knots = np.unique(distinct[selected])
    margin = 2 * deviation
    knots = np.unique([inner_knots[0] - margin, *inner_knots, inner_knots[-1] + margin])
    terms = [_Term(index, SLOPE_TERM, knots, (knots[:, None] - column.mean()) / deviation)]
    if len(inner_knots) > 2:
        ramps = knots[:, None] >= inner_knots[1:]
        terms.append(_Term(index, SPLINE_TERM, knots, ramps * 2 / np.sqrt(len(inner_knots) - 1)))
    return terms


def _select_terms(terms: list[_Term], input_values: np.ndarray, outputs: np.ndarray) -> list[_Term]:
    """Return the terms most correlated with `outputs`, up to `MAX_COEFFICIENTS` columns."""
    sizes = np.array([term.heights.shape[1] for term in terms])
    if sizes.sum() <= MAX_COEFFICIENTS:
        return terms
    centered = outputs - outputs.mean(axis=0)

    def compute_correlation(term: _Term) -> float:
        basis = term.compute_basis(input_values)
        return (np.abs(centered.T @ basis) / (basis.std(axis=0) + 1e-12)).max()

    order = np.argsort([-compute_correlation(term) for term in terms], kind="stable")
    selected = order[np.cumsum(sizes[order]) <= MAX_COEFFICIENTS]
    return [terms[index] for index in np.sort(selected)]


def _fit_ridge(
    basis: np.ndarray, outputs: np.ndarray, sizes: list[int], kinds: np.ndarray, is_logistic: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (columns, outputs) coefficients, and the (rows, outputs) leave-one-out sums.

    `sizes` and `kinds` describe the terms of `basis`, whose last column is the intercept. The
    penalties change in every iteration, so this is not the minimization of one fixed loss.
    """
    from scipy.linalg import cholesky, lapack

    row_count = len(basis)
    column_terms = np.repeat(np.arange(len(sizes) + 1), [*sizes, 1])
    variance = max(outputs.var(axis=0).mean(), 1e-12)
    noise = 1.0 if is_logistic else variance / 2
    # Slopes start with a weaker penalty than splines, so that a line is fitted as a line.
    precisions = np.where(kinds == SLOPE_TERM, 1.0, 10.0) * (1 if is_logistic else 4 / variance)
    coefficients = np.zeros((basis.shape[1], outputs.shape[1]))
    sums = np.zeros(outputs.shape)
    row_weights = np.ones((row_count, 1))
    responses = outputs
    block_size = MAX_BLOCK_CELLS // basis.shape[1]
    blocks = [slice(start, start + block_size) for start in range(0, row_count, block_size)]
    for iteration in range(ITERATION_COUNT):
        if is_logistic:  # one step of iteratively reweighted least squares
            probabilities = _apply_inverse_link(sums, 1)
            row_weights = np.maximum(probabilities * (1 - probabilities), 1e-3)
            responses = sums + (outputs - probabilities) / row_weights
        if is_logistic or iteration == 0:
            gram = _compute_gram(basis, row_weights, blocks) if is_logistic else basis.T @ basis
            moments = basis.T @ (responses * row_weights)
        penalties = np.maximum(np.append(precisions * noise, 0), 1e-9 * row_count)[column_terms]
        factor = cholesky(gram + np.diag(penalties), lower=True)
        inverse_factor = lapack.dtrtri(factor, lower=True)[0]
        solution = inverse_factor.T @ (inverse_factor @ moments)
        if is_logistic:
            solution = _backtrack_step(basis, outputs, penalties, coefficients, solution)
        coefficients = solution
        sums = basis @ coefficients

        inverse_diagonal = (inverse_factor * inverse_factor).sum(axis=0)
        degrees_of_freedom = np.bincount(column_terms, 1 - penalties * inverse_diagonal)
        if not is_logistic:
            squared_error = ((outputs - sums) ** 2).mean(axis=1).sum()
            residual_degrees = max(row_count - degrees_of_freedom.sum(), 1)
            noise = max(squared_error / residual_degrees, 1e-9 * variance)
        squared_norms = np.bincount(column_terms, (coefficients * coefficients).mean(axis=1))
        precisions = _update_precisions(kinds, degrees_of_freedom[:-1].clip(0), squared_norms[:-1])
    whitened_blocks = (basis[block] @ inverse_factor.T for block in blocks)
    norms = np.concatenate([np.einsum("ij,ij->i", rows, rows) for rows in whitened_blocks])
    leverage = (norms[:, None] * row_weights).clip(0, 0.999)
    return coefficients, sums - (responses - sums) * leverage / (1 - leverage)


def _compute_gram(basis: np.ndarray, row_weights: np.ndarray, blocks: list[slice]) -> np.ndarray:
    """Return basisᵀ·diag(row_weights)·basis, summed over `blocks` of rows."""
    scaled_blocks = (basis[block] * np.sqrt(row_weights[block]) for block in blocks)
    return sum((rows.T @ rows for rows in scaled_blocks), np.zeros(1))


def _update_precisions(
    kinds: np.ndarray, degrees_of_freedom: np.ndarray, squared_norms: np.ndarray
) -> np.ndarray:
    """Return MacKay's update of each term's prior precision, pooled with its kind's."""
    pooled_norms = np.bincount(kinds, squared_norms) + 1e-12
    pooled_variances = pooled_norms / (np.bincount(kinds, degrees_of_freedom) + 1e-9)
    pooled_squares = squared_norms + POOLING_STRENGTH * pooled_variances[kinds]
    return (degrees_of_freedom + POOLING_STRENGTH) / pooled_squares


def _backtrack_step(
    basis: np.ndarray,
    outputs: np.ndarray,
    penalties: np.ndarray,
    current: np.ndarray,
    proposed: np.ndarray,
) -> np.ndarray:
    """Halve the step from `current` to `proposed` until the logistic loss does not increase."""

    def compute_loss(coefficients: np.ndarray) -> float:
        sums = basis @ coefficients
        log_loss = (np.logaddexp(0, sums) - outputs * sums).sum()
        return log_loss + penalties @ coefficients[:, 0] ** 2 / 2

    current_loss = compute_loss(current)
    for _ in range(MAX_STEP_HALVINGS):
        if compute_loss(proposed) <= current_loss:
            break
        proposed = (current + proposed) / 2
    return proposed
