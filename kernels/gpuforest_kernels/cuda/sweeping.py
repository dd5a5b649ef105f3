"""Score every threshold of one candidate from its histograms, one class or output after another."""

from gpuforest_kernels.cuda.categories import order_categories
from gpuforest_kernels.cuda.columns import BinMatrix, candidate_column
from gpuforest_kernels.cuda.frontier import (
    KEY,
    N_SAMPLES,
    N_TOTALS,
    WEIGHT,
    Case,
    Node,
    is_regression,
    limits_of,
    total_of,
)
from gpuforest_kernels.cuda.histograms import (
    LANE_BINS,
    SAMPLES,
    STATISTIC,
    Histogram,
    add_total,
    clear,
    is_wide,
    own_bin,
    read,
    sliced_histogram,
    sum_of_higher_bins,
    weight_plane,
    write,
)
from gpuforest_kernels.cuda.integers import add, bits_below, i32, no_unroll, top_bit, u32
from gpuforest_kernels.cuda.jit import cuda, device_function
from gpuforest_kernels.cuda.scoring import (
    NO_FLOOR,
    NOT_DRAWN,
    Split,
    add_terms,
    encode_choice,
    estimate,
    floor_under,
    keep_if_better,
    score_inputs,
)
from gpuforest_kernels.cuda.warps import ballot, warp_max, wide_shuffle
from gpuforest_kernels.rules import random, scores
from gpuforest_kernels.rules.primitives import i64
from gpuforest_kernels.tables import ENTROPY, MISSING, Array


@device_function
def _lane_bins(case: Case) -> int:
    """`LANE_BINS`, as a loop's length. Where registers are scarce, the loop is not unrolled."""
    is_crowded = case.criterion == ENTROPY or case.several_outputs or case.categorical
    is_crowded |= case.weighted and case.rare
    return no_unroll(LANE_BINS) if is_crowded else LANE_BINS


@device_function
def search_histogram(
    case: Case,
    first_usable: bool,
    columns: BinMatrix,
    node: Node,
    histogram: Histogram,
    feature: int,
    candidate: int,
    best: Array,
    floor: float,
) -> float:
    """Sweep with missing values on the right, and again on the left. Returns the new floor."""
    column, planes = candidate_column(case, columns, feature, candidate), histogram.planes
    default = i64(column.default)
    if case.categorical:
        order_categories(case, columns, column, node, histogram, candidate)
        default = i64(histogram.places[column.default])
    default = default if default else -1  # bin 0 is left of every threshold, so it needs no sums

    left, right = cuda.local.array(LANE_BINS, i64), cuda.local.array(LANE_BINS, i64)
    n_totals = u32(node.stats[N_TOTALS] if case.several_outputs or not is_regression(case) else 1)
    first_sliced, missing_left = sliced_histogram(node, candidate), False
    while True:
        column = candidate_column(case, columns, feature, candidate)  # anew, to free registers
        clear(case, planes)
        for i in range(LANE_BINS):
            left[i] = right[i] = 0
        which = u32(0)
        while which < n_totals:
            if (
                add_total(case, columns, column, node, histogram, first_sliced, which)
                or default > 0
            ):
                total = total_of(node, which)
                statistic = sum_of_higher_bins(
                    case, planes, STATISTIC, total, default, missing_left
                )
                for i in range(_lane_bins(case)):
                    statistic = add(
                        statistic, read(case, planes, STATISTIC, i), is_wide(case, STATISTIC)
                    )
                    write(case, planes, STATISTIC, i, 0)
                    left[i], right[i] = add_terms(case, left[i], right[i], total, statistic)
            which = u32(which + 1)
        sweep = candidate, default, missing_left
        floor, has_missing = _score_bins(
            case,
            first_usable,
            columns,
            feature,
            node.stats,
            planes,
            sweep,
            left,
            right,
            best,
            floor,
        )
        if missing_left or not has_missing:
            return floor
        missing_left = True


