"""Bin a matrix once, then grow any number of plans on it."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpuforest.data.blocks import Streamed
from gpuforest.engine import backends, pruning
from gpuforest.engine.matrices import Source, as_matrix
from gpuforest.engine.plan import CRITERIA, Plan
from gpuforest.engine.sampling import RowOrder
from gpuforest.engine.tasks import BinnedLayout, tables_of
from gpuforest.model.forest import Forest
from gpuforest_kernels import timing
from gpuforest_kernels.cpu import CpuBackend
from gpuforest_kernels.host import free_host_bytes, n_bytes_of, unless_out_of_memory
from gpuforest_kernels.tables import MISSING, Array, Backend, Grown, Matrix, Processor, Trees

_N_PASSES = 8  # over a matrix on disk, each of which holds the values of an eighth of it


@dataclass
class Trainer:
    """A binned matrix, in the memory of the backend that grows trees on it."""

    backend: Backend
    binned: Any
    layout: BinnedLayout
    # For a fit that goes on to predict its own rows: the matrix, which is the GPU's copy if there
    # is room to keep that, and the trees that were grown there, for as long as there is room.
    matrix: Source | None = None
    kept_trees: list[Trees] | None = None

    @cached_property
    def processor(self) -> Processor:
        return backends.processor_of(self.backend)

    @property
    def order(self) -> RowOrder:
        return self.layout.order

    @property
    def n_features(self) -> int:
        return self.layout.n_features

    def parts(self, plan: Plan, n_columns: int) -> Generator[Trees, None, None]:
        """The plan's trees in order, some at a time."""
        return (grown.trees for grown in self.grown(plan, n_columns, return_leaves=False))

    def parts_with_leaves(self, plan: Plan, n_columns: int) -> Iterator[Grown]:
        """As `parts`, with the leaf that each row of `order` reaches in each tree."""
        return map(self.processor.download, self.grown(plan, n_columns, return_leaves=True))

    def grow(self, plan: Plan, n_columns: int) -> tuple[Forest, np.ndarray]:
        """The plan's forest, and as (trees, rows of `order`) the node at which each row ends."""
        parts, leaves = zip(*self.parts_with_leaves(plan, n_columns), strict=True)
        forest = Forest.of(parts, self.n_features, n_columns, CRITERIA[plan.criterion])
        return forest, np.concatenate(leaves) + forest.start[:-1, None]

    def grown(self, plan: Plan, n_columns: int, return_leaves: bool) -> Iterator[Grown]:
        """The plan's trees on the host, some at a time. Their leaves stay on the processor."""
        task, batch = tables_of(plan, self.layout, self.processor, return_leaves)
        for as_grown, leaves in self.backend.grow(self.binned, task, batch):
            trees = self.processor.download(as_grown)
            if plan.max_leaves or plan.ccp_alpha:
                forest = Forest(trees, self.n_features, n_columns, task.criterion)
                trees, survivor = pruning.prune(forest, plan.max_leaves, plan.ccp_alpha)
                survivor, roots = self.processor.upload((survivor, forest.start[:-1, None]))
                leaves = survivor[roots + leaves]
            elif self.kept_trees is not None:
                self.kept_trees.append(as_grown)
                if not _has_room_for(self.backend, tuple(self.kept_trees)):
                    self.kept_trees = None
            del as_grown  # the next batch needs its memory
            yield Grown(trees, leaves)

    def turn_to_prediction(self, forest: Forest) -> Source:
        """Free what growing needed, and return the matrix. No trees can be grown afterwards."""
        assert self.matrix is not None
        parts, self.binned, self.kept_trees = self.kept_trees or [], None, None
        self.backend.release()
        if sum(len(part.split_start) - 1 for part in parts) == forest.n_trees:
            with unless_out_of_memory():
                self.backend.keep(forest.trees, parts)  # type: ignore[attr-defined]
        return self.matrix


def _has_room_for(backend: Backend, tables: tuple[Any, ...]) -> bool:
    """Whether these arrays may stay on the GPU while trees are grown."""
    return n_bytes_of(tables) <= backend.free_bytes() // 3


@contextmanager
def training_on(
    backend: Backend,
    matrix: Source,
    order: RowOrder,
    max_bins: int,
    n_categories: np.ndarray | None = None,
    n_jobs: int | None = -1,
    then_predict: bool = False,
) -> Iterator[Trainer]:
    """Bin the rows of `order`. Afterwards, all of the backend's memory goes back.

    `n_categories` is 0 for a numeric feature. A categorical one has the values 0 to
    n_categories - 1, each in at least one of those rows. `then_predict` prepares for
    `Trainer.turn_to_prediction`.
    """
    n_categories = np.zeros(matrix.n_features, int) if n_categories is None else n_categories
    limits = np.where(n_categories > 0, MISSING, max_bins).astype(np.int64)
    layout = BinnedLayout(order, matrix.n_features, -(-int(n_categories.max()) // 64))
    trainer = Trainer(backend, None, layout, matrix)
    if then_predict and backend.name == "cuda":
        trainer.kept_trees = []
    with backends.releasing(backend):
        try:
            with timing.phase("bin"):
                trainer.binned = _bin(trainer, matrix, (limits, n_categories > 0), n_jobs)
            yield trainer
        finally:
            trainer.binned = trainer.matrix = trainer.kept_trees = None


def _bin(trainer: Trainer, matrix: Source, bins: tuple[Array, Array], n_jobs: int | None) -> Any:
    """A matrix that is on disk, or whose values do not fit the backend, is binned by the host."""
    backend, settings = trainer.backend, (trainer.order.position, *bins)
    host = (
        backend
        if isinstance(backend, CpuBackend)
        else CpuBackend(backends.n_threads(n_jobs), grows_here=False)
    )
    if isinstance(matrix, Streamed):

        def tiles(first: int, stop: int) -> Iterator[tuple[int, Matrix]]:
            for row, tile in matrix.tiles(first, stop):
                yield row, host.load(as_matrix(tile, n_jobs, row))

        binned = host.bin_tiles(tiles, *settings, _N_PASSES)
    else:
        if backend is not host and backend.binning_bytes(matrix) <= backend.free_bytes():
            with unless_out_of_memory():
                return _bin_on_backend(trainer, backend.load(matrix), settings)
        binned = host.bin(host.load(matrix), *settings)
    with unless_out_of_memory():  # the error's traceback would hold on to what was allocated
        return backend.adopt(binned)
    raise MemoryError(backends.no_room(backend, n_bytes_of(binned)))


def _bin_on_backend(trainer: Trainer, loaded: Any, settings: tuple[Array, Array, Array]) -> Any:
    binned = trainer.backend.bin(loaded, *settings)
    if trainer.kept_trees is not None and _has_room_for(trainer.backend, loaded):
        trainer.matrix = loaded
    return binned


def with_progress(
    parts: Iterator[Trees], n_trees: int, advance: Callable[[int], object]
) -> Iterator[Trees]:
    """Report progress, and stop early if the first trees show that all of them cannot be held."""
    for number, trees in enumerate(parts):
        n_grown = len(trees.split_start) - 1
        if number == 0:
            needed = n_bytes_of(trees) * (n_trees - n_grown) // n_grown
            if needed > (free := free_host_bytes()):
                raise MemoryError(
                    f"The model needs about {needed:,} bytes, and {free:,} are free. Use fewer "
                    "trees, a smaller max_samples or a larger min_samples_leaf."
                )
        advance(n_grown)
        yield trees
