"""Grow batches of trees on one matrix, and keep what the next batch can use."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise

import numpy as np

from gpuforest_kernels import timing
from gpuforest_kernels.cpu import layouts, packing, strategy
from gpuforest_kernels.cpu.jit import read_only
from gpuforest_kernels.cpu.sharing import SharedTree
from gpuforest_kernels.cpu.splits import Part
from gpuforest_kernels.cpu.subtraction import HistogramPool
from gpuforest_kernels.cpu.threads import Threads
from gpuforest_kernels.cpu.workspace import Shape, Workspace
from gpuforest_kernels.tables import (
    SQUARED_ERROR,
    Batch,
    Binned,
    Grown,
    Task,
    is_weighted,
    n_rows_of,
)

_SAME_IN_A_CHUNK = [name for name in Batch._fields if name not in ("seed", "population")]


class Grower:
    """Grows trees on one binned matrix. Several threads may ask it for some at once."""

    def __init__(self, binned: Binned, n_rows: int, threads: Threads) -> None:
        self.binned, self.n_rows, self.threads = binned, n_rows, threads
        self.columns = layouts.columns_of(binned)
        self.sizes = strategy.Sizes(
            n_rows=n_rows,
            n_features=len(binned.location),
            n_bitmaps=len(binned.bitmap),
            n_values=len(binned.stored),
            n_bins=int(layouts.bin_starts(self.columns)[-1]),
            by_feature_bytes=12 * binned.bitmap.size + len(binned.stored),
            by_row_bytes=layouts.by_row_bytes(binned, n_rows),
        )
        self._lock, self._n_trees = threading.Lock(), 0
        self._by_row = layouts.NO_ROWS
        self._row_wise: layouts.RowWise | None = None
        self._entries, self._dense = layouts.NO_ENTRIES, self.columns.dense
        self._histograms = {own: HistogramPool(self.sizes.n_bins, own) for own in (False, True)}
        self._idle: list[Workspace] = []

    def grow(self, task: Task, batch: Batch, free_bytes: int) -> Iterator[Grown]:
        task, n_trees = read_only(task), len(batch.seed)
        n_threads = self.threads.count
        how = strategy.choose(self.sizes, task, batch, self._n_trees, n_threads, free_bytes)
        self._n_trees += n_trees
        self._make_layouts(how)
        shape = Shape(
            n_rows=n_rows_of(task),
            n_drawn=strategy.max_drawn(task),
            is_regression=task.criterion == SQUARED_ERROR,
            n_columns=len(task.columns),
            category_words=task.category_words,
            return_leaves=bool(task.return_leaves),
            must_count=strategy.must_count(task, batch),
            strategy=how,
        )
        interrupt, timer = np.zeros(1, np.int64), timing.current()
        borrow = partial(self._workspace, shape)

        def grow(trees: slice) -> Grown:
            with borrow() as space:
                growth = space.begin(task, batch, trees, interrupt, timer)
                if trees.start < n_trees - how.n_shared:
                    space.grow(growth, Part())
                else:
                    count = partial(strategy.count_shares, self.sizes, how, growth.params)
                    pool = self._histograms[shape.must_count]
                    tree = SharedTree(
                        growth, count, borrow, pool, strategy.max_shared_slots(how, pool.size)
                    )
                    tree.grow(self.threads, how.threads_per_tree)
                return self._finished(task, space.trees, trees.stop - trees.start)

        chunks, stop = _chunks(batch, how.chunk_size), partial(interrupt.fill, 1)
        if not how.n_threads:
            return map(grow, chunks)
        return self.threads.map(grow, chunks, stop, how.n_threads)

    def _make_layouts(self, how: strategy.Strategy) -> None:
        columns, each = self.columns, self.threads.each
        with self._lock, timing.phase("transpose"):
            if how.by_row_rows and self._by_row is layouts.NO_ROWS:
                self._by_row = layouts.by_row(columns.binned, self.n_rows, each)
            if how.is_dense and not len(self._dense):
                self._dense = layouts.dense_bins(columns.binned, self.n_rows, each)
            if how.n_slots and self._row_wise is None:
                self._row_wise = layouts.row_wise(columns, self.n_rows, how.threads_per_tree, each)
            if how.column_wise_rows and self._entries is layouts.NO_ENTRIES:
                self._entries = layouts.entries_of(columns.binned, self.n_rows, each)

    @contextmanager
    def _workspace(self, shape: Shape) -> Iterator[Workspace]:
        """Lend out a workspace, which is not used again if its work fails."""
        with self._lock:
            self._idle = [space for space in self._idle if space.shape == shape]
            space = self._idle.pop() if self._idle else None
        if space is None:
            how = shape.strategy
            columns = self.columns._replace(dense=self._dense) if how.is_dense else self.columns
            by_row = self._by_row._replace(max_rows=how.by_row_rows)
            row_wise = self._row_wise if how.n_slots else None
            space = Workspace(shape, columns, by_row, row_wise, self._entries)
        yield space
        with self._lock:
            self._idle.append(space)

    def _finished(self, task: Task, unpacked: packing.Unpacked, n_trees: int) -> Grown:
        is_regression = task.criterion == SQUARED_ERROR
        trees = packing.packed(unpacked, n_trees, is_regression, is_weighted(task))
        leaves = np.empty((n_trees, unpacked.leaves.shape[1]), np.int32)
        if task.return_leaves:
            packing.find_leaves(self.columns.binned, unpacked, trees, leaves)
        return Grown(trees, leaves)


def _chunks(batch: Batch, size: int) -> Iterator[slice]:
    """Chunks of at most `size` trees. One ends where anything but seed and population changes."""
    edges = [0, len(batch.seed)]
    if size > 1:
        shared = np.array([getattr(batch, name) for name in _SAME_IN_A_CHUNK])
        edges[1:1] = (np.flatnonzero(np.diff(shared).any(axis=0)) + 1).tolist()
    for begin, end in pairwise(edges):
        for first in range(begin, end, size):
            yield slice(first, min(first + size, end))
