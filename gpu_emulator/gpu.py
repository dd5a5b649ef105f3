"""The emulated GPU of this process: plugging it in, and where each launch goes."""

import ctypes
import gc
import os
import timeit
import traceback
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from gpu_emulator import cupy_kernels, our_kernels
from gpu_emulator.driver import DEFAULT_BYTES, LaunchHandler, mock_gpu
from gpu_emulator.recording import Recording
from gpuforest.engine import backends

LAUNCH_FAILED = 719  # The driver's code.


@dataclass
class Settings:
    """How our kernels are executed."""

    cc: tuple[int, int] = (9, 0)  # The compute capability that they are linked for.
    check_races: bool = True
    schedule: int = 0  # Each launch takes the next,
    keeps_order: bool = False  # unless blocks are to start in their order, as on a GPU.


settings = Settings()


def plug_in(free_bytes: int = DEFAULT_BYTES, **changes: Any) -> None:
    """Make the GPU appear, with this much memory free and these changes to the default settings.

    Until `unplug`, it is found and used as a real one is, whatever asks for it in this process.
    """
    gpu = mock_gpu()
    if not gpu.is_plugged_in:
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        gpu.is_plugged_in = True
        _connect()
        _forget_probes()
    vars(settings).update(vars(Settings(**changes)))
    _empty_pools()
    gpu.memory_bytes = gpu.device_bytes + free_bytes
    gpu.peak_device_bytes, gpu.peak_pinned_bytes = gpu.device_bytes, gpu.pinned_bytes


def unplug() -> None:
    """Leave a driver that has no device."""
    if _connect.cache_info().currsize and mock_gpu().is_plugged_in:
        _empty_pools()
        mock_gpu().is_plugged_in = False
        _forget_probes()


def launch_seconds(device: Any, kernel: Any, blocks: int, threads: int, *arguments: Any) -> float:
    """The host's time for a launch, at best, with a driver that returns at once."""
    launch = partial(our_kernels.real_launch, device, kernel, blocks, threads, *arguments)
    mock_gpu().on_launch = LaunchHandler()
    try:
        return min(timeit.repeat(launch, number=20, repeat=10)) / 20
    finally:
        mock_gpu().on_launch = _on_launch


def _empty_pools() -> None:
    import cupy

    if cupy.get_default_memory_pool().used_bytes():
        gc.collect()
    cupy.get_default_memory_pool().free_all_blocks()
    cupy.get_default_pinned_memory_pool().free_all_blocks()


def _forget_probes() -> None:
    """The engine and numba-cuda each remember whether they found a device."""
    from gpuforest_kernels.cuda.jit import cuda

    for function in vars(backends).values():
        if hasattr(function, "cache_clear"):
            function.cache_clear()
    driver = cuda.cudadrv.driver.driver
    if driver.initialization_error:
        driver.is_initialized, driver.initialization_error = False, None


@cache
def _connect() -> None:
    from gpuforest_kernels.cuda import Device

    cupy_kernels.configure()
    mock_gpu().on_launch = _on_launch
    Device.launch = _emulated_launch  # type: ignore[method-assign, assignment]


def _emulated_launch(device: Any, kernel: Any, blocks: int, threads: int, *arguments: Any) -> None:
    """Launch for real, check what reached the driver, and execute the kernel."""
    views = our_kernels.launch_and_check(device, kernel, blocks, threads, arguments)
    program = our_kernels.program(kernel, settings.cc)
    settings.schedule += not settings.keeps_order
    program.launch(
        blocks,
        threads,
        *views,
        schedule=settings.schedule,
        check_races=settings.check_races,
        meter=Recording.note_launch(kernel.__name__, program, blocks, threads, kernel),
    )


@LaunchHandler
def _on_launch(image: int, blocks: int, threads: int, shared_bytes: int, parameters: Any) -> int:
    try:
        if ctypes.string_at(image, 4) == b"\x7fELF":
            our_kernels.receive(blocks, threads, parameters)
        else:
            name, program = cupy_kernels.program(image)
            meter = Recording.note_launch(name, program, blocks, threads)
            program.launch_unchecked(blocks, threads, parameters, meter)
    except BaseException:  # It cannot be raised through C.
        traceback.print_exc()
        return LAUNCH_FAILED
    return 0
