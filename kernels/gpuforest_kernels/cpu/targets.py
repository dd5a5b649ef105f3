"""The statistics of a regression tree. The methods are as those of `classes.Classes`."""

from typing import NamedTuple

import numpy as np

from gpuforest_kernels.cpu import histograms
from gpuforest_kernels.cpu.bitmaps import bin_of_item
from gpuforest_kernels.cpu.histograms import WIDTH
from gpuforest_kernels.cpu.jit import LOW_HALF, inlined, u, with_methods
from gpuforest_kernels.cpu.lanes import LANES, add_pair, load, zeros
from gpuforest_kernels.cpu.short_lists import ShortLists, sums_from
from gpuforest_kernels.cpu.splits import Measured, Node, Parameters, Split, improved
from gpuforest_kernels.cpu.target_histograms import Extra, clear_pairs, fill_default_pair, scan
from gpuforest_kernels.rules import scores
from gpuforest_kernels.rules.primitives import as_float64, i64, maximum, minimum
from gpuforest_kernels.tables import MISSING, N_BINS, Array

_MAX_SHORT_LIST = 40
_ROOT = np.dtype([("span", "f8"), ("weight", "i8"), ("unit", "f8"), ("shift", "i8")])


class TargetTotals(NamedTuple):
    sums: Array  # int64 (rows, 1 + outputs): each row's weight and scaled targets
    total: Array  # int64 (outputs)
    origin: Array  # float64 (outputs)
    scale: scores.Scale
    terms: float
    has_root_scale: bool
    must_count: bool  # whether the weights fail to tell if a side has enough samples


