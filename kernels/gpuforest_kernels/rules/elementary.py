"""An exponential and a logarithm that give the same bits on every processor.

Those of NumPy, the C library and CUDA each round in their own way, and NumPy's even differ between
CPUs. These use only IEEE sums, products and quotients, and err by a few units in the last place.
"""

from gpuforest_kernels.rules.primitives import (
    Float,
    bits_of_float64,
    div,
    float64_of_bits,
    maximum,
    minimum,
    mul,
    rule,
)

_LN_2 = 0.6931471805599453
_LN_2_HIGH = 2977044472 / 2**32  # short, so that its product with an exponent is exact
_LN_2_LOW = -4.2009150726810846e-11
_ROUNDER = 1.5 * 2**52  # adding this rounds to a whole number, which is left in the lowest bits
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD


@rule
def exp(x: Float) -> Float:
    """e to the power x, which is first clipped to [-708, 709] so that the result is normal.

    With x = k ln 2 + r, it is 2^k times the Padé approximant of order 6 to exp(r).
    """
    x = minimum(maximum(x, -708.0), 709.0)
    rounded = mul(x, 1 / _LN_2) + _ROUNDER
    k = rounded - _ROUNDER
    r = (x - mul(k, _LN_2_HIGH)) - mul(k, _LN_2_LOW)
    square = mul(r, r)
    even = 1 + mul(square, 5 / 44 + mul(square, 1 / 792 + mul(square, 1 / 665280)))
    odd = mul(r, 1 / 2 + mul(square, 1 / 66 + mul(square, 1 / 15840)))
    power_of_two = float64_of_bits((bits_of_float64(rounded) + 1023) << 52)
    return mul(1 + div(odd + odd, even - odd), power_of_two)


@rule
def log(x: Float) -> Float:
    """The natural logarithm of a positive, normal float64.

    With x = 2^k m and m near 1, it is k ln 2 plus the series of 2 atanh((m - 1) / (m + 1)).
    """
    k = (bits_of_float64(x) - _SQRT_HALF_BITS) >> 52
    m = float64_of_bits(bits_of_float64(x) - (k << 52))
    z = div(m - 1, m + 1)
    square, series = mul(z, z), mul(z, 0.0)
    for odd in range(21, 1, -2):
        series = mul(series + 2 / odd, square)
    return mul(k, _LN_2_HIGH) + (z + z + (mul(z, series) + mul(k, _LN_2_LOW)))
