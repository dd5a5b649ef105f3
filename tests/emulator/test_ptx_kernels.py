"""Compiled kernels compute what NumPy does."""

import math
from functools import cache

import numpy as np
import pytest
from numba import cuda

from tests.emulator.running import (
    FULL_WARP,
    assert_rows_equal,
    run,
)

pytestmark = pytest.mark.kernels

both_architectures = pytest.mark.parametrize("cc", [(7, 5), (9, 0)], ids=["sm_75", "sm_90"])


@cuda.jit
def integer_arithmetic(xs, ys, out):
    i = cuda.grid(1)
    x, y = xs[i], ys[i]
    ux, uy = np.uint64(x), np.uint64(y)
    out[0, i] = x * y + x - y
    out[1, i] = x // y
    out[2, i] = x % y
    out[3, i] = ux // uy
    out[4, i] = ux % np.uint64(1_000_003)
    out[5, i] = min(x, y) ^ max(x, y) >> 3
    out[6, i] = abs(x) | ~y << (i & 63)
    out[7, i] = cuda.libdevice.umul64hi(ux, uy)
    out[8, i] = cuda.libdevice.mul64hi(x, y)
    out[9, i] = cuda.popc(ux)
    out[10, i] = cuda.clz(ux)
    out[11, i] = cuda.brev(ux)
    out[12, i] = ux << np.uint64(13) | ux >> np.uint64(51)
    out[13, i] = np.int8(x) * np.uint16(y)


@both_architectures
def test_integer_arithmetic(cc):
    rng = np.random.default_rng(0)
    x, y = rng.integers(-(2**63), 2**63, (2, 256)) >> rng.integers(0, 64, (2, 256))
    x[:3] = 0, -1, 2**63 - 1
    y[y == 0] = 1
    ux, uy = x.view(np.uint64), y.view(np.uint64)
    out = np.zeros((14, 256), np.int64)
    run(integer_arithmetic, 4, 64, x, y, out, cc=cc)
    expected = [
        x * y + x - y,
        x // y,
        x % y,
        ux // uy,
        ux % 1_000_003,
        np.minimum(x, y) ^ np.maximum(x, y) >> 3,
        abs(x) | ~y << (np.arange(256) & 63),
        (ux.astype(object) * uy.astype(object) >> 64).astype(np.uint64),
        x.astype(object) * y.astype(object) >> 64,
        np.bitwise_count(ux),
        [64 - int(v).bit_length() for v in ux],
        np.array([int(f"{v:064b}"[::-1], 2) for v in ux], np.uint64),
        ux << 13 | ux >> 51,
        x.astype(np.int8).astype(np.int64) * y.astype(np.uint16),
    ]
    assert_rows_equal(out, expected)


@cuda.jit
def float_arithmetic(xs, ys, out):
    i = cuda.grid(1)
    x, y = xs[i], ys[i]
    out[0, i] = cuda.libdevice.dadd_rn(cuda.libdevice.dmul_rn(x, y), x)
    out[1, i] = x / y
    out[2, i] = math.sqrt(abs(x))
    out[3, i] = np.float32(x) / np.float32(y)
    out[4, i] = math.copysign(x, y)
    out[5, i] = cuda.libdevice.fmin(x, y)
    out[6, i] = cuda.libdevice.fmax(x, y)
    out[7, i] = (x < y) + 2 * (x >= y) + 4 * (x != y) + 8 * math.isnan(x) + 16 * math.isinf(y)
    out[8, i] = cuda.libdevice.rint(x)
    out[9, i] = np.float64(x).view(np.int64)
    out[10, i] = np.int64(x) if abs(x) < 1e18 else 0
    out[11, i] = math.log(abs(x))


@both_architectures
def test_float_arithmetic(cc):
    special = [0.5, 2.5, -3.5, -0.0, 1e-310, 1e300, np.inf, np.nan]
    x, y = np.random.default_rng(0).normal(0, 1000, (2, 128))
    x[:64], y[:64] = np.repeat(special, 8), np.tile(special, 8)
    out = np.zeros((12, 128))
    run(float_arithmetic, 1, 128, x, y, out, cc=cc)
    with np.errstate(all="ignore"):
        expected = [
            x * y + x,
            x / y,
            np.sqrt(abs(x)),
            x.astype(np.float32) / y.astype(np.float32),
            np.copysign(x, y),
            np.fmin(x, y),
            np.fmax(x, y),
            (x < y) + 2 * (x >= y) + 4 * (x != y) + 8 * np.isnan(x) + 16 * np.isinf(y),
            np.rint(x),
            x.view(np.int64),
            np.where(abs(x) < 1e18, np.trunc(x), 0),
        ]
        assert_rows_equal(out[:-1], expected)
        # libdevice and libm each round log to within an ulp, not always the same way.
        np.testing.assert_allclose(out[-1], np.log(abs(x)), rtol=5e-16)


