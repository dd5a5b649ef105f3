"""The memory that one thread needs to grow trees, allocated once."""

from typing import NamedTuple

import numpy as np

from gpuforest_kernels.rules.random import FeatureOrder
from gpuforest_kernels.rules.scores import Limits
from gpuforest_kernels.tables import N_BINS, SQUARED_ERROR, Array, Task, n_rows_of

HITS = 2048  # gathered before any is used, so that their cache misses overlap
CANDIDATES = 128  # the most that those hits come from
CELLS = 1 << 15  # of a table by code and class, or by candidate and class
SCREENED = 1 << 13  # the most items that are screened at once

LOW_HALF = 2**32 - 1
DRAWS, WEIGHT, TARGETS = range(3)  # the columns of `Sums.amounts`


class Node(NamedTuple):
    """The node that is being split. Its rows are the (word, mask) pairs first..stop of `Rows`."""

    tree: int
    key: int
    first: int
    stop: int
    n_rows: int
    n_channels: int  # the classes that it holds, or the outputs
    terms: int  # classes only
    limits: Limits


class Walk(NamedTuple):
    """A node's way through its tree's features: see `rules.random.feature_walk`."""

    order: FeatureOrder
    known: Array  # int32: the features at the places that the tree has met, and else -1
    n_usable: int
    stride: int


class Split(NamedTuple):
    score: float
    feature: int
    last_left: int  # the highest code on the left
    threshold: float
    missing_left: bool


class Rows(NamedTuple):
    """A stack of row sets. A pair stands for the rows word * 64 + each set bit of mask."""

    word: Array  # uint32
    mask: Array  # uint64
    left: Array  # uint64: each mask's left child, while a node is partitioned
    listed: Array  # uint32: the current node's rows, one by one
    draws: Array  # int32 (rows)


class Sums(NamedTuple):
    """What each row adds to a side, scaled by the current node.

    Past the real rows come *pooled* ones, each of which stands for several that share a code.
    """

    first_pooled: int
    mass: Array  # classes, int64: draws * 2^32 + weight
    channel: Array  # classes, uint16: the row's class, counted among those of the node
    amounts: Array  # regression, int64 (rows, TARGETS + outputs)
    total: Array  # int64: the node's mass by channel, or its row of amounts
    right: Array  # int64: the same, of the right side
    origin: Array  # regression, float64 (2, outputs): the root's, and the node's own
    by_label: Array  # classes, int64: scratch space, zero between uses


class Hits(NamedTuple):
    """For some candidates, each pair's rows that have a stored code, if there are any."""

    feature: Array  # int64 (CANDIDATES)
    start: Array  # int64 (CANDIDATES + 1): each candidate's first hit
    source: Array  # int64: candidate * 2^32 + word
    bits: Array  # uint64: the rows
    stored: Array  # uint64: the feature's word of the bitmap
    codes: Array  # int64: where that word's codes start


class Screen(NamedTuple):
    """Scratch space for comparing many candidates at once."""

    items: Array  # int64 (SCREENED), tagged with their candidate
    ordered: Array  # int64 (SCREENED)
    tally: Array  # int32 (N_BINS)
    sides: Array  # int64 (CANDIDATES, 5): the sums of each candidate's current cut
    right: Array  # int32 (CELLS): weight by candidate and class


class Candidate(NamedTuple):
    """Scratch space for trying one candidate. An *item* is code * 2^32 + row."""

    items: Array  # int64
    ordered: Array  # int64: the items by ascending code
    cells: Array  # int64 (CELLS), zero between uses
    tally: Array  # int64 (N_BINS), zero between uses
    occupied: Array  # uint64 (4): a bit for each code, zero between uses
    category_sums: Array  # int64 (2, N_BINS)
    category_key: Array  # float64 (N_BINS)
    category_place: Array  # int64 (N_BINS)
    left_categories: Array  # uint64 (1, level words), of the best split so far


class Draft(NamedTuple):
    """One tree, with its nodes in the order in which they were made. Fields are as in `Nodes`."""

    feature: Array
    threshold: Array
    missing_left: Array
    left_categories: Array
    child: Array  # at a leaf, its first value
    n_samples: Array
    weight: Array
    impurity: Array
    n_values: Array
    value_column: Array
    value: Array


class Workspace(NamedTuple):
    rows: Rows
    sums: Sums
    hits: Hits
    screen: Screen
    candidate: Candidate
    draft: Draft
    features: Array  # int32: `Walk.known`
    waiting: Array  # int64 (nodes, 4): number, depth, key and first pair


def allocate(task: Task, n_features: int) -> Workspace:
    """Sized for the worst case. Pages that are never touched cost nothing."""
    n_rows, n_channels = n_rows_of(task), len(task.columns)
    n_words = -(-n_rows // 64)
    n_drawn = min(n_rows, int(task.sampling.draw_start[-1]))
    n_pairs, n_nodes, n_values = n_drawn + 2 * n_words, 2 * n_drawn, n_drawn * task.n_outputs
    n_hits, n_items = HITS + n_words, n_drawn + n_channels + 2
    regression = task.criterion == SQUARED_ERROR
    n_classified = 0 if regression else n_rows + CELLS + n_channels

    def empty(dtype: str, *shape: int) -> Array:
        return np.empty(shape, dtype)

    return Workspace(
        Rows(
            word=empty("u4", n_pairs),
            mask=empty("u8", n_pairs),
            left=empty("u8", n_words),
            listed=empty("u4", n_drawn),
            draws=empty("i4", n_rows),
        ),
        Sums(
            first_pooled=n_rows,
            mass=empty("i8", n_classified),
            channel=empty("u2", n_classified),
            amounts=np.zeros((regression * (n_rows + N_BINS), TARGETS + task.n_outputs), "i8"),
            total=empty("i8", TARGETS + n_channels),
            right=empty("i8", TARGETS + n_channels),
            origin=empty("f8", 2, task.n_outputs),
            by_label=np.zeros(n_channels, "i8"),
        ),
        Hits(
            feature=empty("i8", CANDIDATES),
            start=np.zeros(CANDIDATES + 1, "i8"),
            source=empty("i8", n_hits),
            bits=empty("u8", n_hits),
            stored=empty("u8", n_hits),
            codes=empty("i8", n_hits),
        ),
        Screen(
            items=empty("i8", SCREENED),
            ordered=empty("i8", SCREENED),
            tally=empty("i4", N_BINS),
            sides=empty("i8", CANDIDATES, 5),
            right=empty("i4", CELLS),
        ),
        Candidate(
            items=empty("i8", n_items),
            ordered=empty("i8", n_items),
            cells=np.zeros(CELLS, "i8"),
            tally=np.zeros(N_BINS, "i8"),
            occupied=np.zeros(N_BINS // 64, "u8"),
            category_sums=empty("i8", 2, N_BINS),
            category_key=empty("f8", N_BINS),
            category_place=empty("i8", N_BINS),
            left_categories=empty("u8", 1, task.category_words),
        ),
        Draft(
            feature=empty("i4", n_nodes),
            threshold=empty("f4", n_nodes),
            missing_left=empty("?", n_nodes),
            left_categories=empty("u8", n_nodes, task.category_words),
            child=empty("i8", n_nodes),
            n_samples=empty("i4", n_nodes),
            weight=empty("f8", n_nodes),
            impurity=empty("f8", n_nodes),
            n_values=empty("i4", n_nodes),
            value_column=empty("i4", n_values),
            value=empty("f8", n_values),
        ),
        features=empty("i4", n_features),
        waiting=empty("i8", 64, 4),  # the smaller child goes first, so each halves the rows
    )
