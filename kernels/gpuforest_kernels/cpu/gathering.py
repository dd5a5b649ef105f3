"""List the stored values that a node's rows have in its candidate features.

A large node reads them feature by feature, where one word serves many of its rows. A small one
would miss the cache for every row and candidate that way. It reads them row by row, from lines
that its parent has just used. A matrix that stores most of its values is simply looked up.
"""

from typing import NamedTuple

import numpy as np

from gpuforest_kernels.cpu import bitmaps
from gpuforest_kernels.cpu.bitmaps import Hits, Query, bin_of_item, intersect
from gpuforest_kernels.cpu.jit import LOW_HALF, inlined, prefetch, u
from gpuforest_kernels.cpu.lanes import LANES, lane_bits, load, whole_vectors, zeros
from gpuforest_kernels.cpu.layouts import ByRow, Columns, position_of
from gpuforest_kernels.cpu.splits import Parameters
from gpuforest_kernels.rules.bins import stored_place
from gpuforest_kernels.rules.primitives import i64, remainder
from gpuforest_kernels.rules.random import feature_at, feature_order, feature_walk
from gpuforest_kernels.tables import MISSING, Array, Binned

MAX_CANDIDATES = 1 << 15  # at a time
_BATCH_ITEMS = 2048  # items, to be scored before more are listed


class Candidates(NamedTuple):
    """Some candidates of a node. The i-th has items[start[i] : start[i + 1]]."""

    number: Array  # int64: its place among the node's candidates
    feature: Array  # int64
    start: Array  # int64
    items: Array  # int64: bin * 2^32 + row, under higher bits that mean nothing


class Gathering(NamedTuple):
    """Scratch space."""

    query: Query
    hits: Hits
    index: Array  # int32: each position's index among the `Candidates`, and -1 between uses
    row_start: Array  # int64
    row_items: Array  # int64


class ReadPlan(NamedTuple):
    """How a node's listed candidates are read."""

    is_by_row: bool
    n_candidates: int
    n_bitmaps: int  # of them, which stand first
    n_vectors: int  # of the query, which the caller must `bitmaps.forget` in the end


