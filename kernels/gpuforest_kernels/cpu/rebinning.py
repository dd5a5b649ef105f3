"""Give a candidate's items new bins, so that the usual search tries the right splits.

Each function takes the bin of the rows that have no item, or -1 if there are none, and returns
their new one.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.cpu.bitmaps import bin_of_item
from gpuforest_kernels.cpu.jit import LOW_HALF, inlined, prefetch, u
from gpuforest_kernels.cpu.splits import Node, Parameters
from gpuforest_kernels.rules.categories import category_key, category_place
from gpuforest_kernels.rules.primitives import Float
from gpuforest_kernels.rules.random import random_threshold
from gpuforest_kernels.tables import MISSING, N_BINS, Array, Bins


class Categories(NamedTuple):
    """Scratch space, with an entry for each category."""

    weight: Array  # int64
    pivot: Array  # int64
    key: Array  # int64
    place: Array  # int64: in the order of splitting, or -1 if the node does not hold it


def allocate() -> Categories:
    return Categories(*np.empty((4, N_BINS), "i8"))


@inlined
def _order_categories(
    statistics: Any,
    node: Node,
    candidate: int,
    at_random: bool,
    items: Array,
    default: int,
    space: Categories,
) -> int:
    """Number the categories as `rules.categories` says. The default bin has what the items lack."""
    weight, pivots, key, place = space
    for category in range(N_BINS):
        weight[category], pivots[category], place[category] = 0, 0, -1
    pivot, pivot_rest = statistics.pivot(node)
    weight_rest = node.limits.weight
    for item in items:
        own_weight, own_pivot = statistics.share_of(node, item & LOW_HALF, pivot)
        weight[u(bin_of_item(item))] += own_weight
        pivots[u(bin_of_item(item))] += own_pivot
        weight_rest, pivot_rest = weight_rest - own_weight, pivot_rest - own_pivot
    if default >= 0:
        weight[default], pivots[default] = weight_rest, pivot_rest

    n_categories = MISSING
    while n_categories and not weight[n_categories - 1]:
        n_categories -= 1
    for category in range(n_categories):
        key[category] = category_key(
            at_random, node.key, candidate, category, pivots[category], weight[category]
        )
    for category in range(n_categories):
        if weight[category]:
            place[category] = category_place(key, n_categories, category)
    place[MISSING] = MISSING
    for i in range(len(items)):
        items[u(i)] = place[u(bin_of_item(items[u(i)]))] << 32 | items[u(i)] & LOW_HALF
    return place[default] if default >= 0 else -1


@inlined
def prefetch_edges(bins: Bins, feature: int, items: Array) -> None:
    """Start to load what `draw_threshold` is likely to read."""
    prefetch(bins.high, bins.start[feature])
    for item in items[:8]:
        prefetch(bins.high, bins.start[feature] + bin_of_item(item))


@inlined
def draw_threshold(
    bins: Bins, feature: int, key: int, candidate: int, items: Array, default: int
) -> tuple[Float, int]:
    """The random threshold of extra trees, and the node's lowest bin above it."""
    lowest, highest = default & MISSING, default if default < MISSING else -1
    for i in range(len(items)):
        number = bin_of_item(items[u(i)])
        lowest, highest = min(lowest, number), max(highest, number if number < MISSING else -1)
    if highest < 0:
        return np.float32(np.nan), MISSING
    high = bins.high[bins.start[feature] :]
    drawn = random_threshold(key, candidate, high[lowest], high[highest])
    above = highest + (lowest == highest)
    for i in range(len(items)):
        number = bin_of_item(items[u(i)])
        above = min(above, number if high[u(min(number, highest))] > drawn else MISSING)
    if 0 <= default < MISSING and high[default] > drawn:
        above = min(above, default)
    return drawn, above


@inlined
def keep_one_split(items: Array, default: int, above: int) -> int:
    """Merge the bins under `above`, and those from it on. Missing values stay apart."""

    def merged(number: int) -> int:
        return MISSING if number == MISSING else above * (number >= above)

    for i in range(len(items)):
        items[u(i)] = merged(bin_of_item(items[u(i)])) << 32 | items[u(i)] & LOW_HALF
    return merged(default)


@inlined
def rebin_categories(
    categories: Any,
    statistics: Any,
    bins: Bins,
    params: Parameters,
    node: Node,
    candidate: int,
    feature: int,
    items: Array,
    default: int,
) -> int:
    """Put a categorical feature's categories in order. Compiled only if there are such features."""
    if categories is None:
        return default
    if not bins.categorical[feature]:
        return default
    at_random = params.random_thresholds
    return _order_categories(statistics, node, candidate, at_random, items, default, categories)
