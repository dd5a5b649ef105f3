"""Genes that were not measured, and were filled in with zeros, as an outer join does.

A marker can truly be zero in every cell, as in a sorted population. A gene that all of a
reference's types have plenty of cannot. So if several such *common* genes are zero throughout, the
matrix has been padded, and none of its genes that are zero throughout can be trusted.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.stats import iqr

from gpuforest.data.groups import rank_in_group
from gpuforest.data.matrix import GeneMatrix

_N_COMMON, _N_EXPRESSED = 200, 2_000  # the most abundant genes, that are looked at
_MIN_CELLS = 10
_N_COMPONENTS = 5
_MAX_CELLS_PER_GROUP = 1_000


class PaddedBatches(NamedTuple):
    """Cells that lack genes which others in the same matrix have."""

    of_cell: np.ndarray
    unmeasured: list[pd.Index]  # by batch. Batch 0 is all other cells, and lacks none


class ExpectedGenes(NamedTuple):
    """The genes that other data suggests cells should have."""

    common: pd.Index
    expressed: pd.Index

    @classmethod
    def from_abundance(cls, abundance: pd.Series, specific: pd.Index | None = None) -> Self:
        """Take the most abundant genes. `specific` ones, which few types have, are not common."""
        ranked = abundance[abundance > 0].sort_values(ascending=False, kind="stable").index
        common = ranked if specific is None else ranked[~ranked.isin(specific)]
        return cls(common[: min(_N_COMMON, len(ranked) // 4)], ranked[:_N_EXPRESSED])

    def among(self, genes: pd.Index) -> "ExpectedGenes":
        return ExpectedGenes(*(some[some.isin(genes)] for some in self))

    def shows_padding(self, n_cells_with: pd.Series) -> bool:
        """Whether the genes that are zero in all cells look like padding.

        Biology leaves about as many genes in one or two cells as in none, and padding does not.
        Another tissue lacks many expressed genes and few common ones, and padding takes both alike.
        """
        common = n_cells_with[self.common]
        n_zero, n_rare = (common == 0).sum(), common.between(1, 2).sum()
        min_zero = max(0.02, (n_cells_with[self.expressed] == 0).mean() / 3) * len(common)
        return bool(n_zero >= max(3, min_zero) and n_zero > 5 * n_rare)


def without_padding(matrix: GeneMatrix, expected: ExpectedGenes) -> GeneMatrix:
    """Leave out the genes that are zero in all cells, if the matrix has been padded."""
    n_cells_with = matrix.n_cells_with(matrix.genes)
    is_telling = matrix.n_cells >= _MIN_CELLS and n_cells_with.any()
    if is_telling and expected.among(matrix.genes).shows_padding(n_cells_with):
        why = "that are zero in every cell, as if they had not been measured"
        return matrix.without(matrix.genes[n_cells_with == 0], why)
    return matrix


def padded_batches(matrix: GeneMatrix, expected: ExpectedGenes) -> PaddedBatches:
    """Find padded batches by the common genes that their cells lack. Mostly there are none."""
    common = matrix.genes.get_indexer(expected.among(matrix.genes).common)
    of_cell, first = np.zeros(matrix.n_cells, np.uint8), 0
    gaps = [gap for gap, _ in _gaps(matrix.sample(matrix.genes) > 0, common)]
    is_seen = np.zeros((len(gaps) + 1, len(matrix.genes)), bool)
    for block in matrix.blocks(matrix.genes) if gaps else ():
        has = block[:, common].toarray() > 0
        own = of_cell[first : (first := first + len(has))]
        for batch, cells in enumerate(_lacking(has, np.array(gaps)), 1):
            own[cells] = batch
        is_seen[np.repeat(own, np.diff(block.indptr)), block.indices] = True
    (kept,) = np.nonzero(np.bincount(of_cell)[1:] >= _MIN_CELLS)
    number = np.zeros(len(is_seen), np.uint8)
    number[kept + 1] = 1 + np.arange(len(kept))
    return PaddedBatches(
        number[of_cell], [matrix.genes[:0], *(matrix.genes[~is_seen[k + 1]] for k in kept)]
    )


def measured_in_all(matrix: GeneMatrix, groups: Iterable[pd.Categorical] = ()) -> GeneMatrix:
    """Leave out the genes that some batch was padded with, where no other data can be asked.

    The batches tried are `groups`, such as conditions, and the cells that lack a high gene.
    """
    sample = matrix.sample(matrix.genes)
    level = sample.sum(axis=0) / np.maximum((sample > 0).sum(axis=0), 5 * _MIN_CELLS)
    high = np.argsort(-level, kind="stable")[: min(_N_COMMON, len(level) // 4)]
    padded = [np.zeros(len(level), bool), *(genes for _, genes in _gaps(sample > 0, high))]
    for group in groups:
        chosen = group.notna() & (rank_in_group(group.codes + 1) < _MAX_CELLS_PER_GROUP)
        is_in = np.equal.outer(np.unique(group.codes[chosen]), group.codes[chosen])
        n_cells_with = is_in.astype(np.float32) @ (matrix.cells(chosen) > 0)
        padded += [_padded(own, n_cells_with.sum(axis=0) - own, high[:0]) for own in n_cells_with]
    why = "that are zero in a batch of cells, as if they had not been measured in it"
    return matrix.without(matrix.genes[np.any(padded, axis=0)], why)


def _gaps(detected: sp.csr_array, common: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each padded batch, masks of the `common` genes that it lacks and of all that it does.

    Batches are looked for among the cells that lack one common gene, and among those at either end
    of a principal component. Other genes must confirm them. The smallest gap comes first.
    """
    if len(common) < 2:
        return []
    has, n_cells_with = detected[:, common].toarray(), detected.sum(axis=0)
    scores = np.linalg.svd(has - has.mean(axis=0), full_matrices=False)[0][:, :_N_COMPONENTS]
    ends = [sign * scores < np.quantile(sign * scores, 0.1, axis=0) for sign in (1, -1)]
    batches = np.hstack([~has, *ends]).T
    for times in 3, 20:  # a second round drops the cells that lack a few genes by chance
        inside, outside = (
            s @ has / s.sum(1).clip(1)[:, None] for s in (1.0 * batches, 1.0 - batches)
        )
        gaps = np.unique(outside > np.maximum(times * inside, 0.2), axis=0)
        batches = _lacking(has, gaps)
    found: list[tuple[np.ndarray, np.ndarray]] = []
    for cells in sorted(batches[batches.sum(axis=1) >= _MIN_CELLS], key=np.sum, reverse=True):
        gap = ~has[cells].any(axis=0) & has.any(axis=0)
        if any((gap & less).sum() > 0.6 * gap.sum() for less, _ in found):
            continue  # one type of a batch lacks a few genes more than the whole batch does
        own = detected[cells].sum(axis=0)
        if (genes := _padded(own, n_cells_with - own, common)).any():
            found.append((gap, genes))
    return sorted(found, key=lambda pair: pair[0].sum())


