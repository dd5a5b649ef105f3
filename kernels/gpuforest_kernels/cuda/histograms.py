"""A warp's histogram of one candidate feature, in shared memory.

Its *planes* hold, by bin, the samples and the weight of all classes, and the *statistic* of the
class or output in hand: that class's weight, or that output's sum of scaled targets. They are 32
bits wide, since that is what shared memory adds atomically, and a wide sum carries into a second
plane. Only stored values are added: the default bin gets what is left of the node's total. Lane i
reads the eight bins from 255 - 8i down.
"""

from typing import Any, NamedTuple

from gpuforest_kernels.cuda.columns import (
    BinMatrix,
    Column,
    first_stored,
    gathered_bin,
    gathered_row,
    stored_bin,
    stored_rows,
)
from gpuforest_kernels.cuda.frontier import (
    FIRST_HISTOGRAM,
    N_SLICED,
    N_TOTALS,
    Case,
    Node,
    count_and_weight,
    is_regression,
    pairs_of,
    row_of,
    word_and_mask,
)
from gpuforest_kernels.cuda.integers import (
    add,
    add32,
    bits_below,
    i32,
    no_unroll,
    top_bit,
    u32,
    u64,
)
from gpuforest_kernels.cuda.jit import cuda, device_function
from gpuforest_kernels.cuda.warps import (
    EVERY_LANE,
    WARP,
    ballot,
    lane_number,
    running_sum,
    wide_shuffle,
)
from gpuforest_kernels.rules.primitives import i64
from gpuforest_kernels.tables import MISSING, N_BINS, SQUARED_ERROR, Array

SAMPLES, STATISTIC, WEIGHTS = range(3)
_HIGH = 2  # planes further on are the high halves of wide sums
LANE_BINS = N_BINS // WARP
PLANE_SIZE = N_BINS + N_BINS // WARP  # with a gap after every 32 bins, against bank conflicts


class Histogram(NamedTuple):
    planes: Array  # uint32 (planes, PLANE_SIZE)
    places: Array  # uint8 (N_BINS): where each bin is counted, if there are categorical features
    keys: Array  # int64 (N_BINS): for ordering categories
    sliced: Array  # `Schedule.histograms`


def shared_sizes(case: Case) -> tuple[Any, int]:
    """On the host: the shape of `Histogram.planes`, and the length of `places` and `keys`."""
    n_planes = 2 + case.weighted + _HIGH * (case.criterion == SQUARED_ERROR)
    return (n_planes, PLANE_SIZE), N_BINS if case.categorical else 1


@device_function
def weight_plane(case: Case) -> int:
    return WEIGHTS if case.weighted else SAMPLES


@device_function
def is_wide(case: Case, plane: int) -> bool:
    return is_regression(case) and plane != SAMPLES


@device_function
def _slot(number: int) -> int:
    return add32(number, number >> 5)


@device_function
def own_bin(i: int) -> int:
    return u32(MISSING - LANE_BINS * lane_number() - i)


@device_function
def _own_slot(i: int) -> int:
    """`_slot(own_bin(i))`, as one base plus a constant: no gap falls among a lane's bins."""
    return u64(i64(_slot(own_bin(LANE_BINS - 1))) + LANE_BINS - 1 - i)


@device_function
def read(case: Case, planes: Array, plane: int, i: int) -> int:
    """The sum in this lane's i-th bin."""
    low = i64(planes[plane, _own_slot(i)])
    return low | i64(planes[plane + _HIGH, _own_slot(i)]) << 32 if is_wide(case, plane) else low


@device_function
def write(case: Case, planes: Array, plane: int, i: int, value: int) -> None:
    planes[plane, _own_slot(i)] = value
    if is_wide(case, plane):
        planes[plane + _HIGH, _own_slot(i)] = value >> 32


@device_function
def clear(case: Case, planes: Array) -> None:
    for i in range(LANE_BINS):
        write(case, planes, SAMPLES, i, 0)
        write(case, planes, STATISTIC, i, 0)
        if case.weighted:
            write(case, planes, WEIGHTS, i, 0)


@device_function
def _add(case: Case, planes: Array, plane: int, slot: int, value: int) -> None:
    """Each addition that wraps the low half carries 1, so their order cannot matter."""
    old = cuda.atomic.add(planes[plane], slot, u32(value))
    if is_wide(case, plane):
        carry = add32(old, value) < old
        cuda.atomic.add(planes[plane + _HIGH], slot, u32((value >> 32) + carry))


@device_function
def _add_to_bin(
    case: Case, histogram: Histogram, which: int, number: int, sums: tuple[int, int, int]
) -> None:
    """Add samples, a weight and a statistic. The first two count only once for all outputs."""
    slot = _slot(u32(histogram.places[number]) if case.categorical else number)
    _add(case, histogram.planes, STATISTIC, slot, sums[2])
    if not case.several_outputs or which == 0:
        _add(case, histogram.planes, SAMPLES, slot, sums[0])
        if case.weighted:
            _add(case, histogram.planes, WEIGHTS, slot, sums[1])


