"""The host's own time and the device's allocations in the fit on a million cells, without a GPU.

The driver does nothing: it runs no kernel and copies no byte. What the host reads back, which is
the sizes of its next tables, comes from the same forest as the CPU grew it.
"""

import argparse
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

import gpuforest
from benchmarks.atlas import atlas
from benchmarks.gpu_workloads import FOREST_TREES
from benchmarks.meters import using
from gpu_emulator import gpu, our_kernels
from gpu_emulator.driver import mock_gpu
from gpuforest.engine import backends
from gpuforest_kernels.cpu.jit import kernel
from gpuforest_kernels.cuda import CudaBackend, Device, Tuning
from gpuforest_kernels.cuda.splitting import SECOND
from gpuforest_kernels.tables import Array

_H100_BYTES = 80 * 10**9


class Sizes(NamedTuple):
    """Of a forest's depths, with an empty one at the end, and of its matrix."""

    n_splits: np.ndarray
    n_values: np.ndarray  # of the leaves
    n_pairs: np.ndarray
    n_visits: np.ndarray
    n_mixed_values: int  # those that stay when the trees are packed
    n_non_zero: np.ndarray  # (features)


def sizes_of(model: Any, X: Any, y: np.ndarray) -> Sizes:
    """For a classifier that was fitted on the sparse X and on y."""
    forest, order = model.forest_, model._row_order(model._learn_target(y), np.ones(len(y)))
    depth, parent, is_leaf = forest.depth, forest.parent, forest.is_leaf
    words = np.arange(len(order.rows)) // 32 + order.labels()  # equal for rows that can be a pair
    n_pairs, ends = np.zeros((2, depth.max() + 2), np.int64)
    leaves, last_word = model._leaves(X), np.full(len(depth), -1)
    for tree, counts in enumerate(order.bootstrap_counts(model._bags_, -1)):
        is_drawn = counts[order.rows] > 0
        reached = leaves[order.rows[is_drawn], tree] + forest.start[tree]
        _count_pairs(reached, words[is_drawn], parent, depth, last_word, n_pairs)
        ends += np.bincount(depth[reached], minlength=len(ends))
    n_values = np.bincount(depth, np.diff(forest.leaf_values.indptr), len(ends)).astype(np.int64)
    n_splits, n_visits = (
        np.bincount(depth[~is_leaf], minlength=len(ends)),
        ends.sum() - ends.cumsum(),
    )
    n_non_zero = np.bincount(X.indices, minlength=X.shape[1])
    return Sizes(n_splits, n_values, n_pairs, n_visits, len(forest.trees.value), n_non_zero)


@kernel
def _count_pairs(
    leaves: Array, words: Array, parent: Array, depth: Array, last_word: Array, n_pairs: Array
) -> None:
    """A row starts a pair in each node on its path that has no row of its word yet."""
    for row, node in enumerate(leaves):
        while last_word[node] != words[row]:
            last_word[node] = words[row]
            n_pairs[depth[node]] += 1
            node = parent[node]


class Replay(Device):
    """Tells the idle driver what to answer. A read-back is known by its shape and its type."""

    def __init__(self, cupy: Any, sizes: Sizes, on_launch: Callable[[], None]) -> None:
        super().__init__(cupy, backends.n_threads(-1))
        self.sizes, self.on_launch, self.depth = sizes, on_launch, 0
        self.totals = [0, sizes.n_non_zero.sum(), sizes.n_pairs[0]]  # rare, stored; roots' pairs

    def launch(self, kernel: Any, blocks: int, threads: int, *arguments: Any) -> None:
        self.on_launch()
        our_kernels.real_launch(self, kernel, blocks, threads, *arguments)

    def download(self, array: Array) -> Array:
        if self.sizes.n_pairs[self.depth]:
            self._answers = np.hstack(self._answers_to(array)).astype(np.int64)
            mock_gpu().answers = self._answers.ctypes.data
            mock_gpu().answer_bytes = self._answers.nbytes
        return super().download(array)

    def _answers_to(self, array: Array) -> list[Any]:
        """To this read-back, and to those that CuPy makes before our next."""
        sizes, depth = self.sizes, self.depth
        if array.ndim == 2:  # binning's counts, and then the number of bins
            return [sizes.n_non_zero] * 2 + [np.minimum(sizes.n_non_zero + 1, 255).sum()]
        if array.dtype == np.int32:
            return [sizes.n_visits[depth]]
        if len(array) == 1:  # afterwards, the pairs that lack a split
            return [self.totals.pop(0) if self.totals else 0]
        if len(array) > 2:  # about as many parts as there can be, no slices, and all histograms
            n_parts = sizes.n_splits[depth] + sizes.n_pairs[depth] // 100
            return [n_parts * (sizes.n_splits[depth] > 0), 0, Tuning().histograms, 0]
        self.depth += 1
        of_nodes = sizes.n_splits[depth] * SECOND + sizes.n_values[depth]
        answers, n_splits = [of_nodes, of_nodes + sizes.n_pairs[self.depth]], sizes.n_splits.sum()
        packing = [sizes.n_values.sum(), n_splits, n_splits + FOREST_TREES, sizes.n_mixed_values]
        return answers + packing


def measure(sizes: Sizes, X: Any, y: np.ndarray, n_repeats: int = 5) -> dict[str, float]:
    """The figures for the forest that has these sizes.

    Parameters
    ----------
    sizes
        As from `sizes_of`.
    X, y
        What the forest was fitted on.
    n_repeats
        The time is the best of so many fits.
    """
    gpu.plug_in(_H100_BYTES)
    import cupy

    driver, pool, in_use = mock_gpu(), cupy.get_default_memory_pool(), [0]

    def fit(watch: bool = False) -> float:
        def note_use() -> None:
            unused = pool.free_bytes() + backend.slabs.pool.free_bytes()
            in_use[0] = max(in_use[0], driver.device_bytes - unused)

        backend = CudaBackend(Replay(cupy, sizes, note_use if watch else lambda: None))
        with using(backend):
            start = perf_counter()
            gpuforest.RandomForestClassifier(FOREST_TREES).fit(X, y)
            return perf_counter() - start

    driver.is_idle = True
    try:
        figures = {"host_seconds": min(fit() for _ in range(n_repeats))}
        for name, allocator in ("default_pool", pool.malloc), ("no_pool", None):
            driver.allocations = driver.peak_device_bytes = in_use[0] = 0
            with cupy.cuda.using_allocator(allocator):
                fit(watch=True)
            figures[f"{name}_allocations"] = driver.allocations
            figures[f"{name}_bytes_held"] = driver.peak_device_bytes
            figures[f"{name}_bytes_used"] = in_use[0]
    finally:
        driver.is_idle = False
    return figures


def main(arguments: list[str] | None = None) -> None:
    """Run the command."""
    parser = argparse.ArgumentParser("python -m benchmarks.host_work", description=__doc__)
    parser.add_argument("--cells", type=int, default=1_000_000)
    X, y = atlas(parser.parse_args(arguments).cells, 2_000, 50)
    model = gpuforest.RandomForestClassifier(FOREST_TREES, random_state=0, backend="cpu")
    for name, figure in measure(sizes_of(model.fit(X, y), X, y), X, y).items():
        print(f"{name}: {round(figure, 3):,}")


if __name__ == "__main__":
    main()
