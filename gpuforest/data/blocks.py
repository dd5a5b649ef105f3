"""Any matrix of cells by genes, in memory or on disk, read a block at a time."""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from gpuforest.budget import lines_within, slices
from gpuforest.io.sparse import SparseOnDisk, validated
from gpuforest_kernels.cpu.threads import Threads
from gpuforest_kernels.host import starts

_N_BLOCKS_PER_PASS = 32  # blocks of rows that one pass over a column-major file collects


@dataclass(frozen=True)
class Streamed:
    """A matrix on disk or in Dask. `read(first, stop)` gives some rows, the same each time.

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

    def spans(self) -> Iterator[slice]:
        """The rows that are read together."""
        return slices(*self.shape, _N_BLOCKS_PER_PASS if self.read_columns else 1)

    def blocks(self) -> Iterator[tuple[int, Any]]:
        """Whole rows in order, with the number of the first."""
        for rows in self.spans():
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
    """Whether something is a CuPy array or sparse matrix."""
    return any(kind.__module__.startswith("cupy") for kind in type(array).__mro__)


def on_host(array: Any) -> Any:
    """A CuPy array or sparse matrix as its NumPy or SciPy equal. Anything else as it is."""
    return array.get() if is_cupy(array) else array


def is_anndata(data: Any) -> bool:
    """Whether `data` is an AnnData, without the slow import of anndata."""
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


def stored_blocks(
    matrix: Any, chosen: np.ndarray | None = None
) -> Iterator[tuple[np.ndarray, sp.csr_array]]:
    """Yield all rows or those in a mask: their numbers, and canonical CSR that must not be changed.

    The values are float32 or float64. A file's next block is read while this one is worked on.
    """
    matrix = opened(on_host(matrix))
    chosen = np.ones(matrix.shape[0], bool) if chosen is None else chosen
    if isinstance(matrix, Streamed):
        spans = [rows for rows in matrix.spans() if chosen[rows].any()]
        with ThreadPoolExecutor(1) as reader:
            reads = (reader.submit(matrix.read, rows.start, rows.stop) for rows in spans)
            upcoming: Any = next(reads, None)
            for span in spans:
                part, upcoming = upcoming.result(), next(reads, None)
                for rows, block in stored_blocks(part, chosen[span]):
                    yield span.start + rows, block
        return
    if sp.issparse(matrix):
        matrix = validated(matrix).tocsr()
    width = max(8 * matrix.nnz // max(len(chosen), 1), 512) if sp.issparse(matrix) else 0
    step = lines_within(width or max(matrix.shape[1], 512))
    for first in range(0, len(chosen), step):
        if len(rows := first + np.flatnonzero(chosen[first : first + step])):
            yield rows, _canonical(matrix, rows)


def stacked(blocks: list[sp.csr_array], n_threads: int) -> sp.csr_array:
    """As `sp.vstack` of blocks that have one dtype, but on threads.

    In panels and prioritization, that brings the CPU time on one thread alone from 3.0% to 2.2%.
    """
    indptr = starts(np, np.concatenate([np.diff(block.indptr) for block in blocks]))
    block_start = starts(np, [block.nnz for block in blocks])
    shape, n_values = (len(indptr) - 1, blocks[0].shape[1]), block_start[-1]
    index_dtype = sp.get_index_dtype(maxval=max(n_values, *shape))
    data, indices = np.empty(n_values, blocks[0].dtype), np.empty(n_values, index_dtype)

    def copy(number: int) -> None:
        own = slice(block_start[number], block_start[number + 1])
        data[own], indices[own] = blocks[number].data, blocks[number].indices

    with closing(Threads(n_threads)) as threads:
        threads.each(copy, range(len(blocks)))
    return sp.csr_array((data, indices, indptr.astype(index_dtype)), shape)


def _canonical(matrix: Any, rows: np.ndarray) -> sp.csr_array:
    """Some rows as sorted CSR without zeros. A run that is so already is not copied."""
    if not sp.issparse(matrix):
        values = np.asarray(matrix[rows[0] : rows[-1] + 1])[rows - rows[0]]
        return sp.csr_array(values if values.dtype == np.float32 else values.astype(np.float64))
    if rows[-1] - rows[0] >= len(rows):
        block = sp.csr_array(matrix[rows])
    else:  # SciPy's constructor would copy the views
        block, indptr = sp.csr_array((len(rows), matrix.shape[1])), matrix.indptr[rows[0] :]
        own = slice(indptr[0], indptr[len(rows)])
        block.data, block.indices = matrix.data[own], matrix.indices[own]
        block.indptr = indptr[: len(rows) + 1] - indptr[0]
    if block.dtype not in (np.float32, np.float64):
        block = block.astype(np.float64)
    if not (block.has_canonical_format and block.data.all()):
        block = block.astype(np.float64, copy=True)
        block.sum_duplicates()
        block.eliminate_zeros()
    return block
