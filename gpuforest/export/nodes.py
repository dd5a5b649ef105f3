"""What other libraries store for each node, and a `Forest` leaves to be worked out."""

import numpy as np
import scipy.sparse as sp

from gpuforest.model.forest import Forest
from gpuforest_kernels.tables import MISSING


def depths(forest: Forest) -> np.ndarray:
    depth = np.empty(forest.n_nodes, np.int32)
    for number, nodes in enumerate(forest.by_depth()):
        depth[nodes] = number
    return depth


def node_values(forest: Forest) -> sp.csr_array:
    """(nodes, columns): the mean of the leaves under each node, by their training weight."""
    levels, leaf_values, is_split = list(forest.by_depth()), forest.leaf_values, ~forest.is_leaf
    weight, blocks = forest.weight, [leaf_values[levels[-1]]]
    for nodes, children in zip(levels[-2::-1], levels[:0:-1], strict=True):
        pairs = np.maximum(weight[children], np.finfo(float).tiny).reshape(-1, 2)
        shares = (pairs / pairs.sum(axis=1, keepdims=True)).ravel()
        places = np.flatnonzero(is_split[nodes]).repeat(2), np.arange(len(children))
        averaging = sp.csr_array((shares, places), shape=(len(nodes), len(children)))
        blocks.append(leaf_values[nodes] + averaging @ blocks[-1])
    return sp.vstack(blocks, format="csr")[np.argsort(np.concatenate(levels[::-1]))]


def levels_go_left(left_categories: np.ndarray, n_levels: int) -> np.ndarray:
    """For each level of a categorical split's column, whether the split's set sends it left."""
    bits = np.unpackbits(left_categories.astype("<u8").view(np.uint8), bitorder="little")
    return bits[np.minimum(np.arange(n_levels), MISSING - 1)] == 1  # the rarest share a bit


def float64_thresholds(forest: Forest) -> np.ndarray:
    """Thresholds for libraries that do not round their input: x <= these iff float32(x) <= ours."""
    threshold = forest.threshold
    with np.errstate(over="ignore"):
        middle = (threshold.astype(np.float64) + np.nextafter(threshold, np.float32(np.inf))) / 2
    return np.where(middle.astype(np.float32) > threshold, np.nextafter(middle, -np.inf), middle)
