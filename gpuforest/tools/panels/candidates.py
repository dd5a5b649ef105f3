"""Which genes could mark each cluster, judged by their average in every cluster."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

_MIN_SHARE_OF_FULLEST = 0.3


class ClusterAverages(NamedTuple):
    """Tables of clusters by the genes that are common in some cluster."""

    average: str  # "median" or "mean"
    genes: np.ndarray  # their numbers among all genes
    averages: np.ndarray
    scores: np.ndarray  # `binary_scores`, or 0 where a gene is not common
    high_score: float  # the mean of all scores plus two standard deviations

    @classmethod
    def of(cls, values: sp.csr_array, members: Sequence[np.ndarray], average: str) -> Self:
        """Average `values` over each cluster, whose rows are in `members`."""
        found = (AVERAGES[average](values[rows]) for rows in members)
        averages, is_common = map(np.array, zip(*found, strict=True))
        (genes,) = np.nonzero(is_common.any(axis=0))
        scores = binary_scores(averages[:, genes]) * is_common[:, genes]
        high_score = scores.mean() + 2 * scores.std(ddof=1) if len(genes) else 1.0
        return cls(average, genes, averages[:, genes], scores, float(high_score))

    def candidates(self, cluster: int, min_genes: int) -> np.ndarray:
        """The columns with a high score in a cluster, or else with the `min_genes` highest.

        With few clusters, two standard deviations above the mean is more than any gene can score.
        """
        scores = self.scores[cluster]
        lowest = min([self.high_score, *np.sort(scores)[-min_genes:][:1]])
        return np.flatnonzero((scores >= lowest) & (scores > 0))

    def on_target(self, cluster: int, genes: np.ndarray) -> float:
        """The median over some genes of the cluster's share of their summed averages."""
        averages = self.averages[:, np.searchsorted(self.genes, genes)]
        return float(np.median(averages[cluster] / averages.sum(axis=0))) if len(genes) else np.nan


def medians(values: sp.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median, and whether the gene is common: whether that median is above zero."""
    found, n_values = np.zeros(values.shape[1]), np.bincount(values.indices)
    if len(common := np.flatnonzero(2 * n_values >= values.shape[0])):
        found[common] = np.median(values[:, common].toarray(), axis=0)
    return found, found > 0


def means(values: sp.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean, and whether the gene is common: seen in 30% as many cells as any gene.

    By its mean alone, a gene that is seen in one cell would have a perfect binary score.
    """
    n_cells, n_genes = values.shape
    n_values = np.bincount(values.indices, minlength=n_genes)
    totals = np.bincount(values.indices, values.data, n_genes)
    return totals / max(n_cells, 1), n_values > _MIN_SHARE_OF_FULLEST * n_values.max()


AVERAGES = {"median": medians, "mean": means}


def binary_scores(averages: np.ndarray) -> np.ndarray:
    """For each cluster and gene, the mean over the other clusters of max(0, 1 - theirs / its own).

    Only lower averages add to that, so a running sum in rising order gives it for all clusters
    at once. With the averages 0, 1 and 4, the last scores (2 - (0 + 1) / 4) / 2 = 0.875.
    """
    order = np.argsort(averages, axis=0, kind="stable")
    rising = np.take_along_axis(averages, order, axis=0)
    n_lower, sum_lower = np.arange(len(rising))[:, None], np.cumsum(rising, axis=0) - rising
    with np.errstate(invalid="ignore"):
        totals = np.where(rising > 0, n_lower - sum_lower / rising, 0)
    scores = np.empty(averages.shape)
    np.put_along_axis(scores, order, totals / (len(rising) - 1), axis=0)
    return scores.round(12)  # so that equal averages score alike
