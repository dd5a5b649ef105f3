"""Read a feature of the binned matrix, 32 rows at a time."""

from typing import NamedTuple

from gpuforest_kernels.cuda.integers import (
    add32,
    bits_below,
    count_bits,
    u32,
    u64,
)
from gpuforest_kernels.cuda.jit import device_function
from gpuforest_kernels.rules.bins import first_at_least
from gpuforest_kernels.tables import Array, Binned


class Columns(NamedTuple):
    binned: Binned
    words: Array  # its bitmap, viewed as uint32


class Column(NamedTuple):
    feature: int
    default: int
    is_rare: bool
    words: Array  # its rows of the bitmap and of `prefix_count`, unless it is rare
    prefix_count: Array


@device_function
def is_constant(columns: Columns, feature: int) -> bool:
    """Whether it has no stored value. Such a feature has no `Column`."""
    return columns.binned.start[u32(feature)] == columns.binned.start[u32(feature + 1)]


@device_function
def column_at(columns: Columns, feature: int, may_be_rare: bool) -> Column:
    binned, feature = columns.binned, u32(feature)
    location = binned.location[feature]
    return Column(
        feature,
        u32(binned.bins.default[feature]),
        may_be_rare and location < 0,
        columns.words[u32(location)],
        binned.prefix_count[u32(location)],
    )


@device_function
def _rare_rows(binned: Binned, column: Column, word: int) -> tuple[Array, int]:
    """A rare feature's stored rows, and how many of them come before a word."""
    first = ~binned.location[column.feature]
    count = binned.start[add32(column.feature, 1)] - binned.start[column.feature]
    rows = binned.rows[first : first + count]
    return rows, u32(first_at_least(rows, 0, len(rows), word << 5))


@device_function
def stored_rows(binned: Binned, column: Column, word: int) -> int:
    """Which of a word's rows have a stored bin."""
    if not column.is_rare:
        return column.words[word]
    (rows, at), bits = _rare_rows(binned, column, word), u32(0)
    while at < len(rows) and rows[at] >> 5 == word:
        bits, at = u32(bits | 1 << (rows[at] & 31)), add32(at, 1)
    return bits


@device_function
def first_stored(binned: Binned, column: Column, word: int) -> int:
    """Where the first of those bins is in `binned.stored`."""
    start = u64(binned.start[column.feature])
    if column.is_rare:
        return start + _rare_rows(binned, column, word)[1]
    skipped = u32(count_bits(column.words[u64(word) - u64(1)]) if word & 1 else 0)
    return start + add32(column.prefix_count[u32(word >> 1)], skipped)


@device_function
def stored_bin(binned: Binned, stored: int, first: int, bit: int) -> int:
    """The bin of one of the rows that `stored_rows` gave."""
    return u32(binned.stored[first + count_bits(stored & bits_below(bit))])
