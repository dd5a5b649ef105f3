"""The numbers by which a forest's splits know the categories of a column."""

import numpy as np

from gpuforest_kernels.tables import MISSING

MAX_CATEGORIES = MISSING  # each is a bin, and the last bin is that of NaN


def number_of(positions: np.ndarray) -> np.ndarray:
    """The numbers of categories, from their ranks by frequency. The rarest share a number."""
    return np.minimum(positions, MAX_CATEGORIES - 1)


def go_left(left_categories: np.ndarray, n_categories: int) -> np.ndarray:
    """For each category of a split's column, whether the split's set of bits sends it left."""
    bits = np.unpackbits(left_categories.astype("<u8").view(np.uint8), bitorder="little")
    return bits[number_of(np.arange(n_categories))] == 1
