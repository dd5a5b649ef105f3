"""Trees with a row for each node, which is how they are grown and edited, and their packing.

`xp` is NumPy or CuPy.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.host import starts
from gpuforest_kernels.rules.routing import feature_and_flags, leaf_of_node
from gpuforest_kernels.tables import (
    FEATURE,
    LEAF,
    NEXT_SPLIT,
    SQUARED_ERROR,
    THRESHOLD,
    Array,
    Trees,
)


class Nodes(NamedTuple):
    """Nodes in level order. What only a split has is 0 at a leaf."""

    tree: Array  # int32
    feature: Array  # int32, LEAF at a leaf
    threshold: Array  # float32
    missing_left: Array  # bool
    left_categories: Array  # uint64 (nodes, category words)
    n_samples: Array  # int32
    weight: Array  # float64, or empty where rows are plainly counted
    impurity: Array  # float64, or empty where it follows from the leaves
    n_values: Array  # int32: how many of the values below are its own; 0 at a split
    value_column: Array  # int16 (values)
    value: Array  # float64 (values)


def by_tree(xp: Any, depths: list[Nodes]) -> Nodes:
    """Regroup nodes from depth by depth to tree by tree. `depths` is emptied to save memory."""
    fields = dict(zip(Nodes._fields, zip(*depths, strict=True), strict=True))
    depths.clear()
    tree, n_values = xp.concatenate(fields.pop("tree")), xp.concatenate(fields.pop("n_values"))
    order = xp.argsort(tree, kind="stable")
    ordered = {"tree": tree[order], "n_values": n_values[order]}
    old_start, new_start = starts(xp, n_values), starts(xp, ordered["n_values"])
    value_order = xp.arange(int(new_start[-1]))
    owner = xp.searchsorted(new_start, value_order, side="right") - 1
    value_order += old_start[order[owner]] - new_start[owner]

    def regrouped(name: str) -> Array:
        column = xp.concatenate(fields.pop(name))
        return column[value_order if name.startswith("value") else order] if len(column) else column

    return Nodes(**ordered, **{name: regrouped(name) for name in list(fields)})


def pack(xp: Any, nodes: Nodes, n_trees: int, criterion: int) -> Trees:
    """Pack nodes, which stand tree by tree, into `Trees`."""
    is_leaf = nodes.feature == LEAF
    at_split, at_leaf = xp.flatnonzero(~is_leaf), xp.flatnonzero(is_leaf)
    splits_before = starts(xp, ~is_leaf)
    split_start = splits_before[xp.searchsorted(nodes.tree, xp.arange(n_trees + 1, dtype="i4"))]

    tree = nodes.tree[at_split]
    left = 2 * xp.arange(len(at_split)) + tree + 1  # each earlier tree has a root, too
    splits = xp.empty((len(at_split), 3), xp.int32)
    splits[:, FEATURE] = feature_and_flags(
        nodes.feature[at_split], is_leaf[left], is_leaf[left + 1], nodes.missing_left[at_split]
    )
    splits[:, THRESHOLD] = nodes.threshold[at_split].view(xp.int32)
    splits[:, NEXT_SPLIT] = splits_before[left] - split_start[tree]

    values = nodes.n_values[at_leaf], nodes.value_column, nodes.value
    return Trees(
        split_start,
        splits,
        nodes.left_categories[at_split],
        *pack_values(xp, split_start, nodes.tree[at_leaf], *values, criterion != SQUARED_ERROR),
        nodes.n_samples[at_leaf],
        nodes.weight[at_leaf] if len(nodes.weight) else nodes.weight,
        nodes.impurity,
    )


def pack_values(
    xp: Any,
    split_start: Array,
    tree: Array,
    n_values: Array,
    column: Array,
    value: Array,
    of_classes: bool,
) -> tuple[Array, Array, Array, Array]:
    """`leaf_value`, `value_start`, `value_column` and `value`, from each leaf's tree and values."""
    last = starts(xp, n_values)[1:] - 1
    is_pure = (n_values == 1) & (value[last] == 1) & of_classes
    first = starts(xp, n_values * ~is_pure)
    value_start = first[split_start + xp.arange(len(split_start))]

    marked, is_kept = column.astype(xp.int16), xp.ones(len(value), bool)
    marked[last], is_kept[last] = ~marked[last], ~is_pure
    leaf_value = xp.where(is_pure, marked[last], first[:-1] - value_start[tree])
    kept = xp.flatnonzero(is_kept)
    return leaf_value.astype(xp.int32), value_start, marked[kept], value[kept]


def leaves_of(xp: Any, trees: Trees, nodes: Array) -> Array:
    """(rows, trees): the leaves that `Backend.apply` gave, counted among those of all trees."""
    tree = xp.arange(nodes.shape[1])
    if not len(trees.splits):
        return nodes + tree
    return leaf_of_node(trees, tree, nodes.astype(xp.int64))


def join(parts: Iterable[Trees]) -> Trees:
    """Put groups of trees end to end on the host, holding no more than the result and one part."""
    parts = iter(parts)
    first = next(parts)
    buffers: list[bytearray] = []
    n_splits, n_values = len(first.splits), len(first.value)
    for part in parts:
        buffers = buffers or [bytearray(array.tobytes()) for array in first]
        shifted = part._replace(
            split_start=part.split_start[1:] + n_splits, value_start=part.value_start[1:] + n_values
        )
        for buffer, array in zip(buffers, shifted, strict=True):
            buffer += array.tobytes()
        n_splits += len(part.splits)
        n_values += len(part.value)
    if not buffers:
        return first
    flat = Trees(*(np.frombuffer(b, a.dtype) for b, a in zip(buffers, first, strict=True)))
    return flat._replace(
        splits=flat.splits.reshape(n_splits, 3),
        left_categories=flat.left_categories.reshape(n_splits, first.left_categories.shape[1]),
    )
