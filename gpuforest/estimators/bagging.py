"""`Bagging`: how many rows each tree of a forest draws, and what weight each row has."""

import math
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import compute_class_weight

from gpuforest.estimators import targets
from gpuforest.limits import MAX_ROWS


class Bagging(NamedTuple):
    """A forest's parameters of these names, and a classifier's `classes`.

    In the methods, `y` has each row's place in `classes`. A regressor's is not looked at.
    """

    bootstrap: bool
    max_samples: float | None
    max_samples_per_class: int | None
    class_weight: Any
    classes: Any

    @property
    def leaves_rows_out(self) -> bool:
        is_capped = self.max_samples is not None or self.max_samples_per_class is not None
        return self.bootstrap or is_capped

    def weights(self, y: np.ndarray, sample_weight: Any) -> np.ndarray:
        """Each row's own weight times that of its class."""
        weights = targets.row_weights(sample_weight, y.shape[-1])
        if isinstance(self.class_weight, dict):
            factor = compute_class_weight(self.class_weight, classes=self.classes, y=self.classes)
            return targets.checked_weights(weights * factor[y], "class_weight")
        if self.class_weight != "balanced":
            return weights
        drawn = np.bincount(y, weights, len(self.classes))  # the weight that a tree can expect
        if self.max_samples_per_class:
            drawn *= self.sizes(y, weights) / np.maximum(self._class_sizes(y, weights), 1)
        return weights * _balancing(drawn)[y]

    def balanced_for_tree(
        self, y: np.ndarray, weights: np.ndarray, bootstrap_counts: np.ndarray
    ) -> np.ndarray:
        """The weights under "balanced_subsample", for a tree that drew each row so often."""
        drawn = np.bincount(y, weights * bootstrap_counts, len(self.classes))
        return weights * _balancing(drawn)[y]

    def sizes(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """How many rows a tree draws: one number, or one for each class."""
        n_rows = int(np.count_nonzero(weights))
        n_drawn = self._n_drawn(n_rows)
        if self.max_samples_per_class is None:
            return np.array([n_drawn])
        sizes = self._class_sizes(y, weights)
        if self.max_samples is None or isinstance(self.max_samples, Integral):
            shares = sizes * n_drawn // n_rows
        else:
            shares = (sizes * self.max_samples).astype(np.int64)
        return np.clip(shares, sizes > 0, min(self.max_samples_per_class, MAX_ROWS))

    def _class_sizes(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.bincount(y[weights > 0], minlength=len(self.classes))

    def _n_drawn(self, n_rows: int) -> int:
        if self.max_samples is None:
            return n_rows
        is_count = isinstance(self.max_samples, Integral)
        n_drawn = int(self.max_samples) if is_count else max(int(self.max_samples * n_rows), 1)
        if n_drawn > n_rows and not self.bootstrap:
            raise ValueError(
                f"max_samples={self.max_samples} asks for more than the {n_rows:,} rows there "
                "are, which needs bootstrap=True."
            )
        return n_drawn


def _balancing(class_weights: np.ndarray) -> np.ndarray:
    """The factors that give all classes that have any weight the same, and keep the total.

    For the weights 6, 2 and 0, they are 2/3, 2 and 1.
    """
    present = class_weights > 0
    mean = math.fsum(class_weights) / np.count_nonzero(present)
    return mean / np.where(present, class_weights, mean)
