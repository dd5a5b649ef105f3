"""How a `Matrix` is read."""

import numpy as np

from gpuforest_kernels.rules.primitives import i64, rule
from gpuforest_kernels.tables import Matrix


@rule
def is_dense(matrix: Matrix) -> bool:
    """Whether it stores every value and no indices. A sparse one may store nothing at all."""
    return len(matrix.indices) < len(matrix.data)


@rule
def feature_of_entry(matrix: Matrix, entry: int, row_start: int) -> int:
    """The column of data[entry], whose row begins at `row_start`. Scalars only."""
    return entry - row_start if is_dense(matrix) else i64(matrix.indices[np.uint64(entry)])
