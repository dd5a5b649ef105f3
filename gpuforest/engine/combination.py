"""`Combination`: how a model's trees are put together into its prediction."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import softmax

from gpuforest.engine import prediction
from gpuforest.engine.matrices import Source
from gpuforest.model.forest import Forest
from gpuforest_kernels.cpu.jit import kernel, u
from gpuforest_kernels.tables import Array, Backend


@dataclass(frozen=True)
class Combination:
    """The model predicts link(baseline + the mean, sum or median of the leaves that a row reaches).

    A random forest is a mean, and gradient boosting is a sum. Under the link "sigmoid", the one
    column is the log odds of the second of two classes. With `trees_per_round` above 1, tree t adds
    only to column t % trees_per_round.
    """

    forest: Forest
    how: Literal["mean", "sum", "median", "weighted median"]
    baseline: np.ndarray | float = 0.0
    link: Literal["identity", "sigmoid", "softmax"] = "identity"
    trees_per_round: int = 1
    tree_weights: np.ndarray | None = None  # of a weighted median

    @property
    def is_additive(self) -> bool:
        return self.how in ("mean", "sum")

    def require_additive(self, target: str) -> None:
        if not self.is_additive:
            raise ValueError(
                f"{target} cannot express the {self.how} of trees that this model predicts, only "
                "a mean or a sum."
            )

    def predict(
        self, backend: Backend, matrix: Source, skip: np.ndarray | None = None
    ) -> np.ndarray:
        """(rows, classes) of probabilities, or (rows, outputs). `skip` is as for `raw_scores`."""
        raw = self.raw_scores(backend, matrix, skip)
        if self.link == "identity":
            return raw
        return softmax(np.c_[np.zeros(len(raw)), raw] if self.link == "sigmoid" else raw, axis=1)

    def raw_scores(
        self, backend: Backend, matrix: Source, skip: np.ndarray | None = None
    ) -> np.ndarray:
        """(rows, columns), before the link.

        `skip` is as from `RowOrder.in_bag`. A mean or a median of no trees is NaN.
        """
        if self.how == "mean":
            return prediction.mean(backend, self.forest, matrix, skip)
        if self.how == "sum":
            return prediction.total(backend, self.forest, matrix, skip) + self.baseline
        return prediction.combined(backend, self.forest, matrix, self.combine, skip)

    def combine(self, values: np.ndarray) -> np.ndarray:
        """The raw scores, from what each tree predicts as (rows, trees, columns)."""
        if self.is_additive:
            return (values.mean(1) if self.how == "mean" else values.sum(1)) + self.baseline
        return self._medians(values, np.array([values.shape[1]]))[:, 0]

    def running_scores(self, values: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The raw scores of the first tree, of the first two, and so on.

        `values` and the result are (rows, trees, columns). `counts` is bool (rows, trees), and says
        whether the tree takes part for the row.
        """
        if not self.is_additive:
            sizes = np.arange(1, counts.shape[1] + 1)
            return self._medians(np.where(counts[:, :, None], values, np.nan), sizes)
        totals = np.cumsum(values * counts[:, :, None], axis=1)
        if self.how == "mean":
            totals /= np.maximum(np.cumsum(counts, axis=1), 1)[:, :, None]
        return totals + self.baseline

    def _medians(self, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """(rows, sizes, columns), of the first so many trees. A tree with NaN is left out."""
        is_weighted = self.tree_weights is not None
        weights = np.ones(values.shape[1]) if self.tree_weights is None else self.tree_weights
        halves = np.cumsum(~np.isnan(values[:, :, 0]) * weights, axis=1).take(sizes - 1, axis=1) / 2
        by_column = np.ascontiguousarray(values.transpose(0, 2, 1))
        order = np.argsort(by_column, stable=is_weighted)  # NaN comes last
        medians = np.full((len(values), len(sizes), values.shape[2]), np.nan)
        _find_medians(by_column, order, weights, sizes, halves, not is_weighted, medians)
        return medians


@kernel
def _find_medians(
    values: Array,
    order: Array,
    weights: Array,
    sizes: Array,
    halves: Array,
    takes_midpoint: bool,
    medians: Array,
) -> None:
    """Go up the sorted values until their trees' weights reach half of the total.

    Of the values 1, 2, 4 and 8 with equal weights, 2 reaches exactly half. That is the weighted
    median of AdaBoost.R2. The plain median `takes_midpoint` between it and the next, which is 3.
    """
    for row, column in np.ndindex(values.shape[:2]):
        own, trees = values[row, column], order[row, column]
        for number, size in enumerate(sizes):
            at, below, half = -1, 0.0, halves[row, number]
            while below < half and at + 1 < len(trees):
                at += 1
                below += weights[u(trees[u(at)])] * (trees[u(at)] < size)
            if at < 0:
                continue
            lower = own[trees[at]]
            if takes_midpoint and below == half:
                at += 1
                while trees[at] >= size:
                    at += 1
            medians[row, number, column] = (lower + own[trees[at]]) / 2
