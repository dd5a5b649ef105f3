"""Bin a matrix a group of features at a time: gather, sort, bin and pack each feature."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.cpu.jit import inlined, kernel, lowest_bit, prefetch, u
from gpuforest_kernels.cpu.lanes import LANES, whole_vectors, zeros
from gpuforest_kernels.host import empty_bins, locate_features, starts
from gpuforest_kernels.rules.bins import find_bins, sort_key, value_of_key
from gpuforest_kernels.rules.matrices import feature_of_entry
from gpuforest_kernels.rules.primitives import bit_length, i64
from gpuforest_kernels.tables import MISSING, Array, Binned, Bins, Matrix

_NAN_KEY = 2**32 - 1  # sorts last
_RARE_ROWS_PER_VALUE = 160  # from which listing a feature's rows is as quick as a bitmap
_FEW_VALUES = 1 << 16  # that are not worth dividing
_AHEAD = 6  # rows, whose entries are asked for before they are needed
_ROW_BITS = 31
_ROW_MASK = 2**_ROW_BITS - 1


class FeatureGroup(NamedTuple):
    """Consecutive features' non-zero values, as keys that sort by value and hold the row."""

    first: int  # feature
    start: Array  # int64 (features + 1)
    cursor: Array  # int64 (features): where the next key goes
    keys: Array  # int64, with a spare one at the end


# Called with a range of features, this yields pieces of the matrix, each with its first row's
# number, that hold every value of those features once.
Tiles = Callable[[int, int], Iterable[tuple[int, Matrix]]]


