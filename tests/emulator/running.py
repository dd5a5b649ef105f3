"""Run a kernel, or a few lines of PTX, in the tests of the runner itself."""

from functools import cache

import numpy as np
from numba import typeof

from gpu_emulator.ptx import Program, compile_ptx
from gpuforest_kernels.cuda.jit import cuda

FULL_WARP = 0xFFFFFFFF


@cache
def compiled(kernel, argtypes, cc):
    return Program(compile_ptx(kernel, argtypes, cc))


def run(kernel, blocks, threads, *args, cc=(9, 0), schedule=0):
    program = compiled(kernel, tuple(map(typeof, args)), cc)
    program.launch(blocks, threads, *args, schedule=schedule)


def assert_rows_equal(actual, expected):
    for i, (row, wanted) in enumerate(zip(actual, expected, strict=True)):
        np.testing.assert_array_equal(row, np.asarray(wanted).astype(row.dtype), f"row {i}")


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


@cuda.jit
def copy(source, target):
    i = cuda.grid(1)
    target[i] = source[i]  # faulty
