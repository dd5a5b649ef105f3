"""Device memory for growing, which takes a few large slabs and reuses them at every depth.

A depth's tables differ in size from the last one's. Taken straight from the user's allocator, they
would be thousands of calls to the driver, or in CuPy's pool would leave many times their size in
blocks that are too small. Within a slab, neighbours that are freed join up again.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from gpuforest_kernels.host import unless_out_of_memory

_MIN_GROWTH = 1 / 5  # a new slab is at least this share of all the earlier ones,
_MIN_BYTES = 1 << 16  # and at least this many bytes


class _NoRoomError(Exception):
    """No slab has a free stretch that is long enough."""


class Slabs:
    """A CuPy pool of our own, on top of whichever allocator is in force."""

    def __init__(self, cupy: Any) -> None:
        self._cuda, self._is_adding, self._is_tight = cupy.cuda, False, False
        self._allocator = cupy.cuda.get_allocator()
        self.pool = cupy.cuda.MemoryPool(self._take_slab)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Have all of this thread's arrays in a block made here, those of CuPy's calls too."""
        self._allocator = self._cuda.get_allocator()
        with self._cuda.using_allocator(self._allocate):
            yield

    def _allocate(self, n_bytes: int) -> Any:
        with suppress(_NoRoomError):
            return self.pool.malloc(n_bytes)
        if not self._is_tight:
            with unless_out_of_memory():
                self._add_slab(max(n_bytes, int(_MIN_GROWTH * self.pool.total_bytes()), _MIN_BYTES))
                return self.pool.malloc(n_bytes)
            self._is_tight = True  # so from here on, no more is asked for than is needed
        self.pool.free_all_blocks()
        return self._allocator(n_bytes)

    def _add_slab(self, n_bytes: int) -> None:
        self._is_adding = True
        try:
            self.pool.malloc(n_bytes)  # which is freed at once, into the pool
        finally:
            self._is_adding = False

    def _take_slab(self, n_bytes: int) -> Any:
        if not self._is_adding:
            raise _NoRoomError
        return self._allocator(n_bytes)
