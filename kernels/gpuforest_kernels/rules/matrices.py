"""How a `Matrix` is read."""

import numpy as np

from gpuforest_kernels.rules.primitives import as_float32, atomic_add, i64, rule, u
from gpuforest_kernels.tables import Array, Matrix

INFINITE, OUT_OF_RANGE, UNSORTED = range(3)  # the faults that a matrix can have


@rule
def is_dense(matrix: Matrix) -> bool:
    """Whether a matrix stores every value and no indices. A sparse one may store nothing at all."""
    return len(matrix.indices) < len(matrix.data)


@rule
def feature_of_entry(matrix: Matrix, entry: int, row_start: int) -> int:
    """The column of data[entry], whose row begins at `row_start`. Scalars only."""
    return entry - row_start if is_dense(matrix) else i64(matrix.indices[u(entry)])


@rule
def value_at(matrix: Matrix, row: int, feature: int) -> float:
    """One value of the matrix. Scalars only."""
    at, size = matrix.indptr[u(row)], matrix.indptr[u(row + 1)] - matrix.indptr[u(row)]
    if size == matrix.n_features:
        return matrix.data[u(at + feature)]
    while size > 1:  # a bisection without branches
        half = size >> 1
        at += half * (matrix.indices[u(at + half)] <= feature)
        size -= half
    return matrix.data[u(at)] if size and matrix.indices[u(at)] == feature else as_float32(0.0)


@rule
def copy_columns(first: int, stop: int, matrix: Matrix, features: Array, columns: Array) -> None:
    """Fill in some rows of a dense copy, which is float32 (features, rows)."""
    for row in range(first, stop):
        for number in range(len(features)):
            columns[number, row] = value_at(matrix, row, features[number])


@rule
def fingerprint_rows(
    first: int, stop: int, matrix: Matrix, weights: Array, min_values: int, prints: Array
) -> None:
    """Each row's weighted sum, or NaN if fewer than `min_values` of its values are not zero."""
    for row in range(first, stop):
        start, total, n_values = matrix.indptr[row], 0.0, i64(0)
        for entry in range(start, matrix.indptr[row + 1]):
            total += matrix.data[u(entry)] * weights[u(feature_of_entry(matrix, entry, start))]
            n_values += matrix.data[u(entry)] != 0
        prints[row] = total if n_values >= min_values else np.nan


@rule
def find_faults(first: int, stop: int, matrix: Matrix, faults: Array) -> None:
    """Raise the count of each fault that some rows have. A repeated index counts as unsorted."""
    infinite = out_of_range = unsorted = False
    for entry in range(matrix.indptr[first], matrix.indptr[stop]):
        infinite |= abs(matrix.data[u(entry)]) == np.inf
    if not is_dense(matrix):
        for entry in range(matrix.indptr[first], matrix.indptr[stop]):
            out_of_range |= u(matrix.indices[u(entry)]) >= u(matrix.n_features)
        for row in range(first, stop):
            for entry in range(matrix.indptr[row] + 1, matrix.indptr[row + 1]):
                unsorted |= matrix.indices[u(entry)] <= matrix.indices[u(entry - 1)]
    if infinite | out_of_range | unsorted:
        atomic_add(faults, INFINITE, i64(infinite))
        atomic_add(faults, OUT_OF_RANGE, i64(out_of_range))
        atomic_add(faults, UNSORTED, i64(unsorted))
