"""Order a categorical feature's categories, so that it can be split like a number."""

from gpuforest_kernels.cuda.columns import BinMatrix, Column
from gpuforest_kernels.cuda.frontier import KEY, N_TOTALS, WEIGHT, Case, Node, total_of
from gpuforest_kernels.cuda.histograms import (
    LANE_BINS,
    STATISTIC,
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
from gpuforest_kernels.cuda.integers import no_unroll
from gpuforest_kernels.cuda.jit import cuda, device_function
from gpuforest_kernels.cuda.warps import WARP, lane_number
from gpuforest_kernels.rules.categories import category_key, category_place
from gpuforest_kernels.rules.primitives import i64
from gpuforest_kernels.tables import N_BINS


@device_function
def keep_order(histogram: Histogram) -> None:
    """Count each bin in its own place, as for a numeric feature."""
    cuda.syncwarp()  # no lane still reads the last candidate's places
    for number in range(lane_number(), no_unroll(N_BINS), WARP):
        histogram.places[number] = number
    cuda.syncwarp()  # any lane may read any place


@device_function
def order_categories(
    case: Case, columns: BinMatrix, column: Column, node: Node, histogram: Histogram, candidate: int
) -> None:
    """Fill in `keys` and `places`, as `rules.categories` says.

    Until the weights are known, `keys` holds each category's sum of the pivot.
    """
    keep_order(histogram)
    bins, planes, keys = columns.binned.bins, histogram.planes, histogram.keys
    if not bins.categorical[column.feature]:
        return
    pivot, default = 0, i64(column.default)
    for which in range(node.stats[N_TOTALS]):
        pivot = which if total_of(node, which) > total_of(node, pivot) else pivot

    clear(case, planes)
    for which in range(node.stats[N_TOTALS]):
        add_total(case, columns, column, node, histogram, sliced_histogram(node, candidate), which)
        if which == pivot:
            sum_of_higher_bins(case, planes, STATISTIC, total_of(node, which), default, False)
        for i in range(no_unroll(LANE_BINS)):
            if which == pivot:
                keys[own_bin(i)] = read(case, planes, STATISTIC, i)
            write(case, planes, STATISTIC, i, 0)
    sum_of_higher_bins(case, planes, weight_plane(case), node.stats[WEIGHT], default, False)
    for i in range(no_unroll(LANE_BINS)):
        category, weight = i64(own_bin(i)), read(case, planes, weight_plane(case), i)
        keys[category] = category_key(
            case.random_thresholds,
            node.stats[KEY],
            i64(candidate),
            category,
            keys[category],
            weight,
        )
    cuda.syncwarp()  # a category's place is the number of keys before its own

    n_categories = bins.start[column.feature + 1] - bins.start[column.feature]
    for category in range(lane_number(), n_categories, WARP):
        histogram.places[category] = category_place(keys, n_categories, category)
    cuda.syncwarp()  # any lane may read any place
