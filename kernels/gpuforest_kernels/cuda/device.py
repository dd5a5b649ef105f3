"""All that the host code asks of a GPU."""

from typing import Any

import numpy as np

from gpuforest_kernels.cuda import launching
from gpuforest_kernels.host import free_device_bytes
from gpuforest_kernels.tables import Array

BLOCK = 128  # threads, unless a kernel asks for another number
_OLDEST = 70  # compute capability: `warps.lanes_like` uses an instruction that came with Volta


class Device:
    """CuPy's current device and stream.

    Parameters
    ----------
    xp
        The module `cupy`, which allocates, sorts and sums there.

    Raises
    ------
    RuntimeError
        If the GPU is too old for the kernels.
    """

    def __init__(self, xp: Any) -> None:
        capability = int(xp.cuda.Device().compute_capability)
        if capability < _OLDEST:
            raise RuntimeError(
                f"The cuda backend needs compute capability {_OLDEST / 10} or later, and this GPU "
                f"has {capability / 10}."
            )
        self.xp = xp

    def upload(self, array: Array) -> Array:
        """A contiguous array on the device, with the values of `array`, wherever that is."""
        if not isinstance(array, np.ndarray):
            return self.xp.asarray(array, order="C")
        # `cupy.asarray` would first copy it all to pinned memory, and then keep that memory.
        on_device = self.xp.empty(array.shape, array.dtype)
        if array.size:
            on_device.set(np.asarray(array, order="C"))
        return on_device

    def download(self, array: Array) -> Array:
        """A copy of `array` on the host, once the device has finished with it."""
        return array.get()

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
        launching.launch(self.xp, kernel, blocks, threads, arguments)

    def for_each(self, kernel: Any, n_threads: int, *arguments: Any) -> None:
        """As `launch`, with at least `n_threads` threads, in whole warps."""
        if n_threads:
            self.launch(kernel, -(-n_threads // BLOCK), BLOCK, *arguments)
