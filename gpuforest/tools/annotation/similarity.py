"""How much a cell is like a given type. This is what exposes types that the reference lacks.

Probabilities cannot: they say which type is nearest, however far away it is. Nor can a distance,
which grows as much with a change of depth or platform as with a change of type. Two things hardly
move with those: a cell shows the markers of its type, and it does not show those of other types.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuforest.model.archive import require
from gpuforest.tools.annotation.cells import CellBlock
from gpuforest.tools.annotation.records import Record, check_floats, check_indices
from gpuforest_kernels.rules.cell_types import MarkerTables, weigh_markers

FOREIGN_LEVEL = 0.15  # a marker is foreign to a type that has under this share of its top level
FOREIGN_PENALTY = 0.2  # of similarity, for each standard deviation of foreign markers


class MarkerScores(NamedTuple):
    """What each of some cells shows of one type's markers, and of other types'."""

    own: np.ndarray  # 1 if it shows the type's markers as expected, and 0 if as the rivals do
    foreign: np.ndarray  # the share of its markers, by their square roots, that the type lacks
    has_markers: np.ndarray  # 1 if it has a count of any marker, and else 0


@dataclass(frozen=True, eq=False)
class MarkerEvidence(Record, tag="MarkerEvidence"):
    """What each type's cells should show, and how far held-out cells of it did."""

    shares: np.ndarray  # (types, markers) each one's mean share of a cell's counts
    own_genes: np.ndarray  # (types, pairs) markers that set the type apart from a rival
    rivals: np.ndarray  # (types, pairs) that rival
    depth: float  # the molecules of the reference's median cell
    usual_own: np.ndarray  # (types,) the median of `MarkerScores.own`
    usual_foreign: np.ndarray  # (types,) the median of `MarkerScores.foreign`
    foreign_spread: np.ndarray  # (types,) its standard deviation

    def of(
        self,
        cells: CellBlock,
        rows: np.ndarray,
        genes: np.ndarray,
        codes: np.ndarray,
        group: tuple[int, ...] = (),
    ) -> MarkerScores:
        """Score each cell in `rows` against its type in `codes`. `genes` are the markers.

        With a `group` of types, what sets those apart from each other does not count.
        """
        processor = cells.processor
        expected = cells.cached(
            (self, group), lambda: processor.upload(self._expected(cells.locate(genes), group))
        )
        found, pairs = processor.xp.empty((3, len(rows))), processor.upload((rows, codes))
        cells.run(weigh_markers, len(rows), cells.molecules, *pairs, expected, found, passes=8)
        return MarkerScores(*processor.download(found))

    def terms(self, evidence: MarkerScores, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The share of its type's markers that a cell keeps, and what foreign ones cost it.

        They are 1 and 0 for a typical cell, and their difference is its similarity.
        """
        kept = np.minimum(evidence.own / self.usual_own[codes], 1.3)
        excess = (evidence.foreign - self.usual_foreign[codes]) / self.foreign_spread[codes]
        return kept * evidence.has_markers, FOREIGN_PENALTY * excess * evidence.has_markers

    def foreign_genes(self) -> np.ndarray:
        """(types, markers): whether a gene is much higher in some other type."""
        own = proportions(self.shares)
        return own < FOREIGN_LEVEL * own.max(axis=0)

    def _expected(self, marker_of_gene: np.ndarray, group: tuple[int, ...]) -> MarkerTables:
        shares, is_foreign = self.shares.astype(float), self.foreign_genes()
        is_foreign[list(group)] = is_foreign[list(group)].all(axis=0)
        counted = ~np.isin(self.rivals, group)
        counted[~counted.any(axis=1)] = True  # all of a type's rivals are in the group
        own = np.take_along_axis(shares, self.own_genes, axis=1)
        rival = np.minimum(shares[self.rivals, self.own_genes], own)
        pair_weights = np.log((own + 1e-5) / (rival + 1e-5)).clip(0, 3)
        pair_weights *= counted & np.isin(self.own_genes, marker_of_gene)
        weights = np.zeros(shares.shape)
        np.add.at(weights, (np.c_[: len(shares)], self.own_genes), pair_weights)
        traces = np.where(is_foreign, FOREIGN_LEVEL * shares.max(axis=0), -1.0)
        tables = marker_of_gene, shares, weights, traces, own, rival, pair_weights
        return MarkerTables._make([*map(np.ascontiguousarray, tables), self.depth])

    def _check(self) -> None:
        (n_types, n_markers), n_pairs = self.shares.shape, self.rivals.shape[1]
        check_floats(self.shares, n_types, n_markers, minimum=0)
        check_indices(self.own_genes, n_types, n_pairs, below=n_markers)
        check_indices(self.rivals, n_types, n_pairs, below=n_types)
        require(isinstance(self.depth, float) and 1 <= self.depth < 1e12, "a depth is out of range")
        check_floats(self.usual_own, n_types, minimum=1e-3)
        check_floats(self.usual_foreign, n_types)
        check_floats(self.foreign_spread, n_types, minimum=1e-3)


def proportions(counts: np.ndarray) -> np.ndarray:
    """Each row scaled to add up to 1."""
    return counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-12)
