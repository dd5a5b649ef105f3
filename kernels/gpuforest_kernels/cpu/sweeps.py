"""Score a candidate's cuts, by moving its ordered items to the right side from the top down.

The lowest item never moves, so it can stand for all rows of the lowest code without their sums.
"""

from typing import NamedTuple

from gpuforest_kernels.cpu.jit import inlined, u
from gpuforest_kernels.cpu.workspace import DRAWS, LOW_HALF, TARGETS, WEIGHT, Node, Sums
from gpuforest_kernels.rules import scores
from gpuforest_kernels.rules.primitives import as_float64
from gpuforest_kernels.rules.thresholds import is_drawn_split
from gpuforest_kernels.tables import GINI, Array, Bins

_SLACK = 1 - 1e-12  # more than rounding can explain


class Sweep(NamedTuple):
    """One pass over ordered[first:stop]."""

    feature: int
    first: int
    stop: int
    drawn: float  # the random threshold, or NaN
    to_beat: float


class Cut(NamedTuple):
    score: float
    at: int  # the lowest item on the right, or 0 if no cut beat the score given
    right_weight: int


@inlined
def may_reach(
    left: float, left_weight: float, right: float, right_weight: float, score: float
) -> bool:
    """False if left / left_weight + right / right_weight is surely under `score`. No division."""
    return left * right_weight + right * left_weight > score * _SLACK * (left_weight * right_weight)


@inlined
def _permitted(
    bins: Bins, node: Node, sweep: Sweep, below: int, above: int, draws: int, weight: int
) -> bool:
    return scores.allowed(node.limits, draws, weight) and is_drawn_split(
        bins, sweep.feature, below, above, sweep.drawn
    )


@inlined
def sweep_classes(
    criterion: int, bins: Bins, node: Node, sums: Sums, ordered: Array, sweep: Sweep
) -> Cut:
    """Each move changes one class's term on each side, whatever the number of classes."""
    for channel in range(node.n_channels):
        sums.right[u(channel)] = 0
    best = Cut(sweep.to_beat, 0, 0)
    left_terms, right_terms, right_mass = node.terms, 0, 0
    for at in range(sweep.stop - 1, sweep.first, -1):
        item = ordered[u(at)]
        mass, channel = sums.mass[u(item & LOW_HALF)], sums.channel[u(item & LOW_HALF)]
        weight, right = mass & LOW_HALF, sums.right[channel]
        left = (sums.total[channel] & LOW_HALF) - right
        sums.right[channel] = right + weight
        right_mass += mass
        right_weight = right_mass & LOW_HALF
        left_weight = node.limits.weight - right_weight
        below, above = ordered[u(at - 1)] >> 32, item >> 32
        if criterion == GINI:
            right_terms += weight * (2 * right + weight)
            left_terms -= weight * (2 * left - weight)
            left_sum, left_size = as_float64(left_terms), as_float64(left_weight)
            right_sum, right_size = as_float64(right_terms), as_float64(right_weight)
            promising = may_reach(left_sum, left_size, right_sum, right_size, best.score)
            if not promising & (below != above):
                continue
        else:
            right_terms += scores.x_log2_x(right + weight) - scores.x_log2_x(right)
            left_terms += scores.x_log2_x(left - weight) - scores.x_log2_x(left)
            if below == above:
                continue
        score = scores.class_score(criterion, left_terms, left_weight, right_terms, right_weight)
        if score > best.score and _permitted(
            bins, node, sweep, below, above, right_mass >> 32, right_weight
        ):
            best = Cut(score, at, right_weight)
    return best


@inlined
def sweep_targets(bins: Bins, node: Node, sums: Sums, ordered: Array, sweep: Sweep) -> Cut:
    others = range(TARGETS + 1, TARGETS + node.n_channels)
    for column in others:
        sums.right[column] = 0
    best = Cut(sweep.to_beat, 0, 0)
    draws, weight, target = 0, 0, 0
    for at in range(sweep.stop - 1, sweep.first, -1):
        row = u(ordered[u(at)] & LOW_HALF)
        draws += sums.amounts[row, DRAWS]
        weight += sums.amounts[row, WEIGHT]
        target += sums.amounts[row, TARGETS]
        left_terms = scores.target_term(sums.total[TARGETS] - target)
        right_terms = scores.target_term(target)
        for column in others:
            sums.right[column] += sums.amounts[row, column]
            left_terms += scores.target_term(sums.total[column] - sums.right[column])
            right_terms += scores.target_term(sums.right[column])
        rest = node.limits.weight - weight
        score = scores.target_score(left_terms, rest, right_terms, weight, node.limits.l2)
        if score > best.score and _permitted(
            bins, node, sweep, ordered[u(at - 1)] >> 32, ordered[u(at)] >> 32, draws, weight
        ):
            best = Cut(score, at, weight)
    return best
