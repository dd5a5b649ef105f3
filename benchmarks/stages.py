"""Time each stage of the cpu backend's grower alone, on nodes of several sizes."""

import argparse
from collections.abc import Callable
from functools import partial
from timeit import Timer
from typing import Any

import numpy as np
import pandas as pd
from numba import njit

from benchmarks.atlas import atlas
from gpuforest.engine.matrices import as_matrix
from gpuforest.engine.plan import Plan
from gpuforest.engine.sampling import Bags, RowOrder, tree_seeds
from gpuforest.engine.tasks import tables_of
from gpuforest.engine.training import training_on
from gpuforest_kernels.cpu import CpuBackend, bitmaps, gathering, layouts, search
from gpuforest_kernels.cpu.jit import LOW_HALF, inlined, read_only
from gpuforest_kernels.cpu.partition import partition
from gpuforest_kernels.cpu.splits import Node, Split, no_split
from gpuforest_kernels.cpu.strategy import Strategy
from gpuforest_kernels.cpu.workspace import Shape, Workspace
from gpuforest_kernels.tables import Array

_stage = njit(_nrt=False, error_model="numpy")


class Stages:
    """One node of a tree that draws each row once. Each stage runs `repeats` times in one call."""

    def __init__(self, X: Any, y: np.ndarray, max_features: int) -> None:
        is_regression, self.n_rows = y.dtype.kind == "f", len(y)
        plan = Plan(
            bags=Bags(tree_seeds(0, 0, 1), np.array([len(y)]), replace=False),
            criterion="squared_error" if is_regression else "gini",
            max_features=max_features,
            targets=y[None] if is_regression else None,
            labels=None if is_regression else y[None],
        )
        backend, order = CpuBackend(1), RowOrder(np.ones(len(y), bool))
        with training_on(backend, as_matrix(X), order, 255) as trainer:
            self.columns = layouts.columns_of(trainer.binned)
            task, batch = tables_of(plan, trainer.layout, trainer.processor, return_leaves=False)
        self.by_row = layouts.by_row(self.columns.binned, len(y), backend.threads.each)
        how = Strategy(n_threads=0, n_shared=0, threads_per_tree=1, by_row_rows=len(y))
        shape = Shape(len(y), len(y), is_regression, len(task.columns), 0, False, False, how)
        space = Workspace(shape, self.columns, self.by_row, None, layouts.NO_ENTRIES)
        growth = space.begin(read_only(task), batch, slice(0, 1), np.zeros(1, np.int64), None)
        growth.statistics.counts[:], growth.params.features[:] = 1, -1
        self._tree = growth.statistics, growth.params, space.search

    def measure(self, rows: Array, repeats: int = 1) -> tuple[int, bool, float]:
        """The node's samples, whether they differ, and for regression its impurity."""
        return _measure(*self._tree, rows.astype("u4"), repeats)

    def gather(self, rows: Array, by_row: bool, repeats: int = 1, found: Any = None) -> int:
        """The number of stored values in the candidates. Their bins go to found[row, feature]."""
        found = np.empty((0, 0), int) if found is None else found
        matrix = self.columns, self.by_row if by_row else layouts.NO_ROWS
        return _gather(*matrix, *self._tree, rows.astype("u4"), repeats, found)

    def score(self, rows: Array, repeats: int = 1) -> Split:
        return _score(self.columns, self.by_row, *self._tree, rows.astype("u4"), repeats)

    def partition(self, rows: Array, split: Split, repeats: int = 1) -> tuple[Any, Array]:
        """The split's feature and threshold, and the rows with the left child's first."""
        rows = rows.astype("u4")
        matrix, own = (self.columns, layouts.NO_ROWS), rows.copy()
        return _partition(*matrix, *self._tree, rows, repeats, split, own, np.empty(0, "u8")), own


@inlined
def _node(statistics: Any, params: Any, rows: Array) -> Node:
    statistics.start(rows, params)
    weight, limits, mixed, impurity, summary = statistics.measure(rows, 0, 0, params, 0.0)
    return Node(0, params.seed, 0, rows, weight, limits, impurity, mixed, summary)


