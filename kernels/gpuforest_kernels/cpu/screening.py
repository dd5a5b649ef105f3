"""Pick the best of a small node's candidates in one sweep over all of them.

There, a candidate has a handful of items, and the processor would guess wrongly where each loop
over them ends. So the items of all candidates are ordered together by code, and each moves to the
right side of its own candidate. The scores are exactly those of `sweeps`.
"""

from typing import NamedTuple

from gpuforest_kernels.cpu.gathering import list_items
from gpuforest_kernels.cpu.jit import inlined, u
from gpuforest_kernels.cpu.sweeps import may_reach
from gpuforest_kernels.cpu.workspace import (
    CELLS,
    DRAWS,
    LOW_HALF,
    SCREENED,
    TARGETS,
    WEIGHT,
    Hits,
    Node,
    Screen,
    Sums,
)
from gpuforest_kernels.rules import scores
from gpuforest_kernels.rules.primitives import as_float64, i64, popcount
from gpuforest_kernels.tables import GINI, MISSING, N_BINS, SQUARED_ERROR, Binned, Task

# The columns of `Screen.sides`. For regression, RIGHT is the sum of targets and LEFT is unused.
RIGHT, LEFT, LAST_CODE = range(TARGETS, TARGETS + 3)
_MOST_ITEMS = 128  # for a candidate, on average. Longer loops are as well run one by one.


class Leader(NamedTuple):
    score: float
    candidate: int  # -1 while none has beaten the score given


@inlined
def shortlist(
    binned: Binned,
    task: Task,
    node: Node,
    sums: Sums,
    hits: Hits,
    n_candidates: int,
    screen: Screen,
    to_beat: float,
) -> tuple[int, int]:
    """The range of candidates to try: the best one, none, or all if they cannot be screened."""
    if not _suitable(binned, task, node, hits, n_candidates):
        return 0, n_candidates
    n_items = list_items(binned.stored, hits, i64(0), n_candidates, i64(1), screen.items)
    if not _order(screen, n_items):
        return 0, n_candidates

    for candidate in range(n_candidates):
        side = screen.sides[u(candidate)]
        side[DRAWS], side[WEIGHT], side[RIGHT], side[LEFT], side[LAST_CODE] = 0, 0, 0, node.terms, 0
    leader = Leader(to_beat, -1)
    if task.criterion == GINI:
        leader = _sweep_classes(node, sums, screen, n_candidates, n_items, leader)
    else:
        leader = _sweep_targets(node, sums, screen, n_items, leader)
    for candidate in range(n_candidates):
        leader = _try_cut(task.criterion, node, sums, screen, candidate, i64(0), leader)
    return max(leader.candidate, 0), leader.candidate + 1


@inlined
def _suitable(binned: Binned, task: Task, node: Node, hits: Hits, n_candidates: int) -> bool:
    """Gini or one target, every threshold, and numeric features whose lowest code is default."""
    usual = task.criterion == GINI or (task.criterion == SQUARED_ERROR and task.n_outputs == 1)
    if (
        not usual
        or task.random_thresholds
        or task.category_words
        or n_candidates * node.n_channels > CELLS
    ):
        return False
    default, n_items = 0, 0
    for candidate in range(n_candidates):
        default |= binned.bins.default[u(hits.feature[u(candidate)])]
    for hit in range(hits.start[n_candidates]):
        n_items += popcount(hits.bits[u(hit)])
    return default == 0 and n_items <= min(_MOST_ITEMS * n_candidates, SCREENED)


@inlined
def _order(screen: Screen, n_items: int) -> bool:
    """Sort by falling code, by counting. False if a value is missing."""
    for code in range(N_BINS):
        screen.tally[code] = 0
    for i in range(n_items):
        screen.tally[u(screen.items[u(i)] >> 32 & 255)] += 1
    if screen.tally[MISSING]:
        return False
    start = 0
    for code in range(MISSING - 1, 0, -1):
        start, screen.tally[u(code)] = start + screen.tally[u(code)], start
    for i in range(n_items):
        item = screen.items[u(i)]
        place = screen.tally[u(item >> 32 & 255)]
        screen.ordered[u(place)], screen.tally[u(item >> 32 & 255)] = item, place + 1
    return True


@inlined
def _try_cut(
    criterion: int,
    node: Node,
    sums: Sums,
    screen: Screen,
    candidate: int,
    code: int,
    leader: Leader,
) -> Leader:
    """The cut above `code`, if that is below the code of the candidate's last item."""
    side, limits = screen.sides[u(candidate)], node.limits
    is_cut, side[LAST_CODE] = code < side[LAST_CODE], code
    if criterion == GINI:
        left, right = as_float64(side[LEFT]), as_float64(side[RIGHT])
        left_weight, right_weight = (
            as_float64(limits.weight - side[WEIGHT]),
            as_float64(side[WEIGHT]),
        )
    else:
        left = scores.target_term(sums.total[TARGETS] - side[RIGHT])
        right = scores.target_term(side[RIGHT])
        left_weight = as_float64(limits.weight - side[WEIGHT]) + limits.l2
        right_weight = as_float64(side[WEIGHT]) + limits.l2
    if may_reach(left, left_weight, right, right_weight, leader.score) and is_cut:
        score = scores.sum_of_ratios(left, left_weight, right, right_weight)
        ahead = score > leader.score or (score == leader.score and candidate < leader.candidate)
        if ahead and scores.allowed(limits, side[DRAWS], side[WEIGHT]):
            return Leader(score, candidate)
    return leader


@inlined
def _sweep_classes(
    node: Node, sums: Sums, screen: Screen, n_candidates: int, n_items: int, leader: Leader
) -> Leader:
    for cell in range(n_candidates * node.n_channels):
        screen.right[u(cell)] = 0
    for i in range(n_items):
        item = screen.ordered[u(i)]
        candidate, row = item >> 40, u(item & LOW_HALF)
        leader = _try_cut(i64(GINI), node, sums, screen, candidate, item >> 32 & 255, leader)
        side, mass, channel = screen.sides[u(candidate)], sums.mass[row], sums.channel[row]
        cell = u(candidate * node.n_channels + channel)
        weight, right = mass & LOW_HALF, screen.right[cell]
        left = (sums.total[channel] & LOW_HALF) - right
        screen.right[cell] = right + weight
        side[DRAWS] += mass >> 32
        side[WEIGHT] += weight
        side[RIGHT] += weight * (2 * right + weight)
        side[LEFT] -= weight * (2 * left - weight)
    return leader


@inlined
def _sweep_targets(node: Node, sums: Sums, screen: Screen, n_items: int, leader: Leader) -> Leader:
    for i in range(n_items):
        item = screen.ordered[u(i)]
        candidate, row = item >> 40, u(item & LOW_HALF)
        leader = _try_cut(
            i64(SQUARED_ERROR), node, sums, screen, candidate, item >> 32 & 255, leader
        )
        side = screen.sides[u(candidate)]
        side[DRAWS] += sums.amounts[row, DRAWS]
        side[WEIGHT] += sums.amounts[row, WEIGHT]
        side[RIGHT] += sums.amounts[row, TARGETS]
    return leader
