"""The CPU backend: Numba kernels under a thread pool, with some trees or a block of rows a task.

To follow a tree, start at `depth_first`. Each node goes through these stages:

* measure: `classes` with `criteria`, or `targets`;
* gather its candidates' stored values: `gathering`, from `bitmaps` in one of the `layouts`;
* score them: `search`, through `short_lists` or `histograms`;
* or, in a large node of a regression tree, do both at once: `column_wise` or `subtraction`;
* `partition` its rows.

`rebinning` lets the same search serve categories and random thresholds, and `packing` turns the
nodes into `Trees`. The `grower` hands trees to threads as `strategy` says: a chunk of small ones to
one thread, or through `sharing` a large one to several.

`many_targets` stands apart: it boosts a vector of targets on `sorted_columns`.
"""

import threading
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from gpuforest_kernels.cpu import binning, many_targets, routing
from gpuforest_kernels.cpu.grower import Grower
from gpuforest_kernels.cpu.jit import kernel, read_only
from gpuforest_kernels.cpu.sampling import count_draws
from gpuforest_kernels.cpu.threads import Threads
from gpuforest_kernels.host import binned_bytes, free_host_bytes, to_host
from gpuforest_kernels.tables import (
    Array,
    Batch,
    Binned,
    Boosted,
    Grown,
    Matrix,
    Residuals,
    Rounds,
    Sampling,
    SortedColumns,
    Task,
    Trees,
    n_rows_of,
)

_STEPS = 1 << 17  # pairs of row and tree in a task
_MIN_STEPS = 1 << 13  # that repay a thread
_MIN_COST, _MAX_COST = 1 << 18, 1 << 22  # of a task of `for_each`, in nanoseconds

_kernel_of = cache(kernel)


class CpuBackend:
    name = "cpu"
    xp: Any = np

    def __init__(self, n_threads: int, grows_here: bool = True) -> None:
        """Without `grows_here`, matrices are binned in the form that suits a GPU."""
        self.grows_here = grows_here
        self.n_threads, self.threads = n_threads, Threads(n_threads)
        self._grower: Grower | None = None

    def free_bytes(self) -> int:
        return free_host_bytes()

    def binning_bytes(self, matrix: Matrix) -> int:
        return binned_bytes(matrix) + len(matrix.indices) * 2

    def release(self) -> None:
        self._grower = None
        self.threads.close()

    def upload(self, table: Any) -> Any:
        return read_only(to_host(table))

    load = upload

    def download(self, table: Any) -> Any:
        return table

    def for_each(
        self, rule: Callable[..., None], n_items: int, *arguments: Any, cost: int, together: int = 1
    ) -> None:
        task_cost = min(max(n_items * cost // self.n_threads, _MIN_COST), _MAX_COST)
        step, run = -(-task_cost // (cost * together)) * together, _kernel_of(rule)
        firsts = range(0, n_items, step)
        self.threads.each(lambda first: run(first, min(first + step, n_items), *arguments), firsts)

    def bin(self, matrix: Matrix, position: Array, max_bins: Array, categorical: Array) -> Binned:
        return self.bin_tiles(lambda *_: [(0, matrix)], position, max_bins, categorical)

    def bin_tiles(
        self,
        tiles: binning.Tiles,
        position: Array,
        max_bins: Array,
        categorical: Array,
        n_waves: int | None = None,
    ) -> Binned:
        """As `bin`, for a matrix that comes in loaded pieces."""
        binner = binning.Binner(tiles, position, self.threads.each, self.n_threads)
        return binner.bin(max_bins, categorical, n_waves, self.grows_here)

    def adopt(self, binned: Binned | SortedColumns) -> Binned | SortedColumns:
        return binned

    def grow(self, binned: Binned, task: Task, batch: Batch) -> Iterator[Grown]:
        grower = self._grower
        if grower is None or grower.binned is not binned:
            grower = self._grower = Grower(binned, n_rows_of(task), self.threads)
        return grower.grow(task, batch, self.free_bytes())

    def boost(
        self,
        columns: SortedColumns,
        rounds: Rounds,
        residuals: Residuals,
        advance: Callable[[int], object],
    ) -> Boosted:
        return many_targets.boost(columns, rounds, residuals, advance)

    def apply(self, matrix: Matrix, trees: Trees) -> Array:
        n_rows = len(matrix.indptr) - 1
        leaves = np.empty((n_rows, len(trees.split_start) - 1), np.int32)
        self._route(matrix, trees, np.empty((n_rows, 0), np.uint8), leaves, np.empty((n_rows, 0)))
        return leaves

    def vote(self, matrix: Matrix, trees: Trees, n_columns: int, skip: Array) -> Array:
        totals = np.zeros((len(skip), n_columns))
        self._route(matrix, trees, to_host(skip), np.empty((len(skip), 0), np.int32), totals)
        return totals

    def bootstrap_counts(self, sampling: Sampling, seeds: Array, n_rows: int) -> Iterator[Array]:
        def draw(tree: int) -> Array:
            counts = np.empty(n_rows, np.int32)
            count_draws(read_only(sampling), seeds[tree], counts)
            return counts

        step = 2 * self.n_threads + (1 << 20) // n_rows
        for first in range(0, len(seeds), step):
            yield from self.threads.each(draw, range(len(seeds))[first : first + step])

    def _route(self, matrix: Matrix, trees: Trees, skip: Array, *results: Array) -> None:
        trees, n_rows = read_only(trees), len(skip)
        row_steps = len(trees.split_start) + len(matrix.indices) // (16 * max(n_rows, 1))
        max_rows = max(_STEPS // row_steps, routing.tile_rows(matrix))
        step = max(min(max_rows, -(-n_rows // self.n_threads)), _MIN_STEPS // row_steps, 64)
        local = threading.local()

        def route(first: int) -> None:
            if not hasattr(local, "walk"):
                local.walk = routing.new_walk(matrix)
            stop = min(first + step, n_rows)
            routing.route_rows(matrix, trees, skip, first, stop, local.walk, *results)

        self.threads.each(route, range(0, n_rows, step))
