"""Order a categorical feature's categories, so that it can be split like a number."""

from gpuforest_kernels.cuda.columns import Column, Columns
from gpuforest_kernels.cuda.histograms import (
    AMOUNT,
    LANE_BINS,
    Histogram,
    add_total,
    clear,
    own_bin,
    read,
    sliced_histogram,
    sum_of_higher_bins,
    weight_plane,
    write,
)
from gpuforest_kernels.cuda.integers import rolled
from gpuforest_kernels.cuda.jit import cuda, device_function
from gpuforest_kernels.cuda.level import KEY, N_TOTALS, WEIGHT, Case, Node, total_of
from gpuforest_kernels.cuda.warps import WARP, lane_number
from gpuforest_kernels.rules import random
from gpuforest_kernels.rules.primitives import div, float64_key, i64
from gpuforest_kernels.tables import N_BINS

ABSENT = 2**63 - 1  # the key of a category that the node does not have


@device_function
def keep_order(histogram: Histogram) -> None:
    """Count each bin in its own place, as for a numeric feature."""
    cuda.syncwarp()  # no lane still reads the last candidate's places
    for number in range(lane_number(), rolled(N_BINS), WARP):
        histogram.places[number] = number
    cuda.syncwarp()  # any lane may read any place


@device_function
def order_categories(
    case: Case,
    columns: Columns,
    column: Column,
    node: Node,
    histogram: Histogram,
    candidate: int,
) -> None:
    """Fill in `keys` and `places`, by the mean of the largest class or output, or at random."""
    keep_order(histogram)
    bins, planes, keys = columns.binned.bins, histogram.planes, histogram.keys
    if not bins.categorical[column.feature]:
        return
    largest, default = 0, i64(column.default)
    for which in range(node.facts[N_TOTALS]):
        largest = which if total_of(node, which) > total_of(node, largest) else largest

    clear(case, planes)
    for which in range(node.facts[N_TOTALS]):
        add_total(case, columns, column, node, histogram, sliced_histogram(node, candidate), which)
        if which == largest:
            sum_of_higher_bins(case, planes, AMOUNT, total_of(node, which), default, False)
        for i in range(rolled(LANE_BINS)):
            if which == largest:
                keys[own_bin(i)] = read(case, planes, AMOUNT, i)
            write(case, planes, AMOUNT, i, 0)
    sum_of_higher_bins(case, planes, weight_plane(case), node.facts[WEIGHT], default, False)
    for i in range(rolled(LANE_BINS)):
        category, weight = i64(own_bin(i)), read(case, planes, weight_plane(case), i)
        key = div(keys[category], weight)
        if case.random_thresholds:
            key = random.random_category_key(node.facts[KEY], i64(candidate), category)
        keys[category] = float64_key(key) if weight else ABSENT
    cuda.syncwarp()  # a category's place is the number of keys before its own

    n_categories = bins.start[column.feature + 1] - bins.start[column.feature]
    for category in range(lane_number(), n_categories, WARP):
        place = 0
        for other in range(n_categories):
            place += keys[other] < keys[category] or (
                keys[other] == keys[category] and other < category
            )
        histogram.places[category] = place
    cuda.syncwarp()  # any lane may read any place
