"""The genes that a cell type's forests may use, and those that they found useful."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

_MIN_GENES_TO_FILTER = 1000
_N_NEIGHBOURS = 101  # genes of similar mean, with which a gene's variance is compared


def variable_genes(values: sp.csr_array) -> np.ndarray:
    """The columns that vary. Of 1,000 or more, the half that vary most for their mean.

    The conditions play no part in this, so it cannot make them seem easier to tell apart.
    """
    n_cells, n_genes = values.shape
    mean = np.bincount(values.indices, values.data, n_genes) / n_cells
    squares = np.bincount(values.indices, values.data.astype(float) ** 2, n_genes) / n_cells
    (genes,) = np.nonzero(squares - mean**2 > 1e-9 * squares)
    if len(genes) < _MIN_GENES_TO_FILTER:
        return genes
    genes = genes[np.argsort(mean[genes], kind="stable")]
    dispersion = pd.Series(squares[genes] / mean[genes] - mean[genes])
    usual = dispersion.rolling(_N_NEIGHBOURS, min_periods=1, center=True).median()
    order = np.argsort(-(dispersion / usual).to_numpy(), kind="stable")
    return np.sort(genes[order[: len(genes) // 2]])


def leading_genes(
    importances: np.ndarray,
    count: int,
    values: sp.csr_array,
    genes: pd.Index,
    conditions: np.ndarray,
    names: pd.Index,
) -> dict[str, list[Any]]:
    """The most important columns of `values`, each with the condition of its highest mean."""
    best = np.argsort(-importances, kind="stable")[: min(count, np.count_nonzero(importances))]
    columns = values[:, best]
    means = [columns[conditions == number].mean(axis=0) for number in range(len(names))]
    return {
        "genes": list(genes[best]),
        "importances": (importances[best] / importances.sum()).tolist(),
        "highest_in": names[np.argmax(means, axis=0)].tolist(),
    }
