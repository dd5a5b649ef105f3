"""Genes that were not measured, and were filled in with zeros, as an outer join does.

A marker can truly be zero in every cell, as in a sorted population. A gene that all of a
reference's types have plenty of cannot. So if several such *common* genes are zero throughout, the
matrix has been padded, and none of its genes that are zero throughout can be trusted.
"""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import iqr
from sklearn.cluster import KMeans

from gpuforest.data.groups import rank_in_group
from gpuforest.data.matrix import GeneMatrix

_COMMON, _EXPRESSED = 200, 2_000  # the most abundant genes, that are looked at
_FEWEST_CELLS = 10
_SAMPLED_PER_GROUP = 1_000
_CLUSTERS = 12  # among which padded batches are looked for
WHY = "that are zero in every cell, as if they had not been measured"


class Batches(NamedTuple):
    """Cells that lack genes which others in the same matrix have."""

    of_cell: np.ndarray
    unmeasured: list[pd.Index]  # by batch. Batch 0 is all other cells, and lacks none


class Expected(NamedTuple):
    """The genes that other data suggests cells should have."""

    common: pd.Index
    expressed: pd.Index

    @classmethod
    def from_abundance(cls, abundance: pd.Series, specific: pd.Index | None = None) -> "Expected":
        """`specific` genes are abundant only in some types."""
        ranked = abundance[abundance > 0].sort_values(ascending=False, kind="stable").index
        common = ranked if specific is None else ranked[~ranked.isin(specific)]
        return cls(common[: min(_COMMON, len(ranked) // 4)], ranked[:_EXPRESSED])

    def among(self, genes: pd.Index) -> "Expected":
        return Expected(*(some[some.isin(genes)] for some in self))

    def shows_padding(self, n_cells_with: pd.Series, least_share: float) -> bool:
        """Biology leaves about as many genes in one or two cells as in none, and padding does not.

        Another tissue lacks many expressed genes and few common ones, and padding takes both alike.
        """
        common = n_cells_with[self.common]
        n_zero, n_rare = (common == 0).sum(), common.between(1, 2).sum()
        least = max(least_share, (n_cells_with[self.expressed] == 0).mean() / 3) * len(common)
        return bool(n_zero >= max(3, least) and n_zero > 5 * n_rare)


def without_padding(matrix: GeneMatrix, expected: Expected) -> GeneMatrix:
    """Leave out the genes that are zero in all cells, if the matrix has been padded."""
    n_cells_with = matrix.n_cells_with(matrix.genes)
    is_telling = matrix.n_cells >= _FEWEST_CELLS and n_cells_with.any()
    if is_telling and expected.among(matrix.genes).shows_padding(n_cells_with, 0.02):
        return matrix.without(matrix.genes[n_cells_with == 0], WHY)
    return matrix


def padded_batches(matrix: GeneMatrix, expected: Expected) -> Batches:
    """Find them by the common genes that their cells lack. Mostly there are none."""
    expected, of_cell = expected.among(matrix.genes), np.zeros(matrix.n_cells, np.uint8)
    if not (gaps := _gaps(matrix.sample(expected.common).toarray() > 0)):
        return Batches(of_cell, [matrix.genes[:0]])

    n_cells_with, first = np.zeros((len(gaps) + 1, len(matrix.genes)), np.int64), 0
    common = matrix.genes.get_indexer(expected.common)
    for block in matrix.blocks(matrix.genes):
        has = block[:, common].toarray() > 0
        own = of_cell[first : (first := first + len(has))]
        for batch, gap in enumerate(gaps, 1):
            own[_lacks(has, gap)] = batch
        np.add.at(n_cells_with, (np.repeat(own, np.diff(block.indptr)), block.indices), 1)

    unmeasured = [matrix.genes[:0]]
    for batch, counts in enumerate(n_cells_with[1:], 1):
        own, rest = (pd.Series(n, matrix.genes) for n in (counts, n_cells_with.sum(0) - counts))
        is_padded = _lacks_others_too(own, rest, expected)
        of_cell[of_cell == batch] = len(unmeasured) if is_padded else 0
        unmeasured += [matrix.genes[counts == 0]] * is_padded
    return Batches(of_cell, unmeasured)


def measured_in_all(matrix: GeneMatrix, groups: Iterable[pd.Categorical] = ()) -> GeneMatrix:
    """Leave out the genes that some batch was padded with, where no other data can be asked.

    The batches tried are `groups`, such as conditions, and the cells that lack a high gene.
    """
    is_padded, sample = np.zeros(len(matrix.genes), bool), matrix.sample(matrix.genes)
    n_cells_with = (sample > 0).sum(axis=0)
    level = sample.sum(axis=0) / np.maximum(n_cells_with, 5 * _FEWEST_CELLS)
    high = np.argsort(-level, kind="stable")[: min(_COMMON, len(level) // 4)]
    has = sample[:, high].toarray() > 0
    rate_with, rate_without = (
        s.T @ has / s.sum(0).clip(1)[:, None] for s in (1.0 * has, 1.0 - has)
    )
    gaps = np.unique(rate_with > np.maximum(3 * rate_without, 0.3), axis=0)  # lacked with each gene
    batches = [_lacks(has, gap) for gap in gaps if 0 < gap.sum() < len(gap)]
    for own in np.array(batches, "f4").reshape(-1, len(has)) @ (sample > 0):
        is_padded |= _padded(own, n_cells_with - own, high)
    for group in groups:
        chosen = group.notna() & (rank_in_group(group.codes + 1) < _SAMPLED_PER_GROUP)
        own = np.equal.outer(np.unique(group.codes[chosen]), group.codes[chosen]).astype("f4")
        for each in (tally := own @ (matrix.cells(chosen) > 0)):
            is_padded |= _padded(each, tally.sum(axis=0) - each, high[:0])
    why = "that are zero in a batch of cells, as if they had not been measured in it"
    return matrix.without(matrix.genes[is_padded], why)


def _padded(own: np.ndarray, rest: np.ndarray, ignored: np.ndarray) -> np.ndarray:
    """Padding takes rare and common genes alike, and leaves none of them in one or two cells."""
    usual = rest * own.sum() / max(rest[own > 0].sum(), 1)
    is_tested = usual >= _FEWEST_CELLS
    is_tested[ignored] = False
    tested, logs = own[is_tested], np.log(usual[is_tested])
    is_many = (tested == 0).sum() >= max(5, len(tested) / 400, 5 * np.isin(tested, (1, 2)).sum())
    is_padded = is_many and 3 * iqr(logs[tested == 0], rng=(10, 90)) > iqr(logs, rng=(10, 90))
    return is_padded & (own == 0) & (usual >= _FEWEST_CELLS / 2)


def _lacks_others_too(own: pd.Series, rest: pd.Series, expected: Expected) -> bool:
    """Cells were picked for lacking common genes, so only other genes can confirm the padding.

    `own` and `rest` count the cells that have each gene, in the batch and outside it.
    """
    usual = rest * own.sum() / max(rest[own > 0].sum(), 1)
    others = expected.expressed.difference(expected.common)
    others = others[usual[others] >= _FEWEST_CELLS]
    return len(others) >= 20 and Expected(others, others).shows_padding(own, 0.1)


def _lacks(has: np.ndarray, gap: np.ndarray) -> np.ndarray:
    """The cells with none of the genes in `gap`, and enough others for that to be no chance."""
    return ~has[:, gap].any(axis=1) & (has[:, ~gap].mean(axis=1) * gap.sum() >= 3)


def _gaps(has: np.ndarray) -> list[np.ndarray]:
    """Masks of common genes that some cells lack together and the rest have, smallest first."""
    n_clusters = min(_CLUSTERS, len(has) // _FEWEST_CELLS)
    if n_clusters < 2 or has.shape[1] < 30:
        return []
    with warnings.catch_warnings(action="ignore"):  # of cells that are all alike
        cluster = KMeans(n_clusters, random_state=0).fit_predict(has.astype(np.float32))
    gaps = {}
    for number in np.unique(cluster):
        rate = has[cluster == number].mean(axis=0)
        gap = rate < np.quantile(rate, 0.9) / 10
        if 0.1 <= gap.mean() < 0.9 and (cells := _lacks(has, gap)).sum() >= _FEWEST_CELLS:
            gap = ~has[cells].any(axis=0)
            if not cells.all() and has[~cells][:, gap].mean() > 0.1:
                gaps[gap.tobytes()] = gap
    distinct: list[np.ndarray] = []
    for gap in sorted(gaps.values(), key=np.sum):  # one type of a batch lacks a few genes more
        if not any((gap & less).sum() > 0.6 * gap.sum() for less in distinct):
            distinct.append(gap)
    return distinct
