"""What is learned from one reference."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gpuforest.data.padding import Expected
from gpuforest.model.archive import Serializable, State, require
from gpuforest.tools.annotation import format_1
from gpuforest.tools.annotation.blend import Blend
from gpuforest.tools.annotation.ensemble import MarkerEnsemble
from gpuforest.tools.annotation.features import MarkerCounts, as_molecules
from gpuforest.tools.annotation.hierarchy import ROOT, Hierarchy
from gpuforest.tools.annotation.rejection import (
    BETWEEN_TYPES,
    MATCHES,
    Thresholds,
    narrowest_groups,
)
from gpuforest.tools.annotation.similarity import MarkerEvidence
from gpuforest.tools.annotation.state import names, numbers, positions, texts


@dataclass(frozen=True)
class ReferenceModel(Serializable, tag="ReferenceModel"):
    """The blended ensemble picks a cell's type, and the marker evidence says how like it it is."""

    types: list[str]
    genes: list[str]  # a cell's depth is counted over these
    shares: np.ndarray  # (genes,) each one's mean share of a cell's counts
    markers: np.ndarray  # positions in `genes`
    means: np.ndarray  # (types, markers) of log-normalised values
    effects: np.ndarray  # (types, markers) see `Profiles.effects`
    ensemble: MarkerEnsemble
    blend: Blend
    evidence: MarkerEvidence
    hierarchy: Hierarchy
    checks: list[str]
    depth: tuple[int, ...]  # as `survey.Depth`
    correlation: format_1.CentroidCorrelation | None = None

    def marker_counts(self, counts: sp.csr_array, measured: np.ndarray) -> MarkerCounts:
        """From cells by `genes`, of which only those marked `measured` were."""
        molecules = as_molecules(counts)
        # The measured genes are taken to be the part of a cell that they are in the reference.
        depth = molecules.sum(axis=1) / max(1 - self.shares[~measured].sum(), 1e-4)
        return MarkerCounts(molecules[:, self.markers].toarray(), depth, measured[self.markers])

    def predict_proba(self, cells: MarkerCounts, hardware: dict[str, Any]) -> np.ndarray:
        return self.blend.predict_proba(self.ensemble.predict_proba(cells, hardware))

    def decide(
        self, cells: MarkerCounts, proba: np.ndarray, best: np.ndarray, thresholds: Thresholds
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each cell's label, its similarity to the type in `best`, and its place in `REASONS`."""
        if self.blend.pooling == "mean":  # not calibrated, and far too timid for the thresholds
            proba = proba**3 / (proba**3).sum(axis=1, keepdims=True)
        similarity, is_foreign = self.evidence.similarity(cells, best)
        score, is_empty = proba[np.arange(len(best)), best], cells.counts.sum(axis=1) == 0
        reason = thresholds.reasons(score, similarity, is_foreign, is_empty)
        label = np.where(reason == MATCHES, np.array(self.types, object)[best], ROOT)
        (rejected,) = np.nonzero((reason != MATCHES) & ~is_empty)
        groups = narrowest_groups(self.hierarchy, self.types, proba[rejected], best[rejected])
        for group in set(groups) - {ROOT}:
            rows = rejected[groups == group]
            members = pd.Index(self.types).get_indexer(self.hierarchy.types_under[group])
            to_group, _ = self.evidence.similarity(cells.take(rows), best[rows], members)
            fits = (to_group >= thresholds.group_similarity) | (reason[rows] == BETWEEN_TYPES)
            label[rows[fits]] = group
        return label, similarity, reason

    def root_profiles(self, genes: pd.Index) -> np.ndarray:
        """(types, genes): the square roots of their shares, scaled to length 1 in each type.

        A gene that is no marker is taken to be alike in all types.
        """
        shares = np.tile(self.abundance[genes], (len(self.types), 1))
        columns = self.marker_names.get_indexer(genes)
        shares[:, columns >= 0] = self.evidence.shares[:, columns[columns >= 0]]
        return np.sqrt(shares / np.maximum(shares.sum(axis=1, keepdims=True), 1e-12))

    @property
    def marker_names(self) -> pd.Index:
        return self.abundance.index[self.markers]

    @property
    def abundance(self) -> pd.Series:
        return pd.Series(self.shares, pd.Index(self.genes, dtype=object))

    def expected(self) -> Expected:
        """What a query of the same tissue has, whatever its types."""
        differs = self.means.min(axis=0) < 0.3 * self.means.max(axis=0)
        specific = self.marker_names[differs | (self.effects.max(axis=0) > 0.75)]
        return Expected.from_abundance(self.abundance, specific)

    def marker_table(self) -> pd.DataFrame:
        """A row for each type and marker."""
        shares = self.evidence.shares.astype(np.float64)
        others = (shares.sum(axis=0) - shares) / (len(shares) - 1)
        return pd.DataFrame(
            {
                "type": np.repeat(np.array(self.types, object), len(self.markers)),
                "gene": np.tile(self.marker_names, len(self.types)),
                "effect": self.effects.ravel(),
                "log2_fold_change": np.log2((shares + 1e-5) / (others + 1e-5)).ravel(),
                "mean": self.means.ravel(),
                "importance": np.tile(self.ensemble.importances, len(self.types)),
            }
        )

    def _state(self) -> State:
        return dict(vars(self))

    @classmethod
    def _upgrade(cls, state: State, version: int) -> State:
        return format_1.upgraded_reference(state)

    @classmethod
    def _from_state(cls, state: State) -> Self:
        self = cls(**state)
        n_types, n_genes = len(names(self.types)), len(names(self.genes))
        numbers(self.shares, n_genes, least=0)
        texts(self.checks)
        require([type(number) for number in self.depth] == [int, int], "the depth is no numbers")
        require(positions(self.markers)[-1] < n_genes, "a marker is not among the genes")
        require(sorted(self.hierarchy.types_under[ROOT]) == sorted(self.types), "types differ")
        shape = n_types, len(self.markers)
        numbers(self.means, *shape)
        numbers(self.effects, *shape)
        stages = [
            (self.ensemble, MarkerEnsemble),
            (self.blend, Blend),
            (self.evidence, MarkerEvidence),
        ]
        require(all(isinstance(*stage) for stage in stages), "a stage is missing")
        forest = self.ensemble.forest
        require((len(forest.classes_), forest.n_features_in_) == shape, "the forest does not fit")
        require(self.evidence.shares.shape == shape, "the evidence has other genes or types")
        numbers(self.blend.weights, len(self.ensemble.names))
        numbers(self.blend.offsets, n_types)
        if self.correlation is not None:
            numbers(self.correlation.typical, n_types)
        return self
