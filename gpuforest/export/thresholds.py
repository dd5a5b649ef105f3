"""Thresholds as other libraries need them."""

import numpy as np

from gpuforest.model.forest import Forest


def float64_thresholds(forest: Forest) -> np.ndarray:
    """Thresholds for libraries that do not round their input: x <= these iff float32(x) <= ours."""
    threshold = forest.threshold
    with np.errstate(over="ignore"):
        middle = (threshold.astype(np.float64) + np.nextafter(threshold, np.float32(np.inf))) / 2
    return np.where(middle.astype(np.float32) > threshold, np.nextafter(middle, -np.inf), middle)
