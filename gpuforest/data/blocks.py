"""Any matrix of cells by genes, in memory or on disk, read a block at a time."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from gpuforest.budget import slices
from gpuforest.io.sparse import SparseOnDisk, validated

_SWEEP_BLOCKS = 32  # blocks of rows that one pass over a column-major file collects


@dataclass(frozen=True)
class Streamed:
    """`read(first, stop)` gives some rows as any matrix in memory, the same each time.

    A file that is stored by column also has `read_columns`, which does so for columns.
    """

    n_rows: int
    n_features: int
    read: Callable[[int, int], Any]
    read_columns: Callable[[int, int], Any] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, self.n_features

    def __len__(self) -> int:
        return self.n_rows

    def blocks(self) -> Iterator[tuple[int, Any]]:
        """Whole rows in order, with the number of the first."""
        for rows in slices(*self.shape, _SWEEP_BLOCKS if self.read_columns else 1):
            yield rows.start, self.read(rows.start, rows.stop)

    def tiles(self, first_feature: int, stop_feature: int) -> Iterator[tuple[int, Any]]:
        """As `blocks`, but all that is promised is each value of these features exactly once."""
        if self.read_columns is None:
            yield from self.blocks()
            return
        for columns in slices(stop_feature, self.n_rows, first=first_feature):
            first, stop = columns.start, columns.stop
            before = sp.csc_array((self.n_rows, first), dtype="f4")
            after = sp.csc_array((self.n_rows, self.n_features - stop), dtype="f4")
            yield 0, sp.hstack([before, self.read_columns(first, stop), after], format="csc")


def is_cupy(array: Any) -> bool:
    """Whether it is a CuPy array or sparse matrix."""
    return any(kind.__module__.startswith("cupy") for kind in type(array).__mro__)


def on_host(array: Any) -> Any:
    """A CuPy array or sparse matrix as its NumPy or SciPy equal. Anything else as it is."""
    return array.get() if is_cupy(array) else array


def is_anndata(data: Any) -> bool:
    """anndata is slow to import, and nothing can be an AnnData until it has been."""
    anndata = sys.modules.get("anndata")
    return anndata is not None and isinstance(data, anndata.AnnData)


def opened(X: Any) -> Any:
    """A matrix on disk or in Dask as `Streamed`. Anything else as it is."""
    library = type(X).__module__.partition(".")[0]
    if library not in ("anndata", "dask", "h5py", "zarr"):
        return X
    if sp.issparse(X) or hasattr(X, "flags") or len(X.shape) != 2:  # anndata's views in memory
        return X
    n_rows, n_features = X.shape
    if hasattr(X, "compute"):
        return Streamed(n_rows, n_features, lambda first, stop: on_host(X[first:stop].compute()))
    if not hasattr(X, "format"):
        return Streamed(n_rows, n_features, lambda first, stop: X[first:stop])
    on_disk = SparseOnDisk(X)
    if not on_disk.is_csc:
        return Streamed(n_rows, n_features, on_disk.read)

    def read_columns(first: int, stop: int) -> Any:
        return validated(on_disk.read(first, stop))

    def read(first: int, stop: int) -> Any:
        parts = (read_columns(some.start, some.stop) for some in slices(n_features, n_rows))
        return sp.hstack([part[first:stop] for part in parts], format="csc")

    return Streamed(n_rows, n_features, read, read_columns)


def row_blocks(matrix: Any) -> Iterator[sp.csr_array]:
    """Yield the rows in order, as canonical float64 CSR copies that the caller may change."""
    matrix = opened(on_host(matrix))
    if isinstance(matrix, Streamed):
        for _, part in matrix.blocks():
            yield from row_blocks(part)
        return
    if sp.issparse(matrix):
        matrix = validated(matrix).tocsr()
    for rows in slices(*matrix.shape):
        values = matrix[rows] if sp.issparse(matrix) else np.asarray(matrix[rows], np.float64)
        block = sp.csr_array(values.astype(np.float64, copy=sp.issparse(values)))
        block.sum_duplicates()
        block.eliminate_zeros()
        yield block
