"""Count the work of launches, instruction by instruction.

- **Instructions**: for each warp and each straight run of PTX, its length times the most that any
  lane ran it. Moves and parameter loads are free. This assumes that lanes meet again as early as
  they can, and a 64-bit integer operation counts as one, so real counts are higher.
- **Float64**: the same, for those instructions alone. A division counts as ten.
- **Sectors**: 32-byte misses in a 128 KiB cache that is cold for each block. Shared and local
  memory do not go through it.
- **DRAM sectors**: what is fetched into, or written back from, one 32 MiB cache for the whole GPU.
  It keeps the most recently used sectors, from launch to launch. As many blocks as an H100 holds
  take turns at it, each going as fast as the others.

The meter does not see latency, bank conflicts, contention among atomics or an idle GPU, nor that a
real cache keeps lines of four sectors and that DRAM delivers two at a time. It ranks designs; it is
not a time.
"""

from typing import Any, NamedTuple

import numpy as np

from gpu_emulator.ptx.parsing import Kernel

FLOAT64_DIVISION = 10
CACHE_SECTORS = 2**20

# An H100's multiprocessors, and the most blocks, threads and registers on each.
MULTIPROCESSORS, BLOCKS, THREADS, REGISTERS = 132, 32, 2048, 65536


class Work(NamedTuple):
    """Counts, or arrays of them with one for each instruction of a kernel."""

    instructions: Any = 0
    lane_instructions: Any = 0  # Up to 32 for each of `instructions`.
    float64: Any = 0
    sectors: Any = 0
    dram_sectors: Any = 0


class Meter:
    """The counters of one kernel, which meter.c and dram.c add to.

    `registers` are a thread's. A workload that has been shrunk gets only a `gpu_share` of the cache
    and of the multiprocessors.
    """

    def __init__(self, kernel: Kernel, run_of_site: list[int], registers: int, gpu_share: float):
        self._registers, self._gpu_share = registers, gpu_share
        self.cache_sectors = max(int(gpu_share * CACHE_SECTORS), 8)
        self._opcodes = [instruction.opcode for instruction in kernel.instructions]
        self._run_of_site = run_of_site
        self.warp_passes = np.zeros(run_of_site[-1] + 1, np.int64)
        self.lane_passes = np.zeros_like(self.warp_passes)
        self.sectors = np.zeros(len(run_of_site), np.int64)
        self.dram_sectors = np.zeros_like(self.sectors)

    def resident_blocks(self, threads: int) -> int:
        on_each = min(BLOCKS, min(THREADS, REGISTERS // self._registers) // threads)
        return max(int(self._gpu_share * MULTIPROCESSORS * on_each), 1)

    def by_instruction(self) -> Work:
        cost = np.array([_cost(opcode) for opcode in self._opcodes])
        float64 = np.array([_float64_cost(opcode) for opcode in self._opcodes])
        warps, lanes = self.warp_passes[self._run_of_site], self.lane_passes[self._run_of_site]
        return Work(warps * cost, lanes * cost, warps * float64, self.sectors, self.dram_sectors)

    def total(self) -> Work:
        return Work(*(int(counts.sum()) for counts in self.by_instruction()))


def _cost(opcode: str) -> int:
    return int(not opcode.startswith(("mov", "cvta", "ld.param")))


def _float64_cost(opcode: str) -> int:
    if "f64" not in opcode or opcode.startswith(("mov", "ld", "st", "selp")):
        return 0
    return FLOAT64_DIVISION if opcode.startswith("div") else 1
