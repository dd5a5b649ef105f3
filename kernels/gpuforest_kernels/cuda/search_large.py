"""The split search by histogram, for middling and huge nodes."""

from typing import NamedTuple

import numpy as np

from gpuforest_kernels.cuda import histograms, level
from gpuforest_kernels.cuda.histograms import Shared
from gpuforest_kernels.cuda.jit import cuda, device_function, kernel
from gpuforest_kernels.cuda.level import Frontier, Node, Proposals, Queues, Sums
from gpuforest_kernels.cuda.warps import (
    WARP,
    from_order,
    in_order,
    lane_number,
    warp_max,
    warp_running_sum,
)
from gpuforest_kernels.rules import random, scores
from gpuforest_kernels.rules.primitives import as_float32, i64, quotient
from gpuforest_kernels.tables import MISSING, Array, Batch, Binned, Bins, Task


class Sweep(NamedTuple):
    """One pass over a candidate's cuts. Cut p lies between places p and p + 1."""

    feature: int
    n_cuts: int
    missing_left: int
    drawn: float  # the random threshold, or NaN


@kernel
def search_large(
    binned: Binned,
    task: Task,
    batch: Batch,
    front: Frontier,
    sums: Sums,
    queues: Queues,
    size: int,
    proposals: Proposals,
) -> None:
    """A node is shared among `parts` blocks, and block p owns the ranks p, p + parts and so on.

    A block is one warp for a middling node, and many for a huge one. All of its threads fill the
    histograms, and its first warp scores the cuts.
    """
    shared, bins, parts = histograms.new_shared(), binned.bins, proposals.parts[size]
    place = quotient(cuda.blockIdx.x, parts)
    node = level.read_node(task, batch, front, sums, queues.nodes[size, place])
    at, best_score = proposals.first[size] + cuda.blockIdx.x, -np.inf

    for rank in range(cuda.blockIdx.x - place * parts, batch.features.shape[1], parts):
        overdrawn = rank >= batch.max_features[node.tree]
        if overdrawn and cuda.syncthreads_or(np.int32(best_score > -np.inf)):
            break
        feature = level.candidate(task, batch, node, rank)
        n_places = histograms.list_codes(binned, front, sums, shared, node, feature)
        if n_places < 2:
            continue
        if bins.categorical[feature]:
            histograms.order_levels(
                binned, task, front, sums, shared, node, feature, rank, n_places
            )
        has_missing, drawn = shared.code[n_places - 1] == MISSING, as_float32(np.nan)
        if task.random_cuts:
            first = bins.start[feature]
            lowest = bins.high[first + _cut_code(bins, shared, feature, 0)]
            highest = bins.high[
                first + _cut_code(bins, shared, feature, n_places - 1 - has_missing)
            ]
            drawn = random.random_threshold(node.key, rank, lowest, highest)

        for missing_left in range(1 + has_missing):
            sweep = Sweep(feature, n_places - 1 - missing_left, missing_left, drawn)
            histograms.sum_terms(
                binned, task, front, sums, shared, node, feature, sweep.n_cuts, missing_left
            )
            if cuda.threadIdx.x >= WARP:
                continue
            score, cut, heavier_left = _best_cut(bins, task, shared, node, sweep)
            if score > best_score:
                best_score, side = score, missing_left == 1 if has_missing else heavier_left
                if lane_number() == 0:
                    proposals.score[at], proposals.rank[at] = score, rank
                    _propose(bins, shared, sweep, n_places, cut, side, proposals, at)


@device_function
def _cut_code(bins: Bins, shared: Shared, feature: int, place: int) -> int:
    """A categorical feature is cut as if its places were its codes."""
    code = i64(shared.code[place])
    return place if bins.categorical[feature] and code != MISSING else code


@device_function
def _best_cut(
    bins: Bins, task: Task, shared: Shared, node: Node, sweep: Sweep
) -> tuple[float, int, bool]:
    """The best score, its cut, and whether that leaves more weight on the left. One warp."""
    best_score, best = -np.inf, i64(0)
    weights = shared.weight[MISSING] * sweep.missing_left
    counted = i64(shared.draws[MISSING]) * sweep.missing_left
    for tile in range(0, sweep.n_cuts, WARP):
        cut = min(tile + lane_number(), sweep.n_cuts - 1)
        weight, weights = warp_running_sum(shared.weight[shared.code[cut]], weights)
        draws, counted = warp_running_sum(i64(shared.draws[shared.code[cut]]), counted)
        below = _cut_code(bins, shared, sweep.feature, cut)
        above = _cut_code(bins, shared, sweep.feature, cut + 1)
        if (
            cut == tile + lane_number()
            and scores.allowed(node.limits, draws, weight)
            and scores.is_drawn_cut(bins, sweep.feature, below, above, sweep.drawn)
        ):
            left, right = shared.left_terms[cut], shared.right_terms[cut]
            score = level.cut_score(task, node, left, right, weight)
            if score >= best_score:
                best_score, best = score, 2 * cut + (weight > node.limits.weight - weight)
    top = from_order(warp_max(in_order(best_score)))
    best = warp_max(best if best_score == top else -1)
    return top, best >> 1, best & 1 == 1


@device_function
def _propose(
    bins: Bins,
    shared: Shared,
    sweep: Sweep,
    n_places: int,
    cut: int,
    missing_left: bool,
    proposals: Proposals,
    at: int,
) -> None:
    below = _cut_code(bins, shared, sweep.feature, cut)
    above = _cut_code(bins, shared, sweep.feature, cut + 1)
    proposals.last_left[at], proposals.missing_left[at] = below, missing_left
    proposals.threshold[at] = scores.cut_threshold(bins, sweep.feature, below, above, sweep.drawn)
    if bins.categorical[sweep.feature]:
        _note_levels(shared, n_places, cut, missing_left, proposals.left_levels, at)


@device_function
def _note_levels(
    shared: Shared, n_places: int, cut: int, missing_left: bool, left_levels: Array, at: int
) -> None:
    """A level that the node does not hold goes where missing values go."""
    for word in range(left_levels.shape[1]):
        left_levels[at, word] = ~np.uint64(0) if missing_left else np.uint64(0)
    for place in range(n_places):
        code = i64(shared.code[place])
        if code != MISSING and (place <= cut) != missing_left:
            left_levels[at, code >> 6] ^= np.uint64(1) << np.uint64(code & 63)
