"""`Combination`: a fitted model, reduced to its trees and the way that they are put together."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from gpuforest.model.forest import Forest


@dataclass(frozen=True)
class Combination:
    """The model predicts link(baseline + the mean, sum or median of the leaves that a row reaches).

    With `trees_per_round` above 1, tree t adds only to column t % trees_per_round.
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
