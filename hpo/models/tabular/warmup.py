"""Eager compilation of the code for a table's learned distances. Forked workers inherit it."""

from collections.abc import Collection

import numpy as np

from hpo.models.tabular.curves import Curve, Curves, sum_curves
from hpo.models.tabular.gp.sample_search import find_sample_neighbors
from hpo.models.tabular.gp.solver import Covariance, compute_loss_gradient, solve_kriging
from hpo.models.tabular.indexes import build_index
from hpo.models.tabular.weight_learning import tabulate_levels
from hpo.models.tabular.weighted_mean import compute_weighted_means
from hpo.models.tabular.weighted_median import compute_weighted_medians
from hpo.neighbors.kd_tree.index import MIN_ROWS as MIN_TREE_ROWS
from hpo.neighbors.kd_tree.tree import build_tree, search_tree
from hpo.neighbors.kernels import compute_weights
from hpo.neighbors.parallel_compilation import run_compilation_steps
from hpo.neighbors.queries import Queries
from hpo.neighbors.results import Neighbors
from hpo.neighbors.voting.gradient import VoteSample, compute_vote_gradient

# Inputs of one row and one column.
_ONES = np.ones((1, 1))
_GROUPS = np.zeros(1, np.int32)
_ROWS = np.zeros((1, 1), np.int32)
_K_VALUES = np.array([1])
_COVARIANCE = Covariance(1.0, 0.0, is_manhattan=False)


def compile_table_code(aggregations: Collection[object], row_count: int) -> None:
    """Compile or load the code for learned weights and `aggregations`, on `row_count` rows."""
    steps = [_run_vote_gradient, _run_curves]
    steps.append(_run_tree_search if row_count >= MIN_TREE_ROWS else _run_dense_search)
    if {"mean", None} & {*aggregations}:
        steps.append(_run_mean)
    if "median" in aggregations:
        steps.append(_run_median)
    if "gp" in aggregations:
        steps += [_run_sample_search, _run_kriging, _run_kriging_gradient]
    run_compilation_steps(steps)


def _run_vote_gradient() -> None:
    columns = _ONES.astype(np.float32)
    _, levels, level_values = tabulate_levels(columns, [], 0)
    sample = VoteSample(columns, levels, columns, _GROUPS)
    compute_vote_gradient(sample, sample, level_values, columns[0], 1)


def _run_curves() -> None:
    Curves([Curve(0)])(_ONES)
    sum_curves(_ONES, np.array([0, 1]), _ONES[0], _ONES)


def _run_dense_search() -> None:
    build_index(_ONES, _GROUPS, np.asarray, "manhattan").search(Queries(_ONES, _GROUPS + 1), 1, 1.0)


def _run_tree_search() -> None:
    search_tree(build_tree(_ONES, _GROUPS), False, _ONES, _GROUPS + 1, 1)


def _run_mean() -> None:
    weights = compute_weights(_ONES, "exponential", 1, None).values
    compute_weighted_means(_ONES, _ROWS, weights, _K_VALUES)


def _run_median() -> None:
    compute_weighted_medians(_ONES[0], _ROWS, _ONES, 1)


def _run_sample_search() -> None:
    find_sample_neighbors(_ONES, _GROUPS, 1, 1, is_manhattan=False)


def _run_kriging() -> None:
    solve_kriging(_ONES, _ONES, Neighbors(_ROWS, _ONES), _K_VALUES, _COVARIANCE)


def _run_kriging_gradient() -> None:
    compute_loss_gradient(_ONES, _ONES, _ROWS.repeat(2, axis=1), _ONES > 0, _COVARIANCE)
