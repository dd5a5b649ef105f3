"""Each cluster's shortlist of genes, from its candidates and its forest."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gpuforest.tools.many_forests import Forests
from gpuforest.tools.panels.candidates import Profiles
from gpuforest.tools.panels.ranking import importances

N_IMPORTANT = 15  # genes on a shortlist
_OTHERS_FOR_A_MEMBER = 4  # a forest sees at most this many times `max_cells` of other clusters


class Shortlist(NamedTuple):
    genes: np.ndarray  # their numbers, by falling binary score and then by falling importance
    profiles: Profiles  # which they were chosen from


@dataclass
class Training:
    """The cells from which genes are chosen: a sample of every cluster, less any held-out fold."""

    values: sp.csr_array  # of the whole sample
    members: list[np.ndarray]  # each cluster's rows of those
    average: str
    max_cells: int

    @cached_property
    def profiles(self) -> Profiles:
        return Profiles.of(self.values, self.members, self.average)

    @cached_property
    def by_means(self) -> Profiles:
        return Profiles.of(self.values, self.members, "mean")

    def shortlist(
        self, forests: Forests, cluster: int, fewest: int, n_trees: int, seed: int
    ) -> Shortlist:
        """It has the `fewest` genes, if so many are higher in the cluster than in some other."""
        profiles = self.profiles
        if not profiles.scores[cluster].any():
            profiles = self.by_means
        candidates = profiles.candidates(cluster, fewest)
        # The forest picks the most important candidates and breaks ties. It may have nothing to do.
        n_scores = len(np.unique(profiles.scores[cluster, candidates]))
        if len(candidates) > min(N_IMPORTANT, n_scores):
            rows = np.concatenate([self.members[cluster], self._others(cluster, seed)])
            values = self.values[rows][:, profiles.genes[candidates]]
            is_member = np.arange(len(rows)) < len(self.members[cluster])
            found = importances(forests, values, is_member, n_trees, seed)
            candidates = candidates[np.argsort(-found, kind="stable")[:N_IMPORTANT]]
        else:
            forests.advance(n_trees)
        order = np.argsort(-profiles.scores[cluster, candidates], kind="stable")
        return Shortlist(profiles.genes[candidates[order]], profiles)

    def _others(self, cluster: int, seed: int) -> np.ndarray:
        rows = np.concatenate(self.members[:cluster] + self.members[cluster + 1 :])
        most = _OTHERS_FOR_A_MEMBER * self.max_cells
        return np.sort(np.random.default_rng(seed).permutation(rows)[:most])
