"""Cell-type models of formats 1 and 2, which become today's as they are loaded.

Both keep their probabilities. A reference of format 2 is one family, with profiles of its markers
alone. Format 1 had other features, another blend and another vote, which are the subclasses here.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import softmax

from gpuforest.data.matrix import CELL_TOTAL
from gpuforest.engine import backends
from gpuforest.model.archive import UPGRADES, Serializable, State, require
from gpuforest.tools.annotation.cells import CellBlock
from gpuforest.tools.annotation.classifier import (
    Blend,
    Classifier,
    LinearMember,
    Markers,
    classifier_proba,
)
from gpuforest.tools.annotation.fitting.evidence import calibrated, uncalibrated
from gpuforest.tools.annotation.fitting.profiles import Profiles
from gpuforest.tools.annotation.records import check_floats, check_sorted
from gpuforest.tools.annotation.reference import Reference
from gpuforest.tools.annotation.similarity import MarkerEvidence, proportions

DEPTH = 2_000.0  # the molecules of a cell, which format 1 did not keep
N_CELLS_PER_TYPE = 50


class Retired(Serializable):
    """A kind that only an older format has. It is loaded as its bare state."""

    @classmethod
    def _from_state(cls, state: State) -> Any:
        return state


class RetiredReference(Serializable, tag="ReferenceModel"):
    """A reference of format 1 or 2. It is loaded as a `Reference`."""

    @classmethod
    def _from_state(cls, state: State) -> Any:
        ensemble, blend, correlation = state["ensemble"], state["blend"], state["correlation"]
        method = ensemble["features"]["transform"], blend["pooling"]
        require(method == (("log1p", "mean") if correlation else ("sqrt", "log")), "it is unknown")
        if correlation:
            blend["weights"] = blend["weights"] / blend["weights"].sum()
        markers = (LogMarkers if correlation else Markers)._from_state(
            {"genes": state["markers"], "abundance": ensemble["features"]["abundance"]}
            | {name: state[name] for name in ("means", "effects")}
        )
        classifier = (MeanClassifier if correlation else Classifier)._from_state(
            {"types": np.arange(len(state["types"])), "markers": markers}
            | {"forest": ensemble["forest"], "linear": ensemble["linear"]}
            | {"blend": Blend._from_state({k: v for k, v in blend.items() if k != "pooling"})}
            | {"evidence": state["evidence"]}
        )
        kept = "types", "genes", "shares", "hierarchy", "checks", "depth"
        return (CorrelatedReference if correlation else Reference)._from_state(
            {name: state[name] for name in kept}
            | {"profiled": markers.genes, "profiles": classifier.evidence.shares}
            | {"markers": markers, "router": [], "subtypes": {}, "classifiers": [classifier]}
            | {"family": np.zeros_like(classifier.types), **(correlation or {})}
        )


RETIRED_TAGS = ["Ensemble", "Likeness", "LinearVoter"]  # format 1
RETIRED_TAGS += ["MarkerEnsemble", "Features", "Blend", "CentroidCorrelation"]
Serializable._kinds |= dict.fromkeys(RETIRED_TAGS, Retired)


class LogMarkers(Markers, tag="LogMarkers"):
    """Format 1's features: log1p of counts per 10,000."""

    def dense_features(self, cells: CellBlock, rows: np.ndarray) -> np.ndarray:
        shares = cells.counts(rows, self.genes).toarray() / np.maximum(
            cells.depth[rows, None], 1e-9
        )
        values = np.where(np.isin(self.genes, cells.genes), np.log1p(shares * CELL_TOTAL), np.nan)
        return values.astype(np.float32)

    def average_features(self) -> np.ndarray:
        return np.log1p(self.abundance * CELL_TOTAL)


