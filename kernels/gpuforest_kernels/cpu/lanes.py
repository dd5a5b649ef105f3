"""Vectors of numbers, for kernels: eight of 64 bits, but for the rows of `load_row`.

Operators and the primitives of `rules` act lane by lane, and a scalar stands for itself in every
lane. So a rule scores eight splits at once, with the very operations that it uses for one. LLVM
turns a vector into whatever registers the processor has.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import boolean, float32, float64, int32, int64, types, void
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    overload,
    register_model,
    type_callable,
)

from gpuforest_kernels.cpu.jit import INLINED, address, call
from gpuforest_kernels.rules import primitives
from gpuforest_kernels.tables import Array

Lanes: TypeAlias = Any
LANES = 8
ROW_LANES = 16  # of 32 bits each, they fill a line of the cache

_ELEMENTS = {  # an operation on two kinds gives the later one
    boolean: ir.IntType(1),
    int32: ir.IntType(32),
    int64: ir.IntType(64),
    float32: ir.FloatType(),
    float64: ir.DoubleType(),
}


class LanesType(types.Type):
    def __init__(self, element: Any, length: int = LANES) -> None:
        self.element, self.length = element, length
        super().__init__(f"Lanes({element}, {length})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: LanesType) -> None:
        super().__init__(manager, kind, _vector(kind.element, kind.length))


def _vector(element: Any, length: int = LANES) -> Any:
    return ir.VectorType(_ELEMENTS[element], length)


INTS, FLOATS, MASK = map(LanesType, (int64, float64, boolean))


def _shuffle(builder: Any, a: Any, b: Any, sources: Any) -> Any:
    """Lane i of the result is lane sources[i] of a and b, put end to end."""
    sources = list(sources)
    return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(sources))(sources))


def _deinterleaved(builder: Any, pairs: Any) -> list[Any]:
    """The first members and the second members of eight pairs."""
    return [_shuffle(builder, pairs, pairs, range(i, 2 * LANES, 2)) for i in (0, 1)]


def _common(*kinds: Any) -> LanesType:
    """A scalar takes the type of the vectors if that is of its own sort, and else has 64 bits."""
    vectors = [kind for kind in kinds if isinstance(kind, LanesType)]
    elements = [boolean, *(vector.element for vector in vectors)]
    for sort, widest in (types.Integer, int64), (types.Float, float64):
        if any(isinstance(kind, sort) for kind in kinds):
            elements += [] if any(isinstance(own, sort) for own in elements) else [widest]
    element = max(elements, key=list(_ELEMENTS).index)
    return LanesType(element, vectors[0].length if vectors else LANES)


def _converted(context: Any, builder: Any, value: Any, kind: Any, wanted: LanesType) -> Any:
    vector = _vector(wanted.element, wanted.length)
    if kind == wanted:
        return value
    if not isinstance(kind, LanesType):
        scalar = context.cast(builder, value, kind, wanted.element)
        first = builder.insert_element(vector(ir.Undefined), scalar, ir.IntType(32)(0))
        return _shuffle(builder, first, first, [0] * wanted.length)
    if kind.element == boolean:
        return builder.zext(value, vector)
    widens = wanted.element.bitwidth > kind.element.bitwidth
    if _is_float(kind):
        return (builder.fpext if widens else builder.fptrunc)(value, vector)
    if (kind, wanted) == (INTS, FLOATS) and "-avx512dq" in context.codegen().magic_tuple()[2]:
        return _float64_by_halves(builder, value)
    if _is_float(wanted):
        return builder.sitofp(value, vector)
    return (builder.sext if widens else builder.trunc)(value, vector)


def _float64_by_halves(builder: Any, value: Any) -> Any:
    """The same floats as `sitofp`, which an x86 without AVX-512 works out a lane at a time.

    Each half of an integer is put under an exponent that makes its bits count as they should. The
    exponents' own values then cancel exactly, so only the last sum rounds.
    """
    ints, floats = value.type, _vector(float64)
    low = builder.or_(builder.and_(value, ints(2**32 - 1)), ints(1023 + 52 << 52))
    high = builder.xor(builder.lshr(value, ints(32)), ints(1023 + 84 << 52 | 1 << 31))
    high = builder.fsub(builder.bitcast(high, floats), floats(2.0**84 + 2.0**63 + 2.0**52))
    return builder.fadd(high, builder.bitcast(low, floats))


def _is_float(kind: LanesType) -> bool:
    return isinstance(kind.element, types.Float)


# Operators


def _define(function: Any, emit: Callable[..., Any], gives_mask: bool = False) -> None:
    """`emit(builder, is_float, a, b)` gets both operands as vectors of their common type."""

    @type_callable(function)
    def typer(context: Any) -> Any:
        def result_of(a: Any, b: Any) -> Any:
            if not isinstance(a, LanesType) and not isinstance(b, LanesType):
                return None
            return LanesType(boolean, _common(a, b).length) if gives_mask else _common(a, b)

        return result_of

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        common, pairs = _common(*signature.args), zip(operands, signature.args, strict=True)
        vectors = [_converted(context, builder, *pair, common) for pair in pairs]
        return emit(builder, _is_float(common), *vectors)

    lower_builtin(function, LanesType, LanesType)(generate)
    for scalar in types.Number, types.Boolean:
        lower_builtin(function, LanesType, scalar)(generate)
        lower_builtin(function, scalar, LanesType)(generate)


def _arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, is_float, a, b: getattr(builder, "f" * is_float + instruction)(a, b)


def _comparison(sign: str) -> Callable[..., Any]:
    def emit(builder: Any, is_float: bool, a: Any, b: Any) -> Any:
        return (builder.fcmp_ordered if is_float else builder.icmp_signed)(sign, a, b)

    return emit


def is_within(a: Lanes, stop: Lanes) -> Lanes:
    """0 <= a < stop, in one comparison. LLVM makes slower masked sums of `<=`."""
    return (a >= 0) & (a < stop)


_define(is_within, lambda builder, _, a, b: builder.icmp_unsigned("<", a, b), gives_mask=True)
for _name, _instruction in {
    **{name: name for name in ("add", "sub", "mul", "xor")},
    **{"and": "and_", "or": "or_", "lshift": "shl", "rshift": "ashr"},
}.items():
    for _prefix in "", "i":
        _define(getattr(operator, f"__{_prefix}{_name}__"), _arithmetic(_instruction))
for _name, _sign in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _define(getattr(operator, _name), _comparison(_sign), gives_mask=True)


# The primitives of `rules`


def _in_floats(instruction: str, element: Any) -> Any:
    @intrinsic
    def operation(context: Any, a: Any, b: Any) -> Any:
        floats = LanesType(element, a.length)

        def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
            pairs = zip(operands, signature.args, strict=True)
            vectors = [_converted(context, builder, *pair, floats) for pair in pairs]
            return getattr(builder, instruction)(*vectors)

        return floats(a, b), generate

    return lambda a, b: operation(a, b)


def _cast(element: Any) -> Any:
    @intrinsic
    def cast(context: Any, a: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
            return _converted(context, builder, operands[0], a, signature.return_type)

        return LanesType(element, a.length)(a), generate

    return lambda a: cast(a)


@intrinsic
def _select(context: Any, condition: Any, a: Any, b: Any) -> Any:
    common = _common(condition, a, b)

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        pairs = zip(operands[1:], (a, b), strict=True)
        vectors = [_converted(context, builder, *pair, common) for pair in pairs]
        return builder.select(operands[0], *vectors)

    return common(condition, a, b), generate


@intrinsic
def _float32_of_bits(context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        narrow = builder.trunc(operands[0], ir.VectorType(ir.IntType(32), LANES))
        floats = builder.bitcast(narrow, ir.VectorType(ir.FloatType(), LANES))
        return builder.fpext(floats, _vector(float64))

    return FLOATS(INTS), generate


def _with_lanes(primitive: Any, form: Callable[..., Any]) -> None:
    @overload(primitive, target="cpu", strict=False, jit_options=INLINED)
    def choose(*kinds: Any) -> Any:
        return form if isinstance(kinds[0], LanesType) else None


_with_lanes(primitives.mul, _in_floats("fmul", float64))
_with_lanes(primitives.div, _in_floats("fdiv", float64))
_with_lanes(primitives.div32, _in_floats("fdiv", float32))
_with_lanes(primitives.as_float32, _cast(float32))
_with_lanes(primitives.as_float64, _cast(float64))
_with_lanes(primitives.float32_of_bits, lambda a: _float32_of_bits(a))
_with_lanes(primitives.select, lambda condition, a, b: _select(condition, a, b))


# Across the lanes


@intrinsic
def splat(context: Any, value: Any) -> Any:
    """A scalar in every lane."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return _converted(context, builder, operands[0], value, _common(value))

    return _common(value)(value), generate


