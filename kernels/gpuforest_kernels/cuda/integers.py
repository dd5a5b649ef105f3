"""32-bit arithmetic, which is what a GPU does in one instruction.

Numba widens all integer arithmetic to 64 bits, and tests a signed index for being negative. So hot
code casts results back with `u32`, and adds with `add32`. Where one piece of code serves sums of
both sizes, its argument `wide` is a constant that says whether 64 bits are needed.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import int64, uint32
from numba.extending import intrinsic

from gpuforest_kernels.cuda.jit import cuda, device_function
from gpuforest_kernels.rules.primitives import i64

i32: Any = np.int32
u32: Any = np.uint32
u64: Any = np.uint64
f32: Any = np.float32


def _instruction(signature: Any, text: str) -> Any:
    """What `intrinsic` needs to emit one PTX instruction, which the optimiser will not widen."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        kinds = [context.get_value_type(kind) for kind in (signature.return_type, *signature.args)]
        registers = "=" + ",".join("r" if kind.width == 32 else "l" for kind in kinds)
        names = ", ".join(f"${i}" for i in range(len(kinds)))
        function = ir.FunctionType(kinds[0], kinds[1:])
        return builder.asm(function, f"{text} {names};", registers, operands, False)

    return signature, generate


@intrinsic
def add32(context: Any, a: Any, b: Any) -> Any:
    return _instruction(uint32(uint32, uint32), "add.u32")


@intrinsic
def add_product(context: Any, a: Any, b: Any, total: Any) -> Any:
    """a * b + total, for factors of 32 bits."""
    return _instruction(int64(uint32, uint32, int64), "mad.wide.u32")


@intrinsic
def _shifted(context: Any, bits: Any, by: Any) -> Any:
    return _instruction(uint32(uint32, uint32), "shl.b32")


@intrinsic
def shifted_right(context: Any, bits: Any, by: Any) -> Any:
    return _instruction(uint32(uint32, uint32), "shr.u32")


@intrinsic
def remainder32(context: Any, a: Any, b: Any) -> Any:
    return _instruction(uint32(uint32, uint32), "rem.u32")


@intrinsic
def top_bit(context: Any, bits: Any) -> Any:
    """The number of the highest of 32 bits that is set, or 2^32 - 1 if none is."""
    return _instruction(uint32(uint32), "bfind.u32")


@device_function
def add(a: int, b: int, wide: bool) -> int:
    return i64(a) + i64(b) if wide else i64(add32(a, b))


@device_function
def in_register(value: int) -> int:
    """Pin a 32-bit value, which the compiler would work out anew in each turn of a loop."""
    return add32(value, 0)


@device_function
def no_unroll(n_steps: int) -> int:
    """A loop's length, hidden from the compiler. Unrolled, a loop would hold more registers."""
    return in_register(n_steps)


@device_function
def count_bits(bits: int) -> int:
    return u32(cuda.popc(u32(bits)))


@device_function
def bits_below(bit: int) -> int:
    """A mask of the bits under `bit`."""
    return u32(~_shifted(0xFFFFFFFF, bit))
