"""A tree as it is grown, with its nodes in the order in which they were made, and its packing."""

from typing import NamedTuple

import numpy as np

from gpuforest_kernels.cpu.jit import kernel, u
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


class Draft(NamedTuple):
    """Fields are as in `nodes.Nodes`. Not every place is used."""

    nodes: Array  # _NODE
    left_categories: Array
    value_column: Array
    value: Array
    level_order: Array  # uint32: the nodes that are used
    leaves: Array  # int32 (rows), or empty: the node at which a drawn row ends, and else -1


def allocate(n_drawn: int, n_outputs: int, category_words: int, n_leaves: int) -> Draft:
    """`n_leaves` is the length of `leaves`."""
    return Draft(
        np.empty(2 * n_drawn, _NODE),
        np.empty((2 * n_drawn, category_words), "u8"),
        np.empty(n_drawn * n_outputs, "i2"),
        np.empty(n_drawn * n_outputs),
        np.empty(2 * n_drawn, "u4"),
        np.empty(n_leaves, "i4"),
    )


def packed(draft: Draft, is_regression: bool, is_weighted: bool) -> Trees:
    n_nodes, n_values = order_by_level(draft, is_regression)
    n_splits = n_nodes // 2
    tree = Trees(
        split_start=np.array([0, n_splits], np.int64),
        splits=np.empty((n_splits, 3), np.int32),
        left_categories=np.empty((n_splits, draft.left_categories.shape[1]), np.uint64),
        leaf_value=np.empty(n_splits + 1, np.int32),
        value_start=np.array([0, n_values], np.int64),
        value_column=np.empty(n_values, np.int16),
        value=np.empty(n_values),
        n_samples=np.empty(n_splits + 1, np.int32),
        weight=np.empty((n_splits + 1) * is_weighted),
        impurity=np.empty(n_nodes * is_regression),
    )
    pack(draft, tree)
    return tree


@kernel
def order_by_level(draft: Draft, is_regression: bool) -> tuple[int, int]:
    """Returns the numbers of nodes, and of values outside leaves of one class."""
    order, n_done, n_nodes, n_values = draft.level_order, 0, 1, 0
    order[0] = 0
    while n_done < n_nodes:
        node, n_done = draft.nodes[order[u(n_done)]], n_done + 1
        if node.feature != LEAF:
            order[u(n_nodes)], order[u(n_nodes + 1)] = node.child, node.child + 1
            n_nodes += 2
        elif node.n_values > 1 or is_regression:
            n_values += node.n_values
    return n_nodes, n_values


@kernel
def pack(draft: Draft, tree: Trees) -> None:
    """Afterwards, `child` is each node's own number in the tree."""
    nodes, n_splits, n_leaves, n_values = draft.nodes, 0, 0, 0
    next_split = i64(nodes[0].feature != LEAF)
    for number in range(2 * len(tree.splits) + 1):
        old = draft.level_order[u(number)]
        node = nodes[old]
        child, node.child = node.child, number
        if len(tree.impurity):
            tree.impurity[u(number)] = node.impurity
        if node.feature != LEAF:
            left_is_leaf, right_is_leaf = nodes[child].feature < 0, nodes[child + 1].feature < 0
            split = tree.splits[u(n_splits)]
            split[FEATURE] = feature_and_flags(
                node.feature, left_is_leaf, right_is_leaf, node.missing_left
            )
            split[THRESHOLD], split[NEXT_SPLIT] = bits_of_float32(node.threshold), next_split
            for word in range(tree.left_categories.shape[1]):
                tree.left_categories[n_splits, word] = draft.left_categories[old, word]
            n_splits, next_split = n_splits + 1, next_split + 2 - left_is_leaf - right_is_leaf
            continue

        tree.n_samples[u(n_leaves)] = node.n_samples
        if len(tree.weight):
            tree.weight[u(n_leaves)] = node.weight
        if node.n_values == 1 and not len(tree.impurity):
            tree.leaf_value[u(n_leaves)] = ~draft.value_column[child]
        else:
            tree.leaf_value[u(n_leaves)] = n_values
            for at in range(child, child + node.n_values):
                tree.value_column[u(n_values)] = draft.value_column[at]
                tree.value[u(n_values)], n_values = draft.value[at], n_values + 1
            tree.value_column[u(n_values - 1)] = ~tree.value_column[u(n_values - 1)]
        n_leaves += 1


@kernel
def find_leaves(binned: Binned, draft: Draft, tree: Trees, leaves: Array) -> None:
    """Of a draft that has been packed. Only the rows that were not drawn need to be routed."""
    for row in range(len(leaves)):
        node = draft.leaves[u(row)]
        is_drawn = node >= 0
        leaves[u(row)] = (
            i64(draft.nodes[u(node)].child) if is_drawn else route_binned(binned, tree, 0, row)
        )
