"""How a batch of trees is best grown. Every choice here gives the same trees.

The constants are fits to `python -m benchmarks cpu`. *Work* counts pairs of a row and a candidate.
"""

from math import log2
from typing import NamedTuple

import numpy as np

from gpuforest_kernels.cpu.layouts import BLOCK_BINS, MOST_FEATURES, MOST_ROWS
from gpuforest_kernels.host import trees_that_fit
from gpuforest_kernels.tables import SQUARED_ERROR, Batch, Task, is_weighted, n_rows_of

_WORK_FOR_A_THREAD = 100_000  # of a batch. Less is done before a thread would have started
_BRIEF_WORK = 50_000_000  # of a tree, for which Ctrl-C can wait
_WORK_FOR_A_MEMBER = 1_000_000  # of a tree, for each member of its team
_RUN_WORK = 2_000_000  # of the trees of one call, beside which the call itself costs little
_RUN_VALUES = 1 << 14  # that the leaves of a run may need room for
_RUNS_FOR_A_THREAD = 4  # at least, so that all threads finish at about the same time
_NEAR_BYTES = 700_000  # that stay in a core's own cache
_CACHED_BYTES = 1 << 20  # a matrix that is this small is near in any form
_COPY_BYTES, _COPY_ROW_BYTES = 48 << 20, 1_000  # that a copy by row may add, in all or for a row
_SLOT_BYTES = 1 << 29  # of one tree's histograms
_ADDS_FOR_A_GATHER = 4  # values that are added `column_wise` while one is gathered and added
_ADDS_FOR_A_ROW_ADD = 3  # and while one is added by row, to a histogram of all features
_BINS_FOR_A_VALUE = 32  # that a histogram is cleared, subtracted and scanned in the same time


class Sizes(NamedTuple):
    """Of a binned matrix."""

    n_features: int
    n_bitmaps: int
    n_values: int
    n_bins: int  # in a histogram of all features
    by_feature_bytes: int
    by_row_bytes: int


class Strategy(NamedTuple):
    n_teams: int  # trees at a time, or 0 to grow them on the calling thread
    team_size: int
    by_row_rows: int  # the most of a node that reads `layouts.ByRow`
    n_slots: int = 0  # for `subtraction`, or 0
    slot_rows: int = 0  # the fewest of a node that uses one
    column_wise_rows: int = 0  # the fewest of a node that is searched `column_wise`, or 0 for none
    run_length: int = 1  # the most trees of one call of the kernel; 1 for a team of several


