"""Check a matrix that is on the GPU already, and make it a `Matrix` there."""

from typing import Any

import numpy as np

from gpuforest_kernels.host import unless_out_of_memory
from gpuforest_kernels.rules.matrices import INFINITE, OUT_OF_RANGE, UNSORTED, find_faults
from gpuforest_kernels.tables import Array, Matrix, Processor


def count_faults(processor: Processor, matrix: Matrix) -> np.ndarray:
    """Counts by `INFINITE`, `OUT_OF_RANGE` and `UNSORTED`. The matrix's `indptr` must be valid."""
    faults, n_rows = processor.xp.zeros(3, np.int64), len(matrix.indptr) - 1
    cost = len(matrix.data) // (2 * n_rows) + 1
    processor.for_each(find_faults, n_rows, processor.upload(matrix), faults, cost=cost)
    return processor.download(faults)


def on_device(gpu: Processor, X: Any) -> Matrix | None:
    """A CuPy array, or a cupyx CSR or CSC matrix. Float32 in the order of rows is not copied.

    The result is None for anything else, for a matrix with a fault or with repeated entries, and
    where memory runs out. The host then converts the matrix, or says what is wrong with it.
    """
    form = getattr(X, "format", "dense")
    if form not in ("dense", "csr", "csc") or X.ndim != 2 or not all(X.shape):
        return None
    device = X.device if form == "dense" else X.data.device
    if X.dtype.kind not in "biuf" or device.id != gpu.xp.cuda.runtime.getDevice():
        return None
    with unless_out_of_memory():
        return _dense(gpu, X) if form == "dense" else _sparse(gpu, X, form == "csc")
    return None


def _dense(gpu: Processor, X: Array) -> Matrix | None:
    xp, (n_rows, n_features) = gpu.xp, X.shape
    indptr = xp.arange(n_rows + 1, dtype=np.int64) * n_features
    values = xp.ascontiguousarray(X, np.float32).ravel()
    matrix = Matrix(indptr, xp.empty(0, np.int32), values, n_features)
    return None if count_faults(gpu, matrix).any() else matrix


def _sparse(gpu: Processor, X: Any, is_by_column: bool) -> Matrix | None:
    """A CSC matrix is checked as the CSR form of its transpose."""
    xp, (n_lines, length) = gpu.xp, X.shape[::-1] if is_by_column else X.shape
    indptr = X.indptr.astype(np.int64)
    if len(indptr) != n_lines + 1 or indptr[0] or (indptr[1:] < indptr[:-1]).any():
        return None
    if (n_values := int(indptr[-1])) > min(len(X.indices), len(X.data)):
        return None
    indices = X.indices[:n_values]
    if indices.dtype != np.int32:  # an index that is out of range must stay so
        indices = indices.clip(-1, length)
    values = xp.ascontiguousarray(X.data[:n_values], np.float32)
    matrix = Matrix(indptr, xp.ascontiguousarray(indices, np.int32), values, int(length))
    faults = count_faults(gpu, matrix)
    if faults[INFINITE] or faults[OUT_OF_RANGE]:
        return None
    if not (is_by_column or faults[UNSORTED]):
        return matrix
    matrix = _sorted(xp, matrix, is_by_column, X.shape)
    return None if count_faults(gpu, matrix).any() else matrix


def _sorted(xp: Any, matrix: Matrix, is_by_column: bool, shape: tuple[int, int]) -> Matrix:
    """The entries by row and then by column."""
    lines = xp.searchsorted(matrix.indptr[1:], xp.arange(len(matrix.data)), side="right")
    rows, columns = (matrix.indices, lines) if is_by_column else (lines, matrix.indices)
    keys = rows.astype(np.int64, copy=False) * shape[1] + columns
    del lines, rows, columns  # the sort needs their memory
    order = xp.argsort(keys)
    keys = keys[order]
    indptr = xp.searchsorted(keys, xp.arange(shape[0] + 1) * shape[1])
    return Matrix(indptr, (keys % shape[1]).astype(np.int32), matrix.data[order], int(shape[1]))
