"""Path-dependent Shapley values (Lundberg et al. 2020), by Gauss-Legendre quadrature.

The game: a tree follows the row at a split on a *known* feature. At any other split it takes both
branches, each with its share of the training rows. For one leaf and one feature j on its path, let

* share[j] be the product of those shares, over the path's splits on j, and
* follows[j] be 1 if the row takes the path's side at all of those splits, and else 0.

If each feature is known with probability t, the leaf is reached with probability

    reach(t) = the product over j of factor[j](t),   factor[j](t) = t follows[j] + (1 - t) share[j].

The Shapley value of j is the integral, for t from 0 to 1, of what knowing j then adds (Owen 1972):

    the sum over leaves of value * reach(t) * (follows[j] - share[j]) / factor[j](t).

For example, take a leaf of value 1 behind splits on A and on B. Each sends half of the training
rows its way, and the row follows the first but not the second. The factors are (1 + t) / 2 and
(1 - t) / 2. A gets the integral of (1 - t) / 4, which is 1/8, and B that of -(1 + t) / 4, which is
-3/8. Together they lead from the mean prediction, 1/4, to the row's, 0.

A path of d features gives a polynomial of degree d - 1, so its values at d / 2 points give the
integral exactly. These are products of numbers from 0 to 1, and lose no precision at any depth.
The usual algorithm works on the polynomial's coefficients, and its rounding errors grow with d.

One walk of a tree serves all of its leaves. On the way down it updates `reach`. On the way up it
sums value * reach over the leaves below each branch, and credits the branch's feature.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import roots_sh_legendre

from gpuforest.budget import lines_within
from gpuforest.engine.matrices import n_rows, some_rows
from gpuforest.inspection.rows import columns_of
from gpuforest.model import node_statistics
from gpuforest.model.forest import Forest
from gpuforest_kernels.cpu.jit import inlined, kernel, read_only, u
from gpuforest_kernels.cpu.threads import Threads
from gpuforest_kernels.host import free_host_bytes
from gpuforest_kernels.rules.routing import goes_left
from gpuforest_kernels.tables import Array, Matrix, Trees

_ROWS = 128  # that walk together, as the lanes of the innermost loops

# What a row did at a path's splits on one feature, down to the last of them.
_STRAYED_EARLIER, _STRAYS_HERE, _FOLLOWS = range(3)


class Branches(NamedTuple):
    """For each node of a forest, the branch that leads to it. A root has only a depth."""

    depth: Array
    split: Array  # the parent's number among the forest's splits
    is_left: Array
    feature: Array  # that split's, as a position among the features that the forest uses
    share: Array  # of the parent's training rows


class Walk(NamedTuple):
    """The nodes that have a leaf of one output below them, tree by tree and depth first."""

    nodes: Array
    value: Array  # of a leaf, and 0 at a split
    tree_start: Array
    n_points: Array  # that each tree needs


class Quadrature(NamedTuple):
    """Row n of each array starts with the rule of n points."""

    points: Array
    weights: Array


class Path(NamedTuple):
    """One thread's scratch space, with an entry for each depth down to the current node."""

    feature: Array
    share: Array  # the product over this feature's splits so far
    earlier_share: Array  # the same without this split
    state: Array  # (depths, rows): `_FOLLOWS` and so on
    reach: Array  # (depths, points, rows)
    below: Array  # (depths, points, rows): value * reach, summed over the leaves passed so far


