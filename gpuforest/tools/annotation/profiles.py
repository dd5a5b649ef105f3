"""The mean profile of each cell type, and the genes that tell types apart."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from gpuforest.data.matrix import log_normalise

NOISE_FLOOR = 0.1  # keeps genes that are barely expressed from scoring high
MOST_MARKERS = 3_000  # of all types together, unless each type is then left with under:
FEWEST_MARKERS = 10


class Profiles(NamedTuple):
    """Summaries of a reference, each of shape (types, genes)."""

    mean: np.ndarray  # of log-normalised values
    variance: np.ndarray
    share: np.ndarray  # the gene's mean share of a cell's counts

    def on(self, genes: np.ndarray) -> "Profiles":
        """Only these columns. Shares remain those of the whole cell."""
        return Profiles(*(summary[:, genes] for summary in self))

    def effects(self) -> np.ndarray:
        """How far each type lies above the others, in standard deviations. Types weigh equally."""
        other_mean, other_square = (
            (moment.sum(axis=0) - moment) / (len(moment) - 1)
            for moment in (self.mean, self.variance + self.mean**2)
        )
        variance = self.variance + np.maximum(other_square - other_mean**2, 0)
        return (self.mean - other_mean) / (np.sqrt(variance) + NOISE_FLOOR)

    def effects_against(self, own: int, others: np.ndarray) -> np.ndarray:
        """As `effects`, for one type against each of some others."""
        spread = np.sqrt(self.variance[own] + self.variance[others])
        return (self.mean[own] - self.mean[others]) / (spread + NOISE_FLOOR)

    def markers(self, n_markers: int | None) -> np.ndarray:
        """The sorted union of each type's `n_markers` most raised genes, or all expressed genes.

        Where that would pass `MOST_MARKERS`, every type gives up its weakest genes.
        """
        if n_markers is None:
            return np.flatnonzero(self.mean.any(axis=0))
        ranked = np.argsort(-self.effects(), axis=1, kind="stable")[:, :n_markers]
        genes, first_seen = np.unique(ranked.T, return_index=True)
        best_rank = first_seen // len(ranked)
        if len(genes) <= (most := max(MOST_MARKERS, n_markers)):
            return genes
        n_each = max(np.sort(best_rank)[most], FEWEST_MARKERS)
        return genes[best_rank < n_each]


class ProfileSums(NamedTuple):
    """Sums over the cells of each type in each fold, so that any fold can be left out later."""

    sizes: np.ndarray  # (folds + 1, types). The last fold is that of the cells never held out
    sums: np.ndarray  # (3, folds + 1, types, genes) of logarithms, their squares, and shares

    @classmethod
    def of(
        cls, blocks: Iterable[sp.csr_array], codes: np.ndarray, folds: np.ndarray, n_genes: int
    ) -> Self:
        """Add up blocks of counts. A cell's code is its type, or -1 to leave it out."""
        shape = folds.max() + 2, codes.max() + 1
        groups = np.where(codes < 0, -1, folds % shape[0] * shape[1] + codes)
        sums, start = np.zeros((3, *shape, n_genes)), 0
        for counts in blocks:
            values = log_normalise(counts)
            own = groups[start : (start := start + counts.shape[0])]
            owner = np.repeat(own, np.diff(values.indptr))
            keep = owner >= 0
            where = owner[keep] * n_genes + values.indices[keep]
            logs = values.data[keep].astype(np.float64)
            for total, terms in zip(sums, (logs, logs**2, np.expm1(logs)), strict=True):
                np.add.at(total.reshape(-1), where, terms)
        return cls(np.bincount(groups[groups >= 0], minlength=np.prod(shape)).reshape(shape), sums)

    def profiles(self, without_fold: int | None = None) -> Profiles:
        used = np.arange(len(self.sizes)) != without_fold
        sums = self.sums.sum(axis=1, where=used[:, None, None])
        mean, square, counts = sums / self.sizes[used].sum(axis=0)[:, None]
        share = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        return Profiles(mean, np.maximum(square - mean**2, 0), share)
