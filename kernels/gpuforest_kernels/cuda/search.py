"""The kernels that look for splits. In each, a block is one warp."""

from typing import Any

import numpy as np

from gpuforest_kernels.cuda.categories import keep_order
from gpuforest_kernels.cuda.columns import BinMatrix, column_at, is_constant
from gpuforest_kernels.cuda.frontier import (
    FIRST_PART,
    N_PARTS,
    N_SLICED,
    N_TOTALS,
    NEXT_CANDIDATE,
    OFFSET,
    STRIDE,
    Case,
    Frontier,
    Measured,
    Samples,
    node_at,
    pairs_of,
)
from gpuforest_kernels.cuda.histograms import (
    Histogram,
    add_pairs,
    add_slice,
    clear,
    shared_sizes,
    sliced_histogram,
)
from gpuforest_kernels.cuda.integers import add32, bits_below, top_bit, u32
from gpuforest_kernels.cuda.jit import cuda, device_function, has_files, specialised
from gpuforest_kernels.cuda.scheduling import Schedule
from gpuforest_kernels.cuda.scoring import (
    N_BEST_FIELDS,
    NO_FLOOR,
    BestSplits,
    forget_best,
    write_best,
)
from gpuforest_kernels.cuda.short_lists import MAX_PAIRS, RowLists, search_short_lists
from gpuforest_kernels.cuda.sweeping import search_histogram
from gpuforest_kernels.cuda.warps import WARP, ballot, lane_number
from gpuforest_kernels.rules import random
from gpuforest_kernels.rules.primitives import i64, quotient, remainder
from gpuforest_kernels.tables import GINI, Array, Batch

MAX_REGISTERS = 96
MAX_PROBES_PER_WARP = 1 << 23  # that one warp may make in a launch past `max_features`
_FINISHED = 2**31 - 1  # a `NEXT_CANDIDATE` past any feature


def is_compiled() -> bool:
    """Whether any case of `search`, which takes longest to compile, is on disk."""
    return has_files(search(Case(GINI, False, False)))


@device_function
def candidate_feature(
    batch: Batch, tree: int, n_features: int, stats: Array, candidate: int
) -> int:
    tree = u32(tree)
    order = random.feature_order(batch.seed[tree], n_features, batch.barred_feature[tree])
    place = remainder(stats[OFFSET] + i64(candidate) * stats[STRIDE], batch.n_usable[tree])
    return random.feature_at(order, place)


@specialised(max_registers=MAX_REGISTERS)
def fill_histograms(case: Case) -> Any:
    """A warp owns one candidate in one slice of a huge node."""
    shape, n_places = shared_sizes(case)

    def fill_histograms(
        columns: BinMatrix,
        batch: Batch,
        samples: Samples,
        front: Frontier,
        measured: Measured,
        work: Schedule,
    ) -> None:
        planes, places = cuda.shared.array(shape, np.uint32), cuda.shared.array(n_places, np.uint8)
        histogram = Histogram(planes, places, cuda.shared.array(1, np.int64), work.histograms)
        candidate = quotient(i64(_own_block(work)), len(work.slices))
        number, first, stop = work.slices[_own_block(work) - candidate * len(work.slices)]
        node = node_at(case, samples, front, measured, number)
        if candidate >= node.stats[N_SLICED]:
            return
        n_features = len(columns.binned.location)
        feature = candidate_feature(batch, front.tree[number], n_features, node.stats, candidate)
        if is_constant(columns, feature):
            return
        column = column_at(columns, feature, case.rare)
        if case.categorical:
            keep_order(histogram)
        for which in range(node.stats[N_TOTALS]):
            begin, end = pairs_of(case, node, which)
            begin, end = max(begin, u32(first)), min(end, u32(stop))
            if begin < end:
                clear(case, planes)
                cuda.syncwarp()  # lanes add to bins that others have cleared
                any_stored = add_pairs(case, columns, column, node, histogram, which, begin, end)
                cuda.syncwarp()  # and read bins that others have added to
                if ballot(any_stored):
                    add_slice(case, histogram, sliced_histogram(node, candidate) + which)

    return fill_histograms


@device_function
def _own_block(work: Schedule) -> int:
    return add32(work.first_block, cuda.blockIdx.x)


@device_function
def _own_node(work: Schedule) -> int:
    return u32(work.part_node[_own_block(work)])


@device_function
def _n_pairs(front: Frontier, number: int) -> int:
    return i64(front.start[add32(number, 1)] - front.start[number])


