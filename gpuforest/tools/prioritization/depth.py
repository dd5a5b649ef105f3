"""Giving the conditions equal depths of sequencing, which a forest could otherwise tell apart."""

import numpy as np
import scipy.sparse as sp

from gpuforest.data.matrix import narrowed


def at_equal_depth(
    counts: sp.csr_array, conditions: np.ndarray, rng: np.random.Generator
) -> sp.csr_array:
    """Drop molecules at random until each condition's cells have the depths of the shallowest.

    Cells are matched by rank. Depths of (100, 400) beside (200, 300) both become (100, 300).
    """
    molecules = _molecules(counts)
    depths, kept = molecules.sum(axis=1), np.ones(len(conditions))
    arms = [np.flatnonzero(conditions == number) for number in np.unique(conditions)]
    for cells in arms:
        cells = cells[np.argsort(depths[cells], kind="stable")]
        ranks = (np.arange(len(cells)) + 0.5) / len(cells)
        lowest = np.min([np.quantile(depths[arm], ranks, method="hazen") for arm in arms], axis=0)
        kept[cells] = np.minimum(lowest / depths[cells].clip(1), 1)
    whole = np.rint(molecules.data).clip(1, 2**53).astype(np.int64)
    molecules.data *= rng.binomial(whole, np.repeat(kept, np.diff(counts.indptr))) / whole
    molecules.eliminate_zeros()
    return narrowed(molecules)


def _molecules(counts: sp.csr_array) -> sp.csr_array:
    """Turn normalised values back into counts: a cell's lowest value stands for one molecule.

    So (2.5, 5, 2.5) becomes (1, 2, 1). If a cell's values are no multiples of its lowest, as in
    corrected counts, its first decile stands for one molecule.
    """
    molecules = counts.astype(np.float64)
    values, indptr = molecules.data, molecules.indptr
    (filled,) = np.nonzero(sizes := np.diff(indptr))
    first, sizes = indptr[filled], sizes[filled]

    def are_whole(values: np.ndarray) -> np.ndarray:
        return np.logical_and.reduceat(abs(values - np.rint(values)) <= 1e-4 * values, first)

    if (is_count := are_whole(values)).all():
        return molecules
    unit = np.where(is_count, 1, np.minimum.reduceat(values, first))
    for cell in np.flatnonzero(~are_whole(values / unit.repeat(sizes))):
        unit[cell] = np.quantile(values[first[cell] : first[cell] + sizes[cell]], 0.1)
    values /= unit.repeat(sizes)
    np.rint(values, out=values, where=(are_whole(values) & ~is_count).repeat(sizes))
    return molecules
