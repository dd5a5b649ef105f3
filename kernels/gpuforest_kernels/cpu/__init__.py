"""The CPU backend: Numba kernels under a thread pool, with one tree or block of rows a task."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import pairwise
from operator import or_
from typing import Any

import numpy as np

from gpuforest_kernels.cpu import binning, checking, growing, routing, workspace
from gpuforest_kernels.host import binned_bytes, free_host_bytes, mapped, trees_that_fit
from gpuforest_kernels.tables import (
    Array,
    Batch,
    Binned,
    Grown,
    Matrix,
    Sampling,
    Task,
    Trees,
    n_rows_of,
)

_STEPS = 1 << 17  # pairs of row and tree in a task


class CpuBackend:
    name = "cpu"

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads

    def free_bytes(self) -> int:
        return free_host_bytes()

    def binning_bytes(self, matrix: Matrix) -> int:
        return binned_bytes(matrix) + len(matrix.indices) * 2

    def release(self) -> None:
        pass

    def load(self, matrix: Matrix) -> Matrix:
        return _read_only(matrix)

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
        binner = binning.Binner(tiles, position, self.in_threads, self.n_threads)
        return binner.bin(max_bins, categorical, n_waves)

    def adopt(self, binned: Binned) -> Binned:
        return binned

    def grow(self, binned: Binned, task: Task, batch: Batch) -> Iterator[Grown]:
        binned, task, batch = map(_read_only, (binned, task, batch))
        interrupt, local = np.zeros(1, np.uint8), threading.local()

        def grow(tree: int) -> Grown:
            if not hasattr(local, "space"):
                local.space = workspace.allocate(task, len(binned.location))
            return growing.grow(binned, task, batch, tree, local.space, interrupt)

        tree_bytes = n_rows_of(task) * (160 + 32 * task.n_outputs)
        fewer = CpuBackend(min(self.n_threads, trees_that_fit(tree_bytes, self.free_bytes())))
        return fewer.in_threads(grow, range(len(batch.seed)), lambda: interrupt.fill(1))

    def apply(self, matrix: Matrix, trees: Trees) -> Array:
        n_rows = len(matrix.indptr) - 1
        leaves = np.empty((n_rows, len(trees.split_start) - 1), np.int32)
        self._route(matrix, trees, np.empty((n_rows, 0), np.uint8), leaves, np.empty((n_rows, 0)))
        return leaves

    def vote(self, matrix: Matrix, trees: Trees, n_columns: int, skip: Array) -> Array:
        totals = np.zeros((len(skip), n_columns))
        self._route(matrix, trees, skip, np.empty((len(skip), 0), np.int32), totals)
        return totals

    def draws(self, sampling: Sampling, seeds: Array, n_rows: int) -> Iterator[Array]:
        """How often each tree draws each row of the first population."""

        def draw(tree: int) -> Array:
            counts = np.empty(n_rows, np.int32)
            growing.draw_rows(_read_only(sampling), 0, seeds[tree], counts)
            return counts

        return self.in_threads(draw, range(len(seeds)))

    def faults(self, matrix: Matrix) -> int:
        """The flags of `checking` that apply to a matrix whose `indptr` is sound."""
        matrix, n_rows = _read_only(matrix), len(matrix.indptr) - 1
        edges = np.linspace(0, n_rows, (len(matrix.data) >> 21) + 2, dtype=int).tolist()
        found = self.in_threads(lambda rows: checking.faults(matrix, *rows), pairwise(edges))
        return reduce(or_, found)

    def _route(self, matrix: Matrix, trees: Trees, skip: Array, *results: Array) -> None:
        trees, n_rows = _read_only(trees), len(skip)
        row_steps = len(trees.split_start) + len(matrix.indices) // (16 * max(n_rows, 1))
        most_rows = max(_STEPS // row_steps, routing.tile_rows(matrix))
        step = max(min(most_rows, -(-n_rows // self.n_threads)), 64)
        local = threading.local()

        def route(first: int) -> None:
            if not hasattr(local, "walk"):
                local.walk = routing.new_walk(matrix)
            stop = min(first + step, n_rows)
            routing.route_rows(matrix, trees, skip, first, stop, local.walk, *results)

        for _ in self.in_threads(route, range(0, n_rows, step)):
            pass

    def in_threads(
        self,
        function: Callable[[Any], Any],
        items: Iterable[Any],
        stop: Callable[[], None] = lambda: None,
    ) -> Iterator[Any]:
        """`map`, on other threads so that this one hears Ctrl-C, which then calls `stop`."""
        pool = ThreadPoolExecutor(self.n_threads)
        try:
            yield from pool.map(function, items)
        finally:
            stop()
            pool.shutdown(cancel_futures=True)


def _read_only(table: Any) -> Any:
    """Numba compiles apart for read-only arrays, which some inputs are. So make all of them so."""

    def locked(array: Array) -> Array:
        view = array.view()
        view.flags.writeable = False
        return view

    return mapped(locked, table)
