"""The cuda backend equals cpu, with its compiled kernels executed under race and bounds checks."""

import re

import numpy as np
import pytest
from hypothesis import given

import gpuforest as gf
from benchmarks.meters import MeteredDevice, using
from gpuforest_kernels.cuda import CudaBackend, Tuning
from gpuforest_kernels.cuda.growing import Grower
from gpuforest_kernels.cuda.jit import KERNELS
from tests.backends import cases
from tests.backends.cases import CASES, assert_equals_cpu
from tests.backends.emulated_device import EmulatedDevice
from tests.emulation.our_kernels import linked_ptx

pytestmark = pytest.mark.kernels

# Small data takes all three paths, or else takes one path for every node.
TUNINGS = {
    "mixed": Tuning(most_middling=60, huge_threads=64, blocks=8),
    "middling": Tuning(most_tiny=0, blocks=1),
    "huge": Tuning(most_tiny=0, most_middling=0, huge_threads=96, blocks=64),
}


@pytest.mark.parametrize("tuning", TUNINGS)
@pytest.mark.parametrize("case", CASES)
def test_equals_cpu(case, tuning):
    assert_equals_cpu(CudaBackend(EmulatedDevice(), TUNINGS[tuning]), *case(1))


@pytest.mark.parametrize("case", CASES)
def test_equals_cpu_when_compiled_for_sm_75(case):
    assert_equals_cpu(CudaBackend(EmulatedDevice(cc=(7, 5)), TUNINGS["mixed"]), *case(1))


@given(cases.small_fits())
def test_any_small_fit_equals_cpu(fit):
    assert_equals_cpu(CudaBackend(EmulatedDevice(), TUNINGS["mixed"]), *fit)


def test_default_tuning_reaches_every_kernel_and_every_size_of_node():
    device, model = EmulatedDevice(), gf.RandomForestClassifier(1, min_samples_split=20)
    assert_equals_cpu(CudaBackend(device), model, *cases.counts(7000), None)
    assert {name for name, _, _ in device.launches} == set(KERNELS)
    assert {threads for name, _, threads in device.launches if name == "search_large"} == {32, 256}


def test_the_deep_and_wide_cases_are_so():
    model, X, y, _ = cases.depth_over_one_hundred(1)
    assert model.fit(X, y).get_depth() > 100
    model, X, y, _ = cases.three_hundred_classes(1)
    assert len(model.fit(X, y).classes_) == 300


@pytest.mark.parametrize("cc", [(7, 5), (9, 0)])
def test_no_product_can_be_fused_with_a_sum(cc):
    """Past PTX, where the runner cannot see, ptxas may fuse any multiply not marked `.rn`."""
    device = EmulatedDevice()
    assert_equals_cpu(CudaBackend(device, TUNINGS["mixed"]), *cases.gini(1))
    assert {kernel.__name__ for kernel in device.kernels} == set(KERNELS)
    for kernel in device.kernels:
        ptx = linked_ptx(kernel, cc)
        assert f".target sm_{cc[0]}{cc[1]}" in ptx
        assert not re.findall(r"\b(?:fma\.\w+|mad\.\w+|mul)\.f(?:32|64)", ptx), kernel.__name__


def test_work_for_a_level_does_not_grow_with_trees_or_nodes():
    def counts(n_trees, n_rows, depth):
        device = MeteredDevice(EmulatedDevice())
        with using(CudaBackend(device, Tuning(most_tiny=0))):
            gf.RandomForestClassifier(n_trees, max_depth=depth).fit(*cases.counts(n_rows))
        return np.array([device.launches.total(), device.synchronisations])

    assert counts(1, 200, 3).tolist() == counts(12, 600, 3).tolist()
    assert (counts(12, 600, 4) - counts(12, 600, 3)).tolist() == [8, 2]


def test_little_memory_gives_smaller_batches_and_the_same_forest():
    device = EmulatedDevice(free_bytes=130_000)
    X, y = cases.counts(200, 90)
    assert_equals_cpu(CudaBackend(device), gf.RandomForestClassifier(5), X, y, None)
    names = [name for name, _, _ in device.launches]
    assert names.count("plant_roots") == 3
    assert names.count("cut_features") > 1


def test_values_that_do_not_fit_the_device_are_binned_by_the_host():
    device, model = EmulatedDevice(free_bytes=60_000), gf.AdaBoostClassifier(n_estimators=2)
    assert_equals_cpu(CudaBackend(device), model, *cases.counts(100, 400), None)
    assert "cut_features" not in {name for name, _, _ in device.launches}


def test_a_batch_that_runs_out_of_memory_is_halved(monkeypatch):
    grow = Grower.grow

    def grow_at_most_two(self, n_draws):
        if len(self.batch.seed) > 2:
            raise MemoryError
        return grow(self, n_draws)

    monkeypatch.setattr(Grower, "grow", grow_at_most_two)
    assert_equals_cpu(CudaBackend(EmulatedDevice()), *cases.gini(1))


@pytest.mark.parametrize("free", [1000, 20_000])
def test_too_little_memory_is_named_and_the_next_fit_works(free):
    device, model = EmulatedDevice(free_bytes=free), gf.RandomForestClassifier(2, backend="cuda")
    with using(CudaBackend(device)):
        with pytest.raises(MemoryError, match=rf"needs about [\d,]+ bytes, and .*{free:,}"):
            model.fit(*cases.counts(200))
        device.gpu.memory_bytes = 2**30
        assert model.fit(*cases.counts(200)).backend_ == "cuda"
