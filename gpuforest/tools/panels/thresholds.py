"""From a cluster's shortlist of genes to its panel: a threshold for each, and the best subset."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp


class SortedGene(NamedTuple):
    """The cells in which a gene is seen, from its highest value down."""

    cells: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, columns: sp.csc_array, column: int) -> Self:
        entries = slice(*columns.indptr[column : column + 2])
        order = np.argsort(-columns.data[entries])
        return cls(columns.indices[entries][order], columns.data[entries][order])

    def above(self, threshold: float) -> np.ndarray:
        return self.cells[: np.count_nonzero(self.values > np.float64(threshold))]


class Panel(NamedTuple):
    markers: np.ndarray  # places in the shortlist
    thresholds: np.ndarray  # of the markers
    passes: np.ndarray  # for every cell, trained on or not: whether it is above all thresholds


def best_panel(
    genes: Sequence[SortedGene], is_member: np.ndarray, is_training: np.ndarray, beta: float
) -> Panel:
    """Of all subsets of `genes`, that with the best F-score in training. Ties go to the smaller."""
    if not genes:
        return Panel(np.empty(0, int), np.empty(0), np.zeros(len(is_member), bool))
    thresholds = np.array([threshold_of(gene, is_member, is_training) for gene in genes])
    patterns = np.zeros(len(is_member), np.int32)  # bit i is set if a cell passes gene i
    for bit, gene in enumerate(genes):
        patterns[gene.above(thresholds[bit])] |= 1 << bit

    n_true = _n_passing(patterns[is_training & is_member], len(genes))
    n_false = _n_passing(patterns[is_training & ~is_member], len(genes))
    scores = f_score(n_true, n_false, n_true[0] - n_true, beta)
    subsets = np.arange(1, len(scores))
    best = subsets[np.lexsort((np.bitwise_count(subsets), -scores[subsets]))[0]]
    (markers,) = np.nonzero(best >> np.arange(len(genes)) & 1)
    return Panel(markers, thresholds[markers], patterns & best == best)


def threshold_of(gene: SortedGene, is_member: np.ndarray, is_training: np.ndarray) -> float:
    """Where a tree of one split would cut: midway across the gap that leaves the least impurity.

    Only gaps that have more than their share of the cluster above them count, since a marker must
    be raised. Without one the threshold is 0.
    """
    used, n_cells = is_training[gene.cells], np.count_nonzero(is_training)
    n_members = np.count_nonzero(is_training & is_member)
    values = np.append(gene.values[used], 0.0)
    (gaps,) = np.nonzero(values[:-1] > values[1:])
    n_above, members_above = gaps + 1, np.cumsum(is_member[gene.cells[used]])[gaps]
    # For two classes, the decrease in Gini impurity is in proportion to excess^2 / (above * below).
    excess = np.maximum(members_above * n_cells - n_members * n_above, 0).astype(float)
    if not excess.any():
        return 0.0
    gap = gaps[np.argmax(excess**2 / np.maximum(n_above * (n_cells - n_above), 1))]
    return float(values[gap] + values[gap + 1]) / 2


def f_score(true_positive: Any, false_positive: Any, false_negative: Any, beta: float) -> Any:
    """The F-beta score, from counts or arrays of counts. The cluster must have cells."""
    found = (1 + beta**2) * true_positive
    return found / (found + false_positive + beta**2 * false_negative)


def _n_passing(patterns: np.ndarray, n_genes: int) -> np.ndarray:
    """For each subset of the genes, as bits, the cells that pass at least those.

    Gene by gene, the cells that pass it are added to the same subset without it. Counts of
    [5, 3, 2, 1] for none, A, B and both become [8, 3, 3, 1] and then [11, 4, 3, 1].
    """
    counts = np.bincount(patterns, minlength=1 << n_genes)
    for bit in range(n_genes):
        pairs = counts.reshape(-1, 2, 1 << bit)
        pairs[:, 0] += pairs[:, 1]
    return counts
