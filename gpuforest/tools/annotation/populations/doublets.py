"""Populations whose cells are each the sum of two cells of different types."""

import numpy as np

from gpuforest.tools.annotation.populations.novelty import MIN_CELLS
from gpuforest.tools.annotation.populations.pseudobulks import Pseudobulks, log_shares

MAX_MISFIT = 0.25  # of the sum, as a share of the misfit of either part alone
MIN_PART = 0.6  # of a whole cell of each. A cell between two types has half of one or less


def summed_types(
    bulks: Pseudobulks, depth: np.ndarray, nearest: np.ndarray, population: int
) -> list[int]:
    """The types of two other populations that add up to this one, or none.

    `depth` has the molecules of each population's mean cell, and `nearest` its type.
    """
    shares, sizes = bulks.shares, bulks.sizes
    others = np.flatnonzero((sizes >= MIN_CELLS) & (depth < depth[population]))
    if len(others) < 2 or sizes[population] < MIN_CELLS:
        return []
    # Squared distances, with each gene weighed by its noise and less what chance adds to them.
    weights = np.exp(-log_shares(shares[population]))
    spread = np.maximum(bulks.squares - bulks.sums**2 / sizes[:, None], 0) @ weights
    noise = spread / np.maximum(bulks.sums.sum(axis=1), 1) ** 2
    offsets = shares[others] - shares[population]
    both = (offsets * weights) @ offsets.T - noise[population]
    first = both.diagonal()[:, None] - noise[others, None]
    second = first.T

    part = (second - both) / np.maximum(first + second - 2 * both, 1e-12)  # the first one's
    misfit = part**2 * first + (1 - part) ** 2 * second + 2 * part * (1 - part) * both
    is_whole = part * depth[population] >= MIN_PART * depth[others, None]
    misfit[~(is_whole & is_whole.T) | (nearest[others, None] == nearest[others])] = np.inf
    pair = others[list(np.unravel_index(misfit.argmin(), misfit.shape))]
    return sorted(nearest[pair]) if misfit.min() < MAX_MISFIT * first.min() else []
