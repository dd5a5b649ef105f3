"""Gather a depth's candidate values in one sweep over a matrix that is too large for the cache.

The rows of a deep node lie far apart, so a search that reads the matrix itself fetches a sector of
DRAM for nearly every bit that it tests. Yet the trees of a batch all have the same rows. So here
each *visit*, which is one row in one node, queues at its *tile* of consecutive rows. A block then
serves a tile's queue while the tile is in its cache.

Visits are numbered in order of node. Those numbers take the place of rows for the search, in which
a node's pairs are then dense, and whose bitmaps have a line for each candidate:

    node        0        1                     queue of tile 0   visits 0 and 3
    row         7 300 900   7 301              queue of tile 1   visits 1 and 4
    visit       0   1   2   3   4              node 1's pair     (0, 0b11000)
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.cuda.columns import (
    BinMatrix,
    GatheredBins,
    column_at,
    first_stored,
    is_constant,
    stored_bin,
    stored_rows,
)
from gpuforest_kernels.cuda.device import Device
from gpuforest_kernels.cuda.frontier import (
    N_PARTS,
    N_SLICED,
    OFFSET,
    STRIDE,
    Frontier,
    Measured,
    row_of,
    word_and_mask,
)
from gpuforest_kernels.cuda.integers import (
    add32,
    bits_below,
    count_bits,
    in_register,
    remainder32,
    shifted_right,
    top_bit,
    u32,
    u64,
)
from gpuforest_kernels.cuda.jit import cuda, device_function, kernel
from gpuforest_kernels.cuda.scheduling import Tuning
from gpuforest_kernels.cuda.warps import WARP, lane_number, shuffle, thread_number
from gpuforest_kernels.host import n_bytes_of
from gpuforest_kernels.rules import random
from gpuforest_kernels.rules.primitives import i64, quotient
from gpuforest_kernels.tables import Array, Batch

_TILE_BITS = 8  # 256 rows are one sector of a bitmap
_TREE_BITS, _PLACE_BITS = 14, 21  # a queued visit is its row in the tile, tree, offset and stride
_THREADS, _BLOCK_BYTES = 1024, 1 << 17  # of a block, and of the matrix that it may keep in cache
_CONSTANT, _RARE = -1, -2  # one less than a word in which no row, or any, may be stored
_MAX_CANDIDATES = 256  # each takes a byte for every visit


class TileQueues(NamedTuple):
    visits_before: Array  # int32 (pairs + 1)
    tile_start: Array  # int32 (tiles + 1)
    tile_end: Array  # int32 (tiles): where its queue has got to
    entries: Array  # uint64 (visits)


class FeatureOrders(NamedTuple):
    """Each tree's order of the features, one tree after another. Flat arrays take fewest steps."""

    n_features: int
    feature: Array  # int32 (trees * features)
    first_word: Array  # int32: of its bitmap among `words`, or `_CONSTANT` or `_RARE`
    words: Array  # `BinMatrix.words`, flat


class CandidateWalk(NamedTuple):
    """Candidate i of a group is at first + (offset + i * stride) % n_usable of the orders."""

    first: int
    offset: int
    stride: int
    n_usable: int


class SearchInputs(NamedTuple):
    """What the search reads."""

    columns: BinMatrix
    front: Frontier
    measured: Measured


