"""How much a cell is like a given type. This is what exposes types that the reference lacks.

Probabilities cannot: they say which type is nearest, however far away it is. Nor can a distance,
which grows as much with a change of depth or platform as with a change of type. Two things hardly
move with those: a cell shows the markers of its type, and it does not show those of other types.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from gpuforest.model.archive import Serializable, State, require
from gpuforest.tools.annotation.features import MarkerCounts
from gpuforest.tools.annotation.profiles import Profiles
from gpuforest.tools.annotation.state import indices, numbers

RIVALS, GENES_A_RIVAL = 8, 12  # a type's own markers are its best against each of its nearest types
FOREIGN_LEVEL = 0.15  # a marker is foreign to a type that has under this share of its top level
FOREIGN_PENALTY = 0.2  # of similarity, for each standard deviation of foreign markers
PLATFORM_SPREAD = 0.5  # added to that, over the root of the number of markers that average it out
PANEL_GENES = 200  # fewer markers count as this many, or a panel could reject nothing
USUAL_OWN = 0.7  # assumed of a type that has no held-out cells, whose foreign markers do not count
PRIOR_CELLS = 3  # a type's spread is mixed with so many cells' worth of that of all types


class Evidence(NamedTuple):
    """For each of some cells, against one type each."""

    own: np.ndarray  # 1 if it shows the type's markers as expected, and 0 if as the rivals do
    foreign: np.ndarray  # the share of its markers, by their square roots, that the type lacks


@dataclass(frozen=True)
class MarkerEvidence(Serializable, tag="MarkerEvidence"):
    """What each type's cells should show, and how far held-out cells of it did."""

    shares: np.ndarray  # (types, markers) each one's mean share of a cell's counts
    own_genes: np.ndarray  # (types, pairs) markers that set the type apart from a rival
    rivals: np.ndarray  # (types, pairs) that rival
    depth: float  # the molecules of the reference's median cell
    usual_own: np.ndarray  # (types,) the median of `Evidence.own`
    usual_foreign: np.ndarray  # (types,) the median of `Evidence.foreign`
    foreign_spread: np.ndarray  # (types,) its standard deviation

    @classmethod
    def of(cls, profiles: Profiles, depth: float) -> Self:
        """From profiles on the markers. It is not yet calibrated."""
        n_types = len(profiles.share)
        roots = np.sqrt(_proportions(profiles.share))
        closeness = roots @ roots.T
        np.fill_diagonal(closeness, -np.inf)
        nearest = np.argsort(-closeness, axis=1, kind="stable")[:, : min(RIVALS, n_types - 1)]
        effects = (profiles.effects_against(own, others) for own, others in enumerate(nearest))
        genes = np.array(
            [np.argsort(-e, axis=1, kind="stable")[:, :GENES_A_RIVAL] for e in effects]
        )
        return cls(
            profiles.share.astype(np.float32),
            genes.reshape(n_types, -1),
            np.repeat(nearest, genes.shape[2], axis=1),
            depth,
            usual_own=np.full(n_types, USUAL_OWN),
            usual_foreign=np.ones(n_types),
            foreign_spread=np.full(n_types, 1e6),
        )

    def calibrated(self, evidence: Evidence, codes: np.ndarray) -> Self:
        """With what is usual taken from the `evidence` of cells against their own types."""
        own, foreign, spread = map(
            np.copy, (self.usual_own, self.usual_foreign, self.foreign_spread)
        )
        for code in np.unique(codes):
            own[code], foreign[code] = (np.median(values[codes == code]) for values in evidence)
        floor = PLATFORM_SPREAD / np.sqrt(max(self.shares.shape[1], PANEL_GENES))
        squares = (evidence.foreign - foreign[codes]) ** 2
        for code in np.unique(codes):
            total = squares[codes == code].sum() + PRIOR_CELLS * squares.mean()
            spread[code] = np.sqrt(total / (np.sum(codes == code) + PRIOR_CELLS)) + floor
        return replace(
            self, usual_own=np.maximum(own, 0.05), usual_foreign=foreign, foreign_spread=spread
        )

    def similarity(
        self, cells: MarkerCounts, codes: np.ndarray, group: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """From 0 for no likeness to the type in `codes`, to 1 for a typical cell of it.

        Also returns whether a cell lost more by showing foreign markers than by lacking its own.
        With a `group` of types, what sets those apart from each other does not count.
        """
        evidence = self.evidence(cells, codes, group)
        own = np.minimum(evidence.own / self.usual_own[codes], 1.3)
        excess = (evidence.foreign - self.usual_foreign[codes]) / self.foreign_spread[codes]
        loss = FOREIGN_PENALTY * (excess if group is None else np.maximum(excess, 0))
        return np.clip(own - loss, 0, 1) * cells.counts.any(axis=1), loss > 1 - own

    def evidence(
        self, cells: MarkerCounts, codes: np.ndarray, group: np.ndarray | None = None
    ) -> Evidence:
        own, foreign = np.empty((2, len(codes)))
        is_foreign, counted = self.foreign_genes(), np.ones(self.rivals.shape, bool)
        if group is not None:
            is_foreign[group] = is_foreign[group].all(axis=0)
            counted = ~np.isin(self.rivals, group)
            counted[~counted.any(axis=1)] = True  # all of a type's rivals are in the group
        for code in np.unique(codes):
            (rows,) = np.nonzero(codes == code)
            some = cells.take(rows)
            shown, expected = (terms @ counted[code] for terms in self.own_terms(some, code))
            own[rows] = np.where(expected > 1e-9, shown / np.maximum(expected, 1e-9), 1)
            # A deeper cell has stray molecules of more genes. Scaled down to the reference's depth
            # they fall below 1, where this stand-in for the square root does not magnify them.
            scaled = some.counts * (self.depth / np.maximum(some.depth, self.depth))[:, None]
            roots = scaled / np.sqrt(scaled + 1)
            # A trace of a gene, far below the level in the type that it marks, counts for little.
            trace = np.outer(some.depth, FOREIGN_LEVEL * self.shares.max(axis=0))
            clear = roots * some.counts / np.maximum(some.counts + trace, 1e-9)
            foreign[rows] = clear @ is_foreign[code] / np.maximum(roots.sum(axis=1), 1e-9)
        return Evidence(own, foreign)

    def foreign_genes(self) -> np.ndarray:
        """(types, markers): whether a gene is much higher in some other type."""
        proportions = _proportions(self.shares)
        return proportions < FOREIGN_LEVEL * proportions.max(axis=0)

    def own_terms(self, cells: MarkerCounts, code: int) -> tuple[np.ndarray, np.ndarray]:
        """How far each of a type's `own_genes` is above its rival's level, and should be.

        A count x scores x / (x + m + 1), where m is the type's mean count at the cell's depth, so
        that no one gene can make up for the others. If m is 3, a cell of the type should score
        about 3 / 8. A cell with x = 0 scores 0, one with x = 4 scores 1 / 2, and none reaches 1.
        """
        genes = self.own_genes[code]
        own = self.shares[code, genes].astype(np.float64)
        rival = np.minimum(self.shares[self.rivals[code], genes], own)
        weight = np.log((own + 1e-5) / (rival + 1e-5)).clip(0, 3) * cells.measured[genes]
        own, rival = (np.outer(cells.depth, share) for share in (own, rival))
        # With Poisson noise, the mean score of a count is close to that of its mean, with 2 for 1.
        low, high = (mean / (mean + own + 2) for mean in (rival, own))
        counts = cells.counts[:, genes]
        return (counts / (counts + own + 1) - low) * weight, (high - low) * weight

    def _state(self) -> State:
        return dict(vars(self))

    @classmethod
    def _from_state(cls, state: State) -> Self:
        self = cls(**state)
        (n_types, n_markers), n_pairs = self.shares.shape, self.rivals.shape[1]
        numbers(self.shares, n_types, n_markers, least=0)
        indices(self.own_genes, n_types, n_pairs, below=n_markers)
        indices(self.rivals, n_types, n_pairs, below=n_types)
        require(isinstance(self.depth, float) and 1 <= self.depth < 1e12, "a depth is out of range")
        numbers(self.usual_own, n_types, least=1e-3)
        numbers(self.usual_foreign, n_types)
        numbers(self.foreign_spread, n_types, least=1e-3)
        return self


def _proportions(shares: np.ndarray) -> np.ndarray:
    return shares / np.maximum(shares.sum(axis=1, keepdims=True), 1e-12)
