"""Share a depth's search out among warps, so that neither huge nor tiny nodes idle the device.

A *probe* tests one pair against one candidate feature. A node's candidates are divided into *parts*
of a few thousand probes, and a warp searches each part. A huge node's pairs are first divided into
*slices* as well, and many warps add these up into histograms in global memory.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.cuda.device import Device
from gpuforest_kernels.cuda.frontier import (
    FIRST_HISTOGRAM,
    FIRST_PART,
    KEY,
    N_PARTS,
    N_SLICED,
    N_TOTALS,
    OFFSET,
    STRIDE,
    Case,
    Frontier,
    Measured,
    limits_of,
)
from gpuforest_kernels.cuda.jit import cuda, device_function, specialised
from gpuforest_kernels.cuda.measuring import set_limits
from gpuforest_kernels.cuda.warps import thread_number
from gpuforest_kernels.rules import random, scores
from gpuforest_kernels.rules.primitives import i64, quotient
from gpuforest_kernels.tables import N_BINS, SQUARED_ERROR, Array, Batch, Task

_PARTS, _SLICES, _HISTOGRAMS = range(3)
_MAX_PARTS_PER_NODE = 2048  # since one thread compares their results
_MAX_PARTS_PER_DEPTH = 1 << 20  # beyond one for each node
_SLICE_GROWTH = 8  # a depth with work enough for the device has slices this many times as long


class Tuning(NamedTuple):
    """How work is divided. None of it changes a tree."""

    part_probes: int = 4096
    slice_pairs: int = 256  # at least
    run_pairs: int = 32  # a node is sliced only if its runs have this many, on average
    busy_warps: int = 4096  # that keep the device busy
    histograms: int = 1 << 15  # in global memory at once
    short_pairs: int = 2048  # the largest node in which `short_lists` are tried
    cache_bytes: int = 1 << 25  # that the whole GPU shares
    gather_cost: int = 8  # sectors for a visit, as which `gathering` is weighed against probes
    # The most work in a launch, in nanoseconds of one CPU thread. A display's watchdog allows two
    # seconds, and we take a small card to be at least ten times as fast as that thread.
    launch_cost: int = 1 << 32

    def launches(self, n_items: int, cost: float) -> Iterator[tuple[int, int]]:
        """The ranges of items, of that cost each, that may each be one launch."""
        step = max(int(self.launch_cost // cost), 1)
        return ((first, min(first + step, n_items)) for first in range(0, n_items, step))

    def within(self, n_bytes: int) -> "Tuning":
        """With no more histograms than fit in that much memory, at three planes each."""
        return self._replace(histograms=min(self.histograms, n_bytes // (3 * 8 * N_BINS)))


class Schedule(NamedTuple):
    """The parts and slices of one depth."""

    part_node: Array  # int32 (parts). A node's parts stand together, in order of candidate
    slices: Array  # int32 (slices, 3): the node, and the range of its pairs
    histograms: Array  # int64 (histograms * planes, N_BINS): see `histograms`
    unfinished: Array  # int64 (1): the pairs of the nodes that are to go on to more candidates
    first_block: int = 0  # of a launch that is one of several


def schedule(
    device: Device,
    case: Case,
    tuning: Tuning,
    inputs: tuple[Task, Batch, Frontier, Measured, Array],
    depth: int,
    max_features: int,
) -> Schedule:
    """The work for the nodes that may be split. `inputs` are the arguments of `set_limits`."""
    xp, front = device.xp, inputs[2]
    n_nodes, n_pairs = len(front.tree), len(front.pairs)
    n_probes, min_pairs = n_pairs * max_features, tuning.slice_pairs
    tuning = tuning._replace(
        part_probes=max(tuning.part_probes, n_probes // _MAX_PARTS_PER_DEPTH),
        slice_pairs=min(max(n_probes // tuning.busy_warps, min_pairs), _SLICE_GROWTH * min_pairs),
    )
    part_node = xp.empty(n_nodes + n_probes // tuning.part_probes, xp.int32)
    slices, counts = xp.empty((n_pairs // tuning.slice_pairs, 3), xp.int32), xp.zeros(4, xp.int64)
    device.for_each(divide_work(case), n_nodes, *inputs, depth, tuning, counts, part_node, slices)

    n_parts, n_slices, n_histograms, _ = device.download(counts).tolist()
    n_planes = 1 + (case.criterion == SQUARED_ERROR) + case.weighted
    shape = min(n_histograms, tuning.histograms) * n_planes, N_BINS
    return Schedule(part_node[:n_parts], slices[:n_slices], xp.zeros(shape, np.int64), counts[-1:])


@specialised
def divide_work(case: Case) -> Any:
    """A thread owns a node."""

    def divide_work(
        task: Task,
        batch: Batch,
        front: Frontier,
        measured: Measured,
        roots: Array,
        depth: int,
        tuning: Tuning,
        counts: Array,
        part_node: Array,
        slices: Array,
    ) -> None:
        number = thread_number()
        if number >= len(front.tree):
            return
        stats, tree, key = measured.stats[number], front.tree[number], front.key[number]
        is_mixed = set_limits(case, task, batch, front, measured, roots, number)
        has_room = scores.has_room(limits_of(stats), task.min_split)
        if not (is_mixed and has_room and depth < batch.max_depth[tree]):
            return
        stats[KEY] = key
        stats[OFFSET], stats[STRIDE] = random.feature_walk(key, batch.n_usable[tree], task.primes)

        first, stop = i64(front.start[number]), i64(front.start[number + 1])
        n_candidates = batch.max_features[tree]
        n_parts = quotient((stop - first) * n_candidates, tuning.part_probes)
        n_parts = max(min(n_parts, n_candidates, _MAX_PARTS_PER_NODE), 1)
        stats[FIRST_PART], stats[N_PARTS] = cuda.atomic.add(counts, _PARTS, n_parts), n_parts
        for part in range(stats[FIRST_PART], stats[FIRST_PART] + n_parts):
            part_node[part] = number
        n_runs = 1 if case.criterion == SQUARED_ERROR else stats[N_TOTALS]
        if stop - first >= max(2 * tuning.slice_pairs, tuning.run_pairs * n_runs):
            _slice(tuning, stats, number, first, stop, n_candidates, counts, slices)

    return divide_work


@device_function
def _slice(
    tuning: Tuning,
    stats: Array,
    number: int,
    first: int,
    stop: int,
    n_candidates: int,
    counts: Array,
    slices: Array,
) -> None:
    """List a node's slices, if there is still room for its histograms."""
    needed = n_candidates * stats[N_TOTALS]
    if needed > tuning.histograms:
        return
    stats[FIRST_HISTOGRAM] = cuda.atomic.add(counts, _HISTOGRAMS, needed)
    if stats[FIRST_HISTOGRAM] + needed > tuning.histograms:
        return
    stats[N_SLICED], n_slices = n_candidates, quotient(stop - first, tuning.slice_pairs)
    at = cuda.atomic.add(counts, _SLICES, n_slices)
    for i in range(n_slices):
        slices[at + i, 0] = number
        slices[at + i, 1] = first + quotient((stop - first) * i, n_slices)
        slices[at + i, 2] = first + quotient((stop - first) * (i + 1), n_slices)
