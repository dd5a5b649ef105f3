"""Applying what was learned from one or more references to the cells of a query."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gpuforest.budget import slices
from gpuforest.data.matrix import GeneMatrix
from gpuforest.data.padding import Batches
from gpuforest.tools.annotation import rejection
from gpuforest.tools.annotation.features import MarkerCounts
from gpuforest.tools.annotation.hierarchy import ROOT
from gpuforest.tools.annotation.reference import ReferenceModel
from gpuforest.tools.annotation.rejection import Thresholds


class Prediction(NamedTuple):
    """A row for each cell."""

    proba: np.ndarray  # (cells, classes) float32
    label: np.ndarray  # a position in `Committee.labels`
    similarity: np.ndarray  # to the likeliest type
    reason: np.ndarray  # a position in `rejection.REASONS`
    reference: np.ndarray  # the one in whose likeliest type the cell is most at home


@dataclass(frozen=True)
class Committee:
    """References that vote together, on given hardware and with given thresholds."""

    references: list[ReferenceModel]
    hardware: dict[str, Any]
    thresholds: Thresholds

    @cached_property
    def classes(self) -> pd.Index:
        return union(reference.types for reference in self.references)

    @cached_property
    def genes(self) -> pd.Index:
        return union(reference.genes for reference in self.references)

    @cached_property
    def labels(self) -> pd.Index:
        """The classes, then the groups, then "unassigned"."""
        groups = union(reference.hierarchy.children for reference in self.references).drop(ROOT)
        return pd.Index([*self.classes, *groups, ROOT], dtype=object).unique()

    def predict(
        self,
        query: GeneMatrix,
        batches: Batches | None = None,
        chosen: np.ndarray | None = None,
        verbose: bool = False,
    ) -> Prediction:
        """Of all cells, or of those in the mask `chosen`, a block at a time."""
        n_cells = query.n_cells if chosen is None else int(chosen.sum())
        result = Prediction(
            np.empty((n_cells, len(self.classes)), np.float32),
            *(np.empty(n_cells, dtype) for dtype in (np.int32, np.float32, np.int8, np.int16)),
        )
        for rows, counts, measured in self.blocks(query, batches, chosen, verbose):
            for whole, part in zip(result, self.predict_counts(counts, measured), strict=True):
                whole[rows] = part
        return result

    def blocks(
        self, query: GeneMatrix, batches: Batches | None, chosen: np.ndarray | None, verbose: bool
    ) -> Iterator[tuple[np.ndarray, sp.csr_array, np.ndarray]]:
        """Yield cells that had the same genes measured: their places, counts, and those genes."""
        batches = batches or Batches(np.zeros(query.n_cells, np.uint8), [query.genes[:0]])
        chosen = np.ones(query.n_cells, bool) if chosen is None else chosen
        measured = [self.genes.isin(query.genes.difference(gone)) for gone in batches.unmeasured]
        width = max(len(self.classes), *(len(reference.markers) for reference in self.references))
        places, start = np.cumsum(chosen) - 1, 0
        for block in query.blocks(self.genes, "Annotating", verbose):
            cells = slice(start, start := start + block.shape[0])
            for batch in np.unique(batches.of_cell[cells]):
                (members,) = np.nonzero((batches.of_cell[cells] == batch) & chosen[cells])
                for rows in (members[some] for some in slices(len(members), width, 1 / 4)):
                    yield places[cells][rows], block[rows], measured[batch]

    def marker_counts(self, counts: sp.csr_array, measured: np.ndarray) -> list[MarkerCounts]:
        """Cells by `genes`, as each reference takes them."""
        return [
            reference.marker_counts(counts[:, own], measured[own])
            for reference, own in zip(self.references, self._columns, strict=True)
        ]

    def predict_counts(self, counts: sp.csr_array, measured: np.ndarray) -> Prediction:
        """Of cells by `genes`, of which only those marked `measured` were."""
        cells = self.marker_counts(counts, measured)
        proba = self._probabilities(cells)
        best, n_cells = proba.argmax(axis=1), len(proba)

        similarity, is_foreign = np.full(n_cells, -1.0), np.zeros(n_cells, bool)
        home = np.zeros(n_cells, np.intp)
        for number, reference in enumerate(self.references):
            codes = pd.Index(reference.types).get_indexer(self.classes)[best]
            found, foreign = reference.evidence.similarity(cells[number], np.maximum(codes, 0))
            closer = (codes >= 0) & (found > similarity)
            similarity[closer], is_foreign[closer], home[closer] = (
                found[closer],
                foreign[closer],
                number,
            )

        is_empty = ~np.any([own.counts.any(axis=1) for own in cells], axis=0)
        reason = self.thresholds.reasons(proba.max(axis=1), similarity, is_foreign, is_empty)
        label = np.where(reason == rejection.MATCHES, best, self.labels.get_loc(ROOT))
        may_be_grouped = (reason != rejection.MATCHES) & ~is_empty
        may_be_grouped &= similarity >= self.thresholds.group_similarity
        for number, reference in enumerate(self.references):
            rows = may_be_grouped & (home == number)
            groups = rejection.narrowest_groups(reference.hierarchy, proba[rows], self.classes)
            label[rows] = self.labels.get_indexer(groups)
        return Prediction(proba, label, similarity, reason, home)

    @cached_property
    def _columns(self) -> list[np.ndarray]:
        return [self.genes.get_indexer(reference.genes) for reference in self.references]

    def _probabilities(self, cells: list[MarkerCounts]) -> np.ndarray:
        """Each type gets the weighted mean over the references that have it."""
        proba, voters = (
            np.zeros((len(cells[0].depth), len(self.classes))),
            np.zeros(len(self.classes)),
        )
        for reference, own in zip(self.references, cells, strict=True):
            votes = reference.predict_proba(own, self.hardware)
            if len(self.references) > 1:
                votes *= reference.weight(own, votes.argmax(axis=1))[:, None]
            columns = self.classes.get_indexer(reference.types)
            proba[:, columns] += votes
            voters[columns] += 1
        proba /= voters
        return (proba / proba.sum(axis=1, keepdims=True)).astype(np.float32)


def union(lists: Iterable[Iterable[str]]) -> pd.Index:
    """The distinct names, sorted."""
    return pd.Index(sorted(set().union(*lists)), dtype=object)
