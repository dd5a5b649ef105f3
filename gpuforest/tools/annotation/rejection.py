"""Whether a cell keeps its likeliest type as its label, stops at a group, or is unassigned."""

from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from gpuforest.tools.annotation.hierarchy import ROOT, Hierarchy

STRICTNESS = 0.5
GROUP_PROBABILITY = 0.8  # that the types of a group must have together
REASONS = (
    "matches its type",
    "lies between types",
    "lacks its type's markers",
    "has other types' markers",
    "has no markers",
)
MATCHES, BETWEEN_TYPES, LACKS_MARKERS, FOREIGN_MARKERS, NO_MARKERS = range(len(REASONS))


class Thresholds(NamedTuple):
    """The least that a cell needs."""

    score: float  # for a type
    similarity: float  # for a type
    group_similarity: float  # for a group

    @classmethod
    def at(cls, strictness: float) -> Self:
        """They rise in proportion to the strictness, so that 0 rejects only empty cells."""
        if (
            isinstance(strictness, bool)
            or not isinstance(strictness, Real)
            or not 0 <= strictness <= 1
        ):
            raise ValueError(f"strictness must be a number from 0 to 1, not {strictness!r}.")
        return cls(min(1.1 * strictness, 0.95), 0.68 * strictness, 0.8 * strictness)

    def reasons(
        self,
        score: np.ndarray,
        similarity: np.ndarray,
        is_foreign: np.ndarray,
        is_empty: np.ndarray,
    ) -> np.ndarray:
        """Each cell's position in `REASONS`. See `MarkerEvidence.similarity` for `is_foreign`."""
        is_unlike = similarity < self.similarity
        return np.select(
            [is_empty, is_unlike & is_foreign, is_unlike, score < self.score],
            [NO_MARKERS, FOREIGN_MARKERS, LACKS_MARKERS, BETWEEN_TYPES],
            MATCHES,
        )


def narrowest_groups(
    hierarchy: Hierarchy, types: Sequence[str], proba: np.ndarray, best: np.ndarray
) -> np.ndarray:
    """For each cell, the smallest group that holds the type in `best` and is probable enough.

    A cell for which no group will do gets the root, which is named "unassigned".
    """
    labels, columns = np.full(len(proba), ROOT, object), pd.Index(types)
    for group in hierarchy.children:  # parents first
        members = columns.get_indexer(hierarchy.types_under[group])
        is_probable = proba[:, members].sum(axis=1) >= GROUP_PROBABILITY
        labels[np.isin(best, members) & is_probable] = group
    return labels
