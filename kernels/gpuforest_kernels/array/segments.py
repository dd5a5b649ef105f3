"""Operations on consecutive segments of an array. `start` has one more entry than segments."""

from typing import Any

from gpuforest_kernels.host import starts
from gpuforest_kernels.rules.primitives import float64_key, float64_of_key
from gpuforest_kernels.tables import Array


def owners(xp: Any, start: Array) -> Array:
    """The segment of each element."""
    return xp.searchsorted(start, xp.arange(int(start[-1])), side="right") - 1


def spans(xp: Any, first: Array, sizes: Array) -> tuple[Array, Array]:
    """The ranges first[i] .. first[i] + sizes[i] end to end, and the i of each element."""
    start = starts(xp, sizes)
    owner = owners(xp, start)
    return first[owner] + xp.arange(len(owner)) - start[owner], owner


def runs(xp: Any, keys: Array) -> Array:
    """The starts of the runs of equal keys."""
    is_start = xp.ones(len(keys) + 1, bool)
    is_start[1:-1] = keys[1:] != keys[:-1]
    return xp.flatnonzero(is_start)


def sums(xp: Any, values: Array, start: Array) -> Array:
    """Each segment's sum. The running total may wrap around; its differences are exact."""
    return xp.diff(starts(xp, values)[start])


def running(xp: Any, values: Array, first: Array) -> Array:
    """For each element i, the sum of values[first[i] : i + 1]."""
    totals = starts(xp, values)
    return totals[1:] - totals[first]


def maxima(xp: Any, values: Array, owner: Array, n_segments: int) -> Array:
    """Each segment's largest float64, or minus infinity.

    It compares integers, because `cupy.maximum.at` rounds float64 to float32.
    """
    largest = float64_key(xp.full(n_segments, -xp.inf))
    xp.maximum.at(largest, owner, float64_key(values))
    return float64_of_key(largest)


def lookup(xp: Any, keys: Array, values: Array, wanted: Array, default: Any) -> Array:
    """The values under sorted keys, of which the last is above all that can be wanted."""
    at = xp.searchsorted(keys, wanted)
    return xp.where(keys[at] == wanted, values[at], default)


def with_end(xp: Any, keys: Array, values: Array) -> tuple[Array, Array]:
    """Append the last entry that `lookup` needs."""
    return (
        xp.concatenate([keys, xp.full(1, 2**63 - 1, xp.int64)]),
        xp.concatenate([values, xp.zeros(1, values.dtype)]),
    )
