"""What the tools that grow many forests have in common."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from gpuforest.distributed import growing_on
from gpuforest.engine import backends, costs
from gpuforest.engine.sampling import RowOrder
from gpuforest.engine.summaries import BatchedWork, run_in_batches
from gpuforest.engine.training import training_on
from gpuforest.model.forest import Forest
from gpuforest.progress import SharedProgress, progress
from gpuforest_kernels.cpu import CpuBackend
from gpuforest_kernels.cpu.threads import Threads
from gpuforest_kernels.tables import MISSING, Backend, Matrix

if TYPE_CHECKING:
    from distributed import Client

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_SIDE_BY_SIDE = 16  # groups of cells, each of which holds copies of its values


class ForestRunner(NamedTuple):
    """Grows forests on one matrix after another, all on one backend and under one progress bar."""

    backend: Backend
    advance: Callable[[int], object]  # counts trees

    @contextmanager
    def on(
        self, matrix: Matrix, labels: np.ndarray, work: BatchedWork
    ) -> Iterator[Callable[[Sequence[Any]], list[Any]]]:
        """Bin a matrix, and yield a function from some of the work's items to their results."""
        order = RowOrder(np.ones(len(labels), bool), labels)
        with training_on(self.backend, matrix, order, max_bins=MISSING, n_jobs=1) as trainer:
            yield lambda items: list(
                run_in_batches(trainer, work, iter(items), len(items), self.advance)
            )

    def map(
        self, function: Callable[["ForestRunner", Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        """Call `function(runner, item)` for each item, such as a cell type.

        On the CPU the items run side by side, each with a runner that has its share of the threads.
        """
        backend = self.backend
        if type(backend) is not CpuBackend or min(backend.n_threads, len(items)) < 2:
            return [function(self, item) for item in items]
        n_threads = backend.n_threads
        n_at_once = n_threads // math.ceil(n_threads / min(len(items), _MAX_SIDE_BY_SIDE))
        advance = SharedProgress(self.advance)

        def call(item: Item) -> Result:
            return function(ForestRunner(CpuBackend(n_threads // n_at_once), advance), item)

        with closing(Threads(n_at_once)) as threads:
            return list(threads.map(call, items, advance.cancel))


@contextmanager
def runner_for(
    workload: costs.Workload,
    n_trees: int,
    task: str,
    backend: str,
    n_jobs: int | None,
    client: "Client | str | None",
    verbose: int,
) -> Iterator[ForestRunner]:
    """Choose the backend for `n_trees` in all, and show a progress bar with the title `task`."""
    with growing_on(client), progress(n_trees, task, "tree", verbose) as bar:
        yield ForestRunner(backends.training_backend.get()(backend, n_jobs, workload), bar.update)


def seed_of(*names: object) -> int:
    """A seed from names, so that a group's result does not depend on which others there are."""
    digest = hashlib.sha256(repr([str(name) for name in names]).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1


def importance_shares(forest: Forest) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each split, its tree, its feature and its share of its tree's decrease in impurity."""
    decrease = forest.impurity_decrease()
    (splits,) = np.nonzero(decrease)
    tree, decrease = forest.tree_of_node[splits], decrease[splits]
    return tree, forest.feature[splits], decrease / np.bincount(tree, decrease)[tree]
