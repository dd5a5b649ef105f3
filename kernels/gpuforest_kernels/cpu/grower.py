"""Grow batches of trees on one matrix, and keep what the next batch can use."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise

import numpy as np

from gpuforest_kernels import timing
from gpuforest_kernels.cpu import drafts, layouts, strategy
from gpuforest_kernels.cpu.jit import read_only
from gpuforest_kernels.cpu.team import new_team
from gpuforest_kernels.cpu.threads import Teams, Threads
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

_SHARED_IN_A_RUN = [name for name in Batch._fields if name not in ("seed", "population")]


class Grower:
    """Several threads may ask it for trees at once."""

    def __init__(self, binned: Binned, n_rows: int, threads: Threads) -> None:
        self.binned, self.n_rows, self.threads = binned, n_rows, threads
        self.columns = layouts.columns_of(binned)
        self.sizes = strategy.Sizes(
            n_features=len(binned.location),
            n_bitmaps=len(binned.bitmap),
            n_values=len(binned.stored),
            n_bins=int(layouts.bin_starts(self.columns)[-1]),
            by_feature_bytes=12 * binned.bitmap.size + len(binned.stored),
            by_row_bytes=layouts.by_row_bytes(binned, n_rows),
        )
        self._lock, self._n_trees = threading.Lock(), 0
        self._by_row = layouts.NO_ROWS
        self._by_cell: layouts.RowWise | None = None
        self._entries = layouts.NO_ENTRIES
        self._teams = Teams()
        self._idle: list[Workspace] = []

    def grow(self, task: Task, batch: Batch, free_bytes: int) -> Iterator[Grown]:
        task, n_trees = read_only(task), len(batch.seed)
        n_threads = self.threads.count
        if self._teams.are_paused():
            n_threads = min(n_threads, n_trees)
        how = strategy.choose(self.sizes, task, batch, self._n_trees, n_threads, free_bytes)
        self._n_trees += n_trees
        self._make_layouts(how)
        shape = Shape(
            n_rows=n_rows_of(task),
            n_drawn=strategy.most_drawn(task),
            is_regression=task.criterion == SQUARED_ERROR,
            n_columns=len(task.columns),
            category_words=task.category_words,
            return_leaves=bool(task.return_leaves),
            must_count=strategy.must_count(task, batch),
            strategy=how,
        )
        interrupt, timer = np.zeros(1, np.int64), timing.current()
        stop = partial(interrupt.fill, 1)

        def grow(run: slice) -> Grown:
            with self._workspaces(shape) as spaces:
                shared, team = spaces[0].drafts, new_team(len(spaces), interrupt)
                shared.leaves.fill(-1)
                self._teams.run(
                    lambda i: spaces[i].grow(task, batch, run, team[i], shared, timer),
                    len(team),
                    stop,
                )
                if interrupt[0]:
                    raise InterruptedError("The tree was given up.")
                return self._finished(task, shared, run.stop - run.start)

        runs = _runs(batch, how.run_length)
        return self.threads.map(grow, runs, stop, how.n_teams) if how.n_teams else map(grow, runs)

    def _make_layouts(self, how: strategy.Strategy) -> None:
        columns, each = self.columns, self.threads.each
        with self._lock, timing.phase("transpose"):
            if how.by_row_rows and self._by_row is layouts.NO_ROWS:
                self._by_row = layouts.by_row(columns.binned, self.n_rows, each)
            if how.n_slots and self._by_cell is None:
                self._by_cell = layouts.row_wise(columns, self.n_rows, how.team_size, each)
            if how.column_wise_rows and self._entries is layouts.NO_ENTRIES:
                self._entries = layouts.entries_of(columns.binned, self.n_rows, each)

    @contextmanager
    def _workspaces(self, shape: Shape) -> Iterator[list[Workspace]]:
        """One for each member of a team. Those of a tree that failed are not used again."""
        how = shape.strategy
        with self._lock:
            usable = [space for space in self._idle if space.shape == shape]
            spaces, self._idle = usable[: how.team_size], usable[how.team_size :]
        while len(spaces) < how.team_size:
            by_row = self._by_row._replace(most_rows=how.by_row_rows)
            row_wise = self._by_cell if how.n_slots else None
            spaces.append(Workspace(shape, self.columns, by_row, row_wise, self._entries))
        yield spaces
        with self._lock:
            self._idle += spaces

    def _finished(self, task: Task, run: drafts.Draft, n_trees: int) -> Grown:
        trees = drafts.packed(run, n_trees, task.criterion == SQUARED_ERROR, is_weighted(task))
        leaves = np.empty((n_trees, run.leaves.shape[1]), np.int32)
        if task.return_leaves:
            drafts.find_leaves(self.columns.binned, run, trees, leaves)
        return Grown(trees, leaves)


def _runs(batch: Batch, most: int) -> Iterator[slice]:
    """Of at most so many trees. A run ends where anything but seed and population changes."""
    edges = [0, len(batch.seed)]
    if most > 1:
        shared = np.array([getattr(batch, name) for name in _SHARED_IN_A_RUN])
        edges[1:1] = (np.flatnonzero(np.diff(shared).any(axis=0)) + 1).tolist()
    for begin, end in pairwise(edges):
        for first in range(begin, end, most):
            yield slice(first, min(first + most, end))
