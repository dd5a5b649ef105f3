"""How good a split is.

Sums are integers, so they are the same in any order, and a child's can be subtracted from its
parent's. A row's weight is its bootstrap count, times its integer weight if it has one.

* Classes: a node shifts its weights down to a total under 2^30, plus at most 1 a row for rounding.
  Plain counts never need that. With at most 2^30 rows, squares and x * log2(x) * 2^26 stay under
  2^63.
* Regression: weights are used as they are. Targets are moved into (-1, 1) and multiplied up, so
  that sums of weight * target stay under 2^62. A node takes its root's `Scale`, unless that has
  become too coarse for it. So a node of light rows or close targets loses no precision.

Each class or output of a side adds a *term*. A split's *score* is its proxy gain: the gain plus a
constant of the node. It comes from both sides' terms and weights. Floats appear only there, in one
fixed sequence of IEEE operations, with outputs added in order.
"""

from typing import Any, NamedTuple

from gpuforest_kernels.rules.primitives import (
    Bool,
    Float,
    Int,
    as_float64,
    bit_length,
    bits_of_float64,
    div,
    float64_of_bits,
    maximum,
    minimum,
    mul,
    quotient,
    rule,
    select,
    truncate,
)
from gpuforest_kernels.tables import ENTROPY, GINI

MAX_L2 = 2.0**120  # in integer weights. It dwarfs any weight, and its square is finite
_LOG_BITS = 26
_ONE = 1 << 30
_TWO_OVER_LN_2 = round(2 / 0.6931471805599453 * _ONE)


class Limits(NamedTuple):
    """What a node's split is measured against. For classes, weights are the shifted ones."""

    n_samples: Int
    weight: Int
    min_samples: Int  # of a side
    min_weight: Int  # of a side, at least 1
    l2: Float


class Scale(NamedTuple):
    """A row adds (target - origin) / unit * weight * 2^shift. Each output has its own origin."""

    unit: Float
    shift: Int


@rule
def power_of_two(exponent: Int) -> Float:
    return float64_of_bits((exponent + 1023) << 52)


# Classes


@rule
def weight_shift(total: Int) -> Int:
    """The bits by which a node of classes shifts its weights down."""
    return maximum(bit_length(total) - 30, 0)


@rule
def shifted_weight(weight: Int, shift: Int) -> Int:
    return maximum((weight + ((1 << shift) >> 1)) >> shift, 1)


@rule
def x_log2_x(x: Int) -> Int:
    """x * log2(x) * 2^26 for 0 <= x <= 2^31, from the series of 2 * atanh((m - 1) / (m + 1))."""
    whole = bit_length(maximum(x, 1)) - 1
    mantissa = maximum((x << 30) >> whole, _ONE)
    z = quotient((mantissa - _ONE) << 30, mantissa + _ONE)
    series = z * 0
    for odd in range(17, 0, -2):
        series = quotient(_ONE, odd) + ((series * ((z * z) >> 30)) >> 30)
    fraction = (((series * z) >> 30) * _TWO_OVER_LN_2) >> (60 - _LOG_BITS)
    return x * ((whole << _LOG_BITS) + fraction)


@rule
def class_term(criterion: int, weight: Int) -> Int:
    if criterion == GINI:
        return weight * weight
    return x_log2_x(weight)


@rule
def sum_of_ratios(left: Float, left_weight: Float, right: Float, right_weight: Float) -> Float:
    """left / left_weight + right / right_weight. With one division, equal fractions tie."""
    return div(mul(left, right_weight) + mul(right, left_weight), mul(left_weight, right_weight))


@rule
def class_score(criterion: int, left: Int, left_weight: Int, right: Int, right_weight: Int) -> Any:
    """The score of a split of classes, from each side's terms and weight."""
    if criterion == GINI:
        return sum_of_ratios(
            as_float64(left), as_float64(left_weight), as_float64(right), as_float64(right_weight)
        )
    return as_float64(left - x_log2_x(left_weight) + right - x_log2_x(right_weight))


@rule
def class_decrease(criterion: int, score: Float, terms: Int, weight: Int) -> Float:
    """By how much a split of this score lowers the impurity of a node with these terms."""
    if criterion == ENTROPY:
        return mul(div(score - as_float64(terms - x_log2_x(weight)), weight), 2.0**-_LOG_BITS)
    return div(score - div(terms, weight), weight)


@rule
def class_impurity(criterion: int, terms: Int, weight: Int) -> Float:
    if criterion == GINI:
        return div(weight * weight - terms, weight * weight)
    return mul(div(x_log2_x(weight) - terms, weight), 2.0**-_LOG_BITS)


# Regression. A node's *span* is the largest of highest - lowest over its outputs.


@rule
def needs_own_scale(span: Float, weight: Int, root_span: Float, root_weight: Int, l2: Float) -> Any:
    """Whether the root's scale is too coarse for a node. If so, it is for all below it too.

    Sums get small, or, without a penalty, the targets lie so close together and so far from the
    origin that the gain would drown in the score.
    """
    small = mul(span, weight) <= mul(mul(root_span, root_weight), 2.0**-24)
    return small | ((l2 == 0) & (span < mul(root_span, 2.0**-6)))


