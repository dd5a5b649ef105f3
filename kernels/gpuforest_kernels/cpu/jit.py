"""How the CPU kernels are compiled.

Kernels release the GIL and run under a plain thread pool, which is safe inside joblib, Dask and
forked workers. They allocate nothing, so Numba's reference counting can be left out.

Numba compiles a kernel for the types of its arguments, when it first meets them. So a job compiles
only the methods of the tables that it passes: see `with_methods`.

Kernels avoid `:=`, whose value Numba 0.68 cannot always type.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import wraps
from inspect import isfunction
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import int64, njit, typeof, types, uint64, void
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.extending import (
    intrinsic,
    models,
    overload_method,
    register_jitable,
    register_model,
    typeof_impl,
)

from gpuforest_kernels.caching import kept_on_disk, with_cache_key
from gpuforest_kernels.compilers import KernelCompiler, StepCompiler
from gpuforest_kernels.host import mapped
from gpuforest_kernels.rules.primitives import compiled_as

Table = TypeVar("Table", bound=type)

_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
INLINED = {**_OPTIONS, "forceinline": True, "pipeline_class": StepCompiler}
_methods: dict[str, dict[type, Callable[..., Any]]] = defaultdict(dict)

# Numba tests every signed index for being negative. Hot loops cast theirs with `u`.
u: Any = np.uint64
LOW_HALF = 2**32 - 1


def kernel(function: Callable[..., Any]) -> Any:
    """A function that Python calls."""
    options = {**_OPTIONS, "pipeline_class": KernelCompiler}
    return kept_on_disk(njit(nogil=True, **options)(with_cache_key(function)), FunctionCache)


def inlined(function: Callable[..., Any]) -> Any:
    """A step of a kernel."""
    return register_jitable(**INLINED)(function)


class TableType(types.NamedTuple):
    """The type of named tuples with methods, which so cannot hide another tuple's fields."""


register_model(TableType)(models.TupleModel)


def with_methods(table: Table) -> Table:
    """Let kernels call the methods of a named tuple. Which class's is settled when compiling."""
    typeof_impl.register(table)(lambda value, _: TableType(list(map(typeof, value)), table))
    for name, method in vars(table).items():
        if isfunction(method) and method.__module__ == table.__module__:
            if name not in _methods:
                _dispatch(method, _methods[name])
            _methods[name][table] = method
    return table


def _dispatch(method: Callable[..., Any], by_class: dict[type, Callable[..., Any]]) -> None:
    """Let kernels call the method of this name. Every class's has the same parameters."""

    @overload_method(TableType, method.__name__, jit_options=INLINED, strict=False)
    @wraps(method)
    def method_of(table: Any, *arguments: Any) -> Any:
        return by_class.get(table.instance_class)


def call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    """Emit a call to a function of LLVM or of the process."""
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    """Emit the address of the element at a flat index."""
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


@compiled_as(int64(uint64), lambda builder, a: builder.cttz(a, cgutils.true_bit))
def lowest_bit(word: Any) -> int:
    """The position of the lowest set bit of a word that has one."""
    return (int(word) & -int(word)).bit_length() - 1


@intrinsic
def prefetch(context: Any, array: Any, index: Any) -> Any:
    """Start to load the element at a flat index, which need not exist."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        element = address(context, builder, array, *arguments)
        flags = [cgutils.int32_t(flag) for flag in (0, 3, 1)]  # read, keep, data
        byte = builder.bitcast(element, cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), byte, *flags)

    return void(array, int64), generate


def read_only(table: Any) -> Any:
    """Read-only views of all arrays, since Numba compiles apart for those that are so."""
    return mapped(_read_only_view, table)


def _read_only_view(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.setflags(write=False)
    return view
