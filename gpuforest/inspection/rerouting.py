"""The loop of permutation importance: what shuffling each feature does to one tree.

A shuffled feature can change a row's leaf only at a split on the row's own path, and only if the
permuted value goes the other way there. So one walk down that path finds every feature that
matters to the row, and the place from which to reroute it.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.inspection.rows import value_at
from gpuforest_kernels.cpu.jit import inlined, kernel
from gpuforest_kernels.rules.routing import (
    child_is_leaf,
    feature_of,
    goes_left,
    splits_before_child,
)
from gpuforest_kernels.tables import LEAF, Array, Matrix, Trees


class Shuffle(NamedTuple):
    """Row rows[i] takes the value of the shuffled feature from row permuted_rows[i]."""

    rows: Array
    permuted_rows: Array


class Loss(NamedTuple):
    """A wrong class, or the squared error. A class's number stands as one output."""

    predicted: Array  # float64 (leaves, outputs)
    truth: Array  # float64 (rows, outputs)
    classifies: bool


@kernel
def add_loss_increases(
    matrix: Matrix, tree: Trees, shuffle: Shuffle, loss: Loss, last_rerouted: Array, totals: Array
) -> None:
    """Add to `totals`, for each feature, the loss of the rows with it shuffled less that without.

    `last_rerouted` starts at -1, and holds for each feature the last row that it sent another way.
    Only the first such split on a path counts, since the row then never reaches the later ones.
    """
    root = 0 if len(tree.splits) else ~0
    for i in range(len(shuffle.rows)):
        row, split = shuffle.rows[i], root
        before = _loss_at(loss, _descend(matrix, tree, root, row, LEAF, np.float32(0)), row)
        while split >= 0:
            feature = feature_of(tree, split)
            permuted = value_at(matrix, shuffle.permuted_rows[i], feature)
            left = goes_left(tree, split, value_at(matrix, row, feature))
            if last_rerouted[feature] != row and goes_left(tree, split, permuted) != left:
                last_rerouted[feature], other_side = row, _child(tree, split, 0 + left)
                leaf = _descend(matrix, tree, other_side, row, feature, permuted)
                totals[feature] += _loss_at(loss, leaf, row) - before
            split = _child(tree, split, 1 - left)


@inlined
def _child(tree: Trees, split: int, right: int) -> int:
    """A split's number or, for a leaf, ~number."""
    before = splits_before_child(tree, split, right)
    return ~(2 * split + 1 + right - before) if child_is_leaf(tree, split, right) else before


@inlined
def _descend(
    matrix: Matrix, tree: Trees, split: int, row: int, shuffled: int, permuted: np.float32
) -> int:
    """The number of the leaf that is reached from a split, or from ~leaf."""
    while split >= 0:
        feature = feature_of(tree, split)
        value = permuted if feature == shuffled else value_at(matrix, row, feature)
        split = _child(tree, split, 1 - goes_left(tree, split, value))
    return ~split


@inlined
def _loss_at(loss: Loss, leaf: int, row: int) -> float:
    if loss.classifies:
        return 1.0 * (loss.predicted[leaf, 0] != loss.truth[row, 0])
    total = 0.0
    for output in range(loss.truth.shape[1]):
        total += (loss.predicted[leaf, output] - loss.truth[row, output]) ** 2
    return total / loss.truth.shape[1]
