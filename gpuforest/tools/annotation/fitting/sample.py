"""The cells that are held in memory to train on: all, unless the reference is large."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gpuforest.data.labels import rank_within_type
from gpuforest.tools.annotation.cells import CellBlock, CellReader
from gpuforest_kernels.tables import Processor

MAX_ENTRIES = 2**25  # cells times markers, for one classifier
MAX_CELLS_PER_TYPE = 5_000


class TrainingSample(NamedTuple):
    """The cells that one classifier trains on."""

    counts: sp.csr_array  # (cells, genes) of molecules, with values only for some genes
    depth: np.ndarray
    codes: np.ndarray  # each cell's type, as a position among those types
    folds: np.ndarray

    def take(self, chosen: np.ndarray) -> "TrainingSample":
        return TrainingSample(*(field[chosen] for field in self))

    def on(self, processor: Processor) -> CellBlock:
        return CellBlock.of(processor, self.counts, self.depth)


def read_samples(
    reader: CellReader,
    codes: np.ndarray,
    folds: np.ndarray,
    wanted: list[tuple[np.ndarray, list[np.ndarray]]],
    rng: np.random.Generator,
    verbose: int,
) -> list[TrainingSample]:
    """Read in one pass a sample for each pair in `wanted` of types and their lists of markers.

    A sample has equally many cells of each type in each fold, and all of a type that has fewer.
    """
    n_folds = max(folds.max() + 1, 1)
    strata = np.where(codes < 0, -1, codes * (n_folds + 1) + folds + 1)
    rank, masks = rank_within_type(strata, rng), []
    for types, markers in wanted:
        sizes = np.bincount(strata[(is_own := np.isin(codes, types))])
        cap = largest_cap(sizes[sizes > 0], MAX_ENTRIES // len(markers[0]))
        masks.append(is_own & (rank < min(cap, MAX_CELLS_PER_TYPE // n_folds)))

    genes = [np.unique(np.concatenate(markers)) for _, markers in wanted]
    parts: list[list[sp.csr_array]] = [[] for _ in wanted]
    depth = np.zeros(len(codes))
    for rows, cells in reader.blocks(np.any(masks, axis=0), "Reading markers", verbose):
        depth[rows] = cells.depth
        for blocks, mask, own in zip(parts, masks, genes, strict=True):
            blocks.append(cells.counts(np.flatnonzero(mask[rows]), own))

    samples = []
    for (types, _), mask, own in zip(wanted, masks, genes, strict=True):
        found = sp.vstack(parts.pop(0), format="csr")
        entries = found.data, own.astype(found.indices.dtype)[found.indices], found.indptr
        counts = sp.csr_array(entries, shape=(found.shape[0], len(reader.genes)))
        counts.sort_indices()
        samples.append(
            TrainingSample(counts, depth[mask], np.searchsorted(types, codes[mask]), folds[mask])
        )
    return samples


def largest_cap(sizes: np.ndarray, budget: int) -> int:
    """The most to take of each of `sizes` that keeps the total within `budget`, and at least 10."""
    ordered = np.sort(sizes)
    caps = (budget - (np.cumsum(ordered) - ordered)) // np.arange(len(sizes), 0, -1)
    return max(10, int(caps.max()))
