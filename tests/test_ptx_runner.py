"""The PTX runner computes what NumPy does, and catches the faults that it claims to."""

import inspect
import math
import re
import runpy
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

pytest.importorskip("numba_cuda")

from numba import cuda, typeof

from tests.ptx import KernelFault, Program, UnsupportedPtx, building, compile_ptx

pytestmark = pytest.mark.kernels

FULL_WARP = 0xFFFFFFFF
both_architectures = pytest.mark.parametrize("cc", [(7, 5), (9, 0)], ids=["sm_75", "sm_90"])


@cache
def compiled(kernel, argtypes, cc):
    return Program(compile_ptx(kernel, argtypes, cc))


def run(kernel, blocks, threads, *args, cc=(9, 0), schedule=0):
    program = compiled(kernel, tuple(map(typeof, args)), cc)
    program.launch(blocks, threads, *args, schedule=schedule)


def assert_rows_equal(actual, expected):
    for i, (row, wanted) in enumerate(zip(actual, expected, strict=True)):
        np.testing.assert_array_equal(row, np.asarray(wanted).astype(row.dtype), f"row {i}")


# Compiled kernels against NumPy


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


# Single instructions, for the forms and edge cases that the compiler cannot be made to emit


def module(body, parameters=""):
    return f".visible .entry test({parameters})\n{{\n{body}\n}}"


def evaluate(code, *inputs):
    """Run `code` with its inputs in %r1, %r2 and %r3, and return %r0."""
    array = ", ".join(f".param .u64 out{i}" for i in range(7))
    body = f"""
        .reg .b64 %r<4>, %out;
        .reg .pred %p<3>;
        ld.param.v2.u64 {{%r1, %r2}}, [inputs];
        ld.param.u64 %r3, [inputs+16];
        ld.param.u64 %out, [out4];
        {code};
        st.global.u64 [%out], %r0;
        ret;"""
    out = np.zeros(2, np.uint64)
    out[1] = 0x8000_0001_0000_0002
    program = Program(module(body, f"{array}, .param .align 8 .b8 inputs[24]"))
    program.launch(1, 1, out, (*inputs, 0, 0, 0)[:3])
    return int(out[0])


def bits(value):
    return int(np.float64(value).view(np.uint64))


