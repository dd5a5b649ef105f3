"""Least-squares boosting of many targets on one matrix, of which only importances are kept.

A target's round must wait for its last one. But targets do not wait for each other, so the next
tree of each of them makes up one batch, which keeps a GPU or all threads busy.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuforest.engine.plan import Plan
from gpuforest.engine.summaries import Advance, Cluster
from gpuforest.engine.training import Trainer
from gpuforest.model.forest import Forest
from gpuforest_kernels.cpu import CpuBackend
from gpuforest_kernels.cpu.jit import kernel, u
from gpuforest_kernels.rules.random import random_bits
from gpuforest_kernels.rules.routing import find_leaf
from gpuforest_kernels.tables import SQUARED_ERROR, Array, Trees

MOST_TARGETS = 512  # in a batch
_TARGETS_FOR_A_THREAD = 16  # so that threads seldom wait for a round's last tree
_BATCH_RESIDUALS = 1 << 25  # at about 20 bytes each


class Boosted(NamedTuple):
    decrease: np.ndarray  # (targets, features): of the squared error, by all splits on a feature
    r2: np.ndarray  # (targets): the share of the variance that is explained out of bag


def targets_in_a_batch(trainer: Trainer) -> int:
    """A CPU takes few, whose residuals then stay in its cache, and whose results come sooner."""
    backend, most = trainer.backend, MOST_TARGETS
    if isinstance(backend, CpuBackend) and not isinstance(backend, Cluster):
        most = _TARGETS_FOR_A_THREAD * backend.n_threads
    return min(max(_BATCH_RESIDUALS // len(trainer.order.rows), 1), most)


def boost(
    trainer: Trainer, plan: Plan, n_rounds: int, learning_rate: float, advance: Advance = int
) -> Boosted:
    """Grow the plan's trees again and again, each on what its earlier rounds left unexplained.

    Tree i of the plan fits target i, which must vary, on some but not all of the rows, drawn
    without replacement. Every row must have been binned, in its own order.

    A round's gain is the fall in mean squared error on the rows that its tree did not draw, and
    R² is the sum of the gains over the target's variance. Those rows need not be listed. Say that
    a step lowers the squared error of all 100 rows by 5.0, and that the tree's leaves account for
    4.7 on the 90 drawn rows. Then the gain is 0.3 / 10.
    """
    assert plan.targets is not None and trainer.order.is_identity
    residuals = np.array([target - target.mean() for target in plan.targets])
    total = np.array([np.square(residual).sum() for residual in residuals])
    (n_targets, n_rows), seeds = residuals.shape, plan.bags.seeds
    decrease, left_out_fall = np.zeros((n_targets, trainer.n_features)), np.zeros(n_targets)
    scratch = np.empty(2 * n_rows)

    for number in range(n_rounds):
        bags = plan.bags._replace(seeds=random_bits(seeds, np.full(n_targets, number)))
        parts, first = [], 0
        for trees, leaves in trainer.parts_with_leaves(
            replace(plan, bags=bags, targets=residuals), 1
        ):
            own = slice(first, first := first + len(leaves))
            _take_steps(trees, leaves, learning_rate, scratch, residuals[own], left_out_fall[own])
            parts.append(trees)
        _add_decrease(Forest.of(parts, trainer.n_features, 1, SQUARED_ERROR), decrease)
        advance(n_targets)

    n_left_out = n_rows - plan.bags.sizes[0]
    return Boosted(decrease, (left_out_fall / n_left_out) / (total / n_rows))


@kernel
def _take_steps(
    trees: Trees, leaves: Array, rate: float, steps: Array, residuals: Array, left_out_fall: Array
) -> None:
    """Take each tree's steps off its own residuals. `steps` is scratch space, for each node.

    A step s lowers the square of a residual r by s * (2r - s). A leaf's value is the mean residual
    of its drawn rows, which gives their part of that.
    """
    for tree in range(len(leaves)):
        first_leaf, stop_leaf = (
            trees.split_start[tree] + tree,
            trees.split_start[tree + 1] + tree + 1,
        )
        for node in range(2 * (stop_leaf - first_leaf) - 1):
            leaf = min(find_leaf(trees, tree, node), stop_leaf - 1)  # any, for a split
            steps[node] = rate * trees.value[leaf]

        residual, reached, fall = residuals[tree], leaves[tree], 0.0
        for row in range(len(residual)):
            step = steps[u(reached[u(row)])]
            fall += step * (2 * residual[u(row)] - step)
            residual[u(row)] -= step
        for leaf in range(first_leaf, stop_leaf):
            step = rate * trees.value[leaf]
            fall -= trees.n_samples[leaf] * step * (2 * trees.value[leaf] - step)
        left_out_fall[tree] += fall


def _add_decrease(forest: Forest, totals: np.ndarray) -> None:
    """Add each split's decrease in squared error to totals[its tree, its feature]."""
    decrease = forest.impurity_decrease()
    (splits,) = np.nonzero(decrease)
    np.add.at(totals, (forest.tree_of_node[splits], forest.feature[splits]), decrease[splits])
