"""Why a row got its prediction: what each feature added to it on the way down the trees."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import is_classifier

from gpuforest.engine import prediction
from gpuforest.engine.matrices import n_rows, row_blocks
from gpuforest.estimators.base import TreeModel
from gpuforest.estimators.views import Paths
from gpuforest.export.nodes import node_values
from gpuforest.inspection import names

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
    model: TreeModel, X: Any, *, classes: Any = None, feature_names: Any = None
) -> Contributions:
    """Credit each step of a row's paths, from a node's mean to its child's, to the split's feature.

    A row has an entry for each feature on its paths in each of `classes`, by default all of them
    (of a regressor, the numbers of its outputs). So for many rows, name only those that you need.
    """
    features, outputs = names.features(model, feature_names), names.outputs(model)
    matrix, combination = model._matrix(X), model._combination()
    combination.require_additive("A sum of contributions")
    forest = combination.forest
    values = node_values(forest) / (forest.n_trees if combination.how == "mean" else 1)
    base, parent = combination.baseline + values[forest.start[:-1]].sum(axis=0), forest.parent
    steps = (values - values[parent]).tocsc()
    if combination.link == "sigmoid":  # the first class's log odds mirror the second's
        outputs = pd.Index(model.classes_, name="class")
        steps, base = sp.hstack([-steps, steps], format="csc"), np.r_[-base[-1], base[-1]]

    columns = _chosen(model, outputs, classes)
    feature, credits = (
        forest.feature,
        [],
    )  # for each column, (nodes, features): the step into each node
    for column in columns:
        step = steps[:, [column]]
        places = step.indices, feature[parent[step.indices]]
        credits.append(sp.csr_array((step.data, places), shape=(forest.n_nodes, len(features))))

    paths, backend = Paths(forest), model._predictor(matrix)
    parts: list[list[sp.csr_array]] = [[] for _ in columns]
    for _, block in row_blocks(matrix, max(_PATHS // forest.n_trees, 1), 2**62):
        passed = paths.to(prediction.apply(backend, forest, block)).astype(np.float64)
        for own, credit in zip(parts, credits, strict=True):
            own.append(passed @ credit)
    by_output = {name: sp.vstack(parts.pop(0), format="csr") for name in outputs[columns].tolist()}
    totals = np.transpose([own.sum(axis=1) for own in by_output.values()]) + base[columns]
    return Contributions(
        by_output,
        pd.Series(base[columns], outputs[columns], name="base"),
        pd.DataFrame(totals, names.rows(n_rows(matrix), X), outputs[columns]),
        features,
    )


def _chosen(model: TreeModel, outputs: pd.Index, wanted: Any) -> np.ndarray:
    if wanted is None:
        return np.arange(len(outputs))
    columns = outputs.get_indexer(pd.Index(np.atleast_1d(wanted)).unique())
    if not len(columns) or (columns < 0).any():
        kind = "classes" if is_classifier(model) else "outputs"
        raise ValueError(f"classes={wanted!r} must be among the {kind} {outputs.tolist()}.")
    return columns
