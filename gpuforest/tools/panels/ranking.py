"""The forest of one cluster against the rest, which ranks the cluster's candidate genes."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gpuforest.engine.matrices import as_matrix
from gpuforest.engine.plan import Plan
from gpuforest.engine.sampling import Bags, tree_seeds
from gpuforest.model.forest import Forest
from gpuforest.tools.many_forests import Forests, importance_shares, whole

_RUN_TREES = 50  # at most, in an item. A forest is several items, so that a cluster can share it


class OneAgainstRest(NamedTuple):
    """A `Design` whose items are runs of one forest's trees, each named by its first."""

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
        return np.bincount(*importance_shares(whole(parts)), self.n_genes)


def importances(
    forests: Forests, values: sp.csr_array, is_member: np.ndarray, n_trees: int, seed: int
) -> np.ndarray:
    """Each column's share of the decrease in impurity, summed over the trees."""
    design = OneAgainstRest(math.gcd(n_trees, _RUN_TREES), *values.shape, seed)
    firsts = range(0, n_trees, design.n_trees)
    return np.sum(forests.summaries(as_matrix(values, 1), is_member, design, firsts), axis=0)