@device_function
def _score_bins(
    case: Case,
    first_usable: bool,
    columns: BinMatrix,
    feature: int,
    stats: Array,
    planes: Array,
    sweep: tuple[int, int, bool],
    left: Array,
    right: Array,
    best: Array,
    floor: float,
) -> tuple[float, bool]:
    """Try the split under each bin. Returns the new floor, and whether any value is missing."""
    (candidate, default, missing_left), drawn, drawn_bin = sweep, NOT_DRAWN, 0
    weights, wide = weight_plane(case), is_wide(case, weight_plane(case))
    if case.random_thresholds:  # which must know whether bin 0 has rows
        default = max(default, 0)
    weight = sum_of_higher_bins(case, planes, weights, stats[WEIGHT], default, missing_left)
    n_samples = weight
    if case.weighted:
        total = stats[N_SAMPLES]
        n_samples = sum_of_higher_bins(case, planes, SAMPLES, total, default, missing_left)
    if case.random_thresholds:
        drawn, drawn_bin = _draw_threshold(case, columns, feature, stats, planes, candidate)
    inputs = score_inputs(case, stats, candidate, first_usable)
    missing = wide_shuffle(read(case, planes, weights, 0), 0, wide)
    heaviest = inputs.weight - missing * missing_left  # the left side needs a known value

    # Until the lanes have compared estimates, each only marks the splits that are its best so far.
    marked, top, higher = u32(0), NO_FLOOR, weight
    for i in range(_lane_bins(case)):
        own = read(case, planes, weights, i)
        weight = add(weight, own, wide)
        n_samples = add(n_samples, read(case, planes, SAMPLES, i), False)
        if own == 0:
            continue
        estimated = estimate(case, stats, inputs, left[i], right[i], weight)
        if estimated >= floor:
            number = own_bin(i)
            is_tried = (not case.random_thresholds) | (number == drawn_bin) | (number == MISSING)
            if is_tried & scores.allowed(limits_of(stats), n_samples, weight) & (weight < heaviest):
                floor = max(floor, floor_under(estimated))
                marked, top = u32((marked if top >= floor else 0) | 1 << i), max(top, estimated)

    if ballot(marked != 0):
        # Copies in memory free the registers for exact scores.
        lefts, rights = cuda.local.array(LANE_BINS, i64), cuda.local.array(LANE_BINS, i64)
        floor, moved = warp_max(floor), cuda.local.array(LANE_BINS, i64)
        for i in range(_lane_bins(case)):
            higher = add(higher, read(case, planes, weights, i), wide)
            lefts[i], rights[i], moved[i] = left[i], right[i], higher
        while marked and top >= floor:
            at = top_bit(marked)
            marked, weight = u32(marked & bits_below(at)), moved[at]
            estimated = estimate(case, stats, inputs, lefts[at], rights[at], weight)
            if estimated >= floor:
                goes_left = missing_left if missing else inputs.weight - weight > weight
                choice = encode_choice(candidate, missing_left, i64(own_bin(at)), goes_left)
                split = Split(estimated, lefts[at], rights[at], weight, choice, drawn)
                keep_if_better(case, stats, best, floor, split)
    return floor, missing > 0


@device_function
def _draw_threshold(
    case: Case, columns: BinMatrix, feature: int, stats: Array, planes: Array, candidate: int
) -> tuple[float, int]:
    """A random threshold among the node's known values, and their first bin above it."""
    bins = columns.binned.bins
    tops, lowest, highest = bins.high[bins.start[feature] :], i32(MISSING), i32(0)
    for i in range(no_unroll(LANE_BINS)):
        if own_bin(i) != MISSING and read(case, planes, weight_plane(case), i):
            lowest, highest = i32(own_bin(i)), max(highest, i32(own_bin(i)))
    lowest, highest = i32(-warp_max(i32(-lowest))), warp_max(highest)
    if lowest >= highest:
        return NOT_DRAWN, i64(MISSING)
    drawn = random.random_threshold(stats[KEY], i64(candidate), tops[lowest], tops[highest])
    above = highest
    for i in range(no_unroll(LANE_BINS)):
        number = i32(own_bin(i))
        if number < highest and read(case, planes, weight_plane(case), i) and tops[number] > drawn:
            above = number
    return drawn, i64(-warp_max(i32(-above)))
