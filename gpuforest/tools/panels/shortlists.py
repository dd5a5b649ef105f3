"""Each cluster's shortlist of genes, from its candidates and its forest."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gpuforest.tools.many_forests import ForestRunner
from gpuforest.tools.panels.candidates import ClusterAverages
from gpuforest.tools.panels.ranking import SHORTLIST_LENGTH, shortlisted

N_OTHERS_PER_MEMBER = 4  # a forest sees at most this many times `max_cells` of other clusters


class Shortlist(NamedTuple):
    genes: np.ndarray  # their numbers, by falling binary score and then by falling importance
    levels: ClusterAverages  # by which they were chosen


@dataclass
class GeneSelector:
    """Shortlists each cluster's genes, on a sample of all clusters less any held-out fold."""

    values: sp.csr_array  # of the whole sample
    members: list[np.ndarray]  # each cluster's rows in `values`
    average: str
    max_cells: int
    n_tried: int  # a shortlist has at least so many genes, if so many are raised in the cluster

    def __post_init__(self) -> None:
        self._averages = ClusterAverages.of(self.values, self.members, self.average)

    def shortlist(
        self, forests: ForestRunner, cluster: int, max_trees: int, seed: int
    ) -> Shortlist:
        levels, genes, scores = self._candidates(cluster)
        if len(np.unique(scores)) == len(genes) <= SHORTLIST_LENGTH:  # no forest could reorder them
            forests.advance(max_trees)
            return Shortlist(genes[np.argsort(-scores)], levels)
        rows = np.concatenate([self.members[cluster], self._others(cluster, seed)])
        is_member = np.arange(len(rows)) < len(self.members[cluster])
        values = self.values[rows][:, genes]
        order = shortlisted(forests, values, is_member, scores, self.n_tried, max_trees, seed)
        return Shortlist(genes[order], levels)

    def _candidates(self, cluster: int) -> tuple[ClusterAverages, np.ndarray, np.ndarray]:
        """The averages that a cluster is judged by, and its candidates' numbers and scores."""
        levels = self._averages if self._averages.scores[cluster].any() else self._by_means
        columns = levels.candidates(cluster, self.n_tried)
        return levels, levels.genes[columns], levels.scores[cluster, columns]

    def _others(self, cluster: int, seed: int) -> np.ndarray:
        rows = np.concatenate(self.members[:cluster] + self.members[cluster + 1 :])
        max_others = N_OTHERS_PER_MEMBER * self.max_cells
        return np.sort(np.random.default_rng(seed).permutation(rows)[:max_others])

    @cached_property
    def _by_means(self) -> ClusterAverages:
        return ClusterAverages.of(self.values, self.members, "mean")
