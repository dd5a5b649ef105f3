"""Boost many targets at once, as `rules.many_targets` describes, with one in each lane of a vector.

A row's words fill one line of the cache. A candidate's rows come in order of bin, so each node's
sum stays in a register, and there is no histogram.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.cpu.jit import inlined, kernel, lowest_bit, prefetch, read_only, u
from gpuforest_kernels.cpu.lanes import (
    ROW_LANES,
    Lanes,
    element_bits,
    is_within,
    lane_bits,
    load_row,
    store_row,
    zeros,
)
from gpuforest_kernels.host import empty_boosted
from gpuforest_kernels.rules import many_targets as rules
from gpuforest_kernels.rules.many_targets import (
    MIN_SCORE,
    N_LEAVES,
    N_SPLITS,
    RUN_LENGTH,
)
from gpuforest_kernels.rules.primitives import as_float32, i64, minimum, select
from gpuforest_kernels.tables import SPARE_ROWS, Array, Boosted, Residuals, Rounds, SortedColumns

_CALL_WORK = 1 << 26  # rows and entries that one call of the kernel reads, while Ctrl-C waits


class TargetLanes(NamedTuple):
    """The tables of `ROW_LANES` targets, each with a column a target."""

    residual: Array  # int32 or int64 (rows)
    word: Array  # of the same type (rows)
    limit: Array  # of the same type (1)
    step: Array  # of the same type (leaves)
    addends: Array  # of the same type (leaves): of a run of rows that were left out
    barred_feature: Array  # int32 (1)

    # For each node that is being searched:
    node_count: Array  # int32
    mean: Array  # float64
    count: Array  # int32: of its rows in the bins of a side so far
    total: Array  # float64: of their values
    score: Array  # float32: of the split that sets those apart
    best_score: Array  # float32
    best_bin: Array  # int32: the last that the best split sets apart, or -1


def boost(
    columns: SortedColumns, rounds: Rounds, residuals: Residuals, advance: Callable[[int], object]
) -> Boosted:
    columns, rounds = read_only(columns), read_only(rounds)
    n_rounds, n_rows, n_targets = len(rounds.seed), len(rounds.row_key), len(residuals.limit)
    n_entries = 2 * len(columns.rows) * rounds.candidates[0].size // len(columns.side_start)
    n_at_once = max(_CALL_WORK // (n_entries + n_rows), 1)
    boosted = empty_boosted(np, n_rounds, N_SPLITS, n_targets)
    left_out = np.empty(n_rows, np.uint32)
    for first in range(0, n_targets, ROW_LANES):
        width = min(ROW_LANES, n_targets - first)
        tables = _empty_tables(n_rows, residuals.values.dtype)
        own = empty_boosted(np, n_rounds, N_SPLITS, ROW_LANES)
        _fill(tables, read_only(residuals), first, width)
        for number in range(0, n_rounds, n_at_once):
            stop = min(number + n_at_once, n_rounds)
            _boost_rounds(columns, rounds, number, stop, tables, left_out, own)
            advance((stop - number) * width)
        for table, part in zip(boosted, own, strict=True):
            table[..., first : first + width] = part[..., :width]
    return boosted


def _empty_tables(n_rows: int, dtype: np.dtype) -> TargetLanes:
    def table(size: int, kind: Any) -> Array:
        return zeros(size * ROW_LANES, kind).reshape(size, ROW_LANES)

    n_nodes = N_LEAVES // 2
    return TargetLanes(
        residual=table(n_rows, dtype),
        word=table(n_rows, dtype),
        limit=table(1, dtype),
        step=table(N_LEAVES, dtype),
        addends=table(N_LEAVES, dtype),
        barred_feature=table(1, "i4"),
        node_count=table(n_nodes, "i4"),
        mean=table(n_nodes, "f8"),
        count=table(n_nodes, "i4"),
        total=table(n_nodes, "f8"),
        score=table(n_nodes, "f4"),
        best_score=table(n_nodes, "f4"),
        best_bin=table(n_nodes, "i4"),
    )


@kernel
def _fill(tables: TargetLanes, residuals: Residuals, first: int, width: int) -> None:
    """Load `width` targets from `first` on. The other lanes stay zero, and so never split."""
    for lane in range(width):
        tables.limit[0, lane] = residuals.limit[first + lane]
        tables.barred_feature[0, lane] = residuals.barred_feature[first + lane]
        tables.residual[0, lane] = residuals.unlisted[first + lane]
    for row in range(1, len(tables.residual)):
        store_row(tables.residual, row, load_row(tables.residual, 0))
    for lane in range(width):
        for entry in range(residuals.start[first + lane], residuals.start[first + lane + 1]):
            tables.residual[u(residuals.rows[u(entry)]), lane] = residuals.values[u(entry)]


@kernel
def _boost_rounds(
    columns: SortedColumns,
    rounds: Rounds,
    first: int,
    stop: int,
    tables: TargetLanes,
    left_out: Array,
    boosted: Boosted,
) -> None:
    """Grow the trees of some rounds. `left_out` is scratch space for each row."""
    for number in range(first, stop):
        tree = Boosted(boosted.side[number], boosted.count[number], boosted.total[number])
        n_left_out = _step_and_draw(tables, rounds.seed[number], rounds.row_key, left_out, tree)
        # Each depth is compiled for its own number of nodes.
        _split(columns, rounds.candidates[number, 0], tables, tree, 0, rounds.min_leaf)
        _split(columns, rounds.candidates[number, 1], tables, tree, 1, rounds.min_leaf)
        _split(columns, rounds.candidates[number, 2], tables, tree, 2, rounds.min_leaf)
        _sum_left_out(tables, left_out[:n_left_out], tree)
        for leaf in range(N_LEAVES):
            for lane in range(ROW_LANES):
                count, total = tree.count[leaf, lane], tree.total[leaf, lane]
                tables.step[leaf, lane] = rules.leaf_step(count, total, rounds.learning_rate)


@inlined
def _step_and_draw(
    tables: TargetLanes, seed: int, row_key: Array, left_out: Array, tree: Boosted
) -> int:
    """Take the last tree's steps, and put all rows in this one's root.

    Lists the rows that are left out, and returns their number.
    """
    n_left_out, limit, bits = 0, load_row(tables.limit, 0), element_bits(tables.word)
    for first in range(0, len(row_key), RUN_LENGTH):
        addends = limit & 0
        for row in range(first, min(first + RUN_LENGTH, len(row_key))):
            is_left_out = i64(rules.is_left_out(seed, row_key[u(row)]))
            left_out[u(n_left_out)], n_left_out = row, n_left_out + is_left_out
            step = _step_of(tables.step, load_row(tables.word, row))
            residual = rules.stepped(load_row(tables.residual, row), step, limit)
            addend = rules.addend_of(residual, bits) & is_left_out - 1
            store_row(tables.residual, row, residual)
            store_row(tables.word, row, addend | rules.empty_word(0, bits))
            addends += addend
        _add_run(tree.count, tree.total, 0, addends, bits)
    return n_left_out


@inlined
def _step_of(steps: Array, word: Lanes) -> Lanes:
    """That of each lane's leaf. Each of the word's top three bits halves the choice."""
    is_low, is_second, is_odd = word < 0, word << 1 < 0, word << 2 < 0
    low = select(is_second, _either(steps, 2, is_odd), _either(steps, 0, is_odd))
    high = select(is_second, _either(steps, 6, is_odd), _either(steps, 4, is_odd))
    return select(is_low, low, high)


@inlined
def _either(table: Array, row: int, is_next: Lanes) -> Lanes:
    return select(is_next, load_row(table, row + 1), load_row(table, row))


@inlined
def _add_run(count: Array, total: Array, node: int, words: Lanes, word_bits: int) -> None:
    run_count, run_total = rules.unpacked(words, word_bits)
    store_row(count, node, load_row(count, node) + run_count)
    store_row(total, node, load_row(total, node) + run_total)


@inlined
def _split(
    columns: SortedColumns,
    candidates: Array,
    tables: TargetLanes,
    tree: Boosted,
    depth: int,
    min_leaf: int,
) -> None:
    """Split the nodes of a depth. In `tables`, they are numbered without gaps."""
    offset = rules.child_offset(depth)
    for number in range(1 << depth):
        count = load_row(tree.count, 2 * offset * number)
        mean = rules.mean_value(count, load_row(tree.total, 2 * offset * number))
        store_row(tables.node_count, number, count)
        store_row(tables.mean, number, mean)
        store_row(tables.best_score, number, MIN_SCORE)
        store_row(tables.best_bin, number, -1)
    for feature in candidates:
        is_barred = load_row(tables.barred_feature, 0) == feature
        fewest = select(is_barred, 2**31 - 1, (load_row(tables.node_count, 0) & 0) + min_leaf)
        for side in range(2 * feature, 2 * feature + 2):
            _search(columns, side, tables, tree, depth, fewest)
    for node in range(0, N_LEAVES, 2 * offset):
        for sums in tree.count, tree.total:
            store_row(sums, node, load_row(sums, node) - load_row(sums, node + offset))
    for feature in candidates:
        for side in range(2 * feature, 2 * feature + 2):
            _move_rows(columns, side, tables, depth)


@inlined
def _search(
    columns: SortedColumns, side: int, tables: TargetLanes, tree: Boosted, depth: int, fewest: Lanes
) -> None:
    """Offer each of a side's splits to each node. A leaf must have the `fewest` rows."""
    for number in range(1 << depth):
        store_row(tables.count, number, 0)
        store_row(tables.total, number, 0.0)
    for bin in range(columns.side_start[u(side)], columns.side_start[u(side + 1)]):
        first, stop = columns.bin_start[u(bin)], columns.bin_start[u(bin + 1)]
        while first < stop:
            _sum_run(columns.rows, first, min(first + RUN_LENGTH, stop), tables, depth)
            first += RUN_LENGTH
        for number in range(1 << depth):
            lanes = _improved(tables, number, fewest)
            while lanes:  # which is seldom
                lane, lanes = u(lowest_bit(lanes)), lanes & lanes - 1
                child = u((2 * number + 1) * rules.child_offset(depth))
                tables.best_score[number, lane] = tables.score[number, lane]
                tables.best_bin[number, lane] = bin
                tree.side[(1 << depth) - 1 + number, lane] = side
                tree.count[child, lane] = tables.count[number, lane]
                tree.total[child, lane] = tables.total[number, lane]


