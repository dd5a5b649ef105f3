"""Check what a model is to learn: labels, targets and weights."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from gpuforest.data.blocks import on_host
from gpuforest.limits import MAX_COLUMNS, MAX_TARGET, check_limit


def encode_labels(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes that occur, and each row's place among them."""
    y = _dense(y)
    if type(y) is np.ndarray and y.ndim == 1 and y.size and y.dtype.kind in "biu":
        classes = np.sort(pd.unique(y))  # whole numbers need none of the checks below
        check_limit(MAX_COLUMNS, len(classes), "classes")
        return classes, classes.searchsorted(y)
    # NumPy would turn a NaN in a list of strings into the string "nan".
    missing = pd.isna(np.asarray(y, object if isinstance(y, list | tuple) else None))
    if not missing.size:
        raise ValueError("y has 0 samples, and at least 1 is required.")
    if missing.any():
        raise ValueError(
            f"y contains NaN or None in {missing.sum():,} of its labels. Drop those rows first."
        )
    if missing.ndim == 2 and missing.shape[1] > 1:
        raise ValueError(
            f"Multi-output and multilabel classification are not supported: y should be a 1d "
            f"array, and has shape {missing.shape}."
        )
    y = column_or_1d(np.asarray(y), warn=True)
    codes, classes = pd.factorize(y)
    with warnings.catch_warnings():  # that classes are many for the rows: each stands once here
        warnings.filterwarnings("ignore", "The number of unique classes")
        check_classification_targets(np.asarray(classes, y.dtype))
    check_limit(MAX_COLUMNS, len(classes), "classes")
    classes, places = np.unique(np.asarray(classes, y.dtype), return_inverse=True)
    return classes, places[codes]


def target_columns(y: Any, multi_output: bool = True) -> np.ndarray:
    """A regression's checked targets, as float64 (outputs, rows)."""
    y = _dense(y)
    is_plain = type(y) is np.ndarray and y.dtype == np.float64 and y.ndim == 1 and y.size
    if not (is_plain and np.isfinite(y).all()):
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
    if y.ndim == 2 and y.shape[1] > 1 and not multi_output:
        raise ValueError(
            f"Multi-output regression is not supported here: y should be a 1d array, and has "
            f"shape {y.shape}."
        )
    if y.ndim == 2 and not multi_output:
        message = "A column-vector y was passed when a 1d array was expected."
        warnings.warn(message, DataConversionWarning, stacklevel=2)
    if np.abs(y).max() > MAX_TARGET:
        raise ValueError(f"y has values beyond gpuforest's limit of {MAX_TARGET:g}.")
    check_limit(MAX_COLUMNS, y.size // len(y), "outputs")
    return np.ascontiguousarray(y.reshape(len(y), -1).T)


def squeezed(columns: np.ndarray) -> np.ndarray:
    """(rows, outputs) as scikit-learn gives it, which for one output is (rows)."""
    return columns[:, 0] if columns.shape[1] == 1 else columns


def row_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(
        on_host(sample_weight), ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}; expected {(n_rows,)}.")
    return checked_weights(weights, "sample_weight")


def checked_weights(weights: np.ndarray, name: str) -> np.ndarray:
    if (weights < 0).any():
        raise ValueError(f"Negative values are not supported in {name}.")
    if not weights.any():
        raise ValueError(f"Every row's weight is zero under {name}.")
    if not 1 / MAX_TARGET <= weights.max() <= MAX_TARGET:
        raise ValueError(
            f"The largest of {name} must be from {1 / MAX_TARGET:g} to {MAX_TARGET:g}."
        )
    return weights


def _dense(y: Any) -> Any:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if sp.issparse(y := on_host(y)):
        raise ValueError("A sparse y is not supported.")
    return y
