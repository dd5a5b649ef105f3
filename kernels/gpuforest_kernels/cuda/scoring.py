"""Find the best of a warp's splits exactly, with next to no float64.

Every split gets a float32 *estimate* of its score. The warp's *floor* lies just under the highest
estimate so far, by more than rounding could explain, so no split under it can be the best. Each
lane keeps its best split above the floor, and `rules.scores` decides only between those.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.cuda.frontier import L2, TERMS, WEIGHT, Case, is_regression
from gpuforest_kernels.cuda.integers import add_product, count_bits, f32, u32
from gpuforest_kernels.cuda.jit import cuda, device_function
from gpuforest_kernels.cuda.warps import LOWEST, ballot, lane_number, warp_max
from gpuforest_kernels.rules import scores
from gpuforest_kernels.rules.primitives import (
    bits_of_float32,
    bits_of_float64,
    float32_of_bits,
    float64_key,
    float64_of_bits,
    float64_of_key,
    i64,
)
from gpuforest_kernels.tables import ENTROPY, GINI, MISSING, Array

NO_FLOOR: Any = np.float32(-np.inf)
NOT_DRAWN: Any = np.float32(np.nan)
# An estimate is off by at most 10 * 2^-24 of itself. Two may be off in opposite directions.
_TOLERANCE = np.float32(32 * 2.0**-24)

_ESTIMATE, _LEFT, _RIGHT, _WEIGHT, _CHOICE, _DRAWN = range(6)
N_BEST_FIELDS = 6  # the rows of the shared array that has a column for each lane's best `Split`


class Split(NamedTuple):
    estimate: float
    left: int  # each side's sum, as `add_terms` builds it
    right: int
    weight: int  # of the right side
    choice: int  # see `encode_choice`
    drawn: float  # the random threshold, or NaN


class ScoreInputs(NamedTuple):
    """What an estimate needs of the node and the candidate."""

    terms: int
    weight: int
    l2: float  # float32
    precedence: float  # if not 0, it stands in for all of a candidate's estimates


class BestSplits(NamedTuple):
    """The best split of each part."""

    score: Array  # float64, or minus infinity for none
    choice: Array  # int64
    drawn: Array  # float32


@device_function
def encode_choice(candidate: int, second_sweep: bool, first_right: int, missing_left: bool) -> int:
    """A split, as a number that is lower for the one that wins a tie: see `scores.beats`."""
    return i64(candidate) << 10 | second_sweep << 9 | (MISSING - first_right) << 1 | missing_left


@device_function
def decode_choice(choice: int) -> tuple[int, int, bool]:
    """The candidate, the first bin on the right, and whether missing values go left."""
    return choice >> 10, MISSING - (choice >> 1 & 255), choice & 1 != 0


@device_function
def add_terms(case: Case, left: int, right: int, total: int, statistic: int) -> tuple[int, int]:
    """Add a class or output to each side's sum, where `statistic` of its `total` goes right.

    For classes, a class that stays left adds nothing: see `_left_terms`. One output is kept as its
    statistic, and several as the bits of their float64 terms.
    """
    if case.criterion == GINI:
        return add_product(statistic, total, left), add_product(statistic, statistic, right)
    if case.criterion == ENTROPY:
        lost = scores.x_log2_x(total) - scores.x_log2_x(total - statistic)
        return left + lost, right + scores.x_log2_x(statistic)
    if not case.several_outputs:
        return statistic, statistic
    return (
        bits_of_float64(float64_of_bits(left) + scores.target_term(total - statistic)),
        bits_of_float64(float64_of_bits(right) + scores.target_term(statistic)),
    )


@device_function
def _left_terms(case: Case, terms: int, left: int, right: int) -> int:
    """The left side's terms. Gini's (total - statistic)^2 is expanded, to save a subtraction."""
    return terms - 2 * left + right if case.criterion == GINI else terms - left


@device_function
def exact_score(case: Case, stats: Array, left: int, right: int, weight: int) -> float:
    rest, l2 = stats[WEIGHT] - weight, float64_of_bits(stats[L2])
    if case.several_outputs:
        return scores.target_score(float64_of_bits(left), rest, float64_of_bits(right), weight, l2)
    if is_regression(case):
        terms = scores.target_term(stats[TERMS] - left), scores.target_term(right)
        return scores.target_score(terms[0], rest, terms[1], weight, l2)
    left = _left_terms(case, stats[TERMS], left, right)
    return scores.class_score(case.criterion, left, rest, right, weight)


@device_function
def score_inputs(case: Case, stats: Array, candidate: int, first_usable: bool) -> ScoreInputs:
    """With `first_usable`, any split of one of 32 candidates beats those of the later ones."""
    l2 = f32(float64_of_bits(stats[L2])) if is_regression(case) else f32(0)
    precedence = f32(u32(32 - (candidate & 31) if first_usable else 0))
    return ScoreInputs(stats[TERMS], stats[WEIGHT], l2, precedence)


@device_function
def estimate(
    case: Case, stats: Array, inputs: ScoreInputs, left: int, right: int, weight: int
) -> float:
    if inputs.precedence:
        return inputs.precedence
    divide = cuda.libdevice.fast_fdividef
    if case.criterion == GINI:
        rest = f32(u32(inputs.weight - weight))
        left = _left_terms(case, inputs.terms, left, right)
        return divide(f32(left), rest) + divide(f32(right), f32(u32(weight)))
    if case.criterion == ENTROPY or case.several_outputs:
        return f32(exact_score(case, stats, left, right, weight) * 2.0**-32)
    staying, moved = f32(inputs.terms - left), f32(right)
    of_left = divide(staying * staying, f32(inputs.weight - weight) + inputs.l2)
    return of_left + divide(moved * moved, f32(weight) + inputs.l2)


@device_function
def floor_under(estimate: float) -> float:
    return f32(estimate - abs(estimate) * _TOLERANCE)


@device_function
def forget_best(best: Array) -> None:
    best[_ESTIMATE, lane_number()] = bits_of_float32(NO_FLOOR)


@device_function
def keep_if_better(case: Case, stats: Array, best: Array, floor: float, split: Split) -> None:
    """Keep a split that is not under the floor, if it beats this lane's best."""
    lane = lane_number()
    if float32_of_bits(best[_ESTIMATE, lane]) >= floor:
        old = best[_LEFT, lane], best[_RIGHT, lane], best[_WEIGHT, lane]
        wins = split.choice < best[_CHOICE, lane]
        if old != (split.left, split.right, split.weight):
            score = exact_score(case, stats, split.left, split.right, split.weight)
            old_score = exact_score(case, stats, old[0], old[1], old[2])
            wins = wins if score == old_score else score > old_score
        if not wins:
            return
    best[_ESTIMATE, lane] = bits_of_float32(split.estimate)
    best[_DRAWN, lane] = bits_of_float32(split.drawn)
    best[_LEFT, lane], best[_RIGHT, lane] = split.left, split.right
    best[_WEIGHT, lane], best[_CHOICE, lane] = split.weight, split.choice


@device_function
def write_best(
    case: Case, stats: Array, best: Array, floor: float, best_splits: BestSplits, part: int
) -> None:
    """Write the best of the lanes' splits. There must be one."""
    lane, key, choice = lane_number(), LOWEST, 0
    if float32_of_bits(best[_ESTIMATE, lane]) >= floor:
        score = exact_score(case, stats, best[_LEFT, lane], best[_RIGHT, lane], best[_WEIGHT, lane])
        key, choice = float64_key(score), best[_CHOICE, lane]
    is_best = key != LOWEST
    if count_bits(ballot(is_best)) > 1:
        is_best = key == warp_max(key)
        is_best = -choice == warp_max(-choice if is_best else LOWEST) and is_best
    if is_best:
        best_splits.score[part], best_splits.choice[part] = float64_of_key(key), choice
        best_splits.drawn[part] = float32_of_bits(best[_DRAWN, lane])
