"""Send rows down trees, a tile of rows and trees at a time.

All pairs of row and tree in a tile take one step before any takes the next. Those steps do not
depend on each other, so their cache misses overlap. A tile has as many rows as stay in cache, so
that a tree is fetched once for all of them.
"""

from typing import NamedTuple

import numpy as np

from gpuforest_kernels.cpu.jit import inlined, kernel, prefetch, u
from gpuforest_kernels.rules.primitives import i64
from gpuforest_kernels.rules.routing import (
    add_leaf_values,
    child_is_leaf,
    feature_of,
    find_leaf,
    goes_left,
    is_skipped,
    splits_before_child,
)
from gpuforest_kernels.tables import Array, Matrix, Trees

_PAIRS = 1 << 11  # in a tile
_VALUES = 1 << 18  # in a tile's rows, unless one row has more


class Walk(NamedTuple):
    """One thread's scratch space. A *pair* is tree * 2^row_bits + row, both counted in the tile."""

    row_bits: int
    values: Array  # float32 (rows * features): a sparse matrix's current rows, else zeros
    split: Array  # uint64 (pairs): the one that the row has reached, among those of all trees
    node: Array  # int64 (pairs): the same, or in the end its leaf, as a node of its tree
    moving: Array  # uint32: the pairs that have not reached a leaf
    entry: Array  # uint32: for each of those, where in the rows its next value is


class Tile(NamedTuple):
    first_row: int
    n_rows: int
    first_tree: int
    n_trees: int


def tile_rows(matrix: Matrix) -> int:
    """A power of two."""
    most = min(_VALUES // matrix.n_features, _PAIRS, len(matrix.indptr) - 1)
    return 1 << max(most.bit_length() - 1, 0)


def new_walk(matrix: Matrix) -> Walk:
    n_rows, is_sparse = tile_rows(matrix), len(matrix.indices) == len(matrix.data)
    values = np.zeros(n_rows * matrix.n_features * is_sparse, np.float32)
    split, node, moving = (np.empty(_PAIRS, kind) for kind in (np.uint64, np.int64, np.uint32))
    return Walk(n_rows.bit_length() - 1, values, split, node, moving, moving.copy())


@kernel
def route_rows(
    matrix: Matrix,
    trees: Trees,
    skip: Array,
    first: int,
    stop: int,
    walk: Walk,
    leaves: Array,
    totals: Array,
) -> None:
    """Fill some rows of `leaves` and add to those of `totals`. Either may have no columns."""
    is_dense = len(matrix.indices) < len(matrix.data)
    n_trees, most_trees = len(trees.split_start) - 1, len(walk.node) >> walk.row_bits
    for first_row in range(first, stop, 1 << walk.row_bits):
        n_rows = min(1 << walk.row_bits, stop - first_row)
        values = matrix.data[matrix.indptr[first_row] :] if is_dense else walk.values
        if not is_dense:
            _spread(matrix, first_row, n_rows, True, walk.values)
        for first_tree in range(0, n_trees, most_trees):
            tile = Tile(first_row, n_rows, first_tree, min(most_trees, n_trees - first_tree))
            _descend(trees, values, matrix.n_features, tile, _start(trees, skip, tile, walk), walk)
            _record(trees, skip, tile, walk, leaves, totals)
        if not is_dense:
            _spread(matrix, first_row, n_rows, False, walk.values)


@inlined
def _spread(matrix: Matrix, first_row: int, n_rows: int, write: bool, values: Array) -> None:
    """Write sparse rows out in full, or erase them again."""
    for row in range(n_rows):
        full = values[row * matrix.n_features :]
        for entry in range(matrix.indptr[first_row + row], matrix.indptr[first_row + row + 1]):
            full[u(matrix.indices[u(entry)])] = matrix.data[u(entry)] if write else 0


@inlined
def _start(trees: Trees, skip: Array, tile: Tile, walk: Walk) -> int:
    n_moving = 0
    for tree in range(tile.n_trees):
        number = tile.first_tree + tree
        root, has_splits = trees.split_start[number], trees.split_start[number + 1]
        for row in range(tile.n_rows):
            pair = tree << walk.row_bits | row
            walk.split[u(pair)], walk.node[u(pair)], walk.moving[u(n_moving)] = root, 0, pair
            n_moving += has_splits > root and not is_skipped(skip, tile.first_row + row, number)
    return n_moving


@inlined
def _descend(
    trees: Trees, values: Array, n_features: int, tile: Tile, n_moving: int, walk: Walk
) -> None:
    """Two loops take turns, and each asks for the memory that the other will read."""
    roots, row_mask = trees.split_start[tile.first_tree :], (1 << walk.row_bits) - 1
    while n_moving:
        for i in range(n_moving):
            pair = walk.moving[u(i)]
            entry = (pair & row_mask) * n_features + feature_of(trees, walk.split[pair])
            prefetch(values, entry)
            walk.entry[u(i)] = entry
        n_arrived, n_moving = n_moving, 0
        for i in range(n_arrived):
            pair = walk.moving[u(i)]
            split, root = walk.split[pair], roots[u(pair >> walk.row_bits)]
            right = 1 - goes_left(trees, split, values[walk.entry[u(i)]])
            child = root + splits_before_child(trees, split, right)
            walk.split[pair], walk.node[pair] = child, 2 * (i64(split) - root) + 1 + right
            prefetch(trees.splits, 3 * child)
            walk.moving[u(n_moving)] = pair
            n_moving += not child_is_leaf(trees, split, right)


@inlined
def _record(
    trees: Trees, skip: Array, tile: Tile, walk: Walk, leaves: Array, totals: Array
) -> None:
    for tree in range(tile.first_tree, tile.first_tree + tile.n_trees):
        reached = walk.node[(tree - tile.first_tree) << walk.row_bits :]
        for row in range(tile.n_rows):
            if leaves.shape[1]:
                leaves[u(tile.first_row + row), u(tree)] = reached[u(row)]
            reached[u(row)] = find_leaf(trees, tree, reached[u(row)])
            prefetch(trees.leaf_value, reached[u(row)])
    for tree in range(tile.first_tree, tile.first_tree + tile.n_trees * (totals.shape[1] > 0)):
        reached = walk.node[(tree - tile.first_tree) << walk.row_bits :]
        for leaf in reached[: tile.n_rows if len(trees.value) else 0]:
            at = trees.value_start[u(tree)] + max(trees.leaf_value[u(leaf)], 0)
            prefetch(trees.value, at)
            prefetch(trees.value_column, at)
    for tree in range(tile.first_tree, tile.first_tree + tile.n_trees * (totals.shape[1] > 0)):
        reached = walk.node[(tree - tile.first_tree) << walk.row_bits :]
        for row in range(tile.first_row, tile.first_row + tile.n_rows):
            if not is_skipped(skip, row, tree):
                leaf = u(reached[u(row - tile.first_row)])
                add_leaf_values(trees, u(tree), leaf, totals, u(row))
