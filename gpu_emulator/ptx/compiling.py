"""Compile a `@cuda.jit` kernel to PTX without a driver."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any
from unittest import mock


def architecture(cc: tuple[int, int]) -> tuple[int, int, str]:
    """What numba-cuda compiles for on a device of this compute capability."""
    return *cc, "a" if cc >= (9, 0) else ""


def compile_ptx(kernel: Any, argtypes: Sequence, cc: tuple[int, int] = (9, 0)) -> str:
    """The PTX of `kernel` after link-time optimisation, with line information."""
    from cuda.core import Linker, LinkerOptions, ObjectCode

    from gpuforest_kernels.cuda.jit import cuda

    options = kernel.targetoptions
    with _stand_in_device(cc):
        code, _ = cuda.compile(
            kernel.py_func,
            tuple(argtypes),
            cc=architecture(cc),
            device=False,
            abi="numba",
            output="ltoir",
            lineinfo=True,
            fastmath=options.get("fastmath", False),
            launch_bounds=options.get("launch_bounds"),
        )
    linking = LinkerOptions(
        arch="sm_{}{}{}".format(*architecture(cc)),
        max_register_count=options.get("max_registers"),
        link_time_optimization=True,
        lineinfo=True,
        ptx=True,
    )
    ptx = Linker(ObjectCode.from_ltoir(code), options=linking).link("ptx").code
    return ptx.decode().rstrip("\0")


@contextmanager
def _stand_in_device(cc: tuple[int, int]) -> Iterator[None]:
    """Let device functions compile with no driver to ask, and give them line information."""
    from numba.cuda import debuginfo, dispatcher

    device = SimpleNamespace(compute_capability=cc)
    compile_cuda = dispatcher.compile_cuda

    def compile_with_lines(*args: Any, **options: Any) -> Any:
        return compile_cuda(*args, **options | {"lineinfo": True})

    # Lines need no notes on variables, and some of those make the linker reject a symbol's name.
    no_notes = dict.fromkeys(["mark_variable", "update_variable"], mock.DEFAULT)
    with (
        mock.patch.multiple(debuginfo.CUDADIBuilder, **no_notes),
        mock.patch.multiple(
            dispatcher, get_current_device=lambda: device, compile_cuda=compile_with_lines
        ),
    ):
        yield
