"""Shapley values of a forest, on the CPU or the GPU. `rules.shapley` has the method."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
from scipy.special import roots_sh_legendre

from gpuforest.budget import lines_within
from gpuforest.engine.matrices import n_rows, some_rows
from gpuforest.inspection.dense import dense_columns
from gpuforest.model import node_statistics
from gpuforest.model.forest import Forest
from gpuforest_kernels.cpu import CpuBackend
from gpuforest_kernels.cpu.jit import kernel
from gpuforest_kernels.host import free_host_bytes
from gpuforest_kernels.rules.shapley import (
    FOLLOWS,
    Branches,
    PathScratch,
    Quadrature,
    Traversal,
    add_credits,
)
from gpuforest_kernels.tables import Matrix, Processor

_MAX_ROWS_PER_GROUP = 128  # that walk together
# Nodes times points in one launch. A GPU thread takes a fraction of a second for so many.
_MAX_STRETCH_COST = 1 << 17


def shapley_values(
    processor: Processor,
    forest: Forest,
    cover: np.ndarray,
    node_values: sp.csc_array,
    matrix: Matrix,
    advance: Callable[[int], object],
) -> list[sp.csr_array]:
    """(rows, features) for each column of `node_values`, summed over the trees.

    `cover` is each node's amount of training rows, and `advance` is told of the rows that are done.
    """
    branches, features = _branches(forest, cover)
    walks = _walks(forest, branches.depth, node_values, len(features))
    quadrature = _quadrature(np.unique(np.concatenate([walk.n_points for walk in walks])))
    used = [np.flatnonzero(np.bincount(branches.feature[walk.nodes])) for walk in walks]
    _require_room(n_rows(matrix), sum(map(len, used)))
    results = [np.empty((n_rows(matrix), len(own))) for own in used]

    sizes = int(branches.depth.max()) + 1, quadrature.points.shape[1], len(features)
    paths = _new_paths(processor, n_rows(matrix), *sizes)
    credits = paths.credits.reshape(len(paths.credits), len(features), paths.width)
    trees, branches, quadrature = processor.upload((forest.trees, branches, quadrature))
    stretches = [list(_stretches(processor, walk)) for walk in walks]
    for first in range(0, n_rows(matrix), step := len(credits) * paths.width):
        size = min(step, n_rows(matrix) - first)
        columns = dense_columns(some_rows(matrix, first, first + size), features, processor)
        for walk, own, result in zip(stretches, used, results, strict=True):
            for stretch, cost in walk:
                tables = trees, branches, stretch, quadrature, columns, paths
                processor.for_each(add_credits, size, *tables, cost=cost, together=paths.width)
            own = processor.upload(own)
            by_row = credits[:, own].transpose(0, 2, 1).reshape(step, len(own))
            result[first : first + size], credits[:, own] = processor.download(by_row[:size]), 0
        advance(size)
    return [
        _as_sparse(result, features[own], forest.n_features)
        for result, own in zip(results, used, strict=True)
    ]


def _branches(forest: Forest, cover: np.ndarray) -> tuple[Branches, np.ndarray]:
    """The forest's branches, and the features that it uses."""
    parent, feature, is_split = forest.parent, forest.feature, ~forest.is_leaf
    is_used = np.bincount(feature[is_split], minlength=forest.n_features) > 0
    branches = Branches(
        depth=forest.depth,
        parent=parent,
        split=np.cumsum(is_split)[parent] - 1,
        is_left=forest.left[parent] == np.arange(len(parent)),
        feature=np.cumsum(is_used)[feature[parent]] - 1,
        own_share=node_statistics.shares_of_parents(forest.trees, cover),
        earlier=np.empty_like(parent),
        share=np.ones(len(parent)),
    )
    _join_branches(branches)
    return branches, np.flatnonzero(is_used)


@kernel
def _join_branches(branches: Branches) -> None:
    """Fill in `earlier` and `share`. A node comes after those above it."""
    for node, earlier in enumerate(branches.parent):
        while branches.depth[earlier] and branches.feature[earlier] != branches.feature[node]:
            earlier = branches.parent[earlier]
        branches.earlier[node] = earlier
        if branches.depth[node]:
            branches.share[node] = branches.share[earlier] * branches.own_share[node]