def choose(
    sizes: Sizes, task: Task, batch: Batch, n_earlier: int, n_threads: int, free_bytes: int
) -> Strategy:
    """`n_earlier` trees have been grown on this matrix, which suggests that as many will follow."""
    n_rows, n_trees = n_rows_of(task), len(batch.seed)
    max_depth, max_features = int(batch.max_depth.max()), int(batch.max_features.max())
    tree_bytes = n_rows * (160 + 32 * task.n_outputs)
    n_threads = min(n_threads, trees_that_fit(tree_bytes, free_bytes))
    work = _work(n_rows, max_depth, max_features)
    team_size = max(min(n_threads // n_trees, work // _WORK_FOR_A_MEMBER), 1)
    n_teams = min(n_threads // team_size, n_trees)
    if work * n_trees < _WORK_FOR_A_THREAD or (n_teams == 1 and work < _BRIEF_WORK):
        n_teams = 0
    run_length = _run_length(task, batch, n_teams) if team_size == 1 else 1

    room, share = free_bytes - n_threads * tree_bytes, max_features / sizes.n_features
    n_slots, slot_rows = _slots(sizes, task, batch, share, room // n_threads)
    is_deep, n_passes = max_depth > log2(n_rows) - 4, share * (n_trees + n_earlier)
    if run_length > 1:  # these trees may each draw a small part of the matrix
        n_passes *= most_drawn(task) / n_rows
    repays = is_deep and n_passes >= 1 / 4 and sizes.by_row_bytes < room // 2
    by_row_rows = _by_row_rows(sizes, n_rows, share) if repays else 0
    repays = n_passes >= 1 / 2 and can_search_column_wise(sizes, task, batch)
    column_wise_rows = _column_wise_rows(sizes, n_rows, n_slots, room) if repays else 0
    return Strategy(
        n_teams, team_size, by_row_rows, n_slots, slot_rows, column_wise_rows, run_length
    )


def most_drawn(task: Task) -> int:
    """A bound on the distinct rows of any one tree."""
    n_draws = np.diff(task.sampling.draw_start[task.sampling.stratum_start])
    return min(int(n_draws.max()), n_rows_of(task))


def must_count(task: Task, batch: Batch) -> bool:
    """Whether a regression's weights fail to tell if a side has enough samples."""
    return is_weighted(task) and int(batch.min_leaf.max()) > 1


def can_subtract(sizes: Sizes, task: Task) -> bool:
    """`subtraction` takes one target, numeric features and every threshold."""
    is_plain = not task.random_thresholds and not task.category_words and task.n_outputs == 1
    return task.criterion == SQUARED_ERROR and is_plain and sizes.n_values > 0


def can_search_column_wise(sizes: Sizes, task: Task, batch: Batch) -> bool:
    """`column_wise` takes what `subtraction` does, but it does not count samples."""
    is_short = n_rows_of(task) <= MOST_ROWS
    return can_subtract(sizes, task) and not must_count(task, batch) and is_short


def _work(n_rows: int, max_depth: int, max_features: int) -> int:
    return int(n_rows * min(max_depth, 2 * log2(n_rows + 1)) * max_features)


def _run_length(task: Task, batch: Batch, n_teams: int) -> int:
    if task.return_leaves:  # as in boosting, whose trees each have a target of their own
        return 1
    n_drawn, n_trees = most_drawn(task), len(batch.seed)
    work = _work(n_drawn, int(batch.max_depth.max()), int(batch.max_features.max()))
    most = min(_RUN_WORK // max(work, 1), _RUN_VALUES // max(n_drawn * task.n_outputs, 1))
    n_runs = _RUNS_FOR_A_THREAD * n_teams if n_teams > 1 else 1
    return max(min(most, n_trees // n_runs), 1)


def _column_wise_rows(sizes: Sizes, n_rows: int, n_slots: int, room: int) -> int:
    """Slots are better filled by row if the histogram stays in the cache, or the rows do not."""
    if n_slots and (sizes.n_bins < BLOCK_BINS or 16 * n_rows > _CACHED_BYTES):
        return 0
    is_small = 4 * sizes.n_values < min(max(_COPY_BYTES, _COPY_ROW_BYTES * n_rows), room // 4)
    return n_rows // (_ADDS_FOR_A_ROW_ADD if n_slots else _ADDS_FOR_A_GATHER) + 1 if is_small else 0


def _by_row_rows(sizes: Sizes, n_rows: int, share: float) -> int:
    """Rows are the better lines if features miss the cache, or if one word has many candidates."""
    is_sparse = n_rows * sizes.n_features > 2 * sizes.n_values and sizes.n_features > 256
    is_better = is_sparse and (sizes.by_feature_bytes > _CACHED_BYTES or share > 1 / 16)
    is_small = sizes.by_row_bytes < 5 * sizes.n_values and sizes.n_bitmaps <= MOST_FEATURES
    is_small &= sizes.by_row_bytes < max(_COPY_BYTES, _COPY_ROW_BYTES * n_rows)
    n_near = min(max(_NEAR_BYTES * n_rows // sizes.by_row_bytes, 16), n_rows // 32 + 1)
    return n_near if is_better and is_small else 0


def _slots(sizes: Sizes, task: Task, batch: Batch, share: float, room: int) -> tuple[int, int]:
    """A histogram of all features repays if a good share of them are candidates."""
    if not can_subtract(sizes, task) or share < 1 / 4:
        return 0, 0
    n_rows, slot_bytes = n_rows_of(task), 8 * (2 + must_count(task, batch)) * sizes.n_bins
    n_slots = min(_SLOT_BYTES, (room - 4 * sizes.n_values) // 4) // slot_bytes
    n_slots = min(n_slots, int(batch.max_depth.max()) + 1, n_rows.bit_length() + 1)
    fewest = int(sizes.n_bins * n_rows / (_BINS_FOR_A_VALUE * share * sizes.n_values)) + 2
    return (n_slots, fewest) if n_slots >= 2 and 4 * fewest <= n_rows else (0, 0)
