"""Turn the weights of rows into the integers that trees add up."""

from gpuforest_kernels.rules.primitives import (
    bits_of_float64,
    div,
    float64_of_bits,
    maximum,
    mul,
    rule,
    truncate,
    u,
)
from gpuforest_kernels.tables import Array

SIGNIFICANT_BITS = 30
_DROPPED = 53 - SIGNIFICANT_BITS  # of a float64's bits
_WHOLE = 2.0**52  # a float64 this large has no fraction, so adding it rounds


@rule
def round_weights(
    first: int, stop: int, weights: Array, lightest: Array, scale: Array, integers: Array
) -> None:
    """For some rows of each column: weight / lightest, rounded, times the column's power of two.

    Ties round to even. A weight that is not 0 becomes at least 1.
    """
    for column in range(len(weights)):
        own, rounded = weights[column], integers[column]
        unit, factor = lightest[column], scale[column]
        for row in range(first, stop):
            bits = bits_of_float64(div(own[u(row)], unit))
            bits += (1 << _DROPPED - 1) - 1 + (bits >> _DROPPED & 1)
            scaled = mul(float64_of_bits(bits >> _DROPPED << _DROPPED), factor)
            whole = (scaled + _WHOLE) - _WHOLE if scaled < _WHOLE else scaled
            rounded[u(row)] = truncate(maximum(whole, 1.0 if own[u(row)] > 0 else 0.0))
