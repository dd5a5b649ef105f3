"""Let several threads grow one tree.

Near the root there are too few nodes to go round. There each pair of siblings is a task, and the
search of a costly pair is divided into *shares* of its candidates. Further down, a whole subtree is
a task. Tasks go through `Threads.each`, so the tree's own thread does whatever the others do not
get to, and a busy machine costs it little more than their help.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

from gpuforest_kernels.cpu.splits import Part, Split, better
from gpuforest_kernels.cpu.subtraction import HistogramPool
from gpuforest_kernels.cpu.threads import Threads
from gpuforest_kernels.cpu.workspace import Growth, Workspace
from gpuforest_kernels.tables import Array

_SUBTREES_PER_THREAD = 4  # at least, so that all threads finish at about the same time


@dataclass
class Siblings:
    """A pair that waits for a thread."""

    pair: Any  # `depth_first.PAIR`
    n_rows: int
    n_shares: int
    # For `subtraction`, or none: their parent's histogram, which becomes the larger one's, and then
    # the smaller one's.
    histograms: list[Array]
    found: list[list[Split]] = field(default_factory=list)  # by each share, for either sibling


@dataclass
class SharedTree:
    """One tree, with the means for any thread to work on it."""

    growth: Growth
    count_shares: Callable[[Any], int]  # of a pair's search
    borrow_workspace: Callable[[], AbstractContextManager[Workspace]]
    histograms: HistogramPool

    def grow(self, threads: Threads, n_threads: int) -> None:
        each = partial(threads.each, max_threads=n_threads)
        with self.borrow_workspace() as space:
            (pair,) = space.grow(self.growth, Part(max_pairs=0))
        root, n_subtrees = self._siblings(pair, []), _SUBTREES_PER_THREAD * n_threads
        waiting, subtrees = [root], list[Siblings]()
        while waiting:
            # The latest pairs come first, and only enough for all threads, so few histograms live.
            taken = list[Siblings]()
            while waiting and sum(own.n_shares for own in taken) < n_threads:
                taken.append(own := waiting.pop())
                while own.pair["slot"] >= 0 and len(own.histograms) < 2:
                    own.histograms.append(self.histograms.take())
            shares = [(own, i) for own in taken if own.n_shares > 1 for i in range(own.n_shares)]
            each(lambda share: self._search(*share), shares)
            for children in each(self._split, taken):
                for own in children:
                    is_large = own.n_shares > 1 or own.n_rows * n_subtrees > root.n_rows
                    (waiting if is_large else subtrees).append(own)
            if not waiting or len(subtrees) >= n_subtrees:
                each(self._grow_subtree, sorted(subtrees, key=lambda own: -own.n_rows))
                subtrees.clear()

    def _search(self, own: Siblings, share: int) -> None:
        part = Part(from_root=False, max_pairs=1, share=share, n_shares=own.n_shares)
        with self.borrow_workspace() as space:
            space.grow(self.growth, part, own.pair, own.histograms)
            own.found.append([Split(*split) for split in space.stack.splits.tolist()])

    def _split(self, own: Siblings) -> list[Siblings]:
        """Split a pair, after searching it if that was not shared. Returns its children."""
        part = Part(from_root=False, max_pairs=1, share=len(own.found), n_shares=own.n_shares)
        with self.borrow_workspace() as space:
            for sibling, splits in enumerate(zip(*own.found, strict=True)):
                space.stack.splits[sibling] = reduce(better, splits)
            pairs = space.grow(self.growth, part, own.pair, own.histograms)
        unused = dict(enumerate(own.histograms))
        children = [
            self._siblings(pair, [unused.pop(pair["slot"])] if pair["slot"] >= 0 else [])
            for pair in pairs
        ]
        self.histograms.give_back(unused.values())
        return children

    def _grow_subtree(self, own: Siblings) -> None:
        with self.borrow_workspace() as space:
            space.grow(self.growth, Part(from_root=False), own.pair, own.histograms)
        self.histograms.give_back(own.histograms)

    def _siblings(self, pair: Any, histograms: list[Array]) -> Siblings:
        pair["slot"] = min(pair["slot"], 0)  # each task numbers its slots anew
        n_rows = int(pair["stop"] - pair["first"])
        return Siblings(pair, n_rows, self.count_shares(pair), histograms)