@with_methods
class Targets(NamedTuple):
    y: Array  # float64 (outputs, rows)
    weights: Array  # int64 (rows), or empty for plain counts
    columns: Array  # as in `Task`
    counts: Array  # int32 (rows): bootstrap counts
    # These two have each row at the root's scale, and then at that of a node which needs its own.
    sums: Array  # int64 (2, rows, 1 + outputs): its weight, and that times each scaled target
    squares: Array  # int64 (2, outputs, rows): its weight times the square of each scaled target
    # At the root's scale, the totals of the node that starts at each position of the tree's rows:
    # its weight, its samples, and then each output's sum of `sums` and each one's of `squares`.
    totals: Array  # int64 (rows, 2 + 2 * outputs)
    root: Array  # _ROOT (1)
    root_origin: Array  # float64 (outputs)

    own_totals: Array  # int64 (2, 2 + 2 * outputs): of two siblings, at their own scales
    origin: Array  # float64 (2, outputs): likewise
    pairs: Array  # int64 (bins * 2): a histogram of weight and first target, zero between uses
    table: Array  # int64: one of samples, and one of each further target, likewise
    running: Array  # int64 (outputs)

    def start(self, rows: Array, params: Parameters) -> int:
        sums, root, weight = self.sums[0], self.root[0], 0
        for row in rows:
            sums[row, 0] = self.counts[row] * (self.weights[row] if len(self.weights) else 1)
            weight += sums[row, 0]
        root.span, reach = _extent(self.y, rows, params.l2, self.root_origin)
        scale = scores.target_scale(reach, weight)
        root.weight, root.unit, root.shift = weight, scale.unit, scale.shift
        _scale_rows(self, rows, self.root_origin, scale, 0)
        _add_up(self, rows, 0, self.totals[0])
        return weight

    def measure(
        self, rows: Array, first: int, sibling: int, params: Parameters, least: float
    ) -> Measured:
        root, l2, totals, n_outputs = self.root[0], params.l2, self.totals[first], len(self.y)
        scale, origin = scores.Scale(root.unit, root.shift), self.root_origin
        weight, n_samples = totals[0], totals[1]
        # A wider span never needs a finer scale, so the first few rows mostly settle the matter.
        n_seen, is_own, span, reach = 0, True, 0.0, 0.0
        while is_own and n_seen < len(rows):
            n_seen = 16 * n_seen + 16
            span, reach = _extent(self.y, rows[:n_seen], l2, self.origin[sibling])
            is_own = scores.needs_own_scale(span, weight, root.span, root.weight, l2)
        if is_own:
            scale, origin = scores.target_scale(reach, weight), self.origin[sibling]
            _scale_rows(self, rows, origin, scale, 1)
            totals = self.own_totals[sibling]
            _add_up(self, rows, 1, totals)
        total, terms, squares = totals[2 : 2 + n_outputs], 0.0, 0.0
        for output in range(n_outputs):
            terms += scores.target_term(total[output])
            squares += as_float64(totals[2 + n_outputs + output])

        if not len(self.weights):  # each sample weighs 1
            least = max(least, params.min_leaf)
        limits = scores.node_limits(n_samples, weight, weight, params.min_leaf, least, l2)
        must_count = len(self.weights) > 0 and params.min_leaf > 1
        sums = self.sums[i64(is_own)]
        summary = TargetTotals(sums, total, origin, scale, terms, not is_own, must_count)
        impurity = scores.target_impurity(squares, terms, weight, scale, len(self.y))
        return Measured(weight, limits, span > 0, impurity, summary)

    def divide(self, node: Node, n_left: int) -> None:
        """Add up the smaller child's rows. The larger one's totals are the rest of its parent's."""
        left, right = self.totals[node.first], self.totals[node.first + n_left]
        is_left_smaller = 2 * n_left < len(node.rows)
        _add_up(self, node.rows[:n_left] if is_left_smaller else node.rows[n_left:], 0, right)
        for i in range(len(left)):
            smaller, larger = right[i], left[i] - right[i]
            left[i], right[i] = (smaller, larger) if is_left_smaller else (larger, smaller)

    def forget(self, node: Node) -> None:
        pass

    def decrease(self, node: Node, score: float) -> float:
        limits, summary = node.limits, node.summary
        return scores.target_decrease(
            score, summary.terms, limits.weight, limits.l2, summary.scale, len(self.y)
        )

    def leaf_values(self, node: Node, column: Array, value: Array) -> int:
        summary = node.summary
        for output in range(len(self.y)):
            total, origin = summary.total[output], summary.origin[output]
            column[output] = self.columns[output]
            value[output] = scores.mean_target(total, node.limits.weight, origin, summary.scale)
        return len(self.y)

    def pivot(self, node: Node) -> tuple[int, int]:
        total, pivot = node.summary.total, 0
        for output in range(len(total)):
            pivot = output if total[output] > total[pivot] else pivot
        return pivot, total[pivot]

    def share_of(self, node: Node, row: int, pivot: int) -> tuple[int, int]:
        return node.summary.sums[row, 0], node.summary.sums[row, 1 + pivot]

    def max_short_list(self, node: Node) -> int:
        return _MAX_SHORT_LIST

    def search_short_lists(self, node: Node, lists: ShortLists, size: int, best: Split) -> Split:
        sums, total, terms = node.summary.sums, node.summary.total, lists.terms
        samples, weights, targets, further = terms[0], terms[1], terms[2], terms[3]
        for i in range(size):
            row = u(lists.row[u(i)])
            samples[u(i)], weights[u(i)] = self.counts[row], sums[row, 0]
            targets[u(i)] = sums[row, 1]
        for at in range(0, size, LANES):
            first_three = samples, weights, targets
            n_samples, weight, target = sums_from(lists, size, at, lists.key, MISSING, first_three)
            left, right = scores.target_term(total[0] - target), scores.target_term(target)
            for output in range(1, len(total)):
                for i in range(lists.first[at], lists.stop[min(at + LANES, size) - 1]):
                    further[u(i)] = sums[u(lists.row[u(i)]), u(1 + output)]
                target = sums_from(
                    lists, size, at, lists.key, MISSING, (further, further, further)
                )[0]
                left += scores.target_term(total[output] - target)
                right += scores.target_term(target)
            best = improved(best, node.limits, load(lists.key, at), left, right, n_samples, weight)
        return best

    def search_histogram(
        self, node: Node, candidate: int, items: Array, default: int, best: Split
    ) -> Split:
        summary, pairs, table = node.summary, self.pairs, self.table
        sums, occupied = summary.sums, histograms.occupied_by(items)
        for i in range(len(items)):
            row = u(items[u(i)] & LOW_HALF)
            add_pair(pairs, 2 * bin_of_item(items[u(i)]), sums[row, 0], sums[row, 1])
        extra = Extra(table, self.running, 1 - summary.must_count, len(self.y))
        for table_row in range(extra.first, extra.stop):
            for item in items:
                row = u(item & LOW_HALF)
                own = sums[row, u(1 + table_row)] if table_row else self.counts[row]
                table[u(table_row * WIDTH + bin_of_item(item))] += own
            if default:
                total = summary.total[table_row] if table_row else node.limits.n_samples
                histograms.fill_default(table, table_row, occupied, default, total)
        if default:
            fill_default_pair(pairs, occupied, default, node.limits.weight, summary.total[0])
            occupied |= histograms.vector_of(default)

        best = scan(pairs, extra, occupied, node, candidate, best)
        clear_pairs(pairs, occupied)
        for table_row in range(extra.first, extra.stop):
            histograms.clear(table, table_row, occupied)
        return best

    def values_per_row(self) -> int:
        return len(self.y)


