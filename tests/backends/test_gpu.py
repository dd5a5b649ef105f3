"""Both GPU backends on the real CuPy: on the device if there is one, and otherwise emulated."""

import pytest

import gpuforest as gf
from benchmarks.atlas import atlas
from gpuforest import doctor
from gpuforest.engine import backends
from tests.backends.cases import (
    CASES,
    assert_equals_cpu,
    counts,
    depth_over_one_hundred,
    rare_features,
)
from tests.gpu_plugin import HAS_GPU

pytestmark = pytest.mark.cupy


@pytest.mark.parametrize("name", backends.ON_GPU)
@pytest.mark.parametrize("case", CASES)
def test_equals_cpu(case, name):
    if name == "cupy" and case in (rare_features, depth_over_one_hundred) and not HAS_GPU:
        pytest.skip("it takes no path of its own on CuPy, and a minute to emulate")
    assert_equals_cpu(backends.choose(name), *case(1))


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES)
def test_cuda_equals_cpu_on_more_rows(case):
    assert_equals_cpu(backends.choose("cuda"), *case(100))


@pytest.mark.gpu
def test_an_atlas_of_300_types_equals_cpu():
    model = gf.RandomForestClassifier(10, oob_score=True, class_weight="balanced")
    assert_equals_cpu(backends.choose("cuda"), model, *atlas(50_000, 2000, 300), None)


def test_device_memory_stays_flat():
    import cupy

    pool, used = cupy.get_default_memory_pool(), []
    for _ in range(4):
        gf.RandomForestClassifier(2, backend="cuda").fit(*counts(100))
        used.append(pool.used_bytes())
    assert used[-1] <= used[1]


@pytest.mark.gpu
def test_doctor_finds_nothing_wrong():
    assert [line for line, ok in doctor.examine() if not ok] == []
