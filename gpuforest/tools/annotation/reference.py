"""What is learned from one reference, and how it judges cells."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gpuforest.data.matrix import CELL_TOTAL, log_normalise
from gpuforest.data.padding import Expected
from gpuforest.model.archive import Serializable, State, require
from gpuforest.tools.annotation.ensemble import Ensemble
from gpuforest.tools.annotation.hierarchy import ROOT, Hierarchy
from gpuforest.tools.annotation.likeness import Likeness
from gpuforest.tools.annotation.state import names, numbers, positions, texts


class Verdict(NamedTuple):
    """One reference's opinion of some cells."""

    proba: np.ndarray  # (cells, its types)
    label: np.ndarray  # the likeliest type, a group that holds it, or "unassigned"
    likeness: np.ndarray  # z-score against the likeliest type


@dataclass(frozen=True)
class ReferenceModel(Serializable):
    """A flat ensemble picks the type, and the hierarchy's ensembles say how far to trust it."""

    types: list[str]
    genes: list[str]  # cells are normalised over these
    shares: np.ndarray  # (genes,) each one's mean share of a cell's counts
    markers: np.ndarray  # positions in `genes` of the columns that the ensembles choose from
    flat: Ensemble
    effects: np.ndarray  # (types, flat.columns) see Profiles.effects
    hierarchy: Hierarchy
    nodes: dict[str, Ensemble]  # by group; classes follow hierarchy.types_under[group]
    likeness: Likeness  # on flat.columns
    # Thresholds, each a low quantile over the reference's own held-out cells:
    least_votes: dict[str, float]  # by group, for a cell to go on to one of its children
    least_score: float  # of the flat ensemble, for the last step, to the type itself
    least_likeness: float  # likewise
    least_kinship: float  # a lower likeness, for any step at all
    checks: list[str]
    depth: tuple[int, ...]  # as `survey.Depth`

    def judge(self, counts: sp.csr_array, known: np.ndarray, hardware: dict[str, Any]) -> Verdict:
        """Judge cells by `genes`, of which only those marked `known` were measured."""
        # The known genes get the part of the total that they have in the reference.
        total = CELL_TOTAL * (1 - self.shares[~known].sum())
        values = log_normalise(counts, max(total, 1))[:, self.markers].toarray()
        has_markers = values.any(axis=1)
        values[:, ~known[self.markers]] = np.nan

        proba = self.flat.predict_proba(values, hardware)
        best = proba.argmax(axis=1)
        likeness = self.likeness.z_scores(values.take(self.flat.columns, axis=1), best)
        typical = (proba.max(axis=1) >= self.least_score) & (likeness >= self.least_likeness)
        akin = has_markers & (likeness >= self.least_kinship)

        label = np.full(len(best), ROOT, object)
        for group, children in self.hierarchy.children.items():
            (cells,) = np.nonzero((label == group) & akin)
            if not len(cells):
                continue
            branches = self.hierarchy.branches(group, self.types)
            child = branch_of(branches, len(self.types))[best[cells]]
            goes_on = typical[cells] | np.isin(children, list(self.hierarchy.children))[child]
            if group in self.nodes:
                votes = self.nodes[group].predict_proba(values[cells], hardware)
                votes = branch_votes(votes, branches)[np.arange(len(cells)), child]
                goes_on &= votes >= self.least_votes[group]
            label[cells[goes_on]] = np.array(children, object)[child[goes_on]]
        return Verdict(proba, label, likeness)

    @property
    def abundance(self) -> pd.Series:
        return pd.Series(self.shares, pd.Index(self.genes, dtype=object))

    def expected(self) -> Expected:
        """What a query of the same tissue has, whatever its types."""
        means = self.likeness.centroids
        differs = (means.min(axis=0) < 0.3 * means.max(axis=0)) | (self.effects.max(axis=0) > 0.75)
        specific = self.markers[self.flat.columns][differs]
        return Expected.from_abundance(self.abundance, self.abundance.index[specific])

    def marker_table(self) -> pd.DataFrame:
        """A row for each type and each gene of the flat ensemble."""
        genes = np.array(self.genes, object)[self.markers[self.flat.columns]]
        return pd.DataFrame(
            {
                "type": np.repeat(np.array(self.types, object), len(genes)),
                "gene": np.tile(genes, len(self.types)),
                "effect": self.effects.ravel(),
                "mean": self.likeness.centroids.ravel(),
                "importance": np.tile(self.flat.importances, len(self.types)),
            }
        )

    def _state(self) -> State:
        return dict(vars(self))

    @classmethod
    def _upgrade(cls, state: State, version: int) -> State:
        return state | {"depth": (0, 0)} if version == 1 else state

    @classmethod
    def _from_state(cls, state: State) -> Self:
        self = cls(**state)
        n_types, n_genes = len(names(self.types)), len(names(self.genes))
        numbers(self.shares, n_genes)
        texts(self.checks)
        require([type(number) for number in self.depth] == [int, int], "the depth is no numbers")
        require(positions(self.markers)[-1] < n_genes, "a marker is not among the genes")
        under = self.hierarchy.types_under
        require(sorted(under[ROOT]) == sorted(self.types), "the hierarchy has other types")
        for group, ensemble in [(ROOT, self.flat), *self.nodes.items()]:
            require(isinstance(ensemble, Ensemble), "an ensemble is missing")
            require(ensemble.columns[-1] < len(self.markers), "an ensemble has other genes")
            require(ensemble.n_classes == len(under[group]), "an ensemble has other types")
        shape = numbers(self.effects, n_types, len(self.flat.columns)).shape
        require(self.likeness.centroids.shape == shape, "the centroids have other genes or types")
        limits = [self.least_score, self.least_likeness, self.least_kinship]
        limits += [self.least_votes[group] for group in self.nodes]
        require(all(isinstance(limit, float) for limit in limits), "a threshold is not a number")
        return self


def branch_of(branches: list[np.ndarray], n_types: int) -> np.ndarray:
    """The branch that holds each type, or -1."""
    branch = np.full(n_types, -1)
    for number, types in enumerate(branches):
        branch[types] = number
    return branch


def branch_votes(proba: np.ndarray, branches: list[np.ndarray]) -> np.ndarray:
    """Add up a node's probabilities, whose columns are the types of `branches` in order."""
    starts = np.cumsum([0] + [len(types) for types in branches[:-1]])
    return np.add.reduceat(proba, starts, axis=1)
