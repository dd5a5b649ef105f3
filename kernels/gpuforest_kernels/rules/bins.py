"""Where a feature's bins lie, and how a row's bin is looked up.

Zero, if it occurs, has a bin of its own. A feature with no more distinct values than bins has a
bin for each. Otherwise each bin in turn takes its share of the non-zero values that are left.
Equal values are never parted.

Shares are equal in the middle and shrink towards each end, where rare classes and extreme targets
lie. With 255 bins for 100,000 values they hold 1, 1, ... 9, 10, 11 ... 850, 850 ... 2, 1, 1
values. So in either tail, a bin holds about a tenth as many values as lie beyond it.
"""

from typing import NamedTuple

import numpy as np

from gpuforest_kernels.rules.primitives import (
    Float,
    Int,
    as_float32,
    bit_length,
    bits_of_float32,
    float32_of_bits,
    i64,
    maximum,
    minimum,
    popcount,
    quotient,
    rule,
    select,
)
from gpuforest_kernels.tables import MISSING, Array, Binned, Bins

_BINS_PER_DOUBLING = 8
_MAX_DOUBLINGS = 12
_MIN_BINS_WITH_TAILS = 12


class Tails(NamedTuple):
    """Of `n_bins`, the first `length` widen by `doublings`, and the last `length` narrow again."""

    n_bins: Int
    length: Int
    doublings: Int


@rule
def sort_key(value: Float) -> Int:
    """A number in [0, 2^32) that sorts as the float32 does."""
    bits = bits_of_float32(value) + i64(0)
    return select(bits < 0, ~bits, bits + 2**31)


@rule
def value_of_key(key: Int) -> Float:
    return float32_of_bits(select(key < 2**31, ~key, key - 2**31))


@rule
def plan_tails(n_values: Int, n_bins: Int) -> Tails:
    """Tails that narrow to about one value a bin, in at most a third of the bins each."""
    max_length = quotient(maximum(n_bins - _MIN_BINS_WITH_TAILS, 0), 3)
    doublings = bit_length(maximum(quotient(2 * n_values, n_bins), 1))
    doublings = minimum(doublings, minimum(max_length, _MAX_DOUBLINGS))
    return Tails(n_bins, minimum(_BINS_PER_DOUBLING * doublings, max_length), doublings)


@rule
def bin_width(tails: Tails, number: Int) -> Int:
    """A bin's relative width: about 8 * 2^(eighths / 8), in integers."""
    depth = minimum(minimum(number, tails.n_bins - 1 - number), tails.length)
    eighths = quotient(8 * tails.doublings * maximum(depth, 0), maximum(tails.length, 1))
    return (8 + (eighths & 7)) << (eighths >> 3)


@rule
def bin_goal(start: Int, stop: Int, width: Int, widths_left: Int) -> Int:
    """Where the bin that begins at `start` would end if all values differed."""
    return start + quotient((stop - start) * width + widths_left - 1, widths_left)


@rule
def goal_within_sign(start: Int, goal: Int, zero_at: Int, stop: Int, bins_left: Int) -> Int:
    """A negative bin stops at zero, and must reach it if the positive values need the last bin."""
    is_last = (bins_left == 2) & (zero_at < stop)
    return select((start < zero_at) & (is_last | (goal > zero_at)), zero_at, goal)


@rule
def bin_end(start: Int, goal: Int, tie_start: Int, tie_stop: Int) -> Int:
    """The nearer end of the run of equal values that holds the last value before `goal`."""
    return select((tie_start > start) & (goal - tie_start < tie_stop - goal), tie_start, tie_stop)


@rule
def first_at_least(values: Array, start: int, stop: int, value: float) -> int:
    """Binary search in values[start:stop]. Scalars only, as is all that follows."""
    while start < stop:
        middle = (start + stop) >> 1
        if values[middle] < value:
            start = middle + 1
        else:
            stop = middle
    return start


@rule
def _run_end(values: Array, at: int, stop: int) -> int:
    """The end of the run of equal values through `at`. Runs are mostly short, so gallop."""
    step = 1
    while step:
        if at + step < stop and values[at + step] == values[at]:
            at += step
            step *= 2
        else:
            step >>= 1
    return at + 1