@pytest.mark.parametrize(
    ("code", "inputs", "expected"),
    [
        ("mul.hi.s32 %r0, %r1, %r2", (-(2**31), 6), -3),
        ("mad.wide.s32 %r0, %r1, %r2, %r3", (-2, 3, 1), -5),
        ("div.s64 %r0, %r1, %r2", (-(2**63), -1), 0),
        ("rem.s32 %r0, %r1, %r2", (-7, 2), -1),
        ("shl.b32 %r0, %r1, %r2", (1, 32), 0),
        ("shr.s32 %r0, %r1, %r2", (-8, 99), -1),
        ("shf.l.wrap.b32 %r0, %r1, %r2, %r3", (0xAB000000, 0x12, 40), 0x12AB),
        ("shf.r.clamp.b32 %r0, %r1, %r2, %r3", (1, 2, 40), 2),
        ("clz.b32 %r0, %r1", (0,), 32),
        ("brev.b32 %r0, %r1", (6,), 0x60000000),
        ("bfind.u64 %r0, %r1", (2**40 + 1,), 40),
        ("bfind.s32 %r0, %r1", (-1,), -1),
        ("bfind.shiftamt.u32 %r0, %r1", (5,), 29),
        ("bfe.u32 %r0, %r1, %r2, %r3", (0xABCD, 4, 8), 0xBC),
        ("bfe.s32 %r0, %r1, %r2, %r3", (0xABCD, 4, 8), 0xBC - 256),
        ("bfe.s32 %r0, %r1, %r2, %r3", (0x80000000, 28, 8), -8),
        ("bfi.b32 %r0, %r1, %r2, %r3, 8", (0xF12, 0xABCD, 4), 0xA12D),
        ("prmt.b32 %r0, %r1, %r2, %r3", (0x33221180, 0x77665544, 0x8714), 0xFF771144),
        ("lop3.b32 %r0, %r1, %r2, %r3, 0xCA", (0xFF00, 0x1234, 0xABCD), 0x12CD),
        ("cvt.rni.s32.f64 %r0, %r1", (bits(-2.5),), -2),
        ("cvt.rzi.s32.f64 %r0, %r1", (bits(1e30),), 2**31 - 1),
        ("cvt.rzi.u32.f64 %r0, %r1", (bits(-3),), 0),
        ("add.f32 %r0, %r1, %r2", (1, 2), 3),
        ("add.ftz.f32 %r0, %r1, %r2", (1, 2), 0),
        (
            ".shared .align 4 .b8 tile[8]; .reg .b32 %at; mov.u32 %at, tile; add.s32 %at, %at, -4;"
            "st.shared.u32 [%at+8], %r1; ld.shared.u32 %r0, [tile+4]",
            (7,),
            7,
        ),
        ("min.f64 %r0, %r1, %r2; shr.u64 %r0, %r0, 63", (bits(0), bits(-0.0)), 1),
        ("testp.finite.f64 %p0, %r1; selp.u32 %r0, 5, 6, %p0", (bits(np.inf),), 6),
        ("setp.ne.f64 %p0, %r1, %r2; selp.u32 %r0, 5, 6, %p0", (bits(np.nan), 0), 6),
        (
            "setp.eq.u32 %p0, %r3, 1; setp.lt.and.s32 %p0|%p1, %r1, %r2, !%p0;"
            "selp.u32 %r1, 10, 20, %p0; selp.u32 %r2, 1, 2, %p1; add.u32 %r0, %r1, %r2",
            (5, -5, 0),
            21,
        ),
        ("mov.u32 %r0, 1; { .reg .b32 %r0; mov.u32 %r0, 2; }", (), 1),
        ("ld.global.nc.v2.u32 {%r1, %r2}, [%out+8]; sub.u32 %r0, %r2, %r1", (), 2**31 - 1),
        (
            "$table: .branchtargets $a, $b; mov.u32 %r0, 0; brx.idx %r1, $table;"
            "$a: add.u32 %r0, %r0, 10; $b: add.u32 %r0, %r0, 1",
            (1,),
            1,
        ),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_low_word_of_instruction(code, inputs, expected):
    assert evaluate(code, *inputs) % 2**32 == expected % 2**32


@pytest.mark.parametrize(
    "code",
    [
        "sin.approx.f32 %r0, %r1",
        "add.rz.f64 %r0, %r1, %r2",
        "add.sat.s32 %r0, %r1, %r2",
        "mov.u32 %r0, %clock",
        "bar.sync 1, 64",
        "{ .param .b64 argument; call.uni pow, (argument); }",
        ".extern .shared .align 4 .b8 dynamic[]",
    ],
)
def test_unknown_ptx_raises(code):
    with pytest.raises(UnsupportedPtx):
        evaluate(code)


# Arguments and limits


class Settings(NamedTuple):
    enabled: bool
    scale: np.float32
    shift: np.int16


class Inputs(NamedTuple):
    matrix: np.ndarray
    settings: Settings
    keep: np.ndarray
    nothing: np.ndarray


@cuda.jit
def transform(inputs, offset, out):
    row, column = cuda.blockIdx.x, cuda.threadIdx.x
    settings = inputs.settings
    if settings.enabled and inputs.keep[row]:
        scaled = inputs.matrix[row, column] * settings.scale
        out[row, column] = scaled + settings.shift + offset + inputs.nothing.size


@pytest.mark.parametrize(("enabled", "order"), [(True, "C"), (False, "C"), (np.True_, "F")])
def test_nested_arguments(enabled, order):
    matrix = np.arange(12.0).reshape(3, 4).copy(order)
    matrix.flags.writeable = False
    keep = np.array([True, False, True])
    inputs = Inputs(matrix, Settings(enabled, np.float32(0.5), np.int16(-3)), keep, np.empty(0))
    out = np.zeros((3, 4))
    run(transform, 3, 4, inputs, -10, out)
    np.testing.assert_array_equal(out, (matrix * 0.5 - 13) * keep[:, None] * enabled)


def test_fifty_arrays():
    @cuda.jit
    def kernel(arrays):
        arrays[cuda.threadIdx.x][0] = cuda.threadIdx.x

    table = np.zeros((50, 1), np.int32)
    run(kernel, 1, 50, tuple(table))
    np.testing.assert_array_equal(table[:, 0], np.arange(50))


@cuda.jit
def copy(source, target):
    i = cuda.grid(1)
    target[i] = source[i]  # faulty


def test_one_array_passed_twice():
    values = np.arange(9)
    run(copy, 1, 9, values, values)
    with pytest.raises(KernelFault, match=r"^race"):
        run(copy, 1, 8, values[1:], values[:-1])


def test_schedule_changes_the_order_of_threads():
    @cuda.jit
    def take_tickets(counter, tickets):
        tickets[cuda.grid(1)] = cuda.atomic.add(counter, 0, 1)

    tickets = np.zeros((4, 128), np.int32)
    for schedule, row in enumerate(tickets):
        run(take_tickets, 2, 64, np.zeros(1, np.int32), row, schedule=schedule)
    assert (np.sort(tickets) == np.arange(128)).all()
    assert len(np.unique(tickets, axis=0)) == 4


@pytest.mark.parametrize(("blocks", "threads"), [(0, 32), (1, 0), (1, 1025)])
def test_impossible_launch_is_refused(blocks, threads):
    with pytest.raises(ValueError, match="needs 1 to"):
        Program(module("ret;")).launch(blocks, threads)


def test_size_limits():
    def program(shared, parameters):
        declarations = ", ".join(f".param .u64 p{i}" for i in range(parameters))
        return Program(module(f".shared .align 4 .b8 tile[{shared}]; ret;", declarations))

    program(48 * 1024, 512).launch(1, 1024, *range(512))
    with pytest.raises(ValueError, match="shared memory"):
        program(48 * 1024 + 1, 512)
    with pytest.raises(ValueError, match="parameters"):
        program(48 * 1024, 513)


@pytest.mark.parametrize("args", [(), (1, 2), (1.5,), (2**32,), (np.int64(1),), (None,)])
def test_mismatched_arguments_are_refused(args):
    with pytest.raises(TypeError):
        Program(module("ret;", ".param .u32 count")).launch(1, 1, *args)


def test_strided_array_is_refused():
    with pytest.raises(ValueError, match="contiguous"):
        run(copy, 1, 4, np.arange(8)[::2], np.arange(4))


def test_simultaneous_builds_leave_one_file(tmp_path, monkeypatch):
    building.load_runtime()
    monkeypatch.setattr(building, "cache_folder", lambda: tmp_path)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: Program(module("ret;")).launch(1, 1), range(3)))
    assert [path.suffix for path in tmp_path.iterdir()] == [".so"]


