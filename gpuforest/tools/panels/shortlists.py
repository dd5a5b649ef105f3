"""Each cluster's shortlist of genes, from its candidates and its forest."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gpuforest.tools.many_forests import ForestRunner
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
    n_tried: int  # a shortlist has at least so many genes, if so many are raised in the cluster

    def shortlist(
        self, forests: ForestRunner, cluster: int, most_trees: int, seed: int
    ) -> Shortlist:
        profiles, genes, scores = self._candidates(cluster)
        if len(np.unique(scores)) == len(genes) <= N_IMPORTANT:  # no forest could change the order
            forests.advance(most_trees)
            return Shortlist(genes[np.argsort(-scores)], profiles)
        rows = np.concatenate([self.members[cluster], self._others(cluster, seed)])
        is_member = np.arange(len(rows)) < len(self.members[cluster])
        values = self.values[rows][:, genes]
        order = shortlisted(forests, values, is_member, scores, self.n_tried, most_trees, seed)
        return Shortlist(genes[order], profiles)

    def _candidates(self, cluster: int) -> tuple[Profiles, np.ndarray, np.ndarray]:
        """The profiles that a cluster is judged by, and its candidates' numbers and scores."""
        profiles = self._profiles if self._profiles.scores[cluster].any() else self._by_means
        columns = profiles.candidates(cluster, self.n_tried)
        return profiles, profiles.genes[columns], profiles.scores[cluster, columns]

    def _others(self, cluster: int, seed: int) -> np.ndarray:
        rows = np.concatenate(self.members[:cluster] + self.members[cluster + 1 :])
        most = OTHERS_FOR_A_MEMBER * self.max_cells
        return np.sort(np.random.default_rng(seed).permutation(rows)[:most])

    @cached_property
    def _profiles(self) -> Profiles:
        return Profiles.of(self.values, self.members, self.average)

    @cached_property
    def _by_means(self) -> Profiles:
        return Profiles.of(self.values, self.members, "mean")
