"""The one compiled pass over a block's values, from which `survey` and `scale` know all they do."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gpuforest_kernels.cpu.jit import kernel, read_only, u
from gpuforest_kernels.tables import Array

MAX_LOG = 25  # log2 of 33 million


class Scan(NamedTuple):
    """Sums over each cell's stored values. *Large* values are too high for logarithms."""

    n_values: Array
    n_fractions: Array
    whole_lead: Array  # of its values above 1, those that are whole less those that are not
    n_large: Array
    total: Array
    least: Array  # 0 unless a value is negative
    small_total: Array  # of those that are not large
    small_highest: Array
    lowest: Array  # (3, cells): the lowest distinct values, or infinity


def scan(block: sp.csr_array, n_cells_with: np.ndarray) -> Scan:
    """Scan each cell of a block, and add the cells to `n_cells_with`, by column."""
    by_cell = np.empty((11, block.shape[0]))
    layout = block.indptr.astype(np.int64), block.indices.astype(np.int32, copy=False)
    _scan(*read_only((*layout, block.data)), by_cell, n_cells_with)
    return Scan(by_cell[0].astype(np.int32), *by_cell[1:8], by_cell[8:])  # type: ignore[call-arg]


@kernel
def _scan(indptr: Array, indices: Array, data: Array, by_cell: Array, n_cells_with: Array) -> None:
    for cell in range(len(indptr) - 1):
        n_values = n_fractions = whole_lead = n_large = 0
        total = least = small_total = small_highest = 0.0
        first = second = third = np.inf
        for entry in range(indptr[cell], indptr[cell + 1]):
            value = np.float64(data[u(entry)])
            n_cells_with[u(indices[u(entry)])] += 1
            is_fraction = int(value != np.floor(value))
            small = 0.0 if value > MAX_LOG else value
            n_values, n_fractions = n_values + 1, n_fractions + is_fraction
            whole_lead += (1 - 2 * is_fraction) * int(value > 1)
            n_large += int(value > MAX_LOG)
            total, small_total = total + value, small_total + small
            least, small_highest = min(least, value), max(small_highest, small)
            if (value < third) & (value != first) & (value != second):
                third, second = max(value, second), max(min(value, second), first)
                first = min(value, first)
        counts = n_values + 0.0, n_fractions + 0.0, whole_lead + 0.0, n_large + 0.0
        sums = total, least, small_total, small_highest, first, second, third
        for row, number in enumerate(counts + sums):
            by_cell[row, cell] = number
