"""Permutation importance: what shuffling each feature does to one row's loss in one tree.

A shuffled feature can change a row's leaf only at a split on the row's own path, and only if the
permuted value goes the other way there. So one walk down that path finds every feature that
matters to the row, and the place from which to reroute it.

Increases in loss are added up as integers, so the order of the threads cannot matter.
"""

from typing import NamedTuple

from gpuforest_kernels.rules.matrices import value_at
from gpuforest_kernels.rules.primitives import (
    as_float64,
    atomic_add,
    i64,
    mul,
    quotient,
    rule,
    truncate,
    u,
)
from gpuforest_kernels.rules.random import drawn_index
from gpuforest_kernels.rules.routing import (
    child_of,
    feature_of,
    goes_left,
    is_skipped,
    leaf_of_row,
    root_of,
)
from gpuforest_kernels.tables import Array, Matrix, Trees

_NO_SPLIT = 2**62


class Shuffles(NamedTuple):
    """Each tree shuffles the rows that it is tested on."""

    seeds: Array  # int64 (trees)
    skip: Array  # as for `Backend.vote`


class LossTables(NamedTuple):
    """The loss is 1 for a wrong class, or the squared error. A class is one output."""

    predicted: Array  # float64 (leaves, outputs)
    truth: Array  # float64 (rows, outputs)
    classifies: int
    scale: Array  # float64 (trees): the integer that a loss of 1 adds


class IncreaseSums(NamedTuple):
    """Where increases in loss are added. A *unit* is a row, or a group of rows such as a donor."""

    column: Array  # int64 (features): each one's place among those that the trees use
    by_split: Array  # int64 (splits): under the first split at which the row went another way
    by_unit: Array  # int64 (units of a block, used features)


@rule
def permuted_row(shuffles: Shuffles, tree: int, row: int) -> int:
    """The row whose values this one gets: the next on its cycle that the tree is tested on."""
    while True:
        row = drawn_index(shuffles.seeds[tree], i64(0), len(shuffles.skip), row, i64(0))
        if not is_skipped(shuffles.skip, row, tree):
            return row


@rule
def _loss_at(loss: LossTables, leaf: int, row: int) -> float:
    if loss.classifies:
        return 1.0 if loss.predicted[leaf, 0] != loss.truth[row, 0] else 0.0
    total = 0.0
    for output in range(loss.truth.shape[1]):
        error = loss.predicted[leaf, output] - loss.truth[row, output]
        total += mul(error, error)
    return total


@rule
def _descend(
    matrix: Matrix,
    trees: Trees,
    tree: int,
    row: int,
    shuffled: tuple[int, float],
    at: int,
    stop: int,
) -> int:
    """From a position to a leaf, or to the first split from `stop` on, with one value replaced."""
    while 0 <= at < stop:
        feature = i64(feature_of(trees, at))
        value = shuffled[1] if feature == shuffled[0] else value_at(matrix, row, feature)
        at = child_of(trees, tree, at, 1 - goes_left(trees, at, value))
    return at


@rule
def add_loss_increases(
    first: int,
    stop: int,
    matrix: Matrix,
    trees: Trees,
    shuffles: Shuffles,
    loss: LossTables,
    rows: Array,
    units: Array,
    sums: IncreaseSums,
) -> None:
    """Add to `sums` how much each shuffled feature raises a row's loss in a tree.

    An item is one tree and one of `rows`, whose lines of `sums.by_unit` are `units`.
    """
    for item in range(first, stop):
        tree = quotient(item, len(rows))
        row, unit = rows[item - tree * len(rows)], units[item - tree * len(rows)]
        if is_skipped(shuffles.skip, row, tree):
            continue
        other, root = permuted_row(shuffles, tree, row), root_of(trees, tree)
        before = _loss_at(loss, leaf_of_row(matrix, trees, tree, row), row)
        split, rerouted = root, i64(0)  # a bit for each feature, modulo 64, that has sent it astray
        while split >= 0:
            feature = i64(feature_of(trees, split))
            shuffled = feature, value_at(matrix, other, feature)
            left = i64(goes_left(trees, split, value_at(matrix, row, feature)))
            # Only a feature's first such split counts, since the row never gets to the later ones.
            if goes_left(trees, split, shuffled[1]) != left and (
                not rerouted >> (feature & 63) & 1
                or _descend(matrix, trees, tree, row, shuffled, root, split) == split
            ):
                rerouted |= 1 << (feature & 63)
                other_side = child_of(trees, tree, split, left)
                leaf = ~_descend(matrix, trees, tree, row, shuffled, other_side, i64(_NO_SPLIT))
                increase = truncate(mul(_loss_at(loss, leaf, row) - before, loss.scale[tree]))
                if increase:
                    place = unit * sums.by_unit.shape[1] + sums.column[feature]
                    atomic_add(sums.by_split, split, increase)
                    atomic_add(sums.by_unit, place, increase)
            split = child_of(trees, tree, split, 1 - left)


@rule
def add_moments(first: int, stop: int, by_unit: Array, shares: Array, moments: Array) -> None:
    """For some features, add up the units' squared sums, and their sums times their `shares`.

    `moments` is float64 (2, used features). `by_unit` is cleared for the next block.
    """
    for unit in range(len(shares)):
        sums = by_unit[unit]
        for column in range(first, stop):
            if sums[u(column)]:
                own, sums[u(column)] = as_float64(sums[u(column)]), 0
                moments[0, u(column)] += mul(own, own)
                moments[1, u(column)] += mul(own, shares[unit])
