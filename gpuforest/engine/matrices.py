"""Turn any numeric matrix into a checked `Matrix`, without changing it or making it dense."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.utils import check_array

from gpuforest.data.blocks import Streamed, is_cupy, on_host, opened
from gpuforest.engine import backends
from gpuforest.engine.device_input import count_faults, on_device
from gpuforest.io.sparse import corrupt, validated
from gpuforest.limits import MAX_FEATURES, MAX_ROWS, check_limit
from gpuforest_kernels.host import binned_bytes, is_on_device, module_of, starts
from gpuforest_kernels.rules.matrices import INFINITE, OUT_OF_RANGE, UNSORTED, is_dense
from gpuforest_kernels.tables import Matrix

Source = Matrix | Streamed


def as_source(X: Any, n_jobs: int | None = -1, backend: str = "cpu") -> Source:
    """As `as_matrix`, but a matrix on disk stays there, and is checked as it is read.

    A matrix on the GPU stays there too, unless it is for a `backend` on the host.
    """
    if is_cupy(X) and backend in ("auto", "cuda") and not backends.why_unusable("cuda"):
        _check_shape(X.shape)
        if matrix := on_device(backends.processor_of(backends.choose("cuda", n_jobs)), X):
            return matrix
    X = opened(X)
    if not isinstance(X, Streamed):
        return as_matrix(X, n_jobs)
    _check_shape(X.shape)
    if not all(X.shape):
        raise ValueError(f"X is empty: its shape is {X.shape}.")
    return X


def as_matrix(X: Any, n_jobs: int | None = -1, first_row: int = 0) -> Matrix:
    """Values become float32, as in scikit-learn's trees. Sorted float32 CSR is not copied."""
    X = opened(on_host(X))
    _check_shape(getattr(X, "shape", ()))
    if isinstance(X, Streamed):
        X = X.read(0, X.n_rows)
    if sp.issparse(X):
        X = _validated_csr(X)
    elif isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.float32), np.nan)
    elif isinstance(X, pd.DataFrame):
        X = _table_values(X)
    dtype = "numeric" if sp.issparse(X) else np.float32  # duplicates add up before the cast
    with np.errstate(over="ignore"):
        if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
            X = np.ascontiguousarray(X, np.float32)  # `check_array` takes longer than a small job
        else:
            X = check_array(X, accept_sparse="csr", dtype=dtype, order="C", ensure_all_finite=False)
        matrix = _flattened(X)
        faults = count_faults(backends.host(n_jobs), matrix)
        if faults[OUT_OF_RANGE]:
            raise corrupt(f"a column index is outside 0 to {X.shape[1] - 1}")
        if faults[UNSORTED]:
            X = sp.csr_array((X.data, X.indices, X.indptr), shape=X.shape, copy=True)
            X.sum_duplicates()
            return as_matrix(X, n_jobs, first_row)
    if faults[INFINITE]:
        entry = np.isinf(matrix.data).argmax()
        row = np.searchsorted(matrix.indptr, entry, side="right") - 1
        column = matrix.indices[entry] if sp.issparse(X) else entry - matrix.indptr[row]
        raise ValueError(
            f"X contains infinity, or a value too large for float32, at row {first_row + row}, "
            f"column {column}. Use NaN for a missing value."
        )
    return matrix


def n_rows(matrix: Source) -> int:
    return matrix.n_rows if isinstance(matrix, Streamed) else len(matrix.indptr) - 1


def is_on_gpu(matrix: Source) -> bool:
    return isinstance(matrix, Matrix) and is_on_device(matrix.data)


def binned_size(matrix: Source) -> int:
    """Estimate the bytes of the binned matrix. A matrix on disk is judged by its first rows."""
    if not isinstance(matrix, Streamed):
        return binned_bytes(matrix)
    if matrix.read_columns:
        sample = as_matrix(matrix.read_columns(0, min(matrix.n_features, 16)))
        return binned_bytes(sample) * matrix.n_features // sample.n_features
    sample = as_matrix(matrix.read(0, min(matrix.n_rows, 1024)))
    return binned_bytes(sample) * matrix.n_rows // n_rows(sample)


