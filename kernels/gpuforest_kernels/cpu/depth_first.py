"""Grow one tree depth first, which keeps a node's rows in cache.

Siblings are taken together, the larger one first. The children of the smaller one are then next,
so each pair on the stack has at most half the rows of the pair under it.

A node's rows are consecutive, and a split reorders only those. So a pair of siblings is three
positions in one array:

    rows of the parent    2 3 5 7 8 9       3 and 8 go right
    after the partition   2 5 7 9 | 3 8     first = 0, middle = 4, stop = 6

Positions also say where a pair is written, so threads can grow subtrees side by side. No two pairs
have the same `middle`, and those of a subtree all lie within its rows.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.cpu import gathering
from gpuforest_kernels.cpu.clock import HISTOGRAMS, MEASURE, PARTITION, lap
from gpuforest_kernels.cpu.jit import inlined, kernel, u
from gpuforest_kernels.cpu.layouts import ByRow, Columns
from gpuforest_kernels.cpu.packing import Unpacked, tree_of
from gpuforest_kernels.cpu.partition import partition
from gpuforest_kernels.cpu.sampling import draw_rows
from gpuforest_kernels.cpu.search import Search, search_candidates
from gpuforest_kernels.cpu.splits import Node, Parameters, Part, Split, no_split
from gpuforest_kernels.cpu.subtraction import Slots, search_siblings
from gpuforest_kernels.rules import random, scores
from gpuforest_kernels.rules.primitives import mul
from gpuforest_kernels.tables import LEAF, Array, Sampling

# Two siblings that wait to be grown. The left one has the rows first to middle. The root is a right
# one, whose sibling has no rows.
PAIR = np.dtype(
    [
        *((name, "i8") for name in ("parent", "depth", "first", "middle", "stop", "tree_weight")),
        ("parent_key", "i8"),  # or the tree's seed
        ("slot", "i8"),  # of their parent's histogram, or -1
    ]
)
SPLIT = np.dtype([("score", "f8"), ("order", "i8")])


class Stack(NamedTuple):
    pairs: Array  # PAIR
    splits: Array  # SPLIT (2): the best of the larger and of the smaller sibling, between calls


class Chunk(NamedTuple):
    """Consecutive trees of a batch that differ only in their seeds and the rows that they draw.

    A tree on a few dozen rows grows in less time than Python takes to call for it.
    """

    sampling: Sampling
    seed: Array  # int64 (trees)
    population: Array  # int64 (trees)
    rows: Array  # uint32: of the tree that is being grown. Each node's are consecutive
    trees: Unpacked


@kernel
def grow(
    columns: Columns,
    by_row: ByRow,
    slots: Slots | None,
    statistics: Any,
    of_first: Parameters,
    chunk: Chunk,
    part: Part,
    stack: Stack,
    space: Search,
    clock: Array,
) -> int:
    """Grow a `part` of each tree of a chunk. Returns the number of pairs left on the stack.

    Each tree has the parameters `of_first`, with its own seed. The body of the loop is no step of
    its own, since that would take longer to compile.
    """
    rows, pairs, n_pairs = chunk.rows, stack.pairs, 0
    for index in range(len(chunk.seed)):
        params, tree = Parameters(chunk.seed[index], *of_first[1:]), tree_of(chunk.trees, index)
        lap(clock, MEASURE)
        if part.from_root:
            draw_rows(chunk.sampling, chunk.population[index], params.seed, statistics.counts)
            for place in range(params.n_usable):
                params.features[u(place)] = -1
            n_drawn = _list_drawn(statistics, rows)
            weight, slot = statistics.start(rows[:n_drawn], params), _slot_for(slots, 0, n_drawn)
            _put(pairs[0], 0, 0, (0, 0, n_drawn), weight, params.seed, slot)

        tree_weight, n_pairs, n_done = pairs[0].tree_weight, 1, 0
        least = scores.min_leaf_weight(params.min_weight, params.min_fraction, tree_weight)
        # A subtree's nodes are numbered from its first row on, and a lone pair's by its middle.
        middle, after_first = pairs[0].middle, pairs[0].first + 1
        number = 2 * (middle if part.max_pairs == 1 else min(middle, after_first)) - 1
        while n_pairs and n_done < part.max_pairs:
            n_pairs, n_done = n_pairs - 1, n_done + 1
            pair = pairs[n_pairs]
            depth, slot, tree.nodes[u(pair.parent)].child = pair.depth, pair.slot, number
            larger = _measured(statistics, params, least, rows, pair, number, 0)
            nodes = larger, _measured(statistics, params, least, rows, pair, number, 1)
            number += 2
            lap(clock, MEASURE)
            searched, kept, splits = _by_histograms(
                slots, columns, statistics, params, part, space, nodes, depth, slot
            )
            lap(clock, HISTOGRAMS)

            for sibling in range(2 if depth else 1):
                node, split, saved = nodes[sibling], splits[sibling], stack.splits[sibling]
                n_tried = params.max_features * searched[sibling]
                if part.share == part.n_shares:  # earlier calls have searched all shares
                    split, n_tried = Split(saved.score, saved.order), params.max_features
                if node.may_split:
                    split = _best_split(
                        columns, by_row, statistics, params, part, node, space, clock,
                        n_tried, split,
                    )  # fmt: skip
                if params.interrupt[0]:
                    return 0
                if _only_searches(part):
                    saved.score, saved.order = split
                    statistics.forget(node)
                    continue

                record = tree.nodes[u(node.number)]
                record.n_samples, record.impurity = node.limits.n_samples, node.impurity
                record.weight = mul(node.weight, params.weight_unit)
                if split.order < 0 or not scores.worthwhile(
                    statistics.decrease(node, split.score),
                    node.weight,
                    tree_weight,
                    params.min_decrease,
                ):
                    _make_leaf(statistics, node, tree)
                else:
                    record.feature, record.threshold, record.missing_left, n_left = partition(
                        columns, by_row, statistics, params, node, split,
                        space.candidates.items, space.categories, tree.left_categories[node.number],
                    )  # fmt: skip
                    statistics.divide(node, n_left)
                    n_rows = len(node.rows)
                    own_slot = slot + sibling if kept and searched[sibling] else -1
                    own_slot = _slot_for(slots, own_slot, max(n_left, n_rows - n_left))
                    edges = node.first, node.first + n_left, node.first + n_rows
                    children, n_pairs = pairs[n_pairs], n_pairs + 1
                    _put(children, node.number, depth + 1, edges, tree_weight, node.key, own_slot)
                statistics.forget(node)
                lap(clock, PARTITION)
    return n_pairs


@inlined
def _only_searches(part: Part) -> bool:
    return part.n_shares > 1 and part.share < part.n_shares


@inlined
def _list_drawn(statistics: Any, rows: Array) -> int:
    """List the drawn rows, and return their number. One of weight 0 counts as not drawn."""
    counts, weights, n_rows = statistics.counts, statistics.weights, 0
    for row in range(len(counts)):
        rows[u(n_rows)] = row
        n_rows += (counts[u(row)] > 0) & (weights[u(row)] > 0 if len(weights) else True)
    return n_rows


@inlined
def _make_leaf(statistics: Any, node: Node, tree: Unpacked) -> None:
    """Write a leaf's values and, if that is wanted, that its rows end here."""
    record, first = tree.nodes[u(node.number)], node.first * statistics.values_per_row()
    n_values = statistics.leaf_values(node, tree.value_column[first:], tree.value[first:])
    record.feature, record.child, record.n_values = LEAF, first, n_values
    if len(tree.leaves):
        for row in node.rows:
            tree.leaves[row] = node.number


