"""Timers inside kernels. A *clock* is int64: the last reading, and the ticks of each phase.

An empty clock is never read, so timing costs nothing unless `timing.phases` asks for it.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import int64
from numba.extending import intrinsic

from gpuforest_kernels.cpu.jit import call, inlined
from gpuforest_kernels.tables import Array

PHASES = "measure", "gather", "score", "histograms", "partition"
_LAST, MEASURE, GATHER, SCORE, HISTOGRAMS, PARTITION = range(1 + len(PHASES))


def new_clock(is_running: bool) -> Array:
    return np.zeros((1 + len(PHASES)) * is_running, np.int64)


def shares(clock: Array) -> dict[str, float]:
    """Each phase's share of the time."""
    return dict(zip(PHASES, (clock[1:] / max(clock[1:].sum(), 1)).tolist(), strict=True))


@intrinsic
def _ticks(context: Any) -> Any:
    def generate(context: Any, builder: Any, *_: Any) -> Any:
        return call(builder, "llvm.readcyclecounter", ir.IntType(64))

    return int64(), generate


@inlined
def lap(clock: Array, phase: int) -> None:
    """Charge the time since the last lap to a phase. The first lap only starts the clock."""
    if len(clock):
        now = _ticks()
        clock[phase] += now - clock[_LAST] if clock[_LAST] else 0
        clock[_LAST] = now