def shapley_values(
    forest: Forest,
    cover: np.ndarray,
    node_values: sp.csc_array,
    matrix: Matrix,
    threads: Threads,
    advance: Callable[[int], object],
) -> list[sp.csr_array]:
    """(rows, features) for each column of `node_values`, summed over the trees.

    `cover` is each node's amount of training rows, and `advance` is told of the rows that are done.
    """
    branches, features = _branches(forest, cover)
    walks = _walks(forest, branches.depth, node_values, len(features))
    quadrature = _quadrature(np.unique(np.concatenate([walk.n_points for walk in walks])))
    used = [_features_on(walk, branches) for walk in walks]
    _require_room(n_rows(matrix), sum(map(len, used)))
    results = [np.empty((n_rows(matrix), len(own))) for own in used]

    trees, sizes = read_only(forest.trees), (branches.depth.max() + 1, quadrature.points.shape[1])
    step = min(_ROWS, lines_within(sizes[0] * sizes[1], 1 / 4), -(-n_rows(matrix) // threads.count))

    def explain(first: int) -> int:
        stop = min(first + step, n_rows(matrix))
        columns = columns_of(some_rows(matrix, first, stop), features)
        path, credits = _new_path(*sizes, stop - first), np.zeros(columns.shape)
        for walk, own, result in zip(walks, used, results, strict=True):
            _add_credits(trees, branches, walk, quadrature, columns, path, credits)
            result[first:stop], credits[own] = credits[own].T, 0
        return stop - first

    blocks = range(0, n_rows(matrix), step)
    for n_done in threads.map(explain, blocks) if len(blocks) > 1 else [explain(0)]:
        advance(n_done)
    return [
        _as_sparse(result, features[own], forest.n_features)
        for result, own in zip(results, used, strict=True)
    ]


def _branches(forest: Forest, cover: np.ndarray) -> tuple[Branches, np.ndarray]:
    """And the features that the forest uses."""
    parent, feature, is_split = forest.parent, forest.feature, ~forest.is_leaf
    is_used = np.bincount(feature[is_split], minlength=forest.n_features) > 0
    branches = Branches(
        depth=forest.depth,
        split=np.cumsum(is_split)[parent] - 1,
        is_left=forest.left[parent] == np.arange(len(parent)),
        feature=np.cumsum(is_used)[feature[parent]] - 1,
        share=node_statistics.shares_of_parents(forest.trees, cover),
    )
    return branches, np.flatnonzero(is_used)


def _walks(
    forest: Forest, depth: np.ndarray, node_values: sp.csc_array, n_features: int
) -> list[Walk]:
    """Most branches hold few of the classes, so a walk for each class skips most of a tree."""
    place, is_leaf, walks = node_statistics.depth_first_places(forest.trees), forest.is_leaf, []
    for column in range(node_values.shape[1]):
        entries = slice(*node_values.indptr[column : column + 2])
        order = np.argsort(place[node_values.indices[entries]])
        nodes = node_values.indices[entries][order].astype(np.int64)
        roots = np.flatnonzero(depth[nodes] == 0)
        longest = np.minimum(np.maximum.reduceat(depth[nodes], roots), n_features)
        value = node_values.data[entries][order] * is_leaf[nodes]
        walks.append(Walk(nodes, value, np.r_[roots, len(nodes)], _n_points(longest)))
    return walks


def _features_on(walk: Walk, branches: Branches) -> np.ndarray:
    nodes = walk.nodes[branches.depth[walk.nodes] > 0]
    return np.flatnonzero(np.bincount(branches.feature[nodes]))


def _n_points(n_features: np.ndarray) -> np.ndarray:
    """For paths of so many features, d.

    Half as many points are exact. Past d = 100, fewer are exact to rounding: with n points, the
    error for a product of our factors falls about as exp(-2 n^2 / d).
    """
    return np.ceil(np.minimum(n_features / 2, 5 * np.sqrt(n_features))).astype(np.int64).clip(1)


def _quadrature(sizes: np.ndarray) -> Quadrature:
    most = sizes.max(initial=1)
    points, weights = np.zeros((2, most + 1, most))
    for n in sizes:
        points[n, :n], weights[n, :n] = _gauss_legendre(int(n))
    return Quadrature(points, weights)


@cache
def _gauss_legendre(n_points: int) -> tuple[np.ndarray, np.ndarray]:
    """On [0, 1]. Finding the points takes longer than explaining a small forest."""
    return roots_sh_legendre(n_points)


def _require_room(n_rows: int, n_entries_a_row: int) -> None:
    if (needed := 12 * n_rows * n_entries_a_row) > (free := free_host_bytes()):
        raise MemoryError(
            f"The Shapley values of {n_rows:,} rows need {needed:,} bytes, and {free:,} are free. "
            "Pass fewer rows at a time, or name fewer classes in classes=."
        )


def _new_path(n_depths: int, n_points: int, n_rows: int) -> Path:
    """Depth 0 is the root, which all rows follow. No branch leads there, so it stays as it is."""
    return Path(
        feature=np.full(n_depths, -1),
        share=np.ones(n_depths),
        earlier_share=np.ones(n_depths),
        state=np.full((n_depths, n_rows), _FOLLOWS),
        reach=np.ones((n_depths, n_points, n_rows)),
        below=np.zeros((n_depths, n_points, n_rows)),
    )


def _as_sparse(values: np.ndarray, features: np.ndarray, n_features: int) -> sp.csr_array:
    """Without a copy of the values."""
    index = sp.get_index_dtype(maxval=max(values.size, n_features))
    indptr = np.arange(len(values) + 1, dtype=index) * len(features)
    indices = np.tile(features.astype(index), len(values))
    return sp.csr_array((values.ravel(), indices, indptr), shape=(len(values), n_features))


@kernel
def _add_credits(
    trees: Trees,
    branches: Branches,
    walk: Walk,
    quadrature: Quadrature,
    columns: Array,
    path: Path,
    credits: Array,
) -> None:
    """`columns` has the rows' values, and `credits` their sums. Both are (used features, rows)."""
    for tree, n_points in enumerate(walk.n_points):
        points, weights = quadrature.points[n_points][:n_points], quadrature.weights[n_points]
        stop = walk.tree_start[tree + 1]
        for step in range(walk.tree_start[tree] + 1, stop):
            depth = branches.depth[walk.nodes[step]]
            _follow(trees, branches, walk.nodes[step], columns, path)
            _go_down(path, depth, branches.share[walk.nodes[step]], walk.value[step], points)
            next_depth = branches.depth[walk.nodes[step + 1]] if step + 1 < stop else 1
            for finished in range(depth, next_depth - 1, -1):
                _go_up(path, finished, points, weights, credits[path.feature[finished]])


@inlined
def _follow(trees: Trees, branches: Branches, node: int, columns: Array, path: Path) -> None:
    """Join the branch to any earlier ones on its feature, and find the rows that follow all."""
    depth, feature = branches.depth[node], branches.feature[node]
    earlier = depth - 1
    while earlier and path.feature[earlier] != feature:
        earlier -= 1
    path.feature[depth], path.earlier_share[depth] = feature, path.share[earlier]
    path.share[depth] = path.share[earlier] * branches.share[node]

    split, is_left = branches.split[node], branches.is_left[node]
    values, before, state = columns[feature], path.state[earlier], path.state[depth]
    for row in range(len(values)):
        follows = goes_left(trees, split, values[u(row)]) == is_left
        state[u(row)] = (before[u(row)] == _FOLLOWS) * (_STRAYS_HERE + follows)


@inlined
def _go_down(path: Path, depth: int, branch_share: float, value: float, points: Array) -> None:
    """Replace the feature's factor in `reach`. Before its first split, that factor is 1."""
    state = path.state[depth]
    for point, t in enumerate(points):
        unknown, earlier = (1 - t) * path.share[depth], t + (1 - t) * path.earlier_share[depth]
        if_follows, if_strays = (t + unknown) / earlier, unknown / earlier
        above, reach = path.reach[depth - 1, point], path.reach[depth, point]
        below = path.below[depth, point]
        for row in range(len(state)):
            ratio = _by_state(state[u(row)], if_follows, if_strays, branch_share)
            reach[u(row)] = reached = above[u(row)] * ratio
            below[u(row)] = value * reached


@inlined
def _go_up(path: Path, depth: int, points: Array, weights: Array, credit: Array) -> None:
    """Credit the leaves below with the change that this split makes to (follows - share) / factor.

    Over a path's splits on one feature, the changes add up to the term that its leaf needs.
    """
    state, share, earlier_share = path.state[depth], path.share[depth], path.earlier_share[depth]
    for point, t in enumerate(points):
        weight = weights[point] / (t + (1 - t) * earlier_share)
        if_follows = weight * (earlier_share - share) / (t + (1 - t) * share)
        if_strays = -weight / (1 - t)
        below, parent = path.below[depth, point], path.below[depth - 1, point]
        for row in range(len(state)):
            total = below[u(row)]
            credit[u(row)] += total * _by_state(state[u(row)], if_follows, if_strays, 0.0)
            parent[u(row)] += total


@inlined
def _by_state(state: int, if_follows: float, if_strays: float, if_strayed: float) -> float:
    return if_follows if state == _FOLLOWS else if_strays if state == _STRAYS_HERE else if_strayed