# Faults. Each kernel marks the line that must be blamed.


def blames(problem, function):
    lines, first = inspect.getsourcelines(function.py_func)
    marked = "|".join(str(first + i) for i, line in enumerate(lines) if "# faulty" in line)
    file = re.escape(Path(inspect.getsourcefile(function.py_func)).name)
    return pytest.raises(KernelFault, match=rf"^{problem} at [^(]*{file}:({marked})\b")


@cuda.jit
def missing_barrier(out):
    tile = cuda.shared.array(64, np.int64)
    t = cuda.threadIdx.x
    tile[t] = t
    cuda.syncthreads()
    out[t] = tile[63 - t]  # faulty
    tile[t] = 0  # faulty


@cuda.jit
def warp_barrier_between_warps(out):
    t = cuda.threadIdx.x
    value = out[63 - t]  # faulty
    cuda.syncwarp()
    out[t] = value  # faulty


@cuda.jit
def plain_increment(out):
    out[0] += 1  # faulty


@cuda.jit
def read_during_atomics(out):
    cuda.atomic.add(out, 0, 1)  # faulty
    if cuda.threadIdx.x == 63:
        out[1] = out[0]  # faulty


@cuda.jit
def divergent_barrier(out):
    t = cuda.threadIdx.x
    if t < 32:
        cuda.syncthreads()  # faulty
    else:
        out[t] = cuda.syncthreads_count(t)  # faulty


@cuda.jit
def global_overrun(out):
    out[cuda.threadIdx.x + 1] = 0  # faulty


@cuda.jit
def shared_overrun(out):
    tile = cuda.shared.array(63, np.int64)
    tile[cuda.threadIdx.x] = 1  # faulty
    cuda.syncthreads()
    out[cuda.threadIdx.x] = tile[0]


