"""Families of related types, which are each learned as if they were the whole reference."""

import numpy as np

from gpuforest.tools.annotation.fitting.profiles import MAX_MARKERS
from gpuforest.tools.annotation.fitting.sample import MAX_ENTRIES

# Distances are 1 - correlation. In the tissues that we tried, the lineages of blood were under 0.2
# apart, and those of a solid tissue up to 0.6.
MAX_CLOSE, MAX_RELATED = 0.25, 0.75
MAX_TYPES = 32  # in a family of close types, and half as many in any other
MIN_TYPES = 3  # fewer join the nearest family, however far it is
N_NEIGHBOURS = 2  # the families of a type's nearest so many types also learn it


def find_families(means: np.ndarray, n_cells: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each type's family, and for each family the types that its classifier tells apart.

    `means` is (types, genes), and `n_cells` counts each type. The two nearest families are joined,
    by average linkage, for as long as two are related and fit into one. Any number of types
    fit if one classifier can take all of their genes and cells.
    """
    centred = means - means.mean(axis=1, keepdims=True)
    centred /= np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-12)
    distances = (1 - centred @ centred.T).round(9)
    np.fill_diagonal(distances, np.inf)

    family, between, sizes = np.arange(len(means)), distances.copy(), np.ones(len(means), int)
    max_cells = MAX_ENTRIES // means.shape[1] if means.shape[1] <= MAX_MARKERS else 0
    for is_last_round in False, True:
        while len(live := np.flatnonzero(sizes)) > 1:
            gaps, size = between[np.ix_(live, live)], sizes[live]
            if is_last_round:
                gaps[size >= MIN_TYPES] = np.inf
            else:
                cells = np.bincount(family, n_cells)[live]
                fits = size[:, None] + size <= np.where(
                    gaps <= MAX_CLOSE, MAX_TYPES, MAX_TYPES // 2
                )
                fits |= cells[:, None] + cells <= max_cells
                gaps[(gaps > MAX_RELATED) | ~fits] = np.inf
            if np.isinf(gaps.min()):
                break
            pair = one, other = live[list(np.unravel_index(gaps.argmin(), gaps.shape))]
            between[one] = between[:, one] = np.average(between[pair], 0, sizes[pair])
            family[family == other], sizes[pair] = one, (sizes[pair].sum(), 0)

    family = np.unique(family, return_inverse=True)[1]
    nearest = np.argsort(distances, axis=1, kind="stable")[:, :N_NEIGHBOURS]
    is_related = np.take_along_axis(distances, nearest, axis=1) <= MAX_RELATED
    known_to = np.c_[family, np.where(is_related, family[nearest], -1)]
    return family, [np.flatnonzero((known_to == f).any(axis=1)) for f in range(family.max() + 1)]
