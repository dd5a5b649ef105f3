"""Each cell on its own: the vote of the references, and whether the cell keeps its type."""

from collections.abc import Iterable, Iterator, Sequence
from numbers import Real
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from gpuforest.data.matrix import GeneMatrix
from gpuforest.data.padding import PaddedBatches
from gpuforest.tools.annotation.cells import CellBlock, CellReader
from gpuforest.tools.annotation.hierarchy import ROOT
from gpuforest.tools.annotation.reference import Reference, common_genes
from gpuforest.tools.annotation.similarity import proportions
from gpuforest_kernels.tables import Processor

STRICTNESS = 0.5
REASONS = (
    "matches its type",
    "lies between types",
    "lacks its type's markers",
    "has other types' markers",
    "has no markers",
    "is in a new population",
    "is in a population of doublets",
)
MATCHES, BETWEEN_TYPES, LACKS_MARKERS, FOREIGN_MARKERS, NO_MARKERS = range(5)
NEW_POPULATION, TWO_TYPES = 5, 6


class Thresholds(NamedTuple):
    """The least that a cell or a population needs, and the most novelty that it may have."""

    score: float  # for a type
    similarity: float  # for a type
    group_similarity: float  # for a group
    population_similarity: float  # the mean of a population
    support: float  # the share of like cells with a cell's type, for its score not to matter
    novelty: float  # see `populations.novelty`

    @classmethod
    def at(cls, strictness: float) -> Self:
        """The thresholds rise in proportion to the strictness, so 0 rejects only empty cells."""
        is_number = isinstance(strictness, Real) and not isinstance(strictness, bool)
        if not (is_number and 0 <= strictness <= 1):
            raise ValueError(f"strictness must be a number from 0 to 1, not {strictness!r}.")
        for_cells = min(1.1 * strictness, 0.95), 0.68 * strictness, 0.8 * strictness
        novelty = 0.44 / strictness if strictness else np.inf
        return cls(*for_cells, 0.3 * strictness, 0.2 * strictness, novelty)


class Prediction(NamedTuple):
    """A row for each cell."""

    proba: np.ndarray  # (cells, classes) float32
    best: np.ndarray  # a position among the classes
    label: np.ndarray  # a position in `labels_of`
    reason: np.ndarray  # a position in `REASONS`
    kept: np.ndarray  # the share of its likeliest type's markers that it has
    loss: np.ndarray  # of similarity, for the markers of other types that it has
    reference: np.ndarray  # the position of the one that decided the label
    fingerprint: np.ndarray  # see `CellBlock.fingerprints`

    def take(self, chosen: np.ndarray) -> "Prediction":
        return self if chosen.all() else Prediction._make(field[chosen] for field in self)

    @property
    def score(self) -> np.ndarray:
        return self.proba[np.arange(len(self.best)), self.best]

    @property
    def similarity(self) -> np.ndarray:
        return np.clip(self.kept - self.loss, 0, 1)

    @property
    def raw_similarity(self) -> np.ndarray:
        """The similarity before it is clipped, with only outliers of the loss cut off."""
        return self.kept - self.loss.clip(-0.6, 2)


def union(lists: Iterable[Iterable[str]]) -> pd.Index:
    """The distinct names, sorted."""
    return pd.Index(sorted(set().union(*lists)), dtype=object)


def classes_of(references: Sequence[Reference]) -> pd.Index:
    """All types, but for the coarse ones that stand for several others."""
    return union(set(each.types).difference(each.subtypes) for each in references)


def labels_of(references: Sequence[Reference]) -> pd.Index:
    """The classes, then the groups, then "unassigned"."""
    groups = union(reference.hierarchy.children for reference in references).drop(ROOT)
    return pd.Index([*classes_of(references), *groups, ROOT], dtype=object).unique()


def predict(
    references: Sequence[Reference],
    processor: Processor,
    query: GeneMatrix,
    strictness: float = STRICTNESS,
    batches: PaddedBatches | None = None,
    chosen: np.ndarray | None = None,
    verbose: int = 0,
) -> Prediction:
    """Predict all cells, or those in the mask `chosen`, a block at a time."""
    chosen = np.ones(query.n_cells, bool) if chosen is None else chosen
    places, n_cells = np.cumsum(chosen) - 1, int(chosen.sum())
    proba = np.empty((n_cells, len(classes_of(references))), np.float32)
    kinds = np.int32, np.int32, np.int8, np.float32, np.float32, np.int16, np.int64
    result = Prediction(proba, *(np.empty(n_cells, kind) for kind in kinds))
    for rows, cells in read_blocks(references, processor, query, batches, chosen, verbose):
        found = predict_block(references, cells, Thresholds.at(strictness))
        for whole, part in zip(result, found, strict=True):
            whole[places[rows]] = part
    return result


