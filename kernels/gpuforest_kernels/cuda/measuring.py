"""Add up the rows of each node, and work out what its splits are measured against."""

from typing import Any, NamedTuple

from gpuforest_kernels.cuda.device import Device
from gpuforest_kernels.cuda.frontier import (
    FIRST_TOTAL,
    FULL_WEIGHT,
    L2,
    MIN_SAMPLES,
    MIN_WEIGHT,
    MIXED,
    N_SAMPLES,
    N_STATS,
    N_TOTALS,
    SHIFT,
    TERMS,
    UNIT,
    WEIGHT,
    Case,
    Frontier,
    Measured,
    Samples,
    count_and_weight,
    is_regression,
    node_at,
    row_of,
    scale_of,
    word_and_mask,
)
from gpuforest_kernels.cuda.integers import bits_below, top_bit, u32
from gpuforest_kernels.cuda.jit import device_function, kernel, specialised
from gpuforest_kernels.cuda.warps import (
    LOWEST,
    atomic_maxima,
    atomic_sum,
    lane_number,
    thread_number,
)
from gpuforest_kernels.rules import scores
from gpuforest_kernels.rules.primitives import bits_of_float64, float64_key, float64_of_key, i64
from gpuforest_kernels.tables import SQUARED_ERROR, Array, Batch, Task


class NodeRanges(NamedTuple):
    """How heavy a depth's nodes are, and how far their targets reach."""

    stats: Array  # as in `Measured`
    extremes: Array  # int64 (nodes * outputs, 2): ~`float64_key` of the lowest; that of the highest
    origin: Array  # float64 (nodes * outputs): see `scores.Scale`. Both are empty for classes


def measure(
    device: Device,
    case: Case,
    task: Task,
    batch: Batch,
    samples: Samples,
    front: Frontier,
    roots: NodeRanges | None,
) -> tuple[Measured, NodeRanges]:
    """`roots` is what was found at depth 0. `set_limits` then completes a node."""
    xp, n_nodes, n_pairs = device.xp, len(front.tree), len(front.pairs)
    stats, no_runs = xp.zeros((n_nodes, N_STATS), xp.int64), front.node[:0]
    n_targets = n_nodes * task.n_outputs * (case.criterion == SQUARED_ERROR)
    extremes = xp.full((n_targets, 2), LOWEST, xp.int64)
    ranges = NodeRanges(stats, extremes, xp.empty(n_targets, xp.float64))
    if n_targets:
        measured = Measured(stats, no_runs, no_runs, xp.zeros((2, n_targets), xp.int64))
    else:
        max_runs, runs = min(n_pairs, n_nodes * len(task.columns)), xp.empty(n_pairs, xp.int32)
        device.for_each(mark_runs, n_pairs, front, runs)
        runs = xp.cumsum(runs, dtype=xp.int32)
        measured = Measured(
            stats, runs, xp.empty(max_runs + 1, "i4"), xp.zeros((1, max_runs), "i8")
        )

    inputs = task.targets, batch.target, samples, front, measured, ranges
    if n_targets or case.weighted:
        device.for_each(weigh_pairs(case), n_pairs, *inputs)
    if n_targets:
        device.for_each(choose_scales, n_nodes, batch.l2, front.tree, roots or ranges, ranges)
        device.for_each(sum_targets(case), n_pairs, *inputs)
    else:
        device.for_each(sum_classes(case), n_pairs, samples, front, measured)
    return measured, ranges


@device_function
def own_pair(front: Frontier) -> tuple[int, int, int]:
    """A thread's pair, word and mask. Spare lanes take part with the last pair and no rows."""
    pair = u32(min(thread_number(), len(front.pairs) - 1))
    word, mask = word_and_mask(front.pairs, pair)
    return pair, word, mask if pair == thread_number() else u32(0)


@device_function
def is_spare_warp(front: Frontier) -> bool:
    return thread_number() - lane_number() >= len(front.pairs)


