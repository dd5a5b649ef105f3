"""Draw each tree's rows, and gather them into the pairs of its root."""

from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.cuda.device import Device
from gpuforest_kernels.cuda.frontier import Frontier, Samples, row_of, word_and_mask
from gpuforest_kernels.cuda.integers import bits_below, top_bit, u32, u64
from gpuforest_kernels.cuda.jit import cuda, kernel
from gpuforest_kernels.cuda.warps import thread_number
from gpuforest_kernels.host import starts
from gpuforest_kernels.rules import random
from gpuforest_kernels.rules.bins import first_at_least
from gpuforest_kernels.rules.primitives import quotient
from gpuforest_kernels.tables import Array, Batch, Sampling, Task, n_rows_of


class RootPairs(NamedTuple):
    """The pairs of all rows, for each column of labels. Spare pairs have an empty mask."""

    pairs: Array  # uint64 (label columns, or 1 for regression; pairs)
    label: Array  # int32, of the same shape


def max_draws(sampling: Sampling) -> int:
    """The most rows that any one tree draws. `sampling` is on the host."""
    return int(np.diff(sampling.draw_start[sampling.stratum_start]).max())


def root_pairs(xp: Any, task: Task) -> RootPairs:
    """Make the pairs on the host for classes. Regression has no labels, so the device can."""
    if not len(task.labels):
        n_words = -(-n_rows_of(task) // 32)
        pairs = xp.arange(n_words, dtype=np.uint64)[None] << 32 | (2**32 - 1)
        pairs[0, -1:] ^= 2**32 - 2 ** (n_rows_of(task) - 32 * (n_words - 1))
        return RootPairs(pairs, xp.zeros(pairs.shape, np.int32))
    by_column = [_pairs_by_class(labels) for labels in task.labels]
    shape = len(by_column), max(len(pairs) for pairs, _ in by_column)
    rows = RootPairs(np.zeros(shape, np.uint64), np.zeros(shape, np.int32))
    for column, (pairs, label) in enumerate(by_column):
        rows.pairs[column, : len(pairs)], rows.label[column, : len(pairs)] = pairs, label
    return rows


def _pairs_by_class(labels: Array) -> tuple[Array, Array]:
    row = np.argsort(labels, kind="stable")
    label, word = labels[row], row >> 5
    first = np.flatnonzero(np.r_[True, (label[1:] != label[:-1]) | (word[1:] != word[:-1])])
    return word[first] << 32 | np.add.reduceat(1 << (row & 31), first), label[first]


def make_roots(
    device: Device, task: Task, batch: Batch, rows: RootPairs, samples: Samples, n_draws: int
) -> Frontier:
    """Fill in `samples.bootstrap_counts`, and return the roots. `n_draws` is `max_draws`."""
    xp, n_trees = device.xp, len(batch.seed)
    draws = task.sampling, batch.seed, batch.population, n_draws, samples.bootstrap_counts
    device.for_each(draw_rows, n_trees * n_draws, *draws)
    shape = n_trees, rows.pairs.shape[1]
    pairs, is_kept = xp.empty(shape, xp.uint64), xp.empty(shape[0] * shape[1], xp.int64)
    device.for_each(keep_drawn_rows, pairs.size, rows, batch, samples, pairs, is_kept)
    kept_before = starts(xp, is_kept)
    roots = empty_frontier(device, n_trees, int(device.download(kept_before[-1:])[0]))
    device.for_each(gather_roots, pairs.size, rows, batch, pairs, kept_before, roots)
    return roots


def empty_frontier(device: Device, n_nodes: int, n_pairs: int) -> Frontier:
    sizes = n_nodes, n_nodes, n_nodes + 1, n_pairs, n_pairs, n_pairs
    return Frontier(*map(device.xp.empty, sizes, ("i4", "i8", "i4", "u8", "i4", "i4")))


@kernel
def draw_rows(
    sampling: Sampling, seeds: Array, populations: Array, n_draws: int, counts: Array
) -> None:
    """A thread owns one draw of one tree, and adds it to counts[tree, row]."""
    tree = quotient(thread_number(), n_draws)
    if tree >= len(seeds):
        return
    population = populations[tree]
    first, stop = sampling.stratum_start[population], sampling.stratum_start[population + 1]
    draw = sampling.draw_start[first] + thread_number() - tree * n_draws
    if draw >= sampling.draw_start[stop]:
        return
    stratum = first_at_least(sampling.draw_start, first + 1, stop, draw + 1) - 1
    n_runs = len(sampling.row_start) - 1
    first_run = first - n_runs * quotient(first, n_runs)
    run = first_run + stratum - first
    index, start = draw - sampling.draw_start[stratum], sampling.row_start[run]
    size = sampling.row_start[run + 1] - start
    takes_all = sampling.draw_start[stratum + 1] - sampling.draw_start[stratum] == size
    if sampling.replace or not takes_all:
        offset = start - sampling.row_start[first_run]
        index = random.drawn_index(seeds[tree], offset, size, index, sampling.replace)
    cuda.atomic.add(counts, (tree, sampling.rows[start + index]), 1)


@kernel
def keep_drawn_rows(
    rows: RootPairs, batch: Batch, samples: Samples, pairs: Array, is_kept: Array
) -> None:
    """A thread owns one pair of one tree, and drops the rows that are not drawn or weigh 0."""
    tree = quotient(thread_number(), pairs.shape[1])
    if tree >= len(pairs):
        return
    pair = thread_number() - tree * pairs.shape[1]
    column = batch.target[tree] if len(rows.pairs) > 1 else 0
    word, untested = word_and_mask(rows.pairs[column], pair)
    counts, weighting, mask = samples.bootstrap_counts[tree], u32(samples.weighting[tree]), u32(0)
    while untested:
        bit = top_bit(untested)
        untested, row = u32(untested & bits_below(bit)), row_of(word, bit)
        if counts[row] and (len(samples.weights) == 0 or samples.weights[weighting, row]):
            mask = u32(mask | 1 << bit)
    pairs[tree, pair] = u64(word) << u64(32) | mask
    is_kept[thread_number()] = mask != 0


@kernel
def gather_roots(
    rows: RootPairs, batch: Batch, pairs: Array, kept_before: Array, roots: Frontier
) -> None:
    """A thread owns one pair of one tree."""
    tree = quotient(thread_number(), pairs.shape[1])
    if tree >= len(pairs):
        return
    pair, at = thread_number() - tree * pairs.shape[1], kept_before[thread_number()]
    if kept_before[thread_number() + 1] > at:
        roots.pairs[at], roots.node[at] = pairs[tree, pair], tree
        roots.label[at] = rows.label[batch.target[tree] if len(rows.pairs) > 1 else 0, pair]
    if pair == 0:
        roots.tree[tree], roots.start[tree] = tree, at
        roots.key[tree] = random.random_bits(batch.seed[tree], random.ROOT)
    if thread_number() == 0:
        roots.start[len(pairs)] = len(roots.pairs)