class Binner:
    """Only the values of one *wave* of groups, a group for each thread, are held at once."""

    def __init__(
        self, tiles: Tiles, position: Array, in_threads: Callable[..., Any], n_threads: int
    ) -> None:
        self.tiles, self.position = tiles, position
        self.in_threads, self.n_threads = in_threads, n_threads
        self.n_rows = int(position.max()) + 1

    def bin(
        self, max_bins: Array, categorical: Array, n_waves: int | None, for_cpu: bool
    ) -> Binned:
        """Bin the matrix in `n_waves` passes, or with None in as many as suit one in memory.

        With `for_cpu`, a feature whose rows are quicker to go through than its bitmap lists them.
        """
        n_features = len(max_bins)
        sizes = self._count(n_features)
        entry_start = starts(np, sizes)
        min_values = 1 + for_cpu * (self.n_rows // _RARE_ROWS_PER_VALUE)
        location, n_bitmaps, n_rare = locate_features(sizes, self.n_rows, min_values)
        # An odd number of vectors spreads the features' bitmaps over all sets of the cache.
        words = n_bitmaps, whole_vectors(-(-self.n_rows // 64)) | LANES
        binned = Binned(
            location,
            bitmap=zeros(words[0] * words[1], "u8").reshape(words),
            prefix_count=np.empty(words, np.uint32),
            rows=np.empty(n_rare, np.uint32),
            start=np.empty(n_features, np.int64),
            stored=np.empty(entry_start[-1], np.uint8),
            bins=empty_bins(np, sizes, max_bins, categorical),
        )

        # Small groups stay in cache, so long as each row still gives a group a run of values.
        n_groups = max(entry_start[-1] // (48 * self.n_rows), entry_start[-1] >> 25)
        n_groups = (n_waves or max(n_groups // self.n_threads, 4)) * self.n_threads
        n_groups = n_groups if entry_start[-1] > _FEW_VALUES or n_waves else 1
        shares = np.linspace(0, entry_start[-1], n_groups + 1)[1:-1]
        edges = np.unique([0, *np.searchsorted(entry_start, shares), n_features]).tolist()
        n_stored = 0
        for wave in range(0, len(edges) - 1, self.n_threads):
            groups = self._gather(edges[wave : wave + self.n_threads + 1], entry_start)
            for packed in self.in_threads(partial(self._pack, max_bins, binned), groups):
                binned.stored[n_stored : n_stored + len(packed)] = packed
                n_stored += len(packed)
            del groups
        return binned._replace(start=starts(np, binned.start), stored=binned.stored[:n_stored])

    def _count(self, n_features: int) -> Array:
        def count(matrix: Matrix, position: Array, rows: tuple[int, int]) -> Array:
            sizes = np.zeros(n_features, np.int64)
            count_entries(matrix, position, *rows, sizes)
            return sizes

        sizes = np.zeros(n_features, np.int64)
        for matrix, position in self._placed(0, n_features):
            n_parts = max(
                self.n_threads if len(matrix.data) > _FEW_VALUES else 1, len(matrix.data) >> 26
            )
            parts = pairwise(np.linspace(0, len(position), n_parts + 1, dtype=int).tolist())
            sizes += sum(self.in_threads(partial(count, matrix, position), parts))
        return sizes

    def _gather(self, edges: list[int], entry_start: Array) -> list[FeatureGroup]:
        groups = []
        for first, stop in pairwise(edges):
            start = entry_start[first : stop + 1] - entry_start[first]
            groups.append(
                FeatureGroup(first, start, start[:-1].copy(), np.empty(start[-1] + 1, np.int64))
            )

        def gather(matrix: Matrix, position: Array, group: FeatureGroup) -> None:
            gather_entries(matrix, position, group, np.empty(256, np.int64))

        for matrix, position in self._placed(edges[0], edges[-1]):
            self.in_threads(partial(gather, matrix, position), groups)
        if any((group.cursor != group.start[1:]).any() for group in groups):
            raise ValueError("The matrix changed while it was being read.")
        return groups

    def _pack(self, max_bins: Array, binned: Binned, group: FeatureGroup) -> Array:
        """Fill in a group's part of `binned`, and return its stored bins."""
        keys, start, sizes = group.keys, group.start, np.diff(group.start)
        location = binned.location[group.first :][: len(sizes)]
        # Before keys are sorted by value, each rare feature's rows are listed in order of row.
        if len(rare := np.flatnonzero((location < 0) & (sizes > 0))):
            owner = np.repeat(rare, sizes[rare])
            entries = np.arange(len(owner)) + (start[:-1] - ~location + ~location[rare[0]])[owner]
            rows = np.sort(owner << _ROW_BITS | keys[entries] & _ROW_MASK) & _ROW_MASK
            binned.rows[~location[rare[0]] :][: len(rows)] = rows
        if sizes.min() == sizes.max():
            keys[:-1].reshape(len(sizes), sizes[0]).sort()
        else:
            for first, stop in pairwise(start.tolist()):
                if stop - first > 1:
                    keys[first:stop].sort()
        own = binned._replace(stored=np.empty(len(group.keys), np.uint8))
        scratch = np.empty(self.n_rows, np.float32), np.empty(self.n_rows, np.uint8)
        return own.stored[: pack_features(group, max_bins, own, *scratch)]

    def _placed(self, first: int, stop: int) -> Iterator[tuple[Matrix, Array]]:
        for first_row, matrix in self.tiles(first, stop):
            yield matrix, self.position[first_row : first_row + len(matrix.indptr) - 1]


@kernel
def count_entries(matrix: Matrix, position: Array, first: int, stop: int, sizes: Array) -> None:
    """Count each feature's non-zero values in some rows."""
    for row in range(first, stop):
        if position[row] >= 0:
            row_start = matrix.indptr[row]
            for entry in range(row_start, matrix.indptr[row + 1]):
                sizes[u(feature_of_entry(matrix, entry, row_start))] += matrix.data[u(entry)] != 0


@kernel
def gather_entries(matrix: Matrix, position: Array, group: FeatureGroup, begin: Array) -> None:
    """Write the keys of a group's non-zero values. `begin` is scratch space for some rows."""
    first, cursor, keys = group.first, group.cursor, group.keys
    for first_row in range(0, len(position), len(begin)):
        n_rows = min(len(begin), len(position) - first_row)
        indptr = matrix.indptr[first_row : first_row + n_rows + 1]
        _find_feature(matrix.indices, indptr, first, begin)
        for i in range(n_rows):
            later = begin[u(min(i + _AHEAD, n_rows - 1))]
            for entry in range(later, later + 48, 16):
                prefetch(matrix.data, entry)
                prefetch(matrix.indices, entry)
            place, row_start = position[first_row + i], indptr[i]
            for entry in range(begin[i], indptr[i + 1] * (place >= 0)):
                own, value = (
                    u(feature_of_entry(matrix, entry, row_start) - first),
                    matrix.data[u(entry)],
                )
                if own >= u(len(cursor)):
                    break
                key, at = sort_key(value) if value == value else _NAN_KEY, cursor[own]
                # A zero is written to the spare key at the end, which takes no branch.
                target = min(at | -i64(value == 0) & 2**62 - 1, len(keys) - 1)
                keys[u(target)] = key << _ROW_BITS | place
                prefetch(keys, at + 8)
                cursor[own] = at + (value != 0)


@inlined
def _find_feature(indices: Array, indptr: Array, feature: int, begin: Array) -> None:
    """Each row's first entry from that feature on. All rows bisect in step, so misses overlap."""
    n_rows, longest = len(indptr) - 1, 1
    for i in range(n_rows):
        begin[u(i)] = indptr[u(i)] + (0 if len(indices) else feature)
        longest = max(longest, indptr[u(i + 1)] - indptr[u(i)])
    for bit in range(bit_length(longest) - 1 if len(indices) and feature else -1, -1, -1):
        for i in range(n_rows):
            last = begin[u(i)] + (1 << bit) - 1
            is_before = indices[u(min(last, len(indices) - 1))] < feature
            begin[u(i)] += i64(is_before & (last < indptr[u(i + 1)])) << bit


@kernel
def pack_features(
    group: FeatureGroup, max_bins: Array, binned: Binned, values: Array, row_bins: Array
) -> int:
    """Bin and pack features from sorted keys. `binned.start` receives sizes, not yet starts."""
    first, start, keys, n_stored = group.first, group.start, group.keys, 0
    for feature in range(first, first + len(start) - 1):
        own = keys[start[feature - first] : start[feature - first + 1]]
        n_known = i64(0)
        for key in own:
            values[u(n_known)] = value_of_key(key >> _ROW_BITS)
            n_known += key >> _ROW_BITS != _NAN_KEY
        n_zeros = len(values) - len(own)
        find_bins(values, i64(0), n_known, n_zeros, max_bins[feature], binned.bins, feature)
        _bin_rows(own, values, n_known, binned.bins, feature, row_bins)
        pack = binned.stored[n_stored:]
        if binned.location[feature] >= 0:
            binned.start[feature] = _pack_by_bitmap(own, row_bins, binned, feature, pack)
        else:
            binned.start[feature] = _pack_by_rows(len(own), row_bins, binned, feature, pack)
        n_stored += binned.start[feature]
    return n_stored


@inlined
def _bin_rows(
    keys: Array, values: Array, n_known: int, bins: Bins, feature: int, row_bins: Array
) -> None:
    """Walk up a feature's values and its bins together."""
    high, number = bins.high[bins.start[feature] :], 0
    for i in range(len(keys)):
        if i >= n_known:
            number = MISSING
        else:
            while values[u(i)] > high[u(number)]:
                number += 1
        row_bins[u(keys[u(i)] & _ROW_MASK)] = number


@inlined
def _pack_by_bitmap(
    keys: Array, row_bins: Array, binned: Binned, feature: int, stored: Array
) -> int:
    location, default = binned.location[feature], binned.bins.default[feature]
    bitmap, n_stored = binned.bitmap[location], 0
    for key in keys:
        row = u(key & _ROW_MASK)
        bitmap[row >> u(6)] |= u(row_bins[row] != default) << (row & u(63))
    for word in range(len(bitmap)):
        binned.prefix_count[location, u(word)] = n_stored
        bits = bitmap[u(word)]
        while bits:
            stored[u(n_stored)] = row_bins[u(word * 64 + lowest_bit(bits))]
            n_stored += 1
            bits &= bits - u(1)
    return n_stored


@inlined
def _pack_by_rows(n_rows: int, row_bins: Array, binned: Binned, feature: int, stored: Array) -> int:
    """`binned.rows` lists the feature's non-zero rows. Keep those outside its default bin."""
    rows, n_stored = binned.rows[~binned.location[feature] :], 0
    for i in range(n_rows):
        if row_bins[rows[i]] != binned.bins.default[feature]:
            stored[n_stored], rows[n_stored] = row_bins[rows[i]], rows[i]
            n_stored += 1
    return n_stored
