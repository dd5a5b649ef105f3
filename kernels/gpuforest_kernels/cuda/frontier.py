"""The tables of one depth of a batch of trees.

A node keeps its rows as *pairs* of a word and a mask: bit b of the mask stands for row
32 * word + b. One AND with a word of a feature's bitmap then finds those of 32 rows that have a
stored value. A pair's rows are all of one class, and a node's pairs are in order of class. A *run*
is the pairs of one class in one node.

    rows 1, 3 (class 0), 4 and 33 (class 1)  ->  (0, 0b01010) | (0, 0b10000) (1, 0b00010)

Each run, or for regression each output of a node, has a *total*: see `rules.scores`.
"""

from typing import NamedTuple

from gpuforest_kernels.cuda.integers import add32, u32, u64
from gpuforest_kernels.cuda.jit import device_function
from gpuforest_kernels.rules import scores
from gpuforest_kernels.rules.primitives import float64_of_bits, i64
from gpuforest_kernels.tables import SQUARED_ERROR, Array

# The columns of `Measured.stats`. Floats are kept as their bits.
(
    N_SAMPLES,  # the first five are the node's `scores.Limits`
    WEIGHT,
    MIN_SAMPLES,
    MIN_WEIGHT,
    L2,
    FULL_WEIGHT,  # before it is shifted
    UNIT,  # regression: the `scores.Scale`, and whether the targets differ
    SHIFT,
    MIXED,
    TERMS,  # of the classes; with one output, its total
    FIRST_TOTAL,
    N_TOTALS,
    KEY,  # for random numbers
    OFFSET,  # see `random.feature_walk`
    STRIDE,
    FIRST_PART,  # see `scheduling`
    N_PARTS,
    FIRST_HISTOGRAM,
    N_SLICED,
    NEXT_CANDIDATE,  # of a node that goes on past `max_features`. After them all, if it has a split
) = range(20)
N_STATS = 20


class Case(NamedTuple):
    """What kernels are specialised by."""

    criterion: int
    weighted: bool
    several_outputs: bool
    random_thresholds: bool = False
    categorical: bool = False  # whether any feature is
    rare: bool = False  # whether any feature that has a value has no bitmap
    gathered: bool = False  # whether pairs are of visits, and not of rows: see `gathering`


class Samples(NamedTuple):
    """What each row counts for in each tree."""

    bootstrap_counts: Array  # int32 (trees, rows)
    weights: Array  # as `Task.weights`
    weighting: Array  # as `Batch.weighting`
    scaled: Array  # int64 (trees * outputs, rows): see `scores.scaled_target`; empty for classes
    n_outputs: int


class Frontier(NamedTuple):
    """The nodes of one depth, and their pairs in order of node."""

    tree: Array  # int32 (nodes)
    key: Array  # int64 (nodes)
    start: Array  # int32 (nodes + 1): each node's first pair
    pairs: Array  # uint64 (pairs): word * 2^32 + mask
    node: Array  # int32 (pairs)
    label: Array  # int32 (pairs); 0 for regression


class Measured(NamedTuple):
    """What is known of a frontier's nodes before they are searched."""

    stats: Array  # int64 (nodes, N_FACTS)
    runs_through: Array  # int32 (pairs): a pair's run, plus 1. Empty for regression
    run_start: Array  # int32 (runs + 1): each run's first pair
    totals: Array  # int64 (1, totals); for regression (2, totals), with the sums of squares


class Node(NamedTuple):
    """One node, as a thread or a warp sees it."""

    stats: Array  # its row of `Measured.stats`
    first_pair: int
    stop_pair: int
    first_total: int
    pairs: Array  # these four are the whole frontier's
    runs_through: Array
    run_start: Array
    totals: Array
    bootstrap_counts: Array  # its tree's, by row
    weights: Array
    weight_shift: int
    scaled: Array  # the whole batch's
    first_output: int  # its tree's first row of that


@device_function
def is_regression(case: Case) -> bool:
    return case.criterion == SQUARED_ERROR


@device_function
def node_at(case: Case, samples: Samples, front: Frontier, measured: Measured, number: int) -> Node:
    tree, stats = u32(front.tree[u32(number)]), measured.stats[u32(number)]
    shifts = case.weighted and not is_regression(case)
    return Node(
        stats,
        u32(front.start[u32(number)]),
        u32(front.start[u32(number + 1)]),
        u32(stats[FIRST_TOTAL]),
        front.pairs,
        measured.runs_through,
        measured.run_start,
        measured.totals,
        samples.bootstrap_counts[tree],
        samples.weights[u32(samples.weighting[tree] if case.weighted else 0)],
        u32(scores.weight_shift(stats[FULL_WEIGHT]) if shifts else 0),
        samples.scaled,
        u32(tree * samples.n_outputs),
    )


@device_function
def word_and_mask(pairs: Array, pair: int) -> tuple[int, int]:
    both = pairs[u32(pair)]
    return u32(both >> u64(32)), u32(both)


@device_function
def row_of(word: int, bit: int) -> int:
    return u32(u32(word << 5) | bit)


@device_function
def count_and_weight(case: Case, node: Node, row: int) -> tuple[int, int]:
    """How often a row was drawn, and its weight as the node's search counts it."""
    count = i64(u32(node.bootstrap_counts[u32(row)]))
    if not case.weighted:
        return count, count
    weight = count * node.weights[u32(row)]
    if is_regression(case):
        return count, weight
    return count, scores.shifted_weight(weight, i64(node.weight_shift))


@device_function
def total_of(node: Node, which: int) -> int:
    """The total of one of the node's classes or outputs, counted from its first."""
    return node.totals[0, add32(node.first_total, which)]


@device_function
def pairs_of(case: Case, node: Node, which: int) -> tuple[int, int]:
    """The range of the pairs that make up `total_of`."""
    if is_regression(case):
        return node.first_pair, node.stop_pair
    run = add32(node.first_total, which)
    return u32(node.run_start[run]), u32(node.run_start[u64(run) + u64(1)])


@device_function
def limits_of(stats: Array) -> scores.Limits:
    l2 = float64_of_bits(stats[L2])
    return scores.Limits(stats[N_SAMPLES], stats[WEIGHT], stats[MIN_SAMPLES], stats[MIN_WEIGHT], l2)


@device_function
def scale_of(stats: Array) -> scores.Scale:
    return scores.Scale(float64_of_bits(stats[UNIT]), stats[SHIFT])
