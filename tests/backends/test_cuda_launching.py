"""`Device` hands kernels what they expect, and `jit` compiles each case once."""

import gc
import threading
import warnings
from typing import NamedTuple

import numpy as np
import pytest

from gpuforest_kernels.cuda import jit
from gpuforest_kernels.cuda.jit import cuda
from tests.backends.emulated_device import EmulatedDevice, WatchedDevice

pytestmark = pytest.mark.cupy


class Inner(NamedTuple):
    table: object
    empty: object
    small: np.int16


class Outer(NamedTuple):
    whole: int
    inner: Inner
    single: np.float32
    double: float
    flag: bool
    unsigned: np.uint64


def unlisted(define):
    """A kernel of the tests must not count as one of the package's."""
    return jit.KERNELS.pop(define.__name__)


@unlisted
@jit.kernel
def read_everything(outer, out):
    table = outer.inner.table
    if cuda.grid(1) == 0:
        out[0], out[1], out[2] = outer.whole, outer.inner.small, outer.single
        out[3], out[4], out[5] = outer.double, outer.flag, outer.unsigned
        out[6], out[7], out[8] = table[1][2], table.size, len(outer.inner.empty)


def define_scaling(factor):
    @jit.device_function
    def scaled(value):
        return value * factor

    def scale(values):
        if cuda.grid(1) < len(values):
            values[cuda.grid(1)] = scaled(values[cuda.grid(1)])

    return scale


scale = unlisted(jit.specialised(define_scaling, max_registers=32))


def test_every_kind_of_argument_arrives():
    device = WatchedDevice()
    table = device.upload(np.arange(12, dtype=np.uint8).reshape(4, 3))
    inner = Inner(table[1:], device.upload(np.empty((0, 5))), np.int16(-7))
    outer = Outer(-(2**40), inner, np.float32(1.5), 0.1, True, np.uint64(2**63))
    out = device.xp.empty(9)
    device.launch(read_everything, 1, 32, outer, out)
    assert device.download(out).tolist() == [-(2**40), -7, 1.5, 0.1, 1, 2**63, 8, 9, 0]


def test_each_case_has_its_own_constants():
    device = WatchedDevice()
    values = device.upload(np.arange(200))
    for factor in 2, -2, 2:
        device.for_each(scale(factor), len(values), values)
    np.testing.assert_array_equal(device.download(values), np.arange(200) * -8)
    assert device.launches == [("define_scaling", 2, 128)] * 3
    assert {kernel.constants for kernel in device.kernels} == {(2,), (-2,)}


def test_a_case_that_calls_a_closure_is_found_on_disk():
    device = WatchedDevice()
    values, again = device.upload(np.arange(3)), unlisted(jit.specialised(define_scaling))
    device.for_each(scale(2), 3, values)
    device.for_each(again(2), 3, values)
    assert sum(again(2).stats.cache_hits.values()) == 1
    assert device.download(values).tolist() == [0, 4, 8]


def test_a_new_thread_can_launch():
    device = WatchedDevice()
    values = device.upload(np.arange(3))
    thread = threading.Thread(target=device.for_each, args=(scale(2), 3, values))
    thread.start()
    thread.join()
    assert device.download(values).tolist() == [0, 2, 4]


def test_launching_touches_no_warning_filters(monkeypatch):
    device = WatchedDevice()
    values = device.upload(np.arange(3))
    device.for_each(scale(2), 3, values)
    with monkeypatch.context() as patch:
        for name in "catch_warnings", "simplefilter", "filterwarnings", "warn":
            patch.delattr(warnings, name)
        device.for_each(scale(2), 3, values)
    assert device.download(values).tolist() == [0, 4, 8]


def test_a_strided_array_is_refused():
    device = WatchedDevice()
    with pytest.raises(ValueError, match="contiguous"):
        device.for_each(scale(2), 3, device.upload(np.arange(6))[::2])


@pytest.mark.parametrize("array", [np.arange(6).reshape(2, 3).T, np.empty((0, 2)), np.ones(3) > 0])
def test_an_upload_is_contiguous_and_comes_back(array):
    device = WatchedDevice()
    uploaded = device.upload(array)
    assert uploaded.flags.c_contiguous
    np.testing.assert_array_equal(device.download(uploaded), array, strict=True)


def test_an_upload_takes_no_pinned_memory():
    device = EmulatedDevice()
    before = device.gpu.peak_pinned_bytes
    device.upload(np.zeros(10**6))
    assert device.gpu.peak_pinned_bytes == before


@pytest.mark.parametrize("is_on_disk", [False, True])
def test_compiling_keeps_no_argument_alive(is_on_disk, tmp_path, monkeypatch):
    """Numba leaves cycles of garbage that reach the frames of its callers."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("numba.cuda.config.CACHE_DIR", str(tmp_path))
    device = WatchedDevice()
    pool = device.xp.get_default_memory_pool()
    for _ in range(1 + is_on_disk):
        fresh = unlisted(jit.specialised(define_scaling))(2)
        gc.collect()
        before = pool.used_bytes()
        gc.disable()
        try:
            device.for_each(fresh, 3, device.upload(np.arange(3)))
            kept = pool.used_bytes() - before
        finally:
            gc.enable()
    assert sum(fresh.stats.cache_hits.values()) == is_on_disk
    assert kept == 0
