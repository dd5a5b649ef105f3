"""Read a feature of the binned matrix, 32 rows at a time."""

from typing import NamedTuple

from gpuforest_kernels.cuda.frontier import Case
from gpuforest_kernels.cuda.integers import add32, bits_below, count_bits, u32, u64
from gpuforest_kernels.cuda.jit import device_function
from gpuforest_kernels.rules.bins import first_at_least
from gpuforest_kernels.tables import Array, Binned


class GatheredBins(NamedTuple):
    """The stored values of each visit's candidates, which `gathering` puts in order of queue."""

    visits: Array  # uint64 (visits): the place in the queues * 2^32 + the row
    hits: Array  # uint32 (groups of 32 candidates, places): a bit for each that has a stored bin
    bins: Array  # uint8 (candidates, places): those bins from a group's first line on, last first


class BinMatrix(NamedTuple):
    binned: Binned
    words: Array  # its bitmap, viewed as uint32; or each candidate's bitmap of gathered visits
    gathered: GatheredBins  # empty, unless `Case.gathered`


class Column(NamedTuple):
    feature: int
    default: int
    is_rare: bool
    words: Array  # its rows of the bitmap and of `prefix_count`, unless it is rare
    prefix_count: Array
    candidate: int  # which matters only if it was gathered


@device_function
def is_constant(columns: BinMatrix, feature: int) -> bool:
    """Whether a feature has no stored value. Such a feature has no `Column`."""
    return columns.binned.start[u32(feature)] == columns.binned.start[u32(feature + 1)]


@device_function
def column_at(columns: BinMatrix, feature: int, may_be_rare: bool) -> Column:
    binned, feature = columns.binned, u32(feature)
    location = binned.location[feature]
    return Column(
        feature,
        u32(binned.bins.default[feature]),
        may_be_rare and location < 0,
        columns.words[u32(location)],
        binned.prefix_count[u32(location)],
        u32(0),
    )


@device_function
def candidate_column(case: Case, columns: BinMatrix, feature: int, candidate: int) -> Column:
    """What the search reads of one of a node's candidates."""
    column = column_at(columns, feature, case.rare)
    if not case.gathered:
        return column
    words = columns.words[u32(candidate)]
    return Column(column.feature, column.default, False, words, column.prefix_count, u32(candidate))


@device_function
def gathered_row(columns: BinMatrix, visit: int) -> int:
    return u32(columns.gathered.visits[visit])


@device_function
def gathered_bin(columns: BinMatrix, column: Column, visit: int) -> int:
    """The bin of one of the visits that `stored_rows` gave."""
    gathered, group = columns.gathered, u32(column.candidate >> 5)
    at = u32(gathered.visits[visit] >> u64(32))
    later = count_bits(gathered.hits[group, at] & ~bits_below((column.candidate & 31) + 1))
    return u32(gathered.bins[add32(group << 5, later), at])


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
    """Where the first stored bin of a word's rows is in `binned.stored`."""
    start = u64(binned.start[column.feature])
    if column.is_rare:
        return start + _rare_rows(binned, column, word)[1]
    skipped = u32(count_bits(column.words[u64(word) - u64(1)]) if word & 1 else 0)
    return start + add32(column.prefix_count[u32(word >> 1)], skipped)


@device_function
def stored_bin(binned: Binned, stored: int, first: int, bit: int) -> int:
    """The bin of one of the rows that `stored_rows` gave."""
    return u32(binned.stored[first + count_bits(stored & bits_below(bit))])
