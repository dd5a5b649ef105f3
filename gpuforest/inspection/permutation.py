"""The sums behind permutation importance, on the CPU or the GPU: see `rules.permutation`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gpuforest.budget import lines_within
from gpuforest.engine.backends import ON_GPU
from gpuforest.inspection.labelled import LabelledRows
from gpuforest.model.forest import Forest
from gpuforest_kernels.host import starts
from gpuforest_kernels.rules.permutation import (
    IncreaseSums,
    LossTables,
    Shuffles,
    add_loss_increases,
    add_moments,
)
from gpuforest_kernels.tables import Matrix, Processor, Trees

_WALK_COST = 1_000  # nanoseconds for a row in a tree
_MAX_UNITS_PER_BLOCK = 1 << 16  # which one GPU thread goes through in turn
_IS_TESTED = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1, bitorder="little") == 0


class LossIncreases(NamedTuple):
    """How much the trees' loss rises with each feature shuffled."""

    mean: np.ndarray  # over the trees, of each one's mean over the rows that it is tested on
    std: np.ndarray  # between the trees
    standard_error: np.ndarray  # of `mean`, if the units are independent
    n_units: int  # that any tree was tested on


def loss_increases(
    processor: Processor,
    forest: Forest,
    sample: LabelledRows,
    seeds: np.ndarray,
    units: np.ndarray,
    advance: Callable[[int], object],
) -> LossIncreases:
    """Shuffle each feature among the rows that each tree is tested on.

    `seeds` has one for each tree, and `units` numbers each row's independent unit from 0: the row
    itself, or its group. `advance` is told of the rows that are done.

    Unit u has the share w[u] of all tests, and adds c[u] to the mean. So the mean is a ratio
    estimate, and its variance is n / (n - 1) times the sum of (c[u] - w[u] * mean)².
    """
    tree_share, row_share = _shares(sample.skip, forest.n_trees)
    shares = np.bincount(units, row_share)
    loss, step = _loss(forest, sample.truth, tree_share)
    is_split = ~forest.is_leaf
    features, column = np.unique(forest.feature[is_split], return_inverse=True)
    inputs = sample.matrix, forest.trees, Shuffles(seeds, sample.skip), loss
    by_split, moments = _add_up(processor, inputs, features, units, shares, advance)

    # A tree that has no split on a feature, or no row to be tested on, has no entry for it.
    tree, n_trees = forest.tree_of_node[is_split], np.count_nonzero(tree_share)
    by_tree = sp.csc_array((by_split, (tree, column)), (forest.n_trees, len(features)))
    by_tree.eliminate_zeros()
    mean, n_entries = by_tree.sum(axis=0).astype(float), np.diff(by_tree.indptr)
    deviations = n_trees * by_tree.data.astype(float) - mean.repeat(n_entries)
    of_trees = np.bincount(np.arange(len(mean)).repeat(n_entries), deviations**2, len(mean))
    of_trees = of_trees + (n_trees - n_entries) * mean**2
    of_units = np.maximum(moments[0] - 2 * mean * moments[1] + mean**2 * np.square(shares).sum(), 0)

    n_units, table = int(np.count_nonzero(shares)), np.zeros((3, forest.n_features))
    table[:, features] = mean, of_trees, of_units
    std = np.sqrt(table[1] / (n_trees - 1 or np.nan))
    standard_error = np.sqrt(table[2] * n_units / (n_units - 1 or np.nan))
    return LossIncreases(table[0] * step, std * step, standard_error * step, n_units)


def _shares(skip: np.ndarray, n_trees: int) -> tuple[np.ndarray, np.ndarray]:
    """What one test in each tree counts for in the mean, and what all tests of each row do."""
    n_tests = np.concatenate([np.bincount(bits, minlength=256) @ _IS_TESTED for bits in skip.T])
    n_tests[n_trees:] = 0
    tree_share = (n_tests > 0) / (np.maximum(n_tests, 1) * np.count_nonzero(n_tests))
    row_share = np.zeros(len(skip))
    for bits, eight in zip(skip.T, tree_share.reshape(-1, 8), strict=True):
        row_share += (_IS_TESTED * eight).sum(axis=1)[bits]
    return tree_share[:n_trees], row_share


def _loss(forest: Forest, truth: np.ndarray, tree_share: np.ndarray) -> tuple[LossTables, float]:
    """The tables, on a scale at which no sum can overflow, and the mean loss that 1 stands for."""
    classifies, truth = truth.ndim == 1, truth.reshape(len(truth), -1).astype(np.float64)
    predicted = forest.majority() * 1.0 if classifies else forest.trees.value
    predicted, largest = predicted.reshape(-1, truth.shape[1]), 1.0
    if not classifies:
        errors = np.maximum(predicted.max(0) - truth.min(0), truth.max(0) - predicted.min(0))
        largest = max(np.square(errors).sum(), 1e-280)
    step = float(np.ldexp(1.0, np.frexp(largest)[1] - 62))
    return LossTables(predicted, truth, int(classifies), tree_share / step), step / truth.shape[1]


def _add_up(
    processor: Processor,
    inputs: tuple[Matrix, Trees, Shuffles, LossTables],
    features: np.ndarray,
    units: np.ndarray,
    shares: np.ndarray,
    advance: Callable[[int], object],
) -> tuple[np.ndarray, np.ndarray]:
    """`IncreaseSums.by_split` and the moments of `add_moments`, from a block of units at a time."""
    xp, (matrix, trees, shuffles, _) = processor.xp, inputs
    column = np.zeros(matrix.n_features, np.int64)
    column[features] = np.arange(len(features))
    step = lines_within(len(features), 1 / 4)
    if processor.name in ON_GPU:
        step = max(processor.free_bytes() // (32 * len(features) + 1), 1)
    step = min(step, _MAX_UNITS_PER_BLOCK, len(shares))
    by_unit, moments = xp.zeros((step, len(features)), np.int64), xp.zeros((2, len(features)))
    sums = IncreaseSums(processor.upload(column), xp.zeros(len(trees.splits), np.int64), by_unit)

    inputs, order = processor.upload(inputs), np.argsort(units, kind="stable")
    unit_start = starts(np, np.bincount(units))
    for first in range(0, len(shares), step):
        own = shares[first : first + step]
        rows = order[unit_start[first] : unit_start[first + len(own)]]
        block = processor.upload((rows, units[rows] - first))
        n_walks = len(shuffles.seeds) * len(rows)
        processor.for_each(add_loss_increases, n_walks, *inputs, *block, sums, cost=_WALK_COST)
        tables = by_unit, processor.upload(own), moments
        processor.for_each(add_moments, len(features), *tables, cost=len(own), together=64)
        advance(len(rows))
    return processor.download((sums.by_split, moments))
