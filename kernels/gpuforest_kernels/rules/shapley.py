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

from typing import NamedTuple

from gpuforest_kernels.rules.primitives import div, mul, quotient, rule, u
from gpuforest_kernels.rules.routing import goes_left
from gpuforest_kernels.tables import Array, Trees

# What a row did at a path's splits on one feature, down to the last of them.
_STRAYED_EARLIER, _STRAYS_HERE, FOLLOWS = range(3)


class Branches(NamedTuple):
    """For each node of a forest, the branch that leads to it. A root has a depth and a share."""

    depth: Array
    parent: Array
    split: Array  # the parent's number among the forest's splits
    is_left: Array
    feature: Array  # that split's, as a position among the features that the forest uses
    own_share: Array  # of the parent's training rows
    earlier: Array  # the nearest node above it whose branch has the same feature, or else the root
    share: Array  # the product of `own_share` over those branches and this one


class Traversal(NamedTuple):
    """The nodes that have a leaf of one output below them, depth first and without the roots."""

    nodes: Array
    value: Array  # of a leaf, and 0 at a split
    n_points: Array  # that the node's tree needs
    next_depth: Array  # of the node that follows, or 1 after the last


class Quadrature(NamedTuple):
    """Row n of each array starts with the rule of n points."""

    points: Array
    weights: Array


class PathScratch(NamedTuple):
    """Scratch space for groups of `width` rows, with entries for each depth down to their node.

    Each array has a line for each group. The rows come last in it, so that they are the lanes of a
    CPU's vector or of a GPU's warp. Depth 0 is the root, which all rows follow.
    """

    width: int
    state: Array  # (groups, depths * width): `FOLLOWS` and so on
    reach: Array  # (groups, depths * points * width)
    below: Array  # the same: value * reach, summed over the leaves passed so far
    credits: Array  # (groups, used features * width)


class LaneRange(NamedTuple):
    """Some consecutive rows of one group."""

    group: int
    first: int
    stop: int


@rule
def add_credits(
    first: int,
    stop: int,
    trees: Trees,
    branches: Branches,
    walk: Traversal,
    quadrature: Quadrature,
    columns: Array,
    paths: PathScratch,
) -> None:
    """Take some rows along a walk, or its next stretch. `columns` is (used features, rows)."""
    while first < stop:
        group = quotient(first, paths.width)
        start = group * paths.width
        lanes = LaneRange(group, first - start, min(stop - start, paths.width))
        for step in range(len(walk.nodes)):
            node, n_points = walk.nodes[step], walk.n_points[step]
            _follow(trees, branches, node, columns[branches.feature[node]], paths, lanes)
            _go_down(branches, node, walk.value[step], quadrature, n_points, paths, lanes)
            while branches.depth[node] >= walk.next_depth[step]:
                _go_up(branches, node, quadrature, n_points, paths, lanes)
                node = branches.parent[node]
        first = start + paths.width


@rule
def _follow(
    trees: Trees, branches: Branches, node: int, values: Array, paths: PathScratch, lanes: LaneRange
) -> None:
    """Find the rows that follow this branch and the earlier ones on its feature."""
    state, start = paths.state[lanes.group], lanes.group * paths.width
    here = branches.depth[node] * paths.width
    earlier = branches.depth[branches.earlier[node]] * paths.width
    split, is_left = branches.split[node], branches.is_left[node]
    for lane in range(lanes.first, lanes.stop):
        follows = goes_left(trees, split, values[u(start + lane)]) == is_left
        state[u(here + lane)] = (state[u(earlier + lane)] == FOLLOWS) * (_STRAYS_HERE + follows)


@rule
def _go_down(
    branches: Branches,
    node: int,
    value: float,
    quadrature: Quadrature,
    n_points: int,
    paths: PathScratch,
    lanes: LaneRange,
) -> None:
    """Replace the feature's factor in `reach`. Before its first split, that factor is 1."""
    state, reach, below = (
        paths.state[lanes.group],
        paths.reach[lanes.group],
        paths.below[lanes.group],
    )
    depth, stride = branches.depth[node], quadrature.points.shape[1] * paths.width
    share, earlier_share = branches.share[node], branches.share[branches.earlier[node]]
    own_share, states = branches.own_share[node], depth * paths.width
    for point in range(n_points):
        t, here = quadrature.points[n_points, point], depth * stride + point * paths.width
        unknown, earlier = mul(1 - t, share), t + mul(1 - t, earlier_share)
        if_follows, if_strays = div(t + unknown, earlier), div(unknown, earlier)
        for lane in range(lanes.first, lanes.stop):
            ratio = _by_state(state[u(states + lane)], if_follows, if_strays, own_share)
            reach[u(here + lane)] = reached = mul(reach[u(here - stride + lane)], ratio)
            below[u(here + lane)] = mul(value, reached)


@rule
def _go_up(
    branches: Branches,
    node: int,
    quadrature: Quadrature,
    n_points: int,
    paths: PathScratch,
    lanes: LaneRange,
) -> None:
    """Credit the leaves below with the change that this split makes to (follows - share) / factor.

    Over a path's splits on one feature, the changes add up to the term that its leaf needs.
    """
    state, below = paths.state[lanes.group], paths.below[lanes.group]
    credits, own = paths.credits[lanes.group], branches.feature[node] * paths.width
    depth, stride = branches.depth[node], quadrature.points.shape[1] * paths.width
    share, earlier_share = branches.share[node], branches.share[branches.earlier[node]]
    states = depth * paths.width
    for point in range(n_points):
        t, here = quadrature.points[n_points, point], depth * stride + point * paths.width
        weight = div(quadrature.weights[n_points, point], t + mul(1 - t, earlier_share))
        if_follows = div(mul(weight, earlier_share - share), t + mul(1 - t, share))
        if_strays = div(-weight, 1 - t)
        for lane in range(lanes.first, lanes.stop):
            total = below[u(here + lane)]
            change = _by_state(state[u(states + lane)], if_follows, if_strays, 0.0)
            credits[u(own + lane)] += mul(total, change)
            below[u(here - stride + lane)] += total


@rule
def _by_state(state: int, if_follows: float, if_strays: float, if_strayed: float) -> float:
    return if_follows if state == FOLLOWS else if_strays if state == _STRAYS_HERE else if_strayed
