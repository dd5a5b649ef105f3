"""`Plan`: what an estimator asks the engine to grow."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from gpuforest.engine.sampling import Bags
from gpuforest_kernels.tables import ENTROPY, GINI, SQUARED_ERROR

CRITERIA = {"gini": GINI, "entropy": ENTROPY, "log_loss": ENTROPY, "squared_error": SQUARED_ERROR}
ANY_DEPTH = 2**31 - 1

PerTree = int | np.ndarray  # one value for all trees, or an array with one for each


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Bagging, a round of boosting and the forests of many targets differ only in these fields.

    Rows are those of the matrix, whether or not they were binned.
    """

    bags: Bags
    criterion: str
    max_features: PerTree
    max_depth: PerTree = ANY_DEPTH
    min_leaf: PerTree = 1
    min_split: int = 2
    min_fraction: float = 0.0  # of the tree's weight, in a leaf
    min_weight: float = 0.0  # in a leaf
    min_decrease: float = 0.0
    l2: float = 0.0  # added to each side's weight in the score of a split
    random_thresholds: bool = False
    features_per_tree: PerTree = 0  # the size of each tree's random subset, or 0 for all
    barred_feature: PerTree = -1  # one that a tree may not use
    max_leaves: int | None = None
    ccp_alpha: float = 0.0

    # Each tree draws from one of `subsets`, and `bags.sizes` then has an entry for each.
    subsets: Sequence[np.ndarray] | None = None  # of row numbers; by default, all binned rows
    subset: PerTree = 0

    labels: np.ndarray | None = None  # int (columns, rows); by default, those of the `RowOrder`
    targets: np.ndarray | None = None  # float64 (columns, rows), for regression
    target: PerTree = 0  # a tree's column of labels, or its first of targets
    n_outputs: int = 1  # and how many targets it fits
    weights: np.ndarray | None = None  # float64 (columns, rows); 0 leaves a drawn row out
    weighting: PerTree = 0  # a tree's column of those

    def for_trees(self, trees: slice) -> "Plan":
        """The plan for some of the trees, with an array in each field that may differ by tree."""
        columns: dict[str, Any] = {
            field.name: np.broadcast_to(getattr(self, field.name), len(self.bags.seeds))[trees]
            for field in fields(self)
            if field.type is PerTree
        }
        return replace(self, bags=self.bags._replace(seeds=self.bags.seeds[trees]), **columns)
