"""Read the text of a PTX module that holds one kernel."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple


class UnsupportedPtx(NotImplementedError):
    """The PTX uses something that the runner does not implement."""


class Parameter(NamedTuple):
    name: str
    type: str
    size: int
    alignment: int


class Variable(NamedTuple):
    """An array in the shared, local, const or global state space."""

    name: str
    space: str
    size: int
    alignment: int
    initial: bytes


class Instruction(NamedTuple):
    """`@guard opcode operands;` and the Python line it came from."""

    guard: str  # empty if there is none
    opcode: str
    operands: list[str]
    location: str


class Label(NamedTuple):
    name: str


class Registers(NamedTuple):
    """A `.reg` declaration, with `%r<3>` spelt out as `%r0`, `%r1` and `%r2`."""

    names: list[str]
    type: str


class Scope(Enum):
    """A brace. Registers declared inside hide those of the same name outside."""

    OPEN = "{"
    CLOSE = "}"


Statement = Instruction | Label | Registers | Scope


@dataclass(frozen=True)
class Kernel:
    parameters: list[Parameter]
    variables: list[Variable]
    statements: list[Statement]
    jump_tables: dict[str, list[str]]
    max_threads: int | None

    @property
    def instructions(self) -> Iterator[Instruction]:
        return (s for s in self.statements if isinstance(s, Instruction))


_COMMENT = re.compile(r'("[^"\n]*")|//.*')  # The group keeps quoted paths whole.
_ENTRY = re.compile(r"\.entry\s+[\w$]+\s*\((.*?)\)([^{]*)\{", re.DOTALL)
_FILE = re.compile(r'\.file\s+(\d+)\s+"([^"]*)"')
_DECLARATION = (
    r"(?:\.align\s+(?P<alignment>\d+)\s+)?\.(?P<type>[busf]\d+)\s+"
    r"(?:\.ptr\s+(?:\.\w+\s+)?\.align\s+\d+\s+)?(?P<name>[\w$]+)(?:\[(?P<count>\d*)\])?"
)
_PARAMETER = re.compile(rf"\.param\s+{_DECLARATION}")
_VARIABLE = re.compile(
    rf"\.(?P<space>shared|local|const|global)\s+{_DECLARATION}\s*(?:=(?P<initial>[^;]*))?;"
)
# Names run to thousands of characters, so a match is tried only where one starts.
_JUMP_TABLE = re.compile(r"(?<![\w$])([\w$]+):\s*\.branchtargets([^;]*);")
_TOKEN = re.compile(r"[{}]|\.loc\s[^\n]*|[\w$]+:(?!:)|[^\s;][^;]*;")
_INSTRUCTION = re.compile(r"(?:@(\S+)\s+)?([^\s;]+)(.*);", re.DOTALL)
_OPERAND = re.compile(r"\{[^}]*\}|\[[^]]*\]|[^,\s]+")


def bit_width(ptx_type: str) -> int:
    return 1 if ptx_type == "pred" else int(ptx_type[1:])


def split_list(text: str) -> list[str]:
    """Split `a, b` or `{a, b}` into its items."""
    return [item.strip() for item in text.strip().strip("{}").split(",")]


def parse(ptx: str) -> Kernel:
    ptx = _COMMENT.sub(r"\1", ptx)
    entries = list(_ENTRY.finditer(ptx))
    if len(entries) != 1:
        raise UnsupportedPtx(f"expected one kernel, found {len(entries)}")
    parameters, attributes = entries[0].groups()
    body = ptx[entries[0].end() :]
    bound = re.search(r"\.maxntid\s+([\d, ]+)", attributes)
    return Kernel(
        parameters=[_parameter(match) for match in _PARAMETER.finditer(parameters)],
        variables=[_variable(match) for match in _VARIABLE.finditer(ptx)],
        statements=list(_statements(_JUMP_TABLE.sub("", body), dict(_FILE.findall(ptx)))),
        jump_tables={name: split_list(labels) for name, labels in _JUMP_TABLE.findall(body)},
        max_threads=math.prod(map(int, split_list(bound[1]))) if bound else None,
    )


def _size_and_alignment(declaration: re.Match) -> tuple[int, int]:
    item_size = bit_width(declaration["type"]) // 8
    return item_size * int(declaration["count"] or 1), int(declaration["alignment"] or item_size)


def _parameter(declaration: re.Match) -> Parameter:
    return Parameter(declaration["name"], declaration["type"], *_size_and_alignment(declaration))


def _variable(declaration: re.Match) -> Variable:
    if declaration["count"] == "":
        raise UnsupportedPtx(f"dynamic shared memory: {declaration['name']}")
    item_size = bit_width(declaration["type"]) // 8
    items = split_list(declaration["initial"]) if declaration["initial"] else []
    try:
        initial = b"".join(int(x).to_bytes(item_size, "little", signed=x[0] == "-") for x in items)
    except ValueError:
        raise UnsupportedPtx(f"the initial value of {declaration['name']}") from None
    size, alignment = _size_and_alignment(declaration)
    return Variable(declaration["name"], declaration["space"], size, alignment, initial)


def _statements(body: str, files: dict[str, str]) -> Iterator[Statement]:
    """Yield the statements of `body` up to the brace that closes the kernel."""
    source = _SourceTracker(files)
    depth = 0
    for match in _TOKEN.finditer(body):
        token = match[0]
        if token in ("{", "}"):
            depth += 1 if token == "{" else -1
            if depth < 0:
                return
            yield Scope(token)
        elif token.endswith(":"):
            yield Label(token[:-1])
        elif token[0] != ".":
            ((guard, opcode, operands),) = _INSTRUCTION.findall(token)
            yield Instruction(guard, opcode, _OPERAND.findall(operands), source.location)
        elif (directive := token.split()[0]) == ".loc":
            source.move(token)
        elif directive == ".reg":
            yield _registers(token)
        elif directive == ".param":
            raise UnsupportedPtx(f"a function call that was not inlined at {source.location}")
        elif directive not in (".local", ".shared", ".pragma"):
            raise UnsupportedPtx(f"{token} at {source.location}")
    raise UnsupportedPtx("the kernel has no closing brace")


def _registers(declaration: str) -> Registers:
    names = []
    for name, count in re.findall(r"[\s,]([%\w]+)(?:<(\d+)>)?", declaration):
        names += [f"{name}{i}" for i in range(int(count))] if count else [name]
    return Registers(names, re.findall(r"\.(\w+)", declaration)[-1])


class _SourceTracker:
    """Follows `.loc` directives. `location` reads like `helper.py:7 from kernel.py:31`."""

    def __init__(self, files: dict[str, str]):
        self.location = "an unknown line"
        self._files = files
        self._seen: dict[tuple[str, ...], str] = {}

    def move(self, directive: str) -> None:
        position, *callers = re.findall(r"(?:\.loc|inlined_at)\s+(\d+)\s+(\d+)\s+(\d+)", directive)
        if position[1] == "0":  # The compiler made this code up; the last line is the best guess.
            return
        chain = [self._name(position)] + [self._seen.get(c) or self._name(c) for c in callers]
        self.location = self._seen[position] = " from ".join(chain)

    def _name(self, position: tuple[str, ...]) -> str:
        file, line, _column = position
        return f"{self._files.get(file, '?')}:{line}"
