"""The whole method in vectorised NumPy or CuPy: the fallback, and the version to read first."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from gpuforest_kernels.array import binning, growing, many_targets, routing
from gpuforest_kernels.host import (
    free_device_bytes,
    free_host_bytes,
    in_batches,
    mapped,
    release_device_memory,
    trees_that_fit,
)
from gpuforest_kernels.tables import (
    Array,
    Batch,
    Binned,
    Boosted,
    Grown,
    Matrix,
    Residuals,
    Rounds,
    SortedColumns,
    Task,
    Trees,
    n_rows_of,
)

_ENTRY_BYTES = 120  # for a non-zero value, while it is binned
_ROW_BYTES = 600  # for a row of a tree, through all depths
_BLOCK = 1 << 19  # pairs of row and tree at a time


class ArrayBackend:
    def __init__(self, xp: Any) -> None:
        self.name: str = xp.__name__
        self.xp = xp
        self.to_host = getattr(xp, "asnumpy", np.asarray)

    def free_bytes(self) -> int:
        return free_host_bytes() if self.xp is np else free_device_bytes(self.xp)

    def binning_bytes(self, matrix: Matrix) -> int:
        return _ENTRY_BYTES * int(np.count_nonzero(matrix.data))

    def release(self) -> None:
        if self.xp is not np:
            release_device_memory(self.xp)

    def load(self, matrix: Matrix) -> routing.Entries:
        return routing.entries_of(self.xp, mapped(self.xp.asarray, matrix))

    def bin(
        self, matrix: routing.Entries, position: Array, max_bins: Array, categorical: Array
    ) -> binning.BinnedEntries:
        return binning.bin_entries(
            self.xp, matrix, *map(self.xp.asarray, (position, max_bins, categorical))
        )

    def adopt(self, binned: Binned | SortedColumns) -> binning.BinnedEntries | SortedColumns:
        tables = binning.entries_of_binned(binned) if isinstance(binned, Binned) else binned
        return mapped(self.xp.asarray, tables)

    def grow(self, binned: binning.BinnedEntries, task: Task, batch: Batch) -> Iterator[Grown]:
        n_rows = n_rows_of(task)
        # Copied within the first batch, which is where running out of memory is handled.
        loaded = cache(partial(mapped, self.xp.asarray, task))

        def grow(part: Batch) -> Grown:
            grown = growing.grow(self.xp, binned, loaded(), mapped(self.xp.asarray, part))
            return mapped(self.to_host, grown)

        tree_bytes = n_rows * _ROW_BYTES * task.n_outputs
        if self.xp is np:  # the host kills a process that takes too much, where a GPU refuses it
            trees_that_fit(tree_bytes, self.free_bytes())
        return in_batches(batch, grow, tree_bytes, self.free_bytes(), _BLOCK // n_rows)

    def boost(
        self,
        columns: SortedColumns,
        rounds: Rounds,
        residuals: Residuals,
        advance: Callable[[int], object],
    ) -> Boosted:
        rounds, residuals = mapped(self.xp.asarray, rounds), mapped(self.xp.asarray, residuals)
        boosted = many_targets.boost(self.xp, columns, rounds, residuals, advance)
        return mapped(self.to_host, boosted)

    def apply(self, matrix: routing.Entries, trees: Trees) -> Array:
        leaves = np.empty((matrix.n_rows, len(trees.split_start) - 1), np.int32)
        return self._by_rows(matrix, trees, leaves, lambda trees, rows, reached: reached)

    def vote(self, matrix: routing.Entries, trees: Trees, n_columns: int, skip: Array) -> Array:
        skip = self.xp.asarray(skip)

        def sum_votes(trees: Trees, rows: Array, reached: Array) -> Array:
            return routing.sum_votes(self.xp, trees, reached, n_columns, skip[rows])

        return self._by_rows(matrix, trees, np.empty((matrix.n_rows, n_columns)), sum_votes)

    def _by_rows(
        self, matrix: routing.Entries, trees: Trees, out: Array, result: Callable[..., Array]
    ) -> Array:
        trees = mapped(self.xp.asarray, trees)
        step = max(_BLOCK // len(trees.split_start), 1)
        for first in range(0, matrix.n_rows, step):
            rows = self.xp.arange(first, min(first + step, matrix.n_rows))
            reached = routing.apply(self.xp, matrix, trees, rows)
            out[first : first + step] = self.to_host(result(trees, rows, reached))
        return out
