import numpy as np
import pytest
from hypothesis import settings

from tests.gpu_plugin import CAN_EMULATE, HAS_GPU

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")

if not (CAN_EMULATE or HAS_GPU):
    collect_ignore_glob = [
        "emulator/*",
        "test_gpu_*.py",
        "backends/test_cuda*.py",
        "backends/test_gpu_*.py",
    ]


@pytest.fixture(autouse=True)
def _seed_numpy():
    """`random_state=None` draws from NumPy's global generator, here as in scikit-learn."""
    np.random.seed(0)  # noqa: NPY002