def _lacking(has: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """For each gap, the cells with none of its genes, and too many others for that to be chance."""
    size = gaps.sum(axis=1, keepdims=True)
    has_none = gaps.astype(np.float32) @ has.T == 0
    return has_none & (has.sum(axis=1) * size > 3 * (has.shape[1] - size))


def _padded(own: np.ndarray, rest: np.ndarray, ignored: np.ndarray) -> np.ndarray:
    """The genes that a batch was padded with, from the cells with each in it and outside it.

    Padding takes rare and common genes alike, and leaves none of them in one or two cells. A
    cell type lowers about as many genes as it lacks, and padding lowers none. The `ignored` genes
    chose the cells, and so are no evidence.
    """
    usual = rest * own.sum() / max(rest[own > 0].sum(), 1)
    is_tested = usual >= _MIN_CELLS
    is_tested[ignored] = False
    tested, logs = own[is_tested], np.log(usual[is_tested])
    n_rare = np.isin(tested, (1, 2)).sum()
    n_lowered = ((tested > 0) & (4 * tested < usual[is_tested])).sum()
    is_many = (tested == 0).sum() >= max(5, len(tested) / 400, 5 * n_rare, 3 * n_lowered)
    is_padded = is_many and 3 * iqr(logs[tested == 0], rng=(10, 90)) >= iqr(logs, rng=(10, 90))
    return is_padded & (own == 0) & (usual >= _MIN_CELLS / 2)
