"""Run the PTX that numba-cuda really compiles, on the CPU, with no GPU or driver.

    ptx = compile_ptx(kernel, argtypes)
    Program(ptx).launch(blocks, threads, *args)

The PTX is translated to C and built with gcc. Each CUDA thread is a fiber that runs until it
meets a barrier or a warp operation, and every memory access is checked.

**The runner has never been compared with real hardware.** It follows the PTX manual, and its
tests compare it with NumPy. A kernel that passes here still has to be run on a GPU.

It raises `KernelFault`, naming the Python file and line, for:

- a race: a missing barrier, or a non-atomic update (even one that rewrites the same value);
- threads of one block waiting at different barriers;
- an out-of-bounds or misaligned access, or a write to a read-only array;
- a read of shared memory that the block has not written;
- a shuffle from an absent lane, or a warp operation that can never complete;
- an integer division by zero, or a trap.

It cannot see:

- negative indices, which Numba wraps;
- an overrun that stays inside one array (into the next row, say) or one thread's local arrays;
- uninitialised global memory, so poison fresh buffers;
- a barrier that some threads skip by exiting, which the hardware tolerates too;
- every race: it remembers one writer, two readers and two atomic updaters of each element;
- fences, so data handed from block to block within a launch always counts as a race;
- what happens after PTX, such as ptxas fusing a multiply and an add;
- the last bit of libdevice functions that start from an approximate reciprocal, such as `log`;
- CuPy and stream errors, endless loops, and speed.

It handles 1-D launches, static shared memory, and no function calls (`x ** y` on floats is
one). Anything else raises `UnsupportedPtx`; `instructions.py` says how to add an instruction.

    compiling.py      Python kernel -> PTX
    parsing.py        PTX -> statements, variables and source locations
    operands.py       registers, constants and addresses -> C
    instructions.py   one instruction -> C
    translating.py    one kernel -> C
    building.py       C -> cached shared object
    launching.py      arguments, limits and faults
    arithmetic.h      the instructions that C has no operator for
    memory.c          bounds and race checks
    meter.c, dram.c   the counts of work that metering.py defines
    threads.c         fibers, barriers and warp operations
"""

from gpu_emulator.ptx.compiling import compile_ptx
from gpu_emulator.ptx.launching import KernelFault, Program
from gpu_emulator.ptx.parsing import UnsupportedPtx

__all__ = ["KernelFault", "Program", "UnsupportedPtx", "compile_ptx"]
