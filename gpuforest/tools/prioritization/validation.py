"""Cross-validation of many small subsamples at once: a forest for each fold of each."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gpuforest.engine.matrices import as_matrix, some_rows
from gpuforest.engine.plan import Plan
from gpuforest.engine.sampling import Bags, tree_seeds
from gpuforest.engine.summaries import Advance, forests_per_batch
from gpuforest.engine.training import Trainer
from gpuforest.model.forest import Forest
from gpuforest.tools.many_forests import ForestRunner, importance_shares
from gpuforest.tools.prioritization.study import Subsample
from gpuforest_kernels.cpu.jit import kernel, read_only
from gpuforest_kernels.cpu.routing import spread_rows
from gpuforest_kernels.rules.routing import add_leaf_values, leaf_of_row
from gpuforest_kernels.tables import GINI, Array, Matrix, Trees

N_GENES_PER_SPLIT = 2
MAX_STACKED_CELLS = 1000  # in one matrix. Each tree passes once over its matrix's rows
_MIN_GENES_PER_DRAW = 20  # unless the type has fewer


class Fold(NamedTuple):
    seed: int
    training: np.ndarray  # rows of the matrix
    held_out: Matrix
    truth: np.ndarray  # the conditions of the held-out cells


class FoldResult(NamedTuple):
    auc: float
    columns: np.ndarray  # of each split
    importances: np.ndarray


class FoldForests(NamedTuple):
    """The `BatchedWork` on `Fold`s. Their forests are so small that many are handled as one."""

    n_trees: int
    n_columns: int  # conditions
    ranks_genes: bool = True

    def batch_size(self, trainer: Trainer) -> int:
        return forests_per_batch(trainer, self.n_trees)

    def run(self, trainer: Trainer, folds: list[Fold], advance: Advance) -> Iterator[FoldResult]:
        seeds = np.concatenate([tree_seeds(fold.seed, 0, self.n_trees) for fold in folds])
        plan = Plan(
            bags=Bags(seeds, np.array([len(fold.training) for fold in folds]), replace=True),
            criterion="gini",
            max_features=N_GENES_PER_SPLIT,
            subsets=[fold.training for fold in folds],
            subset=np.repeat(np.arange(len(folds)), self.n_trees),
        )
        parts = trainer.parts(plan, self.n_columns)
        forest = Forest.of(parts, trainer.n_features, self.n_columns, GINI)
        advance(forest.n_trees)
        tree, columns, shares = np.empty((3, 0), int)
        if self.ranks_genes:
            tree, columns, shares = importance_shares(forest)
        trees, firsts = read_only(forest.trees), np.arange(len(folds) + 1) * self.n_trees
        width = trainer.n_features
        one_row = Matrix(np.array([0, width]), np.empty(0, "i4"), np.zeros(width, "f4"), width)
        for fold, own in zip(folds, pairwise(firsts), strict=True):
            votes = np.zeros((len(fold.truth), self.n_columns))
            splits = slice(*tree.searchsorted(own))
            _vote(read_only(fold.held_out), trees, *own, one_row, votes)
            yield FoldResult(roc_auc(fold.truth, votes), columns[splits], shares[splits])


@kernel
def _vote(
    matrix: Matrix, trees: Trees, first: int, stop: int, one_row: Matrix, votes: Array
) -> None:
    """Add up what trees `first` to `stop` predict. `one_row` is dense, and zero between uses."""
    for row in range(len(votes)):
        spread_rows(matrix, row, 1, True, one_row.data)
        for tree in range(first, stop):
            add_leaf_values(trees, tree, leaf_of_row(one_row, trees, tree, 0), votes, row)
        spread_rows(matrix, row, 1, False, one_row.data)


def score_subsamples(
    forests: ForestRunner,
    design: FoldForests,
    values: sp.csr_array,
    draws: Sequence[Subsample],
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Each draw's mean AUC over its folds, and each gene's summed importance.

    A draw uses a random half of the genes. Draws are stacked into one matrix, in which column j
    is the j-th gene of whichever draw a row belongs to. So the trees of many draws share a batch,
    and each sees only its own genes.
    """
    n_genes, step = values.shape[1], max(MAX_STACKED_CELLS // len(draws[0].cells), 1)
    n_used = min(max(n_genes // 2, _MIN_GENES_PER_DRAW), n_genes)
    aucs, importances = [], np.zeros(n_genes)
    for first in range(0, len(draws), step):
        stack = draws[first : first + step]
        genes = [np.sort(rng.choice(n_genes, n_used, replace=False)) for _ in stack]
        matrix = _stacked(values, stack, genes)
        numbers, folds = zip(*_folds(stack, matrix, rng), strict=True)
        labels = np.concatenate([draw.conditions for draw in stack])
        with forests.on(matrix, labels, design) as results_of:
            results = results_of(folds)
        for number, result in zip(numbers, results, strict=True):
            np.add.at(importances, genes[number][result.columns], result.importances)
        scores = np.array([result.auc for result in results])
        is_scored = ~np.isnan(scores)
        totals = np.bincount(numbers, np.where(is_scored, scores, 0))
        n_scored = np.bincount(numbers, is_scored)
        aucs.append(np.where(n_scored > 0, totals / np.maximum(n_scored, 1), 0.5))
    return np.concatenate(aucs), importances


def _stacked(values: sp.csr_array, stack: Sequence[Subsample], genes: list[np.ndarray]) -> Matrix:
    """The cells of all draws, each by the genes of its own draw."""
    column = np.full((len(stack), values.shape[1]), -1, np.int32)
    np.put_along_axis(column, np.array(genes), np.arange(len(genes[0])), axis=1)
    cells = values[np.concatenate([draw.cells for draw in stack])]
    draw_of_cell = np.repeat(np.arange(len(stack)), [len(draw.cells) for draw in stack])
    columns = column[np.repeat(draw_of_cell, np.diff(cells.indptr)), cells.indices]
    (kept,) = np.nonzero(columns >= 0)
    arrays = cells.data[kept], columns[kept], kept.searchsorted(cells.indptr)
    return as_matrix(sp.csr_array(arrays, (cells.shape[0], len(genes[0]))), 1)


def _folds(
    stack: Sequence[Subsample], matrix: Matrix, rng: np.random.Generator
) -> Iterator[tuple[int, Fold]]:
    """Yield the folds of stacked draws, each with the number of its draw."""
    first = 0
    for number, draw in enumerate(stack):
        rows = np.arange(first, first := first + len(draw.cells))
        for fold in np.unique(draw.folds):
            is_held = draw.folds == fold
            held_out = some_rows(matrix, rows[is_held][0], rows[is_held][-1] + 1)
            seed = int(rng.integers(2**63))
            yield number, Fold(seed, rows[~is_held], held_out, draw.conditions[is_held])


def roc_auc(truth: np.ndarray, votes: np.ndarray) -> float:
    """The chance that a cell gets more votes for its condition than a cell of another one does.

    Ties count half. With more than two conditions it is the mean over their pairs, which is Hand
    and Till's measure. With one it is NaN.
    """
    wins = np.zeros((votes.shape[1], votes.shape[1]))
    return _mean_chance(truth.astype(np.int64), votes, np.bincount(truth), wins)


@kernel
def _mean_chance(truth: Array, votes: Array, sizes: Array, wins: Array) -> float:
    """`wins` is zero, and receives each condition's wins less its losses against each other."""
    for cell, own in enumerate(truth):
        for rival, other in enumerate(truth):
            wins[own, other] += np.sign(votes[cell, own] - votes[rival, own])
    total, n_chances = 0.0, 0
    for a in range(len(sizes)):
        for b in range(a + 1, len(sizes)):
            if sizes[a] and sizes[b]:
                for lead in wins[a, b], wins[b, a]:
                    total, n_chances = total + (lead / (sizes[a] * sizes[b]) + 1) / 2, n_chances + 1
    return total / n_chances if n_chances else np.nan
