"""Find the stored values that some lines of a matrix have in a set of positions.

A *line* is a feature and its positions are rows, or the other way round. An *item* is one value
found: line * 2^40 + bin * 2^32 + position.

Much of the time here is spent waiting for memory. So each step is done for many lines before the
next begins, in loops without branches, and their cache misses overlap.
"""

from typing import NamedTuple

import numpy as np

from gpuforest_kernels.cpu.jit import LOW_HALF, inlined, lowest_bit, prefetch, u
from gpuforest_kernels.rules.primitives import i64, popcount
from gpuforest_kernels.tables import MISSING, Array

_HITS = 1024  # that are found before any is followed up
_LEAD = 192  # words that are asked for before they are needed
_PIECE = 256  # hits that are spelled out together, which stay in the nearest cache

# A word of a line that has some of the positions.
_HIT = np.dtype([("word", "u8"), ("place", "i8"), ("item", "i8"), ("output", "i8")])


class Bitmaps(NamedTuple):
    """As in `Binned`, with the lines end to end."""

    bitmap: Array
    prefix_count: Array
    stored: Array
    n_words: int  # of a line


class Query(NamedTuple):
    """Lines, and a set of positions: word[i] * 64 + each set bit of mask[i]."""

    first_word: Array  # int64 (lines): in `Bitmaps.bitmap`
    first_place: Array  # int64 (lines): in `Bitmaps.stored`
    word: Array  # uint32
    mask: Array  # uint64


class Hits(NamedTuple):
    """Scratch space."""

    source: Array  # int64: line * 2^32 + the mask's number; later, the hit's own number
    bits: Array  # uint64: the positions that are still to be spelled out
    hit: Array  # _HIT


def new_hits(n_masks: int) -> Hits:
    size = _HITS + n_masks + 1
    return Hits(np.empty(size, "i8"), np.empty(size, "u8"), np.empty(size, _HIT))


def most_items(n_positions: int) -> int:
    """By how many `intersect` may pass its `enough`."""
    return 64 * _HITS + n_positions


@inlined
def bin_of_item(item: int) -> int:
    return item >> 32 & MISSING


@inlined
def bin_in_line(
    bitmaps: Bitmaps, first_word: int, first_place: int, position: int, default: int
) -> int:
    """As `rules.bins.bin_at`, without a branch. Some value must be stored."""
    at, bit = u(first_word + (position >> 6)), u(1) << u(position & 63)
    word = bitmaps.bitmap[at]
    place = first_place + bitmaps.prefix_count[at] + popcount(word & (bit - u(1)))
    is_stored = -i64(word & bit != 0)
    return default ^ (default ^ bitmaps.stored[u(place & is_stored)]) & is_stored


@inlined
def intersect(
    bitmaps: Bitmaps,
    query: Query,
    n_masks: int,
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
        line = _find_hits(bitmaps.bitmap, query, n_masks, first, stop, hits.source, start)
        n_hits = start[line]
        _follow_hits(bitmaps, query, n_hits, start[first], hits)
        for later in range(first + 1, line + 1):
            start[u(later)] = hits.hit[u(start[u(later)])].output
        for piece in range(0, n_hits, _PIECE):
            _spell_out(bitmaps.stored, hits, piece, min(piece + _PIECE, n_hits), items)
    return line


@inlined
def _find_hits(
    bitmap: Array, query: Query, n_masks: int, line: int, stop: int, source: Array, start: Array
) -> int:
    """For now, `start` counts hits."""
    lead, n_hits = 2 + _LEAD // n_masks, 0
    while line < stop and n_hits < _HITS:
        words = bitmap[query.first_word[u(line)] :]
        later = query.first_word[u(min(line + lead, stop - 1))]
        for i in range(n_masks):
            word = query.word[u(i)]
            prefetch(bitmap, later + word)
            source[u(n_hits)] = (line << 32) + i
            n_hits += words[word] & query.mask[u(i)] != 0
        line += 1
        start[u(line)] = n_hits
    return line


@inlined
def _follow_hits(bitmaps: Bitmaps, query: Query, n_hits: int, output: int, hits: Hits) -> None:
    for number in range(n_hits):
        line, i = u(hits.source[u(number)] >> 32), u(hits.source[u(number)] & LOW_HALF)
        prefetch(bitmaps.prefix_count, query.first_word[line] + query.word[i])
    for number in range(n_hits):
        line, i = hits.source[u(number)] >> 32, u(hits.source[u(number)] & LOW_HALF)
        at, item = u(query.first_word[u(line)] + query.word[i]), line << 40 | query.word[i] * 64
        word, place = bitmaps.bitmap[at], query.first_place[u(line)] + bitmaps.prefix_count[at]
        prefetch(bitmaps.stored, place)
        bits, hit = word & query.mask[i], hits.hit[u(number)]
        hit.word, hit.place, hit.item, hit.output = word, place, item, output
        hits.source[u(number)], hits.bits[u(number)] = number, bits
        output += popcount(bits)
    hits.hit[n_hits].output = output


@inlined
def _spell_out(stored: Array, hits: Hits, first: int, stop: int, items: Array) -> None:
    """Take one bit from every hit, then one from those that have more, and so on.

    The processor would guess wrongly where a loop over the bits of one hit ends.
    """
    while stop > first:
        n_left = first
        for i in range(first, stop):
            number, bits = hits.source[u(i)], hits.bits[u(i)]
            hit, rest = hits.hit[u(number)], bits & (bits - u(1))
            own = i64(stored[u(hit.place + popcount(hit.word & (bits ^ (bits - u(1)))) - 1)])
            items[u(hit.output + popcount(rest))] = hit.item + (own << 32) + lowest_bit(bits)
            hits.source[u(n_left)], hits.bits[u(n_left)] = number, rest
            n_left += rest != 0
        stop = n_left
