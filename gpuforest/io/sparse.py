"""Checking and reading sparse matrices. SciPy trusts their indices, and crashes on bad ones."""

import copy
from typing import Any

import numpy as np
import scipy.sparse as sp


def validated(X: Any, check_indices: bool = True) -> Any:
    """X, sharing its arrays, or an error. Only `indptr` is read without `check_indices`."""
    try:
        if X.dtype == np.float16:  # which SciPy can hold, but not compute with
            X = copy.copy(X)
            X.data = X.data.astype(np.float32)
        if X.format == "coo":
            X = sp.coo_array((X.data, X.coords), shape=X.shape)
        elif X.format in ("csr", "csc", "bsr"):
            X = copy.copy(X)  # the check rebinds its arrays
            X.check_format(full_check=check_indices)
            if (X.indptr[1:] < X.indptr[:-1]).any():
                raise ValueError("indptr must not decrease")
    except (KeyError, ValueError) as error:
        raise corrupt(f"its indptr or indices are wrong ({error})") from error
    return X


class SparseOnDisk:
    """The rows of one of anndata's CSR datasets, or the columns of a CSC one.

    anndata's own slicing trusts `indptr`, and fails on float16.
    """

    def __init__(self, dataset: Any) -> None:
        self.is_csc, self.shape = dataset.format == "csc", dataset.shape
        try:
            self.data, self.indices = dataset.group["data"], dataset.group["indices"]
            self.indptr = indptr = dataset.group["indptr"][...].astype(np.int64)
        except KeyError as error:
            raise corrupt(f"its indptr or indices are missing ({error})") from error
        n_values = self.data.shape[0]
        if len(indptr) != self.shape[self.is_csc] + 1 or self.indices.shape[0] != n_values:
            raise corrupt("the lengths of its indptr or indices do not fit the matrix")
        if indptr[0] != 0 or indptr[-1] > n_values or (indptr[1:] < indptr[:-1]).any():
            raise corrupt(f"its indptr must rise from 0 to {n_values:,}")

    def read(self, first: int, stop: int) -> Any:
        """Some rows of CSR or columns of CSC. Their indices have not been checked."""
        indptr = self.indptr[first : stop + 1]
        entries = slice(int(indptr[0]), int(indptr[-1]))
        data, indices = self.data[entries], self.indices[entries]
        data = data.astype(np.float32) if data.dtype == np.float16 else data
        indptr = (indptr - indptr[0]).astype(sp.get_index_dtype(maxval=len(data)))
        if self.is_csc:
            return sp.csc_array((data, indices, indptr), shape=(self.shape[0], stop - first))
        return sp.csr_array((data, indices, indptr), shape=(stop - first, self.shape[1]))


def corrupt(fault: str) -> ValueError:
    return ValueError(f"The sparse matrix is corrupt: {fault}.")