@intrinsic
def lane_numbers(context: Any) -> Any:
    """0 to 7."""
    return INTS(), lambda *_: _vector(int64)(list(range(LANES)))


@intrinsic
def lane_bits(context: Any, mask: Any) -> Any:
    """An integer whose bit i is lane i of a mask."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.zext(builder.bitcast(operands[0], ir.IntType(mask.length)), ir.IntType(64))

    return int64(mask), generate


@intrinsic
def set_lanes(context: Any, bits: Any) -> Any:
    """The numbers of the set bits of a byte, in order, and then zeros."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        row = ir.VectorType(ir.IntType(8), LANES)
        numbers = [[lane for lane in range(LANES) if byte >> lane & 1] for byte in range(256)]
        table = ir.ArrayType(row, 256)([row(own + [0] * (LANES - len(own))) for own in numbers])
        stored = context.insert_unique_const(builder.module, "set_lanes", table)
        found = builder.load(builder.gep(stored, [operands[0].type(0), operands[0]]))
        return builder.zext(found, _vector(int64))

    return INTS(int64), generate


@intrinsic
def first_lane(context: Any, a: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.extract_element(operands[0], ir.IntType(32)(0))

    return a.element(a), generate


def _reduction(instruction: str, kind: LanesType) -> Any:
    name = f"llvm.vector.reduce.{instruction}.v{LANES}{'f' if kind == FLOATS else 'i'}64"

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return call(builder, name, _ELEMENTS[kind.element], *operands)

    return intrinsic(lambda context, a: (kind.element(kind), generate))


lane_sum, lane_min = _reduction("add", INTS), _reduction("smin", INTS)
lane_max = _reduction("fmax", FLOATS)


@intrinsic
def pair_sum(context: Any, a: Any) -> Any:
    """The sum of the even lanes, and that of the odd ones."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        (sums,) = operands
        for half in 4, 2:
            halves = (_shuffle(builder, sums, sums, range(i, i + half)) for i in (0, half))
            sums = builder.add(*halves)
        members = [builder.extract_element(sums, ir.IntType(32)(lane)) for lane in (0, 1)]
        return context.make_tuple(builder, signature.return_type, members)

    return types.UniTuple(int64, 2)(INTS), generate


@intrinsic
def suffix_sums(context: Any, a: Any) -> Any:
    """Lane i becomes the sum of lanes i to 7."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        (sums,) = operands
        for step in 1, 2, 4:
            higher = _shuffle(builder, sums, sums.type(None), range(step, step + LANES))
            sums = builder.add(sums, higher)
        return sums

    return INTS(INTS), generate


# Memory. Arrays are contiguous and, unless it says otherwise, of 64-bit integers. Indices are
# flat, and no bounds are checked.


def _pointer(context: Any, builder: Any, kind: Any, operands: Any, length: int) -> Any:
    """The first two operands are the array and the index."""
    element = address(context, builder, kind, operands[0], operands[1])
    return builder.bitcast(element, _vector(int64, length).as_pointer())


@intrinsic
def load(context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.load(_pointer(context, builder, array, operands, LANES), align=8)

    return INTS(array, int64), generate


def _row_pointer(context: Any, builder: Any, kind: Any, operands: Any) -> Any:
    """The first two operands are the table and the row."""
    index = builder.mul(operands[1], operands[1].type(ROW_LANES))
    element = address(context, builder, kind, operands[0], index)
    return builder.bitcast(element, _vector(kind.dtype, ROW_LANES).as_pointer())


@intrinsic
def load_row(context: Any, table: Any, row: Any) -> Any:
    """A row of a table that has `ROW_LANES` columns, of any of the types that lanes can have."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.load(_row_pointer(context, builder, table, operands), align=4)

    return LanesType(table.dtype, ROW_LANES)(table, int64), generate


@intrinsic
def store_row(context: Any, table: Any, row: Any, value: Any) -> Any:
    """Write a row of a table. `value` may be a scalar, and is converted to the table's type."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        vector = _converted(context, builder, operands[2], value, LanesType(table.dtype, ROW_LANES))
        builder.store(vector, _row_pointer(context, builder, table, operands), align=4)

    return void(table, int64, value), generate


@intrinsic
def element_bits(context: Any, array: Any) -> Any:
    """The size of an array's elements, as a constant."""
    return int64(array), lambda *_: ir.IntType(64)(array.dtype.bitwidth)


def _gathered(context: Any, builder: Any, kind: Any, operands: Any, element: Any) -> Any:
    """Eight plain loads, which were quicker than the processor's own instruction for gathering."""
    vector = ir.VectorType(element, LANES)(ir.Undefined)
    for lane in map(ir.IntType(32), range(LANES)):
        index = builder.extract_element(operands[1], lane)
        pointer = address(context, builder, kind, operands[0], index)
        own = builder.load(builder.bitcast(pointer, element.as_pointer()), align=4)
        vector = builder.insert_element(vector, own, lane)
    return vector


@intrinsic
def gather(context: Any, array: Any, index: Any) -> Any:
    """The element at each lane's index, from an array of int32 or of float32."""
    result = _common(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        narrow = _gathered(context, builder, array, operands, context.get_data_type(array.dtype))
        widen = builder.fpext if result == FLOATS else builder.sext
        return widen(narrow, _vector(result.element))

    return result(array, INTS), generate


@intrinsic
def gather_two(context: Any, array: Any, index: Any) -> Any:
    """From an array of int32, the element at each lane's index and the one after it."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        both = _gathered(context, builder, array, operands, ir.IntType(64))
        both = builder.bitcast(both, ir.VectorType(ir.IntType(32), 2 * LANES))
        members = [builder.sext(own, _vector(int64)) for own in _deinterleaved(builder, both)]
        return context.make_tuple(builder, signature.return_type, members)

    return types.UniTuple(INTS, 2)(array, INTS), generate


@intrinsic
def store(context: Any, array: Any, index: Any, value: Any) -> Any:
    """Write eight adjacent elements. `value` may be a scalar."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        vector = _converted(context, builder, operands[2], value, INTS)
        builder.store(vector, _pointer(context, builder, array, operands, LANES), align=8)

    return void(array, int64, value), generate


@intrinsic
def load_pairs(context: Any, array: Any, index: Any) -> Any:
    """Of eight adjacent pairs, the first members and the second members."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        both = builder.load(_pointer(context, builder, array, operands, 2 * LANES), align=8)
        return context.make_tuple(builder, signature.return_type, _deinterleaved(builder, both))

    return types.UniTuple(INTS, 2)(array, int64), generate


@intrinsic
def add_pair(context: Any, array: Any, index: Any, first: Any, second: Any) -> Any:
    """Add to two adjacent elements with one instruction."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        pair = _vector(int64, 2)(ir.Undefined)
        for lane, member in enumerate(operands[2:]):
            pair = builder.insert_element(pair, member, ir.IntType(32)(lane))
        pointer = _pointer(context, builder, array, operands, 2)
        builder.store(builder.add(builder.load(pointer, align=8), pair), pointer, align=8)

    return void(array, int64, int64, int64), generate


@intrinsic
def add_stored_pair(context: Any, array: Any, index: Any, source: Any, source_index: Any) -> Any:
    """As `add_pair`, of two adjacent elements of `source`, which are read with one instruction."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        pair = builder.load(_pointer(context, builder, source, operands[2:], 2), align=8)
        pointer = _pointer(context, builder, array, operands, 2)
        builder.store(builder.add(builder.load(pointer, align=8), pair), pointer, align=8)

    return void(array, int64, source, int64), generate


@intrinsic
def take_flags(context: Any, flags: Any, index: Any) -> Any:
    """32 adjacent bools as the bits of an integer. They are left false."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        row = ir.VectorType(ir.IntType(8), 32)
        pointer = builder.bitcast(address(context, builder, flags, *operands), row.as_pointer())
        is_set = builder.icmp_unsigned("!=", builder.load(pointer, align=1), row(None))
        builder.store(row(None), pointer, align=1)
        return builder.zext(builder.bitcast(is_set, ir.IntType(32)), ir.IntType(64))

    return int64(flags, int64), generate


def zeros(size: int, dtype: Any = "i8") -> Array:
    """Zeros that start at a line of the cache, so that no vector lies across two."""
    array = np.zeros(size + ROW_LANES, dtype)
    first = -array.ctypes.data % 64 // array.itemsize
    return array[first : first + size]


def whole_vectors(size: int) -> int:
    """The size, rounded up to a multiple of a vector's length."""
    return -(-size // LANES) * LANES
