"""The meter gives the counts that can be worked out by hand."""

import numpy as np
import pytest

from gpu_emulator.ptx import Program
from gpu_emulator.recording import FILLS_AND_COPIES, SORT_WORK, SORTS, Recording
from gpuforest_kernels.cuda.jit import cuda
from tests.backends.emulated_device import EmulatedDevice

pytestmark = pytest.mark.kernels

# Before each body: %t is the thread's number and %data an array's address. Both come free.
KERNEL = """
.visible .entry counted(.param .u64 owner, .param .u64 parent, .param .u64 size, .param .u64 item,
                        .param .u64 data, .param .u64 length, .param .u64 stride) {{
    .reg .b32 %t, %r; .reg .b64 %data, %at; .reg .f64 %x; .reg .pred %p;
    .shared .align 4 .b8 tile[4096];
    mov.u32 %t, %tid.x; mov.u32 %r, 0; mov.f64 %x, 0d3FF0000000000000; ld.param.u64 %data, [data];
    {body};
    ret;
}}"""


def work_of(body, blocks=1, threads=32, launches=1):
    """The `ret` adds one instruction to each warp."""
    program = Program(KERNEL.format(body=body))
    meter, data = program.meter(), np.zeros(2**20, np.uint8)
    aligned = data[-data.ctypes.data % 32 :]
    for _ in range(launches):
        program.launch(blocks, threads, aligned, meter=meter)
    return meter.total()


@pytest.mark.parametrize(("blocks", "threads", "warps"), [(1, 32, 1), (1, 33, 2), (3, 70, 9)])
def test_a_straight_run_counts_once_for_each_warp(blocks, threads, warps):
    work = work_of("add.u32 %r, %t, 1; mul.lo.u32 %r, %r, %r", blocks, threads)
    assert work == (3 * warps, 3 * blocks * threads, 0, 0, 0)


def test_launches_add_up():
    assert work_of("add.u32 %r, %t, 1", launches=5).instructions == 5 * 2


def test_a_warp_pays_for_both_sides_of_a_branch_that_divides_it():
    body = """setp.lt.u32 %p, %t, 8; @%p bra $few;
              add.u32 %r, %r, 1; bra $end;
        $few: add.u32 %r, %r, 1; add.u32 %r, %r, 1; add.u32 %r, %r, 1;
        $end: add.u32 %r, %r, 1"""
    work = work_of(body, threads=64)
    assert work.instructions == (2 + 2 + 3 + 2) + (2 + 2 + 2)
    assert work.lane_instructions == 8 * (2 + 3 + 2) + 56 * (2 + 2 + 2)


def test_a_loop_costs_what_its_slowest_lane_takes():
    work = work_of("$again: add.u32 %r, %r, 1; setp.le.u32 %p, %r, %t; @%p bra $again", threads=64)
    assert work.instructions == (3 * 32 + 1) + (3 * 64 + 1)
    assert work.lane_instructions == 3 * sum(range(1, 65)) + 64


def test_float64_counts_arithmetic_and_conversions_and_a_division_as_ten():
    body = """add.f64 %x, %x, %x; div.rn.f64 %x, %x, %x; cvt.rn.f64.u32 %x, %t;
              ld.global.f64 %x, [%data]; add.f32 %r, %r, %r"""
    assert work_of(body, threads=64)[:3] == (2 * 6, 64 * 6, 2 * (1 + 10 + 1))


@pytest.mark.parametrize(("step", "sectors"), [(0, 1), (4, 4), (16, 16), (32, 32), (64, 32)])
def test_a_sector_is_fetched_once_by_each_block(step, sectors):
    load = f"mad.wide.u32 %at, %t, {step}, %data; ld.global.u32 %r, [%at]"
    assert work_of(f"{load}; {load}", blocks=3).sectors == 3 * sectors


