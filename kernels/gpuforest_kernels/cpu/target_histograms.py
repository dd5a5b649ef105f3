"""Histograms for regression. A bin has a *pair*: its weight, and its sum of the first target."""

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
    splat,
    store,
    suffix_sums,
)
from gpuforest_kernels.cpu.splits import Node, Split, improved, split_key
from gpuforest_kernels.rules import scores
from gpuforest_kernels.tables import MISSING, Array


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
    table, running, total = extra.table, extra.running, node.summary.total
    first_total = total[0]
    has_missing = occupied & vector_of(MISSING) != 0 and pairs[2 * MISSING] != 0
    for missing_left in range(1 + has_missing):
        higher_weight = splat(-pairs[2 * MISSING] if missing_left else 0)
        higher_target = splat(-pairs[2 * MISSING + 1] if missing_left else 0)
        for row in range(extra.first, extra.stop):
            running[u(row)] = -table[u(row * WIDTH + MISSING)] if missing_left else 0
        key, vectors = split_key(candidate, missing_left), occupied
        while vectors:
            first, vectors = take_highest(vectors)
            own_weight, own_target = load_pairs(pairs, 2 * first)
            own_weight, own_target = suffix_sums(own_weight), suffix_sums(own_target)
            weight, target = own_weight + higher_weight, own_target + higher_target
            higher_weight += first_lane(own_weight)
            higher_target += first_lane(own_target)
            left, right = scores.target_term(first_total - target), scores.target_term(target)
            n_samples = splat(node.limits.min_samples)
            for row in range(extra.first, extra.stop):
                sums = suffix_sums(load(table, row * WIDTH + first)) + running[u(row)]
                running[u(row)] = first_lane(sums)
                if row:
                    left += scores.target_term(total[u(row)] - sums)
                    right += scores.target_term(sums)
                else:
                    n_samples = sums
            keys = key + first + lane_numbers()
            best = improved(best, node.limits, keys, left, right, n_samples, weight)
    return best
