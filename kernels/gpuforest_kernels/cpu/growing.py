"""Grow one tree on one thread: depth first, which keeps a node's rows in cache."""

import numpy as np

from gpuforest_kernels.cpu import nodes
from gpuforest_kernels.cpu.jit import inlined, kernel, u
from gpuforest_kernels.cpu.search import best_split, no_split
from gpuforest_kernels.cpu.workspace import TARGETS, Draft, Node, Rows, Sums, Workspace
from gpuforest_kernels.rules import random, scores
from gpuforest_kernels.rules.primitives import bits_of_float32, i64, mul
from gpuforest_kernels.rules.routing import feature_and_flags, route_binned
from gpuforest_kernels.tables import (
    FEATURE,
    LEAF,
    NEXT_SPLIT,
    SQUARED_ERROR,
    THRESHOLD,
    Array,
    Batch,
    Binned,
    Grown,
    Sampling,
    Task,
    Trees,
    is_weighted,
    n_rows_of,
)


def grow(
    binned: Binned, task: Task, batch: Batch, tree: int, space: Workspace, interrupt: Array
) -> Grown:
    draw_rows(task.sampling, batch.population[tree], batch.seed[tree], space.rows.draws)
    if is_weighted(task):
        space.rows.draws[task.weights[batch.weighting[tree]] == 0] = 0
    space.features[: batch.n_usable[tree]] = -1
    n_nodes, n_values = draft_tree(binned, task, batch, tree, space, interrupt)

    n_splits, regression = n_nodes // 2, task.criterion == SQUARED_ERROR
    trees = Trees(
        split_start=np.array([0, n_splits], np.int64),
        splits=np.empty((n_splits, 3), np.int32),
        left_categories=np.empty((n_splits, task.category_words), np.uint64),
        leaf_value=np.empty(n_splits + 1, np.int32),
        value_start=np.array([0, n_values], np.int64),
        value_column=np.empty(n_values, np.int16),
        value=np.empty(n_values),
        n_samples=np.empty(n_splits + 1, np.int32),
        weight=np.empty((n_splits + 1) * is_weighted(task)),
        impurity=np.empty(n_nodes * regression),
    )
    pack_in_level_order(space.draft, regression, np.empty(n_nodes, np.int64), trees)
    leaves = np.empty((1, n_rows_of(task) * task.return_leaves), np.int32)
    if task.return_leaves:
        find_leaves(binned, trees, leaves[0])
    return Grown(trees, leaves)


@kernel
def draw_rows(sampling: Sampling, population: int, seed: int, draws: Array) -> None:
    """Count how often a tree draws each row."""
    for row in range(len(draws)):
        draws[u(row)] = 0
    first_stratum = sampling.stratum_start[population]
    for stratum in range(first_stratum, sampling.stratum_start[population + 1]):
        members = sampling.rows[sampling.row_start[stratum] : sampling.row_start[stratum + 1]]
        offset = sampling.row_start[stratum] - sampling.row_start[first_stratum]
        n_draws = sampling.draw_start[stratum + 1] - sampling.draw_start[stratum]
        takes_all = n_draws == len(members) and not sampling.replace
        for number in range(n_draws):
            index = number
            if not takes_all:
                index = random.drawn_index(seed, offset, len(members), number, sampling.replace)
            draws[u(members[u(index)])] += 1


@kernel
def find_leaves(binned: Binned, tree: Trees, leaves: Array) -> None:
    for row in range(len(leaves)):
        leaves[u(row)] = route_binned(binned, tree, i64(0), row)


