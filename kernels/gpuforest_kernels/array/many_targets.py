"""Boost many targets at once, as `rules.many_targets` describes. Tables have a column a target."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuforest_kernels.array.segments import owners, spans
from gpuforest_kernels.host import empty_boosted, starts
from gpuforest_kernels.rules import many_targets as rules
from gpuforest_kernels.rules.many_targets import DEPTH, MIN_SCORE, N_LEAVES, N_SPLITS
from gpuforest_kernels.tables import Array, Boosted, Residuals, Rounds, SortedColumns

_BLOCK = 1 << 22  # pairs of entry and target at a time


def boost(
    xp: Any,
    columns: SortedColumns,
    rounds: Rounds,
    residuals: Residuals,
    advance: Callable[[int], object],
) -> Boosted:
    n_rows, n_targets = len(rounds.row_key), len(residuals.limit)
    boosted = empty_boosted(xp, len(rounds.seed), N_SPLITS, n_targets)
    residual = xp.tile(residuals.unlisted.astype(xp.int64), (n_rows, 1))
    residual[residuals.rows, owners(xp, residuals.start)] = residuals.values
    barred = residuals.barred_feature

    for seed, candidates, side, count, total in zip(
        rounds.seed, rounds.candidates, *boosted, strict=True
    ):
        is_drawn = ~rules.is_left_out(seed, rounds.row_key)[:, None]
        value, node = rules.value_of(residual), xp.zeros(residual.shape, xp.int64)
        for depth in range(DEPTH):
            sides = (2 * candidates[depth][:, None] + xp.arange(2)).ravel()
            offset = rules.child_offset(depth)
            for split, number in enumerate(range(0, N_LEAVES, 2 * offset), 2**depth - 1):
                members = (node == number) & is_drawn
                best = _best_split(xp, columns, sides, members, value, barred, rounds.min_leaf)
                side[split] = xp.searchsorted(columns.side_start, best, side="right") - 1
                row, target = _set_apart(xp, columns, side[split], best)
                node[row, target] += (node[row, target] == number) * offset

        leaf = xp.where(is_drawn, node, node + N_LEAVES)
        for number in range(2 * N_LEAVES):
            members = leaf == number
            count[number], total[number] = members.sum(axis=0), (members * value).sum(axis=0)
        step = rules.leaf_step(count, total, rounds.learning_rate)[node, xp.arange(n_targets)]
        residual = rules.stepped(residual, step, residuals.limit)
        advance(n_targets)
    return boosted


def _best_split(
    xp: Any,
    columns: SortedColumns,
    sides: Array,
    members: Array,
    value: Array,
    barred: Array,
    min_leaf: int,
) -> Array:
    """For each target, the last bin that the best split of its `members` sets apart, or -1."""
    first_bin = columns.side_start[sides]
    bins, side = spans(xp, first_bin, columns.side_start[sides + 1] - first_bin)
    if not len(bins):
        return xp.full(len(barred), -1)
    first_entry = columns.bin_start[bins]
    sizes = columns.bin_start[bins + 1] - first_entry
    rows, stop = columns.rows[spans(xp, first_entry, sizes)[0]], starts(xp, sizes)[1:]
    start = stop - (columns.bin_start[bins + 1] - columns.bin_start[first_bin[side]])

    def set_apart(table: Array) -> Array:
        """Each split's sums, as (bins, targets). The running totals may wrap around."""
        parts, width = [], max(_BLOCK // len(rows), 1)
        for first in range(0, table.shape[1], width):
            running = xp.cumsum(table[rows, first : first + width], axis=0, dtype=xp.int64)
            running = xp.concatenate([0 * running[:1], running])
            parts.append(running[stop] - running[start])
        return xp.concatenate(parts, axis=1)

    value = members * value
    count, total, node_count = set_apart(members), set_apart(value), members.sum(axis=0)
    mean = rules.mean_value(node_count, value.sum(axis=0))
    is_allowed = rules.smaller_side(count, node_count) >= min_leaf
    is_allowed &= sides[side, None] // 2 != barred
    with np.errstate(divide="ignore", invalid="ignore"):
        score = xp.where(is_allowed, rules.split_score(count, total, node_count, mean), 0)
    return xp.where(score.max(axis=0) > MIN_SCORE, bins[score.argmax(axis=0)], -1)


def _set_apart(
    xp: Any, columns: SortedColumns, side: Array, last_bin: Array
) -> tuple[Array, Array]:
    """The rows of each target's split, whatever their node, and the target of each."""
    first = columns.bin_start[columns.side_start[side]]
    sizes = xp.where(last_bin < 0, 0, columns.bin_start[last_bin + 1] - first)
    entries, target = spans(xp, first, sizes)
    return columns.rows[entries], target
