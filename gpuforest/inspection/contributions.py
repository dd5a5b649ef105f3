"""Why a row got its prediction: what each feature added to it on the way down the trees."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import is_classifier

from gpuforest.engine import backends, prediction
from gpuforest.engine.matrices import n_rows, row_blocks
from gpuforest.estimators.base import TreeModel
from gpuforest.estimators.views import Paths
from gpuforest.inspection import names
from gpuforest.inspection.shapley import shapley_values
from gpuforest.model.forest import Forest
from gpuforest.progress import progress
from gpuforest_kernels.tables import Backend, Matrix

_PATHS = 1 << 17  # pairs of row and tree at a time


@dataclass(frozen=True, eq=False, repr=False)
class Contributions:
    """For each class or output c, base[c] + values[c].sum(axis=1) is predicted[c].

    Attributes
    ----------
    values : dict of sparse (rows, features)
    base : Series
        What the model says of a row that it knows nothing about: the base rate.
    predicted : DataFrame
        Probabilities or predictions. Of a boosted classifier, the raw scores: log odds for two
        classes, and else what goes into the softmax.
    features : Index
    """

    values: dict[Any, sp.csr_array]
    base: pd.Series
    predicted: pd.DataFrame
    features: pd.Index

    def table(self, row: int | str = 0) -> pd.DataFrame:
        """Features by classes for one row, by position or name, those that weigh most first."""
        row = names.position(row, self.predicted.index)
        block = sp.vstack([values[[row]] for values in self.values.values()], format="csr")
        used = np.unique(block.indices)
        values = block[:, used].toarray().T
        order = np.argsort(-np.abs(values).sum(axis=1), kind="stable")
        return pd.DataFrame(values[order], self.features[used[order]], self.base.index)

    def __repr__(self) -> str:
        return (
            f"<Contributions of {len(self.features):,} features to {len(self.base):,} outputs "
            f"in {len(self.predicted):,} rows>"
        )


def contributions(
    model: TreeModel,
    X: Any,
    *,
    method: str = "path",
    classes: Any = None,
    feature_names: Any = None,
    verbose: int = 1,
) -> Contributions:
    """Divide each row's prediction among the features, along its paths or as Shapley values."""
    if method not in ("path", "shap"):
        raise ValueError(f'method must be "path" or "shap", not {method!r}.')
    features, outputs = names.features(model, feature_names), names.outputs(model)
    matrix, combination = model._matrix(X), model._combination()
    combination.require_additive("A sum of contributions")
    forest, is_mean = combination.forest, combination.how == "mean"
    # A booster's weights change with each round. SHAP counts its rows instead, and so do we.
    cover = forest.n_samples if method == "shap" and not is_mean else forest.weight
    values = forest.node_values(cover) / (forest.n_trees if is_mean else 1)
    base = combination.baseline + (forest.depth == 0) @ values
    if combination.link == "sigmoid":  # the first class's log odds mirror the second's
        outputs = pd.Index(model.classes_, name="class")
        values, base = sp.hstack([-values, values], format="csc"), np.r_[-base, base]

    columns = _chosen(model, outputs, classes)
    outputs, values, base = outputs[columns], values[:, columns], base[columns]
    with progress(n_rows(matrix), "Explaining", "row", verbose) as bar:
        if method == "shap":
            with closing(backends.host(model.n_jobs).threads) as threads:
                found = shapley_values(forest, cover, values, matrix, threads, bar.update)
        else:
            found = _along_paths(forest, values, matrix, model._predictor(matrix), bar.update)
    totals = np.transpose([own.sum(axis=1) for own in found]) + base
    return Contributions(
        dict(zip(outputs.tolist(), found, strict=True)),
        pd.Series(base, outputs, name="base"),
        pd.DataFrame(totals, names.rows(n_rows(matrix), X), outputs),
        features,
    )


def _along_paths(
    forest: Forest,
    node_values: sp.csc_array,
    matrix: Matrix,
    backend: Backend,
    advance: Callable[[int], object],
) -> list[sp.csr_array]:
    """Credit each step of a row's paths, from a node's mean to its child's, to its feature."""
    parent, feature, shape = forest.parent, forest.feature, (forest.n_nodes, forest.n_features)
    node_values = node_values.tocsr()
    steps, credits = (node_values - node_values[parent]).tocsc(), []
    for column in range(steps.shape[1]):  # (nodes, features): the step into each node
        step = steps[:, [column]]
        places = step.indices, feature[parent[step.indices]]
        credits.append(sp.csr_array((step.data, places), shape=shape))

    paths = Paths(forest)
    parts: list[list[sp.csr_array]] = [[] for _ in credits]
    for _, block in row_blocks(matrix, max(_PATHS // forest.n_trees, 1), 2**62):
        passed = paths.to(prediction.apply(backend, forest, block)).astype(np.float64)
        for own, credit in zip(parts, credits, strict=True):
            own.append(passed @ credit)
        advance(n_rows(block))
    return [sp.vstack(parts.pop(0), format="csr") for _ in credits]


def _chosen(model: TreeModel, outputs: pd.Index, wanted: Any) -> np.ndarray:
    if wanted is None:
        return np.arange(len(outputs))
    columns = outputs.get_indexer(pd.Index(np.atleast_1d(wanted)).unique())
    if not len(columns) or (columns < 0).any():
        kind = "classes" if is_classifier(model) else "outputs"
        raise ValueError(f"classes={wanted!r} must be among the {kind} {outputs.tolist()}.")
    return columns
