"""Several threads that grow one tree.

Every member measures and partitions each large node for itself, and searches a share of its
candidates. So all that they exchange is their best splits. Small subtrees are put aside, and in
the end each goes to whichever member is free.
"""

import ctypes
import os
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding, ir
from numba import int64, void
from numba.extending import intrinsic

from gpuforest_kernels.cpu.jit import address, call, inlined
from gpuforest_kernels.cpu.splits import Split, better
from gpuforest_kernels.rules.primitives import bits_of_float64, float64_of_bits
from gpuforest_kernels.tables import Array

_LINE = 16  # int64 that share no line of the cache, nor its neighbour, with another member's
_ROUND, _SCORE, _ORDER = 0, 1, 3  # rounds take turns at two places for a split
_SPINS = 2000  # before a member that waits offers its core to other threads

_YIELD = "gpuforest_yield"
_yield = (
    ctypes.CDLL("kernel32").SwitchToThread if os.name == "nt" else ctypes.CDLL(None).sched_yield
)
binding.add_symbol(_YIELD, ctypes.cast(_yield, ctypes.c_void_p).value)


class Team(NamedTuple):
    member: int
    size: int
    board: Array  # int64: a line for each member, and one that counts the subtrees taken
    interrupt: Array  # int64 (1): set to stop all members


def new_team(size: int, interrupt: Array) -> list[Team]:
    board = np.zeros((size + 1) * _LINE, np.int64)
    return [Team(member, size, board, interrupt) for member in range(size)]


@inlined
def is_interrupted(team: Team) -> bool:
    return _read(team.interrupt, 0) != 0


@inlined
def agree(team: Team, split: Split) -> Split:
    """Wait for every member's split, and return the best. It means nothing after an interrupt."""
    board, own = team.board, team.member * _LINE
    turn = board[own + _ROUND] + 1
    score, order = _SCORE + turn % 2, _ORDER + turn % 2
    board[own + score], board[own + order] = bits_of_float64(split.score), split.order
    _add(board, own + _ROUND)
    for other in range(0, team.size * _LINE, _LINE):
        n_spins = 0
        while _read(board, other + _ROUND) < turn and not is_interrupted(team):
            n_spins += 1
            if n_spins > _SPINS:
                _give_way()
        split = better(split, Split(float64_of_bits(board[other + score]), board[other + order]))
    return split


@inlined
def take_subtree(team: Team) -> int:
    """0, 1, 2 and so on, each to one member."""
    return _add(team.board, team.size * _LINE)


@intrinsic
def _read(context: Any, array: Any, index: Any) -> Any:
    """An element that another thread writes, and then all that it wrote before."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.load_atomic(address(context, builder, array, *operands), "acquire", 8)

    return int64(array, int64), generate


@intrinsic
def _add(context: Any, array: Any, index: Any) -> Any:
    """Add 1 to an element, and return what it was."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        element = address(context, builder, array, *operands)
        return builder.atomic_rmw("add", element, ir.IntType(64)(1), "acq_rel")

    return int64(array, int64), generate


@intrinsic
def _give_way(context: Any) -> Any:
    def generate(context: Any, builder: Any, *_: Any) -> None:
        call(builder, _YIELD, ir.IntType(32))

    return void(), generate
