"""Find the stored values that some lines of a matrix have in a set of positions.

A *line* is a feature and its positions are rows, or the other way round. An *item* is one value
found: line * 2^40 + bin * 2^32 + position. A *hit* is a word of a line that has any.

    position          0  1  2  3  4  5
    the line's word   1  0  1  1  0  1      with the stored bins 7 2 9 4
    the query's mask  0  0  1  0  1  1
    both              0  0  1  0  0  1      Position 2 has one set bit before it in the word, so it
                                            has the second bin, 2. Position 5 has three, so bin 4.

Much of the time here is spent waiting for memory. So each step is done for many lines before the
next begins, in loops without branches, and their cache misses overlap.
"""

from typing import NamedTuple

import numpy as np

from gpuforest_kernels.cpu.jit import LOW_HALF, inlined, lowest_bit, prefetch, u
from gpuforest_kernels.cpu.lanes import LANES, lane_bits, load, set_lanes, store
from gpuforest_kernels.rules.primitives import i64, popcount
from gpuforest_kernels.tables import MISSING, Array

_BATCH_HITS = 1024  # that are found before any is followed up
_VECTORS_AHEAD = 48  # vectors that are asked for before they are needed
_PIECE_HITS = 256  # hits that are expanded into items together, which stay in the nearest cache

# A word of a line that has some of the positions.
_HIT = np.dtype([("word", "u8"), ("place", "i8"), ("item", "i8"), ("output", "i8")])


class Bitmaps(NamedTuple):
    """The arrays of `Binned` that have these names, with the lines end to end."""

    bitmap: Array
    prefix_count: Array
    stored: Array
    n_words: int  # of a line: whole vectors


class Query(NamedTuple):
    """Lines, and a set of positions."""

    first_word: Array  # int64 (lines): in `Bitmaps.bitmap`
    first_place: Array  # int64 (lines): in `Bitmaps.stored`
    mask: Array  # uint64: a bit for each position. Zero between uses
    vectors: Array  # uint32: the first word of each vector of the mask that is not zero


class Hits(NamedTuple):
    """Scratch space."""

    source: Array  # int64: line * 2^32 + word; later, the hit's own number
    bits: Array  # uint64: the positions that are still to be expanded into items
    hit: Array  # _HIT
    spare_source: Array  # these take turns with those above, since a load after a store
    spare_bits: Array  # to the same array would wait for its address


def new_hits(n_words: int) -> Hits:
    size = _BATCH_HITS + n_words + LANES
    spare = np.empty(_PIECE_HITS, "i8"), np.empty(_PIECE_HITS, "u8")
    return Hits(np.empty(size, "i8"), np.empty(size, "u8"), np.empty(size, _HIT), *spare)


def max_extra_items(n_positions: int) -> int:
    """The most items that `intersect` may list beyond its `enough`."""
    return 64 * _BATCH_HITS + n_positions


@inlined
def bin_of_item(item: int) -> int:
    return item >> 32 & MISSING


@inlined
def bin_in_line(
    bitmaps: Bitmaps, first_word: int, first_place: int, position: int, default: int
) -> int:
    """The bin at a position, or else `default`, without a branch. Some value must be stored."""
    at = u(first_word + (position >> 6))
    up_to = bitmaps.bitmap[at] << u(~position & 63)  # the position's bit is now the highest
    is_stored = i64(up_to) >> 63  # all ones or all zeros
    # A position without a value reads place 0, which stays in the cache.
    place = (first_place + bitmaps.prefix_count[at] + popcount(up_to) - 1) & is_stored
    return default ^ (default ^ bitmaps.stored[u(place)]) & is_stored


