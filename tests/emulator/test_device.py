"""The emulated GPU is there only when asked for, and its memory behaves as a device's does."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gpu_emulator import gpu
from gpuforest.engine import backends
from tests.backends.emulated_device import EmulatedDevice

pytestmark = pytest.mark.kernels


def test_the_gpu_comes_and_goes():
    EmulatedDevice()
    assert backends.why_unusable("cupy") is None
    gpu.unplug()
    assert not backends.gpu_is_present()
    assert "cudaErrorNoDevice" in backends.why_unusable("cupy")
    assert backends.choose("auto").name == "cpu"


def test_memory_is_counted_and_runs_out():
    device = EmulatedDevice(free_bytes=10_240)
    before = device.gpu.device_bytes
    held = device.xp.empty(8192, np.uint8)
    assert device.gpu.device_bytes - before == held.nbytes
    assert device.free_bytes() == 2048
    with pytest.raises(MemoryError):
        device.xp.empty(4096, np.uint8)
    with pytest.raises(MemoryError):
        held.sort()


def test_pinned_memory_is_counted():
    device = EmulatedDevice()
    before = device.gpu.pinned_bytes
    held = device.xp.cuda.alloc_pinned_memory(4096)
    assert device.gpu.pinned_bytes - before == held.size() == 4096


def test_memory_that_the_pool_hands_out_again_is_poisoned():
    device = EmulatedDevice()
    address = device.xp.zeros(4, np.uint8).data.ptr
    fresh = device.xp.empty(4, np.uint8)
    assert fresh.data.ptr == address
    assert device.download(fresh).all()


def run_emulated(*arguments):
    command = [sys.executable, "-m", "gpu_emulator", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def test_any_program_can_run_on_it(tmp_path):
    EmulatedDevice()  # which skips this where a real GPU is in use
    script = tmp_path / "script.py"
    script.write_text("import sys, cupy\nprint(cupy.arange(int(sys.argv[1])).sum())\n")
    done = run_emulated("--fast", script, "5")
    assert done.stdout == "10\n", done.stderr


STRAY_WRITE = """
from gpuforest_kernels.cuda import Device
from gpuforest_kernels.cuda.jit import cuda
import cupy
@cuda.jit
def stray(values):
    values[cuda.grid(1)] = 1
Device(cupy).launch(stray, 1, 32, cupy.empty(4))
"""


def test_a_fault_names_the_line_where_the_kernel_is_now(tmp_path):
    """Both scripts compile to the same machine code, which is the key of the cache on disk."""
    EmulatedDevice()
    for name, blank_lines in ("first.py", 0), ("moved.py", 5):
        script = tmp_path / name
        script.write_text("\n" * blank_lines + STRAY_WRITE)
        assert f" at {script}:{blank_lines + 7}" in run_emulated(script).stderr
