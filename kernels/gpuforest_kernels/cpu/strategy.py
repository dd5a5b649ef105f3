"""How a batch of trees is best grown. Every choice here gives the same trees.

The constants are fits to `python -m benchmarks cpu`. *Work* counts pairs of a row and a candidate.
"""

from math import log2
from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.cpu.layouts import BLOCK_BINS, MAX_FEATURES, MAX_ROWS
from gpuforest_kernels.cpu.splits import Parameters
from gpuforest_kernels.host import trees_that_fit
from gpuforest_kernels.tables import SQUARED_ERROR, Batch, Task, is_weighted, n_rows_of

_MIN_BATCH_WORK = 100_000  # for other threads. Less is done before one would have started
_BRIEF_WORK = 50_000_000  # of a tree, for which Ctrl-C can wait
_MIN_WORK_PER_THREAD = 2_000_000  # of a tree that several share
_MIN_SHARE_COST = 500_000  # nanoseconds of a pair's search, beside which a task costs little
_SHARE_COST_PER_ROW = 2  # more, since each share goes through the rows
_CHUNK_WORK = 20_000_000  # of the trees of one call, beside which the call itself costs little
_CHUNK_VALUES = 1 << 17  # that the leaves of a chunk may need room for
_CHUNKS_PER_THREAD = 4  # at least, so that all threads finish at about the same time
_SMALL_NODE, _LARGE_NODE = 128, 2048  # rows. Smaller nodes are read by row, and larger by feature
_ROW_GAP = 128  # a node in between is read by row if its rows lie this far apart on average
_CACHED_BYTES = 1 << 20  # a matrix that is this small is near in any form
_COPY_BYTES, _COPY_ROW_BYTES = 48 << 20, 1_000  # that `column_wise` may add, in all or for a row
_SLOT_BYTES = 1 << 29  # of one thread's histograms
_ADDS_PER_GATHER = 4  # values that are added `column_wise` while one is gathered and added
_ADDS_PER_ROW_ADD = 3  # and while one is added by row, to a histogram of all features
_BINS_PER_VALUE = 32  # that a histogram is cleared, subtracted and scanned in the same time


class Sizes(NamedTuple):
    """The sizes of a binned matrix."""

    n_rows: int
    n_features: int
    n_bitmaps: int
    n_values: int
    n_bins: int  # in a histogram of all features
    by_feature_bytes: int
    by_row_bytes: int


class Strategy(NamedTuple):
    n_threads: int  # that take trees, or 0 to grow them on the calling thread
    n_shared: int  # the last trees, which are too few to go round, and so get help
    threads_per_tree: int  # for each of those
    by_row_rows: int  # the most of a node that reads `layouts.ByRow`
    n_slots: int = 0  # for `subtraction`, or 0
    slot_rows: int = 0  # the fewest of a node that uses one
    column_wise_rows: int = 0  # the fewest of a node that is searched `column_wise`, or 0 for none
    chunk_size: int = 1  # the most trees of one call of the kernel
    is_dense: bool = False  # whether bins are looked up in `Columns.dense`


