"""The runner catches the faults that it claims to. Each kernel marks the line to be blamed."""

import inspect
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from numba import cuda, typeof

from gpu_emulator.ptx import KernelFault, compile_ptx
from tests.emulator.running import (
    FULL_WARP,
    compiled,
    copy,
    evaluate,
    run,
)

pytestmark = pytest.mark.kernels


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

    with pytest.raises(KernelFault, match=r"helper\.py:2 from .*test_ptx_faults\.py:\d+"):
        run(kernel, 1, 5, np.zeros(4))


def test_compiling_leaves_numba_as_it_was():
    from numba.cuda import dispatcher

    compile_ptx(copy, (typeof(np.zeros(1)),) * 2)
    assert dispatcher.get_current_device is cuda.get_current_device
