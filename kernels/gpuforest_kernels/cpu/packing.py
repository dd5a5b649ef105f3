"""Trees as they are grown, with their nodes in no order, and their packing into `Trees`."""

from typing import NamedTuple

import numpy as np

from gpuforest_kernels.cpu.jit import inlined, kernel, u
from gpuforest_kernels.rules.primitives import bits_of_float32, i64
from gpuforest_kernels.rules.routing import feature_and_flags, route_binned
from gpuforest_kernels.tables import FEATURE, LEAF, NEXT_SPLIT, THRESHOLD, Array, Binned, Trees

_NODE = np.dtype(
    [
        ("feature", "i4"),
        ("threshold", "f4"),
        ("child", "u4"),  # the left one, which the right one follows. At a leaf, its first value
        ("n_samples", "i4"),
        ("weight", "f8"),
        ("impurity", "f8"),
        ("n_values", "i2"),
        ("missing_left", "?"),
    ],
    align=True,
)


class Unpacked(NamedTuple):
    """Fields are as in `nodes.Nodes`. Not every place is used.

    The trees of a chunk are one `Unpacked` whose arrays have a further, first axis: see `tree_of`.
    """

    nodes: Array  # _NODE
    left_categories: Array
    value_column: Array
    value: Array
    level_order: Array  # uint32: the nodes that are used
    leaves: Array  # int32 (rows), or empty: the node at which a drawn row ends, and else -1


def allocate(
    n_trees: int, n_drawn: int, n_outputs: int, category_words: int, n_leaves: int
) -> Unpacked:
    """The trees of a chunk. `n_leaves` is the length of each one's `leaves`."""
    return Unpacked(
        np.empty((n_trees, 2 * n_drawn), _NODE),
        np.empty((n_trees, 2 * n_drawn, category_words), "u8"),
        np.empty((n_trees, n_drawn * n_outputs), "i2"),
        np.empty((n_trees, n_drawn * n_outputs)),
        np.empty((n_trees, 2 * n_drawn), "u4"),
        np.empty((n_trees, n_leaves), "i4"),
    )


@inlined
def tree_of(unpacked: Unpacked, tree: int) -> Unpacked:
    return Unpacked(
        unpacked.nodes[tree],
        unpacked.left_categories[tree],
        unpacked.value_column[tree],
        unpacked.value[tree],
        unpacked.level_order[tree],
        unpacked.leaves[tree],
    )


def packed(unpacked: Unpacked, n_trees: int, is_regression: bool, is_weighted: bool) -> Trees:
    """The first `n_trees` trees of a chunk."""
    split_start, value_start = np.zeros(n_trees + 1, np.int64), np.zeros(n_trees + 1, np.int64)
    _find_starts(unpacked, is_regression, split_start, value_start)
    n_splits, n_values = split_start.item(-1), value_start.item(-1)
    n_leaves = n_splits + n_trees
    trees = Trees(
        split_start=split_start,
        splits=np.empty((n_splits, 3), np.int32),
        left_categories=np.empty((n_splits, unpacked.left_categories.shape[2]), np.uint64),
        leaf_value=np.empty(n_leaves, np.int32),
        value_start=value_start,
        value_column=np.empty(n_values, np.int16),
        value=np.empty(n_values),
        n_samples=np.empty(n_leaves, np.int32),
        weight=np.empty(n_leaves * is_weighted),
        impurity=np.empty((n_splits + n_leaves) * is_regression),
    )
    _pack(unpacked, trees)
    return trees


@kernel
def _find_starts(
    unpacked: Unpacked, is_regression: bool, split_start: Array, value_start: Array
) -> None:
    for tree in range(len(split_start) - 1):
        n_nodes, n_values = _order_by_level(
            unpacked.nodes[tree], unpacked.level_order[tree], is_regression
        )
        split_start[tree + 1] = split_start[tree] + n_nodes // 2
        value_start[tree + 1] = value_start[tree] + n_values


@inlined
def _order_by_level(nodes: Array, order: Array, is_regression: bool) -> tuple[int, int]:
    """List the nodes by level. Returns their number, and that of the values to be stored."""
    n_done, n_nodes, n_values = 0, 1, 0
    order[0] = 0
    while n_done < n_nodes:
        node, n_done = nodes[order[u(n_done)]], n_done + 1
        if node.feature != LEAF:
            order[u(n_nodes)], order[u(n_nodes + 1)] = node.child, node.child + 1
            n_nodes += 2
        elif node.n_values > 1 or is_regression:
            n_values += node.n_values
    return n_nodes, n_values


@kernel
def _pack(unpacked: Unpacked, trees: Trees) -> None:
    """Fill in `trees`. Afterwards, `child` is each node's own number in its tree."""
    n_splits, n_leaves, n_values = 0, 0, 0  # of all trees so far
    for tree in range(len(trees.split_start) - 1):
        own, first_node = tree_of(unpacked, tree), n_splits + n_leaves
        nodes, next_split = own.nodes, i64(own.nodes[0].feature != LEAF)
        for number in range(2 * (trees.split_start[tree + 1] - n_splits) + 1):
            old = own.level_order[u(number)]
            node = nodes[old]
            child, node.child = node.child, number
            if len(trees.impurity):
                trees.impurity[u(first_node + number)] = node.impurity
            if node.feature != LEAF:
                left_is_leaf, right_is_leaf = nodes[child].feature < 0, nodes[child + 1].feature < 0
                split = trees.splits[u(n_splits)]
                split[FEATURE] = feature_and_flags(
                    node.feature, left_is_leaf, right_is_leaf, node.missing_left
                )
                split[THRESHOLD], split[NEXT_SPLIT] = bits_of_float32(node.threshold), next_split
                for word in range(trees.left_categories.shape[1]):
                    trees.left_categories[n_splits, word] = own.left_categories[old, word]
                n_splits, next_split = n_splits + 1, next_split + 2 - left_is_leaf - right_is_leaf
                continue

            trees.n_samples[u(n_leaves)] = node.n_samples
            if len(trees.weight):
                trees.weight[u(n_leaves)] = node.weight
            if node.n_values == 1 and not len(trees.impurity):
                trees.leaf_value[u(n_leaves)] = ~own.value_column[child]
            else:
                trees.leaf_value[u(n_leaves)] = n_values - trees.value_start[tree]
                for at in range(child, child + node.n_values):
                    trees.value_column[u(n_values)] = own.value_column[at]
                    trees.value[u(n_values)], n_values = own.value[at], n_values + 1
                trees.value_column[u(n_values - 1)] = ~trees.value_column[u(n_values - 1)]
            n_leaves += 1


@kernel
def find_leaves(binned: Binned, unpacked: Unpacked, trees: Trees, leaves: Array) -> None:
    """Find each row's leaf in packed trees. Only the rows that were not drawn need routing."""
    for tree in range(len(leaves)):
        nodes, ends, own = unpacked.nodes[tree], unpacked.leaves[tree], leaves[tree]
        for row in range(len(own)):
            node = ends[u(row)]
            is_drawn = node >= 0
            own[u(row)] = (
                i64(nodes[u(node)].child) if is_drawn else route_binned(binned, trees, tree, row)
            )
