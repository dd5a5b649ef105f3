"""Host code that backends share. `xp` is NumPy or CuPy."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache, wraps
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import psutil

from gpuforest_kernels.tables import Array, Batch, Bins, Boosted, Grown, Matrix

_BITMAP_BUDGET = 8  # bytes of bitmaps for each value of the matrix, which is what CSR takes
_ALLOCATION_FAILED = 2  # cudaErrorMemoryAllocation
# By controller, in versions 2 and 1: the limit, the usage, and the prefix of statistics.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def starts(xp: Any, sizes: Array) -> Array:
    """Running totals from 0 to the whole, as int64."""
    totals = xp.zeros(len(sizes) + 1, xp.int64)
    xp.cumsum(sizes, dtype=xp.int64, out=totals[1:])
    return totals


def binned_bytes(matrix: Matrix) -> int:
    """At most what the `Binned` form takes, bins aside."""
    every_bitmap = _bitmap_bytes(len(matrix.indptr) - 1) * matrix.n_features
    n_values = len(matrix.data)
    return min(every_bitmap, (_BITMAP_BUDGET + 4) * n_values) + n_values + 16 * matrix.n_features


def _bitmap_bytes(n_rows: int) -> int:
    return 12 * -(-n_rows // 64)


def locate_features(n_non_zero: Array, n_rows: int, min_values: int = 1) -> tuple[Array, int, int]:
    """`Binned.location`, and the lengths of `Binned.bitmap` and `Binned.rows`. On the host.

    Bitmaps are the faster form, so the commonest features get one, as far as the budget goes. In
    an ordinary expression matrix that is every feature that has `min_values` values.
    """
    affordable = _BITMAP_BUDGET * int(n_non_zero.sum()) // _bitmap_bytes(n_rows)
    has_bitmap = n_non_zero >= min_values
    if np.count_nonzero(has_bitmap) > affordable:
        has_bitmap[np.argsort(-n_non_zero, kind="stable")[affordable:]] = False
    bitmaps_before, rows_before = starts(np, has_bitmap), starts(np, n_non_zero * ~has_bitmap)
    location = np.where(has_bitmap, bitmaps_before[:-1], ~rows_before[:-1])
    return location, int(bitmaps_before[-1]), int(rows_before[-1])


def empty_bins(xp: Any, n_non_zero: Array, max_bins: Array, categorical: Array) -> Bins:
    """Room for as many bins as each feature could need, all of them at infinity."""
    start = starts(xp, xp.minimum(n_non_zero + 1, max_bins))
    low = xp.full(int(start[-1]), xp.inf, xp.float32)
    return Bins(start, low, low.copy(), xp.zeros(len(max_bins), xp.uint8), categorical)


def empty_boosted(xp: Any, n_rounds: int, n_splits: int, n_targets: int) -> Boosted:
    """Trees with no splits and no rows."""
    sums = xp.zeros((2, n_rounds, 2 * (n_splits + 1), n_targets), xp.int64)
    return Boosted(xp.full((n_rounds, n_splits, n_targets), -1, xp.int64), sums[0], sums[1])


def trees_that_fit(tree_bytes: int, free_bytes: int) -> int:
    if tree_bytes > free_bytes:
        raise _no_room(tree_bytes, free_bytes)
    return free_bytes // tree_bytes


def _no_room(tree_bytes: int, free_bytes: int) -> MemoryError:
    return MemoryError(
        f"Growing one tree needs about {tree_bytes:,} bytes, and {free_bytes:,} are free."
    )


def is_out_of_memory(error: BaseException) -> bool:
    """CuPy's pools raise `MemoryError`. Without a pool, it passes on CUDA's status."""
    return isinstance(error, MemoryError) or getattr(error, "status", 0) == _ALLOCATION_FAILED


@contextmanager
def unless_out_of_memory() -> Iterator[None]:
    """Leave the block, with no error, if memory runs out in it."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise


