"""Measure the nodes of one depth. A *sample* is one drawn row of one tree."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gpuforest_kernels.array.segments import maxima, owners, runs, sums
from gpuforest_kernels.rules import scores
from gpuforest_kernels.rules.primitives import as_float64, div
from gpuforest_kernels.tables import SQUARED_ERROR, Array, Batch, Task


class Frontier(NamedTuple):
    """The nodes of one depth, and their samples in order of node."""

    tree: Array
    key: Array
    start: Array  # each node's first sample
    row: Array
    bootstrap_count: Array  # how often the row was drawn
    weight: Array  # that, times the row's integer weight


class NodeRanges(NamedTuple):
    """Each node's weight and, for regression, the span of its targets and the scale for them."""

    weight: Array
    span: Array = None
    origin: Array = None  # (outputs, nodes)
    unit: Array = None
    shift: Array = None


class Measured(NamedTuple):
    ranges: NodeRanges
    limits: scores.Limits
    mixed: Array  # whether a node's classes or targets differ
    decrease: Callable[[Array], Array]  # of each node's impurity, by a split of the given score
    impurity: Array  # regression only

    # For each sample. `pivot` is its part of the node's largest class or output.
    weight: Array
    label: Array
    targets: list[Array]
    pivot: Array

    # What each node would predict as a leaf, in order of node.
    value_node: Array
    value_index: Array  # the class or output
    value: Array


def measure(
    xp: Any, task: Task, batch: Batch, front: Frontier, roots: NodeRanges | None
) -> Measured:
    """`roots` is what was found at depth 0."""
    total = sums(xp, front.weight, front.start)
    tree_weight = total if roots is None else roots.weight[front.tree]
    floor = scores.min_leaf_weight(batch.min_weight[front.tree], task.min_fraction, tree_weight)

    def limits(shifted: Array) -> scores.Limits:
        n_samples, tree = sums(xp, front.bootstrap_count, front.start), front.tree
        return scores.node_limits(
            n_samples, total, shifted, batch.min_leaf[tree], floor, batch.l2[tree]
        )

    node = owners(xp, front.start)
    column = batch.target[front.tree[node]]
    if task.criterion == SQUARED_ERROR:
        targets = task.targets[column + xp.arange(task.n_outputs)[:, None], front.row]
        return _measure_targets(xp, front, node, targets, limits(total), roots)
    weight = scores.shifted_weight(front.weight, scores.weight_shift(total)[node])
    label, shifted = task.labels[column, front.row], sums(xp, weight, front.start)
    return _measure_classes(xp, task.criterion, node, label, weight, total, limits(shifted))


def _first_largest(xp: Any, totals: Array, node: Array, start: Array) -> Array:
    """The position of each node's largest total."""
    order = xp.argsort(-totals, kind="stable")
    return order[xp.argsort(node[order], kind="stable")][start[:-1]]


def _measure_classes(
    xp: Any,
    criterion: int,
    node: Array,
    label: Array,
    weight: Array,
    total: Array,
    limits: scores.Limits,
) -> Measured:
    order = xp.argsort((node << 32) + label)
    run_start = runs(xp, ((node << 32) + label)[order])
    totals, firsts = sums(xp, weight[order], run_start), order[run_start[:-1]]
    run_node, run_label = node[firsts], label[firsts]
    node_runs = runs(xp, run_node)
    terms = sums(xp, scores.class_term(criterion, totals), node_runs)
    largest = run_label[_first_largest(xp, totals, run_node, node_runs)]
    return Measured(
        ranges=NodeRanges(total),
        limits=limits,
        mixed=xp.diff(node_runs) > 1,
        decrease=lambda score: scores.class_decrease(criterion, score, terms, limits.weight),
        impurity=xp.empty(0),
        weight=weight,
        label=label,
        targets=[],
        pivot=weight * (label == largest[node]),
        value_node=run_node,
        value_index=run_label,
        value=div(totals, limits.weight[run_node]),
    )


def _measure_targets(
    xp: Any, front: Frontier, node: Array, y: Array, limits: scores.Limits, roots: NodeRanges | None
) -> Measured:
    n_nodes, n_outputs, weight = len(front.tree), len(y), limits.weight
    lowest = -xp.stack([maxima(xp, -column, node, n_nodes) for column in y])
    highest = xp.stack([maxima(xp, column, node, n_nodes) for column in y])
    span, origin = (highest - lowest).max(axis=0), scores.target_origin(lowest, limits.l2)
    scale = scores.target_scale(scores.target_reach(lowest, highest, origin).max(axis=0), weight)
    if roots is not None:
        root = NodeRanges(*(column[..., front.tree] for column in roots))
        own = scores.needs_own_scale(span, weight, root.span, root.weight, limits.l2)
        origin = xp.where(own, origin, root.origin)
        scale = scores.Scale(
            xp.where(own, scale.unit, root.unit), xp.where(own, scale.shift, root.shift)
        )

    by_sample = scores.Scale(scale.unit[node], scale.shift[node])
    scaled, squared = scores.scaled_target(y, origin[:, node], by_sample, front.weight)
    totals = xp.stack([sums(xp, column, front.start) for column in scaled])
    terms = sum(scores.target_term(total) for total in totals)
    squares = sum(as_float64(sums(xp, column, front.start)) for column in squared)
    return Measured(
        ranges=NodeRanges(weight, span, origin, *scale),
        limits=limits,
        mixed=span > 0,
        decrease=lambda score: scores.target_decrease(
            score, terms, weight, limits.l2, scale, n_outputs
        ),
        impurity=scores.target_impurity(squares, terms, weight, scale, n_outputs),
        weight=front.weight,
        label=None,
        targets=list(scaled),
        pivot=scaled[totals.argmax(axis=0)[node], xp.arange(len(node))],
        value_node=xp.arange(totals.size) // n_outputs,
        value_index=xp.arange(totals.size) % n_outputs,
        value=scores.mean_target(totals, weight, origin, scale).T.ravel(),
    )
