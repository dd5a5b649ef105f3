"""From a cell's features to the probability of each type, its similarity to one, and its group.

Every rule here takes scalars only, and an item is a cell. `gpuforest.tools.annotation` explains the
method and makes the tables.
"""

import math
from typing import NamedTuple

from gpuforest_kernels.rules.elementary import exp, log
from gpuforest_kernels.rules.molecules import Molecules
from gpuforest_kernels.rules.primitives import as_float64, div, mul, rule, u
from gpuforest_kernels.tables import Array, Matrix


class BlendTables(NamedTuple):
    """The arrays of a `Blend`."""

    weights: Array  # (members,)
    floors: Array  # (members,)
    offsets: Array  # (types,)


class MarkerTables(NamedTuple):
    """What the cells of each type should show. A *pair* is a marker and a rival that lacks it."""

    marker_of_gene: Array  # int32, or -1
    shares: Array  # (types, markers) of a cell's molecules
    weights: Array  # (types, markers): of all the pairs that have the marker
    traces: Array  # (types, markers): the share that is only a trace, or -1 for a type's own
    pair_shares: Array  # (types, pairs) in the type
    rival_shares: Array  # (types, pairs)
    pair_weights: Array  # (types, pairs)
    depth: float  # of the reference's median cell


class CentroidTables(NamedTuple):
    """The centres of k-means, and how a cell is placed among them.

    The weighted roots of its counts are scaled to length 1, and projected on the axes.
    """

    weights: Array  # (genes,) 0 for a gene that is not used
    axes: Array  # (genes, axes)
    points: Array  # (axes, centres)
    offsets: Array  # (centres,) minus half of each one's squared length


@rule
def multiply(
    first: int, stop: int, features: Matrix, weights: Array, intercepts: Array, products: Array
) -> None:
    """products = features @ weights + intercepts."""
    for cell in range(first, stop):
        for column in range(len(intercepts)):
            products[u(cell), u(column)] = intercepts[u(column)]
        for entry in range(features.indptr[cell], features.indptr[cell + 1]):
            feature, value = u(features.indices[u(entry)]), as_float64(features.data[u(entry)])
            for column in range(len(intercepts)):
                products[u(cell), u(column)] += mul(value, weights[feature, u(column)])


@rule
def softmax(first: int, stop: int, scores: Array) -> None:
    """Replace each row of `scores` by its softmax."""
    for row in range(first, stop):
        highest, total = -math.inf, 0.0
        for column in range(scores.shape[1]):
            highest = max(highest, scores[u(row), u(column)])
        for column in range(scores.shape[1]):
            scores[u(row), u(column)] = exp(max(scores[u(row), u(column)] - highest, -200.0))
        for column in range(scores.shape[1]):
            total += scores[u(row), u(column)]
        for column in range(scores.shape[1]):
            scores[u(row), u(column)] = div(scores[u(row), u(column)], total)


@rule
def blend_log_odds(
    first: int,
    stop: int,
    votes: Array,
    n_votes: float,
    linear: Array,
    blend: BlendTables,
    odds: Array,
) -> None:
    """The blend's log odds. The first member has `votes`, and the others stand side by side."""
    n_types = len(blend.offsets)
    for cell in range(first, stop):
        weight, floor = blend.weights[0], blend.floors[0]
        for code in range(n_types):
            term = log(div(votes[u(cell), u(code)], n_votes) + floor)
            odds[u(cell), u(code)] = blend.offsets[u(code)] + mul(weight, term)
        for member in range(1, len(blend.weights)):
            weight, floor = blend.weights[member], blend.floors[member]
            for code in range(n_types):
                term = log(linear[u(cell), u((member - 1) * n_types + code)] + floor)
                odds[u(cell), u(code)] += mul(weight, term)


@rule
def weigh_markers(
    first: int,
    stop: int,
    cells: Molecules,
    rows: Array,
    codes: Array,
    expected: MarkerTables,
    evidence: Array,
) -> None:
    """Compare cell rows[i] with type codes[i]. evidence[:, i] becomes its `MarkerEvidence.of`.

    A count x of the type's own marker scores x / (x + m + 1), where m is the type's mean count at
    the cell's depth, so that no one gene can make up for the others. With Poisson noise, the mean
    score of a count is close to that of its mean, with 2 for 1.
    """
    for item in range(first, stop):
        cell, code = rows[item], u(codes[item])
        depth, low, high = cells.depth[cell], 0.0, 0.0
        for pair in range(expected.pair_weights.shape[1]):
            own = mul(depth, expected.pair_shares[code, u(pair)])
            rival = mul(depth, expected.rival_shares[code, u(pair)])
            low += mul(expected.pair_weights[code, u(pair)], div(rival, rival + own + 2))
            high += mul(expected.pair_weights[code, u(pair)], div(own, own + own + 2))

        # A deeper cell has stray molecules of more genes. Scaled down to the reference's depth they
        # fall below 1, where this stand-in for the square root does not magnify them.
        thinning = div(expected.depth, max(depth, expected.depth))
        shown = foreign = total = 0.0
        for entry in range(cells.start[cell], cells.stop[cell]):
            marker = expected.marker_of_gene[u(cells.gene[u(entry)])]
            if marker < 0:
                continue
            count = as_float64(cells.count[u(entry)])
            own = mul(depth, expected.shares[code, u(marker)])
            shown += mul(expected.weights[code, u(marker)], div(count, count + own + 1))
            scaled, trace = mul(count, thinning), expected.traces[code, u(marker)]
            root = div(scaled, math.sqrt(scaled + 1))
            total += root
            if trace >= 0:  # far below the level in the type that it marks, it counts for little
                foreign += mul(root, div(count, count + mul(depth, trace)))
        evidence[0, item] = div(shown - low, high - low) if high - low > 1e-9 else 1.0
        evidence[1, item] = div(foreign, max(total, 1e-9))
        evidence[2, item] = total > 0


@rule
def find_nearest(
    first: int, stop: int, cells: Molecules, centres: CentroidTables, scratch: Array, nearest: Array
) -> None:
    """Each cell's nearest centre. A row of `scratch` holds a point and a score for each centre."""
    (n_axes, n_centres), own = centres.points.shape, u(first)
    for cell in range(first, stop):
        squares = 0.0
        for axis in range(n_axes):
            scratch[own, u(axis)] = 0
        for entry in range(cells.start[cell], cells.stop[cell]):
            gene = u(cells.gene[u(entry)])
            if centres.weights[gene] > 0:
                value = mul(math.sqrt(as_float64(cells.count[u(entry)])), centres.weights[gene])
                squares += mul(value, value)
                for axis in range(n_axes):
                    scratch[own, u(axis)] += mul(value, centres.axes[gene, u(axis)])
        for centre in range(n_centres):
            scratch[own, u(n_axes + centre)] = centres.offsets[u(centre)]
        for axis in range(n_axes):
            place = div(scratch[own, u(axis)], max(math.sqrt(squares), 1e-9))
            for centre in range(n_centres):
                scratch[own, u(n_axes + centre)] += mul(place, centres.points[u(axis), u(centre)])
        best, highest = 0, -math.inf
        for centre in range(n_centres):
            if scratch[own, u(n_axes + centre)] > highest:
                best, highest = centre, scratch[own, u(n_axes + centre)]
        nearest[cell] = best
