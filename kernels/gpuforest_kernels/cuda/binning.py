"""Bin a matrix on the device: sort each feature's values, find its bins, then store them."""

from itertools import pairwise

import numpy as np

from gpuforest_kernels.cuda.device import Device
from gpuforest_kernels.cuda.jit import cuda, device_function, kernel
from gpuforest_kernels.cuda.warps import WARP, lane_number, running_sum, thread_number, warp_sum
from gpuforest_kernels.host import empty_bins, locate_features, starts
from gpuforest_kernels.rules.bins import bin_of, find_bins, sort_key, stored_place, value_of_key
from gpuforest_kernels.rules.matrices import feature_of_entry
from gpuforest_kernels.rules.primitives import i64, popcount
from gpuforest_kernels.tables import Array, Binned, Bins, Matrix

_SORT_BYTES = 32  # for a value: its key, the sort's scratch space, the value, and room to spare
_MAX_SORTED = 1 << 26  # values at once, which bounds the memory and the length of a launch


def bin_matrix(
    device: Device, matrix: Matrix, position: Array, max_bins: Array, categorical: Array
) -> Binned:
    xp, n_features = device.xp, matrix.n_features
    n_rows, row_threads = int(position.max()) + 1, len(position) * WARP
    position, limits = device.upload(position.astype(np.int32)), device.upload(max_bins)
    counts = xp.zeros((2, n_features), xp.int64)
    device.for_each(count_entries, row_threads, matrix, position, counts)
    n_non_zero, n_known = device.download(counts)
    bins = empty_bins(xp, counts[0], limits, device.upload(categorical))
    n_zeros = device.upload(n_rows - n_non_zero)

    value_start = starts(np, n_known)
    group_of = value_start[:-1] // min(device.free_bytes() // _SORT_BYTES + 1, _MAX_SORTED)
    edges = [0, *(np.flatnonzero(np.diff(group_of)) + 1).tolist(), n_features]
    for first, stop in pairwise(edges):
        start = value_start[first : stop + 1] - value_start[first]
        keys, values = xp.empty(int(start[-1]), xp.int64), xp.empty(int(start[-1]), xp.float32)
        cursor = device.upload(start[:-1].copy())
        device.for_each(gather_keys, row_threads, matrix, position, first, cursor, keys)
        keys.sort()
        device.for_each(decode_keys, len(keys), keys, values)
        start = device.upload(start)
        device.for_each(bin_features, stop - first, values, start, first, n_zeros, limits, bins)
        del keys, values

    location, n_bitmaps, n_rare = locate_features(n_non_zero, n_rows)
    location, n_stored = device.upload(location), xp.zeros(n_features + 1, xp.int64)
    bitmap = xp.zeros((n_bitmaps, -(-n_rows // 64)), xp.uint64)
    prefix_count, rare = xp.empty(bitmap.shape, xp.uint32), xp.empty(n_rare, xp.int64)
    marks = location, bitmap, rare, n_stored
    device.for_each(mark_entries, row_threads, matrix, position, bins, *marks)
    rare, n_stored = rare[: int(device.download(n_stored[-1:])[0])], n_stored[:-1]
    rare.sort()
    location = xp.where(location < 0, ~starts(xp, n_stored)[:-1], location)
    device.for_each(count_prefixes, n_features * WARP, location, bitmap, prefix_count, n_stored)
    start = starts(xp, n_stored)
    stored = xp.empty(int(device.download(start[-1:])[0]), xp.uint8)
    binned = Binned(location, bitmap, prefix_count, rare.astype(xp.uint32), start, stored, bins)
    device.for_each(store_bins, row_threads, matrix, position, binned)
    return binned


@device_function
def _own_entries(matrix: Matrix, position: Array) -> tuple[int, int, int]:
    """A warp owns a row. Returns its position, and the range of this lane's entries in it."""
    row = thread_number() >> 5
    if row >= len(position) or position[row] < 0:
        return 0, 0, 0
    return i64(position[row]), matrix.indptr[row] + lane_number(), matrix.indptr[row + 1]


@device_function
def _feature_of(matrix: Matrix, entry: int) -> int:
    return feature_of_entry(matrix, entry, matrix.indptr[thread_number() >> 5])


@kernel
def count_entries(matrix: Matrix, position: Array, counts: Array) -> None:
    """Count each feature's non-zero values, and those of them that are not NaN."""
    _, first, stop = _own_entries(matrix, position)
    for entry in range(first, stop, WARP):
        value = matrix.data[entry]
        if value != 0:
            cuda.atomic.add(counts, (0, _feature_of(matrix, entry)), 1)
            if value == value:
                cuda.atomic.add(counts, (1, _feature_of(matrix, entry)), 1)


@kernel
def gather_keys(matrix: Matrix, position: Array, lowest: int, cursor: Array, keys: Array) -> None:
    """List the known, non-zero values of len(cursor) features, as keys of feature and value."""
    _, first, stop = _own_entries(matrix, position)
    for entry in range(first, stop, WARP):
        feature, value = _feature_of(matrix, entry) - lowest, matrix.data[entry]
        if 0 <= feature < len(cursor) and value != 0 and value == value:
            keys[cuda.atomic.add(cursor, feature, 1)] = feature << 32 | sort_key(value)


@kernel
def decode_keys(keys: Array, values: Array) -> None:
    """A thread owns a key."""
    i = thread_number()
    if i < len(keys):
        values[i] = value_of_key(keys[i] & (2**32 - 1))


@kernel
def bin_features(
    values: Array, start: Array, lowest: int, n_zeros: Array, max_bins: Array, bins: Bins
) -> None:
    """A thread owns a feature, and makes a few binary searches for each of its bins."""
    i = thread_number()
    if i < len(start) - 1:
        feature = lowest + i
        first, stop = start[i], start[i + 1]
        find_bins(values, first, stop, n_zeros[feature], max_bins[feature], bins, feature)


@kernel
def mark_entries(
    matrix: Matrix,
    position: Array,
    bins: Bins,
    location: Array,
    bitmap: Array,
    rare: Array,
    n_rare: Array,
) -> None:
    """Set the bit of each entry that is not in the default bin, or list it if its feature is rare.

    `n_rare` counts the listed entries of each feature, and after those all of them.
    """
    row, first, stop = _own_entries(matrix, position)
    for entry in range(first, stop, WARP):
        feature, value = _feature_of(matrix, entry), matrix.data[entry]
        if value == 0 or bin_of(bins, feature, value) == bins.default[feature]:
            continue
        if location[feature] >= 0:
            bit = np.uint64(1) << np.uint64(row & 63)
            cuda.atomic.or_(bitmap, (location[feature], row >> 6), bit)
        else:
            cuda.atomic.add(n_rare, feature, 1)
            rare[cuda.atomic.add(n_rare, len(location), 1)] = feature << 32 | row


@kernel
def count_prefixes(location: Array, bitmap: Array, prefix_count: Array, n_stored: Array) -> None:
    """A warp owns a feature, and counts the set bits before each word of its bitmap."""
    feature, total = thread_number() >> 5, 0
    if feature >= len(location) or location[feature] < 0:
        return
    words, counts = bitmap[location[feature]], prefix_count[location[feature]]
    for first in range(0, len(words), WARP):
        word = first + lane_number()
        own = popcount(words[word]) if word < len(words) else 0
        before = total + running_sum(own, lane_number(), False) - own
        if word < len(words):
            counts[word] = before
        total += warp_sum(own)
    if lane_number() == 0:
        n_stored[feature] = total


@kernel
def store_bins(matrix: Matrix, position: Array, binned: Binned) -> None:
    """Write the bin of each marked entry."""
    row, first, stop = _own_entries(matrix, position)
    for entry in range(first, stop, WARP):
        feature, value = _feature_of(matrix, entry), matrix.data[entry]
        place = stored_place(binned, feature, row) if value != 0 else -1
        if place >= 0:
            binned.stored[place] = bin_of(binned.bins, feature, value)