def _walks(
    forest: Forest, depth: np.ndarray, node_values: sp.csc_array, n_features: int
) -> list[Traversal]:
    """A traversal for each class. It skips most of a tree, since branches hold few classes."""
    place, is_leaf, walks = node_statistics.depth_first_places(forest.trees), forest.is_leaf, []
    for column in range(node_values.shape[1]):
        entries = slice(*node_values.indptr[column : column + 2])
        order = np.argsort(place[node_values.indices[entries]])
        nodes = node_values.indices[entries][order].astype(np.int64)
        is_root = depth[nodes] == 0
        longest = np.minimum(np.maximum.reduceat(depth[nodes], np.flatnonzero(is_root)), n_features)
        value = node_values.data[entries][order] * is_leaf[nodes]
        n_points = _n_points(longest)[np.cumsum(is_root) - 1]
        next_depth = np.roll(depth[nodes], -1).clip(1)
        fields = nodes, value, n_points, next_depth
        walks.append(Traversal(*(field[~is_root] for field in fields)))
    return walks


def _stretches(processor: Processor, walk: Traversal) -> Iterator[tuple[Traversal, int]]:
    """The walk in pieces on the processor, each with its cost for one row."""
    work, walk = np.cumsum(walk.n_points), processor.upload(walk)
    edges = np.flatnonzero(np.diff(work // _MAX_STRETCH_COST, prepend=-1, append=-2))
    for first, stop in pairwise(edges):
        cost = int(work[stop - 1] - work[first]) + 1
        yield Traversal(*(field[first:stop] for field in walk)), cost


def _n_points(n_features: np.ndarray) -> np.ndarray:
    """The points of the quadrature for paths of so many features, d.

    Half as many points are exact. Past d = 100, fewer are exact to rounding: with n points, the
    error for a product of our factors falls about as exp(-2 n^2 / d).
    """
    return np.ceil(np.minimum(n_features / 2, 5 * np.sqrt(n_features))).astype(np.int64).clip(1)


def _quadrature(sizes: np.ndarray) -> Quadrature:
    max_points = sizes.max(initial=1)
    points, weights = np.zeros((2, max_points + 1, max_points))
    for n in sizes:
        points[n, :n], weights[n, :n] = _gauss_legendre(int(n))
    return Quadrature(points, weights)


@cache
def _gauss_legendre(n_points: int) -> tuple[np.ndarray, np.ndarray]:
    """Points and weights on [0, 1]. Finding them takes longer than explaining a small forest."""
    return roots_sh_legendre(n_points)


def _require_room(n_rows: int, n_entries_per_row: int) -> None:
    if (needed := 12 * n_rows * n_entries_per_row) > (free := free_host_bytes()):
        raise MemoryError(
            f"The Shapley values of {n_rows:,} rows need {needed:,} bytes, and {free:,} are free. "
            "Pass fewer rows at a time, or name fewer classes in classes=."
        )


def _new_paths(
    processor: Processor, n_rows: int, n_depths: int, n_points: int, n_features: int
) -> PathScratch:
    """Scratch space: a group for each CPU thread, or a quarter of a GPU's free memory."""
    xp, width = processor.xp, min(_MAX_ROWS_PER_GROUP, lines_within(n_depths * n_points, 1 / 4))
    if isinstance(processor, CpuBackend):
        n_groups, width = processor.n_threads, min(width, -(-n_rows // processor.n_threads))
    else:
        group_bytes = 8 * width * (n_depths * (2 * n_points + 1) + 4 * n_features)
        n_groups = max(processor.free_bytes() // (4 * group_bytes), 1)
    n_groups = min(n_groups, -(-n_rows // width))
    return PathScratch(
        width=width,
        state=xp.full((n_groups, n_depths * width), FOLLOWS, np.int64),
        reach=xp.ones((n_groups, n_depths * n_points * width)),
        below=xp.zeros((n_groups, n_depths * n_points * width)),
        credits=xp.zeros((n_groups, n_features * width)),
    )


def _as_sparse(values: np.ndarray, features: np.ndarray, n_features: int) -> sp.csr_array:
    """Spread (rows, `features`) over all features, without a copy of the values."""
    index = sp.get_index_dtype(maxval=max(values.size, n_features))
    indptr = np.arange(len(values) + 1, dtype=index) * len(features)
    indices = np.tile(features.astype(index), len(values))
    return sp.csr_array((values.ravel(), indices, indptr), shape=(len(values), n_features))
