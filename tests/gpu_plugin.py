"""Give tests the real GPU or the emulated one.

pyproject.toml has pytest load this before other packages' plugins, some of which import CuPy.
"""

import os
import shutil
import subprocess
import sys
from importlib.metadata import distributions
from importlib.util import find_spec

import pytest
from packaging.version import Version


def _has_real_gpu():
    """Another process asks, because the mock cannot replace a driver that has been loaded."""
    ask = "import ctypes, sys; sys.exit(ctypes.CDLL('libcuda.so.1').cuInit(0) != 0)"
    return subprocess.run([sys.executable, "-c", ask], capture_output=True).returncode == 0


def _cupy_can_be_emulated():
    """Before 14.3, NVIDIA's runtime is linked into CuPy, where the mock cannot replace it."""
    found = [d for name in ("cupy-cuda12x", "cupy-cuda13x") for d in distributions(name=name)]
    return any(Version(distribution.version) >= Version("14.3") for distribution in found)


HAS_PACKAGES = all(map(find_spec, ["cupy", "numba_cuda"]))
HAS_GPU = HAS_PACKAGES and _has_real_gpu()
HAS_COMPILER = sys.platform == "linux" and shutil.which("gcc") is not None
CAN_EMULATE = HAS_PACKAGES and HAS_COMPILER and _cupy_can_be_emulated()
NEEDS = 'Linux, gcc, and the extra "cuda12" or "cuda13" with CuPy 14.3 or later'

if os.environ.get("CI") and not CAN_EMULATE:
    raise RuntimeError(f"In CI the kernel and CuPy tests may not be skipped. They need {NEEDS}.")
if CAN_EMULATE and not HAS_GPU:
    from gpu_emulator.driver import mock_gpu

    mock_gpu()  # It has no device until a test plugs one in.


def pytest_report_header():
    if HAS_GPU:
        return "GPU: real. To run the tests that need the emulated one, set CUDA_VISIBLE_DEVICES=''"
    return "GPU: emulated" if CAN_EMULATE else f"the kernel tests are left out: they need {NEEDS}"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Under `--dist loadgroup`, one worker takes the GPU's tests. Two would compile all twice."""
    for item in items if config.pluginmanager.hasplugin("xdist") else ():
        uses_gpu = item.get_closest_marker("kernels") or item.get_closest_marker("cupy")
        file = item.nodeid.partition("::")[0]
        item.add_marker(pytest.mark.xdist_group("gpu" if uses_gpu else file))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("no GPU")
    if item.get_closest_marker("cupy") and not (HAS_GPU or CAN_EMULATE):
        pytest.skip(f"without a GPU this needs {NEEDS}")
    if item.get_closest_marker("kernels") and not CAN_EMULATE:
        pytest.skip(f"this needs {NEEDS}")


@pytest.fixture(autouse=True)
def _emulated_gpu(request):
    """Plug it in for a test marked `cupy`, and take it out after any test that used it."""
    if request.node.get_closest_marker("cupy") and not HAS_GPU:
        from gpu_emulator.gpu import plug_in

        plug_in()
    yield
    if emulation := sys.modules.get("gpu_emulator.gpu"):
        emulation.unplug()