@inlined
def _extent(y: Array, rows: Array, l2: float, origin: Array) -> tuple[float, float]:
    """The span and the reach of some rows. Fills in the origin of each output."""
    span, reach = 0.0, 0.0
    for output in range(len(y)):
        column, lowest, highest = y[output], np.inf, -np.inf
        for i in range(len(rows)):
            value = column[rows[u(i)]]
            lowest, highest = minimum(lowest, value), maximum(highest, value)
        origin[output] = scores.target_origin(lowest, l2)
        reach = max(reach, scores.target_reach(lowest, highest, origin[output]))
        span = max(span, highest - lowest)
    return span, reach


@inlined
def _scale_rows(
    statistics: Targets, rows: Array, origin: Array, scale: scores.Scale, table: int
) -> None:
    """Fill in some rows of `sums[table]` and `squares[table]`."""
    at_root, sums = statistics.sums[0], statistics.sums[table]
    for output in range(len(statistics.y)):
        y, own_origin = statistics.y[output], origin[output]
        squares = statistics.squares[table, output]
        for i in range(len(rows)):
            row = rows[u(i)]
            sums[row, 0] = weight = at_root[row, 0]
            sums[row, u(1 + output)], squares[row] = scores.scaled_target(
                y[row], own_origin, scale, weight
            )


@inlined
def _add_up(statistics: Targets, rows: Array, table: int, totals: Array) -> None:
    """Fill in the totals of some rows, from `sums[table]` and `squares[table]`."""
    sums, counts, n_outputs = statistics.sums[table], statistics.counts, len(statistics.y)
    for output in range(n_outputs):
        squares = statistics.squares[table, output]
        weight, n_samples, target, squared = 0, 0, 0, 0
        for i in range(len(rows)):
            row = rows[u(i)]
            weight, n_samples = weight + sums[row, 0], n_samples + counts[row]
            target, squared = target + sums[row, u(1 + output)], squared + squares[row]
        totals[0], totals[1] = weight, n_samples
        totals[2 + output], totals[2 + n_outputs + output] = target, squared


def of_tree(n_rows: int, n_outputs: int) -> dict[str, Array]:
    """The fields of `Targets` that a tree fills in for its rows."""
    return {
        "sums": np.empty((2, n_rows, 1 + n_outputs), "i8"),
        "squares": np.empty((2, n_outputs, n_rows), "i8"),
        "totals": np.empty((n_rows, 2 + 2 * n_outputs), "i8"),
        "root": np.empty(1, _ROOT),
        "root_origin": np.empty(n_outputs),
    }


def scratch(n_outputs: int) -> dict[str, Array]:
    """The fields of `Targets` that each thread has for itself."""
    return {
        "own_totals": np.empty((2, 2 + 2 * n_outputs), "i8"),
        "origin": np.empty((2, n_outputs)),
        "pairs": zeros(2 * N_BINS),
        "table": zeros(n_outputs * WIDTH),
        "running": np.empty(n_outputs, "i8"),
    }
