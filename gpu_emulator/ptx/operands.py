"""Spell PTX operands in C.

Every register is a `u64` that holds the bits of its value. The bits above the value's width are
junk, so each read casts to the type that the instruction names, and writes need not truncate.
"""

import re

from gpu_emulator.ptx.parsing import Kernel, Registers, UnsupportedPtx, bit_width

REGION_SHIFT, VARIABLE_SHIFT = 40, 26  # As in runtime.h.
SLOT_SIZE = 8  # Each parameter starts on a u64 of its own.

SPECIAL_REGISTERS = {
    "%tid.x": "ptx_thread",
    "%ntid.x": "ptx_threads",
    "%ctaid.x": "ptx_block",
    "%nctaid.x": "ptx_blocks",
    "%laneid": "LANE",
    "%lanemask_lt": "((1u << LANE) - 1)",
    "WARP_SZ": "32",
    **{f"%{index}.{axis}": "0" for index in ("tid", "ctaid") for axis in "yz"},
    **{f"%{extent}.{axis}": "1" for extent in ("ntid", "nctaid") for axis in "yz"},
}


def region_address(index: int) -> int:
    """The address, as the kernel sees it, of a launch's `index`th region. Null is in none."""
    return (index + 1) << REGION_SHIFT


def variable_address(index: int) -> int:
    """Likewise for a variable. It fits in 32 bits."""
    address = (index + 1) << VARIABLE_SHIFT
    if address >= 2**32:
        raise UnsupportedPtx(f"a kernel with more than {index} variables")
    return address


def slot_count(size: int) -> int:
    return -(-size // SLOT_SIZE)


def c_integer(ptx_type: str) -> str:
    """The C integer type that holds the bits of `ptx_type`."""
    return f"{'s' if ptx_type[0] == 's' else 'u'}{bit_width(ptx_type)}"


def from_bits(bits: str, ptx_type: str) -> str:
    if ptx_type == "pred":
        return f"({bits} & 1)"
    if ptx_type[0] == "f":
        return f"AS_{ptx_type.upper()}({bits})"
    return f"(({c_integer(ptx_type)}){bits})"


def to_bits(value: str, ptx_type: str) -> str:
    return f"BITS_OF_{ptx_type.upper()}({value})" if ptx_type[0] == "f" else value


def label(name: str) -> str:
    return "label_" + name.replace("$", "_")


class Names:
    """What each name in a kernel stands for in C, at the current point of the translation."""

    def __init__(self, kernel: Kernel):
        self.jump_tables = kernel.jump_tables
        self.used_registers: dict[str, None] = {}  # An ordered set.
        self.site = 0  # The number of the instruction.
        self.flushes = False  # Whether it takes a subnormal float32 for zero.
        self._scopes: list[dict[str, str]] = [{}]
        self._narrow: set[str] = set()  # Registers of 32 bits.
        self._declared = 0
        self._addresses = {v.name: variable_address(i) for i, v in enumerate(kernel.variables)}
        self._parameter_offsets = {}
        offset = 0
        for parameter in kernel.parameters:
            self._parameter_offsets[parameter.name] = offset
            offset += slot_count(parameter.size) * SLOT_SIZE
        self.declare(Registers(["_"], "b64"))  # PTX's sink for unwanted results.

    def open_scope(self) -> None:
        self._scopes.append({})

    def close_scope(self) -> None:
        self._scopes.pop()

    def declare(self, registers: Registers) -> None:
        for register in registers.names:
            self._declared += 1
            name = self._scopes[-1][register] = f"{register.lstrip('%')}_{self._declared}"
            if bit_width(registers.type) == 32:
                self._narrow.add(name)

    def bits(self, operand: str) -> str:
        """The untyped bits of a register, a constant, or a variable's address."""
        for scope in reversed(self._scopes):
            if register := scope.get(operand):
                self.used_registers[register] = None
                return register
        if operand in SPECIAL_REGISTERS:
            return SPECIAL_REGISTERS[operand]
        if operand in self._addresses:
            return f"{self._addresses[operand]:#x}ull"
        if operand in self._parameter_offsets:
            return f"(u64)(parameters + {self._parameter_offsets[operand]})"
        if operand.startswith("!"):
            return f"(~{self.bits(operand[1:])})"
        if re.fullmatch(r"0[fFdD][0-9A-Fa-f]+", operand):
            return f"0x{operand[2:]}ull"
        if re.fullmatch(r"-?(0|[1-9]\d*|0[xX][0-9A-Fa-f]+)U?", operand):
            return f"{int(operand.rstrip('U'), 0) % 2**64}ull"
        raise UnsupportedPtx(f"the operand {operand}")

    def read(self, operand: str, ptx_type: str) -> str:
        return self._flushed(from_bits(self.bits(operand), ptx_type), ptx_type)

    def write(self, operand: str, ptx_type: str, value: str) -> str:
        return f"{self.bits(operand)} = {to_bits(self._flushed(value, ptx_type), ptx_type)};"

    def _flushed(self, value: str, ptx_type: str) -> str:
        return f"flush_to_zero({value})" if self.flushes and ptx_type == "f32" else value

    def address(self, operand: str) -> str:
        """The address in `[base]` or `[base+offset]`."""
        terms = [self.bits(term.strip()) for term in operand[1:-1].split("+")]
        return f"({'u32' if terms[0] in self._narrow else 'u64'})({' + '.join(terms)})"
