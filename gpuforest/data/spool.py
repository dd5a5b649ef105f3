"""Collecting blocks of cells into a matrix that may be too large for memory."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile, gettempdir

import numpy as np
import scipy.sparse as sp

from gpuforest.data.blocks import Streamed
from gpuforest.files import naming_full_disk

HELD_BYTES = 2**27
_ENTRY = np.dtype([("value", np.float32), ("column", np.int32)])


@contextmanager
def spooled(blocks: Iterable[sp.csr_array], n_columns: int) -> Iterator[sp.csr_array | Streamed]:
    """The rows of all `blocks`: in memory up to `HELD_BYTES`, and else in a temporary file.

    A forest reads its matrix many times, and this is far quicker to read than the original.
    """
    with naming_full_disk(gettempdir()), SpooledTemporaryFile(HELD_BYTES) as file:
        lengths = [np.zeros(1, np.int64)]
        for block in blocks:
            block.sort_indices()
            file.write(np.rec.fromarrays([block.data, block.indices], _ENTRY).tobytes())
            lengths.append(np.diff(block.indptr))
        indptr = np.concatenate(lengths).cumsum()

        def read(first: int, stop: int) -> sp.csr_array:
            starts = indptr[first : stop + 1] - indptr[first]
            file.seek(int(indptr[first]) * _ENTRY.itemsize)
            entries = np.frombuffer(file.read(int(starts[-1]) * _ENTRY.itemsize), _ENTRY)
            starts = starts.astype(sp.get_index_dtype(maxval=len(entries)))
            arrays = entries["value"].copy(), entries["column"].copy(), starts
            return sp.csr_array(arrays, shape=(stop - first, n_columns))

        n_rows = len(indptr) - 1
        yield Streamed(n_rows, n_columns, read) if file.tell() > HELD_BYTES else read(0, n_rows)
