"""What both methods take and give for a target gene."""

import hashlib
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp


class Target(NamedTuple):
    name: str
    values: sp.csr_array  # (1, cells)
    as_regulator: int  # its number among the regulators, or -1

    def seed(self, random_state: int) -> int:
        """From the name, so that a target's edges do not depend on which others are asked for."""
        digest = hashlib.sha256(f"{random_state} {self.name}".encode()).digest()
        return int.from_bytes(digest[:8]) >> 1


class Fit(NamedTuple):
    importance: np.ndarray  # of each regulator
    r2: float  # out of bag


class Settings(NamedTuple):
    """The arguments of `infer_network` that shape the trees."""

    n_estimators: int | None
    learning_rate: float | None
    max_features: int | float | str | None
    min_samples_leaf: int | float | None
    max_bins: int
    random_state: int


def values_of(targets: list[Target]) -> np.ndarray:
    """float64 (targets, cells)."""
    return sp.vstack([target.values for target in targets]).toarray().astype(np.float64)