class Gatherer:
    """Gathers each depth of a batch that is on the device, for up to `n_candidates` a node."""

    def __init__(
        self, device: Device, tuning: Tuning, columns: BinMatrix, batch: Batch, n_candidates: int
    ) -> None:
        self.device, self.tuning, self.columns, self.batch = device, tuning, columns, batch
        self.n_candidates, self.matrix_bytes = n_candidates, n_bytes_of(columns.binned[:-1])
        self.shape = len(batch.seed), len(columns.binned.location)
        self.is_possible = (
            self.matrix_bytes > tuning.cache_bytes
            and n_candidates <= _MAX_CANDIDATES
            and self.shape[0] <= 1 << _TREE_BITS
            and self.shape[1] <= 1 << _PLACE_BITS
            and max(math.prod(self.shape), columns.words.size) < 2**31
        )
        self._orders: FeatureOrders | None = None
        self._bins: Array = device.xp.empty(0, np.uint8)

    def gather(self, front: Frontier, measured: Measured, n_rows: int) -> SearchInputs | None:
        """Gather for the nodes that have parts and no slices. None if that saves no traffic."""
        device, xp, n_pairs = self.device, self.device.xp, len(front.pairs)
        if not (self.is_possible and self._saves_traffic(n_pairs, n_pairs)):
            return None
        n_tiles = -(-n_rows // 2**_TILE_BITS)
        sizes, tile_sizes = xp.empty(n_pairs + 1, np.int32), xp.zeros(n_tiles + 1, np.int32)
        device.for_each(count_visits, n_pairs, front, measured.stats, sizes, tile_sizes)
        tile_start = xp.cumsum(tile_sizes, dtype=np.int32)
        n_visits = int(device.download(tile_start[-1:])[0])
        if not (n_visits and self._saves_traffic(n_pairs, n_visits)):
            return None

        before = xp.cumsum(sizes, dtype=np.int32)
        queues = TileQueues(
            before, tile_start, tile_start[:-1].copy(), xp.empty(n_visits, np.uint64)
        )
        found = self._empty(front, measured, n_visits)
        gathered = found.columns.gathered
        device.for_each(queue_visits, n_pairs, front, measured, queues, gathered.visits)
        device.for_each(pair_visits, n_pairs, front, measured, before, found.front, found.measured)
        n_shares = -(-self.matrix_bytes // (n_tiles * _BLOCK_BYTES))
        tables = self.columns, self.batch, self._listed_orders(), queues, n_shares, gathered
        device.launch(gather_values, n_tiles * n_shares, _THREADS, *tables)
        words = found.columns.words
        device.for_each(transpose_hits, words.shape[1] * WARP, gathered, words)
        return found

    def give_up(self) -> None:
        """Gather no more, and free the memory."""
        self.is_possible, self._orders, self._bins = False, None, None

    def _saves_traffic(self, n_pairs: int, n_visits: int) -> bool:
        """Whether gathering beats probing the matrix, where every second probe fetches a sector."""
        cost = self.tuning.gather_cost * (n_visits + self.matrix_bytes // 256)
        return cost < n_pairs * self.n_candidates // 2

    def _empty(self, front: Frontier, measured: Measured, n_visits: int) -> SearchInputs:
        xp, n_words = self.device.xp, n_visits // WARP + 1
        gathered = GatheredBins(
            visits=xp.empty(n_visits, np.uint64),
            hits=xp.empty((-(-self.n_candidates // WARP), n_visits), np.uint32),
            bins=self._room_for_bins(n_visits),
        )
        words = xp.empty((self.n_candidates, n_words), np.uint32)
        has_runs = len(measured.run_start) > 0
        n_pairs = n_words + (len(measured.run_start) if has_runs else len(front.tree))
        return SearchInputs(
            BinMatrix(self.columns.binned, words, gathered),
            front._replace(start=xp.empty_like(front.start), pairs=xp.empty(n_pairs, np.uint64)),
            measured._replace(
                runs_through=xp.empty(n_pairs * has_runs, np.int32),
                run_start=xp.empty_like(measured.run_start),
            ),
        )

    def _room_for_bins(self, n_visits: int) -> Array:
        """Room for the gathered bins. It is reused, or smaller tables would break up its slab."""
        size = self.n_candidates * n_visits
        if len(self._bins) < size:
            self._bins = self.device.xp.empty(size + size // 8, np.uint8)
        return self._bins[:size].reshape(self.n_candidates, n_visits)

    def _listed_orders(self) -> FeatureOrders:
        if self._orders is None:
            tables = self.device.xp.empty((2, math.prod(self.shape)), np.int32)
            orders = FeatureOrders(self.shape[1], tables[0], tables[1], self.columns.words.ravel())
            self.device.for_each(list_orders, len(orders.feature), self.columns, self.batch, orders)
            self._orders = orders
        return self._orders


@kernel
def list_orders(columns: BinMatrix, batch: Batch, orders: FeatureOrders) -> None:
    """A thread owns one place of one tree."""
    at, tree = thread_number(), quotient(thread_number(), orders.n_features)
    place = at - tree * orders.n_features
    if tree < len(batch.seed) and place < batch.n_usable[tree]:
        order = random.feature_order(
            batch.seed[tree], orders.n_features, batch.barred_feature[tree]
        )
        feature = orders.feature[at] = random.feature_at(order, place)
        first_word = columns.binned.location[feature] * columns.words.shape[1]
        if first_word < 0:
            first_word = _CONSTANT if is_constant(columns, feature) else _RARE
        orders.first_word[at] = first_word


@device_function
def _tile_of(word: int) -> int:
    return u32(word >> (_TILE_BITS - 5))


@kernel
def count_visits(front: Frontier, stats: Array, sizes: Array, tile_sizes: Array) -> None:
    """A thread owns a pair. Both counts start at their arrays' second element."""
    pair = u32(thread_number())
    if pair == 0:
        sizes[0] = 0
    if pair < len(front.pairs):
        (word, mask), own = word_and_mask(front.pairs, pair), stats[u32(front.node[pair])]
        size = count_bits(mask) if own[N_PARTS] and not own[N_SLICED] else u32(0)
        sizes[add32(pair, 1)] = size
        if size:
            cuda.atomic.add(tile_sizes, add32(_tile_of(word), 1), size)


@kernel
def queue_visits(front: Frontier, measured: Measured, queues: TileQueues, visits: Array) -> None:
    """A thread owns a pair, and queues each of its rows."""
    pair = u32(thread_number())
    if pair >= len(front.pairs):
        return
    visit, stop = u32(queues.visits_before[pair]), u32(queues.visits_before[add32(pair, 1)])
    if visit == stop:
        return
    (word, rest), number = word_and_mask(front.pairs, pair), u32(front.node[pair])
    stats = measured.stats[number]
    walk = (stats[STRIDE] << _PLACE_BITS | stats[OFFSET]) << _TREE_BITS | front.tree[number]
    at = u32(cuda.atomic.add(queues.tile_end, _tile_of(word), count_bits(rest)))
    while rest:
        bit = top_bit(rest)
        rest, row = u32(rest & bits_below(bit)), row_of(word, bit)
        queues.entries[at] = walk << _TILE_BITS | row & (1 << _TILE_BITS) - 1
        visits[visit] = u64(at) << u64(32) | row
        at, visit = add32(at, 1), add32(visit, 1)


@kernel
def pair_visits(
    front: Frontier, measured: Measured, before: Array, dense: Frontier, dense_runs: Measured
) -> None:
    """A thread owns a pair of rows, and writes the pairs of visits that begin within it.

    Run r has the pair r + w for word w of the visits, up to the word after its last visit. So a
    run's last pair may be empty. In regression, a node is one run.
    """
    pair = u32(thread_number())
    if pair >= len(front.pairs):
        return
    number, has_runs = u32(front.node[pair]), len(measured.run_start) > 0
    run = u32(measured.runs_through[pair] - 1) if has_runs else number
    run_start = measured.run_start if has_runs else front.start
    word, last_word = u32(before[pair] >> 5), u32(before[add32(pair, 1)] >> 5)
    if pair == run_start[run]:
        if has_runs:
            dense_runs.run_start[run] = run + word
        if pair == front.start[number]:
            dense.start[number] = run + word
    else:
        word = add32(word, 1)
    if add32(pair, 1) == len(front.pairs):
        dense.start[add32(number, 1)] = run + last_word + 1
        if has_runs:
            dense_runs.run_start[add32(run, 1)] = run + last_word + 1
    while word <= last_word:
        first, stop = before[u32(run_start[run])], before[u32(run_start[add32(run, 1)])]
        mask = bits_below(stop - 32 * i64(word)) & ~bits_below(max(first - 32 * i64(word), 0))
        dense.pairs[add32(run, word)] = u64(word) << u64(32) | u32(mask)
        if has_runs:
            dense_runs.runs_through[add32(run, word)] = run + 1
        word = add32(word, 1)


@kernel(max_registers=64)
def gather_values(
    columns: BinMatrix,
    batch: Batch,
    orders: FeatureOrders,
    queues: TileQueues,
    n_shares: int,
    gathered: GatheredBins,
) -> None:
    """A tile has `n_shares` blocks, whose threads take the visits of its queue in turn."""
    tile = quotient(i64(cuda.blockIdx.x), n_shares)
    at = u32(queues.tile_start[tile] + thread_number() - tile * n_shares * _THREADS)
    stop = u32(queues.tile_end[tile])
    while at < stop:
        entry = queues.entries[at]
        row = u32(tile << _TILE_BITS | _field(entry, 0, _TILE_BITS))
        tree = _field(entry, _TILE_BITS, _TREE_BITS)
        offset = _field(entry, _TILE_BITS + _TREE_BITS, _PLACE_BITS)
        stride = _field(entry, _TILE_BITS + _TREE_BITS + _PLACE_BITS, _PLACE_BITS)
        first, n_usable = u32(tree * orders.n_features), u32(batch.n_usable[tree])
        for group in range(len(gathered.hits)):
            walk = CandidateWalk(first, u32(offset + WARP * group * stride), stride, n_usable)
            n_candidates = u32(max(min(batch.max_features[tree] - WARP * group, WARP), 0))
            hits = _test_candidates(orders, walk, n_candidates, row)
            slot = gathered.bins, u32(WARP * group), at
            hits = _fetch_bins(columns, orders, walk, hits, row, slot)
            gathered.hits[u32(group), at] = hits
        at = add32(at, n_shares * _THREADS)


@device_function
def _field(entry: int, shift: int, n_bits: int) -> int:
    return u32(u32(entry >> u64(shift)) & (1 << n_bits) - 1)


@device_function
def _place(walk: CandidateWalk, candidate: int) -> int:
    return remainder32(add32(walk.offset, u32(candidate * walk.stride)), walk.n_usable)


@device_function
def _test_candidates(orders: FeatureOrders, walk: CandidateWalk, count: int, row: int) -> int:
    """A bit for each of up to 32 candidates that the row may have a stored bin for."""
    word, bit, hits = in_register(row >> 5), in_register(row & 31), u32(0)
    place, first = _place(walk, count), in_register(walk.first)
    back, wrap = in_register(walk.n_usable - walk.stride), in_register(-walk.n_usable)
    while count:
        place, count = add32(place, back), add32(count, -1)
        place = min(place, add32(place, wrap))  # the latter is huge, unless it must wrap
        start = orders.first_word[add32(first, place)]
        stored = orders.words[add32(start, word)] if start >= 0 else add32(start, 1)
        hits = add32(add32(hits, hits), u32(shifted_right(stored, bit) & 1))
    return hits


@device_function
def _fetch_bins(
    columns: BinMatrix,
    orders: FeatureOrders,
    walk: CandidateWalk,
    hits: int,
    row: int,
    slot: tuple[Any, ...],
) -> int:
    """Fill in bins[line:, at], last candidate first. Returns the hits that do have a bin."""
    binned, word, bit, rest = columns.binned, u32(row >> 5), u32(row & 31), hits
    bins, line, at = slot
    while rest:
        candidate = top_bit(rest)
        rest = u32(rest & bits_below(candidate))
        column = column_at(
            columns, orders.feature[add32(walk.first, _place(walk, candidate))], True
        )
        stored = stored_rows(binned, column, word)
        if shifted_right(stored, bit) & 1:
            bins[line, at] = stored_bin(binned, stored, first_stored(binned, column, word), bit)
            line = add32(line, 1)
        else:
            hits = u32(hits ^ 1 << candidate)
    return hits


@kernel
def transpose_hits(gathered: GatheredBins, words: Array) -> None:
    """A warp owns 32 visits, and turns their bits for 32 candidates into a word for each."""
    visit, lane = u32(thread_number()), lane_number()
    if visit >> 5 >= words.shape[1]:
        return
    for group in range(len(gathered.hits)):
        bits = u32(0)
        if visit < len(gathered.visits):
            bits = gathered.hits[group, u32(gathered.visits[visit] >> u64(32))]
        for step in range(5):  # swap the two corners of each square of this side
            side, low = 1 << step, u32(0xFFFFFFFF // ((1 << (1 << step)) + 1))
            other = shuffle(bits, lane ^ side)
            kept, moved = (
                (u32(~low), u32(other >> side)) if lane & side else (low, u32(other << side))
            )
            bits = u32(bits & kept | moved & ~kept)
        if WARP * group + lane < len(words):
            words[u32(WARP * group + lane), u32(visit >> 5)] = bits
