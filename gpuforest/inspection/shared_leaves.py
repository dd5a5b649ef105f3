"""The loops of proximity: count the trees in which a row shares a leaf with each other row."""

from typing import NamedTuple, Self

import numpy as np

from gpuforest_kernels.cpu.jit import LOW_HALF, inlined, kernel, u
from gpuforest_kernels.host import starts
from gpuforest_kernels.rules.primitives import i64, popcount
from gpuforest_kernels.rules.random import random_bits
from gpuforest_kernels.tables import Array

_MIN_MEMBERS_PER_NEIGHBOUR = 16  # of a row's mean leaf, for it to try a direct search
_N_STEPS_PER_TRY = 2  # of the tally in each tree, for one comparison of the direct search


class LeafMembers(NamedTuple):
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
            narrow = own.astype(np.min_scalar_type(n_nodes))  # NumPy sorts 16 bits by radix
            members[filled : filled + len(rows)] = rows[np.argsort(narrow, kind="stable")]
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
def fill_rows(leaves: LeafMembers, rows: Array, tally: Tally, proximity: Array) -> None:
    """Fill some rows of a square matrix of zeros."""
    for row in rows:
        for other in tally.met[: _count_shared(leaves, row, tally)]:
            proximity[row, other] = tally.n_shared[other] / _n_trees(leaves, row, other)
            tally.n_shared[other] = 0
        proximity[row, row] = 1


@kernel
def find_nearest(
    leaves: LeafMembers, rows: Array, tally: Tally, nearest: Array, shares: Array
) -> None:
    """Fill some rows of `nearest` and of `shares`, which starts at zero. Both are (rows, k).

    A tally takes a step for each member of each of the row's leaves. Where classes separate
    cleanly, a leaf holds much of a class, and the tallies would take quadratic time. But there the
    best neighbours are also easy to find. So a row with large leaves first tries a direct search,
    for about a quarter of the time that its tally would take.
    """
    for row in rows:
        best, share_of = nearest[row], shares[row]
        n_trees, n_members = _list_trees(leaves, row, tally.trees)
        if n_members > _MIN_MEMBERS_PER_NEIGHBOUR * len(best) * n_trees:
            _sort(tally.trees[:n_trees])
            n_tries = n_members / (_N_STEPS_PER_TRY * len(tally.trees))
            if _search_directly(leaves, row, tally, n_trees, n_tries, best, share_of):
                continue
            for place in range(len(best)):
                share_of[place] = 0
        for other in tally.met[: _count_shared(leaves, row, tally)]:
            share = tally.n_shared[other] / _n_trees(leaves, row, other)
            tally.n_shared[other] = 0
            if share >= share_of[-1] and other != row:
                _insert(row, other, share, best, share_of)


@inlined
def _count_shared(leaves: LeafMembers, row: int, tally: Tally) -> int:
    """Tally the leaves that the row shares with each other. Return how many it met, and itself."""
    n_met = 0
    for tree in range(len(leaves.roots)):
        if leaves.of_row[row, tree] >= 0:
            first, stop = _members_at(leaves, row, tree)
            for member in leaves.members[first:stop]:
                tally.met[u(n_met)] = member
                n_met += tally.n_shared[u(member)] == 0
                tally.n_shared[u(member)] += 1
    return n_met


@inlined
def _search_directly(
    leaves: LeafMembers,
    row: int,
    tally: Tally,
    n_trees: int,
    n_tries: float,
    best: Array,
    share_of: Array,
) -> bool:
    """Go through the row's leaves from the smallest, and compare each new member in all trees.

    The search ends once no row that is left could beat the k-th best, and returns False if it runs
    out of tries first. A row that was in none of the first i leaves shares at most the others. Out
    of bag, those i trees may not count for it, so only k perfect neighbours end the search.
    """
    n_met, all_count = 0, leaves.counting.shape[1] == 0
    for n_done in range(n_trees):
        tree = tally.trees[n_done] & LOW_HALF
        bound = (n_trees - n_done) / n_trees if all_count else 1.0
        first, stop = _members_at(leaves, row, tree)
        members = leaves.members[first:stop]
        at = random_bits(row, tree) % len(members)  # so that no member is everyone's first
        for _ in range(len(members)):
            if share_of[-1] >= bound or n_met >= n_tries:
                break
            other, at = members[u(at)], at + 1 if at + 1 < len(members) else 0
            if other != row and not tally.n_shared[u(other)]:
                tally.n_shared[u(other)], tally.met[u(n_met)], n_met = 1, other, n_met + 1
                share = _share(leaves, row, other)
                if share >= share_of[-1]:
                    _insert(row, other, share, best, share_of)
    for other in tally.met[:n_met]:
        tally.n_shared[other] = 0
    return n_met < n_tries


@inlined
def _insert(row: int, other: int, share: float, best: Array, share_of: Array) -> None:
    """Ties go by a hash. By row number, the first rows would be everyone's neighbours."""
    at, rank = len(best), (share, random_bits(row, i64(other)))
    while at and rank > (share_of[at - 1], random_bits(row, i64(best[at - 1]))):
        at -= 1
        if at + 1 < len(best):
            best[at + 1], share_of[at + 1] = best[at], share_of[at]
        best[at], share_of[at] = other, share


@inlined
def _list_trees(leaves: LeafMembers, row: int, trees: Array) -> tuple[int, int]:
    """Fill `Tally.trees` with those that count for the row. Return how many, and their members."""
    n_trees = n_members = 0
    for tree in range(len(trees)):
        if leaves.of_row[row, tree] >= 0:
            first, stop = _members_at(leaves, row, tree)
            trees[n_trees] = stop - first << 32 | tree
            n_trees, n_members = n_trees + 1, n_members + stop - first
    return n_trees, n_members


@inlined
def _sort(values: Array) -> None:
    """Shell's sort, which needs no memory."""
    gap = len(values)
    while gap > 1:
        gap = gap // 3 + 1 if gap > 2 else 1
        for at in range(gap, len(values)):
            while at >= gap and values[at - gap] > values[at]:
                values[at - gap], values[at], at = values[at], values[at - gap], at - gap


@inlined
def _members_at(leaves: LeafMembers, row: int, tree: int) -> tuple[int, int]:
    """Where in `members` the row's leaf starts and stops."""
    leaf = leaves.roots[tree] + leaves.of_row[row, tree]
    return leaves.start[leaf], leaves.start[leaf + 1]


@inlined
def _share(leaves: LeafMembers, row: int, other: int) -> float:
    """The proximity of two rows that have a tree in common."""
    own, theirs, n_shared = leaves.of_row[row], leaves.of_row[u(other)], 0
    for tree in range(len(own)):
        n_shared += (own[u(tree)] == theirs[u(tree)]) & (own[u(tree)] >= 0)
    return n_shared / _n_trees(leaves, row, other)


@inlined
def _n_trees(leaves: LeafMembers, row: int, other: int) -> int:
    """The number of trees that count for both rows."""
    if leaves.counting.shape[1] == 0:
        return len(leaves.roots)
    n_trees = 0
    for word in range(leaves.counting.shape[1]):
        n_trees += popcount(leaves.counting[row, word] & leaves.counting[other, word])
    return n_trees
