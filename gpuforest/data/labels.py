"""Cell-type labels, from a column of obs."""

import unicodedata
import warnings
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from anndata import AnnData

UNASSIGNED = "unassigned"
NO_LABEL = ("", "nan", "<NA>", UNASSIGNED)  # "nan" is what astype(str) makes of a missing value


def obs_column(adata: "AnnData", name: str) -> pd.Series:
    """A column of obs, or an error that lists the columns."""
    if not isinstance(name, str):
        raise TypeError(f"Name a column of obs; got a {type(name).__name__} in place of a name.")
    if name not in adata.obs:
        raise ValueError(f"obs has no column {name!r}. Its columns: {list(adata.obs.columns)}.")
    return adata.obs[name]


def cell_types(adata: "AnnData", column: str) -> pd.Categorical:
    """Each cell's label as text, or missing. The categories are the labels in use, sorted."""
    codes, values = pd.factorize(obs_column(adata, column))
    if any(isinstance(value, float | np.floating) and value % 1 for value in values):
        raise ValueError(f"obs[{column!r}] holds continuous numbers, not cell types.")
    names = [f"{v:.0f}" if isinstance(v, float | np.floating) else str(v) for v in values]
    types = pd.Index(sorted({name for name in names if name.strip() not in NO_LABEL}), dtype=object)
    return pd.Categorical.from_codes(np.append(types.get_indexer(names), -1)[codes], types)


def true_types(adata: "AnnData", column: str) -> pd.Categorical:
    """`cell_types`, refused unless a result can be scored against them."""
    labels = cell_types(adata, column)
    if labels.categories.empty:
        raise ValueError(f"obs[{column!r}] has no labels.")
    return labels


def training_types(adata: "AnnData", column: str) -> pd.Categorical:
    """`cell_types`, refused unless a classifier can be learned from them."""
    labels = cell_types(adata, column)
    n_types, n_cells = len(labels.categories), int(labels.notna().sum())
    if n_types < 2:
        raise ValueError(
            f"At least two cell types are needed; obs[{column!r}] has {list(labels.categories)}."
        )
    if n_types > max(20, n_cells / 2):
        raise ValueError(
            f"obs[{column!r}] has {n_types:,} different values for {n_cells:,} cells, so it holds "
            "names or measurements, not cell types."
        )
    plain = labels.categories.map(lambda name: unicodedata.normalize("NFKC", name).casefold())
    if len(alike := labels.categories[plain.str.split().str.join(" ").duplicated(keep=False)]):
        warnings.warn(
            f"Some labels in obs[{column!r}] differ only in spaces, letter case or encoding, and "
            f"are learned as different types: {list(alike)!a}.",
            stacklevel=4,
        )
    return labels


def rank_within_type(codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Number each type's cells from 0 in random order: `rank < n` draws up to n of every type."""
    order = rng.permutation(len(codes))
    rank = np.empty(len(codes), np.intp)
    rank[order] = pd.Series(order).groupby(codes[order]).cumcount()
    return rank