@device_function
def add_pairs(
    case: Case,
    columns: BinMatrix,
    column: Column,
    node: Node,
    histogram: Histogram,
    which: int,
    first: int,
    stop: int,
) -> bool:
    """Add a range of pairs for one class or output. Returns whether this lane added anything."""
    pair, own_bits, step = u32(first + lane_number()), u32(EVERY_LANE), WARP
    if case.gathered:  # whose pairs are few and full, so four lanes share each
        pair, step = add32(first, lane_number() >> 2), WARP // 4
        own_bits = u32(0xFF << 8 * (lane_number() & 3))
    any_stored = False
    while pair < stop:
        word, mask = word_and_mask(node.pairs, pair)
        stored, pair = stored_rows(columns.binned, column, word), add32(pair, step)
        rows = u32(stored & mask & own_bits)
        if rows == 0:
            continue
        start = u64(0) if case.gathered else first_stored(columns.binned, column, word)
        any_stored = True
        while rows:
            bit = top_bit(rows)
            rows, row = u32(rows & bits_below(bit)), row_of(word, bit)
            if case.gathered:
                row, number = gathered_row(columns, row), gathered_bin(columns, column, row)
            else:
                number = stored_bin(columns.binned, stored, start, bit)
            count, weight = count_and_weight(case, node, row)
            statistic = weight
            if is_regression(case):
                statistic = node.scaled[u32(node.first_output + which * case.several_outputs), row]
            _add_to_bin(case, histogram, which, number, (count, weight, statistic))
    return any_stored


@device_function
def sliced_histogram(node: Node, candidate: int) -> int:
    """The number of a candidate's first histogram in global memory, or -1 if it has none."""
    first = node.stats[FIRST_HISTOGRAM] + candidate * node.stats[N_TOTALS]
    return i32(first if candidate < node.stats[N_SLICED] else -1)


@device_function
def _sliced_rows(case: Case, number: int) -> tuple[int, int, int]:
    """The rows of `Histogram.sliced` for samples, weights and statistics. Equal ones are one."""
    samples = number * (1 + case.weighted + is_regression(case))
    return (
        u32(samples),
        u32(samples + case.weighted),
        u32(samples + case.weighted + is_regression(case)),
    )


@device_function
def add_slice(case: Case, histogram: Histogram, number: int) -> None:
    """Add a slice's histogram of one class or output to the whole node's, in global memory."""
    samples, weights, statistics = _sliced_rows(case, number)
    planes, sliced = histogram.planes, histogram.sliced
    for i in range(LANE_BINS):
        n_samples, statistic = read(case, planes, SAMPLES, i), read(case, planes, STATISTIC, i)
        if n_samples:
            cuda.atomic.add(sliced, (samples, own_bin(i)), n_samples)
            if case.weighted:
                cuda.atomic.add(sliced, (weights, own_bin(i)), read(case, planes, WEIGHTS, i))
        if statistic and is_regression(case):
            cuda.atomic.add(sliced, (statistics, own_bin(i)), statistic)


@device_function
def add_total(
    case: Case,
    columns: BinMatrix,
    column: Column,
    node: Node,
    histogram: Histogram,
    first_sliced: int,
    which: int,
) -> bool:
    """Add one of the node's classes or outputs, and say whether it has any stored value."""
    cuda.syncwarp()  # lanes add to bins that others have read and cleared
    if first_sliced >= 0:
        samples, weights, statistics = _sliced_rows(case, first_sliced + which)
        sliced, number, any_stored = histogram.sliced, lane_number(), True
        while number < no_unroll(N_BINS):
            sums = sliced[samples, number], sliced[weights, number], sliced[statistics, number]
            _add_to_bin(case, histogram, which, number, sums)
            number = u32(number + WARP)
    else:
        first, stop = pairs_of(case, node, which)
        any_stored = add_pairs(case, columns, column, node, histogram, which, first, stop)
    cuda.syncwarp()  # and go on to read bins that others have added to
    return ballot(any_stored) != 0


@device_function
def sum_of_higher_bins(
    case: Case, planes: Array, plane: int, total: int, default: int, missing_left: bool
) -> int:
    """What goes right with this lane's bins. First fills in the default bin, unless that is -1."""
    own, wide, lane = 0, is_wide(case, plane), lane_number()
    for i in range(LANE_BINS):
        own = add(own, read(case, planes, plane, i), wide)
    through = running_sum(own, lane, wide)
    higher = through - own
    if default >= 0:
        rest, i = total - wide_shuffle(through, WARP - 1, wide), i64(own_bin(0)) - default
        if i < 0:
            higher += rest
        elif i < LANE_BINS:
            write(case, planes, plane, i, rest)
    if missing_left:
        higher -= wide_shuffle(read(case, planes, plane, 0), 0, wide)
    return higher