@kernel
def draft_tree(
    binned: Binned, task: Task, batch: Batch, tree: int, space: Workspace, interrupt: Array
) -> tuple[int, int]:
    """Grow a tree on `space.rows.draws`. Returns its numbers of nodes and of values to keep."""
    rows, sums, _, _, work, draft, _, waiting = space
    weights, l2 = task.weights[batch.weighting[tree]], batch.l2[tree]
    weights = weights[: len(weights) * (len(task.weights) > 0)]
    root, n_kept = nodes.Channels(0, 0, 0, 0.0, scores.Scale(1.0, 0), 0.0, False), 0
    top = _stack_root(rows)
    _put(waiting[0], 0, 0, random.random_bits(batch.seed[tree], random.ROOT), 0)
    n_waiting, n_nodes, n_values, tree_weight = 1, 1, i64(0), i64(0)

    while n_waiting:
        n_waiting -= 1
        number, depth, key, first = waiting[n_waiting]
        n_rows, draws, weight = nodes.list_rows(rows, first, top, weights)
        tree_weight = tree_weight or weight
        if task.criterion == SQUARED_ERROR:
            channels = nodes.measure_targets(
                task, rows, n_rows, weights, root, batch.target[tree], l2, sums, draft, n_values
            )
        else:
            labels, shift = task.labels[batch.target[tree]], scores.weight_shift(weight)
            channels = nodes.measure_classes(
                task, rows, n_rows, labels, weights, shift, sums, draft, n_values
            )
        root = root if number else channels
        least = scores.min_leaf_weight(batch.min_weight[tree], task.min_fraction, tree_weight)
        limits = scores.node_limits(draws, weight, channels.weight, batch.min_leaf[tree], least, l2)
        node = Node(tree, key, first, top, n_rows, channels.number, channels.terms, limits)

        split = no_split()
        has_room = depth < batch.max_depth[tree] and scores.has_room(limits, task.min_split)
        if channels.mixed and has_room:
            split = best_split(binned, task, batch, node, space, interrupt)
            decrease = _decrease(task.criterion, split.score, node, sums, channels.scale)
            if not scores.worthwhile(decrease, weight, tree_weight, task.min_decrease):
                split = no_split()

        draft.feature[number], draft.threshold[number] = split.feature, split.threshold
        draft.missing_left[number], draft.n_samples[number] = split.missing_left, draws
        draft.weight[number] = mul(weight, batch.weight_unit[tree])
        draft.impurity[number] = channels.impurity
        for word in range(task.category_words):
            categorical = split.threshold != split.threshold
            draft.left_categories[number, word] = (
                work.left_categories[0, word] if categorical else u(0)
            )
        if split.feature == LEAF:
            draft.child[number], draft.n_values[number] = n_values, channels.number
            n_values, top = n_values + channels.number, first
            n_kept += channels.number * (channels.mixed or task.criterion == SQUARED_ERROR)
            continue

        draft.child[number], draft.n_values[number] = n_nodes, 0
        left_on_top, middle, top = nodes.partition(
            binned, split, work.left_categories, rows, first, top
        )
        for side in range(2):
            on_top = left_on_top == (side == 0)
            entry, child_key = (
                waiting[n_waiting + on_top],
                random.random_bits(key, random.LEFT + side),
            )
            _put(entry, n_nodes + side, depth + 1, child_key, middle if on_top else first)
        n_waiting, n_nodes = n_waiting + 2, n_nodes + 2
    return n_nodes, n_kept


@inlined
def _put(entry: Array, number: int, depth: int, key: int, first: int) -> None:
    entry[0], entry[1], entry[2], entry[3] = number, depth, key, first


@inlined
def _stack_root(rows: Rows) -> int:
    top = 0
    for word in range((len(rows.draws) + 63) >> 6):
        mask = u(0)
        for bit in range(min(64, len(rows.draws) - 64 * word)):
            mask |= u(rows.draws[u(64 * word + bit)] > 0) << u(bit)
        rows.word[top], rows.mask[top] = word, mask
        top += mask != 0
    return top


@inlined
def _decrease(criterion: int, score: float, node: Node, sums: Sums, scale: scores.Scale) -> float:
    limits = node.limits
    if criterion != SQUARED_ERROR:
        return scores.class_decrease(criterion, score, node.terms, limits.weight)
    terms = 0.0
    for output in range(node.n_channels):
        terms += scores.target_term(sums.total[TARGETS + output])
    return scores.target_decrease(score, terms, limits.weight, limits.l2, scale, node.n_channels)


@kernel
def pack_in_level_order(draft: Draft, regression: bool, queue: Array, tree: Trees) -> None:
    queue[0], n_splits, n_leaves, n_values = 0, 0, 0, 0
    next_split = i64(draft.feature[0] != LEAF)
    for node in range(len(queue)):
        old = queue[node]
        child = draft.child[old]
        if regression:
            tree.impurity[node] = draft.impurity[old]
        if draft.feature[old] != LEAF:
            queue[2 * n_splits + 1], queue[2 * n_splits + 2] = child, child + 1
            left_is_leaf, right_is_leaf = draft.feature[child] < 0, draft.feature[child + 1] < 0
            tree.splits[n_splits, FEATURE] = feature_and_flags(
                draft.feature[old], left_is_leaf, right_is_leaf, draft.missing_left[old]
            )
            tree.splits[n_splits, THRESHOLD] = bits_of_float32(draft.threshold[old])
            tree.splits[n_splits, NEXT_SPLIT] = next_split
            for word in range(tree.left_categories.shape[1]):
                tree.left_categories[n_splits, word] = draft.left_categories[old, word]
            n_splits, next_split = n_splits + 1, next_split + 2 - left_is_leaf - right_is_leaf
            continue

        tree.n_samples[n_leaves] = draft.n_samples[old]
        if len(tree.weight):
            tree.weight[n_leaves] = draft.weight[old]
        if draft.n_values[old] == 1 and not regression:
            tree.leaf_value[n_leaves] = ~draft.value_column[child]
        else:
            tree.leaf_value[n_leaves] = n_values
            for at in range(child, child + draft.n_values[old]):
                tree.value_column[n_values] = draft.value_column[at]
                tree.value[n_values] = draft.value[at]
                n_values += 1
            tree.value_column[n_values - 1] = ~tree.value_column[n_values - 1]
        n_leaves += 1
