"""A sample of the work of a forest that is too large to emulate whole.

The CPU grows the forest. The emulated GPU then draws all of its roots, and splits all of its trees'
nodes at a few depths, each of which stands for an equal share of the visits. It also packs a few of
the finished trees.
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpu_emulator.recording import Recording
from gpuforest.engine.plan import ANY_DEPTH
from gpuforest.model.forest import Forest
from gpuforest_kernels.cuda import CudaBackend, Tuning
from gpuforest_kernels.cuda.frontier import Frontier
from gpuforest_kernels.cuda.growing import Grower, upload_task
from gpuforest_kernels.host import starts
from gpuforest_kernels.nodes import Nodes, by_tree, pack
from gpuforest_kernels.rules import random
from gpuforest_kernels.tables import Batch, Binned, Grown, Task

N_DEPTHS = 5
_PACKED_TREES = 2


class AfterBinning(CudaBackend):
    """Leaves binning to the host, which is quicker than the emulation, and does not count it."""

    def binning_bytes(self, matrix: Any) -> int:
        return sys.maxsize

    def adopt(self, binned: Any) -> Any:
        with Recording().running(False):
            return super().adopt(binned)


class SampledBackend(AfterBinning):
    """Its `grow` records a sample of the work on a known classifier, and yields that forest.

    Parameters
    ----------
    device, tuning
        As for `CudaBackend`.
    forest
        What the cpu backend grew.
    leaves
        As `Grown.leaves`.
    recording
        Where the work is added up.
    """

    def __init__(
        self, device: Any, tuning: Tuning, forest: Forest, leaves: np.ndarray, recording: Recording
    ) -> None:
        super().__init__(device, tuning)
        self.forest, self.recording = forest, recording
        self.leaves = leaves + forest.start[:-1, None].astype(np.int32)
        self.levels, self.depth = list(forest.by_depth()), forest.depth
        self.equals_cpu = True

    def grow(self, binned: Binned, task: Task, batch: Batch) -> Iterator[Grown]:
        forest, running = self.forest, self.recording.running
        with running():
            grower = Grower(self.device, self.tuning, upload_task(self.device, binned, task), batch)
            roots = grower.make_roots()
        grower.split_depth(roots, ANY_DEPTH)  # which measures them, and searches nothing
        is_drawn = grower.samples.bootstrap_counts.get() > 0

        ends = np.bincount(self.depth[self.leaves[is_drawn]])
        visits = ends.sum() - np.cumsum(ends)
        middles = (np.arange(N_DEPTHS) + 0.5) / N_DEPTHS * visits.sum()
        for depth in np.cumsum(visits).searchsorted(middles).tolist():
            front = self.upload(self._frontier(depth, is_drawn, task.labels[0], batch.seed))
            with running(weight=visits.sum() / (N_DEPTHS * visits[depth])):
                nodes, _ = grower.split_depth(front, depth)
            for name in "feature", "threshold":
                expected = getattr(forest, name)[self.levels[depth]]
                self.equals_cpu &= np.array_equal(getattr(nodes, name).get(), expected)

        some = forest.select(0, min(_PACKED_TREES, forest.n_trees))
        depths = [self.upload(nodes_of(some))]
        with running(weight=forest.n_nodes / some.n_nodes):
            pack(self.xp, by_tree(self.xp, depths), some.n_trees, task.criterion)
        yield Grown(forest.trees, np.empty((forest.n_trees, 0), np.int32))

    def _frontier(
        self, depth: int, is_drawn: np.ndarray, labels: np.ndarray, seeds: np.ndarray
    ) -> Frontier:
        """On the host, as the GPU would have it at a depth."""
        parent, nodes = self.forest.parent, self.levels[depth]
        keys = random.random_bits(seeds, random.ROOT)
        for above, level in zip(self.levels, self.levels[1 : depth + 1], strict=False):
            side = np.arange(len(level)) % 2
            keys = random.random_bits(keys[above.searchsorted(parent[level])], random.LEFT + side)
        ancestor = np.full(len(parent), -1)  # of each node, as a place in `nodes`
        ancestor[nodes] = np.arange(len(nodes))
        for level in self.levels[depth + 1 :]:
            ancestor[level] = ancestor[parent[level]]

        by_tree = []
        for leaves, drawn in zip(self.leaves, is_drawn, strict=True):
            node = ancestor[leaves]
            (row,) = np.nonzero(drawn & (node >= 0))
            row = row[np.argsort(node[row], kind="stable")]
            fields = np.array([node[row], labels[row], row >> 5])
            first = np.flatnonzero(np.diff(fields, prepend=-1).any(axis=0))
            by_tree.append([*fields[:, first], np.add.reduceat(1 << (row & 31), first)])
        node, label, word, mask = map(np.concatenate, zip(*by_tree, strict=True))
        start, pairs = starts(np, np.bincount(node)), (word << 32 | mask).astype(np.uint64)
        tree = self.forest.tree_of_node[nodes]
        return Frontier(
            tree, keys, start.astype("i4"), pairs, node.astype("i4"), label.astype("i4")
        )


def nodes_of(forest: Forest) -> Nodes:
    """The nodes of an unweighted classifier, depth by depth."""
    order = np.concatenate(list(forest.by_depth()))
    values, none = forest.leaf_values[order], np.empty(0)
    fields = "tree_of_node", "feature", "threshold", "missing_left", "left_categories", "n_samples"
    n_values, columns = np.diff(values.indptr).astype(np.int32), values.indices.astype(np.int16)
    by_node = [getattr(forest, name)[order] for name in fields]
    return Nodes._make([*by_node, none, none, n_values, columns, values.data])