@cache
def atomic_reductions(dtype):
    @cuda.jit
    def kernel(values, direct, staged):
        block = cuda.shared.array(4, dtype)
        t, value = cuda.threadIdx.x, values[cuda.grid(1)]
        if t < 4:
            block[t] = 0
        cuda.syncthreads()
        reduce_into(direct, value)
        reduce_into(block, value)
        cuda.syncthreads()
        if t < 4:
            staged[cuda.blockIdx.x, t] = block[t]

    return kernel


@cuda.jit(device=True)
def reduce_into(totals, value):
    cuda.atomic.add(totals, 0, value)
    cuda.atomic.min(totals, 1, value)
    cuda.atomic.max(totals, 2, value)
    cuda.atomic.or_(totals, 3, value & 0x155)


@both_architectures
@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint64])
def test_atomics(dtype, cc):
    def reductions(v):
        return [v.sum(), v.min(initial=0), v.max(initial=0), np.bitwise_or.reduce(v & 0x155)]

    values = np.random.default_rng(0).integers(-(2**20), 2**20, 120).astype(dtype)
    direct, staged = np.zeros(4, dtype), np.zeros((3, 4), dtype)
    run(atomic_reductions(dtype), 3, 40, values, direct, staged, cc=cc)
    assert_rows_equal([direct, *staged], map(reductions, [values, *values.reshape(3, 40)]))


def test_float_atomics():
    @cuda.jit
    def kernel(values, out):
        cuda.atomic.add(out, 0, values[cuda.grid(1)])
        cuda.atomic.max(out, 1, values[cuda.grid(1)])

    out = np.zeros(2)
    run(kernel, 2, 32, np.arange(64.0), out)
    assert out.tolist() == [2016, 63]


@cuda.jit
def cooperation(values, out):
    t = cuda.threadIdx.x
    value = values[t]
    odd = np.int32(value & 1)
    out[0, t] = cuda.shfl_sync(FULL_WARP, value, 5)
    out[1, t] = cuda.shfl_up_sync(FULL_WARP, value, 3)
    out[2, t] = cuda.shfl_down_sync(FULL_WARP, value, 3)
    out[3, t] = cuda.shfl_xor_sync(FULL_WARP, np.float64(value), 9)
    out[4, t] = np.uint32(cuda.ballot_sync(FULL_WARP, odd))
    out[5, t] = cuda.any_sync(FULL_WARP, t == 40)
    out[6, t] = cuda.all_sync(FULL_WARP, t != 40)
    out[7, t] = np.uint32(cuda.match_any_sync(FULL_WARP, value & 3))
    out[8, t] = cuda.match_all_sync(FULL_WARP, t // 48)[1]
    out[9, t] = cuda.syncthreads_count(odd)
    out[10, t] = cuda.syncthreads_or(np.int32(t == 40))
    out[11, t] = cuda.syncthreads_and(np.int32(t != 40))
    neighbours = cuda.shared.array(64, np.uint8)
    neighbours[t] = t
    cuda.syncwarp()
    out[12, t] = neighbours[t ^ 1]


@both_architectures
@pytest.mark.parametrize("schedule", range(3))
def test_warp_and_block_operations(cc, schedule):
    values = np.random.default_rng(0).integers(-(2**50), 2**50, 64)
    out = np.zeros((13, 64), np.int64)
    run(cooperation, 1, 64, values, out, cc=cc, schedule=schedule)
    t = np.arange(64)
    lane = t % 32
    my_warp = values.reshape(2, 32)[t // 32]
    lane_bits = 1 << np.arange(32)
    expected = [
        my_warp[:, 5],
        values[np.where(lane >= 3, t - 3, t)],
        values[np.where(lane < 29, t + 3, t)],
        values[t ^ 9],
        (my_warp & 1) @ lane_bits,
        t >= 32,
        t < 32,
        (my_warp & 3 == values[:, None] & 3) @ lane_bits,
        t < 32,
        (values & 1).sum(),
        1,
        0,
        t ^ 1,
    ]
    assert_rows_equal(out, expected)


def test_local_and_constant_arrays():
    weights = np.array([3, -1, 4, 1], np.int32)

    @cuda.jit
    def kernel(codes, out):
        t = cuda.threadIdx.x
        totals = cuda.local.array(4, np.int32)
        totals[:] = 0
        for code in codes[t]:
            totals[code] += weights[code]
            cuda.syncthreads()  # Lets the other threads use their arrays in between.
        for code in range(4):
            out[t, code] = totals[code]

    codes = np.random.default_rng(0).integers(0, 4, (40, 9), np.uint8)
    out = np.zeros((40, 4), np.int32)
    run(kernel, 1, 40, codes, out)
    assert_rows_equal(out, [np.bincount(row, minlength=4) * weights for row in codes])
