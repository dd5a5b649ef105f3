"""Nodes, and the choice among their splits."""

from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.cpu.jit import inlined
from gpuforest_kernels.cpu.lanes import Lanes, lane_bits, lane_max, lane_min
from gpuforest_kernels.rules import scores
from gpuforest_kernels.rules.primitives import Int, as_float64, select
from gpuforest_kernels.tables import MISSING, Array

SLACK = 1 - 1e-12  # more than rounding can explain


class Parameters(NamedTuple):
    """One tree's row of the `Batch`, the numbers of the `Task`, and two arrays of its own."""

    seed: int
    barred_feature: int
    primes: Array
    n_usable: int
    max_features: int
    random_thresholds: bool
    max_depth: int
    min_leaf: int
    min_split: int
    min_weight: float
    min_fraction: float
    min_decrease: float
    l2: float
    weight_unit: float
    features: Array  # int32: those at the places of the tree's order, or -1 before they are met
    interrupt: Array  # int64 (1): set to stop growing


class Part(NamedTuple):
    """What one call of the kernel does of a tree. By default that is all of it.

    With several shares, a call only searches one of them. A further call, whose `share` is
    `n_shares`, then makes the best splits that they found.
    """

    from_root: bool = True  # or from the pair on the stack
    max_pairs: int = 2**62  # of siblings, before it returns
    share: int = 0
    n_shares: int = 1


class Measured(NamedTuple):
    """What the statistics of a criterion find out about a node."""

    weight: int
    limits: scores.Limits
    mixed: bool  # whether its classes or targets differ
    impurity: float  # regression only
    summary: Any  # for those statistics alone


class Node(NamedTuple):
    number: int  # among the `Unpacked` nodes
    key: int
    first: int  # of its rows, among the tree's
    rows: Array  # uint32, ascending
    weight: int
    limits: scores.Limits
    impurity: float
    may_split: bool
    summary: Any


class Split(NamedTuple):
    """Of equal scores the lowest `order` wins, so splits can be tried in any sequence.

    From its top bits down, that holds the candidate's number, whether missing values are sent
    left, 255 less the lowest bin on the right, and whether the left side is the heavier.
    """

    score: float
    order: int


@inlined
def no_split() -> Split:
    return Split(-np.inf, -1)


@inlined
def split_key(candidate: int, missing_left: int) -> int:
    """Add a bin to this, to name the split that has that bin and those above it on the right."""
    return candidate << 9 | missing_left << 8


@inlined
def order_of(key: Int, limits: scores.Limits, right_weight: Int) -> Int:
    return (key ^ MISSING) << 1 | (limits.weight - right_weight > right_weight)


@inlined
def candidate_of(split: Split) -> int:
    return split.order >> 10


@inlined
def sides_of(split: Split) -> tuple[int, bool, bool]:
    """The lowest bin on the right, whether missing values go left, and whether that is heavier."""
    return ~split.order >> 1 & MISSING, split.order >> 9 & 1 != 0, split.order & 1 != 0


@inlined
def better(a: Split, b: Split) -> Split:
    return b if b.score > a.score or (b.score == a.score and b.order < a.order) else a


@inlined
def improved(
    best: Split,
    limits: scores.Limits,
    key: Lanes,
    left_terms: Lanes,
    right_terms: Lanes,
    n_samples: Lanes,
    weight: Lanes,
) -> Split:
    """The best of a split and eight others, for Gini or squared error.

    `n_samples` and `weight` are those of the right side. Few splits get as far as a division.
    """
    left_weight = as_float64(limits.weight - weight) + limits.l2
    right_weight = as_float64(weight) + limits.l2
    # The score is a quotient, so it can be compared with the best so far by multiplying out.
    numerator = left_terms * right_weight + right_terms * left_weight
    product = left_weight * right_weight
    promising = (numerator >= best.score * SLACK * product) & (product > 0.0)
    if not lane_bits(promising):
        return best
    promising &= scores.allowed(limits, n_samples, weight)
    if not lane_bits(promising):
        return best
    score = scores.sum_of_ratios(left_terms, left_weight, right_terms, right_weight)
    score = select(promising & (key & MISSING != 0), score, -np.inf)  # bin 0 is never on the right
    top = lane_max(score)
    order = lane_min(select(score == top, order_of(key, limits, weight), 2**62))
    return better(best, Split(top, order))
