"""The device arrays of one level of a batch, and how kernels read a node from them.

A *slot* is one drawn row of one tree. Slots are in order of node and then of row, so those of one
class in one node form a *run*. In regression a node is one run. A *channel* is one output of one
run, numbered run * n_outputs + output: a class, or a target.
"""

from typing import NamedTuple

from gpuforest_kernels.cuda.jit import device_function
from gpuforest_kernels.cuda.warps import from_order
from gpuforest_kernels.rules import random, scores
from gpuforest_kernels.rules.primitives import bits_of_float64, float64_of_bits, i64, remainder
from gpuforest_kernels.tables import SQUARED_ERROR, Array, Batch, Task

DRAWS, WEIGHT, TARGETS = range(3)  # the rows of `Sums.amounts`
TINY, MIDDLING, HUGE = range(3)  # the sizes of node, each searched in its own way
TINY_SLOTS = 32


class Frontier(NamedTuple):
    tree: Array  # int32 (nodes)
    key: Array  # int64 (nodes)
    start: Array  # int32 (nodes + 1): first slot
    node: Array  # int32 (slots)
    row: Array  # int32 (slots)
    draws: Array  # int32 (slots)


class Sums(NamedTuple):
    """All int64, but for `run_start`."""

    tree_weight: Array  # (trees)
    draws: Array  # (nodes)
    weight: Array  # (nodes)
    scaled: Array  # (nodes): the total of the scaled weights
    extremes: Array  # (nodes * outputs * 2): `in_order` of -lowest and of highest target
    squares: Array  # (nodes * outputs)
    runs_before: Array  # (slots + 1): the runs that start before a slot
    run_start: Array  # int32 (at least runs + 1)
    totals: Array  # (at least channels)
    amounts: Array  # (TARGETS + targets, slots): what a slot adds to a side, scaled


class Queues(NamedTuple):
    """The nodes that are to be searched, by size and in no particular order."""

    length: Array  # int32 (3)
    nodes: Array  # int32 (3, nodes)
    size: Array  # int8 (nodes): which queue, or -1
    place: Array  # int32 (nodes)


class Proposals(NamedTuple):
    """Part p of the search of a queue's i-th node puts its best cut at first + i * parts + p."""

    first: Array  # int64 (3)
    parts: Array  # int64 (3)
    score: Array  # float64, minus infinity if it found none
    rank: Array  # int32
    last_left: Array  # uint8
    threshold: Array  # float32
    missing_left: Array  # bool
    left_levels: Array  # uint64 (proposals, level words)


class Node(NamedTuple):
    """A node, in registers."""

    tree: int
    key: int
    first: int  # slot
    stop: int
    first_run: int
    stop_run: int
    limits: scores.Limits


@device_function
def read_node(task: Task, batch: Batch, front: Frontier, sums: Sums, node: int) -> Node:
    tree, first, stop = front.tree[node], front.start[node], front.start[node + 1]
    least = scores.min_leaf_weight(
        batch.min_weight[tree], task.min_fraction, sums.tree_weight[tree]
    )
    limits = scores.scaled_limits(
        *(sums.draws[node], sums.weight[node], sums.scaled[node]),
        *(batch.min_leaf[tree], least, batch.l2[tree]),
    )
    runs = sums.runs_before
    return Node(
        i64(tree),
        front.key[node],
        i64(first),
        i64(stop),
        runs[first],
        runs[stop],
        limits,
    )


@device_function
def candidate(task: Task, batch: Batch, node: Node, rank: int) -> int:
    n_usable = batch.features.shape[1]
    offset, stride = random.feature_walk(node.key, n_usable, task.strides)
    return i64(batch.features[node.tree, remainder(offset + rank * stride, n_usable)])


@device_function
def amounts_of(task: Task, output: int) -> int:
    """The row of `Sums.amounts` that a channel adds up."""
    return TARGETS + output if task.criterion == SQUARED_ERROR else WEIGHT


@device_function
def target_range(task: Task, sums: Sums, node: int, output: int) -> tuple[float, float]:
    at = 2 * (node * task.n_outputs + output)
    return -from_order(sums.extremes[at]), from_order(sums.extremes[at + 1])


@device_function
def target_unit(task: Task, sums: Sums, node: int, l2: float) -> float:
    if task.criterion != SQUARED_ERROR:
        return 1.0
    reach = 0.0
    for output in range(task.n_outputs):
        lowest, highest = target_range(task, sums, node, output)
        reach = max(reach, scores.target_reach(lowest, highest, scores.target_origin(lowest, l2)))
    return scores.target_unit(reach)


@device_function
def plus_term(task: Task, terms: int, total: int) -> int:
    """Add a channel's term to a sum that starts at 0. For regression, it is a float64's bits."""
    if task.criterion == SQUARED_ERROR:
        return bits_of_float64(float64_of_bits(terms) + scores.target_term(total))
    return terms + scores.class_term(task.criterion, total)


@device_function
def node_terms(task: Task, sums: Sums, node: Node) -> int:
    terms = i64(0)
    for channel in range(node.first_run * task.n_outputs, node.stop_run * task.n_outputs):
        terms = plus_term(task, terms, sums.totals[channel])
    return terms


@device_function
def purity(task: Task, node: Node, terms: int, weight: int) -> float:
    if task.criterion == SQUARED_ERROR:
        return scores.target_purity(float64_of_bits(terms), weight, node.limits.l2)
    return scores.class_purity(task.criterion, terms, weight)


@device_function
def cut_score(task: Task, node: Node, left_terms: int, right_terms: int, left_weight: int) -> float:
    right = purity(task, node, right_terms, node.limits.weight - left_weight)
    return purity(task, node, left_terms, left_weight) + right