def test_stores_and_atomics_take_sectors_but_shared_memory_does_not():
    body = """mad.wide.u32 %at, %t, 4, %data; st.global.u32 [%at], %t;
              atom.global.add.u32 %r, [%data+1024], 1;
              mov.u32 %r, tile; mad.lo.u32 %r, %t, 64, %r; st.shared.u32 [%r], %t"""
    assert work_of(body).sectors == 4 + 1


@pytest.mark.parametrize(("n_bytes", "misses_each"), [(2**14, 1), (2**19, 2)])
def test_a_second_pass_misses_only_if_the_data_outgrows_the_cache(n_bytes, misses_each):
    body = f"""$again: and.b32 %t, %r, {n_bytes - 1}; mad.wide.u32 %at, %t, 1, %data;
               ld.global.u32 %t, [%at]; add.u32 %r, %r, 32;
               setp.lt.u32 %p, %r, {2 * n_bytes}; @%p bra $again"""
    assert work_of(body, threads=1).sectors == misses_each * n_bytes // 32


@cuda.jit
def add_up(values, totals):
    """Every block reads all of the values, a warp's width at a time."""
    total = 0.0
    for i in range(cuda.threadIdx.x, len(values), 32):
        total += values[i]
        cuda.syncwarp()
    if total < 0:
        totals[0] = total


@pytest.mark.parametrize(
    ("n_sectors", "n_blocks", "n_passes"),
    [
        (64, 12, 1),  # they fit the cache
        (8192, 4, 1),  # they do not, but the blocks that the GPU holds read them together
        (8192, 12, 3),
    ],
)
def test_blocks_share_one_cache_in_front_of_dram(n_sectors, n_blocks, n_passes):
    """A 1,024th of the GPU has 1,024 sectors of cache, and holds 4 blocks."""
    device = EmulatedDevice(check_races=False)
    values, totals = device.xp.ones(4 * n_sectors), device.xp.zeros(1)
    with Recording(gpu_share=1 / 1024).running():
        device.launch(add_up, 4, 32, device.xp.ones(2**15), totals)  # to empty the cache
    with Recording(gpu_share=1 / 1024).running(weight=2) as recording:
        device.launch(add_up, n_blocks, 32, values, totals)
    expected = 2 * n_passes * n_sectors
    assert recording.by_kernel()["add_up"].dram_sectors == pytest.approx(expected, rel=0.01)


@cuda.jit
def divide(values):
    i = cuda.grid(1)
    value = values[i]
    values[i] = value / 3.0


def test_a_recording_holds_our_kernels_by_line():
    device = EmulatedDevice()
    values = device.upload(np.ones(256))
    with Recording().running() as recording:
        device.launch(divide, 2, 128, values)
        with recording.running(False):
            device.launch(divide, 1, 128, values)
    assert [launch[:3] for launch in recording.launches] == [("divide", 2, 128)]
    total = recording.by_kernel()["divide"]
    assert (total.float64, total.sectors) == (8 * 10, 256 * 8 // 32)

    by_line, first = recording.by_line("divide"), divide.py_func.__code__.co_firstlineno
    assert by_line[f"{__file__}:{first + 3}"].sectors == total.sectors
    assert by_line[f"{__file__}:{first + 4}"].float64 == total.float64
    assert sum(work.instructions for work in by_line.values()) == total.instructions


def test_a_recording_holds_cupys_kernels_sorts_fills_and_copies():
    device = EmulatedDevice()
    values = device.upload(np.ones(1024))
    with Recording().running() as recording:
        device.xp.sqrt(values, out=values)
        values.sort()
        values.data.copy_from_device(device.xp.zeros(640, np.uint8).data, 640)
    work = recording.by_kernel()
    assert work.pop(SORTS) == tuple(1024 * cost for cost in SORT_WORK)
    assert work.pop(FILLS_AND_COPIES).sectors == (1 + 2) * 640 // 32
    (square_roots,) = work.values()
    assert (square_roots.float64, square_roots.sectors) == (1024 // 32, 1024 * 8 // 32)
