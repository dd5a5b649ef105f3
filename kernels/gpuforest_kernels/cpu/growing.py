"""Grow one tree depth first, which keeps a node's rows in cache.

Siblings are taken together, the larger one first. The children of the smaller one are then next,
so each pair that waits has at most half the rows of the pair under it.

A node's rows are consecutive, and a split reorders only those. So a pair of siblings is three
positions in one array:

    rows of the parent    2 3 5 7 8 9       3 and 8 go right
    after the partition   2 5 7 9 | 3 8     first = 0, middle = 4, stop = 6
"""

from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.cpu import gathering
from gpuforest_kernels.cpu.clock import HISTOGRAMS, MEASURE, PARTITION, WAIT, lap
from gpuforest_kernels.cpu.drafts import Draft, draft_of
from gpuforest_kernels.cpu.jit import inlined, kernel, u
from gpuforest_kernels.cpu.layouts import ByRow, Columns
from gpuforest_kernels.cpu.partition import partition
from gpuforest_kernels.cpu.sampling import draw_rows
from gpuforest_kernels.cpu.search import Search, search_candidates
from gpuforest_kernels.cpu.splits import Node, Settings, Split, no_split
from gpuforest_kernels.cpu.subtraction import Slots, search_siblings
from gpuforest_kernels.cpu.team import Team, agree, is_interrupted, take_subtree
from gpuforest_kernels.rules import random, scores
from gpuforest_kernels.rules.primitives import mul
from gpuforest_kernels.tables import LEAF, Array, Sampling

_SUBTREES = 8  # at least, for each member of a team

# Two siblings that wait to be grown. The left one is node `number` of the draft, and has the rows
# first to middle. The root is a left one, whose sibling has no rows.
SIBLINGS = np.dtype(
    [
        *((name, "i8") for name in ("number", "depth", "first", "middle", "stop")),
        ("parent_key", "i8"),  # or the tree's seed
        ("slot", "i8"),  # of their parent's histogram, or -1
        ("n_nodes", "i8"),  # where a subtree that was put aside has room in the draft
        ("n_values", "i8"),
    ]
)


class Stacks(NamedTuple):
    rows: Array  # uint32: each node's are consecutive
    waiting: Array  # SIBLINGS
    aside: Array  # SIBLINGS: the subtrees that one member of a team will grow alone


class Run(NamedTuple):
    """Consecutive trees of a batch that differ only in their seeds and the rows that they draw.

    A tree on a few dozen rows grows in less time than Python takes to call for it.
    """

    sampling: Sampling
    seed: Array  # int64 (trees)
    population: Array  # int64 (trees)


