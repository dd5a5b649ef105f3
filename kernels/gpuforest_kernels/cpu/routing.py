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
_VALUES = 1 << 19  # in a tile's rows, unless one row has more


class Walk(NamedTuple):
    """One thread's scratch space. A *pair* is tree * 2^row_bits + row, both counted in the tile."""

    row_bits: int
    values: Array  # float32 (features * rows): a sparse matrix's current rows, else zeros
    moving: Array  # int64: split * 2^16 + pair, for those that have not reached a leaf
    arrived: Array  # int64: a copy of those, to be read while `moving` is written
    entry: Array  # int64: for each of them, where its next value is
    last: Array  # int64 (pairs): the last split passed * 2 + its side, or -1. Later, the leaf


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
    n_rows = tile_rows(matrix)
    is_dense = len(matrix.indices) < len(matrix.data)
    values = np.zeros(0 if is_dense else n_rows * matrix.n_features, np.float32)
    return Walk(n_rows.bit_length() - 1, values, *np.empty((4, _PAIRS), np.int64))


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
    strides = (matrix.n_features, 1) if is_dense else (1, 1 << walk.row_bits)
    n_trees, most_trees = len(trees.split_start) - 1, len(walk.last) >> walk.row_bits
    for first_row in range(first, stop, 1 << walk.row_bits):
        n_rows = min(1 << walk.row_bits, stop - first_row)
        values = matrix.data[matrix.indptr[first_row] :] if is_dense else walk.values
        if not is_dense:
            _spread(matrix, first_row, n_rows, True, walk)
        for first_tree in range(0, n_trees, most_trees):
            tile = Tile(first_row, n_rows, first_tree, min(most_trees, n_trees - first_tree))
            _descend(trees, values, strides, tile, _start(trees, skip, tile, walk), walk)
            _record(trees, skip, tile, walk, leaves, totals)
        if not is_dense:
            _spread(matrix, first_row, n_rows, False, walk)


@inlined
def _spread(matrix: Matrix, first_row: int, n_rows: int, write: bool, walk: Walk) -> None:
    """Write sparse rows out in full, or erase them again.

    They go feature by feature, so that the few features that most splits use stay in cache.
    """
    for row in range(n_rows):
        for entry in range(matrix.indptr[first_row + row], matrix.indptr[first_row + row + 1]):
            at = (i64(matrix.indices[u(entry)]) << walk.row_bits) + row
            walk.values[u(at)] = matrix.data[u(entry)] if write else 0


@inlined
def _start(trees: Trees, skip: Array, tile: Tile, walk: Walk) -> int:
    n_moving = 0
    for tree in range(tile.n_trees):
        number = tile.first_tree + tree
        root, stop = trees.split_start[number], trees.split_start[number + 1]
        for row in range(tile.n_rows):
            pair = tree << walk.row_bits | row
            walk.moving[u(n_moving)], walk.last[u(pair)] = root << 16 | pair, -1
            n_moving += stop > root and not is_skipped(skip, tile.first_row + row, number)
    return n_moving


@inlined
def _descend(
    trees: Trees, values: Array, strides: tuple[int, int], tile: Tile, n_moving: int, walk: Walk
) -> None:
    """Two loops take turns, and each asks for the memory that the other will read.

    `strides` are those of a row and of a feature in `values`.
    """
    roots, row_mask = trees.split_start[tile.first_tree :], (1 << walk.row_bits) - 1
    while n_moving:
        for i in range(n_moving):
            walk.arrived[u(i)] = state = walk.moving[u(i)]
            entry = (state & row_mask) * strides[0] + feature_of(trees, u(state >> 16)) * strides[1]
            prefetch(values, entry)
            walk.entry[u(i)] = entry
        n_arrived, n_moving = n_moving, 0
        for i in range(n_arrived):
            split, pair = u(walk.arrived[u(i)] >> 16), walk.arrived[u(i)] & 0xFFFF
            right = 1 - goes_left(trees, split, values[u(walk.entry[u(i)])])
            child = roots[u(pair >> walk.row_bits)] + splits_before_child(trees, split, right)
            goes_on = not child_is_leaf(trees, split, right)
            prefetch(trees.splits, 3 * child)
            walk.last[u(pair)], walk.moving[u(n_moving)] = 2 * i64(split) + right, child << 16 | pair
            n_moving += goes_on


@inlined
def _record(
    trees: Trees, skip: Array, tile: Tile, walk: Walk, leaves: Array, totals: Array
) -> None:
    for tree in range(tile.first_tree, tile.first_tree + tile.n_trees):
        reached = walk.last[(tree - tile.first_tree) << walk.row_bits :]
        for row in range(tile.n_rows):
            node = max(reached[u(row)] - 2 * trees.split_start[u(tree)] + 1, 0)
            if leaves.shape[1]:
                leaves[u(tile.first_row + row), u(tree)] = node
            reached[u(row)] = leaf = find_leaf(trees, tree, node)
            prefetch(trees.leaf_value, leaf)
    for tree in range(tile.first_tree, tile.first_tree + tile.n_trees * (totals.shape[1] > 0)):
        reached = walk.last[(tree - tile.first_tree) << walk.row_bits :]
        for leaf in reached[: tile.n_rows if len(trees.value) else 0]:
            at = trees.value_start[u(tree)] + max(trees.leaf_value[u(leaf)], 0)
            prefetch(trees.value, at)
            prefetch(trees.value_column, at)
    for tree in range(tile.first_tree, tile.first_tree + tile.n_trees * (totals.shape[1] > 0)):
        reached = walk.last[(tree - tile.first_tree) << walk.row_bits :]
        for row in range(tile.first_row, tile.first_row + tile.n_rows):
            if not is_skipped(skip, row, tree):
                leaf = u(reached[u(row - tile.first_row)])
                add_leaf_values(trees, u(tree), leaf, totals, u(row))
