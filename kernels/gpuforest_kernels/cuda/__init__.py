"""The CUDA backend: Numba kernels on CuPy memory, a whole batch of trees a depth at a time.

`growing` has the steps in order, and `frontier` the tables that they pass on.
"""

import weakref
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from gpuforest_kernels.cuda import binning, many_targets, routing
from gpuforest_kernels.cuda.device import Device
from gpuforest_kernels.cuda.growing import Grower, upload_task
from gpuforest_kernels.cuda.jit import kernel_of
from gpuforest_kernels.cuda.roots import draw_rows, max_draws
from gpuforest_kernels.cuda.scheduling import Tuning
from gpuforest_kernels.cuda.slabs import Slabs
from gpuforest_kernels.host import (
    binned_bytes,
    in_batches,
    is_on_device,
    mapped,
    n_bytes_of,
    release_device_memory,
)
from gpuforest_kernels.rules.routing import add_votes
from gpuforest_kernels.tables import (
    SQUARED_ERROR,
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

__all__ = ["CudaBackend", "Device", "Tuning"]

_MAX_SAMPLES_PER_BATCH = 2**30  # times the outputs: pairs and values are counted in 32 bits
_SAMPLE_BYTES = 160  # a drawn row's share of a depth's tables and of the finished nodes
_MAX_COUNTS = 1 << 24  # that `bootstrap_counts` holds at once
_TREE_BYTES = 1 << 16  # for the many small arrays

# Copies of the arrays of forests that have predicted, by device and by the `id` of the host's.
_resident: dict[tuple[int, int], Array] = {}


class CudaBackend:
    name = "cuda"

    def __init__(self, device: Device, tuning: Tuning | None = None) -> None:
        self.device, self.xp, self.tuning = device, device.xp, tuning or Tuning()
        self.slabs = Slabs(device.xp)

    def free_bytes(self) -> int:
        return self.device.free_bytes() + self.slabs.pool.free_bytes()

    def binning_bytes(self, matrix: Matrix) -> int:
        return n_bytes_of(matrix) * (not is_on_device(matrix.data)) + binned_bytes(matrix)

    def release(self) -> None:
        _resident.clear()
        self.slabs.pool.free_all_blocks()
        release_device_memory(self.device.xp)

    def upload(self, table: Any) -> Any:
        return mapped(self.device.upload, table)

    load = adopt = upload

    def download(self, table: Any) -> Any:
        return mapped(lambda a: self.device.download(a) if is_on_device(a) else a, table)

    def for_each(
        self, rule: Callable[..., None], n_items: int, *arguments: Any, cost: int, together: int = 1
    ) -> None:
        for first, stop in self.tuning.launches(n_items, cost):
            self.device.for_each(kernel_of(rule), stop - first, first, stop, arguments)

    def bootstrap_counts(self, sampling: Sampling, seeds: Array, n_rows: int) -> Iterator[Array]:
        n_draws, step = max_draws(sampling), max(_MAX_COUNTS // n_rows, 1)
        sampling, seeds = self.upload((sampling, seeds))
        for first in range(0, len(seeds), step):
            own = seeds[first : first + step]
            counts, populations = self.xp.zeros((len(own), n_rows), "i4"), self.xp.zeros_like(own)
            draws = sampling, own, populations, n_draws, counts
            self.device.for_each(draw_rows, len(own) * n_draws, *draws)
            yield from counts

    def bin(self, matrix: Matrix, position: Array, max_bins: Array, categorical: Array) -> Binned:
        return binning.bin_matrix(self.device, matrix, position, max_bins, categorical)

    def grow(self, binned: Binned, task: Task, batch: Batch) -> Iterator[Grown]:
        free = self.free_bytes()
        tuning = self.tuning.within(free // 8)
        # Uploaded within the first batch, which is where running out of memory is handled.
        shared = cache(partial(upload_task, self.device, binned, task))

        def grow(part: Batch) -> Grown:
            with self.slabs.in_use():
                return Grower(self.device, tuning, shared(), part).grow()

        n_rows, n_targets = n_rows_of(task), task.n_outputs * (task.criterion == SQUARED_ERROR)
        sample_bytes = _SAMPLE_BYTES + 100 * n_targets + 32 * task.category_words
        n_samples = min(n_rows, max_draws(task.sampling))
        tree_bytes = (8 + 8 * n_targets) * n_rows + sample_bytes * n_samples + _TREE_BYTES
        max_trees = _MAX_SAMPLES_PER_BATCH // (n_rows * task.n_outputs)
        return in_batches(batch, grow, tree_bytes, free, max_trees)

    def boost(
        self,
        columns: SortedColumns,
        rounds: Rounds,
        residuals: Residuals,
        advance: Callable[[int], object],
    ) -> Boosted:
        booster = many_targets.Booster(self.device, self.tuning, columns, rounds)
        return booster.in_parts(residuals, self.free_bytes(), advance)

    def apply(self, matrix: Matrix, trees: Trees) -> Array:
        return self.device.download(self._leaves(matrix, self._kept(trees)))

    def vote(self, matrix: Matrix, trees: Trees, n_columns: int, skip: Array) -> Array:
        device, trees = self.device, self._kept(trees)
        leaves = self._leaves(matrix, trees)
        totals = device.xp.zeros((len(leaves), n_columns))
        tables = trees, leaves, device.upload(skip), totals
        self.for_each(add_votes, len(leaves), *tables, cost=leaves.shape[1] * (5 + n_columns))
        return device.download(totals)

    def keep(self, trees: Trees, parts: list[Trees]) -> None:
        """Predict with the host's `trees` from the device's `parts` of them, which are used up."""
        for name in "splits", "left_categories", "leaf_value", "value_column", "value":
            joined = self.xp.concatenate([getattr(part, name) for part in parts])
            self._resident_copy(getattr(trees, name), joined)
        parts.clear()
        self.slabs.pool.free_all_blocks()

    def _leaves(self, matrix: Matrix, trees: Trees) -> Array:
        n_rows, n_trees = len(matrix.indptr) - 1, len(trees.split_start) - 1
        leaves = self.xp.empty((n_rows, n_trees), np.int32)
        for first, stop in self.tuning.launches(n_rows, n_trees * routing.ROUTE_COST):
            rows = matrix._replace(indptr=matrix.indptr[first : stop + 1])
            routing.route(self.device, rows, trees, leaves[first:stop])
        return leaves

    def _kept(self, trees: Trees) -> Trees:
        """The arrays that prediction needs, kept on the device for as long as the trees live."""
        unused = (self.xp.empty(0, kind) for kind in (np.int32, np.float64, np.float64))
        return Trees(*(self._resident_copy(array, array) for array in trees[:-3]), *unused)

    def _resident_copy(self, array: Array, values: Array) -> Array:
        """The device's copy of an array. If it has none yet, that is made of `values`."""
        key = self.xp.cuda.runtime.getDevice(), id(array)
        if (copy := _resident.get(key)) is None:
            copy = _resident[key] = self.device.upload(values)
            weakref.finalize(array, _resident.pop, key, None)
        return copy
