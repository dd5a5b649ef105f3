"""Let several threads grow one tree.

Near the root there are too few nodes to go round. There each pair of siblings is a task, and the
search of a costly pair is divided into *shares* of its candidates. Further down, a whole subtree is
a task. Tasks go through `Threads.finish`, so the tree's own thread does whatever the others do not
get to, and a busy machine costs it little more than their help.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import count
from typing import Any

from gpuforest_kernels.cpu.splits import Part, Split, better
from gpuforest_kernels.cpu.subtraction import HistogramPool
from gpuforest_kernels.cpu.threads import Task, Threads
from gpuforest_kernels.cpu.workspace import Growth, Workspace
from gpuforest_kernels.tables import Array

_SUBTREES_PER_THREAD = 4  # at least, so that all threads finish at about the same time


@dataclass
class Siblings:
    """A pair that waits for a thread."""

    pair: Any  # `depth_first.PAIR`
    n_shares: int
    # For `subtraction`, or none: their parent's histogram, which becomes the larger one's, and then
    # the smaller one's.
    histograms: list[Array]
    found: list[list[Split]] = field(default_factory=list)  # by each share, for either sibling
    n_finished: Iterator[int] = field(default_factory=partial(count, 1))  # shares


@dataclass
class SharedTree:
    """One tree, with the means for any thread to work on it. A task returns the tasks it frees."""

    growth: Growth
    count_shares: Callable[[Any], int]  # of a pair's search
    borrow_workspace: Callable[[], AbstractContextManager[Workspace]]
    histograms: HistogramPool
    max_histograms: int  # of that pool. Past it, subtrees do without `subtraction`
    max_subtree_rows: float = 0

    def grow(self, threads: Threads, n_threads: int) -> None:
        with self.borrow_workspace() as space:
            (root,) = space.grow(self.growth, Part(max_pairs=0))
        self.max_subtree_rows = root["stop"] / (_SUBTREES_PER_THREAD * n_threads)
        threads.finish(self._tasks_for(root, []), n_threads)

    def _tasks_for(self, pair: Any, histograms: list[Array]) -> list[Task]:
        pair["slot"] = min(pair["slot"], 0)  # each task numbers its slots anew
        if not self.histograms.has_room(self.max_histograms):
            self.histograms.give_back(histograms)
            pair["slot"], histograms = -1, []
        own = Siblings(pair, self.count_shares(pair), histograms)
        if own.n_shares == 1 and pair["stop"] - pair["first"] <= self.max_subtree_rows:
            return [partial(self._grow_subtree, own)]
        while pair["slot"] >= 0 and len(histograms) < 2:
            histograms.append(self.histograms.take())
        if own.n_shares == 1:
            return [partial(self._split, own)]
        return [partial(self._search, own, share) for share in range(own.n_shares)]

    def _search(self, own: Siblings, share: int) -> list[Task]:
        """Search a share. The thread that finishes the last one goes on to split the pair."""
        part = Part(from_root=False, max_pairs=1, share=share, n_shares=own.n_shares)
        with self.borrow_workspace() as space:
            space.grow(self.growth, part, own.pair, own.histograms)
            own.found.append([Split(*split) for split in space.stack.splits.tolist()])
        return self._split(own) if next(own.n_finished) == own.n_shares else []

    def _split(self, own: Siblings) -> list[Task]:
        """Split a pair, after searching it if that was not shared."""
        part = Part(from_root=False, max_pairs=1, share=len(own.found), n_shares=own.n_shares)
        with self.borrow_workspace() as space:
            for sibling, splits in enumerate(zip(*own.found, strict=True)):
                space.stack.splits[sibling] = reduce(better, splits)
            children = space.grow(self.growth, part, own.pair, own.histograms)
        unused, tasks = dict(enumerate(own.histograms)), []
        for pair in children:  # the smaller sibling's are on top, so few histograms live at once
            tasks += self._tasks_for(pair, [unused.pop(pair["slot"])] if pair["slot"] >= 0 else [])
        self.histograms.give_back(unused.values())
        return tasks

    def _grow_subtree(self, own: Siblings) -> list[Task]:
        with self.borrow_workspace() as space:
            space.grow(self.growth, Part(from_root=False), own.pair, own.histograms)
        self.histograms.give_back(own.histograms)
        return []
