"""Fitting a `MarkerEvidence`: the markers to ask of each type, and what its cells show of them."""

from dataclasses import replace

import numpy as np

from gpuforest.tools.annotation.fitting.profiles import Profiles
from gpuforest.tools.annotation.similarity import MarkerEvidence, proportions

N_RIVALS, N_GENES_PER_RIVAL = 8, 12  # a type's own markers are its best against its nearest types
PLATFORM_SPREAD = 0.5  # of foreign markers, over the root of the number of markers that average it
MIN_MARKERS = 200  # fewer count as this many, or a panel could reject nothing
PRIOR_OWN = 0.7  # assumed of a type that has no held-out cells, whose foreign markers do not count
N_PRIOR = 3  # a type's spread is mixed with so many cells' worth of that of all types


def uncalibrated(profiles: Profiles, depth: float) -> MarkerEvidence:
    """Choose each type's rivals and its markers against them, from profiles on the markers."""
    n_types, roots = len(profiles.share), np.sqrt(proportions(profiles.share))
    closeness = roots @ roots.T
    np.fill_diagonal(closeness, -np.inf)
    nearest = np.argsort(-closeness, axis=1, kind="stable")[:, : min(N_RIVALS, n_types - 1)]
    effects = np.array([profiles.effects_against(*pair) for pair in enumerate(nearest)])
    genes = np.argsort(-effects, axis=2, kind="stable")[:, :, :N_GENES_PER_RIVAL]
    pairs = genes.reshape(n_types, -1), np.repeat(nearest, genes.shape[2], axis=1)
    usual = (np.full(n_types, value) for value in (PRIOR_OWN, 1.0, 1e6))
    return MarkerEvidence(profiles.share.astype(np.float32), *pairs, depth, *usual)


def calibrated(
    evidence: MarkerEvidence, own: np.ndarray, foreign: np.ndarray, codes: np.ndarray
) -> MarkerEvidence:
    """Learn what is usual for each type, from the `MarkerScores` of cells against their own."""
    usual_own, usual_foreign = evidence.usual_own.copy(), evidence.usual_foreign.copy()
    for code in np.unique(codes):
        usual_own[code] = max(np.median(own[codes == code]), 0.05)
        usual_foreign[code] = np.median(foreign[codes == code])
    squares = (foreign - usual_foreign[codes]) ** 2
    totals, sizes = (np.bincount(codes, terms, len(usual_own)) for terms in (squares, None))
    variance = (totals + N_PRIOR * squares.sum() / max(len(codes), 1)) / (sizes + N_PRIOR)
    floor = PLATFORM_SPREAD / np.sqrt(max(evidence.shares.shape[1], MIN_MARKERS))
    spread = np.where(sizes, np.sqrt(variance) + floor, evidence.foreign_spread)
    return replace(
        evidence, usual_own=usual_own, usual_foreign=usual_foreign, foreign_spread=spread
    )
