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
_MOST_THREADS = 8  # which are enough to fill the bus


class _Piece(NamedTuple):
    """A stretch of an array, as bytes."""

    on_host: np.ndarray
    on_device: Array
    buffer: np.ndarray
    crossed: Any  # the event that is recorded when the buffer has crossed the bus


def upload(cupy: Any, source: np.ndarray, target: Array, n_threads: int) -> None:
    """Both arrays are contiguous."""
    stream = cupy.cuda.get_current_stream()
    with _staged(cupy, source, target, n_threads) as (pieces, copy):
        for piece in pieces:
            piece.crossed.synchronize()  # the buffer's last piece has left it
            copy(piece.buffer, piece.on_host)
            piece.on_device.set(piece.buffer, stream)
            piece.crossed.record(stream)


def download(cupy: Any, source: Array, target: np.ndarray, n_threads: int) -> None:
    """Both arrays are contiguous."""
    stream = cupy.cuda.get_current_stream()
    with _staged(cupy, target, source, n_threads) as (pieces, copy):
        for arrived, coming in zip([None, *pieces], [*pieces, None], strict=True):
            if coming:
                coming.on_device.get(stream, out=coming.buffer, blocking=False)
                coming.crossed.record(stream)
            if arrived:
                arrived.crossed.synchronize()
                copy(arrived.on_host, arrived.buffer)


@contextmanager
def _staged(
    cupy: Any, on_host: np.ndarray, on_device: Array, n_threads: int
) -> Iterator[tuple[list[_Piece], Any]]:
    """The pieces, which take the buffers in turn, and a `copyto` that is shared among threads."""
    pinned = cupy.cuda.alloc_pinned_memory(2 * BUFFER_BYTES)
    buffers = np.frombuffer(pinned, np.uint8, 2 * BUFFER_BYTES).reshape(2, -1)
    events = [cupy.cuda.Event(disable_timing=True) for _ in buffers]
    on_host, on_device = (array.reshape(-1).view(np.uint8) for array in (on_host, on_device))
    pieces, n_threads = [], min(n_threads, _MOST_THREADS)
    for number, first in enumerate(range(0, len(on_host), BUFFER_BYTES)):
        own, turn = slice(first, first + BUFFER_BYTES), number % 2
        buffer = buffers[turn, : len(on_host[own])]
        pieces.append(_Piece(on_host[own], on_device[own], buffer, events[turn]))

    with ThreadPoolExecutor(n_threads) as pool:

        def copy(target: np.ndarray, source: np.ndarray) -> None:
            shares = np.array_split(target, n_threads), np.array_split(source, n_threads)
            list(pool.map(np.copyto, *shares))

        try:
            yield pieces, copy
        finally:
            cupy.cuda.get_current_stream().synchronize()  # the buffers go back to CuPy's pool