@kernel
def draft_run(
    columns: Columns,
    by_row: ByRow,
    slots: Slots | None,
    statistics: Any,
    of_first: Settings,
    team: Team,
    stacks: Stacks,
    space: Search,
    clock: Array,
    run: Run,
    drafts: Draft,
) -> None:
    """Draw each tree's rows and grow it. It has the settings `of_first`, with its own seed.

    A team's run is one tree, and every member calls this. They search the large nodes together, and
    put small subtrees aside. When no pair waits any more, each takes one of those alone.

    The body of the loop is no step of its own, since that would take longer to compile.
    """
    for tree in range(len(run.seed)):
        settings, draft = Settings(run.seed[tree], *of_first[1:]), draft_of(drafts, tree)
        draw_rows(run.sampling, run.population[tree], settings.seed, statistics.counts)
        for place in range(settings.n_usable):
            space.candidates.known[u(place)] = -1

        lap(clock, MEASURE)
        rows, waiting = stacks.rows[: _list_drawn(statistics, stacks.rows)], stacks.waiting
        tree_weight = statistics.start(rows, settings)
        least = scores.min_leaf_weight(settings.min_weight, settings.min_fraction, tree_weight)
        n_drawn = len(rows)
        _put(waiting[0], 0, 0, 0, n_drawn, n_drawn, settings.seed, _slot_for(slots, 0, n_drawn))
        n_waiting, n_aside, n_nodes, n_values = 1, 0, 1, 0
        searchers = team
        while True:
            if not n_waiting:
                subtree, searchers = take_subtree(team), Team(0, 1, team.board, team.interrupt)
                if subtree >= n_aside:
                    break
                waiting[0], n_waiting = stacks.aside[subtree], 1
                n_nodes, n_values = waiting[0].n_nodes, waiting[0].n_values
            n_waiting -= 1
            pair = waiting[n_waiting]
            depth, slot = pair.depth, pair.slot
            larger = _measured(statistics, settings, least, rows, pair, 0)
            nodes = larger, _measured(statistics, settings, least, rows, pair, 1)
            lap(clock, MEASURE)
            searched, kept, splits = _by_histograms(
                slots, columns, statistics, settings, searchers, space, nodes, depth, slot
            )
            lap(clock, HISTOGRAMS)

            for sibling in range(2 if depth else 1):
                node, split = nodes[sibling], splits[sibling]
                if node.may_split:
                    split = _best_split(
                        columns, by_row, statistics, settings, searchers, node, space, clock,
                        settings.max_features * searched[sibling], split,
                    )  # fmt: skip
                    decrease = statistics.decrease(node, split.score)
                    min_decrease = settings.min_decrease
                    if not scores.worthwhile(decrease, node.weight, tree_weight, min_decrease):
                        split = no_split()
                if is_interrupted(team):
                    return

                record = draft.nodes[u(node.number)]  # the members of a team all write the same
                record.n_samples, record.impurity = node.limits.n_samples, node.impurity
                record.weight = mul(node.weight, settings.weight_unit)
                if split.order < 0:
                    n_values += _make_leaf(statistics, node, searchers, draft, n_values)
                else:
                    left_categories = draft.left_categories[node.number]
                    record.feature, record.threshold, record.missing_left, n_left = partition(
                        columns, by_row, statistics, settings, node, split,
                        space.candidates.items, space.categories, left_categories,
                    )  # fmt: skip
                    n_rows, record.child = len(node.rows), n_nodes
                    own_slot = slot + sibling if kept and searched[sibling] else -1
                    own_slot = _slot_for(slots, own_slot, max(n_left, n_rows - n_left))
                    is_small = searchers.size > 1 and n_rows * searchers.size * _SUBTREES <= n_drawn
                    is_aside = is_small and own_slot < 0
                    entry = stacks.aside[n_aside] if is_aside else waiting[n_waiting]
                    edges = node.first, node.first + n_left, node.first + n_rows
                    _put(entry, n_nodes, depth + 1, *edges, node.key, own_slot)
                    # Whoever takes a subtree must not write where another does. So it gets room for
                    # the most that it could need, which is a leaf for every row.
                    entry.n_nodes, entry.n_values = n_nodes + 2, n_values
                    n_nodes += 2 * (n_rows - 1) if is_aside else 2
                    n_values += n_rows * statistics.values_per_row() * is_aside
                    n_aside, n_waiting = n_aside + is_aside, n_waiting + (not is_aside)
                statistics.forget(node)
                lap(clock, PARTITION)


@inlined
def _list_drawn(statistics: Any, rows: Array) -> int:
    """A row of weight 0 counts as not drawn."""
    counts, weights, n_rows = statistics.counts, statistics.weights, 0
    for row in range(len(counts)):
        rows[u(n_rows)] = row
        n_rows += (counts[u(row)] > 0) & (weights[u(row)] > 0 if len(weights) else True)
    return n_rows


