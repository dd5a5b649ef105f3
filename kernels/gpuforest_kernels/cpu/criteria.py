"""How each criterion of classification goes through a candidate's splits.

Most classes occupy few bins of a candidate, so each is taken alone. `add_class` notes what its
part of each bin changes, on moving to the right side: that side's samples, and either side's terms.
With `clear`, it leaves the class's histogram zero. `scan` then adds up those three histograms of
*changes*, and leaves them zero.

For Gini a term is the square of a class's weight. Take a class of weight 6, whose default bin 0
holds 3 of it:

    bin                   0     1     2
    its weight            3     2     1
    right, from here up   .     3     1
    change on the right   .     8     1       3^2 - 1^2, and 1^2 - 0
    change on the left    .   -16   -11       3^2 - 5^2, and 5^2 - 6^2
"""

from typing import NamedTuple

from gpuforest_kernels.cpu.histograms import WIDTH, take_highest
from gpuforest_kernels.cpu.jit import LOW_HALF, inlined, u, with_methods
from gpuforest_kernels.cpu.lanes import (
    LANES,
    Lanes,
    first_lane,
    lane_bits,
    lane_numbers,
    load,
    splat,
    store,
    suffix_sums,
)
from gpuforest_kernels.cpu.short_lists import MAX_LENGTH, ShortLists, sums_from
from gpuforest_kernels.cpu.splits import Node, Split, better, improved, order_of
from gpuforest_kernels.rules import scores
from gpuforest_kernels.rules.primitives import as_float64, bit_length
from gpuforest_kernels.tables import ENTROPY, GINI, MISSING, Array

_SAMPLES, _LEFT, _RIGHT = 0, WIDTH, 2 * WIDTH


@with_methods
class Gini(NamedTuple):
    """Its terms are squares, which vectors can work out."""

    name: int = GINI

    def number(self) -> int:
        return GINI

    def term(self, weight: int) -> int:
        return scores.class_term(GINI, weight)

    def max_short_list(self, node: Node) -> int:
        return min(24 + 2 * len(node.summary.classes), MAX_LENGTH)

    def scan_short_lists(
        self, labels: Array, sample: Array, node: Node, lists: ShortLists, size: int, best: Split
    ) -> Split:
        """First each value's changes, from the values of its class, and then their sums."""
        terms = lists.terms
        samples, left, right, by_class = terms[0], terms[1], terms[2], terms[3]
        for i in range(size):
            row, key = u(lists.row[u(i)]), lists.key[u(i)]
            label = labels[row]
            # By candidate, class and bin, and then by any order in which the values differ.
            within_class = (key & MISSING) << 6 | i & MAX_LENGTH - 1
            by_class[u(i)] = (key >> 8 << 15 | label) << 14 | within_class
            samples[u(i)], left[u(i)] = sample[row], node.summary.total[u(label)]
        for at in range(0, size, LANES):
            joined = sums_from(lists, size, at, by_class, 2**14 - 1, (samples, samples, samples))[0]
            changes = _changes_of_squares(load(samples, at), joined, load(left, at))
            store(left, at, changes[0])
            store(right, at, changes[1])
        for at in range(0, size, LANES):
            sums = sums_from(lists, size, at, lists.key, MISSING, (samples, left, right))
            best = _improved(node, load(lists.key, at), sums, best)
        return best

    def add_class(
        self, table: Array, occupied: int, total: int, clear: bool, changes: Array
    ) -> None:
        higher = splat(0)
        while occupied:
            first, occupied = take_highest(occupied)
            own = load(table, first)
            if clear:
                store(table, first, 0)
            joined = suffix_sums(own)
            left, right = _changes_of_squares(own, joined + higher, splat(total))
            higher += first_lane(joined)
            store(changes, _SAMPLES + first, load(changes, _SAMPLES + first) + own)
            store(changes, _LEFT + first, load(changes, _LEFT + first) + left)
            store(changes, _RIGHT + first, load(changes, _RIGHT + first) + right)

    def scan(self, changes: Array, occupied: int, node: Node, key: int, best: Split) -> Split:
        higher_samples = higher_left = higher_right = splat(0)
        while occupied:
            first, occupied = take_highest(occupied)
            samples, higher_samples = _take_sums(changes, _SAMPLES + first, higher_samples)
            left, higher_left = _take_sums(changes, _LEFT + first, higher_left)
            right, higher_right = _take_sums(changes, _RIGHT + first, higher_right)
            best = _improved(node, key + first + lane_numbers(), (samples, left, right), best)
        return best


