"""Search all features of a regression node at once, in a histogram that is filled row by row.

Of two siblings only the smaller one's rows are read. The larger one's histogram is their parent's
less that. Histograms are kept in numbered *slots*: the larger sibling takes over its parent's, and
the smaller one takes the next, which is free because smaller children are finished first.

    slot 0   root -> its larger child -> that one's larger child
    slot 1           its smaller child, whose subtree is finished first; then the next smaller child
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gpuforest_kernels.cpu import column_wise, gathering, histograms
from gpuforest_kernels.cpu.gathering import Candidates
from gpuforest_kernels.cpu.jit import inlined, prefetch, u
from gpuforest_kernels.cpu.lanes import LANES, add_pair, load, store, zeros
from gpuforest_kernels.cpu.layouts import BLOCK_BINS, Columns, RowWise
from gpuforest_kernels.cpu.splits import Node, Parameters, Part, Split, no_split
from gpuforest_kernels.cpu.target_histograms import Extra, fill_default_pair, scan
from gpuforest_kernels.cpu.targets import Targets
from gpuforest_kernels.tables import Array

_AHEAD = 8  # rows, whose bins are asked for before they are needed
_LINES_AHEAD = 48  # of a parent's histogram, likewise


class Slots(NamedTuple):
    row_wise: RowWise
    min_rows: int  # of a node whose values repay a pass over every bin
    # A slot has the pairs of all bins, and then their samples if those must be counted.
    first: Array  # int64 (bins * 2 or 3): slot 0
    later: Array  # int64 (slots - 1, bins * 2 or 3)
    spare: Array  # int64: the same for one block, which is not kept
    candidate: Array  # int32 (2, features): its number in each sibling, or -1
    running: Array  # int64 (1)


def allocate(row_wise: RowWise, min_rows: int, n_slots: int, must_count: bool) -> Slots:
    size = (2 + must_count) * int(row_wise.bin_start[-1])
    kept = zeros(n_slots * size).reshape(n_slots, size)
    spare = zeros(3 * BLOCK_BINS)
    candidate = np.empty((2, len(row_wise.bin_start) - 1), "i4")
    return Slots(row_wise, min_rows, kept[0], kept[1:], spare, candidate, np.empty(1, "i8"))


class HistogramPool:
    """Slots that pass from thread to thread. They are used again, since fresh pages are slow."""

    def __init__(self, n_bins: int, must_count: bool) -> None:
        self.size, self._idle = (2 + must_count) * n_bins, list[Array]()
        self._n_made = 0

    def has_room(self, max_histograms: int) -> bool:
        return bool(self._idle) or self._n_made < max_histograms

    def take(self) -> Array:
        try:
            return self._idle.pop()
        except IndexError:
            self._n_made += 1
            return zeros(self.size)

    def give_back(self, histograms: Iterable[Array]) -> None:
        self._idle.extend(histograms)


@inlined
def search_siblings(
    statistics: Targets,
    columns: Columns,
    slots: Slots,
    params: Parameters,
    part: Part,
    candidates: Candidates,
    by_column: column_wise.ColumnWise,
    nodes: tuple[Node, Node],
    wanted: tuple[bool, bool],
    slot: int,
    keep: bool,
) -> tuple[Split, Split]:
    """The best splits of the `wanted` siblings, in the part's share of the features.

    Those must have the root's scale. The root's own sibling has no rows.
    With `keep`, the histograms are left in their slots.
    """
    sums, counts = statistics.sums[0], statistics.counts
    row_wise, must_count = slots.row_wise, nodes[0].summary.must_count
    for sibling in range(2):
        if wanted[sibling]:
            _number_candidates(params, nodes[sibling].key, candidates, slots.candidate[sibling])
    read = 1 if len(nodes[1].rows) else 0  # the sibling whose rows are read
    rows, larger, smaller = nodes[read].rows, no_split(), no_split()
    weight, n_samples = nodes[read].weight, nodes[read].limits.n_samples
    target = nodes[read].summary.total[0] if wanted[read] else 0
    for row in rows[: 0 if wanted[read] else len(rows)]:
        target += sums[row, 1]
    is_large = len(rows) >= by_column.min_rows
    column_wise.take_rows(by_column, rows[: len(rows) * is_large], sums)

    for block in range(part.share, len(row_wise.block_start) - 1, part.n_shares):
        if params.interrupt[0]:
            break
        features = range(row_wise.block_start[block], row_wise.block_start[block + 1])
        first = row_wise.bin_start[features.start]
        n_bins, width = row_wise.bin_start[features.stop] - first, 2 + must_count
        parent = (slots.later[slot - 1] if slot else slots.first)[width * first :]
        own = (slots.later[slot, width * first :] if read else parent) if keep else slots.spare
        if not is_large:
            _clear(own, width * n_bins)
            _fill(row_wise.start[block], row_wise.bins, rows, sums, own)
        if must_count:
            _count(row_wise.start[block], row_wise.bins, rows, counts, own[2 * n_bins :])
        for feature in features:  # All that is left to do for one is done while it is in the cache.
            at, size = _bins_of(row_wise, feature, first)
            pairs, samples = own[2 * at :], own[2 * n_bins + at :]
            if is_large:
                _clear(pairs, 2 * size)
                column_wise.fill(by_column, columns, feature, pairs)
            occupied, default = (1 << size // LANES) - 1, columns.binned.bins.default[u(feature)]
            if default and occupied:
                fill_default_pair(pairs, occupied, default, weight, target)
                if must_count:
                    histograms.fill_default(samples, 0, occupied, default, n_samples)

            for sibling in range(read, -1, -1):
                if not wanted[sibling]:
                    continue
                if sibling < read:
                    rest = parent if keep else own
                    _subtract(parent, own, rest, 2 * at, 2 * size)
                    _subtract(parent, own, rest, 2 * n_bins + at, size * must_count)
                    pairs, samples = rest[2 * at :], rest[2 * n_bins + at :]
                candidate = slots.candidate[sibling, u(feature)]
                if candidate >= 0:
                    extra = Extra(samples, slots.running, 1 - must_count, 1)
                    best = smaller if sibling else larger
                    best = scan(pairs, extra, occupied, nodes[sibling], candidate, best)
                    larger, smaller = (larger, best) if sibling else (best, smaller)
    column_wise.forget_rows(by_column, rows[: len(rows) * is_large])
    return larger, smaller


@inlined
def _number_candidates(params: Parameters, key: int, candidates: Candidates, number: Array) -> None:
    for feature in range(len(number)):
        number[u(feature)] = -1
    n_done = 0
    while n_done < params.max_features:
        n_listed = gathering.list_candidates(
            params, key, n_done, params.max_features, 1, candidates
        )
        for i in range(n_listed):
            number[u(candidates.feature[u(i)])] = n_done + i
        n_done += n_listed


@inlined
def _bins_of(row_wise: RowWise, feature: int, block_first: int) -> tuple[int, int]:
    """A feature's first bin in its block, and its number of bins."""
    first, stop = row_wise.bin_start[u(feature)], row_wise.bin_start[u(feature + 1)]
    return first - block_first, stop - first


