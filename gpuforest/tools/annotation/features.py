"""From the counts of a cell to the values that the members of a model see."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from gpuforest.data.matrix import CELL_TOTAL
from gpuforest.model.archive import Serializable, State, require
from gpuforest.tools.annotation.state import numbers

ROOT_MEAN_SQUARE = 0.6  # of a cell's features. The members' settings are in these units
NEGLIGIBLE = 1e-4  # times a cell's mean value. Sharing reads out among genes leaves such crumbs


def as_molecules(counts: sp.csr_array) -> sp.csr_array:
    """Scale each cell so that the lowest tenth of its values that are not zero reaches up to 1.

    Counts of UMIs stay as they are, since most of them are 1, and a cell that was normalised gets
    its counts back. So a cell's depth, which says how noisy it is, does not depend on its scale.
    """
    units = np.ones(counts.shape[0])
    for cell, (start, stop) in enumerate(pairwise(counts.indptr.tolist())):
        if stop > start:
            own = counts.data[start:stop]
            own = own[own >= NEGLIGIBLE * own.sum() / len(own)]
            own.partition(tenth := len(own) // 10)
            units[cell] = own[tenth]
    values = counts.data / np.repeat(units, np.diff(counts.indptr))
    return sp.csr_array((values, counts.indices, counts.indptr), shape=counts.shape)


class MarkerCounts(NamedTuple):
    """Some cells, as every stage of a model takes them."""

    counts: np.ndarray  # (cells, markers) in molecules. A gene that was not measured has 0
    depth: np.ndarray  # (cells,) the molecules of all genes, with those not measured estimated
    measured: np.ndarray  # (markers,) bool

    def take(self, cells: np.ndarray | slice) -> "MarkerCounts":
        return MarkerCounts(self.counts[cells], self.depth[cells], self.measured)


@dataclass(frozen=True)
class Features(Serializable, tag="Features"):
    """The square root of each marker's share of the markers' counts: the Hellinger transform.

    Unlike a logarithm it gives a cell with a fifth of the molecules much the same values. Models of
    format 1 have the transform "log1p", of counts per 10,000.
    """

    transform: str
    abundance: np.ndarray  # (markers,) each one's mean share of a cell's counts

    def of(self, cells: MarkerCounts) -> np.ndarray:
        """(cells, markers) of float32, with NaN for the genes that were not measured."""
        if self.transform == "log1p":
            values = np.log1p(cells.counts / np.maximum(cells.depth, 1e-9)[:, None] * CELL_TOTAL)
            values = values.astype(np.float32)
        else:
            measured_share = self.abundance[cells.measured].sum() / (self.abundance.sum() or 1)
            values = hellinger(cells.counts, float(measured_share))
        values[:, ~cells.measured] = np.nan
        return values

    def average(self) -> np.ndarray:
        """(1, markers): the features of a cell that is the mean of the reference's types."""
        return self.of(MarkerCounts(self.abundance[None], np.ones(1), self.abundance >= 0))

    def _state(self) -> State:
        return {"transform": self.transform, "abundance": self.abundance}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        self = cls(**state)
        require(self.transform in ("sqrt", "log1p"), "the transform is unknown")
        numbers(self.abundance, len(self.abundance), least=0)
        return self


def hellinger(counts: np.ndarray, measured_share: float = 1) -> np.ndarray:
    """The features of `counts`, which hold `measured_share` of what all markers would have."""
    totals = np.maximum(counts.sum(axis=1, keepdims=True, dtype=np.float64), 1e-9)
    values = counts.astype(np.float32)
    values *= (ROOT_MEAN_SQUARE**2 * counts.shape[1] * measured_share / totals).astype(np.float32)
    return np.sqrt(values, out=values)
