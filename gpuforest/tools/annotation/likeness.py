"""How much a cell looks like the reference cells of a type. This is what exposes unknown types.

Votes cannot: they say which type is nearest, however far away it is.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gpuforest.budget import slices
from gpuforest.model.archive import Serializable, State, require
from gpuforest.tools.annotation.state import numbers

PRIOR_CELLS = 10  # a type's spread is mixed with this many cells' worth of the pooled spread


@dataclass(frozen=True)
class Likeness(Serializable):
    """Correlation with a type's centroid, as a z-score among that type's own cells.

    The mean of the centroids is taken from both sides first, so that only what sets a type apart
    counts, and not what all cells have in common.
    """

    centroids: np.ndarray  # (types, genes)
    typical: np.ndarray  # (types,) the median correlation
    spread: np.ndarray  # (types,) the root mean square of the shortfalls from it

    @classmethod
    def fit(
        cls, centroids: np.ndarray, sizes: np.ndarray, values: np.ndarray, codes: np.ndarray
    ) -> tuple[Self, np.ndarray]:
        """Learn from some of the `sizes` cells behind each centroid. Also returns their z."""
        correlation = np.empty(len(codes))
        for rows in slices(len(values), values.shape[1], 1 / 4):
            n = sizes[codes[rows], None].astype(np.float32)
            without_cell = (centroids[codes[rows]] * n - values[rows]) / np.maximum(n - 1, 1)
            correlation[rows] = _correlate(values[rows], without_cell, centroids.mean(axis=0))

        counts = np.bincount(codes, minlength=len(centroids))
        typical = np.full(len(centroids), np.median(correlation))
        for code in np.flatnonzero(counts):
            typical[code] = np.median(correlation[codes == code])
        shortfall = np.minimum(correlation - typical[codes], 0) ** 2
        squares = np.bincount(codes, shortfall, len(centroids)) + PRIOR_CELLS * shortfall.mean()
        spread = np.maximum(np.sqrt(squares / (counts + PRIOR_CELLS)), 0.01)
        return cls(centroids, typical, spread), (correlation - typical[codes]) / spread[codes]

    def z_scores(self, values: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Each cell against the type in `codes`. Unknown genes, being NaN, are left out."""
        known = ~np.isnan(values[0])
        centroids = self.centroids[:, known]
        correlation = _correlate(values[:, known], centroids[codes], centroids.mean(axis=0))
        return (correlation - self.typical[codes]) / self.spread[codes]

    def _state(self) -> State:
        return dict(vars(self))

    @classmethod
    def _from_state(cls, state: State) -> Self:
        n_types, n_genes = state["centroids"].shape
        require((state["spread"] >= 0.01).all(), "a spread is too small")
        return cls(
            numbers(state["centroids"], n_types, n_genes),
            numbers(state["typical"], n_types),
            numbers(state["spread"], n_types),
        )


def _correlate(first: np.ndarray, second: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Pearson's correlation of each pair of rows, after subtracting `centre` from both."""
    first, second = first - centre, second - centre
    first -= first.mean(axis=1, keepdims=True)
    second -= second.mean(axis=1, keepdims=True)

    def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", a, b, dtype=np.float64)

    return dot(first, second) / np.maximum(np.sqrt(dot(first, first) * dot(second, second)), 1e-12)
