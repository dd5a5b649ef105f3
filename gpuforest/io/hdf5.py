"""Writing an HDF5 file on a disk that may fill up. HDF5 itself crashes after a failed write."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py


@contextmanager
def editing(path: Path, mode: str = "r+") -> Iterator[Any]:
    """An `h5py.File`. On a full disk the block runs on in memory, and then raises the error."""
    with _UnfailingFile(path, "w+" if mode == "w" else mode) as raw, h5py.File(raw, mode) as file:
        yield file
    if raw.error:
        raise raw.error


class _UnfailingFile(io.FileIO):
    """From the first `error` on, writes are kept in `unwritten` and read back from there."""

    def __init__(self, path: Path, mode: str) -> None:
        super().__init__(path, mode)
        self.error: OSError | None = None
        self.unwritten: list[tuple[int, bytes]] = []

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        if rest:
            self.unwritten.append((self.tell(), bytes(rest)))
            self.seek(len(rest), os.SEEK_CUR)
        return len(whole)

    def readinto(self, buffer: Any) -> int:
        start, view = self.tell(), memoryview(buffer).cast("B")
        filled = super().readinto(view) or 0
        view[filled:] = bytes(len(view) - filled)  # HDF5 reads past the end, and relies on zeros
        for place, data in self.unwritten:
            first, stop = max(place, start), min(place + len(data), start + len(view))
            if first < stop:
                view[first - start : stop - start] = data[first - place : stop - place]
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return 0