@kernel
def mark_runs(front: Frontier, starts_run: Array) -> None:
    """A thread owns a pair."""
    pair, before = u32(thread_number()), u32(max(thread_number() - 1, 0))
    if pair < len(starts_run):
        is_new_node = front.node[pair] != front.node[before]
        is_new_class = front.label[pair] != front.label[before]
        starts_run[pair] = is_new_node | is_new_class | (pair == 0)


@specialised
def weigh_pairs(case: Case) -> Any:
    """A thread owns a pair, and adds it to its node's samples, weight and extremes."""

    def weigh_pairs(
        targets: Array,
        target: Array,
        samples: Samples,
        front: Frontier,
        measured: Measured,
        ranges: NodeRanges,
    ) -> None:
        if is_spare_warp(front):
            return
        pair, word, mask = own_pair(front)
        number = u32(front.node[pair])
        tree, n_samples, weight, rest = u32(front.tree[number]), 0, 0, mask
        counts, weighting = samples.bootstrap_counts[tree], u32(samples.weighting[tree])
        while rest:
            bit = top_bit(rest)
            rest, row = u32(rest & bits_below(bit)), row_of(word, bit)
            n_samples += counts[row]
            weight += counts[row] * (samples.weights[weighting, row] if case.weighted else 1)
        atomic_sum(measured.stats[:, N_SAMPLES], number, n_samples)
        atomic_sum(measured.stats[:, FULL_WEIGHT], number, weight)

        for output in range(samples.n_outputs if is_regression(case) else 0):
            values, lowest, highest, rest = targets[target[tree] + output], LOWEST, LOWEST, mask
            while rest:
                bit = top_bit(rest)
                rest, key = u32(rest & bits_below(bit)), float64_key(values[row_of(word, bit)])
                lowest, highest = max(lowest, ~key), max(highest, key)
            atomic_maxima(ranges.extremes, number * samples.n_outputs + output, lowest, highest)

    return weigh_pairs


@device_function
def _bounds(ranges: NodeRanges, at: int) -> tuple[float, float]:
    return float64_of_key(~ranges.extremes[at, 0]), float64_of_key(ranges.extremes[at, 1])


@device_function
def _span_and_scale(ranges: NodeRanges, node: int, n_outputs: int, l2: float) -> tuple[float, Any]:
    span, reach = 0.0, 0.0
    for at in range(node * n_outputs, (node + 1) * n_outputs):
        lowest, highest = _bounds(ranges, at)
        span = max(span, highest - lowest)
        reach = max(reach, scores.target_reach(lowest, highest, scores.target_origin(lowest, l2)))
    return span, scores.target_scale(reach, ranges.stats[node, FULL_WEIGHT])


@kernel
def choose_scales(penalties: Array, trees: Array, roots: NodeRanges, ranges: NodeRanges) -> None:
    """A thread owns a node of a regression tree."""
    node = thread_number()
    if node >= len(trees):
        return
    tree, n_outputs = i64(trees[node]), len(ranges.origin) // len(trees)
    stats, l2 = ranges.stats[node], penalties[tree]
    span, own_scale = _span_and_scale(ranges, node, n_outputs, l2)
    root_span, root_scale = _span_and_scale(roots, tree, n_outputs, l2)
    root_weight = roots.stats[tree, FULL_WEIGHT]
    is_own = scores.needs_own_scale(span, stats[FULL_WEIGHT], root_span, root_weight, l2)
    unit, shift = own_scale if is_own else root_scale
    stats[UNIT], stats[SHIFT], stats[MIXED] = bits_of_float64(unit), shift, span > 0
    for output in range(n_outputs):
        at = node * n_outputs + output
        lowest, _ = _bounds(ranges, at) if is_own else _bounds(roots, tree * n_outputs + output)
        ranges.origin[at] = scores.target_origin(lowest, l2)