@inlined
def intersect(
    bitmaps: Bitmaps,
    query: Query,
    n_vectors: int,
    line: int,
    stop: int,
    enough: int,
    hits: Hits,
    items: Array,
    start: Array,
) -> int:
    """List items from `line` on, until `stop` or until there are `enough`. Returns the next line.

    Line i has items[start[i] : start[i + 1]].
    """
    start[line] = 0
    while line < stop and start[line] < enough:
        first = line
        line = _find_hits(bitmaps, query, n_vectors, first, stop, hits.source, start)
        n_hits = start[line]
        _follow_hits(bitmaps, query, n_hits, start[first], hits)
        for later in range(first + 1, line + 1):
            start[u(later)] = hits.hit[u(start[u(later)])].output
        for piece in range(0, n_hits, _PIECE_HITS):
            _expand(bitmaps.stored, hits, piece, min(piece + _PIECE_HITS, n_hits), items)
    return line


@inlined
def forget(query: Query, n_vectors: int) -> None:
    for word in query.vectors[:n_vectors]:
        store(query.mask, word, 0)


@inlined
def _find_hits(
    bitmaps: Bitmaps,
    query: Query,
    n_vectors: int,
    line: int,
    stop: int,
    source: Array,
    start: Array,
) -> int:
    """List the hits of some lines, and return the next line. For now, `start` counts hits."""
    lead, n_hits = 2 + _VECTORS_AHEAD // max(n_vectors, 1), 0
    for early in range(1, min(lead, stop) if line == 0 else 0):
        for word in query.vectors[:n_vectors]:
            prefetch(bitmaps.bitmap, query.first_word[u(early)] + word)
    while line < stop and n_hits < _BATCH_HITS:
        first, later = query.first_word[u(line)], query.first_word[u(min(line + lead, stop - 1))]
        for i in range(n_vectors):
            word = query.vectors[u(i)]
            prefetch(bitmaps.bitmap, later + word)
            found = lane_bits(load(bitmaps.bitmap, first + word) & load(query.mask, word) != 0)
            prefetch(bitmaps.prefix_count, first + word & -i64(found != 0))
            store(source, n_hits, set_lanes(found) + ((line << 32) + word))
            n_hits += popcount(found)
        line += 1
        start[u(line)] = n_hits
    return line


@inlined
def _follow_hits(bitmaps: Bitmaps, query: Query, n_hits: int, output: int, hits: Hits) -> None:
    """Note where each hit's bins are stored, and where its items will go, from `output` on."""
    for number in range(n_hits):
        source = hits.source[u(number)]
        line, word = u(source >> 32), source & LOW_HALF
        at = u(query.first_word[line] + word)
        stored, place = bitmaps.bitmap[at], query.first_place[line] + bitmaps.prefix_count[at]
        prefetch(bitmaps.stored, place)
        bits, hit = stored & query.mask[u(word)], hits.hit[u(number)]
        hit.word, hit.place, hit.item, hit.output = (
            stored,
            place,
            i64(line) << 40 | word * 64,
            output,
        )
        hits.source[u(number)], hits.bits[u(number)] = number, bits
        output += popcount(bits)
    hits.hit[n_hits].output = output


@inlined
def _expand(stored: Array, hits: Hits, first: int, stop: int, items: Array) -> None:
    """Take one bit from every hit, then one from those that have more, and so on.

    The processor would guess wrongly where a loop over the bits of one hit ends.
    """
    numbers, bits, n_left = hits.source[first:], hits.bits[first:], stop - first
    next_numbers, next_bits, n_rounds = hits.spare_source, hits.spare_bits, 0
    while n_left:
        n_taken, n_left = n_left, 0
        for i in range(n_taken):
            number, own = numbers[u(i)], bits[u(i)]
            hit, rest = hits.hit[u(number)], own & (own - u(1))
            bit = lowest_bit(own)
            lower_bits = (u(1) << u(bit)) - u(1)
            place = hit.place + popcount(hit.word & lower_bits)
            items[u(hit.output + n_rounds)] = hit.item + (i64(stored[u(place)]) << 32) + bit
            next_numbers[u(n_left)], next_bits[u(n_left)] = number, rest
            n_left += rest != 0
        numbers, bits, next_numbers, next_bits = next_numbers, next_bits, numbers, bits
        n_rounds += 1
