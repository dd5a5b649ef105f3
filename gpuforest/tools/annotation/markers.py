"""The mean profile of each cell type, and the genes that tell types apart."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from gpuforest.data.matrix import log_normalise

NOISE_FLOOR = 0.1  # keeps genes that are barely expressed from scoring high
FEWEST_MARKERS = 20


class Profiles(NamedTuple):
    """Summaries of a reference, each of shape (types, genes)."""

    mean: np.ndarray  # of log-normalised values
    square: np.ndarray  # the mean of their squares
    share: np.ndarray  # the gene's mean share of a cell's counts

    @classmethod
    def of(cls, blocks: Iterable[sp.csr_array], codes: np.ndarray, n_genes: int) -> Self:
        """Summarise blocks of counts. `codes` has each cell's type, or -1 to leave it out."""
        sizes = np.bincount(codes[codes >= 0])
        sums = np.zeros((3, len(sizes), n_genes))
        start = 0
        for counts in blocks:
            types = codes[start : start + counts.shape[0]]
            start += len(types)
            values = log_normalise(counts)
            owner = np.repeat(types, np.diff(values.indptr))
            keep = owner >= 0
            where = owner[keep].astype(np.intp) * n_genes + values.indices[keep]
            logs = values.data[keep].astype(np.float64)
            for total, terms in zip(sums, (logs, logs**2, np.expm1(logs)), strict=True):
                np.add.at(total.reshape(-1), where, terms)
        mean, square, counts = sums / sizes[:, None]
        return cls(mean, square, counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))

    def effects(self, groups: list[np.ndarray]) -> np.ndarray:
        """How far each type lies above the types of the other groups, in standard deviations.

        The result has a row for each type in `groups`, in their order. Types weigh equally.
        """
        members = np.concatenate(groups)
        all_means, all_squares = self.mean[members].sum(axis=0), self.square[members].sum(axis=0)
        rows = []
        for group in groups:
            mean, square = self.mean[group], self.square[group]
            n_others = len(members) - len(group)
            other_mean = (all_means - mean.sum(axis=0)) / n_others
            other_square = (all_squares - square.sum(axis=0)) / n_others
            variance = np.maximum(square - mean**2 + other_square - other_mean**2, 0)
            rows.append((mean - other_mean) / (np.sqrt(variance) + NOISE_FLOOR))
        return np.concatenate(rows)

    def markers(self, groups: list[np.ndarray], n_markers: int | None) -> np.ndarray:
        """The sorted genes that tell groups of types apart: about `n_markers` for each group.

        Every type chooses its own, so that a rare one is not lost in its group's average.
        None keeps all the genes that these types express.
        """
        if n_markers is None:
            return np.flatnonzero(self.mean[np.concatenate(groups)].any(axis=0))
        quotas = [
            max(n_markers // len(group), min(n_markers, FEWEST_MARKERS))
            for group in groups
            for _ in group
        ]
        ranked = (np.argsort(-effect, kind="stable") for effect in self.effects(groups))
        return np.unique(np.concatenate([r[:n] for r, n in zip(ranked, quotas, strict=True)]))
