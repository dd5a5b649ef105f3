"""Grow a batch of trees, all of them one depth at a time."""

from functools import partial
from typing import Any

from gpuforest_kernels.array.binning import BinnedEntries
from gpuforest_kernels.array.measuring import Frontier, Measured, measure
from gpuforest_kernels.array.routing import descend, has_category
from gpuforest_kernels.array.search import Splits, SplitSearch, no_splits
from gpuforest_kernels.array.segments import owners, spans
from gpuforest_kernels.nodes import Nodes, by_tree, pack
from gpuforest_kernels.rules import random, scores
from gpuforest_kernels.rules.primitives import mul
from gpuforest_kernels.tables import LEAF, MISSING, Batch, Grown, Task, is_weighted, n_rows_of


def grow(xp: Any, binned: BinnedEntries, task: Task, batch: Batch) -> Grown:
    front, roots = _roots(xp, task, batch), None
    depths: list[Nodes] = []
    while len(front.tree):
        measured = measure(xp, task, batch, front, roots)
        roots = roots or measured.ranges
        may_split = measured.mixed & scores.has_room(measured.limits, task.min_split)
        may_split &= len(depths) < batch.max_depth[front.tree]
        search = SplitSearch(xp, binned, task, batch, front, measured)
        splits = search.best_splits(xp.flatnonzero(may_split))

        weights = measured.ranges.weight, roots.weight[front.tree]
        worthwhile = scores.worthwhile(measured.decrease(splits.score), *weights, task.min_decrease)
        is_leaf = (splits.feature == LEAF) | ~worthwhile
        for field, blank in zip(splits, no_splits(xp, 1, task.category_words), strict=True):
            field[is_leaf] = blank
        depths.append(_record(xp, task, batch, front, measured, splits))
        front = _children(xp, binned, front, splits)

    trees = pack(xp, by_tree(xp, depths), len(batch.seed), task.criterion)
    rows = xp.arange(n_rows_of(task) * task.return_leaves)
    return Grown(trees, descend(xp, trees, rows, partial(binned.value_at, xp)).T)


def _roots(xp: Any, task: Task, batch: Batch) -> Frontier:
    sampling, n_rows, trees = task.sampling, n_rows_of(task), xp.arange(len(batch.seed))
    first_stratum = sampling.stratum_start[batch.population]
    first_draw = sampling.draw_start[first_stratum]
    stop_draw = sampling.draw_start[sampling.stratum_start[batch.population + 1]]
    draw, tree = spans(xp, first_draw, stop_draw - first_draw)
    stratum = xp.searchsorted(sampling.draw_start, draw, side="right") - 1
    sizes = xp.diff(sampling.row_start)
    first, size = sampling.row_start[stratum % len(sizes)], sizes[stratum % len(sizes)]
    offset = first - sampling.row_start[first_stratum % len(sizes)][tree]
    number = draw - sampling.draw_start[stratum]
    index = random.drawn_index(batch.seed[tree], offset, size, number, sampling.replace)

    drawn = tree * n_rows + sampling.rows[first + index]
    bootstrap_count = xp.bincount(drawn, minlength=len(trees) * n_rows).astype(xp.int64)
    weight = (
        bootstrap_count * task.weights[batch.weighting].ravel()
        if is_weighted(task)
        else bootstrap_count
    )
    samples = xp.flatnonzero(weight)
    start = xp.searchsorted(samples, xp.arange(len(trees) + 1) * n_rows)
    key = random.random_bits(batch.seed, random.ROOT)
    return Frontier(trees, key, start, samples % n_rows, bootstrap_count[samples], weight[samples])


def _record(
    xp: Any, task: Task, batch: Batch, front: Frontier, measured: Measured, splits: Splits
) -> Nodes:
    kept = splits.feature[measured.value_node] == LEAF
    value_start = xp.searchsorted(measured.value_node[kept], xp.arange(len(front.tree) + 1))
    weight = mul(measured.ranges.weight, batch.weight_unit[front.tree])
    return Nodes(
        tree=front.tree.astype(xp.int32),
        feature=splits.feature,
        threshold=splits.threshold,
        missing_left=splits.missing_left,
        left_categories=splits.left_categories,
        n_samples=measured.limits.n_samples.astype(xp.int32),
        weight=weight if is_weighted(task) else weight[:0],
        impurity=measured.impurity,
        n_values=xp.diff(value_start).astype(xp.int32),
        value_column=task.columns[measured.value_index[kept]].astype(xp.int16),
        value=measured.value[kept],
    )


def _children(xp: Any, binned: BinnedEntries, front: Frontier, splits: Splits) -> Frontier:
    parents, node = xp.flatnonzero(splits.feature != LEAF), owners(xp, front.start)
    kept = xp.flatnonzero(splits.feature[node] != LEAF)
    node = node[kept]
    number = binned.bin_at(xp, splits.feature[node], front.row[kept])
    left = number <= splits.last_left[node]
    if splits.left_categories.shape[1]:
        by_set = xp.isnan(splits.threshold[node]) & (number != MISSING)
        left[by_set] = has_category(xp, splits.left_categories, node[by_set], number[by_set])
    left = xp.where(number == MISSING, splits.missing_left[node], left)

    child = 2 * xp.searchsorted(parents, node) + ~left
    order = xp.argsort(child, kind="stable")
    children = xp.arange(2 * len(parents) + 1)
    parent, side = parents[children[:-1] // 2], children[:-1] % 2
    key = random.random_bits(front.key[parent], random.LEFT + side)
    start, moved = xp.searchsorted(child[order], children), kept[order]
    samples = front.row[moved], front.bootstrap_count[moved], front.weight[moved]
    return Frontier(front.tree[parent], key, start, *samples)
