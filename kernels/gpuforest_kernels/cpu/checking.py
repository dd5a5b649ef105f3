"""Look over a user's matrix in one pass, before any kernel trusts it."""

import numpy as np

from gpuforest_kernels.cpu.jit import kernel, u
from gpuforest_kernels.rules.matrices import is_dense
from gpuforest_kernels.tables import Matrix

INFINITE, OUT_OF_RANGE, UNSORTED = 1, 2, 4


@kernel
def faults(matrix: Matrix, first: int, stop: int) -> int:
    """The flags that apply to some rows. A repeated index counts as unsorted."""
    entries = range(matrix.indptr[first], matrix.indptr[stop])
    infinite = out_of_range = unsorted = False
    for entry in entries:
        infinite |= abs(matrix.data[u(entry)]) == np.inf
    if not is_dense(matrix):
        for entry in entries:
            out_of_range |= u(matrix.indices[u(entry)]) >= u(matrix.n_features)
        for row in range(first, stop):
            for entry in range(matrix.indptr[row] + 1, matrix.indptr[row + 1]):
                unsorted |= matrix.indices[u(entry)] <= matrix.indices[u(entry - 1)]
    return infinite * INFINITE | out_of_range * OUT_OF_RANGE | unsorted * UNSORTED
