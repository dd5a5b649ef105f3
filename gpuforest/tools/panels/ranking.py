"""The forest of one cluster against the rest, which ranks the cluster's candidate genes."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gpuforest.engine.matrices import as_matrix
from gpuforest.engine.plan import Plan
from gpuforest.engine.sampling import Bags, tree_seeds
from gpuforest.engine.summaries import DesignWork
from gpuforest.model.forest import Forest
from gpuforest.tools.many_forests import ForestRunner, importance_shares
from gpuforest_kernels.tables import GINI

_MAX_TREES_PER_RUN = 50  # a forest is several runs, so that Dask's workers can share it
_MIN_TREES = 100
SHORTLIST_LENGTH = 15


class OneAgainstRest(NamedTuple):
    """A `ForestDesign` whose items are runs of one forest's trees, each named by its first."""

    n_trees: int
    n_cells: int
    n_genes: int
    seed: int
    n_columns: int = 2

    def plan(self, firsts: list[int]) -> Plan:
        seeds = [tree_seeds(self.seed, first, first + self.n_trees) for first in firsts]
        bags = Bags(np.concatenate(seeds), np.array([self.n_cells]), replace=True)
        return Plan(bags=bags, criterion="gini", max_features=math.isqrt(self.n_genes))

    def summarize(self, first: int, parts: Iterator[Forest]) -> np.ndarray:
        """The trees are joined first, so that their grouping cannot change a sum."""
        forest = Forest.of((part.trees for part in parts), self.n_genes, self.n_columns, GINI)
        return np.bincount(*importance_shares(forest)[1:], self.n_genes)


def shortlisted(
    forests: ForestRunner,
    values: sp.csr_array,
    is_member: np.ndarray,
    scores: np.ndarray,
    n_tried: int,
    max_trees: int,
    seed: int,
) -> np.ndarray:
    """The most important columns, by falling binary score and then by falling importance.

    Only the first `n_tried` can be in the panel. So the forest doubles until each of its halves
    alone would pick the same ones, or until it has `max_trees`.
    """

    def shortlist(runs: list[np.ndarray]) -> np.ndarray:
        important = np.argsort(-np.sum(runs, axis=0), kind="stable")[:SHORTLIST_LENGTH]
        return important[np.argsort(-scores[important], kind="stable")]

    n_trees = math.gcd(max_trees, _MAX_TREES_PER_RUN)
    design = OneAgainstRest(n_trees, len(is_member), len(scores), seed)
    runs: list[np.ndarray] = []
    with forests.on(as_matrix(values, 1), is_member, DesignWork(design)) as importances_of:
        while (n_grown := len(runs) * design.n_trees) < max_trees:
            if runs and len({frozenset(shortlist(runs[i::2])[:n_tried]) for i in (0, 1)}) == 1:
                break
            stop = min(max(2 * n_grown, _MIN_TREES), max_trees)
            runs += importances_of(range(n_grown, stop, design.n_trees))
    forests.advance(max_trees - n_grown)
    return shortlist(runs)
