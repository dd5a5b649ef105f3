"""One candidate's histograms in a block's shared memory, a channel at a time.

Only one channel is held at once, so any number of classes fits. Every thread of the block must
call these functions, which end with the block in step.
"""

from typing import NamedTuple

import numpy as np

from gpuforest_kernels.cuda import level
from gpuforest_kernels.cuda.jit import cuda, device_function
from gpuforest_kernels.cuda.level import DRAWS, WEIGHT, Frontier, Node, Sums
from gpuforest_kernels.cuda.warps import WARP, in_order, lane_number, warp_running_sum, warp_sum
from gpuforest_kernels.rules.bins import code_place
from gpuforest_kernels.rules.random import random_level_order
from gpuforest_kernels.rules.primitives import i64, div
from gpuforest_kernels.tables import MISSING, N_CODES, Array, Binned, Task


class Shared(NamedTuple):
    """A *place* numbers the codes that the node holds, in the order in which they are cut."""

    low: Array  # uint32 by code: the histogram, in halves, as 32-bit atomics are the fast ones
    high: Array
    weight: Array  # int64 by code
    draws: Array  # int32 by code
    code: Array  # uint8 by place
    left_terms: Array  # int64 by place, for the cut after it
    right_terms: Array
    n_places: Array  # int32 (1)


@device_function
def new_shared() -> Shared:
    return Shared(
        cuda.shared.array(N_CODES, np.uint32),
        cuda.shared.array(N_CODES, np.uint32),
        cuda.shared.array(N_CODES, np.int64),
        cuda.shared.array(N_CODES, np.int32),
        cuda.shared.array(N_CODES, np.uint8),
        cuda.shared.array(N_CODES, np.int64),
        cuda.shared.array(N_CODES, np.int64),
        cuda.shared.array(1, np.int32),
    )


@device_function
def _add(shared: Shared, code: int, amount: int) -> None:
    low = amount & 0xFFFFFFFF
    carry = (i64(cuda.atomic.add(shared.low, code, np.uint32(low))) + low) >> 32
    high = (amount >> 32) + carry
    if high:
        cuda.atomic.add(shared.high, code, np.uint32(high))


@device_function
def total_of(shared: Shared, code: int) -> int:
    return i64(np.int32(shared.high[code])) * 2**32 + i64(shared.low[code])


@device_function
def fill(
    binned: Binned,
    front: Frontier,
    sums: Sums,
    shared: Shared,
    feature: int,
    amounts: int,
    first: int,
    stop: int,
) -> None:
    """Add up a row of `sums.amounts` over some slots, by code."""
    cuda.syncthreads()  # the previous histogram has been read
    for code in range(cuda.threadIdx.x, N_CODES, cuda.blockDim.x):
        shared.low[code] = shared.high[code] = 0
    cuda.syncthreads()  # and cleared
    implicit = i64(0)  # most slots have this code, and would queue for its atomic
    for slot in range(first + cuda.threadIdx.x, stop, cuda.blockDim.x):
        place = code_place(binned, feature, i64(front.row[slot]))
        if place < 0:
            implicit += sums.amounts[amounts, slot]
        else:
            _add(shared, i64(binned.codes[place]), sums.amounts[amounts, slot])
    implicit = warp_sum(implicit)
    if lane_number() == 0:
        _add(shared, i64(binned.bins.implicit[feature]), implicit)
    cuda.syncthreads()  # the new one is whole


@device_function
def list_codes(
    binned: Binned, front: Frontier, sums: Sums, shared: Shared, node: Node, feature: int
) -> int:
    """Fill in `weight`, `draws` and `code`, and return the number of places.

    Where any side may be a leaf, each code is simply given one draw.
    """
    for amounts in range(WEIGHT, DRAWS - 1 if node.limits.min_leaf > 1 else DRAWS, -1):
        fill(binned, front, sums, shared, feature, amounts, node.first, node.stop)
        for code in range(cuda.threadIdx.x, N_CODES, cuda.blockDim.x):
            if amounts == WEIGHT:
                shared.weight[code] = total_of(shared, code)
                shared.draws[code] = shared.weight[code] > 0
            else:
                shared.draws[code] = total_of(shared, code)
    cuda.syncthreads()  # the first warp reads what all have written
    if cuda.threadIdx.x < WARP:
        n_places = i64(0)
        for code in range(lane_number(), N_CODES, WARP):
            through, n_places = warp_running_sum(i64(shared.weight[code] > 0), n_places)
            if shared.weight[code]:
                shared.code[through - 1] = code
        if lane_number() == 0:
            shared.n_places[0] = n_places
    cuda.syncthreads()  # and all read its list
    return i64(shared.n_places[0])


@device_function
def order_levels(
    binned: Binned,
    task: Task,
    front: Frontier,
    sums: Sums,
    shared: Shared,
    node: Node,
    feature: int,
    rank: int,
    n_places: int,
) -> None:
    """Reorder a categorical feature's places: by mean of the largest channel, or at random."""
    run, output = node.first_run, i64(0)
    for other_run in range(node.first_run, node.stop_run):
        for other in range(task.n_outputs):
            largest = sums.totals[run * task.n_outputs + output]
            if sums.totals[other_run * task.n_outputs + other] > largest:
                run, output = other_run, other
    first, stop = i64(sums.run_start[run]), i64(sums.run_start[run + 1])
    fill(binned, front, sums, shared, feature, level.amounts_of(task, output), first, stop)

    keys, codes = shared.left_terms, shared.right_terms
    for place in range(cuda.threadIdx.x, n_places, cuda.blockDim.x):
        code = codes[place] = i64(shared.code[place])
        key = div(total_of(shared, code), shared.weight[code])
        if task.random_cuts:
            key = random_level_order(node.key, rank, code)
        keys[place] = in_order(np.inf if code == MISSING else key)
    cuda.syncthreads()  # every key is known before any is ranked
    for place in range(cuda.threadIdx.x, n_places, cuda.blockDim.x):
        ahead = 0
        for other in range(n_places):
            ahead += keys[other] < keys[place] or (keys[other] == keys[place] and other < place)
        shared.code[ahead] = codes[place]
    cuda.syncthreads()  # the new order is whole


@device_function
def sum_terms(
    binned: Binned,
    task: Task,
    front: Frontier,
    sums: Sums,
    shared: Shared,
    node: Node,
    feature: int,
    n_cuts: int,
    missing_left: int,
) -> None:
    """Fill in both sides' terms. Lane l of the first warp owns the places l, l + 32 and so on."""
    for run in range(node.first_run, node.stop_run):
        first, stop = i64(sums.run_start[run]), i64(sums.run_start[run + 1])
        for output in range(task.n_outputs):
            fill(binned, front, sums, shared, feature, level.amounts_of(task, output), first, stop)
            total, fresh = sums.totals[run * task.n_outputs + output], first == node.first
            fresh &= output == 0
            carried = total_of(shared, MISSING) * missing_left
            for tile in range(0, n_cuts if cuda.threadIdx.x < WARP else 0, WARP):
                place = tile + lane_number()
                own = total_of(shared, shared.code[place]) if place < n_cuts else 0
                left, carried = warp_running_sum(own, carried)
                if place < n_cuts:
                    terms = 0 if fresh else shared.left_terms[place]
                    shared.left_terms[place] = level.plus_term(task, terms, left)
                    terms = 0 if fresh else shared.right_terms[place]
                    shared.right_terms[place] = level.plus_term(task, terms, total - left)
