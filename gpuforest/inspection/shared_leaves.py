"""The loops of proximity: count the trees in which a row shares a leaf with each other row."""

from typing import NamedTuple, Self

import numpy as np

from gpuforest_kernels.cpu.jit import inlined, kernel, u
from gpuforest_kernels.host import starts
from gpuforest_kernels.rules.primitives import i64, popcount
from gpuforest_kernels.rules.random import random_bits
from gpuforest_kernels.tables import Array

_LARGE = 16  # rows in a leaf, on average and for each neighbour that is wanted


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

    n_shared: Array  # int32 (rows): leaves in common with the current row; zero between rows
    met: Array  # uint32 (rows + 1): those that it has met
    trees: Array  # int64: the size of its leaf * 2^32 + tree

    @classmethod
    def of(cls, n_rows: int, n_trees: int) -> Self:
        return cls(
            np.zeros(n_rows, np.int32), np.empty(n_rows + 1, np.uint32), np.empty(n_trees, np.int64)
        )


@kernel
def fill_rows(leaves: Leaves, rows: Array, tally: Tally, proximity: Array) -> None:
    """Fill some rows of a square matrix of zeros."""
    for row in rows:
        for other in tally.met[: _meet(leaves, row, tally)]:
            proximity[row, other] = tally.n_shared[other] / _n_trees(leaves, row, other)
            tally.n_shared[other] = 0
        proximity[row, row] = 1


@kernel
def find_nearest(leaves: Leaves, rows: Array, tally: Tally, nearest: Array, shares: Array) -> None:
    """Fill some rows of `nearest` and of `shares`, which starts at zero. Both are (rows, k).

    Ties go by a hash. By row number, the first rows would be everyone's neighbours.
    """
    for row in rows:
        best, share_of = nearest[row], shares[row]
        if _sort_large_leaves(leaves, row, len(best), tally.trees):
            _search_large_leaves(leaves, row, tally, best, share_of)
            continue
        for other in tally.met[: _meet(leaves, row, tally)]:
            share = tally.n_shared[other] / _n_trees(leaves, row, other)
            tally.n_shared[other] = 0
            if share >= share_of[-1] and other != row:
                _insert(row, other, share, best, share_of)


@inlined
def _insert(row: int, other: int, share: float, best: Array, share_of: Array) -> None:
    at, rank = len(best), (share, random_bits(row, i64(other)))
    while at and rank > (share_of[at - 1], random_bits(row, i64(best[at - 1]))):
        at -= 1
        if at + 1 < len(best):
            best[at + 1], share_of[at + 1] = best[at], share_of[at]
        best[at], share_of[at] = other, share


@inlined
def _sort_large_leaves(leaves: Leaves, row: int, k: int, trees: Array) -> bool:
    """Whether all trees count and the row's leaves are large. If so, sort the trees by those."""
    total = 0
    for tree in range(len(trees) if leaves.counting.shape[1] == 0 else 0):
        leaf = leaves.roots[tree] + leaves.of_row[row, tree]
        trees[tree] = leaves.start[leaf + 1] - leaves.start[leaf] << 32 | tree
        total += trees[tree] >> 32
    if total <= _LARGE * k * len(trees):
        return False
    gap = len(trees)
    while gap > 1:  # Shell's sort
        gap = gap // 3 + 1 if gap > 2 else 1
        for at in range(gap, len(trees)):
            while at >= gap and trees[at - gap] > trees[at]:
                trees[at - gap], trees[at], at = trees[at], trees[at - gap], at - gap
    return True


@inlined
def _search_large_leaves(
    leaves: Leaves, row: int, tally: Tally, best: Array, share_of: Array
) -> None:
    """Go through the row's leaves from the smallest, and compare each new member in all trees.

    A row that was in none of the first i leaves shares at most the others. So the search ends once
    that is no more than the k-th best shares, which is early where classes separate cleanly.
    """
    own, n_trees, n_met = leaves.of_row[row], len(tally.trees), 0
    for n_done in range(n_trees):
        tree, most = tally.trees[n_done] & 0xFFFFFFFF, (n_trees - n_done) / n_trees
        leaf = leaves.roots[tree] + own[tree]
        members = leaves.members[leaves.start[leaf] : leaves.start[leaf + 1]]
        at = random_bits(row, tree) % len(members)
        for _ in range(len(members)):
            if share_of[-1] >= most:
                break
            other, at = members[u(at)], at + 1 if at + 1 < len(members) else 0
            if other != row and not tally.n_shared[u(other)]:
                tally.n_shared[u(other)], tally.met[u(n_met)], n_met = 1, other, n_met + 1
                theirs, n_shared = leaves.of_row[u(other)], 0
                for i in range(n_trees):
                    n_shared += own[u(i)] == theirs[u(i)]
                if n_shared / n_trees >= share_of[-1]:
                    _insert(row, other, n_shared / n_trees, best, share_of)
    for other in tally.met[:n_met]:
        tally.n_shared[other] = 0


@inlined
def _meet(leaves: Leaves, row: int, tally: Tally) -> int:
    """Tally the row's meetings, and return how many rows it met, itself among them."""
    n_met = 0
    for tree in range(len(leaves.roots)):
        if leaves.of_row[row, tree] >= 0:
            leaf = leaves.roots[tree] + leaves.of_row[row, tree]
            for member in leaves.members[leaves.start[leaf] : leaves.start[leaf + 1]]:
                tally.met[u(n_met)] = member
                n_met += tally.n_shared[u(member)] == 0
                tally.n_shared[u(member)] += 1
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
