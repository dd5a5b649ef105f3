"""Send rows down trees, a tile of rows and trees at a time.

All pairs of row and tree in a tile take one step, eight at a time, before any takes the next. Those
steps do not depend on each other, so their cache misses overlap. A tile has as many rows as stay in
cache, so that a tree is fetched once for all of them.
"""

from typing import NamedTuple

import numpy as np

from gpuforest_kernels.cpu.jit import LOW_HALF, inlined, kernel, lowest_bit, prefetch, u
from gpuforest_kernels.cpu.lanes import (
    LANES,
    Lanes,
    gather,
    gather_two,
    lane_bits,
    lane_numbers,
    load,
    set_lanes,
    store,
)
from gpuforest_kernels.rules.matrices import is_dense
from gpuforest_kernels.rules.primitives import float32_of_bits, popcount, select
from gpuforest_kernels.rules.routing import add_leaf_values, feature_of, goes_left, is_skipped
from gpuforest_kernels.tables import FEATURE, FLAG_BITS, NEXT_SPLIT, Array, Matrix, Trees

_PAIR_BITS = 11
_PAIRS = 1 << _PAIR_BITS  # in a tile
_VALUES = 1 << 18  # in a tile's rows, unless one row has more


class Walk(NamedTuple):
    """One thread's scratch space. A *pair* is tree * 2^row_bits + row, both counted in the tile.

    Splits are counted among those of all trees. The last four arrays are int64.
    """

    row_bits: int
    values: Array  # float32 (rows * features): a sparse matrix's current rows, else zeros
    moving: Array  # a list of split * _PAIRS + pair, for the pairs that have not reached a leaf
    root: Array  # for each of those, its tree's first split
    arrived: Array  # the positions in that list of those that have just reached one
    result: Array  # by pair: its leaf, as a node of its tree or else among the leaves of all trees


class Tile(NamedTuple):
    first_row: int
    n_rows: int
    first_tree: int
    n_trees: int
    as_nodes: bool  # which kind of `Walk.result` is wanted


