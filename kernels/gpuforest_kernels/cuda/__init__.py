"""The CUDA backend: Numba kernels on CuPy memory, a whole batch of trees a depth at a time.

`growing` has the steps in order, and `frontier` the tables that they pass on.
"""

import weakref
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from gpuforest_kernels.cuda import binning, routing
from gpuforest_kernels.cuda.device import Device
from gpuforest_kernels.cuda.growing import Grower, job_of
from gpuforest_kernels.cuda.jit import kernel_of
from gpuforest_kernels.cuda.roots import most_draws
from gpuforest_kernels.cuda.scheduling import Tuning
from gpuforest_kernels.host import binned_bytes, in_batches, mapped, release_device_memory
from gpuforest_kernels.tables import (
    SQUARED_ERROR,
    Array,
    Batch,
    Binned,
    Grown,
    Matrix,
    Task,
    Trees,
    n_rows_of,
)

__all__ = ["CudaBackend", "Device", "Tuning"]

_MOST_SAMPLES = 2**30  # in a batch, times the outputs: pairs and values are counted in 32 bits
_SAMPLE_BYTES = 160  # a drawn row's share of a depth's tables and of the finished nodes
_TREE_BYTES = 1 << 16  # for the many small arrays

# Copies of the arrays of forests that have predicted, by device and by the `id` of the host's.
_resident: dict[tuple[int, int], Array] = {}


class CudaBackend:
    name = "cuda"

    def __init__(self, device: Device, tuning: Tuning | None = None) -> None:
        self.device, self.xp, self.tuning = device, device.xp, tuning or Tuning()

    def free_bytes(self) -> int:
        return self.device.free_bytes()

    def binning_bytes(self, matrix: Matrix) -> int:
        return sum(array.nbytes for array in matrix[:3]) + binned_bytes(matrix)

    def release(self) -> None:
        _resident.clear()
        release_device_memory(self.device.xp)

    def upload(self, table: Any) -> Any:
        return mapped(self.device.upload, table)

    load = adopt = upload

    def download(self, table: Any) -> Any:
        return mapped(self.device.download, table)

    def for_each(
        self, rule: Callable[..., None], n_items: int, *arguments: Any, cost: int, together: int = 1
    ) -> None:
        step = max(self.tuning.launch_cost // cost, 1)
        for first in range(0, n_items, step):
            stop = min(first + step, n_items)
            self.device.for_each(kernel_of(rule), stop - first, first, stop, arguments)

    def bin(self, matrix: Matrix, position: Array, max_bins: Array, categorical: Array) -> Binned:
        return binning.bin_matrix(self.device, matrix, position, max_bins, categorical)

    def grow(self, binned: Binned, task: Task, batch: Batch) -> Iterator[Grown]:
        free = self.device.free_bytes()
        tuning = self.tuning.within(free // 8)
        job = cache(partial(job_of, self.device, binned, task))  # where a lack of room is met

        def grow(part: Batch) -> Grown:
            return Grower(self.device, tuning, job(), part).grow()

        n_rows, n_targets = n_rows_of(task), task.n_outputs * (task.criterion == SQUARED_ERROR)
        sample_bytes = _SAMPLE_BYTES + 100 * n_targets + 32 * task.category_words
        tree_bytes = (8 + 8 * n_targets) * n_rows + sample_bytes * min(n_rows, most_draws(task))
        tree_bytes += _TREE_BYTES
        most = _MOST_SAMPLES // (n_rows * task.n_outputs)
        return in_batches(batch, grow, tree_bytes, free, most)

    def apply(self, matrix: Matrix, trees: Trees) -> Array:
        return self.device.download(routing.leaves_of(self.device, matrix, self._kept(trees)))

    def vote(self, matrix: Matrix, trees: Trees, n_columns: int, skip: Array) -> Array:
        device, trees = self.device, self._kept(trees)
        leaves = routing.leaves_of(device, matrix, trees)
        totals = device.xp.zeros((len(leaves), n_columns))
        device.for_each(routing.add_votes, len(leaves), trees, leaves, device.upload(skip), totals)
        return device.download(totals)

    def _kept(self, trees: Trees) -> Trees:
        """What prediction needs of the trees. It stays on the device for as long as they live."""

        def kept(array: Array) -> Array:
            key = self.device.xp.cuda.runtime.getDevice(), id(array)
            if (copy := _resident.get(key)) is None:
                copy = _resident[key] = self.device.upload(array)
                weakref.finalize(array, _resident.pop, key, None)
            return copy

        unused = (self.device.xp.empty(0, kind) for kind in (np.int32, np.float64, np.float64))
        return Trees(*map(kept, trees[:-3]), *unused)
