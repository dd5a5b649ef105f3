"""The loops of proximity: count the trees in which a row meets each other row in a leaf."""

from typing import NamedTuple, Self

import numpy as np

from gpuforest_kernels.cpu.jit import inlined, kernel, u
from gpuforest_kernels.host import starts
from gpuforest_kernels.rules.primitives import popcount
from gpuforest_kernels.rules.random import random_bits
from gpuforest_kernels.tables import Array


class Leaves(NamedTuple):
    """Which rows are in which leaves, both ways round."""

    of_row: Array  # int32 (rows, trees): counted from the root, or -1 if the tree does not count
    roots: Array  # int64 (trees)
    start: Array  # int64 (nodes + 1): of each node's `members`
    members: Array  # int32
    counting: Array  # uint64 (rows, words): a bit for each tree that counts; no words if all do

    @classmethod
    def of(cls, of_row: Array, tree_start: Array) -> Self:
        counts = of_row >= 0
        members, sizes, filled = np.empty(np.count_nonzero(counts), np.int32), [], 0
        for tree, n_nodes in enumerate(np.diff(tree_start)):
            rows = np.flatnonzero(counts[:, tree])
            own = of_row[rows, tree]
            members[filled : filled + len(rows)] = rows[np.argsort(own, kind="stable")]
            sizes.append(np.bincount(own, minlength=n_nodes))
            filled += len(rows)
        bits = np.packbits(counts[:, :0] if counts.all() else counts, axis=1)
        words = np.pad(bits, [(0, 0), (0, -bits.shape[1] % 8)]).view(np.uint64)
        return cls(of_row, tree_start[:-1], starts(np, np.concatenate(sizes)), members, words)


class Tally(NamedTuple):
    """One thread's scratch space."""

    meetings: Array  # int32 (rows): with the current row; zero between rows
    met: Array  # uint32 (rows + 1): those that it has met

    @classmethod
    def of(cls, n_rows: int) -> Self:
        return cls(np.zeros(n_rows, np.int32), np.empty(n_rows + 1, np.uint32))


@kernel
def fill_rows(leaves: Leaves, rows: Array, tally: Tally, proximity: Array) -> None:
    """Fill some rows of a square matrix of zeros."""
    for row in rows:
        for other in tally.met[: _meet(leaves, row, tally)]:
            proximity[row, other] = tally.meetings[other] / _n_trees(leaves, row, other)
            tally.meetings[other] = 0
        proximity[row, row] = 1


@kernel
def find_nearest(leaves: Leaves, rows: Array, tally: Tally, nearest: Array, shares: Array) -> None:
    """Fill some rows of `nearest` and of `shares`, which starts at zero. Both are (rows, k).

    Ties go by a hash of the pair. By row number, the first rows would be everyone's neighbours.
    """
    for row in rows:
        best, share_of = nearest[row], shares[row]
        for other in tally.met[: _meet(leaves, row, tally)]:
            share = tally.meetings[other] / _n_trees(leaves, row, other)
            tally.meetings[other] = 0
            if share < share_of[-1] or other == row:
                continue
            at, rank = len(best), (share, random_bits(row, np.int64(other)))
            while at and rank > (share_of[at - 1], random_bits(row, np.int64(best[at - 1]))):
                at -= 1
                if at + 1 < len(best):
                    best[at + 1], share_of[at + 1] = best[at], share_of[at]
                best[at], share_of[at] = other, share


@inlined
def _meet(leaves: Leaves, row: int, tally: Tally) -> int:
    """Tally the row's meetings, and return how many rows it met, itself among them."""
    n_met = 0
    for tree in range(len(leaves.roots)):
        if leaves.of_row[row, tree] >= 0:
            leaf = leaves.roots[tree] + leaves.of_row[row, tree]
            for member in leaves.members[leaves.start[leaf] : leaves.start[leaf + 1]]:
                tally.met[u(n_met)] = member
                n_met += tally.meetings[u(member)] == 0
                tally.meetings[u(member)] += 1
    return n_met


@inlined
def _n_trees(leaves: Leaves, row: int, other: int) -> int:
    """That count for both rows."""
    if leaves.counting.shape[1] == 0:
        return len(leaves.roots)
    n_trees = 0
    for word in range(leaves.counting.shape[1]):
        n_trees += popcount(leaves.counting[row, word] & leaves.counting[other, word])
    return n_trees
