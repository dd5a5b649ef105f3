"""The one place that imports numba-cuda, and the ways in which its code is compiled.

Kernels avoid `:=`, whose value numba-cuda 0.30 cannot type.
"""

import gc
import hashlib
from collections.abc import Callable, Sequence
from functools import cache, partial, wraps
from typing import Any

import numpy as np

from gpuforest_kernels.caching import kept_on_disk, with_cache_key
from gpuforest_kernels.compilers import without_garbage_collection

# numba-cuda 0.30 refers to this alias, which NumPy 2.5 removed (NVIDIA/numba-cuda#907).
vars(np).setdefault("row_stack", np.vstack)

from numba import cuda  # noqa: E402
from numba.cuda.dispatcher import CUDACache  # noqa: E402

__all__ = [
    "KERNELS",
    "compile_for",
    "cuda",
    "device_function",
    "has_files",
    "kernel",
    "kernel_of",
    "specialised",
]

KERNELS: dict[str, Any] = {}  # by name: each kernel, or the function that gives its cases


def kernel(function: Any = None, *, max_registers: int | None = None) -> Any:
    """Make a function a kernel, as `@kernel` or as `@kernel(max_registers=64)`.

    Parameters
    ----------
    function
        What one thread does. It is compiled at its first launch, and kept on disk.
    max_registers
        The most registers for a thread. What does not fit in them is spilled to memory.
    """
    if function is None:
        return partial(kernel, max_registers=max_registers)
    KERNELS[function.__name__] = _launchable(function, max_registers)
    return KERNELS[function.__name__]


def specialised(define: Any = None, *, max_registers: int | None = None) -> Any:
    """Make a kernel that is compiled once for each case, with that case's constants folded in.

    Parameters
    ----------
    define
        Takes the constants of a case, by position, and returns what one thread does. They are
        numbers, strings or tuples of these, and the case has them as its attribute `constants`.
    max_registers
        As for `kernel`.

    Examples
    --------
    >>> @specialised
    ... def scale(factor):
    ...     def scale(values):
    ...         values[cuda.grid(1)] *= factor
    ...
    ...     return scale
    >>> device.for_each(scale(2), len(values), values)  # doctest: +SKIP
    """
    if define is None:
        return partial(specialised, max_registers=max_registers)

    @cache
    @wraps(define)
    def case(*constants: Any) -> Any:
        function = define(*constants)
        # Numba names a kernel's files and its symbol after this, so each case gets its own.
        digest = hashlib.sha256(repr(constants).encode()).hexdigest()[:10]
        function.__name__, function.__qualname__ = define.__name__, f"{define.__name__}_{digest}"
        launchable = _launchable_closure(function, max_registers)
        launchable.constants = constants
        return launchable

    KERNELS[define.__name__] = case
    return case


@cache
def kernel_of(rule: Callable[..., None]) -> Any:
    """The kernel in which a thread runs `rule` for one item: see `Processor.for_each`."""

    def run(first: int, stop: int, arguments: tuple[Any, ...]) -> None:
        item = first + cuda.grid(1)
        if item < stop:
            rule(item, item + 1, *arguments)

    run.__name__ = rule.__name__
    run.__qualname__ = f"{rule.__module__.rpartition('.')[2]}_{rule.__name__}"
    return _launchable_closure(run, None)


def device_function(function: Callable[..., Any]) -> Any:
    """Make `function` one that kernels can call. It is always inlined."""
    return cuda.jit(device=True, forceinline=True)(function)


def has_files(kernel: Any) -> bool:
    """Whether this version of a kernel is on disk, in any of its cases."""
    cache_key = kernel.py_func.__qualname__.rpartition("_")[2]
    pattern = f"*.{kernel.__name__}_*{cache_key}-*.nbc"
    return any(any(folder.glob(pattern)) for folder in kernel._cache._cache_file.folders)


def compile_for(kernel: Any, arguments: Sequence[Any]) -> tuple[bytes, str]:
    """The machine code of `kernel` for the current device, and the name of its entry point.

    Only the types of `arguments` matter. Their arrays are NumPy's.
    """
    with without_garbage_collection():
        compiled = kernel.compile(tuple(map(kernel.typeof_pyval, arguments)))
        # Compiling leaves cycles that hold our callers' frames, and so their arrays on the device.
        gc.collect(0)  # they are all in the youngest generation
    return bytes(compiled.library.get_cubin().code), compiled.entry_name


def _launchable(function: Callable[..., None], max_registers: int | None) -> Any:
    return kept_on_disk(cuda.jit(max_registers=max_registers)(with_cache_key(function)), CUDACache)


def _launchable_closure(function: Callable[..., None], max_registers: int | None) -> Any:
    """For a function whose qualified name stands for all that its closure holds."""
    launchable = _launchable(function, max_registers)
    # Numba would also key the files by a pickle of the closure. If that holds a device function,
    # the pickle differs in every process, and nothing would be found again.
    launchable._cache._py_func = specialised
    return launchable