@inlined
def _clear(histogram: Array, size: int) -> None:
    for at in range(size):
        histogram[u(at)] = 0


@inlined
def _fill(start: Array, bins: Array, rows: Array, sums: Array, pairs: Array) -> None:
    for i in range(len(rows)):
        row, later = rows[u(i)], rows[u(min(i + _AHEAD, len(rows) - 1))]
        prefetch(start, rows[u(min(i + 2 * _AHEAD, len(rows) - 1))])
        prefetch(sums, 2 * later)
        prefetch(bins, start[later])
        prefetch(bins, start[later + u(1)] - 1)
        weight, target = sums[row, 0], sums[row, 1]
        for at in range(start[row], start[row + u(1)]):
            add_pair(pairs, 2 * bins[u(at)], weight, target)


@inlined
def _count(start: Array, bins: Array, rows: Array, counts: Array, samples: Array) -> None:
    for row in rows:
        count = counts[row]
        for at in range(start[row], start[row + u(1)]):
            samples[bins[u(at)]] += count


@inlined
def _subtract(parent: Array, smaller: Array, larger: Array, first: int, size: int) -> None:
    """Write `parent` less `smaller` into `larger`, which is one of those two."""
    for at in range(first, first + size, LANES):
        prefetch(parent, at + _LINES_AHEAD * LANES)
        store(larger, at, load(parent, at) - load(smaller, at))
