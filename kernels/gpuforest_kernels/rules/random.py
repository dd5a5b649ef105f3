"""Random numbers as a hash of (key, counter), so that the order of growth cannot matter.

A tree's seed gives the key of its root, and a node's key gives those of its children.
"""

from typing import NamedTuple

from gpuforest_kernels.rules.primitives import (
    Float,
    Int,
    anywhere,
    as_float32,
    as_float64,
    bit_length,
    maximum,
    mul,
    remainder,
    rule,
    select,
    wrapping_mul,
)
from gpuforest_kernels.tables import Array

# What a key is used for: counters of a tree's seed, and of a node's key.
ROOT, ROWS, FEATURES = range(3)
LEFT = 0  # and the right child has LEFT + 1
OFFSET, STRIDE, THRESHOLD, CATEGORIES = range(2, 6)

_MASK = 2**63 - 1
_GOLDEN, _MIX_1, _MIX_2 = 0x1E3779B97F4A7C15, 0x3F58476D1CE4E5B9, 0x14D049BB133111EB


class FeatureOrder(NamedTuple):
    """A tree's own random order of the features, which is computed and never listed."""

    multipliers: Int  # random bits
    addends: Int
    size: Int  # the features that are not barred
    barred: Int  # or `size`, for none


@rule
def random_bits(key: Int, counter: Int) -> Int:
    """63 random bits, by SplitMix64's mixing steps, kept non-negative."""
    x = (key ^ wrapping_mul(counter + 1, _GOLDEN)) & _MASK
    x = wrapping_mul(x ^ (x >> 30), _MIX_1) & _MASK
    x = wrapping_mul(x ^ (x >> 27), _MIX_2) & _MASK
    return x ^ (x >> 31)


@rule
def _feistel(key: Int, x: Int, half: Int) -> Int:
    """A permutation of the numbers of 2 * `half` bits."""
    mask = (1 << half) - 1
    for step in range(6):
        noise = random_bits(key, (x & mask) * 8 + step) & mask
        x = ((x & mask) << half) | ((x >> half) ^ noise)
    return x


@rule
def drawn_index(seed: Int, offset: Int, size: Int, number: Int, replace: int) -> Int:
    """Which of a stratum's `size` rows a tree takes in draw `number`.

    `offset` counts the rows of the population's earlier strata. Saved models keep only their
    seeds, and find their out-of-bag rows through this function, so its values must not change.
    """
    key = random_bits(random_bits(seed, ROWS), offset)
    if replace:
        return remainder(random_bits(key, number), size)
    half = maximum((bit_length(size) + 1) >> 1, 3)
    index = _feistel(key, number, half)
    while anywhere(index >= size):  # following the permutation's cycle back into range
        index = select(index >= size, _feistel(key, index, half), index)
    return index


@rule
def feature_order(seed: Int, n_features: int, barred: Int) -> FeatureOrder:
    key, size = random_bits(seed, FEATURES), n_features - (barred >= 0)
    return FeatureOrder(
        random_bits(key, 0), random_bits(key, 1), size, select(barred >= 0, barred, size)
    )


@rule
def _shuffle(order: FeatureOrder, x: Int, bits: Int) -> Int:
    """A permutation of the numbers of that many bits. Each of its steps can be undone."""
    for step in range(4):
        multiplier = (order.multipliers >> (10 * step)) & 0xFFFFFFFF | 1
        addend = (order.addends >> (10 * step)) & 0xFFFFFFFF
        x = (x * multiplier + addend) & ((1 << bits) - 1)
        x = x ^ (x >> (bits >> 1))
    return x


@rule
def feature_at(order: FeatureOrder, place: Int) -> Int:
    """The feature at a place of the order. A tree may use those of its first `n_usable` places."""
    bits = bit_length(maximum(order.size - 1, 32))
    x = _shuffle(order, place, bits)
    while anywhere(x >= order.size):  # following the permutation's cycle back into range
        x = select(x >= order.size, _shuffle(order, x, bits), x)
    return x + (x >= order.barred)


@rule
def feature_walk(key: Int, n_usable: Int, primes: Array) -> tuple[Int, Int]:
    """A node's candidate i is the feature at place (offset + i * stride) % n_usable.

    The stride comes from a prime above `n_usable`, so the walk meets each place once. The tree's
    features are in random order, so every sequence of candidates is equally likely.
    """
    prime = primes[random_bits(key, STRIDE) & (len(primes) - 1)]  # they are a power of two
    return remainder(random_bits(key, OFFSET), n_usable), remainder(prime, n_usable)


@rule
def random_threshold(key: Int, candidate: Int, lowest: Float, highest: Float) -> Float:
    """A float32 that is uniform in [lowest, highest)."""
    share = mul(random_bits(random_bits(key, THRESHOLD), candidate) >> 10, 2.0**-53)
    threshold = as_float32(lowest + mul(share, as_float64(highest) - lowest))
    return select(threshold < highest, threshold, lowest)


@rule
def random_category_key(key: Int, candidate: Int, category: Int) -> Float:
    """What extra trees sort a candidate's categories by."""
    return as_float64(random_bits(random_bits(key, CATEGORIES), candidate * 256 + category))
