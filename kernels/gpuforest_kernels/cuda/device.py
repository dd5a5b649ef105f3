"""All that the host code asks of a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpuforest_kernels.cuda import launching, transfers
from gpuforest_kernels.host import free_device_bytes
from gpuforest_kernels.tables import Array

BLOCK = 128  # threads, unless a kernel asks for another number
_MIN_CAPABILITY = 70  # `warps.match_any` uses an instruction that came with Volta


class Device:
    """CuPy's current device and stream.

    Parameters
    ----------
    xp
        The module `cupy`, which allocates, sorts and sums there.
    n_threads
        The host's threads, which copy large arrays.

    Raises
    ------
    RuntimeError
        If the GPU is too old for the kernels.
    """

    def __init__(self, xp: Any, n_threads: int = 1) -> None:
        capability = int(xp.cuda.Device().compute_capability)
        if capability < _MIN_CAPABILITY:
            raise RuntimeError(
                f"The cuda backend needs compute capability {_MIN_CAPABILITY / 10} or later, and "
                f"this GPU has {capability / 10}."
            )
        self.xp, self.n_threads = xp, n_threads
        self._latest: dict[type, launching.FlatTable] | None = None

    def upload(self, array: Array) -> Array:
        """A contiguous array on the device, with the values of `array`, wherever that is."""
        if not isinstance(array, np.ndarray):
            return self.xp.asarray(array, order="C")
        # `cupy.asarray` would first copy it all to pinned memory, and then keep that memory.
        on_device = self.xp.empty(array.shape, array.dtype)
        if array.nbytes > 2 * transfers.BUFFER_BYTES:
            transfers.upload(self.xp, np.asarray(array, order="C"), on_device, self.n_threads)
        elif array.size:
            on_device.set(np.asarray(array, order="C"))
        return on_device

    def download(self, array: Array) -> Array:
        """A copy of `array` on the host, once the device has finished with it."""
        if array.nbytes <= 2 * transfers.BUFFER_BYTES:
            return array.get()
        on_host = np.empty(array.shape, array.dtype)
        transfers.download(self.xp, self.upload(array), on_host, self.n_threads)
        return on_host

    def free_bytes(self) -> int:
        """What could still be allocated."""
        return free_device_bytes(self.xp)

    def launch(self, kernel: Any, blocks: int, threads: int, *arguments: Any) -> None:
        """Start a kernel, and do not wait for it.

        Parameters
        ----------
        kernel
            What `jit.kernel` returned, or a case of a `jit.specialised` kernel.
        blocks, threads
            The number of blocks, and of threads in each.
        *arguments
            Contiguous CuPy arrays of one or two dimensions, numbers, and named tuples of these.
            A Python number has 64 bits in the kernel, and a NumPy scalar keeps its type.
        """
        latest = {} if self._latest is None else self._latest
        launching.launch(self.xp, kernel, blocks, threads, arguments, latest)

    @contextmanager
    def reusing_arguments(self) -> Iterator[None]:
        """Within a block, a table that several launches take is read once, and is kept alive."""
        self._latest = {}
        try:
            yield
        finally:
            self._latest = None

    def for_each(self, kernel: Any, n_threads: int, *arguments: Any) -> None:
        """As `launch`, with at least `n_threads` threads, in whole warps."""
        if n_threads:
            self.launch(kernel, -(-n_threads // BLOCK), BLOCK, *arguments)