def density(matrix: Source) -> float:
    """The share of entries that are stored. For a matrix on disk, that of typical cells."""
    if isinstance(matrix, Streamed):
        return 0.1
    return len(matrix.data) / (n_rows(matrix) * matrix.n_features)


def row_blocks(matrix: Source, max_rows: int, max_entries: int) -> Iterator[tuple[slice, Matrix]]:
    """Consecutive rows, as views. A block passes `max_entries` by less than a row."""
    if isinstance(matrix, Streamed):
        for first, block in matrix.blocks():
            for rows, part in row_blocks(as_matrix(block, 1, first), max_rows, max_entries):
                yield slice(first + rows.start, first + rows.stop), part
        return
    if n_rows(matrix) <= max_rows and len(matrix.data) <= max_entries:
        yield slice(0, n_rows(matrix)), matrix
        return
    firsts = module_of(matrix.indptr).arange(0, len(matrix.data), max_entries)
    by_entries = np.array(matrix.indptr.searchsorted(firsts).tolist(), np.int64)
    edges = np.union1d(by_entries, [*range(0, n_rows(matrix), max_rows), n_rows(matrix)])
    for first, stop in pairwise(edges.tolist()):
        yield slice(first, stop), some_rows(matrix, first, stop)


def some_rows(matrix: Matrix, first: int, stop: int) -> Matrix:
    """Consecutive rows, as a view."""
    if stop - first == n_rows(matrix):
        return matrix
    indptr = matrix.indptr[first : stop + 1]
    entries = slice(int(indptr[0]), int(indptr[-1]))
    return Matrix(
        indptr - indptr[0], matrix.indices[entries], matrix.data[entries], matrix.n_features
    )


def taken_rows(matrix: Source, wanted: np.ndarray) -> Matrix:
    """A copy in memory of the rows that a mask picks, from a matrix on the host or on disk."""
    parts = []
    for rows, block in row_blocks(matrix, 2**31, 2**24):
        sizes = np.diff(block.indptr)
        entries = np.repeat(wanted[rows], sizes)
        indices = block.indices if is_dense(block) else block.indices[entries]
        parts.append((sizes[wanted[rows]], indices, block.data[entries]))
    sizes, indices, data = map(np.concatenate, zip(*parts, strict=True))
    return Matrix(starts(np, sizes), indices, data, matrix.n_features)


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) == 2:
        check_limit(MAX_ROWS, shape[0], "rows")
        check_limit(MAX_FEATURES, shape[1], "features")


def _flattened(X: Any) -> Matrix:
    if not sp.issparse(X):
        indptr = np.arange(X.shape[0] + 1, dtype=np.int64) * X.shape[1]
        data = X.ravel() if X.flags.aligned else X.flatten()
        return Matrix(indptr, np.empty(0, np.int32), data, X.shape[1])
    indices, data = X.indices[: X.indptr[-1]], X.data[: X.indptr[-1]]
    if indices.dtype != np.int32:  # an index that is out of range must stay so
        narrow = np.empty(len(indices), np.int32)
        indices = np.clip(indices, -1, X.shape[1], out=narrow, casting="unsafe")
    arrays = np.require(indices, None, ["C", "A"]), np.require(data, np.float32, ["C", "A"])
    return Matrix(X.indptr.astype(np.int64), *arrays, int(X.shape[1]))


def _table_values(table: pd.DataFrame) -> Any:
    """A table of sparse columns is a sparse matrix only if their gaps stand for zero."""
    is_sparse = [isinstance(dtype, pd.SparseDtype) for dtype in table.dtypes]
    if not any(is_sparse):
        return table
    if all(is_sparse) and all(dtype.fill_value == 0 for dtype in table.dtypes):
        return table.sparse.to_coo().tocsr()
    return table.to_numpy(np.float32, na_value=np.nan)


def _validated_csr(X: Any) -> Any:
    """The column indices of CSR are left to the backend's check, which is quicker."""
    if X.ndim != 2:
        raise ValueError(f"X must have two dimensions, not {X.ndim}.")
    return validated(X, check_indices=X.format != "csr").tocsr()
