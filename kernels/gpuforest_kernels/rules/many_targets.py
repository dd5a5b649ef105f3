"""Least-squares boosting of many targets at once, with trees of depth 3.

The trees of a round share their rows and each depth's candidates, so one pass over a candidate
serves all targets. What a round draws depends on its seed alone, and so a target's trees do not
depend on the other targets.

The leaves are numbered 0 to 7, and a node has the number of its first leaf. A split leaves some
rows in the node, and moves those that it *sets apart* to the node `child_offset` further on. A
node that finds no split keeps its rows, and tries the next depth's candidates.

    depth 0   0                          split 0
    depth 1   0           4              splits 1 and 2
    depth 2   0     2     4     6        splits 3 to 6
    leaves    0  1  2  3  4  5  6  7

Residuals are integers. Trees see a residual's *value*, which lacks its lowest `STEP_BITS`: those
keep small steps from being lost. The cpu and cuda backends pack all that they need of a row into
a *word* of 32 bits, or of 64 where a residual has more than `NARROW_BITS`:

    | node - 4 | 0 0 0 0 | value + 2^19 | 0 0 0 0 1 |
       3 bits               20 bits        5 bits

All but the node is the *addend*, which is zero for a row that is left out. So one addition both
counts a row and sums its value, and a *run* of 31 rows stays under the top two bits. Longer sums
are taken run by run. Values are so small that the sum of all rows is under 2^53, and so it is as
exact in a float64 as in an int64.

Words sort by node. So the lesser of a word and `empty_word(k)` has the row's addend if its node
is under k, and else none: one minimum and one addition for each node give the sums of all nodes.
"""

from gpuforest_kernels.rules.primitives import (
    Bool,
    Float,
    Int,
    as_float32,
    div,
    div32,
    maximum,
    minimum,
    mul,
    rule,
    truncate,
    wrapping_mul,
)

DEPTH = 3
N_LEAVES = 2**DEPTH
N_SPLITS = N_LEAVES - 1
LEFT_OUT_SHARE = 0.1  # of the rows, in each round
_LEFT_OUT_UNDER = int(LEFT_OUT_SHARE * 2**63)

STEP_BITS = 10
NARROW_BITS = 19 + STEP_BITS  # of a residual, without its sign
COUNT_BITS = 5
RUN_LENGTH = 2**COUNT_BITS - 1
_SPARE_BITS = 32 - 19  # of a word, beside those of a value's magnitude
MIN_SCORE = 2.0**-64  # that a split must pass. CuPy would flush much smaller ones to zero


def wide_bits(n_rows: int) -> int:
    """The most bits that a residual may have. Up to 2^32 rows, at least `NARROW_BITS`."""
    return min(53 - n_rows.bit_length(), 40) + STEP_BITS


@rule
def is_left_out(seed: Int, row_key: Int) -> Bool:
    """Whether a round leaves a row out, by the top bits of the product of two random numbers."""
    return wrapping_mul(seed | 1, row_key) & 2**63 - 1 < _LEFT_OUT_UNDER


@rule
def value_of(residual: Int) -> Int:
    return residual >> STEP_BITS


@rule
def child_offset(depth: int) -> int:
    return N_LEAVES >> depth + 1


@rule
def empty_word(node: Int, word_bits: int) -> Int:
    """The word of a row that is left out, which is the lowest word in its node."""
    return node - N_LEAVES // 2 << word_bits - DEPTH


@rule
def node_of(word: Int, word_bits: int) -> Int:
    return (word >> word_bits - DEPTH) + N_LEAVES // 2


@rule
def moved(word: Int, is_moved: Int, depth: int, word_bits: int) -> Int:
    """The word after a split, which sets its row apart if `is_moved` is 1."""
    return word ^ is_moved << word_bits - 1 - depth


@rule
def addend_of(residual: Int, word_bits: int) -> Int:
    """What a drawn row adds to a sum: its value, offset to be positive, and a count of 1."""
    return value_of(residual) + (1 << word_bits - _SPARE_BITS) << COUNT_BITS | 1


@rule
def unpacked(words: Int, word_bits: int) -> tuple[Int, Int]:
    """The count and the total of a run, from the sum of its words."""
    count, addends = words & RUN_LENGTH, words & (1 << word_bits - 2) - 1
    return count, (addends >> COUNT_BITS) - (count << word_bits - _SPARE_BITS)


@rule
def mean_value(count: Int, total: Int) -> Float:
    return div(total, maximum(count, 1))


@rule
def smaller_side(count: Int, node_count: Int) -> Int:
    return minimum(count, node_count - count)


@rule
def split_score(count: Int, total: Int, node_count: Int, mean: Float) -> Float:
    """The fall in a node's squared error over its count, if rows of this total are set apart.

    It is a float32, and only ranks a node's splits. Ties go to the earlier candidate and bin.
    """
    excess = as_float32(total - mul(count, mean))
    return div32(excess * excess, as_float32(count) * as_float32(node_count - count))


@rule
def leaf_step(count: Int, total: Int, learning_rate: float) -> Int:
    """What is taken off the residual of each row of a leaf."""
    return truncate(mul(mul(mean_value(count, total), learning_rate), 2**STEP_BITS))


@rule
def stepped(residual: Int, step: Int, limit: Int) -> Int:
    """A residual after a step, clipped to its limit. It starts within half of that."""
    return minimum(maximum(residual - step, limit ^ -1), limit)
