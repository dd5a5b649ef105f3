"""The CPU backend, calling its kernels once for a run of trees and not once for each.

A tree on 27 cells grows in a few microseconds, and calling for it from Python takes five times as
long. The kernels, and so the trees, are the backend's own.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuforest_kernels.cpu import CpuBackend, strategy
from gpuforest_kernels.cpu.clock import new_clock
from gpuforest_kernels.cpu.drafts import Draft, order_by_level, pack
from gpuforest_kernels.cpu.grower import Grower
from gpuforest_kernels.cpu.growing import draft_tree
from gpuforest_kernels.cpu.jit import inlined, kernel, read_only
from gpuforest_kernels.cpu.sampling import draw_rows
from gpuforest_kernels.cpu.splits import Settings
from gpuforest_kernels.cpu.team import new_team
from gpuforest_kernels.cpu.workspace import Shape, Workspace, settings_of
from gpuforest_kernels.tables import Array, Batch, Binned, Grown, Sampling, Task, Trees, n_rows_of

_RUN_ROWS = 1 << 14  # drawn by the trees of one call


class SmallTreeBackend(CpuBackend):
    """For unweighted classification trees that differ only in their seeds and their rows."""

    def grow(self, binned: Binned, task: Task, batch: Batch) -> Iterator[Grown]:
        task, n_rows = read_only(task), n_rows_of(task)
        grower, n_drawn = (
            Grower(binned, n_rows, self.threads),
            np.diff(task.sampling.draw_start).max(),
        )
        how = strategy.choose(grower.sizes, task, batch, 0, 1, self.free_bytes())
        shape = Shape(
            n_rows=n_rows,
            n_drawn=n_drawn,
            is_regression=False,
            n_columns=len(task.columns),
            category_words=0,
            return_leaves=False,
            must_count=False,
            strategy=how._replace(by_row_rows=0),
        )

        def grow(run: Batch) -> Grown:
            with grower._workspaces(shape) as (space,):
                return Grown(_trees_of(run, task, space), np.empty((len(run.seed), 0), np.int32))

        step = max(_RUN_ROWS // n_drawn, 1)
        runs = (batch.rows(first, first + step) for first in range(0, len(batch.seed), step))
        return self.threads.map(grow, runs) if self.n_threads > 1 else map(grow, runs)


def _trees_of(run: Batch, task: Task, space: Workspace) -> Trees:
    n_trees = len(run.seed)
    most = n_trees * space.shape.n_drawn  # splits, leaves or values
    room = Trees(
        split_start=np.zeros(n_trees + 1, np.int64),
        splits=np.empty((most, 3), np.int32),
        left_categories=np.empty((most, 0), np.uint64),
        leaf_value=np.empty(most, np.int32),
        value_start=np.zeros(n_trees + 1, np.int64),
        value_column=np.empty(most, np.int16),
        value=np.empty(most),
        n_samples=np.empty(most, np.int32),
        weight=np.empty(0),
        impurity=np.empty(0),
    )
    (team,) = new_team(1, np.zeros(1, np.int64))
    _grow_run(
        task.sampling,
        np.column_stack([run.seed, run.population]),
        (space.counts, space.search.candidates.known),
        (space.columns, space.by_row, space.slots, space.statistics(task, run, 0)),
        settings_of(task, run, 0)[1:],
        (team, space.stacks, space.search, new_clock(False)),
        space.draft,
        room,
    )
    return _part(room, 0, n_trees)


@kernel
def _grow_run(
    sampling: Sampling,
    trees: Array,
    of_tree: tuple[Array, Array],
    data: tuple[Any, ...],
    settings: tuple[Any, ...],
    scratch: tuple[Any, ...],
    draft: Draft,
    room: Trees,
) -> None:
    """What `Workspace.grow` and `drafts.packed` do, for each seed and population in `trees`."""
    counts, known_features = of_tree
    for tree in range(len(trees)):
        seed, population = trees[tree, 0], trees[tree, 1]
        draw_rows(sampling, population, seed, counts)
        for place in range(len(known_features)):
            known_features[np.uint64(place)] = -1
        own = Settings(*((seed,) + settings))  # noqa: RUF005  # Numba cannot unpack in a tuple
        draft_tree(*(data + (own,) + scratch + (draft,)))  # noqa: RUF005
        n_nodes, n_values = order_by_level(draft, False)
        room.split_start[tree + 1] = room.split_start[tree] + n_nodes // 2
        room.value_start[tree + 1] = room.value_start[tree] + n_values
        pack(draft, _part(room, tree, tree + 1))


@inlined
def _part(room: Trees, first: int, stop: int) -> Trees:
    """The splits, leaves and values of some trees, as views. The tables of starts stay whole."""
    begin, end = room.split_start[first], room.split_start[stop]
    first_value, stop_value = room.value_start[first], room.value_start[stop]
    return Trees(
        room.split_start,
        room.splits[begin:end],
        room.left_categories[begin:end],
        room.leaf_value[begin + first : end + stop],
        room.value_start,
        room.value_column[first_value:stop_value],
        room.value[first_value:stop_value],
        room.n_samples[begin + first : end + stop],
        room.weight,
        room.impurity,
    )