@cuda.jit
def uninitialised_shared(out):
    tile = cuda.shared.array(64, np.int64)
    t = cuda.threadIdx.x
    if t > 0:
        tile[t] = t
    cuda.syncthreads()
    out[t] = tile[63 - t]  # faulty


@cuda.jit
def absent_lane(out):
    t = cuda.threadIdx.x
    if t < 16:
        out[t] = cuda.shfl_down_sync(0xFFFF, t, 1)  # faulty


@cuda.jit
def stranded_lanes(out):
    t = cuda.threadIdx.x
    if t < 16:
        out[t] = cuda.ballot_sync(FULL_WARP, True)  # faulty
    cuda.syncthreads()


FAULTS = [
    (missing_barrier, "race"),
    (warp_barrier_between_warps, "race"),
    (plain_increment, "race"),
    (read_during_atomics, "race"),
    (divergent_barrier, "divergent barrier"),
    (global_overrun, "out-of-bounds write"),
    (shared_overrun, "out-of-bounds write"),
    (uninitialised_shared, "read of uninitialised shared memory"),
    (absent_lane, "shuffle from an absent lane"),
    (stranded_lanes, "deadlock in a warp operation"),
]


@pytest.mark.parametrize(("kernel", "problem"), FAULTS, ids=[k.__name__ for k, _ in FAULTS])
def test_fault_is_caught_under_any_schedule(kernel, problem):
    for schedule in range(3):
        with blames(problem, kernel):
            run(kernel, 1, 64, np.zeros(64, np.int64), schedule=schedule)


def test_blocks_race_but_launches_do_not():
    out = np.zeros(1, np.int64)
    with blames("race", plain_increment):
        run(plain_increment, 2, 1, out)
    out[0] = 0
    for _ in range(3):
        run(plain_increment, 1, 1, out)
    assert out[0] == 3


def test_partial_warp_barrier_orders_only_its_members():
    @cuda.jit
    def swap(values, distance):
        t = cuda.threadIdx.x
        value = values[t ^ distance]
        cuda.syncwarp(0xFFFF << (t & 16))
        values[t] = value  # faulty

    values = np.arange(32)
    run(swap, 1, 32, values, 1)
    np.testing.assert_array_equal(values, np.arange(32) ^ 1)
    with blames("race", swap):
        run(swap, 1, 32, values, 16)


def test_empty_array_has_no_elements():
    with blames("out-of-bounds read", copy):
        run(copy, 1, 1, np.arange(0), np.arange(1))


def test_read_only_array_is_never_written():
    source, target = np.arange(4), np.zeros(4, np.int64)
    program = compiled(copy, (typeof(source), typeof(target)), (9, 0))
    target.flags.writeable = False
    with blames("write to a read-only array", copy):
        program.launch(1, 4, source, target)
    assert not target.any()


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("div.u32 %r0, %r1, %r2", "division by zero"),
        ("ld.global.u32 %r0, [%out+2]", "misaligned"),
        ("ld.global.u32 %r0, [%out+-4]", "out-of-bounds read"),
        ("ld.global.u32 %r0, [%r1]", "out-of-bounds read"),
        ("bar.warp.sync 2", "missing from its own mask"),
        ("trap", "trap"),
    ],
)
def test_faulty_instruction(code, problem):
    with pytest.raises(KernelFault, match=problem):
        evaluate(code)


def test_fault_names_a_device_function_in_another_file(tmp_path):
    helper = tmp_path / "helper.py"
    helper.write_text("def poke(array, i):\n    array[i] = 1\n")
    poke = cuda.jit(runpy.run_path(str(helper))["poke"], device=True)

    @cuda.jit
    def kernel(out):
        poke(out, cuda.threadIdx.x)

    with pytest.raises(KernelFault, match=r"helper\.py:2 from .*test_ptx_runner\.py:\d+"):
        run(kernel, 1, 5, np.zeros(4))


def test_compiling_leaves_numba_as_it_was():
    from numba.cuda import dispatcher

    compile_ptx(copy, (typeof(np.zeros(1)),) * 2)
    assert dispatcher.get_current_device is cuda.get_current_device
