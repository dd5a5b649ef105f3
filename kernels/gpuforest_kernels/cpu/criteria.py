"""How each criterion of classification goes through a candidate's splits.

`scan` reads the histograms of some classes, whose `RUNNING` cells hold what the right side starts
with. With `clear`, it leaves them zero.
"""

from typing import NamedTuple

from gpuforest_kernels.cpu import histograms
from gpuforest_kernels.cpu.histograms import RUNNING, WIDTH, take_highest
from gpuforest_kernels.cpu.jit import LOW_HALF, u, with_methods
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
from gpuforest_kernels.cpu.short_lists import LONGEST, ShortLists, sums_from
from gpuforest_kernels.cpu.splits import Node, Split, better, improved, order_of
from gpuforest_kernels.rules import scores
from gpuforest_kernels.rules.primitives import as_float64, bit_length
from gpuforest_kernels.tables import ENTROPY, GINI, MISSING, Array


@with_methods
class Gini(NamedTuple):
    """With weights r on the right, of a node's t, the left's terms are sum(t^2 - 2tr + r^2)."""

    name: int = GINI

    def number(self) -> int:
        return GINI

    def term(self, weight: int) -> int:
        return scores.class_term(GINI, weight)

    def longest_short_list(self, node: Node) -> int:
        return min(24 + 4 * len(node.summary.classes), LONGEST)

    def scan_short_lists(
        self, labels: Array, sample: Array, node: Node, lists: ShortLists, size: int, best: Split
    ) -> Split:
        """A value that joins a weight r of its class adds w * (2r + w) to the sum of squares."""
        terms = lists.terms
        samples, squares, products, by_class = terms[0], terms[1], terms[2], terms[3]
        for i in range(size):
            row, key = u(lists.row[u(i)]), lists.key[u(i)]
            label, own = labels[row], sample[row]
            # By candidate, class and bin, and then by any order in which the values differ.
            by_class[u(i)] = (key >> 8 << 15 | label) << 14 | (key & MISSING) << 6 | i & LONGEST - 1
            samples[u(i)] = own
            products[u(i)] = (own & LOW_HALF) * (node.summary.total[u(label)] & LOW_HALF)
        for at in range(0, size, LANES):
            joined = (
                sums_from(lists, size, at, by_class, 2**14 - 1, (samples, samples, samples))[0]
                & LOW_HALF
            )
            weight = load(samples, at) & LOW_HALF
            store(squares, at, weight * (2 * joined - weight))
        for at in range(0, size, LANES):
            sums = sums_from(lists, size, at, lists.key, MISSING, (samples, squares, products))
            best = self.improved(node, load(lists.key, at), sums, best)
        return best

    def scan(
        self,
        cells: Array,
        classes: Array,
        occupied: int,
        node: Node,
        key: int,
        clear: bool,
        best: Split,
    ) -> Split:
        while occupied:
            first, occupied = take_highest(occupied)
            samples = squares = products = splat(0)
            for label in classes:
                at = label * WIDTH
                right = suffix_sums(load(cells, at + first)) + cells[u(at + RUNNING)]
                cells[u(at + RUNNING)], weight = first_lane(right), right & LOW_HALF
                if clear:
                    store(cells, at + first, 0)
                samples += right
                squares += weight * weight
                products += weight * (splat(node.summary.total[u(label)]) & LOW_HALF)
            keys = key + first + lane_numbers()
            best = self.improved(node, keys, (samples, squares, products), best)
        return best

    def improved(self, node: Node, keys: Lanes, sums: tuple[Lanes, ...], best: Split) -> Split:
        samples, squares, products = sums
        left, right = as_float64(node.summary.terms - 2 * products + squares), as_float64(squares)
        return improved(best, node.limits, keys, left, right, samples >> 32, samples & LOW_HALF)


@with_methods
class Entropy(NamedTuple):
    """Its terms are dear, so they are worked out only where a class has weight in a bin."""

    name: int = ENTROPY

    def number(self) -> int:
        return ENTROPY

    def term(self, weight: int) -> int:
        return scores.class_term(ENTROPY, weight)

    def longest_short_list(self, node: Node) -> int:
        return 0

    def scan_short_lists(
        self, labels: Array, sample: Array, node: Node, lists: ShortLists, size: int, best: Split
    ) -> Split:
        return best

    def scan(
        self,
        cells: Array,
        classes: Array,
        occupied: int,
        node: Node,
        key: int,
        clear: bool,
        best: Split,
    ) -> Split:
        limits, left_terms, right_terms, samples, vectors = node.limits, 0, 0, 0, occupied
        left_terms += node.summary.terms
        while vectors:
            first, vectors = take_highest(vectors)
            any_class = splat(0)
            for label in classes:
                any_class |= load(cells, label * WIDTH + first)
            filled = lane_bits(any_class != 0)
            while filled:
                lane = bit_length(filled) - 1
                number, filled = first + lane, filled ^ 1 << lane
                for label in classes:
                    before = cells[u(label * WIDTH + RUNNING)]
                    after = before + cells[u(label * WIDTH + number)]
                    cells[u(label * WIDTH + RUNNING)] = after
                    if after > max(before, 0):  # else it is empty, or missing and stays left
                        total = node.summary.total[u(label)] & LOW_HALF
                        old, new = before & LOW_HALF, after & LOW_HALF
                        right_terms += self.term(new) - self.term(old)
                        left_terms += self.term(total - new) - self.term(total - old)
                        samples += after - before
                weight = samples & LOW_HALF
                if number and scores.allowed(limits, samples >> 32, weight):
                    rest = limits.weight - weight
                    score = scores.class_score(ENTROPY, left_terms, rest, right_terms, weight)
                    best = better(best, Split(score, order_of(key + number, limits, weight)))
        for label in classes[: len(classes) * clear]:
            histograms.clear(cells, label, occupied)
        return best
