"""Matrices that stay on disk, and are read a block at a time."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import scipy.sparse as sp

from gpuforest.io.sparse import sound

BLOCK_ENTRIES = 2**24  # of a block, if it were dense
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
        entries = BLOCK_ENTRIES * (_SWEEP_BLOCKS if self.read_columns else 1)
        for first, stop in _spans(self.n_rows, entries // self.n_features):
            yield first, self.read(first, stop)

    def tiles(self, first_feature: int, stop_feature: int) -> Iterator[tuple[int, Any]]:
        """As `blocks`, but all that is promised is each value of these features exactly once."""
        if self.read_columns is None:
            yield from self.blocks()
            return
        for first, stop in _spans(stop_feature, BLOCK_ENTRIES // self.n_rows, first_feature):
            before = sp.csc_array((self.n_rows, first), dtype="f4")
            after = sp.csc_array((self.n_rows, self.n_features - stop), dtype="f4")
            yield 0, sp.hstack([before, self.read_columns(first, stop), after], format="csc")


def opened(X: Any) -> Any:
    """An AnnData's matrix, and one on disk as `Streamed`. Anything else as it is."""
    anndata = sys.modules.get("anndata")
    if anndata and isinstance(X, anndata.AnnData):
        X = X.X
    if type(X).__module__.partition(".")[0] not in ("anndata", "h5py", "zarr"):
        return X
    if sp.issparse(X) or hasattr(X, "flags") or len(X.shape) != 2:  # anndata's views in memory
        return X
    n_rows, n_features = X.shape
    if hasattr(X, "format"):
        sound(X)
    if getattr(X, "format", None) != "csc":
        return Streamed(n_rows, n_features, lambda first, stop: X[first:stop])

    def read_columns(first: int, stop: int) -> Any:
        return sound(X[:, first:stop])

    def read(first: int, stop: int) -> Any:
        columns = _spans(n_features, BLOCK_ENTRIES // n_rows)
        return sp.hstack([read_columns(*span)[first:stop] for span in columns], format="csc")

    return Streamed(n_rows, n_features, read, read_columns)


def _spans(stop: int, step: int, first: int = 0) -> Iterator[tuple[int, int]]:
    step = max(step, 1)
    return ((at, min(at + step, stop)) for at in range(first, stop, step))