@device_function
def _candidates(
    n_further: int, batch: Batch, front: Frontier, measured: Measured, work: Schedule
) -> tuple[int, int]:
    """The range of candidates that this block is to search."""
    stats, tree = measured.stats[_own_node(work)], u32(front.tree[_own_node(work)])
    part, n_candidates = _own_block(work) - stats[FIRST_PART], batch.max_features[tree]
    if not n_further:
        first, stop = n_candidates * part, n_candidates * (part + 1)
        return u32(quotient(first, stats[N_PARTS])), u32(quotient(stop, stats[N_PARTS]))
    if part or stats[NEXT_CANDIDATE] == _FINISHED:
        return u32(0), u32(0)
    first = max(n_candidates, stats[NEXT_CANDIDATE])
    n_further = min(n_further, quotient(MAX_PROBES_PER_WARP, _n_pairs(front, _own_node(work))) + 1)
    return u32(first), u32(min(first + n_further, batch.n_usable[tree]))


@device_function
def _next_group(first: int, first_usable: bool) -> int:
    """The end of a group of candidates, which `scoring.score_inputs` needs aligned."""
    return u32((first | 31) + 1 if first_usable else first + WARP)


@specialised(max_registers=MAX_REGISTERS)
def search(case: Case) -> Any:
    """A warp owns a part, and takes its candidates 32 at a time.

    In later launches, a node that has found no split goes through `n_further` of its other
    features, in the warp of its first part, and takes the first that can be split.
    """
    shape, n_places = shared_sizes(case)

    def search(
        n_further: int,
        short_pairs: int,
        columns: BinMatrix,
        batch: Batch,
        samples: Samples,
        front: Frontier,
        measured: Measured,
        work: Schedule,
        best_splits: BestSplits,
    ) -> None:
        first_usable = n_further > 0 and not case.gathered
        first, stop = _candidates(n_further * first_usable, batch, front, measured, work)
        if first >= stop:
            return
        best = cuda.shared.array((N_BEST_FIELDS, WARP), np.int64)
        lists = RowLists(
            cuda.shared.array(WARP, np.uint32),
            cuda.shared.array(WARP, np.uint32),
            cuda.shared.array((WARP, WARP), np.uint16),
            cuda.shared.array(WARP, np.uint64),
        )
        histogram = Histogram(
            cuda.shared.array(shape, np.uint32),
            cuda.shared.array(n_places, np.uint8),
            cuda.shared.array(n_places, np.int64),
            work.histograms,
        )
        floor, n_features = NO_FLOOR, len(columns.binned.location)
        forget_best(best)
        while first < stop and not (first_usable and floor > NO_FLOOR):
            end = min(stop, _next_group(first, first_usable))
            cuda.syncwarp()  # no lane still reads the last group's features
            number = _own_node(work)  # read anew, so as not to hold registers
            node = node_at(case, samples, front, measured, number)
            candidate, varies = add32(first, lane_number()), False
            if candidate < end:
                feature = candidate_feature(
                    batch, front.tree[number], n_features, node.stats, candidate
                )
                lists.feature[lane_number()], varies = feature, not is_constant(columns, feature)
            cuda.syncwarp()  # every lane reads all of the features

            long = ballot(varies)  # a bit for each candidate that has yet to be searched
            is_small = node.stop_pair - node.first_pair <= min(short_pairs, MAX_PAIRS)
            if is_small and first >= node.stats[N_SLICED]:
                floor, long = search_short_lists(
                    case, first_usable, columns, node, lists, first, long, best, floor
                )
            while long:
                i = top_bit(long)
                long, own = u32(long & bits_below(i)), lists.feature[i]
                floor = search_histogram(
                    case, first_usable, columns, node, histogram, own, add32(first, i), best, floor
                )
            first = _next_group(first, first_usable)

        stats, part = measured.stats[_own_node(work)], _own_block(work)
        if floor > NO_FLOOR:
            write_best(case, stats, best, floor, best_splits, part)
        if lane_number() == 0:
            if floor > NO_FLOOR:
                cuda.atomic.max(stats, NEXT_CANDIDATE, _FINISHED)
                return
            best_splits.score[part] = -np.inf
            if first_usable:
                stats[NEXT_CANDIDATE] = stop
                if stop < batch.n_usable[u32(front.tree[_own_node(work)])]:
                    cuda.atomic.add(work.unfinished, 0, _n_pairs(front, _own_node(work)))

    return search
