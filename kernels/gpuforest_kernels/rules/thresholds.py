"""The threshold of a split between two bins of a feature.

`below` is the node's highest bin on the left, and `above` its lowest on the right. `drawn` is the
random threshold of extra trees, and NaN for other trees.
"""

import numpy as np

from gpuforest_kernels.rules.primitives import (
    Bool,
    Float,
    Int,
    anywhere,
    as_float32,
    as_float64,
    maximum,
    minimum,
    mul,
    rule,
    select,
)
from gpuforest_kernels.tables import MISSING, Bins

_NAN, _INFINITY = np.float32(np.nan), np.float32(np.inf)


@rule
def midpoint(below: Float, above: Float) -> Float:
    """The float32 threshold across the gap between two values: below <= threshold < above."""
    middle = as_float32(mul(as_float64(below) + above, 0.5))
    return select(middle < above, middle, below)


@rule
def _out_of_bins(bins: Bins, lower: Int, upper: Int, threshold: Float) -> Float:
    """Move a threshold that lies inside a bin between `lower` and `upper` to the nearer gap.

    The node has no rows in that bin, but others of the matrix do. So their bins alone tell which
    way they go.
    """
    at, stop = lower, upper
    while anywhere(at + 1 < stop):
        middle = (at + stop) >> 1
        is_past = bins.low[middle] <= threshold
        at, stop = select(is_past, middle, at), select(is_past, stop, middle)
    gap = maximum(at - (threshold < midpoint(bins.low[at], bins.high[at])), lower)
    moved = midpoint(bins.high[gap], bins.low[minimum(gap + 1, upper)])
    return select(threshold < bins.high[at], moved, threshold)


@rule
def split_threshold(bins: Bins, feature: Int, below: Int, above: Int, drawn: Float) -> Float:
    """`drawn` if that lies between the two bins, and else the middle of the gap.

    It is infinite if only missing values go right, and NaN for a categorical feature.
    """
    lower = bins.start[feature] + below
    upper = select(above == MISSING, lower, bins.start[feature] + above)
    threshold = select(drawn < bins.low[upper], drawn, midpoint(bins.high[lower], bins.low[upper]))
    threshold = select(above == MISSING, _INFINITY, _out_of_bins(bins, lower, upper, threshold))
    return select(bins.categorical[feature], _NAN, threshold)


@rule
def is_drawn_split(bins: Bins, feature: Int, below: Int, above: Int, drawn: Float) -> Bool:
    """Whether a random threshold lets this split be tried. Known against missing always may."""
    lower = bins.start[feature] + below
    upper = select(above == MISSING, lower, bins.start[feature] + above)
    between = (bins.high[lower] <= drawn) & (drawn < bins.high[upper])
    return between | (drawn != drawn) | (above == MISSING)