@specialised
def sum_targets(case: Case) -> Any:
    """A thread owns a pair, scales its rows' targets, and adds them to its node's totals."""

    def sum_targets(
        targets: Array,
        target: Array,
        samples: Samples,
        front: Frontier,
        measured: Measured,
        ranges: NodeRanges,
    ) -> None:
        if is_spare_warp(front):
            return
        pair, word, mask = own_pair(front)
        number = u32(front.node[pair])
        node = node_at(case, samples, front, measured, number)
        scale = scale_of(node.stats)
        for output in range(samples.n_outputs):
            at = number * samples.n_outputs + output
            values, origin = targets[target[front.tree[number]] + output], ranges.origin[at]
            scaled, total, squares, rest = node.scaled[node.first_output + output], 0, 0, mask
            while rest:
                bit = top_bit(rest)
                rest, row = u32(rest & bits_below(bit)), row_of(word, bit)
                _, weight = count_and_weight(case, node, row)
                statistic, square = scores.scaled_target(values[row], origin, scale, weight)
                scaled[row], total, squares = statistic, total + statistic, squares + square
            atomic_sum(measured.totals[0], at, total)
            atomic_sum(measured.totals[1], at, squares)

    return sum_targets


@specialised
def sum_classes(case: Case) -> Any:
    """A thread owns a pair, and adds its rows' weights to the total of its run."""

    def sum_classes(samples: Samples, front: Frontier, measured: Measured) -> None:
        if is_spare_warp(front):
            return
        pair, word, rest = own_pair(front)
        node, total = node_at(case, samples, front, measured, front.node[pair]), 0
        while rest:
            bit = top_bit(rest)
            rest = u32(rest & bits_below(bit))
            total += count_and_weight(case, node, row_of(word, bit))[1]
        run = u32(measured.runs_through[pair] - 1)
        atomic_sum(measured.totals[0], run, total)
        if thread_number() == 0:
            measured.run_start[0] = 0
        is_last = pair + 1 == len(front.pairs) or measured.runs_through[u32(pair + 1)] != run + 1
        if is_last and pair == thread_number():
            measured.run_start[u32(run + 1)] = pair + 1

    return sum_classes


@device_function
def set_limits(
    case: Case,
    task: Task,
    batch: Batch,
    front: Frontier,
    measured: Measured,
    roots: Array,
    number: int,
) -> bool:
    """Complete a node's statistics, and say whether its rows differ. `roots` has the roots'."""
    stats, tree = measured.stats[number], front.tree[number]
    if is_regression(case):
        first, stop = number * task.n_outputs, (number + 1) * task.n_outputs
        stats[WEIGHT], stats[TERMS] = stats[FULL_WEIGHT], measured.totals[0, first]
    else:
        first = measured.runs_through[front.start[number]] - 1
        stop, weight, terms = i64(measured.runs_through[front.start[number + 1] - 1]), 0, 0
        for run in range(first, stop):
            weight += measured.totals[0, run]
            terms += scores.class_term(case.criterion, measured.totals[0, run])
        stats[WEIGHT], stats[TERMS], stats[MIXED] = weight, terms, stop - first > 1
        if not case.weighted:
            stats[N_SAMPLES] = stats[FULL_WEIGHT] = weight
    stats[FIRST_TOTAL], stats[N_TOTALS] = first, stop - first

    tree_weight = roots[tree, FULL_WEIGHT]
    min_weight = scores.min_leaf_weight(batch.min_weight[tree], task.min_fraction, tree_weight)
    sizes = stats[N_SAMPLES], stats[FULL_WEIGHT], stats[WEIGHT]
    limits = scores.node_limits(*sizes, batch.min_leaf[tree], min_weight, batch.l2[tree])
    stats[MIN_SAMPLES], stats[MIN_WEIGHT] = limits.min_samples, limits.min_weight
    stats[L2] = bits_of_float64(limits.l2)
    return stats[MIXED] != 0
