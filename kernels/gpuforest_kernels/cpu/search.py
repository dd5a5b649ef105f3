"""Find a node's best split, touching only the rows that have a stored code."""

import numpy as np

from gpuforest_kernels.cpu import ordering
from gpuforest_kernels.cpu.gathering import gather, list_items
from gpuforest_kernels.cpu.jit import called, inlined, u
from gpuforest_kernels.cpu.screening import shortlist
from gpuforest_kernels.cpu.sweeps import Sweep, sweep_classes, sweep_targets
from gpuforest_kernels.cpu.workspace import Candidate, Node, Split, Sums, Walk, Workspace
from gpuforest_kernels.rules import random
from gpuforest_kernels.rules.primitives import as_float32, i64
from gpuforest_kernels.rules.thresholds import split_threshold
from gpuforest_kernels.tables import LEAF, MISSING, SQUARED_ERROR, Array, Batch, Binned, Task


@inlined
def no_split() -> Split:
    return Split(-np.inf, LEAF, 0, as_float32(0.0), False)


@inlined
def best_split(
    binned: Binned,
    task: Task,
    batch: Batch,
    node: Node,
    space: Workspace,
    interrupt: Array,
) -> Split:
    """Candidates come in order of rank, so `scores.beats` comes down to a higher score."""
    rows, sums, hits, screen, work, _, known, _ = space
    best, rank = no_split(), i64(0)
    n_usable, max_features = batch.n_usable[node.tree], batch.max_features[node.tree]
    order = random.feature_order(batch.seed[node.tree], len(known), batch.barred_feature[node.tree])
    place, stride = random.feature_walk(node.key, n_usable, task.primes)
    walk = Walk(order, known, n_usable, stride)
    while rank < (n_usable if best.feature == LEAF else max_features) and not interrupt[0]:
        due = max_features - rank if rank < max_features else min(rank, n_usable - rank)
        n_candidates, place = gather(binned, walk, place, due, node, rows, hits)
        first, stop = 0, n_candidates
        if rank < max_features:
            first, stop = shortlist(binned, task, node, sums, hits, stop, screen, best.score)
        for i in range(first, stop):
            has_hits = hits.start[u(i + 1)] > hits.start[u(i)]
            if has_hits and (rank < max_features or best.feature == LEAF):
                feature = hits.feature[u(i)]
                n_items = list_items(binned.stored, hits, i, i + 1, i64(0), work.items)
                best = _try_feature(
                    binned, task, node, feature, rank + i, sums, work, n_items, best
                )
        rank += n_candidates
    return best


@inlined
def _try_feature(
    binned: Binned,
    task: Task,
    node: Node,
    feature: int,
    rank: int,
    sums: Sums,
    work: Candidate,
    n_items: int,
    best: Split,
) -> Split:
    """The better of `best` and this candidate's cuts."""
    bins, ordered, regression = binned.bins, work.ordered, task.criterion == SQUARED_ERROR
    default, has_default = i64(bins.default[u(feature)]), n_items < node.n_rows
    categorical = task.category_words and bins.categorical[u(feature)]
    if categorical:
        default = ordering.order_categories(
            task.criterion, task.random_thresholds, node, rank, sums, work, n_items, default
        )
    needs_sums = has_default and default > 0
    if regression:
        n_ordered = ordering.pool_targets(node, sums, work, n_items, default if needs_sums else -1)
    else:
        if needs_sums:
            n_items = ordering.add_default_classes(node, sums, work.items, n_items, default)
        n_bins = bins.start[u(feature + 1)] - bins.start[u(feature)]
        n_ordered = ordering.order_classified(node, sums, work, n_items, n_bins)
    ordered[0] = 0
    first = 0 if has_default and not needs_sums else 1

    n_known = n_ordered
    while n_known > first and ordered[u(n_known - 1)] >> 32 == MISSING:
        n_known -= 1
    drawn = as_float32(np.nan)
    if task.random_thresholds and n_known > first:
        high = bins.high[bins.start[feature] :]
        lowest, highest = high[ordered[first] >> 32], high[ordered[n_known - 1] >> 32]
        drawn = random.random_threshold(node.key, rank, lowest, highest)

    for missing_left in range(2 if n_known < n_ordered else 1):
        sweep = Sweep(feature, first, n_known if missing_left else n_ordered, drawn, best.score)
        if regression:
            cut = sweep_targets(bins, node, sums, ordered, sweep)
        else:
            cut = sweep_classes(task.criterion, bins, node, sums, ordered, sweep)
        if cut.at:
            below, above = ordered[cut.at - 1] >> 32, ordered[cut.at] >> 32
            heavier_left = node.limits.weight - cut.right_weight > cut.right_weight
            side = missing_left == 1 if n_known < n_ordered else heavier_left
            threshold = split_threshold(bins, feature, below, above, drawn)
            best = Split(cut.score, feature, below, threshold, side)
            if categorical:
                _note_categories(work.category_place, below, side, work.left_categories[0])
    if regression:
        ordering.clear_pooled(node, sums, ordered, n_ordered)
    return best


@called
def _note_categories(
    places: Array, last_left: int, missing_left: bool, left_categories: Array
) -> None:
    """A level that the node does not hold goes where missing values go."""
    for word in range(len(left_categories)):
        left_categories[word] = 0
        for bit in range(64):
            place = places[word * 64 + bit]
            left = place <= last_left if 0 <= place < MISSING else missing_left
            left_categories[word] |= u(left) << u(bit)
