"""What other libraries store for each node, and a `Forest` leaves to be worked out."""

import numpy as np

from gpuforest.model.forest import Forest
from gpuforest_kernels.tables import MISSING


def levels_go_left(left_categories: np.ndarray, n_levels: int) -> np.ndarray:
    """For each level of a categorical split's column, whether the split's set sends it left."""
    bits = np.unpackbits(left_categories.astype("<u8").view(np.uint8), bitorder="little")
    return bits[np.minimum(np.arange(n_levels), MISSING - 1)] == 1  # the rarest share a bit


def float64_thresholds(forest: Forest) -> np.ndarray:
    """Thresholds for libraries that do not round their input: x <= these iff float32(x) <= ours."""
    threshold = forest.threshold
    with np.errstate(over="ignore"):
        middle = (threshold.astype(np.float64) + np.nextafter(threshold, np.float32(np.inf))) / 2
    return np.where(middle.astype(np.float32) > threshold, np.nextafter(middle, -np.inf), middle)
