"""Kernels that settle each node's split and move its slots to its children.

Two counts share an int64, one in each half, so that one running total places both: splits and
leaf values over the nodes, and left and right over the slots.
"""

import numpy as np

from gpuforest_kernels.cuda import level
from gpuforest_kernels.cuda.jit import device_function, kernel
from gpuforest_kernels.cuda.level import Frontier, Proposals, Queues, Sums
from gpuforest_kernels.cuda.warps import thread_number
from gpuforest_kernels.host import Grown
from gpuforest_kernels.rules import random, scores
from gpuforest_kernels.rules.bins import code_at
from gpuforest_kernels.rules.primitives import i64, div
from gpuforest_kernels.rules.routing import code_goes_left
from gpuforest_kernels.tables import LEAF, SQUARED_ERROR, Array, Batch, Binned, Task

SECOND = 2**32


@device_function
def halves(counts: int) -> tuple[int, int]:
    return counts & (SECOND - 1), counts >> 32


@device_function
def _best_proposal(queues: Queues, proposals: Proposals, node: int, max_features: int) -> int:
    """Its index, or -1."""
    size, best = queues.size[node], i64(-1)
    if size < 0:
        return best
    first = proposals.first[size] + queues.place[node] * proposals.parts[size]
    score, rank = proposals.score, proposals.rank
    for at in range(first, first + proposals.parts[size]):
        if score[at] > -np.inf and (
            best < 0 or scores.beats(score[at], rank[at], score[best], rank[best], max_features)
        ):
            best = at
    return best


@kernel
def choose_splits(
    task: Task,
    batch: Batch,
    front: Frontier,
    sums: Sums,
    queues: Queues,
    proposals: Proposals,
    grown: Grown,
    last_left: Array,
    outcomes: Array,
) -> None:
    """A thread owns a node, and takes its best proposal or makes it a leaf."""
    number = thread_number()
    if number >= len(front.tree):
        return
    node = level.read_node(task, batch, front, sums, number)
    best = _best_proposal(queues, proposals, number, batch.max_features[node.tree])
    if best >= 0:
        weight = node.limits.weight
        gain = proposals.score[best]
        gain -= level.purity(task, node, level.node_terms(task, sums, node), weight)
        unit = level.target_unit(task, sums, number, batch.l2[node.tree])
        share = div(sums.weight[number], sums.tree_weight[node.tree])
        if not scores.worthwhile(task, gain, weight, unit, share):
            best = -1
    if best < 0:
        grown.feature[number] = LEAF
        grown.n_values[number] = (node.stop_run - node.first_run) * task.n_outputs
        outcomes[number] = grown.n_values[number] * SECOND
        return

    grown.feature[number] = level.candidate(task, batch, node, i64(proposals.rank[best]))
    threshold = grown.threshold[number] = proposals.threshold[best]
    grown.missing_left[number] = proposals.missing_left[best]
    for word in range(task.level_words if threshold != threshold else 0):
        grown.left_levels[number, word] = proposals.left_levels[best, word]
    last_left[number], outcomes[number] = proposals.last_left[best], 1


@kernel
def choose_sides(
    binned: Binned, front: Frontier, grown: Grown, last_left: Array, sides: Array
) -> None:
    """A thread owns a slot, and counts it as left, as right or, in a leaf, as neither."""
    slot = thread_number()
    if slot >= len(front.row):
        return
    node, side = front.node[slot], 0
    feature = i64(grown.feature[node])
    if feature != LEAF:
        code = code_at(binned, feature, i64(front.row[slot]))
        threshold, missing_left = grown.threshold[node], grown.missing_left[node]
        left = code_goes_left(
            code, last_left[node], threshold, missing_left, grown.left_levels, node
        )
        side = 1 if left else SECOND
    sides[slot] = side


@kernel
def move_slots(
    front: Frontier, outcomes_before: Array, sides_before: Array, children: Frontier
) -> None:
    """A thread owns a slot, and copies it to its child. Slots keep their order."""
    slot = thread_number()
    if slot >= len(front.row) or sides_before[slot + 1] == sides_before[slot]:
        return
    node = front.node[slot]
    lefts, rights = halves(sides_before[slot])
    right = sides_before[slot + 1] - sides_before[slot] == SECOND
    if right:
        new = halves(sides_before[front.start[node + 1]])[0] + rights
    else:
        new = halves(sides_before[front.start[node]])[1] + lefts
    children.node[new] = 2 * halves(outcomes_before[node])[0] + right
    children.row[new], children.draws[new] = front.row[slot], front.draws[slot]


@kernel
def finish_nodes(
    task: Task,
    batch: Batch,
    front: Frontier,
    sums: Sums,
    outcomes_before: Array,
    sides_before: Array,
    grown: Grown,
    children: Frontier,
) -> None:
    """A thread owns a node, and writes its children or, for a leaf, its values."""
    number = thread_number()
    if number >= len(front.tree):
        return
    node = level.read_node(task, batch, front, sums, number)
    splits, first_value = halves(outcomes_before[number])
    if grown.feature[number] != LEAF:
        lefts, rights = halves(sides_before[node.stop])
        children.start[2 * splits + 1] = lefts + halves(sides_before[node.first])[1]
        children.start[2 * splits + 2] = lefts + rights
        for side in range(2):
            children.tree[2 * splits + side] = node.tree
            children.key[2 * splits + side] = random.random_bits(node.key, random.LEFT + side)
        return

    unit, weight = level.target_unit(task, sums, number, batch.l2[node.tree]), node.limits.weight
    for i in range(grown.n_values[number]):
        total = sums.totals[node.first_run * task.n_outputs + i]
        if task.criterion == SQUARED_ERROR:
            lowest, _ = level.target_range(task, sums, number, i)
            origin = scores.target_origin(lowest, batch.l2[node.tree])
            channel, value = i, scores.mean_target(total, weight, origin, unit)
        else:
            channel = task.labels[front.row[sums.run_start[node.first_run + i]]]
            value = div(total, weight)
        at = first_value + i
        grown.value_tree[at], grown.value_column[at] = node.tree, task.columns[channel]
        grown.value[at] = value
