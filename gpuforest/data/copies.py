"""Copies of a cell, as oversampling or joining a data set with itself leaves them."""

import numpy as np
import pandas as pd
import scipy.sparse as sp

MIN_VALUES = 10  # cells with fewer can be alike by chance


def fingerprints(block: sp.csr_array) -> np.ndarray:
    """A number for each cell that only its copies share, or NaN."""
    weights = np.random.default_rng(0).random(block.shape[1])
    return np.where(np.diff(block.indptr) >= MIN_VALUES, block @ weights, np.nan)


def originals(prints: np.ndarray) -> np.ndarray:
    """For each cell, the first with its fingerprint: [.7, .2, .7, NaN] gives [0, 1, 0, 3]."""
    _, first, inverse = np.unique(prints, return_index=True, return_inverse=True, equal_nan=False)
    return first[inverse]


def is_repeat(original: np.ndarray, *labels: np.ndarray) -> np.ndarray:
    """Which cells are copies of an earlier cell that has the same labels."""
    return pd.MultiIndex.from_arrays([original, *labels]).duplicated()