@inlined
def _word_of(tables: TargetLanes, rows: Array, entry: int) -> Lanes:
    prefetch(tables.word, ROW_LANES * i64(rows[u(entry + SPARE_ROWS)]))
    return load_row(tables.word, rows[u(entry)])


@inlined
def _sum_run(rows: Array, first: int, stop: int, tables: TargetLanes, depth: int) -> None:
    """Add some entries to their nodes' sums."""
    bits = element_bits(tables.word)
    under_2 = under_4 = under_6 = whole = load_row(tables.limit, 0) & 0
    for entry in range(first, stop):
        word = _word_of(tables, rows, entry)
        under_2 += minimum(word, rules.empty_word(2, bits))
        under_4 += minimum(word, rules.empty_word(4, bits))
        under_6 += minimum(word, rules.empty_word(6, bits))
        whole += word
    if depth == 0:
        _add_run(tables.count, tables.total, 0, whole, bits)
    elif depth == 1:
        _add_run(tables.count, tables.total, 0, under_4, bits)
        _add_run(tables.count, tables.total, 1, whole - under_4, bits)
    else:
        _add_run(tables.count, tables.total, 0, under_2, bits)
        _add_run(tables.count, tables.total, 1, under_4 - under_2, bits)
        _add_run(tables.count, tables.total, 2, under_6 - under_4, bits)
        _add_run(tables.count, tables.total, 3, whole - under_6, bits)