@rule
def target_origin(lowest: Float, l2: Float) -> Float:
    """What is subtracted from an output. A penalty pulls towards zero, so zero must stay."""
    return select(l2 > 0, 0.0, lowest)


@rule
def target_reach(lowest: Float, highest: Float, origin: Float) -> Float:
    return maximum(highest - origin, origin - lowest)


@rule
def target_scale(reach: Float, weight: Int) -> Scale:
    """The `Scale` of a node of this weight, from the largest `target_reach` of its outputs."""
    unit = float64_of_bits(((bits_of_float64(reach) >> 52) + 1) << 52)
    return Scale(unit, 62 - bit_length(weight))


@rule
def scaled_target(target: Float, origin: Float, scale: Scale, weight: Int) -> tuple[Int, Int]:
    """A row's weight times its moved target, and times the square of that."""
    inverse_unit = float64_of_bits((2046 << 52) - bits_of_float64(scale.unit))
    moved = mul(target - origin, inverse_unit)
    product = mul(moved, weight << scale.shift)
    return truncate(product), truncate(mul(product, moved))


@rule
def mean_target(total: Int, weight: Int, origin: Float, scale: Scale) -> Float:
    return origin + mul(div(total, weight << scale.shift), scale.unit)


@rule
def target_term(total: Int) -> Float:
    return mul(total, total)


@rule
def target_score(left: Float, left_weight: Int, right: Float, right_weight: Int, l2: Float) -> Any:
    """The score of a split in regression, from each side's terms and weight."""
    return sum_of_ratios(left, as_float64(left_weight) + l2, right, as_float64(right_weight) + l2)


@rule
def _as_variance(squares: Float, weight: Int, scale: Scale, n_outputs: int) -> Float:
    """A sum of scaled squares as a variance in the user's units, averaged over the outputs."""
    return div(mul(mul(div(squares, weight << scale.shift), scale.unit), scale.unit), n_outputs)


@rule
def target_decrease(
    score: Float, terms: Float, weight: Int, l2: Float, scale: Scale, n_outputs: int
) -> Float:
    """By how much a split of this score lowers the impurity of a node with these terms."""
    gain = mul(score - div(terms, as_float64(weight) + l2), power_of_two(-scale.shift))
    return _as_variance(gain, weight, scale, n_outputs)


@rule
def target_impurity(squares: Float, terms: Float, weight: Int, scale: Scale, n_outputs: int) -> Any:
    """The mean variance of the outputs. `squares` adds their sums of squares in order."""
    spread = maximum(squares - div(terms, weight << scale.shift), 0.0)
    return _as_variance(spread, weight, scale, n_outputs)


# Which splits are allowed, and which is taken


@rule
def min_leaf_weight(least: Float, fraction: float, tree_weight: Int) -> Float:
    return maximum(least, mul(tree_weight, fraction))


@rule
def node_limits(
    n_samples: Int, weight: Int, shifted: Int, min_samples: Int, min_weight: Float, l2: Float
) -> Limits:
    """A node's `Limits`. `shifted` totals its shifted weights, or in regression is its weight."""
    least = minimum(mul(min_weight, div(shifted, weight)), 2.0**62)
    rounded_up = truncate(least) + (as_float64(truncate(least)) < least)
    return Limits(n_samples, shifted, min_samples, maximum(rounded_up, 1), l2)


@rule
def has_room(limits: Limits, min_split: int) -> Bool:
    """Whether a node is large enough to be split."""
    heavy = limits.weight - limits.min_weight >= limits.min_weight
    return heavy & (limits.n_samples >= min_split) & (limits.n_samples >= 2 * limits.min_samples)


@rule
def allowed(limits: Limits, n_samples: Int, weight: Int) -> Bool:
    """Whether a side with these samples and this weight, and the other side, are large enough."""
    return (
        (n_samples >= limits.min_samples)
        & (n_samples <= limits.n_samples - limits.min_samples)
        & (weight >= limits.min_weight)
        & (weight <= limits.weight - limits.min_weight)
    )


@rule
def worthwhile(decrease: Float, weight: Int, tree_weight: Int, min_decrease: float) -> Bool:
    """Whether a decrease in impurity is enough. The node's `weight` is not the shifted one."""
    return mul(maximum(decrease, 0.0), div(weight, tree_weight)) >= min_decrease


@rule
def beats(score: Float, candidate: Int, best_score: Float, best: Int, max_features: Int) -> Bool:
    """Whether one candidate feature's best split is preferred to another's.

    The first `max_features` candidates compete by score. If none of them can be split, the first
    later one that can is taken. Ties go to the earlier candidate, and their order is random.
    Within a feature, ties go to missing values on the right, and then to the higher threshold.
    """
    both_compete = maximum(candidate, best) < max_features
    return select(both_compete & (score != best_score), score > best_score, candidate < best)
