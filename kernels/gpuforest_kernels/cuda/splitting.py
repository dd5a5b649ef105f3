"""Take each node's best split, record the depth's nodes, and hand their rows to the children."""

from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.cuda.categories import order_categories
from gpuforest_kernels.cuda.columns import (
    BinMatrix,
    column_at,
    first_stored,
    stored_bin,
    stored_rows,
)
from gpuforest_kernels.cuda.frontier import (
    FIRST_PART,
    FIRST_TOTAL,
    FULL_WEIGHT,
    N_PARTS,
    N_SAMPLES,
    N_TOTALS,
    TERMS,
    WEIGHT,
    Case,
    Frontier,
    Measured,
    Samples,
    is_regression,
    limits_of,
    node_at,
    scale_of,
)
from gpuforest_kernels.cuda.histograms import Histogram, shared_sizes
from gpuforest_kernels.cuda.integers import i32, top_bit, u32, u64
from gpuforest_kernels.cuda.jit import cuda, device_function, kernel, specialised
from gpuforest_kernels.cuda.measuring import is_spare_warp, own_pair
from gpuforest_kernels.cuda.scoring import BestSplits, decode_choice
from gpuforest_kernels.cuda.search import MAX_REGISTERS, candidate_feature
from gpuforest_kernels.cuda.warps import WARP, atomic_maxima, ballot, lane_number, thread_number
from gpuforest_kernels.nodes import Nodes
from gpuforest_kernels.rules import random, scores
from gpuforest_kernels.rules.categories import ABSENT
from gpuforest_kernels.rules.primitives import as_float64, div, i64, mul
from gpuforest_kernels.rules.routing import bin_goes_left
from gpuforest_kernels.rules.thresholds import split_threshold
from gpuforest_kernels.tables import LEAF, MISSING, Array, Batch, Bins, Task

SECOND = 1 << 32  # two counts share an int64, so that one running sum serves both


class Splits(NamedTuple):
    """What is known of a depth's splits until their thresholds are."""

    choice: Array  # int64 (nodes): see `scoring.encode_choice`
    gap: Array  # int32 (nodes, 2): the highest bin on the left; 255 less the lowest on the right
    left_mask: Array  # uint32 (pairs)
    # Counts, from the second element on, and then their running sums. First each node's values as a
    # leaf, or SECOND as a split. Then 1 for each pair with rows on the left, plus SECOND if right.
    before: Array  # int64 (1 + nodes + pairs)


@device_function
def _target_sums(measured: Measured, stats: Array) -> tuple[float, float]:
    """A regression node's terms, and its sum of squares."""
    terms, squares = 0.0, 0.0
    for at in range(stats[FIRST_TOTAL], stats[FIRST_TOTAL] + stats[N_TOTALS]):
        terms += scores.target_term(measured.totals[0, at])
        squares += as_float64(measured.totals[1, at])
    return terms, squares


