"""The statistics of a classification tree. `targets.Targets` has the same methods."""

from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.cpu import histograms
from gpuforest_kernels.cpu.bitmaps import bin_of_item
from gpuforest_kernels.cpu.histograms import WIDTH
from gpuforest_kernels.cpu.jit import LOW_HALF, inlined, u, with_methods
from gpuforest_kernels.cpu.lanes import LANES, take_flags, zeros
from gpuforest_kernels.cpu.short_lists import ShortLists
from gpuforest_kernels.cpu.splits import Measured, Node, Parameters, Split, split_key
from gpuforest_kernels.rules import scores
from gpuforest_kernels.rules.primitives import div, i64
from gpuforest_kernels.tables import MISSING, Array


class ClassTotals(NamedTuple):
    classes: Array  # int32: those that the node holds
    total: Array  # int64 (all classes): the sum of its rows' `sample`
    terms: int


@with_methods
class Classes(NamedTuple):
    """A *sample* is a row's bootstrap count * 2^32 + its weight, as shifted for its node."""

    criterion: Any  # `Gini` or `Entropy`
    labels: Array  # int32 (rows)
    weights: Array  # int64 (rows), or empty for plain counts
    columns: Array  # as in `Task`
    counts: Array  # int32 (rows): bootstrap counts
    sample: Array  # int64 (rows)

    classes: Array  # int32 (2, classes + 1): those of two siblings
    total: Array  # int64 (2, classes), zero but for those siblings
    met: Array  # int64: of the classes that a candidate has, class * 2^32 + its occupied vectors
    # These are zero between uses.
    table: Array  # int64: a histogram of samples for each class
    flags: Array  # bool: whether each vector of those is occupied
    changes: Array  # int64: see `criteria`

    def start(self, rows: Array, params: Parameters) -> int:
        """Prepare for a tree on these rows. Returns its weight."""
        weight = 0
        for row in rows:
            self.sample[row] = i64(self.counts[row]) << 32 | self.counts[row]
            weight += self.counts[row] * (self.weights[row] if len(self.weights) else 1)
        return weight

    def measure(
        self, rows: Array, first: int, sibling: int, params: Parameters, least: float
    ) -> Measured:
        """Sum the rows of the node at position `first`. `least` is a leaf's smallest weight."""
        weight = _shift_weights(self, rows) if len(self.weights) else 0
        classes, total, n_classes = self.classes[sibling], self.total[sibling], 0
        i = 0
        while i < len(rows):  # a run of rows of one class is summed in a register
            label, run = self.labels[rows[u(i)]], 0
            while i < len(rows) and self.labels[rows[u(i)]] == label:
                run, i = run + self.sample[rows[u(i)]], i + 1
            before, classes[u(n_classes)] = total[u(label)], label
            total[u(label)], n_classes = before + run, n_classes + (before == 0)
        whole, terms = 0, 0
        for label in classes[:n_classes]:
            whole += total[u(label)]
            terms += self.criterion.term(total[u(label)] & LOW_HALF)
        shifted = whole & LOW_HALF
        weight = weight or shifted
        limits = scores.node_limits(whole >> 32, weight, shifted, params.min_leaf, least, 0.0)
        summary = ClassTotals(classes[:n_classes], total, terms)
        return Measured(weight, limits, n_classes > 1, 0.0, summary)

    def divide(self, node: Node, n_left: int) -> None:
        """Learn of a node's children after its partition, which classes have no need to."""

    def forget(self, node: Node) -> None:
        """Clear a finished node's totals, for the next one."""
        for label in node.summary.classes:
            node.summary.total[u(label)] = 0

    def decrease(self, node: Node, score: float) -> float:
        terms = node.summary.terms
        return scores.class_decrease(self.criterion.number(), score, terms, node.limits.weight)

    def leaf_values(self, node: Node, column: Array, value: Array) -> int:
        """Write what a leaf predicts. Returns the number of values."""
        classes = node.summary.classes
        for i in range(1, len(classes)):  # an insertion sort: they are mostly in order
            while i and classes[i - 1] > classes[i]:
                classes[i - 1], classes[i], i = classes[i], classes[i - 1], i - 1
        for i, label in enumerate(classes):
            column[i] = self.columns[label]
            value[i] = div(node.summary.total[label] & LOW_HALF, node.limits.weight)
        return len(classes)

    def pivot(self, node: Node) -> tuple[int, int]:
        """The node's first largest class, and its weight."""
        pivot, most = 0, 0
        for label in node.summary.classes:
            weight = node.summary.total[label] & LOW_HALF
            if weight > most or (weight == most and label < pivot):
                pivot, most = label, weight
        return pivot, most

    def share_of(self, node: Node, row: int, pivot: int) -> tuple[int, int]:
        """A row's weight, and its part of the pivot's total."""
        weight = self.sample[row] & LOW_HALF
        return weight, weight * (self.labels[row] == pivot)

    def max_short_list(self, node: Node) -> int:
        return self.criterion.max_short_list(node)

    def search_short_lists(self, node: Node, lists: ShortLists, size: int, best: Split) -> Split:
        return self.criterion.scan_short_lists(self.labels, self.sample, node, lists, size, best)

    def search_histogram(
        self, node: Node, candidate: int, items: Array, default: int, best: Split
    ) -> Split:
        """The better of `best` and a candidate's splits. Rows without an item are in `default`."""
        table, flags = self.table, self.flags
        for i in range(len(items)):
            row, number = u(items[u(i)] & LOW_HALF), bin_of_item(items[u(i)])
            at = u(self.labels[row] * WIDTH + number)
            table[at] += self.sample[row]
            flags[at >> u(3)] = True

        met, n_met, occupied = self.met, 0, 0
        for label in node.summary.classes:
            own = take_flags(flags, label * (WIDTH // LANES))
            if default:
                histograms.fill_default(table, label, own, default, node.summary.total[u(label)])
                own |= histograms.vector_of(default)
            met[u(n_met)], n_met, occupied = label << 32 | own, n_met + (own != 0), occupied | own
        n_missing = 0
        for entry in met[: n_met if occupied & histograms.vector_of(MISSING) else 0]:
            n_missing |= table[u((entry >> 32) * WIDTH + MISSING)]

        for missing_left in range(2 if n_missing else 1):
            clear = missing_left or not n_missing
            for entry in met[:n_met]:
                label, own = entry >> 32, entry & LOW_HALF
                if missing_left:
                    table[u(label * WIDTH + MISSING)] = 0
                total = node.summary.total[u(label)] & LOW_HALF
                self.criterion.add_class(table[label * WIDTH :], own, total, clear, self.changes)
            key = split_key(candidate, missing_left)
            best = self.criterion.scan(self.changes, occupied, node, key, best)
        return best

    def values_per_row(self) -> int:
        """The most that a tree's leaves can have."""
        return 1


@inlined
def _shift_weights(statistics: Classes, rows: Array) -> int:
    """Set the samples of a node's rows. Returns their weight before the shift."""
    counts, weights, total = statistics.counts, statistics.weights, 0
    for row in rows:
        total += counts[row] * weights[row]
    shift = scores.weight_shift(total)
    for row in rows:
        weight = scores.shifted_weight(counts[row] * weights[row], shift)
        statistics.sample[row] = i64(counts[row]) << 32 | weight
    return total


def of_tree(n_rows: int, n_classes: int) -> dict[str, Array]:
    """The fields of `Classes` that a tree fills in for its rows."""
    return {"sample": np.empty(n_rows, "i8")}


def scratch(n_classes: int) -> dict[str, Array]:
    """The fields of `Classes` that each thread has for itself."""
    return {
        "classes": np.empty((2, n_classes + 1), "i4"),
        "total": np.zeros((2, n_classes), "i8"),
        "met": np.empty(n_classes + 1, "i8"),
        "table": zeros(n_classes * WIDTH),
        "flags": np.zeros(n_classes * WIDTH // LANES, bool),
        "changes": zeros(3 * WIDTH),
    }
