"""CuPy's own kernels, sorts and allocations on the mock driver."""

import ctypes
import math
import re
from functools import cache
from typing import Any

import numpy as np

from gpu_emulator.driver import mock_gpu
from gpu_emulator.ptx import Program
from gpu_emulator.ptx.building import cache_folder
from gpu_emulator.recording import Recording

POISON = 0x5B  # As in driver.c.
DYNAMIC_SHARED_BYTES = 32 * 1024

Shape = tuple[int, ...]


def configure() -> None:
    """Have CuPy hand the driver PTX, and keep it from the machine code in its wheel."""
    import cupy
    from cupy.cuda import compiler, thrust

    compiler._use_ptx = compiler._use_pch = True
    compiler._set_kernel_cache_backend(
        compiler._DiskKernelCacheBackend(str(cache_folder() / "cupy"))
    )
    cupy._core.set_routine_accelerators([])
    cupy._core.set_reduction_accelerators([])
    thrust.sort, thrust.argsort, thrust.lexsort = _sort, _argsort, _lexsort

    class Poison(cupy.cuda.MemoryHook):
        """A block that a pool hands out again could hold an earlier launch's right answer."""

        name = "poison"

        def malloc_postprocess(self, mem_ptr: int, size: int, **_: Any) -> None:
            if mem_ptr and not mock_gpu().is_idle:
                ctypes.memset(mem_ptr, POISON, size)

    Poison().__enter__()


@cache
def program(image: int) -> tuple[str, Program]:
    """The name and the program of the kernel whose PTX is at this address."""
    ptx = ctypes.string_at(image).decode()
    name = ctypes.string_at(image + len(ptx) + 1).decode()
    ptx = re.sub(rf"(?ms)^[.\w ]*\.entry (?!{name}\().*?^}}$", "", ptx)  # the module's others
    ptx = re.sub(r"(\.shared[^;]*)\[\]", rf"\1[{DYNAMIC_SHARED_BYTES}]", ptx)
    # CuPy asks for the active lanes only where a whole warp is together.
    ptx = re.sub(r"activemask\.b32\s+(%\w+)", r"mov.b32 \1, -1", ptx)
    # Thrust's headers leave dozens of variables that nothing uses.
    ptx = re.sub(
        r"\.global \.align \d+ \.\w+ (_Z\w+)[^;]*;",
        lambda found: found[0] if ptx.count(found[1]) > 1 else "",
        ptx,
    )
    return name, Program(ptx)


def host_array(address: int, shape: Shape, dtype: Any) -> np.ndarray:
    """NumPy's view of the mock device's memory."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not size:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, (ctypes.c_char * size).from_address(address))


def _sort(dtype: Any, data: int, _segments: int, shape: Shape, descending: bool = False) -> None:
    _charge_sort(math.prod(shape), np.dtype(dtype).itemsize, descending)
    if not mock_gpu().is_idle:
        host_array(data, shape, dtype).sort(kind="stable")


def _argsort(
    dtype: Any, order: int, data: int, _segments: int, shape: Shape, descending: bool = False
) -> None:
    _charge_sort(math.prod(shape), np.dtype(dtype).itemsize + 8, descending)
    if not mock_gpu().is_idle:
        keys = host_array(data, shape, dtype)
        host_array(order, shape, np.intp)[...] = keys.argsort(kind="stable")


def _lexsort(dtype: Any, order: int, keys: int, n_keys: int, length: int) -> None:
    for _ in range(n_keys):
        _charge_sort(length, 8)
    host_array(order, (length,), np.intp)[:] = np.lexsort(host_array(keys, (n_keys, length), dtype))


def _charge_sort(n_keys: int, item_bytes: int, descending: bool = False) -> None:
    """Thrust takes a second buffer from CuPy's pool, so a sort can run out of memory."""
    import cupy

    if descending:
        raise NotImplementedError("The emulation sorts only in ascending order.")
    cupy.cuda.alloc(n_keys * item_bytes)
    Recording.note_sort(n_keys)