def allocate(n_rows: int, n_features: int, by_row: ByRow) -> tuple[Candidates, Gathering]:
    n_lines = max(min(n_features, MAX_CANDIDATES), by_row.max_rows) + 1
    n_words = max(whole_vectors(n_rows // 64 + 1), by_row.bitmaps.n_words)
    n_by_row = by_row.max_rows * by_row.longest
    n_by_feature = min(_BATCH_ITEMS + bitmaps.max_extra_items(n_rows), n_rows * n_features)
    n_items = max(n_by_feature, n_by_row) + LANES
    number, feature, start, row_start, first_word, first_place = np.empty((6, n_lines), "i8")
    candidates = Candidates(number, feature, start, np.empty(n_items, "i8"))
    return candidates, Gathering(
        Query(first_word, first_place, zeros(n_words, "u8"), np.empty(n_words, "u4")),
        bitmaps.new_hits(n_words),
        index=np.full(2 * n_features * (by_row.max_rows > 0), -1, "i4"),
        row_start=row_start,
        row_items=np.empty(n_by_row + 1, "i8"),
    )


@inlined
def list_candidates(
    params: Parameters, key: int, first: int, stop: int, step: int, candidates: Candidates
) -> int:
    """The node's candidates range(first, stop, step), or as many as fit. Returns how many."""
    n_usable, known = params.n_usable, params.features
    order = feature_order(params.seed, len(known), params.barred_feature)
    offset, stride = feature_walk(key, n_usable, params.primes)
    place, stride = remainder(offset + first * stride, n_usable), remainder(step * stride, n_usable)
    n_candidates = min((stop - first + step - 1) // step, MAX_CANDIDATES)
    for i in range(n_candidates):
        if known[u(place)] < 0:
            known[u(place)] = feature_at(order, place)
        candidates.number[u(i)], candidates.feature[u(i)] = first + i * step, known[u(place)]
        place += stride - (n_usable if place + stride >= n_usable else 0)
    return n_candidates


@inlined
def prepare(
    columns: Columns,
    by_row: ByRow,
    rows: Array,
    n_candidates: int,
    candidates: Candidates,
    space: Gathering,
) -> ReadPlan:
    if len(columns.dense):
        return ReadPlan(False, n_candidates, 0, 0)
    if len(rows) <= by_row.max_rows:
        return ReadPlan(True, n_candidates, 0, 0)
    n_bitmaps = _bitmaps_first(columns, n_candidates, candidates, space.query)
    return ReadPlan(False, n_candidates, n_bitmaps, _mask_rows(rows, space.query))


@inlined
def gather(
    columns: Columns,
    by_row: ByRow,
    rows: Array,
    plan: ReadPlan,
    first: int,
    candidates: Candidates,
    space: Gathering,
) -> int:
    """List the items of some candidates, from `first` on. Returns the next one."""
    if len(columns.dense):
        return _gather_dense(columns.dense, rows, first, plan.n_candidates, candidates)
    if plan.is_by_row:
        _gather_by_row(columns.binned, by_row, rows, plan.n_candidates, candidates, space)
        return plan.n_candidates
    if first >= plan.n_bitmaps:
        return _gather_rare(columns, rows, first, plan.n_candidates, candidates, space)
    query, items, start = space.query, candidates.items, candidates.start
    return intersect(
        columns.bitmaps,
        query,
        plan.n_vectors,
        first,
        plan.n_bitmaps,
        _BATCH_ITEMS,
        space.hits,
        items,
        start,
    )


@inlined
def _gather_dense(dense: Array, rows: Array, first: int, stop: int, candidates: Candidates) -> int:
    """List an item for every row, even in the default bin. Returns the next candidate."""
    n_items = candidates.start[first] = 0
    while first < stop and n_items < _BATCH_ITEMS:
        list_dense(dense[candidates.feature[u(first)]], rows, candidates.items[n_items:])
        first, n_items = first + 1, n_items + len(rows)
        candidates.start[u(first)] = n_items
    return first


@inlined
def list_dense(column: Array, rows: Array, items: Array) -> None:
    for i in range(len(rows)):
        items[u(i)] = i64(column[rows[u(i)]]) << 32 | rows[u(i)]


@inlined
def _gather_by_row(
    binned: Binned,
    by_row: ByRow,
    rows: Array,
    n_candidates: int,
    candidates: Candidates,
    space: Gathering,
) -> None:
    """The items of all candidates.

    Here the query's lines are the node's rows, and its positions are the candidates. So items are
    found in order of row, and must then be sorted by candidate.
    """
    query, start, n_vectors = space.query, candidates.start, 0
    for i in range(n_candidates):
        position = position_of(binned, u(candidates.feature[u(i)]))
        space.index[u(position)], start[u(i)] = i, 0
        has_bit = position < len(binned.bitmap)
        query.mask[u(position >> 6 if has_bit else i & 7)] |= u(has_bit) << u(position & 63)
    for word in range(0, by_row.bitmaps.n_words, LANES):
        query.vectors[u(n_vectors)] = word
        n_vectors += lane_bits(load(query.mask, word) != 0) != 0
    for i in range(len(rows)):
        query.first_word[u(i)] = rows[u(i)] * by_row.bitmaps.n_words
        query.first_place[u(i)] = by_row.start[rows[u(i)]]
        prefetch(by_row.rare, by_row.rare_start[rows[u(i)]])
    found, row_start = space.row_items, space.row_start
    intersect(by_row.bitmaps, query, n_vectors, 0, len(rows), 2**62, space.hits, found, row_start)
    bitmaps.forget(query, n_vectors)

    n_items = row_start[len(rows)]  # rare features have no bit, and are looked up in `index`
    for i in range(len(rows) if len(by_row.rare) else 0):
        row = rows[u(i)]
        for at in range(by_row.rare_start[row], by_row.rare_start[row + u(1)]):
            value = i64(by_row.rare[u(at)])
            found[u(n_items)] = i << 40 | (value & MISSING) << 32 | value >> 8
            n_items += space.index[u(value >> 8)] >= 0

    total = 0  # a counting sort, by candidate
    for i in range(n_items):
        start[u(space.index[u(found[u(i)] & LOW_HALF)])] += 1
    for i in range(n_candidates):
        total += start[u(i)]
        start[u(i)] = total
    start[n_candidates] = total
    for i in range(n_items):
        item = found[u(i)]
        index = u(space.index[u(item & LOW_HALF)])
        start[index] = at = start[index] - 1
        candidates.items[u(at)] = bin_of_item(item) << 32 | rows[u(item >> 40)]
    for i in range(n_candidates):
        space.index[u(position_of(binned, u(candidates.feature[u(i)])))] = -1


@inlined
def _mask_rows(rows: Array, query: Query) -> int:
    """Make ascending rows the positions of the query. Returns the number of vectors."""
    last, mask, at = 2**32, u(0), -1
    for i in range(len(rows)):
        row = i64(rows[u(i)])
        word = row >> 6
        mask = mask & u(-i64(word == last)) | u(1) << u(row & 63)  # a new word starts from zero
        at += word ^ last >= LANES  # whether it is in a new vector
        query.mask[u(word)], query.vectors[u(at)], last = mask, word & -LANES, word
    return at + 1


@inlined
def _bitmaps_first(
    columns: Columns, n_candidates: int, candidates: Candidates, query: Query
) -> int:
    """Move the candidates that have a bitmap to the front, and make them the query's lines."""
    number, feature, n_lines = candidates.number, candidates.feature, 0
    for i in range(n_candidates):
        own, at = feature[u(i)], u(n_lines)
        number[u(i)], number[at] = number[at], number[u(i)]
        feature[u(i)], feature[at] = feature[at], own
        location = columns.binned.location[u(own)]
        query.first_word[at] = location * columns.bitmaps.n_words
        query.first_place[at] = columns.binned.start[u(own)]
        n_lines += location >= 0
    return n_lines


@inlined
def _gather_rare(
    columns: Columns, rows: Array, first: int, stop: int, candidates: Candidates, space: Gathering
) -> int:
    """List the items of candidates that have no bitmap. Returns the next candidate."""
    binned, mask, items, n_items = columns.binned, space.query.mask, candidates.items, 0
    candidates.start[first] = 0
    while first < stop and n_items < _BATCH_ITEMS:
        feature = candidates.feature[u(first)]
        bins = binned.stored[binned.start[u(feature)] : binned.start[u(feature + 1)]]
        listed = binned.rows[~binned.location[u(feature)] :]
        prefetch(binned.rows, ~binned.location[u(candidates.feature[u(min(first + 4, stop - 1))])])
        if len(bins) > 32 * len(rows):  # then searching for each row is quicker
            for row in rows:
                place = stored_place(binned, feature, i64(row))
                items[u(n_items)] = i64(binned.stored[u(max(place, 0))]) << 32 | row
                n_items += place >= 0
        else:
            n_before = n_items
            for i in range(len(bins)):
                row, items[u(n_items)] = u(listed[u(i)]), i
                n_items += i64(mask[row >> u(6)] >> (row & u(63))) & 1
            for at in range(n_before, n_items):
                items[u(at)] = i64(bins[u(items[u(at)])]) << 32 | listed[u(items[u(at)])]
        first += 1
        candidates.start[u(first)] = n_items
    return first
