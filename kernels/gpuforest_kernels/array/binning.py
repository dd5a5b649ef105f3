"""Bin all features at once: one sort, then one step for each bin."""

from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.array.routing import Entries
from gpuforest_kernels.array.segments import lookup, owners, runs, with_end
from gpuforest_kernels.rules.bins import (
    bin_end,
    bin_goal,
    bin_width,
    goal_within_sign,
    plan_tails,
    sort_key,
)
from gpuforest_kernels.tables import MISSING, Array, Binned, Bins

_ZERO_KEY = 2**31  # `sort_key` of zero


class BinnedEntries(NamedTuple):
    """The bins that may not be the default one, under the sorted keys feature * 2^32 + row."""

    keys: Array
    stored: Array
    bins: Bins

    def bin_at(self, xp: Any, feature: Array, row: Array) -> Array:
        wanted = (feature.astype(xp.int64) << 32) + row
        found = lookup(xp, self.keys, self.stored, wanted, self.bins.default[feature])
        return found.astype(xp.int64)

    def value_at(self, xp: Any, feature: Array, row: Array) -> Array:
        """As `rules.bins.value_of_bin`."""
        number = self.bin_at(xp, feature, row)
        high = self.bins.high[self.bins.start[feature] + xp.where(number == MISSING, 0, number)]
        return xp.where(number == MISSING, xp.float32(xp.nan), high)


def entries_of_binned(binned: Binned) -> BinnedEntries:
    """Unpack the bitmaps of a matrix that the cpu backend has binned. It runs on the host."""
    feature = owners(np, binned.start)
    row, is_rare = np.empty(len(feature), np.int64), binned.location[feature] < 0
    bits = (np.unpackbits(words.view(np.uint8), bitorder="little") for words in binned.bitmap)
    row[~is_rare] = np.concatenate([row[:0], *map(np.flatnonzero, bits)])
    rare = feature[is_rare]
    row[is_rare] = binned.rows[
        ~binned.location[rare] + np.flatnonzero(is_rare) - binned.start[rare]
    ]
    return BinnedEntries(*with_end(np, (feature << 32) + row, binned.stored), binned.bins)


def bin_entries(
    xp: Any, matrix: Entries, position: Array, max_bins: Array, categorical: Array
) -> BinnedEntries:
    features = xp.arange(matrix.n_features + 1)
    row = position[matrix.keys[:-1] // matrix.n_features]
    kept = row >= 0
    row, feature = row[kept], matrix.keys[:-1][kept] % matrix.n_features
    value = matrix.values[:-1][kept]
    entry_keys = (feature << 32) + row
    by_row = xp.argsort(entry_keys)
    n_stored = xp.diff(xp.searchsorted(entry_keys[by_row], features << 32))
    has_zero = n_stored < (position >= 0).sum()

    known, value_keys = ~xp.isnan(value), (feature << 32) + sort_key(value)
    order = xp.argsort(value_keys[known])
    keys, values = value_keys[known][order], value[known][order]
    bin_start = _bin_starts(xp, keys, features, has_zero, max_bins)

    # Each feature with zeros has one more bin, for them.
    zero_keys = (features[:-1] << 32) + _ZERO_KEY
    first_keys = xp.concatenate([keys[bin_start[:-1]], zero_keys[has_zero]])
    order, zeros = xp.argsort(first_keys), xp.zeros(int(has_zero.sum()), xp.float32)
    first_keys = first_keys[order]
    low = xp.concatenate([values[bin_start[:-1]], zeros])[order]
    high = xp.concatenate([values[bin_start[1:] - 1], zeros])[order]
    start = xp.searchsorted(first_keys, features << 32)

    def bin_of(feature: Array, keys: Array) -> Array:
        return xp.searchsorted(first_keys, keys, side="right") - 1 - start[feature]

    default = xp.where(has_zero, bin_of(features[:-1], zero_keys), 0).astype(xp.uint8)
    stored = xp.where(known, bin_of(feature, value_keys), MISSING).astype(xp.uint8)
    bins = Bins(start, low, high, default, categorical)
    return BinnedEntries(*with_end(xp, entry_keys[by_row], stored[by_row]), bins)


def _bin_starts(xp: Any, keys: Array, features: Array, has_zero: Array, max_bins: Array) -> Array:
    """Where in the sorted keys of the non-zero values each bin begins. See `rules.bins`."""
    edges = xp.searchsorted(keys, features << 32)
    start, stop, n_bins = edges[:-1], edges[1:], max_bins - has_zero
    zero_at = xp.where(has_zero, xp.searchsorted(keys, (features[:-1] << 32) + _ZERO_KEY), start)
    distinct = runs(xp, keys)
    n_distinct = xp.diff(xp.searchsorted(distinct, edges))
    one_each = n_distinct <= n_bins
    found = [distinct[:-1][one_each[keys[distinct[:-1]] >> 32]], xp.full(1, len(keys))]

    start, stop, zero_at, n_bins = (each[~one_each] for each in (start, stop, zero_at, n_bins))
    numbers = xp.arange(int(max_bins.max()))[:, None]
    tails = plan_tails(stop - start, n_bins)
    widths = bin_width(tails, numbers) * (numbers < n_bins)
    widths_left, live = widths.sum(axis=0), xp.arange(len(start))
    for number, width in enumerate(widths):
        if not len(live := live[start[live] < stop[live]]):
            break
        found.append(first := start[live])
        goal = bin_goal(first, stop[live], width[live], widths_left[live])
        goal = goal_within_sign(first, goal, zero_at[live], stop[live], n_bins[live] - number)
        tie = xp.searchsorted(distinct, goal)
        start[live] = bin_end(first, goal, distinct[tie - 1], distinct[tie])
        widths_left = widths_left - width
    return xp.sort(xp.concatenate(found))
