"""Translate a parsed kernel to one C function, which every fiber runs."""

from typing import NamedTuple

from gpu_emulator.ptx.instructions import translate_instruction
from gpu_emulator.ptx.operands import Names, label
from gpu_emulator.ptx.parsing import Instruction, Kernel, Label, Registers, Scope


class Translation(NamedTuple):
    source: str
    run_of_site: list[int]  # The straight run that each instruction belongs to.


def translate(kernel: Kernel) -> Translation:
    names = Names(kernel)
    body, run_of_site = list[str](), list[int]()
    n_runs, starts_run = 0, True
    for statement in kernel.statements:
        match statement:
            case Instruction():
                if starts_run:
                    body.append(f"passes[{n_runs}]++;")
                    n_runs += 1
                names.site = len(run_of_site)
                body.append(translate_instruction(statement, names))
                run_of_site.append(n_runs - 1)
                starts_run = statement.opcode.startswith(("bra", "brx"))
            case Label(name):
                body.append(f"{label(name)}:;")
                starts_run = True
            case Registers():
                names.declare(statement)
            case Scope.OPEN:
                names.open_scope()
            case Scope.CLOSE:
                names.close_scope()
    lines = [
        '#include "arithmetic.h"',
        "void kernel(const char *parameters) {",
        f"u32 *passes = ptx_passes + ptx_thread * {n_runs};",
        *(f"u64 {register};" for register in names.used_registers),
        *body,
        "}\n",
    ]
    return Translation("\n".join(lines), run_of_site)
