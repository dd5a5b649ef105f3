"""Put the mock driver in this process, in the place of NVIDIA's driver and runtime."""

import ctypes
import os
import sys
from functools import cache
from pathlib import Path

from gpu_emulator.ptx.building import build

DRIVER = "libcuda.so.1"
DEFAULT_BYTES = 2**33

LaunchHandler = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_void_p, *[ctypes.c_uint] * 3, ctypes.POINTER(ctypes.c_void_p)
)


class MockGpu(ctypes.Structure):
    """The state of driver.c. Any field may be read or set."""

    _fields_ = (
        ("is_plugged_in", ctypes.c_uint64),
        ("memory_bytes", ctypes.c_uint64),  # An allocation beyond this fails.
        ("device_bytes", ctypes.c_uint64),  # In use, counting what CuPy's pool holds back.
        ("peak_device_bytes", ctypes.c_uint64),
        ("pinned_bytes", ctypes.c_uint64),
        ("peak_pinned_bytes", ctypes.c_uint64),
        ("sectors_moved", ctypes.c_uint64),
        ("allocations", ctypes.c_uint64),
        ("bytes_up", ctypes.c_uint64),
        ("bytes_down", ctypes.c_uint64),
        ("is_idle", ctypes.c_uint64),
        ("answers", ctypes.c_void_p),
        ("answer_bytes", ctypes.c_uint64),
        ("on_launch", LaunchHandler),
    )


@cache
def mock_gpu() -> MockGpu:
    """Load the driver, with its device unplugged. The first call must come before CuPy's import.

    Whoever opens the driver by name afterwards gets this one, because it is already loaded under
    that name. No environment variable is set, so no subprocess finds it.
    """
    if "cupy" in sys.modules:
        raise RuntimeError("The mock driver must be loaded before CuPy is imported.")
    if _is_loaded(DRIVER):
        raise RuntimeError('NVIDIA\'s driver is loaded. To emulate, set CUDA_VISIBLE_DEVICES="".')
    source = Path(__file__).with_name("driver.c").read_text()
    library = ctypes.CDLL(str(build(source, "-O1", f"-Wl,-soname,{DRIVER},-Bsymbolic")))
    _replace_runtime(library)
    return MockGpu.in_dll(library, "mock")


def _is_loaded(name: str) -> bool:
    try:
        ctypes.CDLL(name, os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def _replace_runtime(library: ctypes.CDLL) -> None:
    """CuPy, from 14.3, takes the runtime's functions from a Cython module's table of exports."""
    from cuda.bindings import cyruntime

    prototype = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
    set_pointer = prototype(("PyCapsule_SetPointer", ctypes.pythonapi))
    for name, capsule in cyruntime.__pyx_capi__.items():
        if function := getattr(library, name.removesuffix("_v2"), None):
            set_pointer(capsule, ctypes.cast(function, ctypes.c_void_p))