@rule
def _count_distinct(values: Array, start: int, stop: int, limit: int) -> int:
    """The distinct ones of the sorted values[start:stop], counted up to `limit` + 1."""
    distinct = 0
    while start < stop and distinct <= limit:
        start = _run_end(values, start, stop)
        distinct += 1
    return distinct


@rule
def find_bins(
    values: Array, first: int, stop: int, n_zeros: int, max_bins: int, bins: Bins, feature: int
) -> None:
    """Fill in a feature's bins from its sorted non-zero values, values[first:stop].

    Spare bins are left as they were. The default bin is zero's or, without zeros, the fullest.
    """
    n_bins = max_bins - (n_zeros > 0)
    zero_at = first_at_least(values, first, stop, 0.0) if n_zeros else first
    one_each = _count_distinct(values, first, stop, n_bins) <= n_bins
    tails, widths_left = plan_tails(stop - first, n_bins), 0
    for number in range(0 if one_each else n_bins):
        widths_left += bin_width(tails, number)

    at = default = bins.start[feature]
    start, number, fullest = first, i64(0), i64(0)
    while True:
        if n_zeros and start == zero_at:
            bins.low[at] = bins.high[at] = 0.0
            fullest, default, at = stop - first, at, at + 1
        if start == stop:
            break
        goal = start + 1
        if not one_each:
            width = bin_width(tails, number)
            goal = bin_goal(start, stop, width, widths_left)
            goal = goal_within_sign(start, goal, zero_at, stop, n_bins - number)
            widths_left -= width
        tie_start = goal - 1
        if tie_start > start and values[tie_start - 1] == values[tie_start]:
            tie_start = first_at_least(values, start, goal, values[tie_start])
        end = bin_end(start, goal, tie_start, _run_end(values, goal - 1, stop))
        bins.low[at], bins.high[at] = values[start], values[end - 1]
        if end - start > fullest:
            fullest, default = end - start, at
        start, at, number = end, at + 1, number + 1
    bins.default[feature] = default - bins.start[feature]


@rule
def bin_of(bins: Bins, feature: int, value: float) -> int:
    """The bin of a value that was among those binned. Spare bins must be at infinity."""
    if value != value:
        return MISSING
    first = bins.start[feature]
    return first_at_least(bins.high, first, bins.start[feature + 1], value) - first


@rule
def value_of_bin(bins: Bins, feature: int, number: int) -> float:
    """A value that takes the same way through a tree as all the training values of the bin."""
    return as_float32(np.nan) if number == MISSING else bins.high[bins.start[feature] + number]


@rule
def rare_word(binned: Binned, feature: int, word: int) -> tuple[Int, int]:
    """As `stored_word`, for a feature that has no bitmap."""
    first = ~binned.location[feature]
    stop = first + binned.start[feature + 1] - binned.start[feature]
    begin = at = first_at_least(binned.rows, first, stop, word * 64)
    bits = np.uint64(0)
    while at < stop and binned.rows[at] >> 6 == word:
        bits |= np.uint64(1) << np.uint64(binned.rows[at] & 63)
        at += 1
    return bits, binned.start[feature] + begin - first


@rule
def stored_word(binned: Binned, feature: int, word: int) -> tuple[int, int]:
    """Which of a word's 64 rows have a stored bin, and where the first is in `binned.stored`."""
    location = binned.location[feature]
    if location < 0:
        return rare_word(binned, feature, word)
    before = binned.prefix_count[location, word]
    return binned.bitmap[location, word], binned.start[feature] + before


@rule
def stored_place(binned: Binned, feature: int, row: int) -> int:
    """Where a row's bin is in `binned.stored`, or -1 if it is the default one."""
    bits, first = stored_word(binned, feature, row >> 6)
    bit = np.uint64(1) << np.uint64(row & 63)
    return first + popcount(bits & (bit - np.uint64(1))) if bits & bit else -1


@rule
def bin_at(binned: Binned, feature: int, row: int) -> int:
    place = stored_place(binned, feature, row)
    return i64(binned.stored[place] if place >= 0 else binned.bins.default[feature])