class MeanClassifier(Classifier, tag="MeanClassifier"):
    """Format 1's blend: the members' mean, where an unmeasured gene follows the forest's votes."""

    def predict_proba(self, cells: CellBlock, rows: np.ndarray) -> np.ndarray:
        values = self.markers.dense_features(cells, rows)
        votes = [classifier_proba(self.forest, self.markers, cells, rows)]
        for member in self.linear:
            filled = np.where(np.isnan(values), votes[0] @ member.centroids, values)
            votes.append(softmax(filled @ member.weights + member.intercepts, axis=1))
        return np.average(votes, axis=0, weights=self.blend.weights)


@dataclass(frozen=True, eq=False)
class CorrelatedReference(Reference, tag="CorrelatedReference"):
    """Format 1's weight in a vote: by a cell's correlation with its type's mean."""

    typical: np.ndarray  # (types,) the median correlation
    spread: np.ndarray  # (types,) the root mean square of the shortfalls from it

    def calibrated(self, proba: np.ndarray) -> np.ndarray:
        """A mean of probabilities is far too timid for the thresholds, so it is sharpened."""
        return proportions(proba**3)

    def weight(self, cells: CellBlock, best: np.ndarray, genes: pd.Index) -> np.ndarray:
        values = self.markers.dense_features(cells, np.arange(len(cells)))
        measured = ~np.isnan(values[0])
        means = self.markers.means[:, measured]
        pair = values[:, measured] - means.mean(axis=0), means[best] - means.mean(axis=0)
        first, second = ((one - one.mean(axis=1, keepdims=True)).astype(np.float64) for one in pair)
        lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
        correlation = (first * second).sum(axis=1) / np.maximum(lengths, 1e-12)
        z_score = (correlation - self.typical[best]) / self.spread[best]
        return 1 / (1 + (np.minimum(z_score, 0) / 2) ** 2)

    def _check(self) -> None:
        super()._check()
        check_floats(self.typical, len(self.types))
        check_floats(self.spread, len(self.types), minimum=1e-3)


def _as_format_2(state: State) -> State:
    flat, likeness = state["flat"], state["likeness"]
    markers, means = state["markers"][flat["columns"]], likeness["centroids"]
    check_floats(means, len(state["types"]), check_sorted(markers), minimum=0)
    abundance = state["shares"][markers]
    voters = [] if flat["linear"] is None else [flat["linear"] | {"name": "logistic"}]
    linear, equal = [LinearMember._from_state(voter) for voter in voters], np.ones(1 + len(voters))
    features = {"transform": "log1p", "abundance": abundance}
    blend = {"weights": equal, "floors": equal / 100, "offsets": np.zeros(len(means))}
    return state | {
        "markers": markers,
        "means": means,
        "ensemble": {"features": features, "forest": flat["forest"], "linear": linear},
        "blend": blend | {"pooling": "mean"},
        "evidence": _estimated_evidence(means, abundance),
        "correlation": {name: likeness[name] for name in ("typical", "spread")},
        "depth": (0, 0),
    }


def _estimated_evidence(means: np.ndarray, abundance: np.ndarray) -> MarkerEvidence:
    """Format 1's rules for rejecting a cell did not hold across studies, so this replaces them.

    Each gene's `abundance` is shared out among the types as their mean logarithms suggest. The file
    has no cells to show what is usual for a type, so some are simulated.
    """
    levels = np.expm1(np.minimum(means, 10), dtype=np.float64)
    shares = abundance * levels / np.maximum(levels.mean(axis=0), 1e-12)
    profiles = Profiles(means, np.minimum(2 * means, 1), shares, np.sqrt(shares))
    evidence = uncalibrated(profiles, DEPTH)

    codes, rng = np.repeat(np.arange(len(means)), N_CELLS_PER_TYPE), np.random.default_rng(0)
    # These vary more than real cells, and show less, since the shares are only estimates.
    counts = rng.poisson(DEPTH * shares[codes] * rng.lognormal(-0.8, 1, shares[codes].shape))
    cells = CellBlock.of(backends.host(1), sp.csr_array(counts), np.full(len(codes), DEPTH))
    own, foreign, _ = evidence.of(cells, np.arange(len(codes)), cells.genes, codes)
    return calibrated(evidence, own, foreign, codes)


UPGRADES["ReferenceModel", 1] = _as_format_2
