"""Arguments reach a kernel whole, and a launch that a GPU would refuse is refused."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from numba import cuda

from gpu_emulator.ptx import KernelFault, Program, building
from tests.emulator.running import copy, module, run

pytestmark = pytest.mark.kernels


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
