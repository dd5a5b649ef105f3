"""Find the Python lines of PTX that was compiled without them."""

from difflib import SequenceMatcher

from gpu_emulator.ptx.parsing import Kernel


def locations_by_analogy(kernel: Kernel, with_lines: Kernel) -> list[str]:
    """For each instruction of `kernel`, the location of its counterpart in `with_lines`.

    Line information can nudge the optimiser, so the two are aligned by their opcodes. Where they
    differ, an instruction takes the line of whatever stands in its place.
    """
    ours, theirs = ([i.opcode for i in k.instructions] for k in (kernel, with_lines))
    known = [instruction.location for instruction in with_lines.instructions]
    if ours == theirs:
        return known
    matcher = SequenceMatcher(None, _with_successors(ours), _with_successors(theirs), False)
    return [
        known[min(first + i * (stop - first) // (end - start), len(known) - 1)]
        for _, start, end, first, stop in matcher.get_opcodes()
        for i in range(end - start)
    ]


def _with_successors(opcodes: list[str]) -> list[tuple[str, ...]]:
    """Single opcodes recur so often that matching them would be slow, and often wrong."""
    return [tuple(opcodes[i : i + 3]) for i in range(len(opcodes))]
