"""Bin a matrix once, then grow any number of plans on it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuforest.data.blocks import Streamed
from gpuforest.engine import backends, pruning
from gpuforest.engine.matrices import Source, as_matrix
from gpuforest.engine.plan import CRITERIA, Plan
from gpuforest.engine.sampling import RowOrder
from gpuforest.engine.tasks import Layout, tables_of
from gpuforest.model.forest import Forest
from gpuforest_kernels import timing
from gpuforest_kernels.cpu import CpuBackend
from gpuforest_kernels.host import free_host_bytes
from gpuforest_kernels.tables import MISSING, Array, Backend, Grown, Matrix, Trees

_PASSES = 8  # over a matrix on disk, each of which holds the values of an eighth of it


@dataclass
class Trainer:
    """A binned matrix, in the memory of the backend that grows trees on it."""

    backend: Backend
    binned: Any
    layout: Layout

    @property
    def order(self) -> RowOrder:
        return self.layout.order

    @property
    def n_features(self) -> int:
        return self.layout.n_features

    def parts(self, plan: Plan, n_columns: int) -> Iterator[Trees]:
        """The plan's trees in order, some at a time."""
        return (grown.trees for grown in self._grow(plan, n_columns, return_leaves=False))

    def parts_with_leaves(self, plan: Plan, n_columns: int) -> Iterator[Grown]:
        """As `parts`, with the leaf that each row of `order` reaches in each tree."""
        return self._grow(plan, n_columns, return_leaves=True)

    def grow(self, plan: Plan, n_columns: int) -> tuple[Forest, np.ndarray]:
        """The plan's forest, and as (trees, rows of `order`) the node at which each row ends."""
        parts, leaves = zip(*self.parts_with_leaves(plan, n_columns), strict=True)
        forest = Forest.of(parts, self.n_features, n_columns, CRITERIA[plan.criterion])
        return forest, np.concatenate(leaves) + forest.start[:-1, None]

    def _grow(self, plan: Plan, n_columns: int, return_leaves: bool) -> Iterator[Grown]:
        task, batch = tables_of(plan, self.layout, return_leaves)
        for grown in self.backend.grow(self.binned, task, batch):
            if plan.max_leaves or plan.ccp_alpha:
                forest = Forest(grown.trees, self.n_features, n_columns, task.criterion)
                grown = pruning.prune(forest, grown.leaves, plan.max_leaves, plan.ccp_alpha)
            yield grown


@contextmanager
def training_on(
    backend: Backend,
    matrix: Source,
    order: RowOrder,
    max_bins: int,
    n_categories: np.ndarray | None = None,
    n_jobs: int | None = -1,
) -> Iterator[Trainer]:
    """Bin the rows of `order`. Afterwards, all of the backend's memory goes back.

    `n_categories` is 0 for a numeric feature. A categorical one has the values 0 to
    n_categories - 1, each in at least one of those rows.
    """
    n_categories = np.zeros(matrix.n_features, int) if n_categories is None else n_categories
    limits = np.where(n_categories > 0, MISSING, max_bins).astype(np.int64)
    layout = Layout(order, matrix.n_features, -(-int(n_categories.max()) // 64))
    trainer = Trainer(backend, None, layout)
    with backends.releasing(backend):
        with timing.phase("bin"):
            settings = order.position, limits, n_categories > 0
            trainer.binned = _bin(backend, matrix, settings, n_jobs)
        try:
            yield trainer
        finally:
            trainer.binned = None


def _bin(
    backend: Backend, matrix: Source, settings: tuple[Array, Array, Array], n_jobs: int | None
) -> Any:
    """A matrix that is on disk, or whose values do not fit the backend, is binned by the host."""
    host = (
        backend
        if isinstance(backend, CpuBackend)
        else CpuBackend(backends.n_threads(n_jobs), grows_here=False)
    )
    if isinstance(matrix, Streamed):

        def tiles(first: int, stop: int) -> Iterator[tuple[int, Matrix]]:
            for row, tile in matrix.tiles(first, stop):
                yield row, host.load(as_matrix(tile, n_jobs, row))

        binned = host.bin_tiles(tiles, *settings, _PASSES)
    else:
        if backend is not host and backend.binning_bytes(matrix) <= backend.free_bytes():
            with suppress(MemoryError):
                return backend.bin(backend.load(matrix), *settings)
        binned = host.bin(host.load(matrix), *settings)
    with suppress(MemoryError):  # its traceback would hold on to what was allocated
        return backend.adopt(binned)
    n_bytes = sum(array.nbytes for array in (*binned[:-1], *binned.bins))
    raise MemoryError(backends.no_room(backend, n_bytes))


def watched(
    parts: Iterator[Trees], n_trees: int, advance: Callable[[int], object]
) -> Iterator[Trees]:
    """Report progress, and stop early if the first trees show that all of them cannot be held."""
    for number, trees in enumerate(parts):
        n_grown = len(trees.split_start) - 1
        if number == 0:
            needed = sum(array.nbytes for array in trees) * (n_trees - n_grown) // n_grown
            if needed > (free := free_host_bytes()):
                raise MemoryError(
                    f"The model needs about {needed:,} bytes, and {free:,} are free. Use fewer "
                    "trees, a smaller max_samples or a larger min_samples_leaf."
                )
        advance(n_grown)
        yield trees