@inlined
def _make_leaf(statistics: Any, node: Node, team: Team, draft: Draft, first_value: int) -> int:
    """Write a leaf's values and, if that is wanted, that its rows end here. Returns how many."""
    record = draft.nodes[u(node.number)]
    values = draft.value_column[first_value:], draft.value[first_value:]
    n_values = statistics.leaf_values(node, *values)
    record.feature, record.child, record.n_values = LEAF, first_value, n_values
    if len(draft.leaves) and team.member == 0:
        for row in node.rows:
            draft.leaves[row] = node.number
    return n_values


@inlined
def _put(
    pair: Any, number: int, depth: int, first: int, middle: int, stop: int, key: int, slot: int
) -> None:
    pair.number, pair.depth, pair.parent_key, pair.slot = number, depth, key, slot
    pair.first, pair.middle, pair.stop = first, middle, stop


@inlined
def _measured(
    statistics: Any, settings: Settings, least: float, rows: Array, pair: Any, sibling: int
) -> Node:
    """Sibling 0 is the one with more rows, and 1 the other. `least` is the weight of a leaf."""
    side = sibling ^ (pair.stop - pair.middle > pair.middle - pair.first)
    first, stop = (pair.middle, pair.stop) if side else (pair.first, pair.middle)
    key = random.random_bits(pair.parent_key, random.LEFT + side if pair.depth else random.ROOT)
    own = rows[first:stop]
    weight, limits, mixed, impurity, summary = statistics.measure(own, sibling, settings, least)
    may_split = mixed and pair.depth < settings.max_depth
    may_split = may_split and scores.has_room(limits, settings.min_split)
    return Node(pair.number + side, key, first, own, weight, limits, impurity, may_split, summary)


@inlined
def _slot_for(slots: Slots | None, slot: int, n_rows: int) -> int:
    """The slot, if the larger of two siblings has enough rows to use it."""
    if slots is None:
        return -1
    return slot if n_rows >= slots.fewest_rows else -1


@inlined
def _by_histograms(
    slots: Slots | None,
    columns: Columns,
    statistics: Any,
    settings: Settings,
    team: Team,
    space: Search,
    nodes: tuple[Node, Node],
    depth: int,
    slot: int,
) -> tuple[tuple[bool, bool], bool, tuple[Split, Split]]:
    """Which siblings were searched so, whether their histograms are kept, and their splits."""
    if slots is None:
        return (False, False), False, (no_split(), no_split())
    wanted = (
        slot >= 0 and nodes[0].may_split and nodes[0].summary.has_root_scale,
        slot >= 0 and nodes[1].may_split and nodes[1].summary.has_root_scale,
    )
    keep = depth + 1 < settings.max_depth and slot + 1 < len(slots.kept)
    splits = no_split(), no_split()
    if wanted[0] or wanted[1]:
        splits = search_siblings(
            statistics, columns, slots, settings, team, space.candidates, space.column_wise,
            nodes, wanted, slot, keep,
        )  # fmt: skip
        if team.size > 1:
            splits = agree(team, splits[0]), agree(team, splits[1])
    return wanted, keep, splits


@inlined
def _best_split(
    columns: Columns,
    by_row: ByRow,
    statistics: Any,
    settings: Settings,
    team: Team,
    node: Node,
    space: Search,
    clock: Array,
    n_tried: int,
    best: Split,
) -> Split:
    """`best` is that of the first `n_tried` candidates. Past `max_features`, any split will do."""
    max_features = settings.max_features
    while n_tried < (max_features if best.order >= 0 else settings.n_usable):
        compete = n_tried < max_features
        stop = max_features if compete else min(2 * n_tried, settings.n_usable)
        stop = min(stop, n_tried + gathering.MOST_CANDIDATES)
        first, step = (n_tried + team.member, team.size) if compete else (n_tried, 1)
        n_listed = gathering.list_candidates(
            settings, node.key, first, stop, step, space.candidates
        )
        best = search_candidates(
            columns, by_row, statistics, settings, team, node, n_listed, space, clock, best
        )
        n_tried = stop
        if n_tried == max_features and team.size > 1:
            best = agree(team, best)
            lap(clock, WAIT)
    return best
