"""What is learned from one reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import pandas as pd

from gpuforest.data.padding import ExpectedGenes
from gpuforest.model.archive import require
from gpuforest.tools.annotation.cells import CellBlock
from gpuforest.tools.annotation.classifier import Classifier, LinearMember, Markers, linear_proba
from gpuforest.tools.annotation.hierarchy import ROOT, Hierarchy
from gpuforest.tools.annotation.records import (
    Record,
    check_floats,
    check_indices,
    check_kind,
    check_names,
    check_sorted,
)
from gpuforest.tools.annotation.similarity import proportions

MIN_FAMILY_PROBABILITY = 0.05  # by the router, for a family's classifier to be asked
COSINE_WEIGHT, SIMILARITY_WEIGHT = 40, 2  # in the logarithm of a reference's weight in a vote


@dataclass(frozen=True, eq=False)
class Reference(Record, tag="Reference"):
    """One data set's types, in *families* of relatives that each have a classifier.

    A classifier also knows the nearest types of other families. The router, a linear discriminant
    of all types, says which classifiers to ask. A small reference is one family, and needs none.
    """

    types: list[str]
    genes: list[str]  # a cell's depth is counted over these
    shares: np.ndarray  # (genes,) each one's mean share of a cell's counts
    profiled: np.ndarray  # positions in `genes`
    profiles: np.ndarray  # (types, profiled) their mean shares in each type
    markers: Markers  # of all types together
    router: list[LinearMember]  # one or none
    family: np.ndarray  # (types,) a position in `classifiers`
    classifiers: list[Classifier]
    hierarchy: Hierarchy
    subtypes: dict[str, list[str]]  # of its coarse types, the fine ones that other references have
    checks: list[str]
    depth: tuple[int, ...]  # as `survey.Depth`

    def predict_proba(self, cells: CellBlock) -> np.ndarray:
        """(cells, types): the mean over the classifiers, weighted as the router says."""
        everyone = np.arange(len(cells))
        if not self.router:
            return self.classifiers[0].predict_proba(cells, everyone)
        features = self.markers.features(cells, everyone)
        by_type = cells.processor.download(linear_proba(self.router, self.markers, cells, features))
        order = np.argsort(self.family, kind="stable")
        firsts = np.searchsorted(self.family[order], range(len(self.classifiers)))
        weights = np.add.reduceat(by_type[:, order], firsts, axis=1)
        weights *= weights >= np.minimum(weights.max(axis=1, keepdims=True), MIN_FAMILY_PROBABILITY)
        proba = np.zeros(by_type.shape)
        for classifier, weight in zip(self.classifiers, proportions(weights).T, strict=True):
            if len(rows := np.flatnonzero(weight)):
                own = classifier.predict_proba(cells, rows)
                proba[np.ix_(rows, classifier.types)] += weight[rows, None] * own
        return proba

    def calibrated(self, proba: np.ndarray) -> np.ndarray:
        """`predict_proba`'s result as thresholds take it. The blend has already calibrated it."""
        return proba

    def similarity_terms(
        self, cells: CellBlock, rows: np.ndarray, codes: np.ndarray, group: str | None = None
    ) -> np.ndarray:
        """(3, rows): the two `MarkerEvidence.terms` for each cell's type, and `has_markers`."""
        found = np.empty((3, len(rows)))
        members = np.isin(self.types, [] if group is None else self.hierarchy.types_under[group])
        for number, classifier in enumerate(self.classifiers):
            if len(some := np.flatnonzero(self.family[codes] == number)):
                own = np.searchsorted(classifier.types, codes[some])
                genes = classifier.markers.genes
                inside = tuple(np.flatnonzero(members[classifier.types]).tolist())
                evidence = classifier.evidence.of(cells, rows[some], genes, own, inside)
                found[:, some] = *classifier.evidence.terms(evidence, own), evidence.has_markers
        return found

    def weight(self, cells: CellBlock, best: np.ndarray, genes: pd.Index) -> np.ndarray:
        """This reference's weight in a vote: the higher, the more like its `best` type a cell is.

        A reference that lacks a cell's type still offers its nearest, and cannot know what sets
        the two apart. So the offers are compared on `genes`, the markers of all references.
        """
        rows, columns = np.arange(len(cells)), self.abundance.index.get_indexer(genes)

        def root_profiles() -> tuple[np.ndarray, np.ndarray]:
            roots = np.sqrt(proportions(self.shares_of(columns[cells.order(columns)]))).T
            return cells.processor.upload(
                (np.ascontiguousarray(roots, "f4"), np.zeros(len(self.types)))
            )

        cosines = cells.multiply(cells.roots(rows, columns), *cells.cached(self, root_profiles))
        cosine = cells.processor.download(cosines)[rows, best]
        kept, loss, _ = self.similarity_terms(cells, rows, best)
        return np.exp(COSINE_WEIGHT * cosine + SIMILARITY_WEIGHT * np.clip(kept - loss, 0, 1))

    def shares_of(self, genes: np.ndarray) -> np.ndarray:
        """(types, genes). A gene that has no profile is taken to be alike in all types."""
        columns = pd.Index(self.profiled).get_indexer(genes)
        return np.where(columns >= 0, self.profiles[:, columns], self.shares[genes]).astype(float)

    @cached_property
    def abundance(self) -> pd.Series:
        return pd.Series(self.shares, pd.Index(self.genes, dtype=object))

    @cached_property
    def marker_names(self) -> pd.Index:
        """The genes that the router or any classifier decides by."""
        each = [self.markers.genes, *(classifier.markers.genes for classifier in self.classifiers)]
        return self.abundance.index[np.unique(np.concatenate(each))]

    def expected(self) -> ExpectedGenes:
        """What a query of the same tissue has, whatever its types."""
        means, effects = self.markers.means, self.markers.effects
        differs = (means.min(axis=0) < 0.3 * means.max(axis=0)) | (effects.max(axis=0) > 0.75)
        specific = self.markers.genes[differs]
        if self.router:  # whose markers are few of the genes that differ between families
            differs = self.profiles.min(axis=0) < 0.1 * self.profiles.max(axis=0)
            specific = np.union1d(specific, self.profiled[differs])
        return ExpectedGenes.from_abundance(self.abundance, self.abundance.index[specific])

    def _check(self) -> None:
        n_types, n_genes = check_names(self.types, 2), check_names(self.genes, 2)
        check_names(self.checks)
        require(
            all(k in self.types and check_names(v, 2) for k, v in self.subtypes.items()),
            "no subtypes",
        )
        check_floats(self.shares, n_genes, minimum=0)
        check_floats(self.profiles, n_types, check_sorted(self.profiled, n_genes), minimum=0)
        require([type(number) for number in self.depth] == [int, int], "the depth is no numbers")
        require(sorted(self.hierarchy.types_under[ROOT]) == sorted(self.types), "types differ")
        check_kind([self.markers], Markers)
        check_kind(self.router, LinearMember)
        check_kind(self.classifiers, Classifier)
        shapes = {self.markers.means.shape, *(member.centroids.shape for member in self.router)}
        require(shapes == {(n_types, check_sorted(self.markers.genes, n_genes))}, "markers differ")
        require(len(self.router) == (len(self.classifiers) > 1), "the router does not fit")
        check_indices(self.family, n_types, below=len(self.classifiers))
        for number, classifier in enumerate(self.classifiers):
            check_sorted(classifier.types, n_types)
            check_sorted(classifier.markers.genes, n_genes)
            (own,) = np.nonzero(self.family == number)
            require(len(own) and np.isin(own, classifier.types).all(), "a family lacks its types")


def common_genes(references: Sequence[Reference]) -> pd.Index:
    return reduce(pd.Index.intersection, (reference.abundance.index for reference in references))
