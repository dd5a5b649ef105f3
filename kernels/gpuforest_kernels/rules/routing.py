"""Which side of a split a row takes, and what it finds there. See `tables.Trees`."""

import numpy as np

from gpuforest_kernels.rules.bins import bin_at, value_of_bin
from gpuforest_kernels.rules.matrices import value_at
from gpuforest_kernels.rules.primitives import Bool, Int, float32_of_bits, i64, rule, select
from gpuforest_kernels.tables import (
    FEATURE,
    FLAG_BITS,
    LEFT_IS_LEAF,
    MISSING,
    MISSING_LEFT,
    NEXT_SPLIT,
    RIGHT_IS_LEAF,
    THRESHOLD,
    Array,
    Binned,
    Matrix,
    Trees,
)


@rule
def feature_and_flags(feature: Int, left_is_leaf: Bool, right_is_leaf: Bool, missing: Bool) -> Int:
    """The first column of a split. `missing` says whether missing values go left."""
    flags = left_is_leaf * LEFT_IS_LEAF + right_is_leaf * RIGHT_IS_LEAF + missing * MISSING_LEFT
    return (feature << FLAG_BITS) + flags


@rule
def feature_of(trees: Trees, split: Int) -> Int:
    return trees.splits[split, FEATURE] >> FLAG_BITS


@rule
def child_is_leaf(trees: Trees, split: Int, right: Int) -> Bool:
    """Whether a split's left child (`right` is 0) or its right child (1) is a leaf."""
    return (trees.splits[split, FEATURE] >> right) & 1 != 0


@rule
def splits_before_child(trees: Trees, split: Int, right: Int) -> Int:
    """The splits before a child in its tree. If the child is a split, that is its number."""
    return trees.splits[split, NEXT_SPLIT] + (right & ~trees.splits[split, FEATURE])


@rule
def leaf_of_node(trees: Trees, tree: Int, node: Int) -> Int:
    """A leaf's place among the leaves of all trees, from its number among its tree's nodes.

    For arrays, `trees.splits` must not be empty.
    """
    first = trees.split_start[tree]
    parent = select(node > 0, first + ((node - 1) >> 1), 0)
    return first + tree + select(node > 0, node - splits_before_child(trees, parent, ~node & 1), 0)


@rule
def has_category(category_sets: Array, which: Int, category: Int) -> Bool:
    """Whether a category is in one of the bit sets. Scalars only, as is all that follows."""
    return (category_sets[which, category >> 6] >> np.uint64(category & 63)) & np.uint64(1) != 0


@rule
def bin_goes_left(
    number: int, last_left: int, categorical: bool, missing_left: bool, sets: Array, which: int
) -> bool:
    """Whether a bin goes left in a growing tree. sets[which] has the categories that do."""
    if number == MISSING:
        return missing_left
    if categorical:
        return has_category(sets, which, number)
    return number <= last_left


@rule
def goes_left(trees: Trees, split: int, value: float) -> bool:
    """Whether a value goes left in a finished tree. An unknown category counts as missing."""
    threshold = float32_of_bits(trees.splits[split, THRESHOLD])
    if (value == value) & (threshold == threshold):
        return value <= threshold
    if 0 <= value < 64 * trees.left_categories.shape[1]:
        return has_category(trees.left_categories, split, i64(value))
    return trees.splits[split, FEATURE] & MISSING_LEFT != 0


@rule
def find_leaf(trees: Trees, tree: int, node: int) -> int:
    """As `leaf_of_node`, and safe for a tree that is one leaf."""
    return leaf_of_node(trees, tree, node) if node else trees.split_start[tree] + tree


@rule
def add_leaf_values(trees: Trees, tree: int, leaf: int, totals: Array, row: int) -> None:
    """Add what a leaf predicts to totals[row]. `leaf` counts the leaves of all trees."""
    first = trees.leaf_value[leaf]
    if first < 0:
        totals[row, ~first] += 1.0
        return
    at = trees.value_start[tree] + first
    while trees.value_column[at] >= 0:
        totals[row, trees.value_column[at]] += trees.value[at]
        at += 1
    totals[row, ~trees.value_column[at]] += trees.value[at]


@rule
def is_skipped(skip: Array, row: int, tree: int) -> bool:
    return skip.shape[1] > 0 and (skip[row, tree >> 3] >> (tree & 7)) & 1 != 0


@rule
def route_binned(binned: Binned, trees: Trees, tree: int, row: int) -> int:
    """The leaf that a row of the binned matrix reaches, as a node counted from the root."""
    first = trees.split_start[tree]
    number, node, arrived = i64(0), i64(0), trees.split_start[tree + 1] == first
    while not arrived:
        split = first + number
        feature = i64(feature_of(trees, split))
        value = value_of_bin(binned.bins, feature, bin_at(binned, feature, row))
        right = 1 - goes_left(trees, split, value)
        node, arrived = 2 * number + 1 + right, child_is_leaf(trees, split, right)
        number = splits_before_child(trees, split, right)
    return node


@rule
def root_of(trees: Trees, tree: int) -> int:
    """A tree's root as a *position*: a split's number or a leaf's ~number, among all the trees'."""
    first = trees.split_start[tree]
    return first if trees.split_start[tree + 1] > first else ~(first + tree)


@rule
def child_of(trees: Trees, tree: int, split: int, right: int) -> int:
    """The position of a split's left or right child: see `root_of`."""
    before = trees.split_start[tree] + splits_before_child(trees, split, right)
    return (
        ~(2 * split + tree + 1 + right - before) if child_is_leaf(trees, split, right) else before
    )


@rule
def leaf_of_row(matrix: Matrix, trees: Trees, tree: int, row: int) -> int:
    """The leaf that a row reaches, counted among those of all trees."""
    at = root_of(trees, tree)
    while at >= 0:
        value = value_at(matrix, row, i64(feature_of(trees, at)))
        at = child_of(trees, tree, at, 1 - goes_left(trees, at, value))
    return ~at


@rule
def add_votes(
    first: int, stop: int, trees: Trees, leaves: Array, skip: Array, totals: Array
) -> None:
    """For some rows, add up the leaves that `Backend.apply` gave, in the order of the trees."""
    for row in range(first, stop):
        for tree in range(leaves.shape[1]):
            if not is_skipped(skip, row, tree):
                leaf = find_leaf(trees, tree, i64(leaves[row, tree]))
                add_leaf_values(trees, tree, leaf, totals, row)
