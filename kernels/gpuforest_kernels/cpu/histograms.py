"""What the criteria's histograms share.

A histogram is read eight bins at a time, from the top down, with running sums for the right side.
The lowest bin is never on the right, so the usual default bin needs no entry. Bit i of a mask of
*occupied* vectors stands for bins 8i to 8i + 7, and the other vectors are skipped.
"""

from gpuforest_kernels.cpu.jit import inlined, lowest_bit, u
from gpuforest_kernels.cpu.lanes import LANES, lane_sum, load, splat, store
from gpuforest_kernels.rules.primitives import bit_length
from gpuforest_kernels.tables import N_BINS, Array

# Several histograms are the rows of a table. Its odd width keeps one bin of all of them out of the
# same set of the cache.
WIDTH = N_BINS + LANES


@inlined
def vector_of(number: int) -> int:
    """A bin's bit in a mask of vectors."""
    return 1 << (number >> 3 & 31)


@inlined
def occupied_by(items: Array) -> int:
    occupied = 0
    for i in range(len(items)):
        occupied |= vector_of(items[u(i)] >> 32)
    return occupied


@inlined
def take_highest(occupied: int) -> tuple[int, int]:
    """The first bin of the highest vector, and the mask without it."""
    vector = bit_length(occupied) - 1
    return vector * LANES, occupied ^ 1 << vector


@inlined
def fill_default(table: Array, row: int, occupied: int, default: int, total: int) -> None:
    """Give the default bin of a row of the table what the others lack of the total."""
    sums = splat(0)
    while occupied:
        sums += load(table, row * WIDTH + LANES * lowest_bit(occupied))
        occupied &= occupied - 1
    table[u(row * WIDTH + default)] += total - lane_sum(sums)


@inlined
def clear(table: Array, row: int, occupied: int) -> None:
    while occupied:
        store(table, row * WIDTH + LANES * lowest_bit(occupied), 0)
        occupied &= occupied - 1
