"""The work of all that the emulated GPU does: our kernels, CuPy's, sorts, fills and copies."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gpu_emulator.driver import mock_gpu
from gpu_emulator.ptx import Program
from gpu_emulator.ptx.metering import Meter, Work

# Thrust's sorts cannot be executed here, so they are charged this much for each key. It is an
# assumption: eight radix passes, each of 80 instructions in a lane, over a 64-bit key and index.
SORT_WORK = Work(instructions=20, lane_instructions=20 * 32, sectors=8, dram_sectors=8)

SORTS, FILLS_AND_COPIES = "(sorts)", "(fills and copies)"


class Launch(NamedTuple):
    name: str
    blocks: int
    threads: int
    kernel: Any  # None if it is one of CuPy's.


class Recording:
    """Adds up the work that is done inside `with recording.running():`.

    `gpu_share` is as for a `Meter`.
    """

    _running: ClassVar["Recording | None"] = None

    def __init__(self, gpu_share: float = 1) -> None:
        self.gpu_share, self._weight = gpu_share, 1.0
        self.launches: list[Launch] = []
        self._meters: dict[str, dict[tuple[Program, float], Meter]] = defaultdict(dict)
        self._keys_sorted = self._sectors_moved = 0.0

    @contextmanager
    def running(self, is_running: bool = True, weight: float = 1) -> Iterator["Recording"]:
        """Start recording, or with False pause it, for the length of a block.

        The work of a sample counts `weight` times.
        """
        self._weight, before = weight, Recording._switch_to(self if is_running else None)
        try:
            yield self
        finally:
            Recording._switch_to(before)

    def by_kernel(self) -> dict[str, Work]:
        """The cases of a specialised kernel are added together."""
        work = {
            name: Work(
                *np.dot([weight for _, weight in own], [meter.total() for meter in own.values()])
            )
            for name, own in self._meters.items()
        }
        work[SORTS] = Work(*(self._keys_sorted * cost for cost in SORT_WORK))
        work[FILLS_AND_COPIES] = Work(sectors=self._sectors_moved, dram_sectors=self._sectors_moved)
        return {name: counts for name, counts in work.items() if any(counts)}

    def by_line(self, name: str) -> dict[str, Work]:
        """One kernel's work. An inlined function's counts at its own lines, whoever called it."""
        totals: dict[str, Any] = defaultdict(int)
        for (program, weight), meter in self._meters[name].items():
            counts = np.transpose(meter.by_instruction()) * weight
            for location, row in zip(program.locations, counts, strict=True):
                totals[location.split(" from ")[0]] += row
        return {line: Work(*row.tolist()) for line, row in totals.items() if row.any()}

    @classmethod
    def note_launch(
        cls, name: str, program: Program, blocks: int, threads: int, kernel: Any = None
    ) -> Meter | None:
        """The meter that a launch is to add to, if a recording is running."""
        if not cls._running:
            return None
        cls._running.launches.append(Launch(name, int(blocks), int(threads), kernel))
        meters, key = cls._running._meters[name], (program, cls._running._weight)
        if key not in meters:
            registers = kernel and kernel.targetoptions.get("max_registers")
            meters[key] = program.meter(registers or 32, cls._running.gpu_share)
        return meters[key]

    @classmethod
    def note_sort(cls, n_keys: int) -> None:
        if cls._running:
            cls._running._keys_sorted += n_keys * cls._running._weight

    @classmethod
    def _switch_to(cls, recording: "Recording | None") -> "Recording | None":
        before, gpu = cls._running, mock_gpu()
        if before:
            before._sectors_moved += gpu.sectors_moved * before._weight
        cls._running, gpu.sectors_moved = recording, 0
        return before
