"""What both methods take and give."""

import hashlib
from typing import NamedTuple

import numpy as np


class TargetGene(NamedTuple):
    name: str
    cells: np.ndarray  # in which it is not zero
    values: np.ndarray  # float32: in those cells
    as_regulator: int  # its number among the regulators, or -1

    def seed(self, random_state: int) -> int:
        """A seed from the name, so that a target's edges do not depend on the other targets."""
        digest = hashlib.sha256(f"{random_state} {self.name}".encode()).digest()
        return int.from_bytes(digest[:8]) >> 1


class TargetFit(NamedTuple):
    importance: np.ndarray  # of each regulator: negative if the target falls as that rises
    r2: float  # out of bag


class TreeOptions(NamedTuple):
    """The arguments of `infer_network` that shape the trees."""

    n_estimators: int | None
    learning_rate: float | None
    max_features: int | float | str | None
    min_samples_leaf: int | float | None
    max_bins: int
    random_state: int
