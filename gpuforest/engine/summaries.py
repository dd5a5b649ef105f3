"""Grow many forests on one matrix, here or on a cluster, and keep only a summary of each.

The trees of many forests share a batch, and no more of them is held than a summary is looking at.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice
from operator import itemgetter
from typing import Any, Protocol, runtime_checkable

from gpuforest.engine.plan import CRITERIA, Plan
from gpuforest.engine.tasks import Layout
from gpuforest.engine.training import Trainer
from gpuforest.model.forest import Forest
from gpuforest_kernels.tables import Backend, Trees

_BATCH_ROWS = 1 << 26  # summed over the trees of a batch, unless one forest has more
_BATCH_FORESTS = 64
_PART_SPLITS = 1 << 15  # summarized at a time: enough to make NumPy's calls worth their cost


class Design(Protocol):
    """One forest for each *item*, such as a target gene. On a cluster it is pickled."""

    @property
    def n_trees(self) -> int:
        """Of each forest."""

    @property
    def n_columns(self) -> int:
        """Of each forest's prediction."""

    def plan(self, items: list[Any]) -> Plan:
        """The trees of these items' forests, forest by forest."""

    def summarize(self, item: Any, parts: Iterator[Forest]) -> Any:
        """From the item's trees, in order. How they are grouped must not change the result."""


@runtime_checkable
class Cluster(Protocol):
    """A backend whose workers can each take some items: see `gpuforest.distributed`."""

    def ranges(self, count: int, most: int) -> Iterator[tuple[int, int]]: ...

    def deal(self, work: Any, binned: Any, common: Any, items: Iterable[Any]) -> Iterator[Any]: ...


def summarize_forests(
    trainer: Trainer,
    design: Design,
    items: Iterator[Any],
    n_items: int,
    advance: Callable[[int], object] = int,
) -> Iterator[Any]:
    """Each item's summary, in order, as soon as it is known. `advance` counts trees."""
    forest_rows = len(trainer.order.rows) * max(design.n_trees, 8)
    most, cluster = min(max(_BATCH_ROWS // forest_rows, 1), _BATCH_FORESTS), trainer.backend
    if not isinstance(cluster, Cluster):
        for _ in range(0, n_items, most):
            yield from _of_batch(trainer, design, list(islice(items, most)), advance)
        return

    batches = (list(islice(items, stop - first)) for first, stop in cluster.ranges(n_items, most))
    for summaries in cluster.deal(_on_worker, trainer.binned, (trainer.layout, design), batches):
        advance(len(summaries) * design.n_trees)
        yield from summaries


def _on_worker(
    backend: Backend, binned: Any, common: tuple[Layout, Design], items: list[Any]
) -> list[Any]:
    layout, design = common
    return list(_of_batch(Trainer(backend, binned, layout), design, items, int))


def _of_batch(
    trainer: Trainer, design: Design, items: list[Any], advance: Callable[[int], object]
) -> Iterator[Any]:
    plan = design.plan(items)

    def pieces() -> Iterator[tuple[int, Forest]]:
        """Runs of trees that belong to one item, with its number."""
        n_grown = 0
        for parts in _gathered(trainer.parts(plan, design.n_columns)):
            forest = Forest.of(
                parts, trainer.n_features, design.n_columns, CRITERIA[plan.criterion]
            )
            advance(forest.n_trees)
            for first in range(-(n_grown % design.n_trees), forest.n_trees, design.n_trees):
                own = max(first, 0), min(first + design.n_trees, forest.n_trees)
                yield (n_grown + first) // design.n_trees, forest.select(*own)
            n_grown += forest.n_trees

    for number, own in groupby(pieces(), itemgetter(0)):
        yield design.summarize(items[number], map(itemgetter(1), own))


def _gathered(parts: Iterable[Trees]) -> Iterator[list[Trees]]:
    group, n_splits = [], 0
    for trees in parts:
        group.append(trees)
        n_splits += len(trees.splits)
        if n_splits >= _PART_SPLITS:
            yield group
            group, n_splits = [], 0
    if group:
        yield group
