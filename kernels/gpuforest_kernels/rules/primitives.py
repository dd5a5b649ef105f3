"""The few operations that must be spelled differently for arrays, the CPU and the GPU."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import boolean, float32, float64, int32, int64, uint64, void
from numba.core import cgutils
from numba.extending import intrinsic, overload

from gpuforest_kernels.compilers import StepCompiler

# Each is one number in a kernel, and an array of them in the array backend.
Int: TypeAlias = Any
Float: TypeAlias = Any
Bool: TypeAlias = Any

i64: Any = np.int64  # a cast in kernels, where mixing signed and unsigned would give a float
u: Any = np.uint64  # for an index in a hot loop, since Numba tests a signed one for being negative

_STEP = {"pipeline_class": StepCompiler}  # which the GPU's compiler ignores


def rule(function: Callable[..., Any]) -> Any:
    """Let kernels call a function, which stays as it is for Python."""
    return in_kernels(function)(function)


def compiled_as(signature: Any, emit: Callable[..., Any]) -> Callable[[Any], Any]:
    """Have kernels use `emit(builder, *operands)`, LLVM code, for the decorated function."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        return emit(builder, *operands)

    unary = intrinsic(lambda context, a: (signature, generate))
    binary = intrinsic(lambda context, a, b: (signature, generate))

    def of_one(a: Any) -> Any:
        return unary(a)

    def of_two(a: Any, b: Any) -> Any:
        return binary(a, b)

    return in_kernels(of_one if len(signature.args) == 1 else of_two)


def in_kernels(scalar_form: Callable[..., Any]) -> Callable[[Any], Any]:
    """Have kernels use `scalar_form` for the decorated function."""

    def register(function: Any) -> Any:
        overload(function, target="generic", strict=False, jit_options=_STEP)(
            lambda *types: scalar_form
        )
        return function

    return register


def _select_scalar(condition: bool, a: Any, b: Any) -> Any:
    return a if condition else b


@in_kernels(_select_scalar)
def select(condition: Bool, a: Any, b: Any) -> Any:
    return np.where(condition, a, b)


@rule
def maximum(a: Any, b: Any) -> Any:
    return select(a > b, a, b)


@rule
def minimum(a: Any, b: Any) -> Any:
    return select(a < b, a, b)


@compiled_as(boolean(boolean), lambda builder, a: a)
def anywhere(a: Bool) -> bool:
    return bool(a.any())


def _unfused_product(builder: Any, a: Any, b: Any) -> Any:
    if "nvptx" not in builder.module.triple:
        return builder.fmul(a, b)
    kind = ir.FunctionType(a.type, [a.type, b.type])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, "__nv_dmul_rn"), [a, b]
    )


@compiled_as(float64(float64, float64), _unfused_product)
def mul(a: Float, b: Float) -> Float:
    """A float64 product that is rounded before it is added: the GPU would fuse `a * b + c`."""
    return as_float64(a) * b


@compiled_as(float64(float64, float64), lambda builder, a, b: builder.fdiv(a, b))
def div(a: Float, b: Float) -> Float:
    """A float64 quotient, with no check for zero."""
    return as_float64(a) / b


@compiled_as(float32(float32, float32), lambda builder, a, b: builder.fdiv(a, b))
def div32(a: Float, b: Float) -> Float:
    """As `div`, of two float32."""
    return a / b


@compiled_as(int64(int64, int64), lambda builder, a, b: builder.mul(a, b))
def wrapping_mul(a: Int, b: Int) -> Int:
    return np.multiply(a, b, dtype=np.int64)


@compiled_as(int64(int64, int64), lambda builder, a, b: builder.udiv(a, b))
def quotient(a: Int, b: Int) -> Int:
    """a // b, for a >= 0 and b > 0."""
    return a // b


@compiled_as(int64(int64, int64), lambda builder, a, b: builder.urem(a, b))
def remainder(a: Int, b: Int) -> Int:
    """a % b, for a >= 0 and b > 0."""
    return a % b


@compiled_as(int64(float64), lambda builder, a: builder.fptosi(a, ir.IntType(64)))
def truncate(a: Float) -> Int:
    return a.astype(np.int64)


@compiled_as(float64(float64), lambda builder, a: a)
def as_float64(a: Float) -> Float:
    return a.astype(np.float64, copy=False)


@compiled_as(float32(float32), lambda builder, a: a)
def as_float32(a: Float) -> Float:
    return a.astype(np.float32)


@compiled_as(int64(float64), lambda builder, a: builder.bitcast(a, ir.IntType(64)))
def bits_of_float64(a: Float) -> Int:
    return a.view(np.int64)


@compiled_as(float64(int64), lambda builder, a: builder.bitcast(a, ir.DoubleType()))
def float64_of_bits(a: Int) -> Float:
    return a.view(np.float64)


@compiled_as(int32(float32), lambda builder, a: builder.bitcast(a, ir.IntType(32)))
def bits_of_float32(a: Float) -> Int:
    return a.view(np.int32)


@compiled_as(float32(int32), lambda builder, a: builder.bitcast(a, ir.FloatType()))
def float32_of_bits(a: Int) -> Float:
    return a.astype(np.int32).view(np.float32)


def _bit_length(builder: Any, a: Any) -> Any:
    return builder.sub(a.type(64), builder.ctlz(a, cgutils.false_bit))


@compiled_as(int64(int64), _bit_length)
def bit_length(a: Int) -> Int:
    """The number of bits in a >= 1."""
    # With the bit under the top one cleared, conversion cannot round up to the next power of two.
    return (bits_of_float64(as_float64(a & ~(a >> 1))) >> 52) - 1022


@compiled_as(int64(uint64), lambda builder, a: builder.ctpop(a))
def popcount(a: Int) -> Int:
    return np.bitwise_count(a)


@intrinsic
def _atomic_add(context: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, operands: Any) -> None:
        data = context.make_array(array)(context, builder, operands[0]).data
        builder.atomic_rmw("add", builder.gep(data, [operands[1]]), operands[2], "monotonic")

    return void(array, int64, int64), generate


@in_kernels(lambda array, index, value: _atomic_add(array, index, value))
def atomic_add(array: Any, index: Int, value: Int) -> None:
    """Add to the element at a flat index of an int64 array, to which other threads add too."""
    np.add.at(array.reshape(-1), index, value)


@rule
def float64_key(value: Float) -> Int:
    """An int64 that sorts as the float64 does."""
    bits = bits_of_float64(value)
    return bits ^ ((bits >> 63) & (2**63 - 1))


@rule
def float64_of_key(key: Int) -> Float:
    return float64_of_bits(key ^ ((key >> 63) & (2**63 - 1)))
