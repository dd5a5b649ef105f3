"""The mean profile of each cell type, and the genes that tell types apart."""

from typing import NamedTuple, Self

import numpy as np

from gpuforest.data.matrix import CELL_TOTAL
from gpuforest.tools.annotation.cells import CellReader
from gpuforest.tools.annotation.classifier import Markers
from gpuforest.tools.annotation.similarity import proportions
from gpuforest_kernels.rules.molecules import GENES_PER_ITEM, add_profiles

NOISE_FLOOR = 0.1  # keeps genes that are barely expressed from scoring high
MAX_MARKERS = 3_000  # of all types together, unless each type is then left with under:
MIN_MARKERS = 10


class Profiles(NamedTuple):
    """Summaries of a reference, each of shape (types, genes)."""

    mean: np.ndarray  # of log-normalised values
    variance: np.ndarray
    share: np.ndarray  # the gene's mean share of a cell's counts
    root: np.ndarray  # the mean of that share's square root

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

    def markers(self, n_markers: int | None) -> tuple[Markers, "Profiles"]:
        """Each type's `n_markers` most raised genes, or all expressed genes, and their profiles.

        Where that would pass `MAX_MARKERS`, every type gives up its weakest genes.
        """
        if n_markers is None:
            genes = np.flatnonzero(self.mean.any(axis=0))
        else:
            ranked = np.argsort(-self.effects(), axis=1, kind="stable")[:, :n_markers]
            genes, first_seen = np.unique(ranked.T, return_index=True)
            best_rank = first_seen // len(ranked)
            if len(genes) > (limit := max(MAX_MARKERS, n_markers)):
                genes = genes[best_rank < max(np.sort(best_rank)[limit], MIN_MARKERS)]
        own = self.on(genes)
        summaries = own.mean.astype(np.float32), own.effects().astype(np.float32)
        return Markers(genes, own.share.mean(axis=0), *summaries), own


class ProfileSums(NamedTuple):
    """Sums over the cells of each type in each fold, so that any fold can be left out later."""

    sizes: np.ndarray  # (types, folds + 1). The last fold is that of the cells never held out
    sums: np.ndarray  # (types, folds + 1, genes, 4), as from `add_profiles`
    order: np.ndarray  # where the sums of each gene stand

    @classmethod
    def of(cls, reader: CellReader, codes: np.ndarray, folds: np.ndarray, verbose: int) -> Self:
        """Add up all cells in one pass. A cell's code is its type, or -1 to leave it out."""
        processor, n_genes = reader.processor, len(reader.genes)
        shape = codes.max() + 1, folds.max() + 2
        groups, n_groups = codes * shape[1] + folds % shape[1], int(np.prod(shape))
        sums, n_ranges = processor.xp.zeros((n_groups, 4 * n_genes)), -(-n_genes // GENES_PER_ITEM)
        for rows, cells in reader.blocks(codes >= 0, "Finding markers", verbose):
            order = np.argsort(groups[rows], kind="stable")
            firsts = np.searchsorted(groups[rows][order], np.arange(n_groups + 1))
            tables = cells.molecules, *processor.upload((order, firsts)), float(CELL_TOTAL), sums
            cost = 20 * len(cells.molecules.gene) // (n_groups * n_ranges) + 20
            processor.for_each(add_profiles, n_groups * n_ranges, *tables, cost=cost)
        sizes = np.bincount(groups[codes >= 0], minlength=n_groups).reshape(shape)
        by_gene = processor.download(sums).reshape(*shape, n_genes, 4)
        return cls(sizes, by_gene, np.argsort(reader.genes))

    def profiles(self, types: np.ndarray, without_fold: int | None = None) -> Profiles:
        used = [fold for fold in range(self.sizes.shape[1]) if fold != without_fold]
        sums = np.array([sum(self.sums[code, fold] for fold in used) for code in types])
        sums /= self.sizes[types][:, used].sum(axis=1)[:, None, None]
        mean, square, share, root = (sums[:, :, term].take(self.order, 1) for term in range(4))
        return Profiles(mean, np.maximum(square - mean**2, 0), proportions(share), root)
