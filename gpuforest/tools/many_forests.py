"""What the tools that grow many forests have in common."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpuforest.distributed import growing_on
from gpuforest.engine import backends, costs
from gpuforest.engine.sampling import RowOrder
from gpuforest.engine.summaries import ForestDesign, summarize_forests
from gpuforest.engine.training import training_on
from gpuforest.model.forest import Forest
from gpuforest.progress import progress
from gpuforest_kernels.tables import MISSING, Backend, Matrix

if TYPE_CHECKING:
    from distributed import Client


class ForestRunner(NamedTuple):
    """Grows forests on one matrix after another, all on one backend and under one progress bar."""

    backend: Backend
    advance: Callable[[int], object]  # counts trees

    @contextmanager
    def on(
        self, matrix: Matrix, labels: np.ndarray, design: ForestDesign
    ) -> Iterator[Callable[[Sequence[Any]], list[Any]]]:
        """Bin a matrix, and yield a function from some of the design's items to their summaries."""
        order = RowOrder(np.ones(len(labels), bool), labels)
        with training_on(self.backend, matrix, order, max_bins=MISSING, n_jobs=1) as trainer:
            yield lambda items: list(
                summarize_forests(trainer, design, iter(items), len(items), self.advance)
            )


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


def joined_forest(parts: Iterator[Forest]) -> Forest:
    """Join an item's trees into one forest, so that their grouping cannot change a sum."""
    first, *others = parts
    trees = [first.trees, *(part.trees for part in others)]
    return Forest.of(trees, first.n_features, first.n_columns, first.criterion)


def importance_shares(forest: Forest) -> tuple[np.ndarray, np.ndarray]:
    """For each split, its feature and its share of its tree's decrease in impurity."""
    decrease = forest.impurity_decrease()
    (splits,) = np.nonzero(decrease)
    tree, decrease = forest.tree_of_node[splits], decrease[splits]
    return forest.feature[splits], decrease / np.bincount(tree, decrease)[tree]