@_stage
def _measure(statistics: Any, params: Any, space: Any, rows: Array, repeats: int) -> Any:
    for _ in range(repeats):
        node = _node(statistics, params, rows)
        statistics.forget(node)
    return node.limits.n_samples, node.may_split, node.impurity


@inlined
def _list(params: Any, key: int, space: Any) -> int:
    return gathering.list_candidates(params, key, 0, params.max_features, 1, space.candidates)


@_stage
def _gather(
    columns: Any,
    by_row: Any,
    statistics: Any,
    params: Any,
    space: Any,
    rows: Array,
    repeats: int,
    found: Array,
) -> int:
    """Each repeat has other candidates, so that it finds the cache as a node would."""
    _, feature, start, items = candidates = space.candidates
    for repeat in range(repeats):
        n_listed, first, n_items = _list(params, params.seed + repeat, space), 0, 0
        plan = gathering.prepare(columns, by_row, rows, n_listed, candidates, space.gathering)
        while first < n_listed:
            stop = gathering.gather(columns, by_row, rows, plan, first, candidates, space.gathering)
            n_items += start[stop] - start[first]
            for i in range(first, stop * (len(found) > 0)):
                for item in items[start[i] : start[i + 1]]:
                    found[item & LOW_HALF, feature[i]] = bitmaps.bin_of_item(item)
            first = stop
        bitmaps.forget(space.gathering.query, plan.n_vectors)
    return n_items


@_stage
def _score(
    columns: Any, by_row: Any, statistics: Any, params: Any, space: Any, rows: Array, repeats: int
) -> Split:
    node = _node(statistics, params, rows)
    n_listed, first, best = _list(params, node.key, space), 0, no_split()
    plan = gathering.prepare(columns, by_row, rows, n_listed, space.candidates, space.gathering)
    while first < n_listed:
        stop = gathering.gather(
            columns, by_row, rows, plan, first, space.candidates, space.gathering
        )
        for _ in range(repeats):
            found = search.score(columns, statistics, params, node, first, stop, space, best)
        first, best = stop, found
    bitmaps.forget(space.gathering.query, plan.n_vectors)
    statistics.forget(node)
    return best


@_stage
def _partition(
    columns: Any,
    by_row: Any,
    statistics: Any,
    params: Any,
    space: Any,
    rows: Array,
    repeats: int,
    split: Split,
    own: Array,
    left_categories: Array,
) -> Any:
    node, items = _node(statistics, params, own), space.candidates.items
    for _ in range(repeats):
        for i in range(len(rows)):
            own[i] = rows[i]
        parted = partition(
            columns, by_row, statistics, params, node, split, items, None, left_categories
        )
    statistics.forget(node)
    return parted


def _microseconds(stage: Callable[[int], Any], n_rows: int) -> float:
    repeats = max(100_000 // n_rows, 3)
    return min(Timer(partial(stage, repeats)).repeat(4, 1)) / repeats * 1e6


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.stages", description=__doc__)
    parser.add_argument("--cells", type=int, default=50_000)
    parser.add_argument("--regression", action="store_true")
    options = parser.parse_args(arguments)
    X, y = atlas(options.cells, 2_000, 30)
    by_type = np.argsort(y, kind="stable")
    stages, table = Stages(X[by_type], y[by_type] * (1.0 if options.regression else 1), 44), {}
    for size in (size for size in (8, 64, 512, 4096, 32_768) if size <= options.cells):
        rows = np.sort(np.random.default_rng(0).choice(options.cells, size, replace=False))
        timed: dict[str, Callable[[int], Any]] = {
            "measure": partial(stages.measure, rows),
            "gather by feature": partial(stages.gather, rows, False),
            "gather by row": partial(stages.gather, rows, True),
            "score": partial(stages.score, rows),
            "partition": partial(stages.partition, rows, stages.score(rows)),
        }
        table[f"{size:,} rows"] = {name: _microseconds(run, size) for name, run in timed.items()}
    print("Microseconds for a node of random rows, with 44 candidates")
    print(pd.DataFrame(table).to_string(float_format="{:.2f}".format))


if __name__ == "__main__":
    main()