def read_blocks(
    references: Sequence[Reference],
    processor: Processor,
    query: GeneMatrix,
    batches: PaddedBatches | None,
    chosen: np.ndarray,
    verbose: int = 0,
) -> Iterator[tuple[np.ndarray, list[CellBlock]]]:
    """Yield cells that had the same genes measured: their numbers, and each reference's view."""
    for number, lacking in enumerate(batches.unmeasured if batches else [query.genes[:0]]):
        matrix = query.without(lacking, "")
        readers = [CellReader(processor, matrix, r.abundance.index, r.shares) for r in references]
        own = chosen & (batches.of_cell == number) if batches else chosen
        for rows, block in query.stored(own, "Annotating", verbose):
            yield rows, [reader.read(rows, block) for reader in readers]


def predict_block(
    references: Sequence[Reference], cells: list[CellBlock], thresholds: Thresholds
) -> Prediction:
    """Predict one block. The reference that is surest of a cell's likeliest type labels it."""
    classes, labels = cells[0].cached(
        "names", lambda: (classes_of(references), labels_of(references))
    )
    votes = [each.predict_proba(own) for each, own in zip(references, cells, strict=True)]
    if len(references) == 1 and list(classes) == references[0].types:
        proba = votes[0].astype(np.float32)
    else:
        proba = _combined(references, cells, votes).astype(np.float32)
    best = proba.argmax(axis=1)
    codes = [pd.Index(each.types).get_indexer(classes)[best] for each in references]
    scores = [
        np.where(code >= 0, own[np.arange(len(best)), code], -1)
        for code, own in zip(codes, votes, strict=True)
    ]
    decider, (label, reason) = np.argmax(scores, axis=0), np.empty((2, len(best)), np.intp)
    kept, loss = np.empty((2, len(best)))
    for number, reference in enumerate(references):
        (rows,) = np.nonzero(decider == number)
        label[rows], reason[rows], kept[rows], loss[rows] = _decide(
            reference, cells[number], rows, votes[number], codes[number][rows], thresholds, labels
        )
    return Prediction(proba, best, label, reason, kept, loss, decider, cells[0].fingerprints())


def _combined(
    references: Sequence[Reference], cells: list[CellBlock], votes: list[np.ndarray]
) -> np.ndarray:
    """Each type gets the weighted mean over the references that have it.

    A coarse type's vote is shared out among its fine types as the other references suggest.
    """

    def common_markers() -> pd.Index:
        return union(each.marker_names for each in references).intersection(
            common_genes(references)
        )

    classes, genes = classes_of(references), cells[0].cached("common markers", common_markers)
    proba, n_voters = np.zeros((len(votes[0]), len(classes))), np.zeros(len(classes))
    coarse = []
    for reference, own, vote in zip(references, cells, votes, strict=True):
        vote = reference.weight(own, vote.argmax(axis=1), genes)[:, None] * vote
        columns = classes.get_indexer(reference.types)
        proba[:, columns[columns >= 0]] += vote[:, columns >= 0]
        n_voters[columns[columns >= 0]] += 1
        for name, fine in reference.subtypes.items():
            coarse.append((classes.get_indexer(fine), vote[:, [reference.types.index(name)]]))
    for columns, vote in coarse:
        proba[:, columns] += vote * proba[:, columns] / proba[:, columns].sum(axis=1, keepdims=True)
        n_voters[columns] += 1
    return proportions(proba / n_voters)


def _decide(
    reference: Reference,
    cells: CellBlock,
    rows: np.ndarray,
    votes: np.ndarray,
    best: np.ndarray,
    thresholds: Thresholds,
    labels: pd.Index,
) -> tuple[np.ndarray, ...]:
    """The label and the reason of the cells in `rows`, and the terms of their similarity."""
    votes = reference.calibrated(votes)
    kept, loss, has_markers = reference.similarity_terms(cells, rows, best)
    is_unlike = np.maximum(kept - loss, 0) < thresholds.similarity
    is_unsure = votes[rows, best] < thresholds.score
    reason = np.select(
        [has_markers == 0, is_unlike & (loss > 1 - kept), is_unlike, is_unsure],
        [NO_MARKERS, FOREIGN_MARKERS, LACKS_MARKERS, BETWEEN_TYPES],
        MATCHES,
    )
    label = np.where(reason == MATCHES, labels.get_indexer(reference.types)[best], len(labels) - 1)
    (rejected,) = np.nonzero((reason != MATCHES) & (reason != NO_MARKERS))
    groups = reference.hierarchy.narrowest(reference.types, votes[rows[rejected]], best[rejected])
    for group in set(groups) - {ROOT}:
        own = rejected[groups == group]
        label[own], own = labels.get_loc(group), own[is_unlike[own]]
        shown, foreign, _ = reference.similarity_terms(cells, rows[own], best[own], group)
        label[own[shown - np.maximum(foreign, 0) < thresholds.group_similarity]] = len(labels) - 1
    return label, reason, kept, loss
