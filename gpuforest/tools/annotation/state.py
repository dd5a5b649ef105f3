"""Checks on the parts of a cell-type model that come out of a file."""

from typing import Any

import numpy as np

from gpuforest.model.archive import require


def numbers(value: Any, *shape: int, least: float = -1e12) -> np.ndarray:
    """A finite floating-point array of exactly this shape."""
    require(isinstance(value, np.ndarray) and value.dtype.kind == "f", "an array is not of floats")
    require(value.shape == shape, f"an array has shape {value.shape} in place of {shape}")
    require(((least <= value) & (value < 1e12)).all(), "an array has values that are out of range")
    return value


def indices(value: Any, *shape: int, below: int) -> np.ndarray:
    """An array of exactly this shape, of positions in a list of length `below`."""
    require(isinstance(value, np.ndarray) and value.dtype.kind == "i", "indices are not integers")
    require(value.shape == shape, f"an array has shape {value.shape} in place of {shape}")
    require(((value >= 0) & (value < below)).all(), "an index is out of range")
    return value


def positions(value: Any) -> np.ndarray:
    """An increasing array of indices, not empty."""
    require(isinstance(value, np.ndarray) and value.dtype.kind == "i", "indices are not integers")
    require(value.ndim == 1 and value[0] >= 0, "indices are not a list of positions")
    require((value[1:] > value[:-1]).all(), "indices are not in order")
    return value


def texts(value: Any) -> list[str]:
    require(
        isinstance(value, list) and all(isinstance(v, str) for v in value), "a name is not text"
    )
    return value


def names(value: Any) -> list[str]:
    """Two or more distinct strings."""
    require(len(set(texts(value))) == len(value) > 1, "names are repeated or lacking")
    return value
