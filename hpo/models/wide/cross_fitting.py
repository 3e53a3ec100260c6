"""Choose a linear model's penalty, and score each training row by a fit without its group."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from hpo.data.dataset import Arrays
from hpo.models.tabular.preprocessor import hash_integers
from hpo.models.wide.combiner import count_combiner_rows
from hpo.models.wide.linear import LinearSolver, ScoreFunction
from hpo.models.wide.matrices import Matrix

INNER_FOLD_COUNT = 4
MIN_SELECTION_CELLS = 100_000  # rows × outputs; the penalty is chosen on as few folds as have them
MAX_LOSS_RATIO = 1.002  # the path ends at a loss of more than this multiple of the best
ROWS_PER_BATCH = 4096

# (positions of some rows, their (rows, outputs) held-out scores) -> loss
LossFunction = Callable[[np.ndarray, np.ndarray], float]


class CrossFit(NamedTuple):
    arrays: Arrays  # of the model of all rows
    held_out_scores: np.ndarray  # (rows, outputs)


def cross_fit(
    solver: LinearSolver,
    features: Matrix,
    targets: np.ndarray,
    groups: np.ndarray,
    compute_loss: LossFunction,
) -> CrossFit:
    """Fit `solver` at the penalty whose held-out scores minimize `compute_loss`."""
    output_count = solver.label_count or targets.shape[1]
    scores = np.zeros((len(targets), output_count), np.float32)
    folds = _assign_inner_folds(groups)

    def iter_models(fold: np.ndarray, penalties: tuple[float, ...]) -> Iterator[ScoreFunction]:
        rows = np.setdiff1d(np.arange(len(targets)), fold)
        fold_features = features[rows]
        for arrays in solver.iter_fits(fold_features, targets[rows], penalties):
            yield solver.make_score_function(arrays, lambda: fold_features)

    best_penalty, best_loss, best_models = solver.penalties[0], np.inf, ()
    fold_cells = np.cumsum([len(fold) * output_count for fold in folds])
    selection_folds = folds[: np.searchsorted(fold_cells, MIN_SELECTION_CELLS) + 1]
    samples = [fold[: count_combiner_rows(output_count)] for fold in selection_folds]
    paths = [iter_models(fold, solver.penalties) for fold in selection_folds]
    for penalty, models in zip(solver.penalties, zip(*paths, strict=True), strict=False):
        pairs = zip(models, samples, strict=True)
        sample_scores = np.concatenate([model(features[sample]) for model, sample in pairs])
        loss = compute_loss(np.concatenate(samples), sample_scores)
        if loss > MAX_LOSS_RATIO * best_loss:
            break
        if loss < best_loss:
            best_penalty, best_loss, best_models = penalty, loss, models
    del paths  # each holds a copy of its rows

    for index, fold in enumerate(folds):
        is_fitted = index < len(best_models)
        model = best_models[index] if is_fitted else next(iter_models(fold, (best_penalty,)))
        for start in range(0, len(fold), ROWS_PER_BATCH):
            rows = fold[start : start + ROWS_PER_BATCH]
            scores[rows] = model(features[rows])
    return CrossFit(next(solver.iter_fits(features, targets, (best_penalty,))), scores)


def _assign_inner_folds(groups: np.ndarray) -> list[np.ndarray]:
    """Return the shuffled positions of each fold's rows. One group alone cannot be held out."""
    codes, row_groups = np.unique(groups, return_inverse=True)
    if len(codes) < 2:
        return []
    group_ranks = np.argsort(np.argsort(hash_integers(codes), kind="stable"))
    order = np.argsort(hash_integers(np.arange(len(groups))), kind="stable")
    row_folds = (group_ranks % INNER_FOLD_COUNT)[row_groups[order]]
    return [order[row_folds == fold] for fold in np.unique(row_folds)]
