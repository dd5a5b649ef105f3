"""Divide a node's rows between its children, and work out where its split lies."""

from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.cpu import rebinning
from gpuforest_kernels.cpu.bitmaps import bin_in_line, bin_of_item
from gpuforest_kernels.cpu.gathering import list_dense
from gpuforest_kernels.cpu.jit import LOW_HALF, inlined, prefetch, u
from gpuforest_kernels.cpu.layouts import ByRow, Columns
from gpuforest_kernels.cpu.splits import Node, Parameters, Split, candidate_of, sides_of
from gpuforest_kernels.rules.bins import bin_at, first_at_least
from gpuforest_kernels.rules.primitives import i64, remainder
from gpuforest_kernels.rules.random import feature_at, feature_order, feature_walk
from gpuforest_kernels.rules.thresholds import split_threshold
from gpuforest_kernels.tables import MISSING, Array


class Partitioned(NamedTuple):
    feature: int
    threshold: float
    missing_left: bool
    n_left: int  # rows, which now stand first


@inlined
def partition(
    columns: Columns,
    by_row: ByRow,
    statistics: Any,
    params: Parameters,
    node: Node,
    split: Split,
    items: Array,
    categories: Any,
    left_categories: Array,
) -> Partitioned:
    """Split a node's rows, keeping their order. A categorical split fills `left_categories`."""
    bins, rows, candidate = columns.binned.bins, node.rows, candidate_of(split)
    offset, stride = feature_walk(node.key, params.n_usable, params.primes)
    order = feature_order(params.seed, len(columns.top), params.barred_feature)
    feature = feature_at(order, remainder(offset + candidate * stride, params.n_usable))
    first_right, missing_left, is_left_heavier = sides_of(split)
    for likely in i64(0), first_right >> 1, first_right:  # the edges that the threshold will need
        prefetch(bins.low, bins.start[feature] + likely)
        prefetch(bins.high, bins.start[feature] + likely)
    items = items[: len(rows)]
    _list_bins(columns, by_row, feature, rows, items)
    rebinning.rebin_categories(
        categories, statistics, bins, params, node, candidate, feature, items, -1
    )
    drawn: Any = np.float32(np.nan)
    if params.random_thresholds:
        drawn, _ = rebinning.draw_threshold(bins, feature, node.key, candidate, items, -1)

    # The threshold will lie in the gap between the node's bins `below` and `above`.
    below, above, highest = 0, MISSING, 0
    for i in range(len(items)):
        number = bin_of_item(items[u(i)])
        below = max(below, number if number < first_right else 0)
        above = min(above, number if number >= first_right else MISSING)
        highest = max(highest, number)
    # Each row is written to both sides, and only one side moves on, so there is no branch to guess.
    # MISSING is the top bin, which counts among those on the right unless it is sent left.
    n_left, n_right, n_right_bins = 0, 0, u(MISSING + 1 - missing_left - first_right)
    for i in range(len(items)):
        item = items[u(i)]
        is_right = u(bin_of_item(item) - first_right) < n_right_bins
        rows[u(n_left)], items[u(n_right)] = item & LOW_HALF, item
        n_left, n_right = n_left + (not is_right), n_right + is_right
    for i in range(n_right):
        rows[u(n_left + i)] = items[u(i)] & LOW_HALF

    # If the node has no missing value, those that come later follow the heavier side.
    missing_left = missing_left if highest == MISSING else is_left_heavier
    _note_categories(categories, bins.categorical[feature], below, missing_left, left_categories)
    threshold = split_threshold(bins, feature, below, above, drawn)
    return Partitioned(feature, threshold, missing_left, n_left)


@inlined
def _list_bins(columns: Columns, by_row: ByRow, feature: int, rows: Array, items: Array) -> None:
    """Write an item for every row, with its bin in the feature."""
    binned = columns.binned
    location, first = binned.location[feature], binned.start[feature]
    default, n_stored = i64(binned.bins.default[feature]), binned.start[feature + 1] - first
    if len(columns.dense):
        list_dense(columns.dense[feature], rows, items)
    elif len(rows) <= by_row.max_rows and location >= 0:
        lines = by_row.bitmaps
        for i in range(len(rows)):
            row = rows[u(i)]
            number = bin_in_line(lines, row * lines.n_words, by_row.start[row], location, default)
            items[u(i)] = number << 32 | row
    elif location >= 0:
        own = columns.bitmaps
        for i in range(len(rows)):
            number = bin_in_line(own, location * own.n_words, first, i64(rows[u(i)]), default)
            items[u(i)] = number << 32 | rows[u(i)]
    elif n_stored > len(rows):
        for i in range(len(rows)):
            items[u(i)] = bin_at(binned, feature, i64(rows[u(i)])) << 32 | rows[u(i)]
    else:
        for i in range(len(rows)):
            items[u(i)] = default << 32 | rows[u(i)]
        at = 0
        for i in range(n_stored):
            row = binned.rows[~location + i]
            at = first_at_least(rows, at, len(rows) - 1, row)
            if rows[at] == row:
                items[at] = i64(binned.stored[first + i]) << 32 | row


@inlined
def _note_categories(
    categories: Any, is_categorical: bool, last_left: int, missing_left: bool, left: Array
) -> None:
    """A category that the node does not hold goes where missing values go."""
    if categories is not None:
        for word in range(len(left)):
            bits = u(0)
            for bit in range(64 * is_categorical):
                place = categories.place[word * 64 + bit]
                bits |= u(place <= last_left if 0 <= place < MISSING else missing_left) << u(bit)
            left[word] = bits
