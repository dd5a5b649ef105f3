"""The loop of permutation importance: what shuffling each feature does to one tree.

A shuffled feature can change a row's leaf only at a split on the row's own path, and only if the
borrowed value goes the other way there. So one walk down that path finds every feature that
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
    """Row rows[i] borrows the value of the shuffled feature from row lenders[i]."""

    rows: Array
    lenders: Array


@kernel
def add_rises(
    matrix: Matrix,
    tree: Trees,
    shuffle: Shuffle,
    guesses: Array,
    truth: Array,
    classifies: bool,
    parted: Array,
    rises: Array,
) -> None:
    """Add to `rises`, for each feature, the loss of the rows with it shuffled less that without.

    `guesses` is (leaves, outputs) and `truth` (rows, outputs); a class is one output. `parted`
    starts at -1, and holds for each feature the last row that it sent another way.
    """
    root = 0 if len(tree.splits) else ~0
    for i in range(len(shuffle.rows)):
        row, lender = shuffle.rows[i], shuffle.lenders[i]
        leaf = _descend(matrix, tree, root, row, LEAF, np.float32(0))
        loss, split = _loss(guesses, leaf, truth, row, classifies), root
        while split >= 0:
            feature = feature_of(tree, split)
            borrowed = value_at(matrix, lender, feature)
            left = goes_left(tree, split, value_at(matrix, row, feature))
            if parted[feature] != row and goes_left(tree, split, borrowed) != left:
                parted[feature] = row
                other = _descend(
                    matrix, tree, _child(tree, split, 0 + left), row, feature, borrowed
                )
                rises[feature] += _loss(guesses, other, truth, row, classifies) - loss
            split = _child(tree, split, 1 - left)


@inlined
def _child(tree: Trees, split: int, right: int) -> int:
    """A split's number or, for a leaf, ~number."""
    before = splits_before_child(tree, split, right)
    return ~(2 * split + 1 + right - before) if child_is_leaf(tree, split, right) else before


@inlined
def _descend(
    matrix: Matrix, tree: Trees, split: int, row: int, shuffled: int, borrowed: np.float32
) -> int:
    """The number of the leaf that is reached from a split, or from ~leaf."""
    while split >= 0:
        feature = feature_of(tree, split)
        value = borrowed if feature == shuffled else value_at(matrix, row, feature)
        split = _child(tree, split, 1 - goes_left(tree, split, value))
    return ~split


@inlined
def _loss(guesses: Array, leaf: int, truth: Array, row: int, classifies: bool) -> float:
    if classifies:
        return 1.0 * (guesses[leaf, 0] != truth[row, 0])
    total = 0.0
    for output in range(truth.shape[1]):
        total += (guesses[leaf, output] - truth[row, output]) ** 2
    return total / truth.shape[1]
