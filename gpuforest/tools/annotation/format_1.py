"""Cell-type models of format 1, turned into today's stages as they are loaded.

Their classifiers, and so their probabilities, stay as they were. Their rules for rejecting a cell
did not hold across studies, and give way to marker evidence that is worked out from their means.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gpuforest.model.archive import Serializable, State
from gpuforest.tools.annotation.blend import Blend
from gpuforest.tools.annotation.ensemble import MarkerEnsemble
from gpuforest.tools.annotation.features import Features, MarkerCounts
from gpuforest.tools.annotation.members import LinearMember
from gpuforest.tools.annotation.profiles import Profiles
from gpuforest.tools.annotation.similarity import MarkerEvidence
from gpuforest.tools.annotation.state import numbers

DEPTH = 2_000.0  # the molecules of a cell, which format 1 did not keep
CELLS_A_TYPE = 50


class Retired(Serializable):
    """A kind that only format 1 has. It is loaded as its bare state."""

    @classmethod
    def _from_state(cls, state: State) -> Any:
        return state


RETIRED_TAGS = "Ensemble", "Likeness", "LinearVoter"
Serializable._kinds |= dict.fromkeys(RETIRED_TAGS, Retired)


@dataclass(frozen=True)
class CentroidCorrelation(Serializable, tag="CentroidCorrelation"):
    """How format 1 weighs several references: by a cell's correlation with its type's mean."""

    typical: np.ndarray  # (types,) the median correlation
    spread: np.ndarray  # (types,) the root mean square of the shortfalls from it

    def weight(self, values: np.ndarray, means: np.ndarray, best: np.ndarray) -> np.ndarray:
        """1 for a typical cell of the type in `best`. Genes that are NaN are left out."""
        measured = ~np.isnan(values[0])
        means = means[:, measured]
        pair = values[:, measured] - means.mean(axis=0), means[best] - means.mean(axis=0)
        first, second = ((one - one.mean(axis=1, keepdims=True)).astype(np.float64) for one in pair)
        lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
        correlation = (first * second).sum(axis=1) / np.maximum(lengths, 1e-12)
        z_score = (correlation - self.typical[best]) / self.spread[best]
        return 1 / (1 + (np.minimum(z_score, 0) / 2) ** 2)

    def _state(self) -> State:
        return {"typical": self.typical, "spread": self.spread}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        typical = numbers(state["typical"], len(state["typical"]))
        return cls(typical, numbers(state["spread"], len(typical), least=1e-3))


def upgraded_reference(state: State) -> State:
    """The state of a `ReferenceModel`, from that in format 1."""
    flat, likeness = state["flat"], state["likeness"]
    markers = state["markers"][flat["columns"]]
    means = numbers(likeness["centroids"], len(state["types"]), len(markers), least=0)
    abundance = state["shares"][markers]

    voters = [] if flat["linear"] is None else [flat["linear"] | {"name": "logistic"}]
    members = {
        "features": Features("log1p", abundance),
        "forest": flat["forest"],
        "linear": [LinearMember._from_state(voter) for voter in voters],
    }
    equal = np.ones(1 + len(voters))
    kept = ("types", "genes", "shares", "effects", "hierarchy", "checks")
    return {name: state[name] for name in kept} | {
        "markers": markers,
        "means": means,
        "ensemble": MarkerEnsemble._from_state(members),
        "blend": Blend("mean", equal, equal / 100, np.zeros(len(means))),
        "evidence": _evidence(means, abundance),
        "correlation": CentroidCorrelation._from_state(likeness),
        "depth": (0, 0),
    }


def _evidence(means: np.ndarray, abundance: np.ndarray) -> MarkerEvidence:
    """Each gene's `abundance` is shared out among the types as their mean logarithms suggest.

    The file has no cells to show what is usual for a type, so some are simulated.
    """
    levels = np.expm1(np.minimum(means, 10), dtype=np.float64)
    shares = abundance * levels / np.maximum(levels.mean(axis=0), 1e-12)
    evidence = MarkerEvidence.of(Profiles(means, np.minimum(2 * means, 1), shares), DEPTH)

    types, rng = np.arange(len(means)), np.random.default_rng(0)
    codes = np.repeat(types, CELLS_A_TYPE)
    # These vary more than real cells, and show less, since the shares are only estimates.
    counts = rng.poisson(DEPTH * shares[codes] * rng.lognormal(-0.8, 1, shares[codes].shape))
    cells = MarkerCounts(counts, np.full(len(codes), DEPTH), np.ones(len(abundance), bool))
    return evidence.calibrated(evidence.evidence(cells, codes), codes)
