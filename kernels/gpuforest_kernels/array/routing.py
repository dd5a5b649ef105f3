"""Send rows down trees, all pairs of row and tree one step at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gpuforest_kernels.array.segments import lookup, owners, with_end
from gpuforest_kernels.nodes import leaves_of
from gpuforest_kernels.rules import routing
from gpuforest_kernels.rules.matrices import is_dense
from gpuforest_kernels.tables import FEATURE, MISSING_LEFT, THRESHOLD, Array, Matrix, Trees


class Entries(NamedTuple):
    """A matrix's non-zero values under the sorted keys row * n_features + feature."""

    keys: Array
    values: Array
    n_rows: int
    n_features: int


def entries_of(xp: Any, matrix: Matrix) -> Entries:
    keys = xp.flatnonzero(matrix.data != 0)
    values = matrix.data[keys]
    if not is_dense(matrix):
        keys = owners(xp, matrix.indptr)[keys] * matrix.n_features + matrix.indices[keys]
    return Entries(*with_end(xp, keys, values), len(matrix.indptr) - 1, matrix.n_features)


def goes_left(xp: Any, trees: Trees, split: Array, value: Array) -> Array:
    threshold = trees.splits[split, THRESHOLD].view(xp.float32)
    unknown, left = xp.isnan(value), value <= threshold
    if n_categories := 64 * trees.left_categories.shape[1]:
        categorical, is_category = xp.isnan(threshold), (value >= 0) & (value < n_categories)
        category = xp.where(is_category, value, 0).astype(xp.int64)
        left = xp.where(categorical, has_category(xp, trees.left_categories, split, category), left)
        unknown |= categorical & ~is_category
    return xp.where(unknown, trees.splits[split, FEATURE] & MISSING_LEFT != 0, left)


def has_category(xp: Any, category_sets: Array, which: Array, category: Array) -> Array:
    word = category_sets[which, category >> 6]
    return (word >> (category & 63).astype(xp.uint64)) & xp.uint64(1) != 0


def descend(xp: Any, trees: Trees, rows: Array, value_at: Callable[[Array, Array], Array]) -> Array:
    """(rows, trees): the leaves reached, as nodes. `value_at` takes features and rows."""
    roots = xp.tile(trees.split_start[:-1], len(rows))
    n_trees, nodes = len(trees.split_start) - 1, xp.zeros(len(roots), xp.int64)
    moving = xp.flatnonzero(xp.tile(xp.diff(trees.split_start), len(rows)))
    split = roots[moving]
    while len(moving):
        value = value_at(routing.feature_of(trees, split), rows[moving // n_trees])
        right = 1 - goes_left(xp, trees, split, value).astype(xp.int64)
        nodes[moving] = 2 * (split - roots[moving]) + 1 + right
        goes_on = ~routing.child_is_leaf(trees, split, right)
        split = (roots[moving] + routing.splits_before_child(trees, split, right))[goes_on]
        moving = moving[goes_on]
    return nodes.reshape(len(rows), n_trees).astype(xp.int32)


def apply(xp: Any, matrix: Entries, trees: Trees, rows: Array) -> Array:
    def value_at(feature: Array, row: Array) -> Array:
        return lookup(xp, matrix.keys, matrix.values, row * matrix.n_features + feature, 0)

    return descend(xp, trees, rows, value_at)


def sum_votes(xp: Any, trees: Trees, reached: Array, n_columns: int, skip: Array) -> Array:
    """Add up, tree by tree, the values of the leaves that `apply` gave."""
    totals, leaves = xp.zeros((len(reached), n_columns)), leaves_of(xp, trees, reached)
    for tree in range(reached.shape[1]):
        row = xp.arange(len(reached))
        if skip.shape[1]:
            row = row[(skip[:, tree >> 3] >> (tree & 7)) & 1 == 0]
        first = trees.leaf_value[leaves[row, tree]].astype(xp.int64)
        totals[row[first < 0], ~first[first < 0]] += 1.0
        row, at = row[first >= 0], trees.value_start[tree] + first[first >= 0]
        while len(row):
            column = trees.value_column[at].astype(xp.int64)
            totals[row, xp.where(column < 0, ~column, column)] += trees.value[at]
            row, at = row[column >= 0], at[column >= 0] + 1
    return totals
