"""Translate one PTX instruction to C.

To add an instruction that computes one value from its operands, add a line to `FORMULAS`. For
anything else, write a function under `@translates`. A pattern must match the whole opcode, so an
unknown modifier (a rounding mode, say) raises instead of being ignored.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

from gpu_emulator.ptx.operands import Names, c_integer, from_bits, label, to_bits
from gpu_emulator.ptx.parsing import Instruction, UnsupportedPtx, bit_width, split_list

# In a pattern, dots are literal and these words stand for families of modifiers.
FAMILIES = {
    "<int>": "[bus](?:8|16|32|64)",
    "<float>": "f(?:32|64)",
    "<number>": "(?:[bus](?:8|16|32|64)|f32|f64)",
    "<ordering>": "(?:.(?:relaxed|acquire|release|acq_rel|cta|gpu|sys))*",
    "<space>": "(?:.(?:global|shared|local|const))?",
    "<caching>": "(?:.(?:nc|ca|cg|cs|lu|cv|wb|wt))*",
    "<vector>": "(?:.v[24])?",
}

# `opcode d, a, b, c, e` sets d to the formula. `{a}` is read as the opcode's last type and
# `{b:u32}` as the type given. `{n}` is the last type's width, and `{f}` its libm suffix.
FORMULAS = {
    "add.<int>|add(.rn)?.<float>": "{a} + {b}",
    "sub.<int>|sub(.rn)?.<float>": "{a} - {b}",
    "mul.lo.<int>|mul(.rn)?.<float>": "{a} * {b}",
    "mul.wide.[us](16|32)": "(u64){a} * (u64){b}",
    "mul.hi.<int>": "(u128){a} * (u128){b} >> {n}",
    "mad.lo.<int>": "{a} * {b} + {c}",
    "mad.wide.[us](16|32)": "(u64){a} * (u64){b} + {c:u64}",
    "mad.hi.<int>": "((u128){a} * (u128){b} >> {n}) + {c}",
    "div.u(16|32|64)": "{a} / nonzero({b}, {site})",
    "rem.u(16|32|64)": "{a} % nonzero({b}, {site})",
    "div.s(16|32|64)": "signed_quotient({a}, nonzero({b}, {site}))",
    "rem.s(16|32|64)": "signed_remainder({a}, nonzero({b}, {site}))",
    "neg.<number>": "-{a}",
    "abs.<int>": "{a} < 0 ? -{a} : {a}",
    "min.<int>": "{a} < {b} ? {a} : {b}",
    "max.<int>": "{a} > {b} ? {a} : {b}",
    # Floating point.
    "div.rn.<float>": "{a} / {b}",
    "rcp.rn.<float>": "1 / {a}",
    "rcp.approx.ftz.f64": "approximate_reciprocal({a})",
    # The hardware's answers to these may be two units in the last place away.
    "div.(approx|full).f32": "{a} / {b}",
    "rcp.approx.f32": "1 / {a}",
    "lg2.approx.f32": "__builtin_log2f({a})",
    "fma.rn.<float>": "__builtin_fma{f}({a}, {b}, {c})",
    "sqrt.rn.<float>": "__builtin_sqrt{f}({a})",
    "abs.<float>": "__builtin_fabs{f}({a})",
    "copysign.<float>": "__builtin_copysign{f}({b}, {a})",
    "min.<float>": "float_min({a}, {b})",
    "max.<float>": "-float_min(-{a}, -{b})",
    # Bits.
    "and.(<int>|pred)": "{a} & {b}",
    "or.(<int>|pred)": "{a} | {b}",
    "xor.(<int>|pred)": "{a} ^ {b}",
    "not.(<int>|pred)": "~{a}",
    "lop3.b32": "truth_table({a}, {b}, {c}, {e})",
    "shl.<int>": "{b:u32} < {n} ? {a} << {b:u32} : 0",
    "shr.[bu](16|32|64)": "{b:u32} < {n} ? {a} >> {b:u32} : 0",
    "shr.s(16|32|64)": "{a} >> ({b:u32} < {n} ? {b:u32} : {n} - 1)",
    "shf.l.wrap.b32": "JOIN({b}, {a}) << ({c} & 31) >> 32",
    "shf.r.wrap.b32": "JOIN({b}, {a}) >> ({c} & 31)",
    "shf.l.clamp.b32": "JOIN({b}, {a}) << ({c} < 32 ? {c} : 32) >> 32",
    "shf.r.clamp.b32": "JOIN({b}, {a}) >> ({c} < 32 ? {c} : 32)",
    "popc.b(32|64)": "__builtin_popcountll({a})",
    "clz.b(32|64)": "{n} - 1 - highest_bit({a})",
    "bfind.u(32|64)": "highest_bit({a})",
    "bfind.s(32|64)": "highest_bit({a} < 0 ? ~{a} : {a})",
    "bfind.shiftamt.u(32|64)": "{a} ? {n} - 1 - highest_bit({a}) : -1",
    "brev.b(32|64)": "reverse_bits({a}) >> (64 - {n})",
    "bfe.u(32|64)": "extract_unsigned({a}, {b:u8}, {c:u8})",
    "bfe.s(32|64)": "extract_signed({a}, {b:u8}, {c:u8})",
    "bfi.b(32|64)": "insert_bits({a}, {b}, {c:u8}, {e:u8})",
    "prmt.b32": "permute_bytes(JOIN({b}, {a}), {c})",
    # Moves. All state spaces share one address space, so converting an address is a copy.
    "selp.<number>": "{c:pred} ? {a} : {b}",
    "cvta(.to)?<space>.u64|cvta.param(::entry)?.u64": "{a}",
    # Across a warp.
    "vote.sync.ballot.b32": "ptx_warp(BALLOT, {b}, {a:pred}, 0, {site})",
    "vote.sync.any.pred": "ptx_warp(BALLOT, {b:u32}, {a}, 0, {site}) != 0",
    "vote.sync.all.pred": "ptx_warp(BALLOT, {b:u32}, !{a}, 0, {site}) == 0",
    "vote.sync.uni.pred": "ptx_warp(MATCH_ALL, {b:u32}, {a}, 0, {site}) != 0",
    "match.any.sync.b(32|64)": "ptx_warp(MATCH_ANY, {b:u32}, {a}, 0, {site})",
}

COMPARISONS = {
    **dict.fromkeys(["lt", "lo"], "{a} < {b}"),
    **dict.fromkeys(["le", "ls"], "{a} <= {b}"),
    **dict.fromkeys(["gt", "hi"], "{a} > {b}"),
    **dict.fromkeys(["ge", "hs"], "{a} >= {b}"),
    "eq": "{a} == {b}",
    "ne": "{a} < {b} || {a} > {b}",  # Unlike C's !=, false for NaN.
    # The "unordered" comparisons are true for NaN.
    "ltu": "!({a} >= {b})",
    "leu": "!({a} > {b})",
    "gtu": "!({a} <= {b})",
    "geu": "!({a} < {b})",
    "equ": "!({a} < {b} || {a} > {b})",
    "neu": "{a} != {b}",
    "nan": "__builtin_isunordered({a}, {b})",
    "num": "!__builtin_isunordered({a}, {b})",
}

FLOAT_CLASSES = {
    "finite": "__builtin_isfinite({a})",
    "infinite": "__builtin_isinf({a}) != 0",
    "number": "{a} == {a}",
    "notanumber": "{a} != {a}",
}

# The new value in memory, for `atom d, [a], b, c`.
ATOMIC_UPDATES = {
    "add": "old + {b}",
    "min": "old < {b} ? old : {b}",
    "max": "old > {b} ? old : {b}",
    "and": "old & {b}",
    "or": "old | {b}",
    "xor": "old ^ {b}",
    "inc": "old >= {b} ? 0 : old + 1",
    "dec": "old == 0 || old > {b} ? {b} : old - 1",
    "exch": "{b}",
    "cas": "old == {b} ? {c} : old",
}

BOOLEAN_OPERATORS = {"and": "&", "or": "|", "xor": "^"}
INTEGER_ROUNDINGS = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


@dataclass
class _Source:
    """An operand in a formula, whose format specifier is the type to read it as."""

    names: Names
    operand: str
    default_type: str

    def __format__(self, ptx_type: str) -> str:
        return self.names.read(self.operand, ptx_type or self.default_type)


class Operation:
    """An instruction, taken apart for the function that translates it."""

    def __init__(self, instruction: Instruction, names: Names):
        self.names = names
        self.operands = instruction.operands
        self.name, *self.modifiers = instruction.opcode.split(".")
        self.type = self.modifiers[-1] if self.modifiers else ""
        self.site = names.site

    def fill(self, formula: str) -> str:
        """Substitute the source operands into a formula; see `FORMULAS`."""
        sources = {
            letter: _Source(self.names, operand, self.type)
            for letter, operand in zip("abce", self.operands[1:], strict=False)
        }
        suffix = "f" if self.type == "f32" else ""
        return formula.format(**sources, n=bit_width(self.type), f=suffix, site=self.site)

    def destinations(self) -> tuple[str, str]:
        """The registers in `d|p`, the second being a sink if the instruction has only `d`."""
        first, _, second = self.operands[0].partition("|")
        return self.names.bits(first), self.names.bits(second or "_")


Translator = Callable[[Operation], str]
_translators: dict[str, Translator] = {}


def translate_instruction(instruction: Instruction, names: Names) -> str:
    names.flushes = ".ftz" in instruction.opcode and "f32" in instruction.opcode
    if names.flushes:
        instruction = instruction._replace(opcode=instruction.opcode.replace(".ftz", ""))
    try:
        code = _translator_for(instruction.opcode)(Operation(instruction, names))
    except UnsupportedPtx as error:
        raise UnsupportedPtx(f"{error} at {instruction.location}") from None
    if instruction.guard:
        return f"if {names.read(instruction.guard, 'pred')} {{ {code} }}"
    return code


def translates(pattern: str) -> Callable[[Translator], Translator]:
    def register(translator: Translator) -> Translator:
        _translators[pattern] = translator
        return translator

    return register


@cache
def _translator_for(opcode: str) -> Translator:
    formulas = {pattern: partial(_compute, formula) for pattern, formula in FORMULAS.items()}
    for pattern, translator in (formulas | _translators).items():
        expanded = re.sub(r"<\w+>", lambda word: FAMILIES[word[0]], pattern)
        if re.fullmatch(expanded.replace(".", r"\."), opcode):
            return translator
    raise UnsupportedPtx(f"the instruction {opcode}")


def _one_of(table: dict[str, str]) -> str:
    return f"({'|'.join(table)})"


# Values


def _compute(formula: str, op: Operation) -> str:
    return op.names.write(op.operands[0], op.type, op.fill(formula))


@translates("mov.(<number>|pred)")
def _move(op: Operation) -> str:
    """Copy a value, or pack or unpack a `{low, high}` list of its parts."""
    targets, sources = ([op.names.bits(x) for x in split_list(side)] for side in op.operands)
    width = bit_width(op.type) // max(len(targets), len(sources))
    if len(sources) > 1:
        parts = (f"(u64)(u{width}){source} << {i * width}" for i, source in enumerate(sources))
        return f"{targets[0]} = {' | '.join(parts)};"
    return " ".join(f"{target} = {sources[0]} >> {i * width};" for i, target in enumerate(targets))


@translates("cvt.<int>.<int>|cvt.rn.<float>.<int>|cvt.f64.f32|cvt.rn.f32.f64")
@translates(f"cvt.{_one_of(INTEGER_ROUNDINGS)}.<number>.<float>")
def _convert(op: Operation) -> str:
    target_type = op.modifiers[-2]
    value = op.fill("{a}")
    if rounding := INTEGER_ROUNDINGS.get(op.modifiers[0]):
        value = f"__builtin_{rounding}({value})"
    if target_type[0] != "f":
        if op.type[0] == "f":
            width, signed = bit_width(target_type), int(target_type[0] == "s")
            from_nan = 1 << (width - 1) if op.type == "f64" or width == 64 else 0
            value = f"saturate({value}, {width}, {signed}, {from_nan}ull)"
        value = f"({c_integer(target_type)}){value}"  # Extends into a wider register.
    return op.names.write(op.operands[0], target_type, value)


@translates(f"setp.{_one_of(COMPARISONS)}(.{_one_of(BOOLEAN_OPERATORS)})?.<number>")
def _compare(op: Operation) -> str:
    """`setp p|q, a, b, c`: p is the comparison and q its negation, each combined with c."""
    comparison = op.fill(COMPARISONS[op.modifiers[0]])
    operator = BOOLEAN_OPERATORS.get(op.modifiers[1])
    p, q = op.destinations()
    if not operator and "|" not in op.operands[0]:
        return f"{p} = {comparison};"
    operator, other = (operator, op.fill("{c:pred}")) if operator else ("&", "1")
    return (
        f"{{ int holds = {comparison}, other = {other}; "
        f"{p} = holds {operator} other; {q} = !holds {operator} other; }}"
    )


@translates(f"testp.{_one_of(FLOAT_CLASSES)}.<float>")
def _classify(op: Operation) -> str:
    return op.names.write(op.operands[0], "pred", op.fill(FLOAT_CLASSES[op.modifiers[0]]))


# Memory


def _checked_pointer(op: Operation, address: str, count: int, access: str) -> str:
    size = count * bit_width(op.type) // 8
    return f"ptx_access({op.names.address(address)}, {size}, {access}, {op.site})"


@translates("ldu?(.volatile)?<space><caching><vector>.<number>|ld.param(::entry)?<vector>.<number>")
def _load(op: Operation) -> str:
    targets = [op.names.bits(target) for target in split_list(op.operands[0])]
    if op.modifiers[0].startswith("param"):
        pointer = f"(void *){op.names.address(op.operands[1])}"
    else:
        # Numba starts its compare-and-swap loops with a volatile load, which is meant to race.
        access = "ATOMIC" if "volatile" in op.modifiers else "READ"
        pointer = _checked_pointer(op, op.operands[1], len(targets), access)
    copies = " ".join(f"{target} = at[{i}];" for i, target in enumerate(targets))
    return f"{{ {c_integer(op.type)} *at = {pointer}; {copies} }}"


@translates("st<space><caching><vector>.<number>")
def _store(op: Operation) -> str:
    sources = [op.names.bits(source) for source in split_list(op.operands[1])]
    pointer = _checked_pointer(op, op.operands[0], len(sources), "WRITE")
    copies = " ".join(f"at[{i}] = {source};" for i, source in enumerate(sources))
    return f"{{ {c_integer(op.type)} *at = {pointer}; {copies} }}"


@translates(f"(atom|red)<ordering><space><ordering>.{_one_of(ATOMIC_UPDATES)}.<number>")
def _atomic(op: Operation) -> str:
    if op.name == "red":  # An atom that discards the old value.
        op.operands = ["_", *op.operands]
    pointer = _checked_pointer(op, op.operands[1], 1, "ATOMIC")
    new = to_bits(op.fill(ATOMIC_UPDATES[op.modifiers[-2]]), op.type)
    return (
        f"{{ {c_integer(op.type)} *at = {pointer}; __auto_type old = {from_bits('*at', op.type)}; "
        f"*at = {new}; {op.names.write(op.operands[0], op.type, 'old')} }}"
    )


@translates("membar.(cta|gl|sys)|fence(.sc)?<ordering>")
def _fence(op: Operation) -> str:
    return ";"  # Only one fiber runs at a time, so every write is visible at once.


# Control flow


@translates("ret|exit")
def _exit(op: Operation) -> str:
    return "return;"


@translates("trap")
def _trap(op: Operation) -> str:
    return f'ptx_fault("trap", {op.site}, NO_SITE);'


@translates("bra(.uni)?")
def _branch(op: Operation) -> str:
    return f"goto {label(op.operands[0])};"


@translates("brx.idx(.uni)?")
def _branch_by_index(op: Operation) -> str:
    index, table = op.operands
    targets = op.names.jump_tables[table]
    cases = " ".join(f"case {i}: goto {label(target)};" for i, target in enumerate(targets))
    fault = f'ptx_fault("branch index out of range", {op.site}, NO_SITE);'
    return f"switch {op.names.read(index, 'u32')} {{ {cases} default: {fault} }}"


# Threads working together


def _require_whole_block(barrier_operands: list[str]) -> None:
    if barrier_operands != ["0"]:
        raise UnsupportedPtx("a named or partial barrier")


@translates("bar.sync|barrier.sync(.aligned)?")
def _barrier(op: Operation) -> str:
    _require_whole_block(op.operands)
    return f"ptx_barrier(0, {op.site});"


@translates("bar(rier)?.red.(popc(.aligned)?.u32|(and|or)(.aligned)?.pred)")
def _voting_barrier(op: Operation) -> str:
    _require_whole_block(op.operands[1:-1])
    formula = {
        "popc": "ptx_barrier({b:pred}, {site})",
        "or": "ptx_barrier({b:pred}, {site}) != 0",
        "and": "ptx_barrier(!{b:pred}, {site}) == 0",
    }
    return _compute(formula[op.modifiers[1]], op)


@translates("bar.warp.sync")
def _warp_barrier(op: Operation) -> str:
    return f"ptx_warp(SYNC, {op.names.read(op.operands[0], 'u32')}, 0, 0, {op.site});"


@translates("shfl.sync.(up|down|bfly|idx).b32")
def _shuffle(op: Operation) -> str:
    """`shfl d|p, value, lane, bounds, mask`: a lane with no source in bounds keeps its value."""
    value, in_bounds = op.destinations()
    source = op.fill(f"shuffle_source({op.modifiers[1].upper()}, {{b}}, {{c}})")
    exchange = op.fill("ptx_warp(SHUFFLE, {e}, {a}, source < 0 ? LANE : source, {site})")
    return f"{{ int source = {source}; {value} = {exchange}; {in_bounds} = source >= 0; }}"


@translates("match.all.sync.b(32|64)")
def _match_all(op: Operation) -> str:
    lanes, all_equal = op.destinations()
    match = op.fill("ptx_warp(MATCH_ALL, {b:u32}, {a}, 0, {site})")
    return f"{lanes} = {match}; {all_equal} = {lanes} != 0;"
