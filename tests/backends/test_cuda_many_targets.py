"""Boosting many targets on the GPU, with its kernels executed under race and bounds checks."""

import pytest
from hypothesis import given, settings

from benchmarks.meters import MeteredDevice
from gpuforest_kernels.cuda import CudaBackend, Tuning
from tests.backends.emulated_device import EmulatedDevice
from tests.engine.test_boosting_many_targets import (
    SMALL,
    assert_equals_cpu,
    boost,
    problem,
    rounds_of,
)

pytestmark = pytest.mark.kernels


@settings(max_examples=12)
@given(*SMALL)
def test_any_small_job_equals_cpu(n_rows, n_targets, n_candidates, min_leaf):
    X, Y = problem(n_rows, n_rows, n_targets)
    assert_equals_cpu(CudaBackend(EmulatedDevice()), X, Y, rounds_of(X, 3, n_candidates, min_leaf))


def test_short_launches_and_little_memory_give_the_same():
    X, Y = problem(700, 0, 70)
    for device, tuning in (EmulatedDevice, Tuning(launch_cost=40_000)), (small_device, Tuning()):
        backend = CudaBackend(device(), tuning)
        assert_equals_cpu(backend, X, Y, rounds_of(X, 1))
        assert sum(name == "place_residuals" for name, *_ in backend.device.launches) > 1


def small_device():
    return EmulatedDevice(1 << 20)


def test_nothing_crosses_to_or_from_the_host_for_a_cell_in_a_round():
    def n_bytes(n_rows, n_rounds):
        (X, Y), device = problem(n_rows, 0), MeteredDevice(EmulatedDevice())
        boost(X, Y, rounds_of(X, n_rounds), CudaBackend(device))
        return device.bytes_up + device.bytes_down

    assert n_bytes(400, 3) - n_bytes(400, 1) == n_bytes(100, 3) - n_bytes(100, 1)
