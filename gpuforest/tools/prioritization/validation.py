"""Cross-validation of many small subsamples at once: a forest for each fold of each."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gpuforest.engine import backends, prediction
from gpuforest.engine.matrices import as_matrix, some_rows
from gpuforest.engine.plan import Plan
from gpuforest.engine.sampling import Bags, tree_seeds
from gpuforest.model.forest import Forest
from gpuforest.tools.many_forests import ForestRunner, importance_shares, joined_forest
from gpuforest.tools.prioritization.study import Subsample
from gpuforest_kernels.tables import Matrix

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
    """A `ForestDesign` whose items are `Fold`s."""

    n_trees: int
    n_columns: int  # conditions
    ranks_genes: bool = True

    def plan(self, folds: list[Fold]) -> Plan:
        seeds = np.concatenate([tree_seeds(fold.seed, 0, self.n_trees) for fold in folds])
        sizes = np.array([len(fold.training) for fold in folds])
        return Plan(
            bags=Bags(seeds, sizes, replace=True),
            criterion="gini",
            max_features=N_GENES_PER_SPLIT,
            subsets=[fold.training for fold in folds],
            subset=np.repeat(np.arange(len(folds)), self.n_trees),
        )

    def summarize(self, fold: Fold, parts: Iterator[Forest]) -> FoldResult:
        forest = joined_forest(parts)
        votes = prediction.total(backends.host(1), forest, fold.held_out)
        splits = importance_shares(forest) if self.ranks_genes else (np.empty(0, int), np.empty(0))
        return FoldResult(roc_auc(fold.truth, votes), *splits)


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
        blocks = [values[draw.cells][:, own] for draw, own in zip(stack, genes, strict=True)]
        matrix = as_matrix(sp.vstack(blocks, format="csr"), 1)
        numbers, folds = zip(*_folds(stack, matrix, rng), strict=True)
        labels = np.concatenate([draw.conditions for draw in stack])
        with forests.on(matrix, labels, design) as summaries_of:
            results = summaries_of(folds)
        for number, result in zip(numbers, results, strict=True):
            np.add.at(importances, genes[number][result.columns], result.importances)
        scores = np.array([result.auc for result in results])
        is_scored = ~np.isnan(scores)
        totals = np.bincount(numbers, np.where(is_scored, scores, 0))
        n_scored = np.bincount(numbers, is_scored)
        aucs.append(np.where(n_scored > 0, totals / np.maximum(n_scored, 1), 0.5))
    return np.concatenate(aucs), importances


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
    chances = []
    for pair in combinations(np.unique(truth), 2):
        for own, other in pair, pair[::-1]:
            lead = votes[truth == own, own, None] - votes[truth == other, own]
            chances.append((np.sign(lead).sum() / lead.size + 1) / 2)
    return sum(chances) / len(chances) if chances else np.nan
