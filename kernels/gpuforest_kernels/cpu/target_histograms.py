"""Histograms for regression. A bin has a *pair*: its weight, and its sum of the first target.

Most splits are never scored. Count the penalty l2 into each side's weight, and let the node have
the weight w and the `mean` target / w. Then a split's score is w * (mean² + excess² / product),
where the *excess* is the right side's target less mean * its weight, and the *product* is that of
the sides' weights. Within a vector of bins, the product is least at one end. The excess cannot
stray from midway between its ends by more than half of the bins' magnitudes and of mean * their
weight. If even that cannot rival the best split so far, the vector is passed over.
"""

from typing import NamedTuple

from gpuforest_kernels.cpu.histograms import WIDTH, take_highest, vector_of
from gpuforest_kernels.cpu.jit import inlined, lowest_bit, u
from gpuforest_kernels.cpu.lanes import (
    LANES,
    add_pair,
    first_lane,
    lane_numbers,
    lane_sum,
    load,
    load_pairs,
    pair_sum,
    splat,
    store,
    suffix_sums,
)
from gpuforest_kernels.cpu.splits import SLACK, Node, Split, improved, split_key
from gpuforest_kernels.rules import scores
from gpuforest_kernels.rules.primitives import div, maximum, minimum
from gpuforest_kernels.tables import MISSING, Array

_ROUNDING = 2.0**14  # more than an excess can be off by, since sums are under 2^62


class Extra(NamedTuple):
    """Rows first to stop of a table of histograms. Row 0 counts samples, and row i is output i."""

    table: Array
    running: Array  # int64: scratch space for each row
    first: int
    stop: int


@inlined
def fill_default_pair(pairs: Array, occupied: int, default: int, weight: int, target: int) -> None:
    """Give the default bin what the others lack of these totals."""
    weights = targets = splat(0)
    while occupied:
        own = load_pairs(pairs, 2 * LANES * lowest_bit(occupied))
        weights, targets, occupied = weights + own[0], targets + own[1], occupied & occupied - 1
    add_pair(pairs, 2 * default, weight - lane_sum(weights), target - lane_sum(targets))


@inlined
def clear_pairs(pairs: Array, occupied: int) -> None:
    while occupied:
        store(pairs, 2 * LANES * lowest_bit(occupied), 0)
        store(pairs, 2 * LANES * lowest_bit(occupied) + LANES, 0)
        occupied &= occupied - 1


@inlined
def scan(
    pairs: Array, extra: Extra, occupied: int, node: Node, candidate: int, best: Split
) -> Split:
    """The better of `best` and a candidate's splits. Without row 0, any side has enough samples."""
    table, running, total, limits = extra.table, extra.running, node.summary.total, node.limits
    first_total = total[0]
    mean = div(first_total, limits.weight + 2 * limits.l2)
    has_missing = occupied & vector_of(MISSING) != 0 and pairs[2 * MISSING] != 0
    for missing_left in range(1 + has_missing):
        right_weight = -pairs[2 * MISSING] if missing_left else 0
        right_target = -pairs[2 * MISSING + 1] if missing_left else 0
        for row in range(extra.first, extra.stop):
            running[u(row)] = -table[u(row * WIDTH + MISSING)] if missing_left else 0
        key, vectors = split_key(candidate, missing_left), occupied
        after = _balance(limits, mean, right_weight, right_target)
        needed = _needed(limits, mean, best) if extra.stop == 1 else 0.0
        while vectors:
            first, vectors = take_highest(vectors)
            higher_weight, higher_target, before = right_weight, right_target, after
            own_weight, own_target, magnitude = _sums_of_vector(pairs, first)
            right_weight, right_target = right_weight + own_weight, right_target + own_target
            after = _balance(limits, mean, right_weight, right_target)
            reach = abs(before[0] + after[0]) + magnitude + abs(mean) * own_weight + _ROUNDING
            if reach * reach < needed * minimum(before[1], after[1]):
                if extra.first == 0:
                    running[0] += lane_sum(load(table, first))
                continue

            weight, target = load_pairs(pairs, 2 * first)
            weight, target = (
                suffix_sums(weight) + higher_weight,
                suffix_sums(target) + higher_target,
            )
            left, right = scores.target_term(first_total - target), scores.target_term(target)
            n_samples = splat(limits.min_samples)
            for row in range(extra.first, extra.stop):
                sums = suffix_sums(load(table, row * WIDTH + first)) + running[u(row)]
                running[u(row)] = first_lane(sums)
                if row:
                    left += scores.target_term(total[u(row)] - sums)
                    right += scores.target_term(sums)
                else:
                    n_samples = sums
            best = improved(
                best, limits, key + first + lane_numbers(), left, right, n_samples, weight
            )
    return best


@inlined
def _sums_of_vector(pairs: Array, first: int) -> tuple[int, int, int]:
    """Of eight bins: the weight, the target, and the sum of the targets' magnitudes."""
    low, high = load(pairs, 2 * first), load(pairs, 2 * first + LANES)
    weight, target = pair_sum(low + high)
    positive = pair_sum(maximum(low, 0) + maximum(high, 0))[1]
    return weight, target, positive + (positive - target)


@inlined
def _balance(limits: scores.Limits, mean: float, weight: int, target: int) -> tuple[float, float]:
    """The excess and the product of a split that has these sums on its right."""
    right = weight + limits.l2
    return target - mean * right, right * (limits.weight - weight + limits.l2)


@inlined
def _needed(limits: scores.Limits, mean: float, best: Split) -> float:
    """The (2 * excess)² / product that a split needs to rival the best."""
    return 4 * max(best.score * SLACK / (limits.weight + 2 * limits.l2) - mean * mean, 0.0)
