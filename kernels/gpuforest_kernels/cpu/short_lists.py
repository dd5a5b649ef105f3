"""Score candidates that have few stored values, without sorting them.

Each value stands for the split that has its bin and all higher ones on the right. The sums of that
side come from comparing it with every value of its candidate, eight splits at a time. The lists of
all candidates lie end to end, so that short ones share a vector:

    candidate   4  4  4 | 7 | 9  9
    bin         5  2  5 | 3 | 1  8
    weight      1  2  1 | 1 | 3  1
    right       2  4  2 | 1 | 4  1      the weight of the same candidate, in bins at least as high
"""

from typing import NamedTuple

import numpy as np

from gpuforest_kernels.cpu.jit import LOW_HALF, inlined, u
from gpuforest_kernels.cpu.lanes import LANES, Lanes, is_within, load, splat, store
from gpuforest_kernels.cpu.splits import split_key
from gpuforest_kernels.rules.primitives import select
from gpuforest_kernels.tables import MISSING, Array

MAX_LENGTH = 64
CAPACITY = 1024  # values that are scored together. One more list always fits


class ShortLists(NamedTuple):
    """int64, with an entry for each value."""

    key: Array  # of its split
    row: Array
    first: Array  # where its candidate's values start
    stop: Array
    terms: Array  # (4, values): what it adds to a side, which is up to the criterion


def allocate() -> ShortLists:
    table = np.empty((8, CAPACITY + MAX_LENGTH + LANES), "i8")
    return ShortLists(table[0], table[1], table[2], table[3], table[4:])


@inlined
def append(
    lists: ShortLists, size: int, candidate: int, items: Array, first: int, stop: int
) -> int:
    """Add items[first:stop] to lists of that size. Returns the new size."""
    new_size = size + stop - first
    for offset in range(0, stop - first, LANES):
        item, at = load(items, first + offset), size + offset
        store(lists.key, at, split_key(candidate, 0) | item >> 32 & MISSING)
        store(lists.row, at, item & LOW_HALF)
        store(lists.first, at, size)
        store(lists.stop, at, new_size)
    return new_size


@inlined
def sums_from(
    lists: ShortLists, size: int, at: int, keys: Array, low_bits: int, terms: tuple[Array, ...]
) -> tuple[Lanes, Lanes, Lanes]:
    """For values at to at + 7, three sums over the values whose key is at least as high.

    Only those count whose key differs in nothing but `low_bits`. Sums that go unused cost nothing.
    """
    own = load(keys, at)
    n_keys = low_bits + 1 - (own & low_bits)  # from `own` to the last key with its high bits
    a = b = c = splat(0)
    for other in range(lists.first[u(at)], lists.stop[u(min(at + LANES, size) - 1)]):
        counts = is_within(keys[u(other)] - own, n_keys)
        a += select(counts, terms[0][u(other)], 0)
        b += select(counts, terms[1][u(other)], 0)
        c += select(counts, terms[2][u(other)], 0)
    return a, b, c
