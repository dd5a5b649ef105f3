"""What gradient boosting does to each row between rounds. Scores are (columns, rows)."""

import numpy as np

from gpuforest_kernels.cpu.jit import kernel, u
from gpuforest_kernels.rules.routing import find_leaf
from gpuforest_kernels.tables import Array, Trees

_LARGEST_STEP = 1e6  # that a single row may ask for


def of_log_loss(
    labels: np.ndarray, raw: np.ndarray, weights: np.ndarray, n_classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """-gradient / hessian, and the hessian times the weight.

    With K > 2 classes all step at once, but only K - 1 scores are free. So the hessian is
    K / (K - 1) times its diagonal, as in Friedman (2001) and LightGBM.
    """
    steps = np.minimum(raw, 700.0) if n_classes == 2 else raw - raw.max(axis=0)
    np.exp(steps, out=steps)
    totals = steps[0] + 1 if n_classes == 2 else steps.sum(axis=0)
    hessians, factor = np.empty_like(steps), n_classes / (n_classes - 1) if n_classes > 2 else 1.0
    _from_odds(labels, weights, totals, n_classes - len(raw), factor, steps, hessians)
    return steps, hessians


@kernel
def _from_odds(
    labels: Array,
    weights: Array,
    totals: Array,
    first_class: int,
    factor: float,
    steps: Array,
    hessians: Array,
) -> None:
    """`steps` comes in as probabilities times `totals`."""
    for column in range(len(steps)):
        step, weighted = steps[column], hessians[column]
        for row in range(len(labels)):
            p = step[u(row)] / totals[u(row)]
            residual = (labels[u(row)] == first_class + column) - p
            least = max(abs(residual) * (1 / _LARGEST_STEP), 1e-12)
            hessian = max(factor * p * (1 - p), least)
            step[u(row)], weighted[u(row)] = residual / hessian, hessian * weights[u(row)]


@kernel
def add_steps(trees: Trees, leaves: Array, rows: Array, steps: Array, raw: Array) -> None:
    """Add each tree's values to its own column. `leaves` is as from `Trainer.grow`.

    `steps` is scratch space, for each node.
    """
    for tree in range(len(leaves)):
        root, scores, reached = 2 * trees.split_start[tree] + tree, raw[tree], leaves[tree]
        for node in range(2 * (trees.split_start[tree + 1] - trees.split_start[tree]) + 1):
            leaf = min(find_leaf(trees, tree, node), len(trees.value) - 1)  # any, for a split
            steps[root + node] = trees.value[leaf]
        for i in range(len(rows)):
            scores[u(rows[u(i)])] += steps[u(reached[u(i)])]
