"""Copy large arrays to and from the device, through two pinned buffers of a bounded size.

The driver copies ordinary memory at a fraction of the bus's speed, and CuPy would pin a whole copy
of it. Here the host's threads fill or empty one buffer while the other crosses the bus.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.tables import Array

BUFFER_BYTES = 1 << 23
_MAX_THREADS = 8  # which are enough to fill the bus


class _Chunk(NamedTuple):
    """A stretch of an array, as bytes."""

    on_host: np.ndarray
    on_device: Array
    buffer: np.ndarray
    copied: Any  # the event that is recorded when the buffer has crossed the bus


def upload(cupy: Any, source: np.ndarray, target: Array, n_threads: int) -> None:
    """Copy a contiguous array on the host into one on the device."""
    stream = cupy.cuda.get_current_stream()
    with _staged(cupy, source, target, n_threads) as (chunks, copy):
        for chunk in chunks:
            chunk.copied.synchronize()  # the buffer's last chunk has left it
            copy(chunk.buffer, chunk.on_host)
            chunk.on_device.set(chunk.buffer, stream)
            chunk.copied.record(stream)


def download(cupy: Any, source: Array, target: np.ndarray, n_threads: int) -> None:
    """Copy a contiguous array on the device into one on the host."""
    stream = cupy.cuda.get_current_stream()
    with _staged(cupy, target, source, n_threads) as (chunks, copy):
        for arrived, coming in zip([None, *chunks], [*chunks, None], strict=True):
            if coming:
                coming.on_device.get(stream, out=coming.buffer, blocking=False)
                coming.copied.record(stream)
            if arrived:
                arrived.copied.synchronize()
                copy(arrived.on_host, arrived.buffer)


@contextmanager
def _staged(
    cupy: Any, on_host: np.ndarray, on_device: Array, n_threads: int
) -> Iterator[tuple[list[_Chunk], Any]]:
    """The chunks, which take the buffers in turn, and a `copyto` that is shared among threads."""
    pinned = cupy.cuda.alloc_pinned_memory(2 * BUFFER_BYTES)
    buffers = np.frombuffer(pinned, np.uint8, 2 * BUFFER_BYTES).reshape(2, -1)
    events = [cupy.cuda.Event(disable_timing=True) for _ in buffers]
    on_host, on_device = (array.reshape(-1).view(np.uint8) for array in (on_host, on_device))
    chunks, n_threads = [], min(n_threads, _MAX_THREADS)
    for number, first in enumerate(range(0, len(on_host), BUFFER_BYTES)):
        own, turn = slice(first, first + BUFFER_BYTES), number % 2
        buffer = buffers[turn, : len(on_host[own])]
        chunks.append(_Chunk(on_host[own], on_device[own], buffer, events[turn]))

    with ThreadPoolExecutor(n_threads) as pool:

        def copy(target: np.ndarray, source: np.ndarray) -> None:
            shares = np.array_split(target, n_threads), np.array_split(source, n_threads)
            list(pool.map(np.copyto, *shares))

        try:
            yield chunks, copy
        finally:
            cupy.cuda.get_current_stream().synchronize()  # the buffers go back to CuPy's pool
