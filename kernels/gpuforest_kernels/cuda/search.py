"""The kernels that look for splits. In each, a block is one warp."""

from typing import Any

import numpy as np

from gpuforest_kernels.cuda.categories import keep_order
from gpuforest_kernels.cuda.columns import Columns, column_at, is_constant
from gpuforest_kernels.cuda.histograms import Histogram, add_pairs, add_slice, clear, shared_sizes
from gpuforest_kernels.cuda.integers import bits_below, top_bit, u32
from gpuforest_kernels.cuda.jit import cuda, device_function, specialised
from gpuforest_kernels.cuda.level import (
    FIRST_PART,
    HAS_SPLIT,
    N_PARTS,
    N_SLICED,
    N_TOTALS,
    OFFSET,
    STRIDE,
    Case,
    Frontier,
    Level,
    Samples,
    node_at,
    pairs_of,
)
from gpuforest_kernels.cuda.scheduling import Work
from gpuforest_kernels.cuda.scoring import (
    N_BEST_FIELDS,
    NO_FLOOR,
    Goal,
    Proposals,
    forget_best,
    propose,
)
from gpuforest_kernels.cuda.short_lists import MOST_PAIRS, Lists, search_short_lists
from gpuforest_kernels.cuda.sweeping import search_histogram
from gpuforest_kernels.cuda.warps import WARP, ballot, lane_number
from gpuforest_kernels.rules import random
from gpuforest_kernels.rules.primitives import i64, quotient, remainder
from gpuforest_kernels.tables import Array, Batch

MAX_REGISTERS = 96


@device_function
def candidate_feature(
    batch: Batch, tree: int, n_features: int, facts: Array, candidate: int
) -> int:
    tree = u32(tree)
    order = random.feature_order(batch.seed[tree], n_features, batch.barred_feature[tree])
    place = remainder(facts[OFFSET] + i64(candidate) * facts[STRIDE], batch.n_usable[tree])
    return random.feature_at(order, place)


@specialised(max_registers=MAX_REGISTERS)
def fill_histograms(case: Case) -> Any:
    """A warp owns one candidate in one slice of a huge node."""
    shape, n_places = shared_sizes(case)

    def fill_histograms(
        columns: Columns, batch: Batch, samples: Samples, front: Frontier, level: Level, work: Work
    ) -> None:
        planes, places = cuda.shared.array(shape, np.uint32), cuda.shared.array(n_places, np.uint8)
        histogram = Histogram(planes, places, cuda.shared.array(1, np.int64), work.histograms)
        candidate = quotient(i64(cuda.blockIdx.x), len(work.slices))
        number, first, stop = work.slices[cuda.blockIdx.x - candidate * len(work.slices)]
        node = node_at(case, samples, front, level, number)
        if candidate >= node.facts[N_SLICED]:
            return
        n_features = len(columns.binned.location)
        feature = candidate_feature(batch, front.tree[number], n_features, node.facts, candidate)
        if is_constant(columns, feature):
            return
        column = column_at(columns, feature, case.rare)
        if case.categorical:
            keep_order(histogram)
        for which in range(node.facts[N_TOTALS]):
            begin, end = pairs_of(case, node, which)
            begin, end = max(begin, u32(first)), min(end, u32(stop))
            if begin < end:
                clear(case, planes)
                cuda.syncwarp()
                any_stored = add_pairs(case, columns, column, node, histogram, which, begin, end)
                cuda.syncwarp()
                if ballot(any_stored):
                    add_slice(case, node, histogram, candidate, which)

    return fill_histograms


@specialised(max_registers=MAX_REGISTERS)
def search(case: Case) -> Any:
    """A warp owns a part, and takes its candidates 32 at a time.

    With `goal.first_usable`, a node that has found no split tries its other features, in the warp
    of its first part.
    """
    shape, n_places = shared_sizes(case)

    def search(
        goal: Goal,
        short_pairs: int,
        columns: Columns,
        batch: Batch,
        samples: Samples,
        front: Frontier,
        level: Level,
        work: Work,
        proposals: Proposals,
    ) -> None:
        part = u32(cuda.blockIdx.x)
        number = u32(work.part_node[part])
        facts, tree = level.facts[number], u32(front.tree[number])
        own, n_candidates = part - facts[FIRST_PART], batch.max_features[tree]
        if goal.first_usable:
            if own or facts[HAS_SPLIT]:
                return
            first, stop = u32(n_candidates), u32(batch.n_usable[tree])
        else:
            first = u32(quotient(n_candidates * own, facts[N_PARTS]))
            stop = u32(quotient(n_candidates * (own + 1), facts[N_PARTS]))

        best = cuda.shared.array((N_BEST_FIELDS, WARP), np.int64)
        lists = Lists(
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
        node, floor = node_at(case, samples, front, level, number), NO_FLOOR
        forget_best(best)
        while first < stop and not (goal.first_usable and floor > NO_FLOOR):
            count = min(u32(stop - first), u32(WARP - (first & 31 if goal.first_usable else 0)))
            cuda.syncwarp()
            varies = False
            if lane_number() < count:
                n_features, candidate = len(columns.binned.location), u32(first + lane_number())
                feature = u32(candidate_feature(batch, tree, n_features, facts, candidate))
                lists.feature[lane_number()], varies = feature, not is_constant(columns, feature)
            cuda.syncwarp()
            long = ballot(varies)
            is_small = node.stop_pair - node.first_pair <= min(short_pairs, MOST_PAIRS)
            if is_small and first >= facts[N_SLICED]:
                floor, long = search_short_lists(
                    case, goal, columns, node, lists, first, long, best, floor
                )
            while long:
                i = top_bit(long)
                long, feature, candidate = (
                    u32(long & bits_below(i)),
                    lists.feature[i],
                    u32(first + i),
                )
                floor = search_histogram(
                    case, goal, columns, node, histogram, feature, candidate, best, floor
                )
            first = u32(first + count)

        if floor > NO_FLOOR:
            propose(case, facts, best, floor, proposals, part)
        if lane_number() == 0:
            if floor == NO_FLOOR:
                proposals.score[part] = -np.inf
            elif not goal.first_usable:
                cuda.atomic.max(facts, HAS_SPLIT, 1)

    return search
