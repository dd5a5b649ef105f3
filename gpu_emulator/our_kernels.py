"""Our kernels on the mock driver: the PTX that ships, and the checks on each launch."""

import ctypes
import threading
from functools import cache, partial
from typing import Any

import numpy as np

from gpu_emulator import lines
from gpu_emulator.cupy_kernels import host_array
from gpu_emulator.ptx import Program
from gpu_emulator.ptx.building import cached_text
from gpu_emulator.ptx.compiling import architecture
from gpuforest_kernels.cuda import Device
from gpuforest_kernels.host import mapped

real_launch = Device.launch  # The emulation wraps it.

_pending = threading.local()  # The launch on its way to the driver.


def compiled(kernel: Any) -> Any:
    """What numba-cuda made of a kernel that has been launched."""
    (overload,) = kernel.overloads.values()
    return overload


@cache
def linked_ptx(kernel: Any, cc: tuple[int, int] = (9, 0)) -> str:
    """The PTX, after link-time optimisation, of a kernel that has been launched."""
    library = compiled(kernel).library
    # The machine code holds the compiler's version, and a name that follows our source.
    key = bytes(library.get_cubin().code) + repr(cc).encode()
    return cached_text(key, lambda: library.get_lto_ptx(architecture(cc)).rstrip("\0"))


@cache
def program(kernel: Any, cc: tuple[int, int]) -> Program:
    # Lines are not kept on disk: they change when the source moves, and the machine code does not.
    with_lines = partial(lines.linked_ptx, kernel, compiled(kernel).argument_types, cc)
    return Program(linked_ptx(kernel, cc), with_lines)


def launch_and_check(device: Any, kernel: Any, blocks: int, threads: int, arguments: tuple) -> list:
    """Make the real launch, and return NumPy's views of its arguments for the runner.

    What reached the driver must be just what the runner will make of those views.
    """
    views = [mapped(_host_view, argument) for argument in arguments]
    expected = _pending.expected = _parameters(tuple(views))
    _pending.received = None
    real_launch(device, kernel, blocks, threads, *arguments)
    assert len(kernel.overloads) == 1, (
        f"{kernel.__name__} was compiled twice: {_differences(*kernel.overloads)}"
    )
    assert _pending.received == (blocks, threads, expected), "the driver got other parameters"
    return views


def receive(blocks: int, threads: int, addresses: Any) -> None:
    """Note what the driver was given."""
    sizes = map(len, _pending.expected)
    parameters = [ctypes.string_at(addresses[i], size) for i, size in enumerate(sizes)]
    _pending.received = blocks, threads, parameters


def _host_view(array: Any) -> np.ndarray:
    if isinstance(array, np.ndarray):
        raise TypeError("an array on the host was passed to a kernel")
    return host_array(array.data.ptr, array.shape, array.dtype)


def _parameters(value: Any) -> list[bytes]:
    """The bytes of each parameter, as numba-cuda's own launcher lays them out."""
    if isinstance(value, tuple):
        return [parameter for field in value for parameter in _parameters(field)]
    if not isinstance(value, np.ndarray):
        return [np.array(value).tobytes()]
    address = value.ctypes.data if value.size else 0
    strides = [value.itemsize]
    for length in value.shape[:0:-1]:
        strides.insert(0, length * strides[0])
    words = 0, 0, value.size, value.itemsize, address, *value.shape, *strides
    return [word.to_bytes(8, "little") for word in words]


def _differences(first: tuple, *later: tuple) -> str:
    return "; ".join(f"{a} and {b}" for a, b in zip(first, later[-1], strict=True) if a != b)
