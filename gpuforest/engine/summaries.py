"""Grow many forests on one matrix, here or on a cluster, and keep only a summary of each.

The trees of many forests share a batch, and no more of them is held than a summary is looking at.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import groupby, islice
from operator import itemgetter
from typing import Any, NamedTuple, Protocol, runtime_checkable

from gpuforest.engine.plan import CRITERIA, Plan
from gpuforest.engine.tasks import BinnedLayout
from gpuforest.engine.training import Trainer
from gpuforest.model.forest import Forest
from gpuforest_kernels.tables import Backend, Trees

_MAX_ROWS_PER_BATCH = 1 << 26  # summed over its trees, unless one forest has more
_MAX_FORESTS_PER_BATCH = 64
_MIN_SPLITS_PER_PART = 1 << 15  # enough to make NumPy's calls worth their cost

Advance = Callable[[int], object]  # is told how many more trees have been grown


class ForestDesign(Protocol):
    """One forest for each *item*, such as a target gene. On a cluster it is pickled."""

    @property
    def n_trees(self) -> int:
        """The number of trees in each forest."""

    @property
    def n_columns(self) -> int:
        """The number of columns in each forest's prediction."""

    def plan(self, items: list[Any]) -> Plan:
        """The trees of these items' forests, forest by forest."""

    def summarize(self, item: Any, parts: Iterator[Forest]) -> Any:
        """Summarize an item's trees, to the same result however they are grouped into `parts`."""


class BatchedWork(Protocol):
    """What to do with a batch of items, where one plan is not enough. It is pickled too."""

    @property
    def n_trees(self) -> int:
        """The number of trees that each item grows."""

    def batch_size(self, trainer: Trainer) -> int:
        """The most items to `run` together."""

    def run(self, trainer: Trainer, items: list[Any], advance: Advance) -> Iterable[Any]:
        """A result for each item, which must not depend on the other items."""


@runtime_checkable
class Cluster(Protocol):
    """A backend whose workers can each take some items: see `gpuforest.distributed`."""

    def ranges(self, count: int, max_size: int) -> Iterator[tuple[int, int]]: ...

    def dispatch(
        self, work: Any, binned: Any, common: Any, items: Iterable[Any]
    ) -> Iterator[Any]: ...


def run_in_batches(
    trainer: Trainer, work: BatchedWork, items: Iterator[Any], n_items: int, advance: Advance = int
) -> Iterator[Any]:
    """Each item's result, in order, as soon as it is known. `advance` counts trees."""
    size, cluster = work.batch_size(trainer), trainer.backend
    if not isinstance(cluster, Cluster):
        for _ in range(0, n_items, size):
            yield from work.run(trainer, list(islice(items, size)), advance)
        return

    batches = (list(islice(items, stop - first)) for first, stop in cluster.ranges(n_items, size))
    for results in cluster.dispatch(_on_worker, trainer.binned, (trainer.layout, work), batches):
        advance(len(results) * work.n_trees)
        yield from results


def _on_worker(
    backend: Backend, binned: Any, common: tuple[BinnedLayout, BatchedWork], items: list[Any]
) -> list[Any]:
    layout, work = common
    return list(work.run(Trainer(backend, binned, layout), items, int))


class DesignWork(NamedTuple):
    """The `BatchedWork` of a `ForestDesign`."""

    design: ForestDesign

    @property
    def n_trees(self) -> int:
        return self.design.n_trees

    def batch_size(self, trainer: Trainer) -> int:
        return forests_per_batch(trainer, self.n_trees)

    def run(self, trainer: Trainer, items: list[Any], advance: Advance) -> Iterator[Any]:
        plan = self.design.plan(items)
        with closing(trainer.parts(plan, self.design.n_columns)) as parts:  # stops its threads
            yield from summaries_of(self.design, items, plan, parts, trainer.n_features, advance)


def forests_per_batch(trainer: Trainer, n_trees: int) -> int:
    forest_rows = len(trainer.order.rows) * max(n_trees, 8)
    return min(max(_MAX_ROWS_PER_BATCH // forest_rows, 1), _MAX_FORESTS_PER_BATCH)


def summaries_of(
    design: ForestDesign,
    items: list[Any],
    plan: Plan,
    parts: Iterable[Trees],
    n_features: int,
    advance: Advance,
) -> Iterator[Any]:
    """Hand each item its own trees, from the `parts` in which the items' plan is being grown."""

    def pieces() -> Iterator[tuple[int, Forest]]:
        """Runs of trees that belong to one item, with its number."""
        n_grown = 0
        for group in _grouped(parts):
            forest = Forest.of(group, n_features, design.n_columns, CRITERIA[plan.criterion])
            advance(forest.n_trees)
            for first in range(-(n_grown % design.n_trees), forest.n_trees, design.n_trees):
                own = max(first, 0), min(first + design.n_trees, forest.n_trees)
                yield (n_grown + first) // design.n_trees, forest.select(*own)
            n_grown += forest.n_trees

    for number, own in groupby(pieces(), itemgetter(0)):
        yield design.summarize(items[number], map(itemgetter(1), own))


def _grouped(parts: Iterable[Trees]) -> Iterator[list[Trees]]:
    group, n_splits = [], 0
    for trees in parts:
        group.append(trees)
        n_splits += len(trees.splits)
        if n_splits >= _MIN_SPLITS_PER_PART:
            yield group
            group, n_splits = [], 0
    if group:
        yield group
