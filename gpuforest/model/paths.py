"""The nodes that rows pass on their way to their leaves."""

import numpy as np
import scipy.sparse as sp

from gpuforest.model.forest import Forest
from gpuforest_kernels.cpu.jit import kernel, u
from gpuforest_kernels.host import starts
from gpuforest_kernels.tables import Array


class DecisionPaths:
    """The ways from a forest's roots to its leaves."""

    def __init__(self, forest: Forest) -> None:
        self.roots, self.parent, self.depth = forest.start[:-1], forest.parent, forest.depth

    def to(self, leaves: np.ndarray, dtype: type = np.intp) -> sp.csr_array:
        """(rows, nodes), with a 1 for each node on the way to the `leaves` that `apply` gave."""
        nodes = (self.roots + leaves).ravel()
        start = starts(np, self.depth[nodes] + 1)
        index = sp.get_index_dtype(maxval=max(start[-1], len(self.parent)))
        passed = np.empty(start[-1], index)
        _list_ancestors(nodes, self.parent, start, passed)
        indptr, shape = start[:: len(self.roots)].astype(index), (len(leaves), len(self.parent))
        return sp.csr_array((np.ones(len(passed), dtype), passed, indptr), shape=shape)


@kernel
def _list_ancestors(nodes: Array, parent: Array, start: Array, passed: Array) -> None:
    for number, node in enumerate(nodes):
        for at in range(start[number + 1] - 1, start[number] - 1, -1):
            passed[u(at)], node = node, parent[u(node)]
