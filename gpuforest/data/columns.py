"""An AnnData as an estimator's X and y: genes by name, columns of obs by name, cells by barcode."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpuforest.data.blocks import is_anndata, is_cupy, on_host
from gpuforest.data.choice import as_written
from gpuforest.data.genes import is_numbered
from gpuforest.data.labels import is_given, is_label, obs_column
from gpuforest.io.names import examples, plain_names
from gpuforest.limits import MAX_ROWS, check_limit

if TYPE_CHECKING:
    from anndata import AnnData


def features_of(adata: "AnnData", fitted: np.ndarray | None, layer: str | None) -> tuple[Any, Any]:
    """An AnnData's X or layer, and the names of the columns, or None if it has none.

    If a model was `fitted` on named columns, they are those and in that order.
    """
    found = as_written(adata, layer, only_genes=False)
    if is_numbered(found.names):
        if fitted is not None and not is_numbered(pd.Index(fitted)):
            raise ValueError(
                "The model finds genes by name, and those of X are only numbered. Name them, or "
                "pass its .X if they are in the order of the fit."
            )
        return found.matrix, None
    names = found.names.fillna("").to_numpy(object)
    if fitted is None or np.array_equal(names, fitted):
        return found.matrix, names

    wanted = plain_names(fitted)
    found = replace(found, names=plain_names(names)).spelled_like(wanted)
    if len(lacking := wanted.difference(found.genes)):
        raise ValueError(
            f"X lacks {len(lacking):,} of the {len(wanted):,} genes that the model was fitted on, "
            f"such as {examples(lacking)}. Fit it on the genes that the two share."
        )
    twice = wanted[wanted.duplicated()].union(
        found.names[found.names.duplicated()].intersection(wanted)
    )
    if len(twice):
        raise ValueError(
            f"Genes cannot be matched by name, since some names stand twice: {examples(twice)}. "
            "Call var_names_make_unique() before fitting and before predicting."
        )
    if is_cupy(found.matrix):  # which is to stay on the GPU
        return found.matrix[:, found.names.get_indexer_for(wanted)], fitted
    return found.features(wanted), fitted


def by_cell(X: Any, values: Any) -> Any:
    """For an AnnData, a name means that column of obs, and a table is put in the cells' order."""
    if not is_anndata(X):
        return values
    if isinstance(values, str):
        return obs_column(X, values)
    if not isinstance(values, pd.Series | pd.DataFrame) or values.index.equals(X.obs_names):
        return values
    is_listed = X.obs_names.isin(values.index)
    if not is_listed.any():  # it is not indexed by barcode
        return values
    if not is_listed.all() or not values.index.is_unique:
        lacking = X.obs_names[~is_listed].union(values.index[values.index.duplicated()])
        raise ValueError(f"These cells have no value or several: {examples(lacking)}.")
    return values.loc[X.obs_names]


def group_numbers(X: Any, groups: Any, included: np.ndarray) -> np.ndarray:
    """Each row's group, from 0, where `groups` is as for `by_cell`. All `included` need one."""
    if isinstance(groups, str) and not is_anndata(X):
        raise TypeError(f"groups={groups!r} names a column of obs, but X is no AnnData.")
    values = np.asarray(on_host(by_cell(X, groups)))
    if values.shape != included.shape:
        raise ValueError(
            f"groups must have a value for each of {len(included):,} rows, "
            f"and has the shape {values.shape}."
        )
    if (is_lacking := included & ~is_given(pd.Series(values))).any():
        raise ValueError(f"{is_lacking.sum():,} rows have no group. Give them one, or drop them.")
    return pd.factorize(values, use_na_sentinel=False)[0]


def targets_of(X: Any, y: Any, sample_weight: Any, are_classes: bool) -> tuple[Any, Any]:
    """y and the weights, as from `by_cell`. A cell with no label in obs[y] gets the weight 0."""
    check_limit(MAX_ROWS, (getattr(X, "shape", None) or (0,))[0], "rows")  # before y is even read
    column, y, weights = y, by_cell(X, y), by_cell(X, sample_weight)
    if not (are_classes and isinstance(column, str) and is_anndata(X)):
        return y, weights
    if (has_label := is_label(y, may_be_condition=True)).all():
        return y, weights
    if not has_label.any():
        raise ValueError(f"obs[{column!r}] has no labels.")
    warnings.warn(
        f"Leaving out {sum(~has_label):,} of {len(y):,} cells that have no label in "
        f"obs[{column!r}].",
        stacklevel=3,
    )
    weights = has_label * (1.0 if weights is None else np.asarray(weights))
    return y.where(has_label, y[has_label].iloc[0]), weights