@inlined
def _improved(tables: TargetLanes, number: int, fewest: Lanes) -> int:
    """Score the split after the bins so far. Returns a bit for each lane in which it is best."""
    count, node_count = load_row(tables.count, number), load_row(tables.node_count, number)
    total, mean = load_row(tables.total, number), load_row(tables.mean, number)
    score = rules.split_score(count, total, node_count, mean)
    store_row(tables.score, number, score)
    # Both must be positive. Joining two masks would take AVX2 ten instructions.
    room = as_float32(rules.smaller_side(count, node_count) - fewest + 1)
    return lane_bits(minimum(score - load_row(tables.best_score, number), room) > 0.0)


@inlined
def _move_rows(columns: SortedColumns, side: int, tables: TargetLanes, depth: int) -> None:
    """Carry out all the splits on one side in one pass."""
    bits, stop_bin = element_bits(tables.word), columns.side_start[u(side + 1)]
    for bin in range(columns.side_start[u(side)], stop_bin):
        nodes = load_row(tables.limit, 0) & 0  # a bit for each node that sets this bin apart
        for number in range(1 << depth):
            is_set_apart = is_within(load_row(tables.best_bin, number) - bin, stop_bin - bin)
            nodes = select(is_set_apart, nodes | 1 << 2 * number * rules.child_offset(depth), nodes)
        if not lane_bits(nodes != 0):
            break
        for entry in range(columns.bin_start[u(bin)], columns.bin_start[u(bin + 1)]):
            word = _word_of(tables, columns.rows, entry)
            is_moved = nodes >> rules.node_of(word, bits) & 1
            store_row(tables.word, columns.rows[u(entry)], rules.moved(word, is_moved, depth, bits))


@inlined
def _sum_left_out(tables: TargetLanes, rows: Array, tree: Boosted) -> None:
    bits = element_bits(tables.word)
    for first in range(0, len(rows), RUN_LENGTH):
        for row in rows[first + RUN_LENGTH : first + 2 * RUN_LENGTH]:
            prefetch(tables.word, ROW_LANES * i64(row))
            prefetch(tables.residual, ROW_LANES * i64(row))
        for row in rows[first : first + RUN_LENGTH]:
            node = rules.node_of(load_row(tables.word, row), bits)
            addend = rules.addend_of(load_row(tables.residual, row), bits)
            for leaf in range(N_LEAVES):
                own = select(node == leaf, addend, 0)
                store_row(tables.addends, leaf, load_row(tables.addends, leaf) + own)
        for leaf in range(N_LEAVES):
            _add_run(tree.count, tree.total, N_LEAVES + leaf, load_row(tables.addends, leaf), bits)
            store_row(tables.addends, leaf, 0)