@specialised
def choose_splits(case: Case) -> Any:
    """A thread owns a node, and records all of it but its threshold and its values."""

    def choose_splits(
        min_decrease: float,
        n_features: int,
        batch: Batch,
        measured: Measured,
        roots: Array,
        best_splits: BestSplits,
        nodes: Nodes,
        splits: Splits,
    ) -> None:
        number = thread_number()
        if number >= len(nodes.tree):
            return
        stats, tree, best, score = measured.stats[number], nodes.tree[number], -1, -np.inf
        for part in range(stats[FIRST_PART], stats[FIRST_PART] + stats[N_PARTS]):
            if best_splits.score[u32(part)] > score:
                best, score = part, best_splits.score[u32(part)]

        weight, n_outputs = stats[WEIGHT], stats[N_TOTALS]
        if is_regression(case):
            (terms, squares), scale = _target_sums(measured, stats), scale_of(stats)
            nodes.impurity[number] = scores.target_impurity(
                squares, terms, weight, scale, n_outputs
            )
            l2 = limits_of(stats).l2
            decrease = scores.target_decrease(score, terms, weight, l2, scale, n_outputs)
        else:
            decrease = scores.class_decrease(case.criterion, score, stats[TERMS], weight)
        weights = stats[FULL_WEIGHT], roots[tree, FULL_WEIGHT]
        is_split = best >= 0 and scores.worthwhile(decrease, weights[0], weights[1], min_decrease)

        nodes.n_samples[number] = stats[N_SAMPLES]
        if case.weighted:
            nodes.weight[number] = mul(stats[FULL_WEIGHT], batch.weight_unit[tree])
        nodes.n_values[number] = 0 if is_split else stats[N_TOTALS]
        splits.before[number + 1] = SECOND if is_split else stats[N_TOTALS]
        splits.gap[number, 0] = splits.gap[number, 1] = 0
        if number == 0:
            splits.before[0] = 0
        feature, missing_left, drawn = LEAF, False, np.float32(0)
        if is_split:
            splits.choice[number], drawn = best_splits.choice[best], best_splits.drawn[best]
            candidate, _, missing_left = decode_choice(best_splits.choice[best])
            feature = candidate_feature(batch, tree, n_features, stats, candidate)
        nodes.feature[number], nodes.missing_left[number] = feature, missing_left
        nodes.threshold[number] = drawn

    return choose_splits


@specialised(max_registers=MAX_REGISTERS)
def choose_categories(case: Case) -> Any:
    """A warp owns a node, and lists a categorical split's left categories.

    Those that the node does not have go with the missing values.
    """
    shape, n_places = shared_sizes(case)

    def choose_categories(
        columns: BinMatrix,
        samples: Samples,
        front: Frontier,
        measured: Measured,
        sliced: Array,
        nodes: Nodes,
        splits: Splits,
    ) -> None:
        number = u32(cuda.blockIdx.x)
        feature = nodes.feature[number]
        if feature == LEAF or not columns.binned.bins.categorical[feature]:
            return
        planes, places = cuda.shared.array(shape, np.uint32), cuda.shared.array(n_places, np.uint8)
        histogram = Histogram(planes, places, cuda.shared.array(n_places, np.int64), sliced)
        candidate, first_right, missing_left = decode_choice(splits.choice[number])
        node = node_at(case, samples, front, measured, number)
        column = column_at(columns, feature, case.rare)
        order_categories(case, columns, column, node, histogram, u32(candidate))
        for word in range(nodes.left_categories.shape[1]):
            bits = u64(0)
            for half in range(2):
                category = 64 * word + WARP * half + lane_number()
                is_known = category != MISSING and histogram.keys[category] != ABSENT
                is_left = places[category] < first_right if is_known else missing_left
                bits |= u64(ballot(is_left)) << u64(WARP * half)
            if lane_number() == 0:
                nodes.left_categories[number, word] = bits

    return choose_categories


@specialised
def split_pairs(case: Case) -> Any:
    """A thread owns a pair, finds its rows that go left, and narrows the gap between the sides."""

    def split_pairs(columns: BinMatrix, front: Frontier, nodes: Nodes, splits: Splits) -> None:
        if is_spare_warp(front):
            return
        pair, word, mask = own_pair(front)
        number = u32(front.node[pair])
        feature, left, below, above = nodes.feature[number], u32(0), i32(0), i32(MISSING)
        if feature != LEAF:
            column, sets = column_at(columns, feature, case.rare), nodes.left_categories
            categorical = case.categorical and columns.binned.bins.categorical[u32(feature)]
            _, first_right, missing_left = decode_choice(splits.choice[number])
            stored = stored_rows(columns.binned, column, word)
            start = first_stored(columns.binned, column, word)
            rest = mask
            while rest:  # each stored row, and then all those in the default bin at once
                rows, own = rest, column.default
                if rest & stored:
                    bit = top_bit(rest & stored)
                    rows, own = u32(1 << bit), stored_bin(columns.binned, stored, start, bit)
                rest = u32(rest ^ rows)
                if bin_goes_left(
                    i64(own), first_right - 1, categorical, missing_left, sets, number
                ):
                    left = u32(left | rows)
                    below = below if own == MISSING else max(below, i32(own))
                else:
                    above = min(above, i32(own))
        atomic_maxima(splits.gap, number, below, i32(MISSING - above))
        if pair == thread_number():
            splits.left_mask[pair] = left
            sides = (left != 0) + SECOND * (left != mask)
            splits.before[1 + len(front.tree) + pair] = 0 if feature == LEAF else sides

    return split_pairs


