"""The memory that one thread needs to grow trees, allocated once and sized for the worst case.

Pages that are never touched cost nothing.
"""

from collections.abc import Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels import timing
from gpuforest_kernels.cpu import (
    classes,
    column_wise,
    depth_first,
    gathering,
    packing,
    rebinning,
    short_lists,
    subtraction,
    targets,
)
from gpuforest_kernels.cpu.clock import new_clock, shares
from gpuforest_kernels.cpu.criteria import Entropy, Gini
from gpuforest_kernels.cpu.depth_first import PAIR, SPLIT, Chunk, Stack
from gpuforest_kernels.cpu.layouts import ByRow, Columns, RowWise
from gpuforest_kernels.cpu.search import Search
from gpuforest_kernels.cpu.splits import Parameters, Part
from gpuforest_kernels.cpu.strategy import Strategy
from gpuforest_kernels.tables import GINI, Array, Batch, Task, is_weighted

_OF_BATCH = [name for name in Parameters._fields if name in Batch._fields]


class Shape(NamedTuple):
    """All that the sizes of a workspace depend on, beside the layouts."""

    n_rows: int
    n_drawn: int
    is_regression: bool
    n_columns: int  # classes or outputs
    category_words: int
    return_leaves: bool
    must_count: bool
    strategy: Strategy


class Growth(NamedTuple):
    """A chunk of trees while they grow. Its arrays are those of the workspace that began it."""

    chunk: Chunk
    params: Parameters
    statistics: classes.Classes | targets.Targets
    timer: timing.Timer | None


class Workspace:
    def __init__(
        self,
        shape: Shape,
        columns: Columns,
        by_row: ByRow,
        row_wise: RowWise | None,
        entries: Array,
    ) -> None:
        self.shape, self.columns, self.by_row = shape, columns, by_row
        n_rows, n_drawn, how = shape.n_rows, shape.n_drawn, shape.strategy
        kind = targets if shape.is_regression else classes

        # What belongs to a tree, and is used by every thread that works on it.
        self.rows, self.features = np.empty(n_drawn + 1, "u4"), np.empty(len(columns.top), "i4")
        self.of_tree = {"counts": np.empty(n_rows, "i4"), **kind.of_tree(n_rows, shape.n_columns)}
        n_outputs = shape.n_columns if shape.is_regression else 1
        self.trees = packing.allocate(
            how.chunk_size, n_drawn, n_outputs, shape.category_words, n_rows * shape.return_leaves
        )

        # Scratch space.
        self.scratch = kind.scratch(shape.n_columns)
        self.stack = Stack(np.empty(64, PAIR), np.empty(2, SPLIT))
        self.slots = row_wise and subtraction.allocate(
            row_wise, how.slot_rows, how.n_slots, shape.must_count
        )
        candidates, scratch = gathering.allocate(n_rows, len(columns.top), by_row)
        categories = rebinning.allocate() if shape.category_words else None
        queues = np.empty((2, len(candidates.number)), "i8")
        by_column = None
        if shape.is_regression:
            by_column = column_wise.allocate(entries, how.column_wise_rows or n_rows + 1, n_rows)
        lists = short_lists.allocate()
        self.search = Search(candidates, scratch, lists, categories, by_column, queues)

    def begin(
        self, task: Task, batch: Batch, trees: slice, interrupt: Array, timer: timing.Timer | None
    ) -> Growth:
        """Set out the tables of some of a batch's trees."""
        self.trees.leaves.fill(-1)
        # Copies, so that the kernel meets one type of array however the batch was made.
        seed, population = batch.seed[trees].copy(), batch.population[trees].copy()
        params = Parameters(
            primes=task.primes,
            features=self.features,
            interrupt=interrupt,
            random_thresholds=bool(task.random_thresholds),
            min_split=task.min_split,
            min_fraction=task.min_fraction,
            min_decrease=task.min_decrease,
            **{name: getattr(batch, name).item(trees.start) for name in _OF_BATCH},
        )
        chunk = Chunk(task.sampling, seed, population, self.rows, self.trees)
        return Growth(chunk, params, self._statistics(task, batch, trees.start), timer)

    def grow(
        self, growth: Growth, part: Part, pair: Any = None, histograms: Sequence[Array] = ()
    ) -> Array:
        """Do a part of the work, and return the pairs that it leaves.

        Unless it starts from the root, it starts from `pair`, with `histograms` as its first slots.
        """
        slots, statistics = self.slots, growth.statistics._replace(**self.scratch)
        if not part.from_root:
            self.stack.pairs[0] = pair
        if slots and histograms:
            later = histograms[1][None] if len(histograms) > 1 else slots.later
            slots = slots._replace(first=histograms[0], later=later)
        clock, start = new_clock(growth.timer is not None), perf_counter()
        n_left = depth_first.grow(
            self.columns, self.by_row, slots, statistics, growth.params, growth.chunk, part,
            self.stack, self.search, clock,
        )  # fmt: skip
        if growth.timer is not None:
            growth.timer.share_out("grow", perf_counter() - start, shares(clock))
        if growth.params.interrupt[0]:
            raise InterruptedError("The tree was given up.")
        return self.stack.pairs[:n_left].copy()

    def _statistics(self, task: Task, batch: Batch, tree: int) -> classes.Classes | targets.Targets:
        weights = task.weights[batch.weighting[tree]] if is_weighted(task) else task.weights.ravel()
        common = {"weights": weights, "columns": task.columns, **self.of_tree, **self.scratch}
        target = batch.target[tree]
        if self.shape.is_regression:
            return targets.Targets(task.targets[target : target + task.n_outputs], **common)
        criterion = Gini() if task.criterion == GINI else Entropy()
        return classes.Classes(criterion, task.labels[target], **common)
