"""What packed trees leave to be worked out: a split's statistics follow from its leaves."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gpuforest_kernels.cpu.jit import kernel, u
from gpuforest_kernels.host import starts
from gpuforest_kernels.rules import scores
from gpuforest_kernels.tables import FEATURE, Array, Trees


class Links(NamedTuple):
    """How the nodes hang together. Nodes are counted from the start of the forest."""

    is_leaf: Array  # bool (nodes)
    parent: Array  # int64 (nodes): a root is its own
    split: Array  # int64 (splits): the node that each one is
    left: Array  # int64 (splits): its left child, which the right one follows


def links(trees: Trees) -> Links:
    n_splits, n_nodes = len(trees.splits), len(trees.splits) + len(trees.leaf_value)
    indices = [np.empty(size, np.int64) for size in (n_nodes, n_splits, n_splits)]
    found = Links(np.empty(n_nodes, bool), *indices)
    _link(trees.split_start, trees.splits, *found)
    return found


@kernel
def _link(
    split_start: Array, splits: Array, is_leaf: Array, parent: Array, split: Array, left: Array
) -> None:
    """Fill in `Links`. Splits stand in order of node, and their flags mark leaf children."""
    for tree in range(len(split_start) - 1):
        first, stop = split_start[tree], split_start[tree + 1]
        root, n_found = 2 * first + tree, first + 1
        is_leaf[root], parent[root] = first == stop, root
        if first < stop:
            split[first] = root
        for number in range(first, stop):
            left[u(number)] = 2 * number + tree + 1
            for right in range(2):
                child, flag = left[u(number)] + right, splits[u(number), FEATURE] >> right & 1
                is_leaf[u(child)], parent[u(child)] = flag, split[u(number)]
                if n_found < stop:  # a leaf is overwritten by the next split, which saves a branch
                    split[u(n_found)] = child
                n_found += 1 - flag


def depths(trees: Trees) -> np.ndarray:
    """The number of splits above each node."""
    return _along_paths(trees, 1, 1).astype(np.int32)


def depth_first_places(trees: Trees) -> np.ndarray:
    """For each node, its place if a split comes before its left branch, and that before its right.

    So a left child is one place after its parent, and a right child also after the left branch.
    """
    n_leaves = totals(trees, np.ones(len(trees.leaf_value))).astype(np.int64)
    n_nodes = 2 * np.diff(trees.split_start) + 1
    roots = np.repeat(starts(np, n_nodes)[:-1], n_nodes)
    return roots + _along_paths(trees, 1, 2 * n_leaves[links(trees).left])


def _along_paths(trees: Trees, to_left: Array, to_right: Array) -> np.ndarray:
    """For each node, the sum of the steps from the root. Each split has a step to either side."""
    is_leaf, _, split, left = links(trees)
    sums = np.zeros(len(is_leaf), np.int64)
    sums[left], sums[left + 1] = to_left, to_right
    _add_parents(split, left, sums)
    return sums


@kernel
def _add_parents(splits: Array, left: Array, sums: Array) -> None:
    for i in range(len(splits)):
        sums[left[i]] += sums[splits[i]]
        sums[left[i] + 1] += sums[splits[i]]


def shares_of_parents(trees: Trees, cover: np.ndarray) -> np.ndarray:
    """For each node, its part of the `cover` that it and its sibling have. A root's is 1."""
    left, cover = links(trees).left, np.maximum(cover, np.finfo(float).tiny)
    share, both = np.ones(len(cover)), cover[left] + cover[left + 1]
    share[left], share[left + 1] = cover[left] / both, cover[left + 1] / both
    return share


def leaf_weights(trees: Trees) -> np.ndarray:
    return trees.weight if len(trees.weight) else trees.n_samples.astype(np.float64)


def values(trees: Trees) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each leaf's number of values, and the columns and values of all leaves in order."""
    is_pure, n_values = trees.leaf_value < 0, np.ones(len(trees.leaf_value), np.int64)
    n_values[~is_pure] = np.diff(np.flatnonzero(trees.value_column < 0), prepend=-1)
    of_pure = np.repeat(is_pure, n_values)
    column, value = np.empty(len(of_pure), np.int32), np.ones(len(of_pure))
    column[of_pure], column[~of_pure] = trees.leaf_value[is_pure], trees.value_column
    value[~of_pure] = trees.value
    return n_values, np.maximum(column, ~column), value