@device_function
def _counts(splits: Splits, first: int, stop: int) -> tuple[int, int]:
    """The two counts over a range of nodes, or of pairs after them."""
    both = splits.before[u64(stop)] - splits.before[u64(first)]
    return both & (SECOND - 1), both >> 32


@device_function
def _children_start(front: Frontier, splits: Splits, number: int) -> tuple[int, int]:
    """Where the pairs of a node's left and right children begin."""
    base = len(front.tree)
    first, stop = base + front.start[u32(number)], base + front.start[u32(number + 1)]
    earlier_left, earlier_right = _counts(splits, base, first)
    start = earlier_left + earlier_right
    return start, start + _counts(splits, first, stop)[0]


@specialised
def finish_nodes(case: Case) -> Any:
    """A thread owns a node. A leaf gets its values, and a split its threshold and children."""

    def finish_nodes(
        task: Task,
        bins: Bins,
        front: Frontier,
        measured: Measured,
        origin: Array,
        splits: Splits,
        nodes: Nodes,
        children: Frontier,
    ) -> None:
        number = thread_number()
        if number >= len(front.tree):
            return
        if number == 0:
            children.start[len(children.tree)] = len(children.pairs)
        stats, feature = measured.stats[number], i64(nodes.feature[number])
        first_value, earlier_splits = _counts(splits, 0, number)
        for which in range(nodes.n_values[number]):
            at = stats[FIRST_TOTAL] + which
            if is_regression(case):
                total, scale, index = measured.totals[0, at], scale_of(stats), i64(which)
                value = scores.mean_target(total, stats[WEIGHT], origin[at], scale)
            else:
                index = i64(front.label[measured.run_start[at]])
                value = div(measured.totals[0, at], stats[WEIGHT])
            nodes.value_column[first_value + which] = task.columns[index]
            nodes.value[first_value + which] = value
        if feature == LEAF:
            return

        below, above = i64(splits.gap[number, 0]), MISSING - splits.gap[number, 1]
        above = MISSING if bins.categorical[feature] else above  # their bins are in no order
        drawn = nodes.threshold[number]
        nodes.threshold[number] = split_threshold(bins, feature, below, above, drawn)
        start = _children_start(front, splits, number)
        for side in range(2):
            child = 2 * earlier_splits + side
            children.tree[child], children.start[child] = front.tree[number], start[side]
            children.key[child] = random.random_bits(front.key[number], random.LEFT + side)

    return finish_nodes


@kernel
def move_pairs(front: Frontier, splits: Splits, children: Frontier) -> None:
    """A thread owns a pair, and gives each child its half if that has any rows."""
    pair = u32(thread_number())
    if pair >= len(front.pairs):
        return
    base, number = len(front.tree), u32(front.node[pair])
    has_rows = _counts(splits, base + pair, base + pair + 1)
    if has_rows == (0, 0):
        return
    start, left_child = _children_start(front, splits, number), 2 * _counts(splits, 0, number)[1]
    earlier = _counts(splits, base + front.start[number], base + pair)
    both, left = front.pairs[pair], u64(splits.left_mask[pair])
    halves = (both >> u64(32) << u64(32) | left, both ^ left)
    for side in range(2):
        if has_rows[side]:
            at = u32(start[side] + earlier[side])
            children.pairs[at], children.label[at] = halves[side], front.label[pair]
            children.node[at] = left_child + side
