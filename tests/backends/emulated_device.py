"""Devices for tests to hand to `CudaBackend`."""

import pytest

from gpu_emulator import gpu
from gpu_emulator.driver import DEFAULT_BYTES, mock_gpu
from gpuforest_kernels.cuda import Device
from tests.gpu_plugin import HAS_GPU


class WatchedDevice(Device):
    """The GPU of a test marked `cupy`, real or emulated. It notes what is launched."""

    def __init__(self):
        import cupy

        super().__init__(cupy)
        self.launches = []  # (name, blocks, threads)
        self.kernels = set()  # Each case of a specialised kernel is one.

    def launch(self, kernel, blocks, threads, *arguments):
        self.launches.append((kernel.__name__, blocks, threads))
        self.kernels.add(kernel)
        super().launch(kernel, blocks, threads, *arguments)


class EmulatedDevice(WatchedDevice):
    """Plugs in the emulated GPU, with `free_bytes` of memory and these `gpu.Settings`.

    There is one such GPU, so the newest instance decides for all. `self.gpu` is its `MockGpu`,
    which has the size and the use of its memory. The test is skipped if a real GPU is in use.
    """

    def __init__(self, free_bytes=DEFAULT_BYTES, **settings):
        if HAS_GPU:
            pytest.skip("a real GPU is in use. To emulate, set CUDA_VISIBLE_DEVICES=''")
        self.gpu = mock_gpu()
        gpu.plug_in(free_bytes, **settings)
        super().__init__()
