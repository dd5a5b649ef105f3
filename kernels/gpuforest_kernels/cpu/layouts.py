"""A binned matrix in the forms that growing reads. Copies are made only if a job repays them."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.cpu.bitmaps import Bitmaps
from gpuforest_kernels.cpu.jit import inlined, kernel, lowest_bit, prefetch, read_only, u
from gpuforest_kernels.cpu.lanes import LANES, whole_vectors, zeros
from gpuforest_kernels.host import starts
from gpuforest_kernels.rules.bins import first_at_least
from gpuforest_kernels.rules.primitives import i64, popcount
from gpuforest_kernels.tables import MISSING, Array, Binned

ForEach = Callable[[Callable[[Any], Any], Iterable[Any]], object]

_BLOCK_ROWS = 512  # that are transposed at a time: a line of the cache in each feature's bitmap
_AHEAD = 8  # features, whose words are asked for before they are needed
MAX_FEATURES, MAX_ROWS = 2**16 - 1, 2**24
BLOCK_BINS = 1 << 15  # of a histogram that is filled at a time
_MIN_BLOCK_VALUES = 8  # of a row, in a block that is made only so that threads can share

_UNORDERED = 2  # a `kind` of feature. That of the others is whether a bin lies under the default
NO_DENSE = np.empty((0, 0), "u1")


class Columns(NamedTuple):
    binned: Binned
    bitmaps: Bitmaps
    top: Array  # uint8 (features): the highest bin that occurs
    kind: Array  # uint8 (features): see `min_for_short_list`
    dense: Array = NO_DENSE  # uint8 (features, rows): every row's bin, if most are stored anyway


class ByRow(NamedTuple):
    """The transpose: a line for each row, whose positions are the features' `location`.

    Prefix counts are uint16, which allows `MAX_FEATURES` with a bitmap. The values of rare
    features are listed, and their positions are past those: see `position_of`.
    """

    bitmaps: Bitmaps
    start: Array  # int64 (rows + 1): in `bitmaps.stored`
    rare_start: Array  # int64 (rows + 1)
    rare: Array  # uint32: position * 256 + bin
    max_rows: int  # of a node that reads it
    longest: int  # the most values in a row


_NO_BITMAPS = Bitmaps(np.empty(0, "u8"), np.empty(0, "u2"), np.empty(0, "u1"), 0)
NO_ROWS = read_only(
    ByRow(_NO_BITMAPS, np.empty(0, "i8"), np.empty(0, "i8"), np.empty(0, "u4"), 0, 0)
)
NO_ENTRIES = np.empty(0, "u4")


class RowWise(NamedTuple):
    """Each row's stored values, as the bins that they add to in a histogram of all features.

    Features come in blocks, so that the part being filled stays in cache.
    """

    block_start: Array  # int64 (blocks + 1): features
    bin_start: Array  # int64 (features + 1): multiples of a vector's length
    start: Array  # int64 (blocks, rows + 1): in `bins`
    bins: Array  # uint16: counted from the block's first


def columns_of(binned: Binned) -> Columns:
    bins, (filled,) = binned.bins, np.nonzero(np.diff(binned.start))
    top = bins.default.copy()
    if len(filled):
        stored_top = np.maximum.reduceat(binned.stored, binned.start[filled])
        top[filled] = np.maximum(top[filled], stored_top)
    kind = np.where(bins.categorical | (top == MISSING), _UNORDERED, bins.default > 0).astype("u1")
    words = binned.bitmap.reshape(-1), binned.prefix_count.reshape(-1)
    bitmaps = Bitmaps(*words, binned.stored, binned.bitmap.shape[1])
    return read_only(Columns(binned, bitmaps, top, kind))


@inlined
def min_for_short_list(columns: Columns, feature: int, n_rows: int) -> int:
    """The items that a candidate must have, if all its splits are to be those of its items.

    That fails with categories, missing values, or rows in a default bin that is not the lowest.
    """
    return max(columns.kind[u(feature)] * n_rows, 1)


def _words_of_row(binned: Binned) -> int:
    return whole_vectors(-(-len(binned.bitmap) // 64))


def by_row_bytes(binned: Binned, n_rows: int) -> int:
    return n_rows * (8 + 10 * _words_of_row(binned)) + len(binned.stored)


def by_row(binned: Binned, n_rows: int, for_each: ForEach) -> ByRow:
    (features,), n_words = np.nonzero(binned.location >= 0), _words_of_row(binned)
    size, n_values = n_rows * n_words, np.diff(binned.start)[features].sum()
    bitmaps = Bitmaps(zeros(size, "u8"), np.empty(size, "u2"), np.empty(n_values, "u1"), n_words)
    start = np.full(n_rows + 1, n_values)

    def transpose(first: int) -> None:
        stop, scratch = min(first + _BLOCK_ROWS, n_rows), np.empty(_BLOCK_ROWS, "u4")
        _transpose_rows(binned, features, first, stop, scratch, bitmaps, start)

    for_each(transpose, range(0, n_rows, _BLOCK_ROWS))
    rare_start, rare = np.zeros(n_rows + 1, "i8"), np.empty(len(binned.stored) - n_values, "u4")
    _transpose_rare(binned, np.flatnonzero(binned.location < 0), rare_start, rare)
    longest = int(np.diff(start + rare_start).max())
    return read_only(ByRow(bitmaps, start, rare_start, rare, n_rows, longest))


@inlined
def position_of(binned: Binned, feature: int) -> int:
    """A feature's position in the lines of `ByRow`."""
    location = binned.location[feature]
    return location if location >= 0 else len(binned.bitmap) + i64(feature)