@inlined
def _put(
    pair: Any,
    parent: int,
    depth: int,
    edges: tuple[int, int, int],
    tree_weight: int,
    parent_key: int,
    slot: int,
) -> None:
    pair.parent, pair.depth, pair.parent_key, pair.slot = parent, depth, parent_key, slot
    (pair.first, pair.middle, pair.stop), pair.tree_weight = edges, tree_weight


@inlined
def _measured(
    statistics: Any,
    params: Parameters,
    least: float,
    rows: Array,
    pair: Any,
    number: int,
    sibling: int,
) -> Node:
    """Measure one node of a pair. Sibling 0 is the one with more rows, and 1 the other.

    `least` is the smallest weight of a leaf, and `number` is the left sibling's.
    """
    side = sibling ^ (pair.stop - pair.middle > pair.middle - pair.first)
    first, stop = (pair.middle, pair.stop) if side else (pair.first, pair.middle)
    key = random.random_bits(pair.parent_key, random.LEFT + side if pair.depth else random.ROOT)
    own = rows[first:stop]
    weight, limits, mixed, impurity, summary = statistics.measure(
        own, first, sibling, params, least
    )
    may_split = mixed and pair.depth < params.max_depth
    may_split = may_split and scores.has_room(limits, params.min_split)
    return Node(number + side, key, first, own, weight, limits, impurity, may_split, summary)


@inlined
def _slot_for(slots: Slots | None, slot: int, n_rows: int) -> int:
    """The slot, if the larger of two siblings has enough rows to use it."""
    if slots is None:
        return -1
    return slot if n_rows >= slots.min_rows else -1


@inlined
def _by_histograms(
    slots: Slots | None,
    columns: Columns,
    statistics: Any,
    params: Parameters,
    part: Part,
    space: Search,
    nodes: tuple[Node, Node],
    depth: int,
    slot: int,
) -> tuple[tuple[bool, bool], bool, tuple[Split, Split]]:
    """Which siblings `subtraction` searches, whether it keeps their histograms, and the splits."""
    if slots is None:
        return (False, False), False, (no_split(), no_split())
    wanted = (
        slot >= 0 and nodes[0].may_split and nodes[0].summary.has_root_scale,
        slot >= 0 and nodes[1].may_split and nodes[1].summary.has_root_scale,
    )
    keep = depth + 1 < params.max_depth and slot < len(slots.later)
    splits = no_split(), no_split()
    if (wanted[0] or wanted[1]) and part.share < part.n_shares:
        splits = search_siblings(
            statistics, columns, slots, params, part, space.candidates, space.column_wise,
            nodes, wanted, slot, keep,
        )  # fmt: skip
    return wanted, keep, splits


@inlined
def _best_split(
    columns: Columns,
    by_row: ByRow,
    statistics: Any,
    params: Parameters,
    part: Part,
    node: Node,
    space: Search,
    clock: Array,
    n_tried: int,
    best: Split,
) -> Split:
    """Search a node's candidates from `n_tried` on, given the `best` split of those before.

    Past `max_features`, the search ends as soon as any split is found.
    """
    max_features = params.max_features
    n_usable = max_features if _only_searches(part) else params.n_usable
    while n_tried < (max_features if best.order >= 0 else n_usable):
        compete = n_tried < max_features
        stop = max_features if compete else min(2 * n_tried, n_usable)
        stop = min(stop, n_tried + gathering.MAX_CANDIDATES)
        first, step = (n_tried + part.share, part.n_shares) if compete else (n_tried, 1)
        n_listed = gathering.list_candidates(params, node.key, first, stop, step, space.candidates)
        best = search_candidates(
            columns, by_row, statistics, params, node, n_listed, space, clock, best
        )
        n_tried = stop
    return best
