"""The split search for nodes of a few rows, which most nodes are. It needs no histogram."""

from typing import NamedTuple

import numpy as np

from gpuforest_kernels.cuda import level
from gpuforest_kernels.cuda.device import BLOCK
from gpuforest_kernels.cuda.jit import cuda, device_function, kernel
from gpuforest_kernels.cuda.level import (
    DRAWS,
    TINY,
    TINY_SLOTS,
    WEIGHT,
    Frontier,
    Node,
    Proposals,
    Queues,
    Sums,
)
from gpuforest_kernels.cuda.warps import EVERY_LANE, WARP, lane_number, thread_number
from gpuforest_kernels.rules import random, scores
from gpuforest_kernels.rules.bins import code_at
from gpuforest_kernels.rules.primitives import as_float32, i64
from gpuforest_kernels.tables import MISSING, Array, Batch, Binned, Task

NO_RANK = 2**31 - 1


class Cut(NamedTuple):
    score: float
    last_left: int
    threshold: float
    missing_left: bool


@kernel
def search_tiny(
    binned: Binned,
    task: Task,
    batch: Batch,
    front: Frontier,
    sums: Sums,
    queues: Queues,
    proposals: Proposals,
) -> None:
    """A warp owns a node, and a thread owns one of its candidates at a time.

    Each thread keeps the codes in its own column of shared memory, so no barrier is needed.
    """
    codes = cuda.shared.array((TINY_SLOTS, BLOCK), np.uint8)
    place = thread_number() >> 5
    if place >= queues.length[TINY]:
        return
    node = level.read_node(task, batch, front, sums, queues.nodes[TINY, place])
    wanted, n_usable = batch.max_features[node.tree], batch.features.shape[1]

    best, best_rank = Cut(-np.inf, 0, as_float32(0.0), False), i64(NO_RANK)
    for first_rank in range(0, n_usable, WARP):
        found = cuda.any_sync(EVERY_LANE, best_rank != NO_RANK)
        if found and first_rank >= wanted:
            break
        rank = first_rank + lane_number()
        if rank < (wanted if found else n_usable):
            cut = _best_cut(binned, task, batch, front, sums, node, rank, codes)
            if cut.score > -np.inf and scores.beats(cut.score, rank, best.score, best_rank, wanted):
                best, best_rank = cut, rank

    top_score, top_rank = best.score, best_rank
    for step in range(5):
        score = cuda.shfl_xor_sync(EVERY_LANE, top_score, 1 << step)
        rank = cuda.shfl_xor_sync(EVERY_LANE, top_rank, 1 << step)
        if scores.beats(score, rank, top_score, top_rank, wanted):
            top_score, top_rank = score, rank
    if best_rank == top_rank != NO_RANK:
        at = proposals.first[TINY] + place
        proposals.score[at], proposals.rank[at] = best.score, best_rank
        proposals.last_left[at], proposals.threshold[at] = best.last_left, best.threshold
        proposals.missing_left[at] = best.missing_left


@device_function
def _best_cut(
    binned: Binned,
    task: Task,
    batch: Batch,
    front: Frontier,
    sums: Sums,
    node: Node,
    rank: int,
    codes: Array,
) -> Cut:
    feature, bins = level.candidate(task, batch, node, rank), binned.bins
    lowest, top = i64(MISSING), i64(0)
    for i in range(node.stop - node.first):
        code = code_at(binned, feature, i64(front.row[node.first + i]))
        codes[i, cuda.threadIdx.x] = code
        lowest, top = min(lowest, code), max(top, code)
    best = Cut(-np.inf, 0, as_float32(0.0), False)
    if lowest == top:
        return best

    highest, drawn = _next_below(node, codes, MISSING), as_float32(np.nan)
    if task.random_cuts:
        first = bins.start[feature]
        drawn = random.random_threshold(
            node.key, rank, bins.high[first + lowest], bins.high[first + highest]
        )
    for missing_left in range(2 if top == MISSING else 1):
        above = highest if missing_left else top
        while above > lowest:
            below = _next_below(node, codes, above)
            weight = _left_sum(
                sums, node, codes, WEIGHT, node.first, node.stop, below, missing_left
            )
            draws = _left_sum(sums, node, codes, DRAWS, node.first, node.stop, below, missing_left)
            if scores.allowed(node.limits, draws, weight) and scores.is_drawn_cut(
                bins, feature, below, above, drawn
            ):
                score = _score(task, sums, node, codes, below, missing_left, weight)
                if score > best.score:
                    heavier_left = weight > node.limits.weight - weight
                    side = missing_left == 1 if top == MISSING else heavier_left
                    threshold = scores.cut_threshold(bins, feature, below, above, drawn)
                    best = Cut(score, below, threshold, side)
            above = below
    return best


@device_function
def _next_below(node: Node, codes: Array, above: int) -> int:
    below = i64(0)
    for i in range(node.stop - node.first):
        code = i64(codes[i, cuda.threadIdx.x])
        below = max(below, code if code < above else 0)
    return below


@device_function
def _left_sum(
    sums: Sums,
    node: Node,
    codes: Array,
    amounts: int,
    first: int,
    stop: int,
    below: int,
    missing_left: int,
) -> int:
    total = i64(0)
    for slot in range(first, stop):
        code = codes[slot - node.first, cuda.threadIdx.x]
        if code <= below or (missing_left and code == MISSING):
            total += sums.amounts[amounts, slot]
    return total


@device_function
def _score(
    task: Task, sums: Sums, node: Node, codes: Array, below: int, missing_left: int, weight: int
) -> float:
    left_terms, right_terms = i64(0), i64(0)
    for run in range(node.first_run, node.stop_run):
        first, stop = i64(sums.run_start[run]), i64(sums.run_start[run + 1])
        for output in range(task.n_outputs):
            amounts = level.amounts_of(task, output)
            left = _left_sum(sums, node, codes, amounts, first, stop, below, missing_left)
            right = sums.totals[run * task.n_outputs + output] - left
            left_terms = level.plus_term(task, left_terms, left)
            right_terms = level.plus_term(task, right_terms, right)
    return level.cut_score(task, node, left_terms, right_terms, weight)