def dense_bins(binned: Binned, n_rows: int, for_each: ForEach) -> Array:
    """The table `Columns.dense`."""
    dense = np.empty((len(binned.location), n_rows), "u1")

    def fill(features: tuple[int, int]) -> None:
        _fill_dense(binned, *features, np.empty(n_rows, "u4"), dense)

    for_each(fill, _feature_groups(binned))
    return read_only(dense)


def _feature_groups(binned: Binned) -> Iterable[tuple[int, int]]:
    """Ranges of features that have about a million stored values each."""
    edges = np.searchsorted(binned.start, np.arange(0, len(binned.stored) + 1, 1 << 20)).tolist()
    return pairwise([*edges, len(binned.location)])


def entries_of(binned: Binned, n_rows: int, for_each: ForEach) -> Array:
    """uint32: row * 256 + bin, for each value of `binned.stored`. It allows `MAX_ROWS`."""
    entries = np.empty(len(binned.stored), "u4")
    groups = _feature_groups(binned)
    for_each(lambda features: _list_entries(binned, *features, n_rows, entries), groups)
    return entries


def bin_starts(columns: Columns) -> Array:
    """Where each feature's bins start in a histogram of all. One that stores nothing has none."""
    n_vectors = (columns.top // LANES + 1) * (np.diff(columns.binned.start) > 0)
    return starts(np, n_vectors) * LANES


def row_wise(columns: Columns, n_rows: int, n_threads: int, for_each: ForEach) -> RowWise:
    """List the bins of each row, in blocks that up to `n_threads` can share equally."""
    binned, bin_start = columns.binned, bin_starts(columns)
    n_threads = max(min(n_threads, len(binned.stored) // (_MIN_BLOCK_VALUES * n_rows)), 1)
    n_blocks = -(-bin_start[-1] // ((BLOCK_BINS - MISSING - 1) * n_threads)) * n_threads
    shares = np.arange(1, n_blocks) * bin_start[-1] // n_blocks
    block_start = np.unique([0, *np.searchsorted(bin_start, shares), len(binned.location)])
    start = np.zeros((len(block_start) - 1, n_rows + 1), "i8")
    row_bins = np.empty(len(binned.stored), "u2")

    def transpose(block: tuple[int, tuple[int, int]]) -> None:
        number, (first, stop) = block
        _list_row_bins(
            binned, first, stop, bin_start, np.empty(n_rows, "u4"), start[number], row_bins
        )

    for_each(transpose, enumerate(pairwise(block_start.tolist())))
    return read_only(RowWise(block_start, bin_start, start, row_bins))


@inlined
def stored_rows(binned: Binned, feature: int, first: int, stop: int, rows: Array) -> tuple:
    """List which of the rows first to stop a feature stores. `first` is a multiple of 64.

    Returns their number, and how many it stores before them.
    """
    location, n_rows = binned.location[feature], 0
    if location < 0:
        listed = binned.rows[~location:][: binned.start[feature + 1] - binned.start[feature]]
        before = first_at_least(listed, 0, len(listed), first)
        while before + n_rows < len(listed) and listed[u(before + n_rows)] < stop:
            rows[u(n_rows)], n_rows = listed[u(before + n_rows)], n_rows + 1
        return n_rows, before
    for word in range(first >> 6, (stop + 63) >> 6):
        bits = binned.bitmap[u(location), u(word)]
        while bits:
            rows[u(n_rows)] = word * 64 + lowest_bit(bits)
            n_rows, bits = n_rows + 1, bits & bits - u(1)
    return n_rows, i64(binned.prefix_count[location, first >> 6])


@inlined
def _prefetch_words(binned: Binned, location: int, row: int) -> None:
    prefetch(binned.bitmap, location * binned.bitmap.shape[1] + (row >> 6))
    prefetch(binned.prefix_count, location * binned.bitmap.shape[1] + (row >> 6))


@kernel
def _transpose_rows(
    binned: Binned,
    features: Array,
    first: int,
    stop: int,
    rows: Array,
    lines: Bitmaps,
    start: Array,
) -> None:
    """Fill in some rows of the transpose: first their bits, and then their bins, from the last."""
    n_words, total = lines.n_words, 0
    for location in range(len(features)):
        _prefetch_words(binned, location + _AHEAD, first)
        n_rows, before = stored_rows(binned, features[location], first, stop, rows)
        total += before
        for row in rows[:n_rows]:
            lines.bitmap[u(row * n_words + (location >> 6))] |= u(1) << u(location & 63)
    for row in range(first, stop):
        count = 0
        for at in range(row * n_words, (row + 1) * n_words):
            lines.prefix_count[u(at)], count = count, count + popcount(lines.bitmap[u(at)])
        start[row] = total = total + count
    for location in range(len(features) - 1, -1, -1):
        later = max(location - _AHEAD, 0)
        _prefetch_words(binned, later - _AHEAD, first)
        prefetch(
            binned.stored, binned.start[features[later]] + binned.prefix_count[later, first >> 6]
        )
        n_rows, before = stored_rows(binned, features[location], first, stop, rows)
        bins = binned.stored[binned.start[features[location]] + before :]
        for i in range(n_rows):
            start[rows[u(i)]] = at = start[rows[u(i)]] - 1
            lines.stored[u(at)] = bins[u(i)]


@kernel
def _transpose_rare(binned: Binned, features: Array, start: Array, rare: Array) -> None:
    """A counting sort by row. `start` is zero."""
    for feature in features:
        for i in range(binned.start[feature + 1] - binned.start[feature]):
            start[binned.rows[u(~binned.location[feature] + i)]] += 1
    for row in range(1, len(start)):
        start[u(row)] += start[u(row - 1)]
    for feature in features:
        bins = binned.stored[binned.start[feature] : binned.start[feature + 1]]
        for i in range(len(bins)):
            row = binned.rows[u(~binned.location[feature] + i)]
            start[row] = at = start[row] - 1
            rare[u(at)] = position_of(binned, u(feature)) << 8 | bins[u(i)]


@kernel
def _fill_dense(binned: Binned, first: int, stop: int, rows: Array, dense: Array) -> None:
    for feature in range(first, stop):
        column, bins = dense[feature], binned.stored[binned.start[feature] :]
        for row in range(len(column)):
            column[u(row)] = binned.bins.default[feature]
        for i in range(stored_rows(binned, feature, 0, len(rows), rows)[0]):
            column[rows[u(i)]] = bins[u(i)]


@kernel
def _list_entries(binned: Binned, first: int, stop: int, n_rows: int, entries: Array) -> None:
    for feature in range(first, stop):
        own, bins = entries[binned.start[feature] :], binned.stored[binned.start[feature] :]
        for i in range(stored_rows(binned, feature, 0, n_rows, own)[0]):
            own[u(i)] = own[u(i)] << 8 | bins[u(i)]


@kernel
def _list_row_bins(
    binned: Binned,
    first: int,
    stop: int,
    bin_start: Array,
    rows: Array,
    start: Array,
    row_bins: Array,
) -> None:
    """Fill in one block of a `RowWise`, whose `start` is zero."""
    for feature in range(first, stop):
        for row in rows[: stored_rows(binned, feature, 0, len(rows), rows)[0]]:
            start[row] += 1
    total = binned.start[first]
    for row in range(len(start)):
        start[u(row)] = total = total + start[u(row)]
    for feature in range(stop - 1, first - 1, -1):
        bins = binned.stored[binned.start[feature] :]
        offset = bin_start[feature] - bin_start[first]
        for i in range(stored_rows(binned, feature, 0, len(rows), rows)[0]):
            start[rows[u(i)]] = at = start[rows[u(i)]] - 1
            row_bins[u(at)] = offset + bins[u(i)]
