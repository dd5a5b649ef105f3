"""Route rows through a forest, a block at a time, and combine its leaves' values."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpuforest.engine import backends
from gpuforest.engine.matrices import Source, n_rows, row_blocks, some_rows
from gpuforest.model.forest import Forest
from gpuforest_kernels.host import module_of, to_host, unless_out_of_memory
from gpuforest_kernels.tables import Backend, Matrix

_MAX_LEAF_VALUES = 1 << 22  # held at once, where each tree's is needed
_MIN_BLOCK_ROWS = 256  # on a GPU. If so few do not fit, the host takes over

BlockPredictor = Callable[[Backend, slice, Any], np.ndarray]  # from rows and their block


def apply(backend: Backend, forest: Forest, matrix: Source) -> np.ndarray:
    """int32 (rows, trees): the leaf that each row reaches, counted from its tree's root."""
    return _by_blocks(backend, matrix, lambda on, rows, block: on.apply(block, forest.trees))


def total(
    backend: Backend, forest: Forest, matrix: Source, skip: np.ndarray | None = None
) -> np.ndarray:
    """(rows, columns): the sum of the leaves' values. `skip` is as from `RowOrder.in_bag`."""
    bits = np.empty((n_rows(matrix), 0), np.uint8) if skip is None else skip

    def vote(on: Backend, rows: slice, block: Any) -> np.ndarray:
        return on.vote(block, forest.trees, forest.n_columns, bits[rows])

    return _by_blocks(backend, matrix, vote)


def mean(
    backend: Backend, forest: Forest, matrix: Source, skip: np.ndarray | None = None
) -> np.ndarray:
    """As `total`, divided by the trees that voted. NaN where none did."""
    totals = total(backend, forest, matrix, skip)
    if skip is None:
        totals /= forest.n_trees
        return totals
    n_skipped = module_of(skip).bitwise_count(skip).sum(axis=1, keepdims=True)
    with np.errstate(invalid="ignore"):
        totals /= forest.n_trees - to_host(n_skipped.astype(np.min_scalar_type(forest.n_trees)))
    return totals


def combined(
    backend: Backend,
    forest: Forest,
    matrix: Source,
    combine: Callable[[np.ndarray], np.ndarray],
    skip: np.ndarray | None = None,
) -> np.ndarray:
    """Apply `combine` to a regression forest's (rows, trees, outputs), NaN for a skipped tree."""

    def predict(on: Backend, rows: slice, block: Any) -> np.ndarray:
        values = forest.outputs_at(on.apply(block, forest.trees))
        if skip is not None:
            bits = np.unpackbits(
                to_host(skip[rows]), axis=1, count=forest.n_trees, bitorder="little"
            )
            values[bits == 1] = np.nan
        return combine(values)

    max_rows = max(_MAX_LEAF_VALUES // (forest.n_trees * forest.n_columns), 1)
    return _by_blocks(backend, matrix, predict, max_rows)


def _by_blocks(
    backend: Backend, matrix: Source, step: BlockPredictor, max_rows: int = 2**31
) -> np.ndarray:
    """Load as many rows at a time as leave the backend room to work."""
    max_entries = max(backend.free_bytes() // 64, 1 << 16) if backend.name != "cpu" else 2**62
    result = None
    for block in row_blocks(matrix, max_rows, max_entries):
        for rows, part in _within_memory(backend, step, *block):
            if len(part) == n_rows(matrix):
                return part
            if result is None:
                result = np.empty((n_rows(matrix), *part.shape[1:]), part.dtype)
            result[rows] = part
    assert result is not None
    return result


def _within_memory(
    backend: Backend, step: BlockPredictor, rows: slice, block: Matrix
) -> Iterator[tuple[slice, np.ndarray]]:
    """Where a GPU runs out of memory, go on in smaller blocks, and at last on the host."""
    size, done = n_rows(block), 0
    while backend.name in backends.ON_GPU:
        with unless_out_of_memory():
            while done < n_rows(block):
                part = some_rows(block, done, min(done + size, n_rows(block)))
                own = slice(rows.start + done, rows.start + done + n_rows(part))
                yield own, step(backend, own, backend.load(part))
                done += size
            return
        size //= 4
        if size < _MIN_BLOCK_ROWS:
            backend.release()
            backend = backends.host()
    rest = slice(rows.start + done, rows.stop)
    yield rest, step(backend, rest, backend.load(some_rows(block, done, n_rows(block))))