def choose(
    sizes: Sizes, task: Task, batch: Batch, n_earlier: int, n_threads: int, free_bytes: int
) -> Strategy:
    """Choose for one batch. If `n_earlier` trees came before it, as many may well follow."""
    n_rows, n_trees = n_rows_of(task), len(batch.seed)
    max_depth, max_features = int(batch.max_depth.max()), int(batch.max_features.max())
    tree_bytes = n_rows * (160 + 64 * task.n_outputs)
    n_threads = min(n_threads, trees_that_fit(tree_bytes, free_bytes))
    work = _work(n_rows, max_depth, max_features)
    n_last = n_trees % n_threads
    threads_per_tree = max(min(n_threads // (n_last or n_threads), work // _MIN_WORK_PER_THREAD), 1)
    n_shared, n_takers = n_last * (threads_per_tree > 1), min(n_threads, n_trees)
    if work * n_trees < _MIN_BATCH_WORK or (n_takers == 1 and work < _BRIEF_WORK):
        n_takers = 0
    chunk_size = 1 if n_shared else _chunk_size(task, batch, n_takers)

    room, share = free_bytes - n_threads * tree_bytes, max_features / sizes.n_features
    n_slots, slot_rows = _slots(sizes, task, batch, share, room // n_threads)
    is_deep, n_passes = max_depth > log2(n_rows) - 4, share * (n_trees + n_earlier)
    if chunk_size > 1:  # these trees may each draw a small part of the matrix
        n_passes *= max_drawn(task) / n_rows
    repays = is_deep and n_passes >= 1 / 4 and sizes.by_row_bytes < room // 2
    by_row_rows = _by_row_rows(sizes, n_rows, share) if repays else 0
    repays = n_passes >= 1 / 2 and can_search_column_wise(sizes, task, batch)
    column_wise_rows = _column_wise_rows(sizes, n_rows, n_slots, room) if repays else 0
    return Strategy(
        n_takers, n_shared, threads_per_tree, by_row_rows, n_slots, slot_rows, column_wise_rows,
        chunk_size, n_passes >= 1 / 4 and _is_dense(sizes, room),
    )  # fmt: skip


def count_shares(sizes: Sizes, how: Strategy, params: Parameters, pair: Any) -> int:
    """Into how many shares the search of a `depth_first.PAIR` is worth dividing."""
    _, depth, first, middle, stop, *_, slot = pair.item()
    if depth == params.max_depth:
        return 1
    n_rows, values_per_row = stop - first, sizes.n_values / sizes.n_rows
    if slot >= 0:
        cost = (min(middle - first, stop - middle) or n_rows) * values_per_row + sizes.n_bins
    else:
        cost = n_rows * params.max_features * (0.3 + 5 * values_per_row / sizes.n_features)
    n_shares = int(cost / (_MIN_SHARE_COST + _SHARE_COST_PER_ROW * n_rows))
    return max(min(n_shares, how.threads_per_tree), 1)


def max_shared_slots(how: Strategy, slot_size: int) -> int:
    """The most histograms, of `slot_size` integers each, that the shared trees may pass around."""
    within_bytes = 2 * _SLOT_BYTES // max(8 * slot_size, 1)
    return how.n_shared * min(3 * how.threads_per_tree * how.n_slots, within_bytes)


def max_drawn(task: Task) -> int:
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
    is_short = n_rows_of(task) <= MAX_ROWS
    return can_subtract(sizes, task) and not must_count(task, batch) and is_short


def _work(n_rows: int, max_depth: int, max_features: int) -> int:
    return int(n_rows * min(max_depth, 2 * log2(n_rows + 1)) * max_features)


def _chunk_size(task: Task, batch: Batch, n_threads: int) -> int:
    if task.return_leaves:  # as in boosting, whose trees each have a target of their own
        return 1
    n_drawn, n_trees = max_drawn(task), len(batch.seed)
    work = _work(n_drawn, int(batch.max_depth.max()), int(batch.max_features.max()))
    most = min(_CHUNK_WORK // max(work, 1), _CHUNK_VALUES // max(n_drawn * task.n_outputs, 1))
    n_chunks = _CHUNKS_PER_THREAD * n_threads if n_threads > 1 else 1
    return max(min(most, n_trees // n_chunks), 1)


def _is_dense(sizes: Sizes, room: int) -> bool:
    return sizes.n_rows * sizes.n_features < min(1.5 * sizes.n_values, room // 4)


def _column_wise_rows(sizes: Sizes, n_rows: int, n_slots: int, room: int) -> int:
    """The fewest rows of a node that is searched `column_wise`, or 0 if none is.

    Slots are better filled by row if the histogram stays in the cache, or the rows do not.
    """
    if n_slots and (sizes.n_bins < BLOCK_BINS or 16 * n_rows > _CACHED_BYTES):
        return 0
    is_small = 4 * sizes.n_values < min(max(_COPY_BYTES, _COPY_ROW_BYTES * n_rows), room // 4)
    return n_rows // (_ADDS_PER_ROW_ADD if n_slots else _ADDS_PER_GATHER) + 1 if is_small else 0


def _by_row_rows(sizes: Sizes, n_rows: int, share: float) -> int:
    """The most rows of a node that reads the copy by row, or 0 if there is to be no copy.

    Rows are the better lines if features miss the cache, or if one word has many candidates.
    """
    is_sparse = n_rows * sizes.n_features > 2 * sizes.n_values and sizes.n_features > 256
    is_better = is_sparse and (sizes.by_feature_bytes > _CACHED_BYTES or share > 1 / 16)
    is_small = sizes.by_row_bytes < 5 * sizes.n_values and sizes.n_bitmaps <= MAX_FEATURES
    most = min(max(n_rows // _ROW_GAP, _SMALL_NODE), _LARGE_NODE, n_rows // 32 + 1)
    return most if is_better and is_small else 0


def _slots(sizes: Sizes, task: Task, batch: Batch, share: float, room: int) -> tuple[int, int]:
    """The slots for `subtraction`, and the fewest rows of a node that uses one.

    A histogram of all features repays if a good share of them are candidates.
    """
    if not can_subtract(sizes, task) or share < 1 / 4:
        return 0, 0
    n_rows, slot_bytes = n_rows_of(task), 8 * (2 + must_count(task, batch)) * sizes.n_bins
    n_slots = min(_SLOT_BYTES, (room - 4 * sizes.n_values) // 4) // slot_bytes
    n_slots = min(n_slots, int(batch.max_depth.max()) + 1, n_rows.bit_length() + 1)
    fewest = int(sizes.n_bins * n_rows / (_BINS_PER_VALUE * share * sizes.n_values)) + 2
    return (n_slots, fewest) if n_slots >= 2 and 4 * fewest <= n_rows else (0, 0)
