"""Grow many forests on one matrix, here or on a cluster, and keep only a summary of each.

The trees of many forests share a batch, and no more of them is held than a summary is looking at.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice
from operator import itemgetter
from typing import Any, NamedTuple, Protocol, runtime_checkable

from gpuforest.engine.plan import CRITERIA, Plan
from gpuforest.engine.tasks import Layout
from gpuforest.engine.training import Trainer
from gpuforest.model.forest import Forest
from gpuforest_kernels.tables import Backend, Trees

_BATCH_ROWS = 1 << 26  # summed over the trees of a batch, unless one forest has more
_BATCH_FORESTS = 64
_PART_SPLITS = 1 << 15  # summarized at a time: enough to make NumPy's calls worth their cost

Advance = Callable[[int], object]  # is told how many more trees have been grown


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


class Work(Protocol):
    """For items that need more than one plan or its trees. It is pickled too."""

    @property
    def n_trees(self) -> int:
        """For each item."""

    def batch_size(self, trainer: Trainer) -> int:
        """The most items to `run` together."""

    def run(self, trainer: Trainer, items: list[Any], advance: Advance) -> Iterable[Any]:
        """A result for each item, which must not depend on the other items."""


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
    advance: Advance = int,
) -> Iterator[Any]:
    """Each item's summary, in order, as soon as it is known. `advance` counts trees."""
    return in_batches(trainer, Forests(design), items, n_items, advance)


def in_batches(
    trainer: Trainer, work: Work, items: Iterator[Any], n_items: int, advance: Advance = int
) -> Iterator[Any]:
    """Each item's result, in order, as soon as it is known. `advance` counts trees."""
    most, cluster = work.batch_size(trainer), trainer.backend
    if not isinstance(cluster, Cluster):
        for _ in range(0, n_items, most):
            yield from work.run(trainer, list(islice(items, most)), advance)
        return

    batches = (list(islice(items, stop - first)) for first, stop in cluster.ranges(n_items, most))
    for results in cluster.deal(_on_worker, trainer.binned, (trainer.layout, work), batches):
        advance(len(results) * work.n_trees)
        yield from results


def _on_worker(
    backend: Backend, binned: Any, common: tuple[Layout, Work], items: list[Any]
) -> list[Any]:
    layout, work = common
    return list(work.run(Trainer(backend, binned, layout), items, int))


class Forests(NamedTuple):
    """The `Work` of a `Design`."""

    design: Design

    @property
    def n_trees(self) -> int:
        return self.design.n_trees

    def batch_size(self, trainer: Trainer) -> int:
        return forests_in_a_batch(trainer, self.n_trees)

    def run(self, trainer: Trainer, items: list[Any], advance: Advance) -> Iterator[Any]:
        plan = self.design.plan(items)
        parts = trainer.parts(plan, self.design.n_columns)
        return summaries_of(self.design, items, plan, parts, trainer.n_features, advance)


def forests_in_a_batch(trainer: Trainer, n_trees: int) -> int:
    forest_rows = len(trainer.order.rows) * max(n_trees, 8)
    return min(max(_BATCH_ROWS // forest_rows, 1), _BATCH_FORESTS)


def summaries_of(
    design: Design,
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
        for group in _gathered(parts):
            forest = Forest.of(group, n_features, design.n_columns, CRITERIA[plan.criterion])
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
