"""The memory that one thread needs to grow trees, allocated once and sized for the worst case.

Pages that are never touched cost nothing.
"""

from time import perf_counter
from typing import NamedTuple

import numpy as np

from gpuforest_kernels import timing
from gpuforest_kernels.cpu import (
    classes,
    column_wise,
    drafts,
    gathering,
    rebinning,
    short_lists,
    targets,
)
from gpuforest_kernels.cpu.clock import new_clock, shares
from gpuforest_kernels.cpu.criteria import Entropy, Gini
from gpuforest_kernels.cpu.growing import SIBLINGS, Run, Stacks, draft_run
from gpuforest_kernels.cpu.layouts import ByRow, Columns, RowWise
from gpuforest_kernels.cpu.search import Search
from gpuforest_kernels.cpu.splits import Settings
from gpuforest_kernels.cpu.strategy import Strategy
from gpuforest_kernels.cpu.subtraction import allocate as allocate_slots
from gpuforest_kernels.cpu.team import Team
from gpuforest_kernels.tables import GINI, SQUARED_ERROR, Array, Batch, Task, is_weighted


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
        self.slots = row_wise and allocate_slots(
            row_wise, how.slot_rows, how.n_slots, shape.must_count
        )
        self.counts = np.empty(n_rows, "i4")
        kind = targets if shape.is_regression else classes
        self.scratch = kind.scratch(n_rows, shape.n_columns)
        aside = np.empty(n_drawn * (how.team_size > 1), SIBLINGS)
        self.stacks = Stacks(np.empty(n_drawn + 1, "u4"), np.empty(64, SIBLINGS), aside)
        candidates, scratch = gathering.allocate(n_rows, len(columns.top), by_row)
        categories = rebinning.allocate() if shape.category_words else None
        queues = np.empty((2, len(candidates.number)), "i8")
        by_column = None
        if shape.is_regression:
            by_column = column_wise.allocate(entries, how.column_wise_rows or n_rows + 1, n_rows)
        lists = short_lists.allocate()
        self.search = Search(candidates, scratch, lists, categories, by_column, queues)
        n_outputs = shape.n_columns if shape.is_regression else 1
        n_leaves = n_rows * shape.return_leaves
        self.drafts = drafts.allocate(
            how.run_length, n_drawn, n_outputs, shape.category_words, n_leaves
        )

    def grow(
        self,
        task: Task,
        batch: Batch,
        trees: slice,
        team: Team,
        into: drafts.Draft,
        timer: timing.Timer | None,
    ) -> None:
        """Do this member's part of a run."""
        # Copies, so that the kernel meets one type of array however the batch was made.
        run = Run(task.sampling, batch.seed[trees].copy(), batch.population[trees].copy())
        first = trees.start
        statistics, settings = self.statistics(task, batch, first), settings_of(task, batch, first)
        clock, start = new_clock(timer is not None), perf_counter()
        layouts, spaces = (self.columns, self.by_row, self.slots), (self.stacks, self.search)
        draft_run(*layouts, statistics, settings, team, *spaces, clock, run, into)
        if timer is not None:
            timer.share_out("grow", perf_counter() - start, shares(clock))

    def statistics(self, task: Task, batch: Batch, tree: int) -> classes.Classes | targets.Targets:
        weights = task.weights[batch.weighting[tree]] if is_weighted(task) else task.weights.ravel()
        common, target = (weights, task.columns, self.counts, *self.scratch), batch.target[tree]
        if task.criterion == SQUARED_ERROR:
            return targets.Targets(task.targets[target : target + task.n_outputs], *common)
        criterion = Gini() if task.criterion == GINI else Entropy()
        return classes.Classes(criterion, task.labels[target], *common)


def settings_of(task: Task, batch: Batch, tree: int) -> Settings:
    return Settings(
        primes=task.primes,
        random_thresholds=bool(task.random_thresholds),
        min_split=task.min_split,
        min_fraction=task.min_fraction,
        min_decrease=task.min_decrease,
        **{name: getattr(batch, name).item(tree) for name in _OF_BATCH},
    )


_OF_BATCH = [name for name in Settings._fields if name in Batch._fields]
