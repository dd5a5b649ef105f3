"""Each cluster's shortlist of genes, from its candidates and its forest."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gpuforest.tools.many_forests import Forests
from gpuforest.tools.panels.candidates import Profiles
from gpuforest.tools.panels.ranking import N_IMPORTANT, shortlisted

OTHERS_FOR_A_MEMBER = 4  # a forest sees at most this many times `max_cells` of other clusters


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
        self, forests: Forests, cluster: int, n_tried: int, most_trees: int, seed: int
    ) -> Shortlist:
        """It has `n_tried` genes or more, if so many are higher in the cluster than in another."""
        profiles = self.profiles if self.profiles.scores[cluster].any() else self.by_means
        candidates = profiles.candidates(cluster, n_tried)
        genes, scores = profiles.genes[candidates], profiles.scores[cluster, candidates]
        if len(np.unique(scores)) == len(genes) <= N_IMPORTANT:  # no forest could change the order
            forests.advance(most_trees)
            return Shortlist(genes[np.argsort(-scores)], profiles)
        rows = np.concatenate([self.members[cluster], self._others(cluster, seed)])
        values, is_member = (
            self.values[rows][:, genes],
            np.arange(len(rows)) < len(self.members[cluster]),
        )
        order = shortlisted(forests, values, is_member, scores, n_tried, most_trees, seed)
        return Shortlist(genes[order], profiles)

    def _others(self, cluster: int, seed: int) -> np.ndarray:
        rows = np.concatenate(self.members[:cluster] + self.members[cluster + 1 :])
        most = OTHERS_FOR_A_MEMBER * self.max_cells
        return np.sort(np.random.default_rng(seed).permutation(rows)[:most])