def totals(trees: Trees, of_leaves: np.ndarray) -> np.ndarray:
    """For each node, the sum over the leaves under it."""
    is_leaf, _, split, left = links(trees)
    sums = np.zeros(len(is_leaf))
    sums[np.flatnonzero(is_leaf)] = of_leaves
    _add_children(split, left, sums)
    return sums


@kernel
def _add_children(splits: Array, left: Array, sums: Array) -> None:
    for i in range(len(splits) - 1, -1, -1):  # children stand after their parents
        sums[splits[i]] = sums[left[i]] + sums[left[i] + 1]


def class_impurity(trees: Trees, criterion: int) -> np.ndarray:
    """Each node's impurity, from the class shares and weights of the leaves under it."""
    n_values, column, share = values(trees)
    weights, (is_leaf, parent, *_) = leaf_weights(trees), links(trees)
    order = np.argsort(column.astype(np.int16), kind="stable")
    leaf = np.repeat(np.flatnonzero(is_leaf), n_values)[order]
    weight = (np.repeat(weights, n_values) * share)[order]

    # Impurity is defined on integers. Plain counts are that already.
    unit = totals(trees, weights) * 2.0**-30 if len(trees.weight) else np.ones(len(parent))
    sums = np.zeros((3, len(parent)), np.int64)
    class_start, carried = starts(np, np.bincount(column)), np.zeros(len(parent))
    _add_classes(criterion, class_start, leaf, weight, parent, unit, carried, sums)
    return scores.class_impurity(criterion, sums[_TERMS], np.maximum(sums[_WEIGHT], 1))


_TERMS, _WEIGHT, _WAITING = range(3)


@kernel
def _add_classes(
    criterion: int,
    class_start: Array,
    leaf: Array,
    weight: Array,
    parent: Array,
    unit: Array,
    carried: Array,
    sums: Array,
) -> None:
    """Carry each class's weight from its leaves up to the roots, through no other nodes.

    A first climb counts for each node the children that hold the class. In the second, the last
    of them to arrive carries on with the weight of both.
    """
    waiting = sums[_WAITING]
    for number in range(len(class_start) - 1):
        entries = range(class_start[number], class_start[number + 1])
        for entry in entries:
            node = leaf[entry]
            while parent[node] != node and waiting[node] < 2:
                node = parent[node]
                waiting[node] += 1
        for entry in entries:
            node = leaf[entry]
            carried[node] = weight[entry]
            while not waiting[node]:
                own, carried[node] = carried[node], 0.0
                whole = int(own / unit[node] + 0.5) if own > 0 else 0
                sums[_TERMS, node] += scores.class_term(criterion, whole)
                sums[_WEIGHT, node] += whole
                if parent[node] == node:
                    break
                node = parent[node]
                carried[node] += own
                waiting[node] -= 1


def means(leaf_values: sp.csc_array, parent: np.ndarray, share: np.ndarray) -> sp.csc_array:
    """(nodes, columns): the mean of the leaves under each node. `share` is of the parent's rows.

    A node has an entry wherever a leaf under it has one, even if their mean is zero.
    """
    leaves = leaf_values.indptr.astype(np.int64), leaf_values.indices.astype(np.int64)
    start = np.zeros_like(leaves[0])
    for _ in "count", "fill":
        nodes, found = np.empty(start[-1], np.int64), np.zeros(start[-1])
        place = np.full(len(parent), -1)
        _climb(*leaves, leaf_values.data, parent, share, place, start, nodes, found)
    return sp.csc_array((found, nodes, start), shape=leaf_values.shape)


@kernel
def _climb(
    leaf_start: Array,
    leaf: Array,
    leaf_value: Array,
    parent: Array,
    share: Array,
    place: Array,
    start: Array,
    nodes: Array,
    found: Array,
) -> None:
    """Carry each column's values from its leaves to the roots. With no room in `nodes`, only count.

    `place` is where a node's latest entry is, so one before the column's start is another column's.
    """
    n_entries = 0
    for column in range(len(start) - 1):
        for entry in range(leaf_start[column], leaf_start[column + 1]):
            node, value, child = leaf[entry], leaf_value[entry], -1
            while node != child:  # a root is its own parent
                if place[node] < start[column]:
                    place[node], n_entries = n_entries, n_entries + 1
                elif not len(nodes):
                    break
                if len(nodes):
                    nodes[place[node]] = node
                    found[place[node]] += value
                node, value, child = parent[node], value * share[node], node
        start[column + 1] = n_entries
