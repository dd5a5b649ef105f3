"""Checking a sparse matrix's indices. SciPy's routines trust them, and crash on bad ones."""

import copy
from typing import Any

import scipy.sparse as sp


def sound(X: Any, check_indices: bool = True) -> Any:
    """X, sharing its arrays, or an error.

    Only `indptr` is read without `check_indices`, and of one of anndata's datasets on disk.
    """
    try:
        if not sp.issparse(X):
            _check_on_disk(X)
        elif X.format == "coo":
            X = sp.coo_array((X.data, X.coords), shape=X.shape)
        elif X.format in ("csr", "csc", "bsr"):
            X = copy.copy(X)  # the check rebinds its arrays
            X.check_format(full_check=check_indices)
            if (X.indptr[1:] < X.indptr[:-1]).any():
                raise ValueError("indptr must not decrease")
    except (KeyError, ValueError) as error:
        raise corrupt(f"its indptr or indices are wrong ({error})") from error
    return X


def _check_on_disk(X: Any) -> None:
    """anndata slices by `indptr`, so a wrong one can give blocks that look sound."""
    indptr, n_values = X.group["indptr"][...], X.group["data"].shape[0]
    if len(indptr) != X.shape[X.format == "csc"] + 1 or X.group["indices"].shape[0] != n_values:
        raise ValueError("their lengths do not fit the matrix")
    if indptr[0] != 0 or indptr[-1] > n_values or (indptr[1:] < indptr[:-1]).any():
        raise ValueError(f"indptr must rise from 0 to {n_values:,}")


def corrupt(fault: str) -> ValueError:
    return ValueError(f"The sparse matrix is corrupt: {fault}.")