def in_batches(
    batch: Batch, grow: Callable[[Batch], Grown], tree_bytes: int, free_bytes: int, max_size: int
) -> Iterator[Grown]:
    """Grow as many trees at once as are sure to fit, and half as many from then on if they did not.

    `tree_bytes` is an upper bound, so one tree is tried even if that much is not free.
    """
    n_trees, done = len(batch.seed), 0
    size = max(min(free_bytes // tree_bytes, max_size, n_trees), 1)
    while done < n_trees:
        grown = []  # a list, so that this frame need not hold a batch while the next one grows
        with unless_out_of_memory():
            grown.append(grow(batch.rows(done, done + size)))
        if grown:
            done += size
            yield grown.pop()
        elif size == 1:
            raise _no_room(tree_bytes, free_bytes)
        else:
            size //= 2


def mapped(function: Callable[[Array], Array], table: Any) -> Any:
    """Apply a function to each array in a nest of tuples, which may be named ones."""
    if isinstance(table, tuple):
        return getattr(table, "_make", tuple)(mapped(function, field) for field in table)
    return function(table) if getattr(table, "ndim", 0) else table


def is_on_device(array: Array) -> bool:
    """Whether an array is CuPy's."""
    return not isinstance(array, np.ndarray)


def module_of(array: Array) -> Any:
    """NumPy or CuPy, whichever the array belongs to."""
    return sys.modules["cupy"] if is_on_device(array) else np


def n_bytes_of(table: Any) -> int:
    """The bytes of all the arrays in a nest of tuples."""
    return sum(map(n_bytes_of, table)) if isinstance(table, tuple) else getattr(table, "nbytes", 0)


def to_host(table: Any) -> Any:
    """An array, or a tuple of arrays, with NumPy's in the place of CuPy's."""
    return mapped(lambda array: array.get() if is_on_device(array) else array, table)


def cached_for(seconds: float) -> Callable[[Callable[[], int]], Callable[[], int]]:
    """Cache a question to the operating system, which takes longer to ask than a small job."""

    def decorate(ask: Callable[[], int]) -> Callable[[], int]:
        answer = lru_cache(1)(lambda period: ask())
        return wraps(ask)(lambda: answer(monotonic() // seconds))

    return decorate


@cached_for(0.01)
def free_host_bytes() -> int:
    """What the machine has free, or what is left to the job under Slurm or in a container."""
    free = psutil.virtual_memory().available
    for folder, (limit, usage, prefix) in _limiting_cgroups():
        with suppress(OSError, ValueError):  # the limit may have been lifted since
            stats = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            cached = sum(int(stats.get(f"{prefix}{age}_file", 0)) for age in ("active", "inactive"))
            left = int((folder / limit).read_text()) - int((folder / usage).read_text())
            free = min(free, max(left + cached, 0))  # Linux drops cached files before it kills
    return free


@cache
def _limiting_cgroups(root: Path = Path("/")) -> list[tuple[Path, tuple[str, str, str]]]:
    """Linux's control groups that hold this process to less memory than the machine has.

    Slurm limits a group above the process's own. A container sees its own at the top.
    """
    found, total = [], psutil.virtual_memory().total
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, own = line.split(":", 2)
            for group in (Path(own), *Path(own).parents) if controller in _CGROUP_FILES else ():
                folder = root / "sys/fs/cgroup" / controller / group.relative_to(group.anchor)
                with suppress(OSError, ValueError):  # no limit is "max"
                    if int((folder / _CGROUP_FILES[controller][0]).read_text()) < total:
                        found.append((folder, _CGROUP_FILES[controller]))
    return found


def free_device_bytes(cupy: Any) -> int:
    """At most what CuPy could still allocate, within the limit on its pool if one is set.

    That is exact with CuPy's default pool, or with none. Another allocator, such as RMM's pool or
    managed memory, may hand out what the driver counts as taken, and does not say how much. Then
    this is all of the GPU's memory, and a job takes smaller steps if an allocation fails.
    """
    allocator, pool = cupy.cuda.get_allocator(), cupy.get_default_memory_pool()
    free, total = cupy.cuda.runtime.memGetInfo()
    if allocator != pool.malloc:
        return int(free if allocator is cupy.cuda.memory._malloc else total)
    free += pool.free_bytes()
    return int(min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)


def release_device_memory(cupy: Any) -> None:
    """Return what CuPy's pools hold unused to the driver, for other libraries and processes."""
    cupy.cuda.get_current_stream().synchronize()  # a copy holds its pinned block until it is done
    cupy.get_default_memory_pool().free_all_blocks()
    cupy.get_default_pinned_memory_pool().free_all_blocks()
