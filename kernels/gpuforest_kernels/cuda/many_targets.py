"""Boost many targets at once, as `rules.many_targets` describes, with one in each lane of a warp.

A *group* is the 32 targets of a warp. A row's words for a group are one coalesced load, and groups
take their turns in a launch, so that one group's words stay in the cache. Nothing comes back to
the host before the last round is over.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.cuda.device import BLOCK, Device
from gpuforest_kernels.cuda.integers import add32, add_product, i32, u32, u64
from gpuforest_kernels.cuda.jit import cuda, device_function, kernel, specialised
from gpuforest_kernels.cuda.scheduling import Tuning
from gpuforest_kernels.cuda.warps import WARP, lane_number, thread_number
from gpuforest_kernels.host import empty_boosted, unless_out_of_memory
from gpuforest_kernels.rules import many_targets as rules
from gpuforest_kernels.rules.bins import first_at_least
from gpuforest_kernels.rules.many_targets import DEPTH, MIN_SCORE, N_LEAVES, N_SPLITS, RUN_LENGTH
from gpuforest_kernels.rules.primitives import bits_of_float32, i64, quotient
from gpuforest_kernels.tables import N_BINS, Array, Boosted, Residuals, Rounds, SortedColumns

_MAX_NODES = N_LEAVES // 2  # that are searched at a depth
_SLICE_SIZE = 16 * RUN_LENGTH  # of a candidate, which one warp adds up
_TILE_SIZE = 4 * RUN_LENGTH  # which one warp steps through
_N_MOVED_PER_BLOCK = 4096  # rows of the matrix, for each block of `move_rows`
_LINE_COST = 10  # of reading a row's words for a group, as `Tuning.launches` counts
_LAST_PLACE = 2**31 - 1


class RowState(NamedTuple):
    """Each target's residual and word in each row. Kernels are specialised for a word's bits."""

    residual: Array  # int32 or int64 (groups * rows * WARP)
    word: Array  # the same
    key: Array  # `Rounds.row_key`


class TargetTables(NamedTuple):
    """What is kept for each target, padded to whole groups."""

    limit: Array  # int64 (targets)
    step: Array  # int64 (leaves, targets)
    barred_feature: Array  # int32 (targets)

    # For each node of a depth, numbered without gaps. A split's *place* is its candidate's number
    # * `N_BINS` + its last bin's number in the feature.
    best: Array  # int64 (nodes, targets): the score * 2^32 + `_LAST_PLACE` - the place, or 0
    moved: Array  # int64 (nodes * 2, targets): the first and stop entries that it sets apart


class BinSums(NamedTuple):
    """The sums of a depth's nodes in each candidate's bins. See `_line_of`."""

    count: Array  # int32 (lines, WARP)
    total: Array  # int64 (lines, WARP)
    n_bins: int  # that a candidate has room for


class DepthSearch(NamedTuple):
    """The candidates of one depth of one round."""

    columns: SortedColumns
    candidates: Array  # int32
    slice_start: Array  # int64 (candidates + 1)
    depth: int


class Booster:
    """Makes the launches of boosting, whose sizes are all known before the first."""

    def __init__(
        self, device: Device, tuning: Tuning, columns: SortedColumns, rounds: Rounds
    ) -> None:
        self.device, self.tuning, self.columns, self.rounds = device, tuning, columns, rounds
        first_bin = columns.side_start[::2]
        self.n_bins = max(int(np.diff(device.download(first_bin.copy())).max()), 1)
        n_slices = -(-np.diff(device.download(columns.bin_start[first_bin])) // _SLICE_SIZE)
        sizes = np.pad(n_slices[rounds.candidates], [(0, 0), (0, 0), (1, 0)])
        self.n_slices = sizes.sum(axis=2)
        self.slice_start = device.upload(sizes.cumsum(axis=2))
        self.candidates, self.row_key = map(device.upload, (rounds.candidates, rounds.row_key))

    def in_parts(
        self, residuals: Residuals, free_bytes: int, advance: Callable[[int], object]
    ) -> Boosted:
        """Boost as many groups at once as should fit, and half as many if memory runs out."""
        group_bytes, n_rows = WARP * self._target_bytes(residuals), len(self.row_key)
        max_groups = self.tuning.launch_cost // (_LINE_COST * DEPTH * n_rows)
        n_groups = max(
            min(free_bytes // group_bytes, max_groups, -(-len(residuals.limit) // WARP)), 1
        )
        parts: list[Boosted] = []
        while (first := sum(part.side.shape[2] for part in parts)) < len(residuals.limit):
            with unless_out_of_memory():
                parts.append(self._boost(residuals.some(first, first + n_groups * WARP), advance))
                continue
            if not (n_groups := n_groups // 2):
                raise MemoryError(
                    f"Boosting {WARP} targets needs about {group_bytes:,} bytes of the GPU, and "
                    f"{free_bytes:,} are free. Use the cpu backend, or fewer rows."
                )
        return Boosted(*(np.concatenate(tables, axis=2) for tables in zip(*parts, strict=True)))

    def _target_bytes(self, residuals: Residuals) -> int:
        """An upper bound on one target's rows, entries, histograms and trees."""
        n_rounds, _, n_candidates = self.rounds.candidates.shape
        row_bytes = 3 * residuals.values.itemsize + 4
        histogram_bytes = 12 * _MAX_NODES * self.n_bins * n_candidates
        return row_bytes * len(self.row_key) + histogram_bytes + 40 * N_LEAVES * (n_rounds + 1)

    def _boost(self, residuals: Residuals, advance: Callable[[int], object]) -> Boosted:
        device, xp, rounds = self.device, self.device.xp, self.rounds
        (rows, targets), n_targets = self._tables(residuals), len(residuals.limit)
        width, bits = len(targets.limit), 8 * rows.word.itemsize
        shape = width // WARP * rounds.candidates.shape[2] * self.n_bins * _MAX_NODES, WARP
        histograms = BinSums(xp.empty(shape, xp.int32), xp.empty(shape, xp.int64), self.n_bins)
        boosted = empty_boosted(xp, len(rounds.seed), N_SPLITS, width)
        tile_threads, last_round = width * -(-len(rows.key) // _TILE_SIZE), xp.cuda.Event()
        for number, seed in enumerate(rounds.seed.tolist()):
            tree = Boosted(*(table[number] for table in boosted))
            device.for_each(step_and_draw(bits), tile_threads, rows, targets, seed, tree)
            for depth in range(DEPTH):
                at = number, depth
                search = DepthSearch(self.columns, self.candidates[at], self.slice_start[at], depth)
                self._split(search, int(self.n_slices[at]), rows, targets, histograms, tree)
            device.for_each(sum_left_out(bits), tile_threads, rows, targets, seed, tree)
            last_round.synchronize()  # The host stays one round ahead, and so hears Ctrl-C.
            last_round.record()
            advance(n_targets)
        return Boosted(*(device.download(table)[..., :n_targets] for table in boosted))

    def _tables(self, residuals: Residuals) -> tuple[RowState, TargetTables]:
        """Upload the targets. The last group's spare lanes stay zero, and so never split."""
        device, xp, n_targets = self.device, self.device.xp, len(residuals.limit)
        width = -(-n_targets // WARP) * WARP
        unlisted, limit, barred_feature = (
            device.upload(np.pad(column, (0, width - n_targets)))
            for column in (
                residuals.unlisted,
                residuals.limit.astype("i8"),
                residuals.barred_feature,
            )
        )
        residual = xp.empty((width // WARP, len(self.row_key), WARP), unlisted.dtype)
        residual[:] = unlisted.reshape(-1, 1, WARP)
        rows = RowState(residual.ravel(), xp.zeros(residual.size, residual.dtype), self.row_key)
        entries = map(device.upload, (residuals.start, residuals.rows, residuals.values))
        device.launch(place_residuals(8 * residual.itemsize), n_targets, BLOCK, *entries, rows)
        step, best, moved = (
            xp.zeros((size, width), xp.int64) for size in (N_LEAVES, _MAX_NODES, 2 * _MAX_NODES)
        )
        return rows, TargetTables(limit, step, barred_feature, best, moved)

    def _split(
        self,
        search: DepthSearch,
        n_slices: int,
        rows: RowState,
        targets: TargetTables,
        histograms: BinSums,
        tree: Boosted,
    ) -> None:
        """Split the nodes of a round's trees at one depth."""
        device, rounds, n_nodes = self.device, self.rounds, 1 << search.depth
        width, bits = len(targets.limit), 8 * rows.word.itemsize
        for table in histograms.count, histograms.total:
            table[: len(table) * n_nodes // _MAX_NODES].fill(0)
        add_up, n_warps = sum_bins(n_nodes, bits), width // WARP * n_slices
        for first, stop in self.tuning.launches(n_warps, _SLICE_SIZE * _LINE_COST):
            device.for_each(add_up, (stop - first) * WARP, first, stop, search, rows, histograms)
        tables, n_threads = (search, targets, histograms, tree), width * n_nodes
        device.for_each(score_bins, n_threads * len(search.candidates), *tables, rounds.min_leaf)
        device.for_each(split_nodes, n_threads, *tables, rounds.learning_rate)
        n_blocks = -(-len(rows.key) // _N_MOVED_PER_BLOCK)
        for number in range(n_nodes):
            arguments = search, rows, targets, number, n_blocks
            device.launch(move_rows(bits), width * n_blocks, BLOCK, *arguments)


@device_function
def _divmod(number: int, size: int) -> tuple[int, int]:
    whole = quotient(number, size)
    return whole, number - whole * size


@device_function
def _start(rows: RowState, target: int) -> int:
    """Where a target's row 0 is in `residual` and `word`."""
    return (target >> 5) * WARP * len(rows.key) + (target & WARP - 1)


@device_function
def _place(start: int, row: int) -> int:
    """Where any row is, for a target with that `_start`."""
    return u64(add_product(row, WARP, start))


@device_function
def _line_of(histograms: BinSums, search: DepthSearch, group: int, candidate: int, bin: int) -> int:
    """A bin's line in `histograms` for the depth's first node. The other nodes' lines follow."""
    own_bin = bin - search.columns.side_start[u32(2 * search.candidates[u32(candidate)])]
    place = (group * len(search.candidates) + candidate) * histograms.n_bins + own_bin
    return place << search.depth


@device_function
def _own_tile(rows: RowState) -> tuple[int, int, int]:
    """A warp owns a tile of one group's rows. Returns the lane's target, and the range of rows."""
    n_rows = len(rows.key)
    group, tile = _divmod(thread_number() >> 5, quotient(n_rows + _TILE_SIZE - 1, _TILE_SIZE))
    return (
        u32(group * WARP + lane_number()),
        tile * _TILE_SIZE,
        min((tile + 1) * _TILE_SIZE, n_rows),
    )


@specialised
def place_residuals(bits: int) -> Any:
    """A block owns a target, and writes its listed rows."""

    def place_residuals(entry_start: Array, listed: Array, values: Array, rows: RowState) -> None:
        target = cuda.blockIdx.x
        for entry in range(entry_start[target] + cuda.threadIdx.x, entry_start[target + 1], BLOCK):
            rows.residual[_place(_start(rows, target), listed[entry])] = values[entry]

    return place_residuals


@specialised
def step_and_draw(bits: int) -> Any:
    """Take the last tree's steps, and put all rows in this one's root. See `_own_tile`."""

    def step_and_draw(rows: RowState, targets: TargetTables, seed: int, tree: Boosted) -> None:
        target, first, stop = _own_tile(rows)
        if target >= len(targets.limit):
            return
        start, limit, count, total = _start(rows, target), targets.limit[target], 0, 0
        for run in range(first, stop, RUN_LENGTH):
            addends = 0
            for row in range(run, min(run + RUN_LENGTH, stop)):
                place = _place(start, row)
                step = targets.step[u32(rules.node_of(rows.word[place], bits)), target]
                rows.residual[place] = residual = rules.stepped(rows.residual[place], step, limit)
                is_left_out = rules.is_left_out(seed, rows.key[u32(row)])
                addend = 0 if is_left_out else rules.addend_of(residual, bits)
                rows.word[place] = addend | rules.empty_word(0, bits)
                addends += addend
            run_count, run_total = rules.unpacked(addends, bits)
            count, total = count + run_count, total + run_total
        cuda.atomic.add(tree.count, (0, target), count)
        cuda.atomic.add(tree.total, (0, target), total)

    return step_and_draw


@specialised
def sum_bins(n_nodes: int, bits: int) -> Any:
    """A warp owns a slice of a candidate's entries for one group, and adds up each bin in it."""
    wide, signed = bits == 64, i64 if bits == 64 else i32
    empty_2, empty_4, empty_6 = (signed(rules.empty_word(node, bits)) for node in (2, 4, 6))

    @device_function
    def plus(total: int, word: int) -> int:
        return u64(total) + u64(word) if wide else add32(total, word)

    @device_function
    def with_word(sums: tuple[int, int, int, int], word: int) -> tuple[int, int, int, int]:
        under_2, under_4 = plus(sums[0], min(word, empty_2)), plus(sums[1], min(word, empty_4))
        return under_2, under_4, plus(sums[2], min(word, empty_6)), plus(sums[3], word)

    @device_function
    def sum_run(rows: Array, entry: int, stop: int, words: Array, start: int) -> tuple[int, ...]:
        """The sum of each node's words, which may wrap around."""
        sums = plus(0, 0), plus(0, 0), plus(0, 0), plus(0, 0)
        while entry < stop - 3:  # Four loads wait for memory together.
            a = words[_place(start, rows[u64(entry)])]
            b = words[_place(start, rows[u64(entry + 1)])]
            c = words[_place(start, rows[u64(entry + 2)])]
            d = words[_place(start, rows[u64(entry + 3)])]
            sums, entry = with_word(with_word(with_word(with_word(sums, a), b), c), d), entry + 4
        while entry < stop:
            sums, entry = with_word(sums, words[_place(start, rows[u64(entry)])]), entry + 1
        under_2, under_4, under_6, whole = sums
        if n_nodes == 1:
            under_2 = whole
        if n_nodes == 2:
            under_2, under_4 = under_4, whole
        return i64(under_2), i64(under_4 - under_2), i64(under_6 - under_4), i64(whole - under_6)

    def sum_bins(
        first: int, stop: int, search: DepthSearch, rows: RowState, histograms: BinSums
    ) -> None:
        warp, lane = first + (thread_number() >> 5), lane_number()
        if warp >= stop:
            return
        columns, slice_start = search.columns, search.slice_start
        group, number = _divmod(warp, slice_start[len(search.candidates)])
        candidate = first_at_least(slice_start, 0, len(slice_start), number + 1) - 1
        side = 2 * search.candidates[candidate]
        first_bin, stop_bin = columns.side_start[side], columns.side_start[side + 2]
        entry = columns.bin_start[first_bin] + (number - slice_start[candidate]) * _SLICE_SIZE
        slice_stop = min(entry + _SLICE_SIZE, columns.bin_start[stop_bin])
        bin = first_at_least(columns.bin_start, first_bin, stop_bin, entry + 1) - 1
        line = _line_of(histograms, search, group, candidate, bin)
        start = _start(rows, group * WARP + lane)
        count, total = cuda.local.array(n_nodes, i32), cuda.local.array(n_nodes, i64)
        while entry < slice_stop:
            bin_stop = min(columns.bin_start[u32(bin + 1)], slice_stop)
            for node in range(n_nodes):
                count[node] = total[node] = 0
            while entry < bin_stop:
                run_stop = min(entry + RUN_LENGTH, bin_stop)
                sums, entry = sum_run(columns.rows, entry, run_stop, rows.word, start), run_stop
                for node in range(n_nodes):
                    run_count, run_total = rules.unpacked(sums[node], bits)
                    count[node] = add32(count[node], run_count)
                    total[node] += run_total
            for node in range(n_nodes):
                cuda.atomic.add(histograms.count, (u32(line + node), lane), count[node])
                cuda.atomic.add(histograms.total, (u32(line + node), lane), total[node])
            bin, line = bin + 1, line + n_nodes

    return sum_bins


@kernel
def score_bins(
    search: DepthSearch, targets: TargetTables, histograms: BinSums, tree: Boosted, min_leaf: int
) -> None:
    """A warp owns one node and candidate of a group, and offers the candidate's best split."""
    n_nodes, lane, side_start = 1 << search.depth, lane_number(), search.columns.side_start
    rest, number = _divmod(thread_number() >> 5, n_nodes)
    group, candidate = _divmod(rest, len(search.candidates))
    feature, target = search.candidates[candidate], group * WARP + lane
    if target >= len(targets.limit) or feature == targets.barred_feature[target]:
        return
    node, first_bin = 2 * number * rules.child_offset(search.depth), side_start[2 * feature]
    node_count = tree.count[node, target]
    mean = rules.mean_value(node_count, tree.total[node, target])
    line = _line_of(histograms, search, group, candidate, first_bin) + number
    best_score, best_bin = np.float32(MIN_SCORE), -1
    for side in range(2 * feature, 2 * feature + 2):
        count = total = 0
        for bin in range(side_start[side], side_start[side + 1]):
            count += histograms.count[u32(line), lane]
            total += histograms.total[u32(line), lane]
            line += n_nodes
            score = rules.split_score(count, total, node_count, mean)
            if (score > best_score) & (rules.smaller_side(count, node_count) >= min_leaf):
                best_score, best_bin = score, bin
    if best_bin >= 0:
        place = candidate * N_BINS + best_bin - first_bin
        key = i64(bits_of_float32(best_score)) << 32 | _LAST_PLACE - place
        cuda.atomic.max(targets.best, (number, target), key)


@kernel
def split_nodes(
    search: DepthSearch,
    targets: TargetTables,
    histograms: BinSums,
    tree: Boosted,
    learning_rate: float,
) -> None:
    """A thread owns one node of one target. It finds both children's sums and steps."""
    number, target = _divmod(thread_number(), len(targets.limit))
    if number >> search.depth:
        return
    side_start, key = search.columns.side_start, targets.best[number, target]
    first_bin = stop_bin = count = total = 0
    if key:
        candidate, own_bin = _divmod(_LAST_PLACE - (key & _LAST_PLACE), N_BINS)
        side = 2 * search.candidates[candidate]
        stop_bin = side_start[side] + own_bin + 1
        side += stop_bin > side_start[side + 1]
        first_bin, tree.side[(1 << search.depth) - 1 + number, target] = side_start[side], side
        for bin in range(first_bin, stop_bin):
            line = _line_of(histograms, search, target >> 5, candidate, bin) + number
            count += histograms.count[line, lane_number()]
            total += histograms.total[line, lane_number()]
    targets.best[number, target] = 0
    targets.moved[2 * number, target] = search.columns.bin_start[first_bin]
    targets.moved[2 * number + 1, target] = search.columns.bin_start[stop_bin]

    offset = rules.child_offset(search.depth)
    node, child = 2 * number * offset, (2 * number + 1) * offset
    tree.count[child, target], tree.total[child, target] = count, total
    tree.count[node, target] -= count
    tree.total[node, target] -= total
    for leaf in node, child:
        count, total = tree.count[leaf, target], tree.total[leaf, target]
        targets.step[leaf, target] = rules.leaf_step(count, total, learning_rate)


@specialised
def move_rows(bits: int) -> Any:
    """`n_blocks` blocks own one target's split of a node, and a thread owns some of its entries.

    Each node has its own launch, since two splits may list the same row.
    """

    def move_rows(
        search: DepthSearch, rows: RowState, targets: TargetTables, number: int, n_blocks: int
    ) -> None:
        target, thread = _divmod(thread_number(), n_blocks * BLOCK)
        words, start = rows.word, _start(rows, target)
        entry = targets.moved[2 * number, target] + thread
        stop = targets.moved[2 * number + 1, target]
        while entry < stop:
            place = _place(start, search.columns.rows[u64(entry)])
            if rules.node_of(words[place], bits) == 2 * number * rules.child_offset(search.depth):
                words[place] = rules.moved(words[place], 1, search.depth, bits)
            entry += n_blocks * BLOCK

    return move_rows


@specialised
def sum_left_out(bits: int) -> Any:
    """Add the rows that were left out to their leaves. See `_own_tile`."""

    def sum_left_out(rows: RowState, targets: TargetTables, seed: int, tree: Boosted) -> None:
        target, first, stop = _own_tile(rows)
        if target >= len(targets.limit):
            return
        for row in range(first, stop):
            if rules.is_left_out(seed, rows.key[u32(row)]):
                place = _place(_start(rows, target), row)
                leaf = u32(N_LEAVES + rules.node_of(rows.word[place], bits))
                cuda.atomic.add(tree.count, (leaf, target), 1)
                cuda.atomic.add(tree.total, (leaf, target), rules.value_of(rows.residual[place]))

    return sum_left_out