def tile_rows(matrix: Matrix) -> int:
    """A power of two."""
    most = min(_VALUES // matrix.n_features, _PAIRS, len(matrix.indptr) - 1)
    return 1 << max(most.bit_length() - 1, 0)


def new_walk(matrix: Matrix) -> Walk:
    n_rows = tile_rows(matrix)
    values = np.zeros(0 if is_dense(matrix) else n_rows * matrix.n_features, np.float32)
    return Walk(n_rows.bit_length() - 1, values, *np.empty((4, _PAIRS + LANES), np.int64))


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
    """Fill some rows of `leaves` or, if that has no columns, add to those of `totals`."""
    as_nodes = leaves.shape[1] > 0
    n_trees, most_trees = len(trees.split_start) - 1, _PAIRS >> walk.row_bits
    for first_row in range(first, stop, 1 << walk.row_bits):
        n_rows = min(1 << walk.row_bits, stop - first_row)
        values = matrix.data[matrix.indptr[first_row] :] if is_dense(matrix) else walk.values
        if not is_dense(matrix):
            spread_rows(matrix, first_row, n_rows, True, walk.values)
        for first_tree in range(0, n_trees, most_trees):
            n_own = min(most_trees, n_trees - first_tree)
            tile = Tile(first_row, n_rows, first_tree, n_own, as_nodes)
            _descend(trees, values, matrix.n_features, tile, _start(trees, skip, tile, walk), walk)
            if as_nodes:
                _write_leaves(tile, walk, leaves)
            else:
                _add_votes(trees, skip, tile, walk, totals)
        if not is_dense(matrix):
            spread_rows(matrix, first_row, n_rows, False, walk.values)


@inlined
def spread_rows(matrix: Matrix, first_row: int, n_rows: int, write: bool, values: Array) -> None:
    """Write sparse rows out in full, or erase them again."""
    for row in range(n_rows):
        full = values[row * matrix.n_features :]
        for entry in range(matrix.indptr[first_row + row], matrix.indptr[first_row + row + 1]):
            full[u(matrix.indices[u(entry)])] = matrix.data[u(entry)] if write else 0


@inlined
def _start(trees: Trees, skip: Array, tile: Tile, walk: Walk) -> int:
    """Put the pairs at their roots, and return how many have to move. A root may be a leaf."""
    n_moving = 0
    for tree in range(tile.first_tree, tile.first_tree + tile.n_trees):
        root, stop = trees.split_start[u(tree)], trees.split_start[u(tree + 1)]
        for row in range(tile.n_rows):
            pair = (tree - tile.first_tree) << walk.row_bits | row
            walk.moving[u(n_moving)], walk.root[u(n_moving)] = root << _PAIR_BITS | pair, root
            walk.result[u(pair)] = 0 if tile.as_nodes else root + tree
            n_moving += stop > root and not is_skipped(skip, tile.first_row + row, tree)
    return n_moving


@inlined
def _descend(
    trees: Trees, values: Array, n_features: int, tile: Tile, n_moving: int, walk: Walk
) -> None:
    """Move all pairs down a step, take those that have reached a leaf off the list, and so on."""
    moving, root, arrived = walk.moving, walk.root, walk.arrived
    while n_moving:
        store(moving, n_moving, moving[0])  # spare lanes must read something that exists
        for at in range(0, n_moving, LANES):
            store(moving, at, _step(trees, values, n_features, tile, walk, at))
        n_arrived = 0
        for at in range(0, n_moving, LANES):
            lanes = lane_bits(load(moving, at) < 0) & (1 << min(n_moving - at, LANES)) - 1
            store(arrived, n_arrived, set_lanes(lanes) + at)
            n_arrived += popcount(lanes)
        for i in range(n_arrived - 1, -1, -1):  # the last entry of the list fills each gap
            gap, n_moving = u(arrived[u(i)]), n_moving - 1
            walk.result[u(moving[gap] & _PAIRS - 1)] = ~(moving[gap] >> _PAIR_BITS)
            moving[gap], root[gap] = moving[u(n_moving)], root[u(n_moving)]
        for entry in moving[:n_moving]:
            prefetch(trees.splits, 3 * (entry >> _PAIR_BITS))


@inlined
def _step(trees: Trees, values: Array, n_features: int, tile: Tile, walk: Walk, at: int) -> Lanes:
    """The next entries of eight moving pairs. At a leaf, ~result stands in place of a split.

    The arithmetic is that of `rules.routing`, on a split's three numbers once they are in lanes.
    """
    entries, root, row_mask = load(walk.moving, at), load(walk.root, at), (1 << walk.row_bits) - 1
    split, pair = entries >> _PAIR_BITS, entries & _PAIRS - 1
    flags, threshold_bits = gather_two(trees.splits, 3 * split + FEATURE)
    row_start = (pair & row_mask) * (n_features & LOW_HALF)  # AVX2 multiplies only 32 bits quickly
    value = gather(values, row_start + (flags >> FLAG_BITS))
    threshold = float32_of_bits(threshold_bits)
    right = select(value > threshold, 1, 0)
    has_nan = lane_bits((value > threshold) == (value <= threshold))
    if has_nan:
        right |= _right_by_rule(trees, values, n_features, row_mask, walk.moving[at:], has_nan)

    splits_before = gather(trees.splits, 3 * split + NEXT_SPLIT) + (right & (flags ^ 1))
    node = 2 * (split - root) + 1 + right
    leaf = root + tile.first_tree + (pair >> walk.row_bits) + node - splits_before
    result, is_leaf = node if tile.as_nodes else leaf, flags >> right & 1 != 0
    return select(is_leaf, result ^ -1, root + splits_before) << _PAIR_BITS | pair


@inlined
def _right_by_rule(
    trees: Trees, values: Array, n_features: int, row_mask: int, entries: Array, lanes: int
) -> Lanes:
    """1 in those of some lanes that go right, where a value is missing or a split categorical."""
    right = 0
    while lanes:
        lane, lanes = lowest_bit(lanes), lanes & lanes - 1
        split, row = u(entries[u(lane)] >> _PAIR_BITS), entries[u(lane)] & row_mask
        value = values[u(row * n_features + feature_of(trees, split))]
        right |= (1 - goes_left(trees, split, value)) << lane
    return right >> lane_numbers() & 1


@inlined
def _write_leaves(tile: Tile, walk: Walk, leaves: Array) -> None:
    for tree in range(tile.n_trees):
        reached = walk.result[tree << walk.row_bits :]
        for row in range(tile.n_rows):
            leaves[u(tile.first_row + row), u(tile.first_tree + tree)] = reached[u(row)]


@inlined
def _add_votes(trees: Trees, skip: Array, tile: Tile, walk: Walk, totals: Array) -> None:
    """A first pass asks for the leaves' values, and a second adds them in order of tree."""
    for tree in range(tile.n_trees if len(trees.value) else 0):
        first = trees.value_start[u(tile.first_tree + tree)]
        for leaf in walk.result[tree << walk.row_bits :][: tile.n_rows]:
            at = first + max(trees.leaf_value[u(leaf)], 0)
            prefetch(trees.value, at)
            prefetch(trees.value_column, at)
    for tree in range(tile.first_tree, tile.first_tree + tile.n_trees):
        reached = walk.result[(tree - tile.first_tree) << walk.row_bits :]
        for row in range(tile.first_row, tile.first_row + tile.n_rows):
            if not is_skipped(skip, row, tree):
                leaf = u(reached[u(row - tile.first_row)])
                add_leaf_values(trees, u(tree), leaf, totals, u(row))
