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
from gpuforest.tools.annotation.features import MarkerCounts
from gpuforest.tools.annotation.hierarchy import ROOT
from gpuforest.tools.annotation.reference import ReferenceModel
from gpuforest.tools.annotation.rejection import Thresholds

COSINE_WEIGHT, SIMILARITY_WEIGHT = 40, 2  # in the logarithm of a reference's weight


class Prediction(NamedTuple):
    """A row for each cell."""

    proba: np.ndarray  # (cells, classes) float32
    label: np.ndarray  # a position in `Committee.labels`
    similarity: np.ndarray  # to the likeliest type
    reason: np.ndarray  # a position in `rejection.REASONS`
    reference: np.ndarray  # the position of the one that decided the label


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
        votes = [
            reference.predict_proba(own, self.hardware)
            for reference, own in zip(self.references, cells, strict=True)
        ]
        proba = self._combined(votes, self._weights(counts, measured, cells, votes))
        best = proba.argmax(axis=1)

        # Of the references that have the winning type, the one that is surest of it decides.
        codes = [pd.Index(each.types).get_indexer(self.classes)[best] for each in self.references]
        scores = [
            np.where(code >= 0, own[np.arange(len(best)), code], -1)
            for code, own in zip(codes, votes, strict=True)
        ]
        decider = np.argmax(scores, axis=0)
        label, reason = np.empty((2, len(best)), np.intp)
        similarity = np.empty(len(best))
        for number, reference in enumerate(self.references):
            rows = decider == number
            names, similarity[rows], reason[rows] = reference.decide(
                cells[number].take(rows), votes[number][rows], codes[number][rows], self.thresholds
            )
            label[rows] = self.labels.get_indexer(names)
        return Prediction(proba, label, similarity, reason, decider)

    @cached_property
    def _columns(self) -> list[np.ndarray]:
        return [self.genes.get_indexer(reference.genes) for reference in self.references]

    def _weights(
        self,
        counts: sp.csr_array,
        measured: np.ndarray,
        cells: list[MarkerCounts],
        votes: list[np.ndarray],
    ) -> np.ndarray:
        """(references, cells): a reference counts for less, the stranger a cell is to it.

        One that lacks a cell's type still offers its nearest, and cannot know what sets the two
        apart. So the offers are compared on the markers of all references.
        """
        if len(self.references) == 1:
            return np.ones((1, counts.shape[0]))
        is_common = np.all([self.genes.isin(each.genes) for each in self.references], axis=0)
        is_marker = self.genes.isin(union(each.marker_names for each in self.references))
        (columns,) = np.nonzero(is_common & is_marker & measured)
        roots = counts[:, columns].sqrt()
        lengths = np.maximum(np.sqrt(roots.power(2).sum(axis=1)), 1e-9)

        weights = []
        for reference, own, proba in zip(self.references, cells, votes, strict=True):
            best = proba.argmax(axis=1)
            if reference.correlation is not None:
                values = reference.ensemble.features.of(own)
                weights.append(reference.correlation.weight(values, reference.means, best))
                continue
            products = roots @ reference.root_profiles(self.genes[columns]).T
            cosine = products[np.arange(len(best)), best] / lengths
            similarity, _ = reference.evidence.similarity(own, best)
            weights.append(np.exp(COSINE_WEIGHT * cosine + SIMILARITY_WEIGHT * similarity))
        return np.array(weights)

    def _combined(self, votes: list[np.ndarray], weights: np.ndarray) -> np.ndarray:
        """Each type gets the weighted mean over the references that have it."""
        proba, voters = np.zeros((len(votes[0]), len(self.classes))), np.zeros(len(self.classes))
        for reference, own, weight in zip(self.references, votes, weights, strict=True):
            columns = self.classes.get_indexer(reference.types)
            proba[:, columns] += weight[:, None] * own
            voters[columns] += 1
        proba /= voters
        return (proba / proba.sum(axis=1, keepdims=True)).astype(np.float32)


def union(lists: Iterable[Iterable[str]]) -> pd.Index:
    """The distinct names, sorted."""
    return pd.Index(sorted(set().union(*lists)), dtype=object)
