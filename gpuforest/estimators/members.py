"""Fitting the members of a stack, and their predictions for rows that they left out of bag."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import clone

from gpuforest.data.blocks import Streamed, on_host, opened
from gpuforest.engine.sklearn_private import safe_indexing
from gpuforest.estimators.averaging import Averaging


def indexable(X: Any) -> Any:
    """X in memory, in a form whose rows can be picked."""
    if isinstance(X := opened(on_host(X)), Streamed):
        X = X.read(0, X.n_rows)
    return X.tocsr() if sp.issparse(X) else X if isinstance(X, pd.DataFrame) else np.asarray(X)


def fit_clone(
    model: Any, X: Any, y: np.ndarray, weights: Any, rows: np.ndarray | None = None
) -> Any:
    """Fit a copy of `model` on all rows, or on some."""
    if rows is not None:
        X, y, weights = safe_indexing(X, rows), y[rows], None if weights is None else weights[rows]
    return clone(model).fit(X, y, **({} if weights is None else {"sample_weight": weights}))


def with_out_of_bag(member: Any) -> Any:
    """The member with `oob_score=True` if it leaves rows out, as forests and bagging do."""
    parameters = member.get_params(deep=False)
    leaves_out = (
        member._bagging().leaves_rows_out
        if isinstance(member, Averaging)
        else parameters.get("bootstrap")
    )
    if leaves_out and "oob_score" in parameters and not parameters["oob_score"]:
        return clone(member).set_params(oob_score=True)
    return member


def out_of_bag_output(member: Any, method: str) -> np.ndarray | None:
    """A fitted member's out-of-bag output, or None if it lacks that for over a tenth of the rows.

    A row that was never left out is NaN.
    """
    if method == "predict_proba" and hasattr(member, "oob_decision_function_"):
        shares = member.oob_decision_function_
        held_out = np.where(shares.sum(axis=1, keepdims=True) > 0, shares, np.nan)
    elif method == "predict" and hasattr(member, "oob_prediction_"):
        held_out = member.oob_prediction_
    else:
        return None
    return held_out if np.isnan(held_out).mean() <= 0.1 else None
