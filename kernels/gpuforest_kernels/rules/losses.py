"""What gradient boosting does to each row between rounds. Scores are float64 (columns, rows).

A classifier has a column for each class, but for two classes only one: the first class then has the
score 0. A Newton step is a regression on -gradient / hessian, weighted by the hessian.
"""

from typing import NamedTuple

import numpy as np

from gpuforest_kernels.rules.elementary import exp, log
from gpuforest_kernels.rules.primitives import div, maximum, mul, rule, u
from gpuforest_kernels.rules.routing import leaf_of_row
from gpuforest_kernels.tables import Array, Matrix, Trees

_MAX_STEP = 1e6  # that a single row may ask for


class BoostingRows(NamedTuple):
    """The training rows of a boosted model, or those that it holds out."""

    truth: Array  # float64 (rows): a target, or the number of a class
    weights: Array  # float64 (rows)
    scores: Array
    steps: Array  # as `scores`: -gradient / hessian
    hessians: Array  # as `scores`, times the weights
    highest: Array  # float64 (rows): scratch space for a row's highest score,
    total: Array  # and for the sum over its classes of exp(score - highest)


@rule
def _exponentiate(first: int, stop: int, rows: BoostingRows) -> None:
    """Fill in `highest` and `total`, and put each class's part of the total in `steps`."""
    has_two_classes, highest, total = len(rows.scores) == 1, rows.highest, rows.total
    for row in range(first, stop):
        highest[u(row)], total[u(row)] = 0.0 if has_two_classes else -np.inf, 0.0
    for column in range(len(rows.scores)):
        scores = rows.scores[column]
        for row in range(first, stop):
            highest[u(row)] = maximum(highest[u(row)], scores[u(row)])
    for row in range(first, stop if has_two_classes else first):
        total[u(row)] = exp(-highest[u(row)])
    for column in range(len(rows.scores)):
        scores, parts = rows.scores[column], rows.steps[column]
        for row in range(first, stop):
            parts[u(row)] = exp(scores[u(row)] - highest[u(row)])
            total[u(row)] += parts[u(row)]


@rule
def log_loss_steps(first: int, stop: int, rows: BoostingRows) -> None:
    """Fill in `steps` and `hessians`.

    With K > 2 classes all step at once, but only K - 1 scores are free. So the hessian is
    K / (K - 1) times its diagonal, as in Friedman (2001) and LightGBM.
    """
    _exponentiate(first, stop, rows)
    n_columns = len(rows.scores)
    factor = div(n_columns, max(n_columns - 1, 1))
    for column in range(n_columns):
        steps, hessians = rows.steps[column], rows.hessians[column]
        label = column + (n_columns == 1)
        for row in range(first, stop):
            p = div(steps[u(row)], rows.total[u(row)])
            residual = (1.0 if rows.truth[u(row)] == label else 0.0) - p
            floor = maximum(mul(abs(residual), 1 / _MAX_STEP), 1e-12)
            hessian = maximum(mul(mul(factor, p), 1 - p), floor)
            steps[u(row)] = div(residual, hessian)
            hessians[u(row)] = mul(hessian, rows.weights[u(row)])


@rule
def log_losses(first: int, stop: int, rows: BoostingRows, losses: Array) -> None:
    """Each row's loss, times its weight."""
    _exponentiate(first, stop, rows)
    for row in range(first, stop):
        column = np.int64(rows.truth[row]) - (len(rows.scores) == 1)
        own = rows.scores[column, row] if column >= 0 else 0.0
        losses[row] = mul(log(rows.total[row]) + (rows.highest[row] - own), rows.weights[row])


@rule
def squared_error_steps(first: int, stop: int, rows: BoostingRows) -> None:
    """Fill in `steps` and `hessians`."""
    for row in range(first, stop):
        rows.steps[0, u(row)] = rows.truth[u(row)] - rows.scores[0, u(row)]
        rows.hessians[0, u(row)] = rows.weights[u(row)]


@rule
def squared_errors(first: int, stop: int, rows: BoostingRows, losses: Array) -> None:
    """Each row's loss, times its weight."""
    for row in range(first, stop):
        error = rows.truth[row] - rows.scores[0, row]
        losses[row] = mul(mul(error, error), rows.weights[row])


@rule
def add_steps(
    first: int, stop: int, roots: Array, node_steps: Array, leaves: Array, scores: Array
) -> None:
    """Add to each column the steps of its own tree, whose nodes start at roots[column].

    `leaves` is as in `Grown`.
    """
    for tree in range(len(leaves)):
        own, reached, root = scores[tree], leaves[tree], roots[tree]
        for row in range(first, stop):
            own[u(row)] += node_steps[u(root + reached[u(row)])]


@rule
def add_predictions(
    first: int, stop: int, matrix: Matrix, taken: Array, trees: Trees, scores: Array
) -> None:
    """As `add_steps`, for the rows `taken` from a matrix that the trees were not grown on."""
    for row in range(first, stop):
        for tree in range(len(scores)):
            scores[tree, row] += trees.value[leaf_of_row(matrix, trees, tree, taken[row])]


@rule
def sum_runs(first: int, stop: int, values: Array, length: int, sums: Array) -> None:
    """Sum each run of `length` values in order, which a GPU's own sums would not keep."""
    for run in range(first, stop):
        total = 0.0
        for at in range(run * length, min((run + 1) * length, len(values))):
            total += values[u(at)]
        sums[run] = total