@inlined
def _changes_of_squares(samples: Lanes, joined: Lanes, total: Lanes) -> tuple[Lanes, Lanes]:
    """Left and right, if these samples of a class move right, which then has the `joined` ones."""
    weight, after = samples & LOW_HALF, joined & LOW_HALF
    right = weight * (2 * after - weight & LOW_HALF)
    return right - 2 * (weight * (total & LOW_HALF)), right


@inlined
def _take_sums(changes: Array, at: int, higher: Lanes) -> tuple[Lanes, Lanes]:
    """The sums from each bin up, and the next vector's `higher`."""
    sums = suffix_sums(load(changes, at))
    store(changes, at, 0)
    return sums + higher, higher + first_lane(sums)


@inlined
def _improved(node: Node, keys: Lanes, sums: tuple[Lanes, ...], best: Split) -> Split:
    samples, left, right = sums[0], as_float64(node.summary.terms + sums[1]), as_float64(sums[2])
    return improved(best, node.limits, keys, left, right, samples >> 32, samples & LOW_HALF)


@with_methods
class Entropy(NamedTuple):
    """Its terms are dear, so they are worked out only where a class has weight in a bin."""

    name: int = ENTROPY

    def number(self) -> int:
        return ENTROPY

    def term(self, weight: int) -> int:
        return scores.class_term(ENTROPY, weight)

    def max_short_list(self, node: Node) -> int:
        return 0

    def scan_short_lists(
        self, labels: Array, sample: Array, node: Node, lists: ShortLists, size: int, best: Split
    ) -> Split:
        return best

    def add_class(
        self, table: Array, occupied: int, total: int, clear: bool, changes: Array
    ) -> None:
        weight, left, right = 0, self.term(total), 0
        while occupied:
            first, occupied = take_highest(occupied)
            filled = lane_bits(load(table, first) != 0)
            while filled:
                lane = bit_length(filled) - 1
                number, filled = u(first + lane), filled ^ 1 << lane
                weight += table[number] & LOW_HALF
                new_left, new_right = self.term(total - weight), self.term(weight)
                changes[u(_SAMPLES) + number] += table[number]
                changes[u(_LEFT) + number] += new_left - left
                changes[u(_RIGHT) + number] += new_right - right
                left, right = new_left, new_right
            if clear:
                store(table, first, 0)

    def scan(self, changes: Array, occupied: int, node: Node, key: int, best: Split) -> Split:
        limits, samples, left, right = node.limits, 0, node.summary.terms, 0
        while occupied:
            first, occupied = take_highest(occupied)
            filled = lane_bits(load(changes, _SAMPLES + first) != 0)
            while filled:
                lane = bit_length(filled) - 1
                number, filled = first + lane, filled ^ 1 << lane
                samples += changes[u(_SAMPLES + number)]
                left, right = left + changes[u(_LEFT + number)], right + changes[u(_RIGHT + number)]
                weight = samples & LOW_HALF
                if number and scores.allowed(limits, samples >> 32, weight):
                    score = scores.class_score(ENTROPY, left, limits.weight - weight, right, weight)
                    best = better(best, Split(score, order_of(key + number, limits, weight)))
            for row in _SAMPLES, _LEFT, _RIGHT:
                store(changes, row + first, 0)
        return best
