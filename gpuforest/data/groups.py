"""Groups of cells, such as clusters, conditions or samples, from a column of obs."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpuforest.data.labels import check_labels, is_given, is_label, obs_column
from gpuforest.io.names import examples

if TYPE_CHECKING:
    from anndata import AnnData


def groups_of(adata: "AnnData", column: str, what: str, are_types: bool = True) -> pd.Categorical:
    """Each cell's group, or missing. Labels keep their type and their order, so 2 precedes 10.

    `what` is a plural for messages. Only if they `are_types` does a word like "none" mean missing.
    """
    groups = pd.Categorical(obs_column(adata, column)).remove_unused_categories()
    labels = pd.Series(groups.categories)
    is_group = is_label(labels) if are_types else is_given(labels)
    groups = groups.remove_categories(labels[~is_group])
    if groups.categories.dtype.kind == "f" and (groups.categories % 1 == 0).all():
        groups = groups.rename_categories(int)  # a missing value makes floats of whole numbers
    if groups.categories.empty:
        raise ValueError(f"obs[{column!r}] has no labels.")
    check_labels(groups, column, what, labels[~is_group])
    return groups


def numbers_of(groups: pd.Categorical, wanted: Iterable[Any] | None, column: str) -> np.ndarray:
    """The codes of the groups that are `wanted`, or of all. 3 and "3" name the same group."""
    if wanted is None:
        return np.arange(len(groups.categories))
    known = pd.Index([_as_text(label) for label in groups.categories])
    names = pd.Index([_as_text(name) for name in ([wanted] if np.isscalar(wanted) else wanted)])
    if names.empty:
        raise ValueError(f"The list of values of obs[{column!r}] is empty.")
    if len(unknown := names.difference(known)):
        raise ValueError(
            f"obs[{column!r}] has no cells of {examples(unknown)}. It has {examples(known, 30)}."
        )
    return np.flatnonzero(known.isin(names))


def rank_in_group(codes: np.ndarray) -> np.ndarray:
    """How many earlier entries have the same code: [5, 2, 5, 5, 2] gives [0, 0, 1, 2, 1]."""
    order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
    rank = np.empty(len(codes), np.intp)
    rank[order] = np.arange(len(codes)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return rank


def _as_text(label: Any) -> str:
    """Among doses such as 0.5 and 2.0, the second is also called 2."""
    return str(label).removesuffix(".0")
