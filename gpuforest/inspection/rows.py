"""Single values of a `Matrix`, which may be dense or sparse."""

import numpy as np

from gpuforest_kernels.cpu.jit import inlined, kernel, u
from gpuforest_kernels.tables import Array, Matrix


@inlined
def value_at(matrix: Matrix, row: int, feature: int) -> np.float32:
    at, size = matrix.indptr[row], matrix.indptr[row + 1] - matrix.indptr[row]
    if size == matrix.n_features:
        return matrix.data[u(at + feature)]
    while size > 1:  # a bisection without branches
        half = size >> 1
        at += half * (matrix.indices[u(at + half)] <= feature)
        size -= half
    return matrix.data[u(at)] if size and matrix.indices[u(at)] == feature else np.float32(0)


def columns_of(matrix: Matrix, features: np.ndarray) -> np.ndarray:
    """float32 (features, rows): a dense copy of some columns."""
    columns = np.empty((len(features), len(matrix.indptr) - 1), np.float32)
    _fill_columns(matrix, features.astype(np.int64), columns)
    return columns


@kernel
def _fill_columns(matrix: Matrix, features: Array, columns: Array) -> None:
    for row in range(columns.shape[1]):
        for number, feature in enumerate(features):
            columns[number, row] = value_at(matrix, row, feature)
