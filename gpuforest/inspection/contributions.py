"""Why a row got its prediction: what each feature added to it on the way down the trees."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gpuforest.budget import lines_within
from gpuforest.engine.description import Description
from gpuforest.engine.matrices import n_rows, row_blocks
from gpuforest.inspection import names
from gpuforest.inspection.docstrings import documented
from gpuforest.inspection.models import Model, describe
from gpuforest.inspection.shapley import shapley_values
from gpuforest.model.paths import DecisionPaths
from gpuforest.progress import progress
from gpuforest_kernels.tables import Matrix

_USUAL_DEPTH = 32  # on a usual path, for the size of a block


@dataclass(frozen=True, eq=False, repr=False)
class Contributions:
    """For each class or output c, base[c] + values[c].sum(axis=1) is predicted[c].

    Attributes
    ----------
    values : dict
        For each class or output, a sparse matrix of rows by features.
    base : Series
        What the model predicts for a row that it knows nothing about: the base rate.
    predicted : DataFrame
        Probabilities or predictions. Of a boosted classifier, the raw scores: log odds for two
        classes, and else what goes into the softmax.
    features : Index
        The names of the matrices' columns.

    Examples
    --------
    >>> import gpuforest
    >>> model = gpuforest.DecisionTreeClassifier().fit([[0], [4]], ["B", "T"])
    >>> why = gpuforest.contributions(model, [[4]])
    >>> print(why.base["T"], why.values["T"].toarray(), why.predicted["T"].tolist())
    0.5 [[0.5]] [1.0]
    """

    values: dict[Any, sp.csr_array]
    base: pd.Series
    predicted: pd.DataFrame
    features: pd.Index

    @documented
    def table(self, row: int | str = 0) -> pd.DataFrame:
        """Give the contributions to one row.

        Parameters
        ----------
        {row}

        Returns
        -------
        DataFrame
            Features by classes or outputs, with the features that weigh most first.

        Examples
        --------
        >>> import gpuforest
        >>> model = gpuforest.DecisionTreeClassifier().fit([[0], [4]], ["B", "T"])
        >>> gpuforest.contributions(model, [[4]], feature_names=["CD3E"]).table(0).to_dict()
        {'B': {'CD3E': -0.5}, 'T': {'CD3E': 0.5}}
        """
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


@documented
def contributions(
    model: Model,
    X: Any,
    *,
    method: str = "path",
    classes: Any = None,
    feature_names: Any = None,
    verbose: int = 1,
) -> Contributions:
    """Divide each row's prediction among the features.

    Parameters
    ----------
    {model} {X}
    method
        With "path", each split on a row's paths credits its feature with the step from the node's
        mean to its child's. With "shap", the values are path-dependent Shapley values, which give a
        feature the same credit wherever it stands in a tree. They take longer, and have an entry
        for nearly every feature that the model uses.
    classes
        The classes to explain, or the numbers of a regressor's outputs. By default, all of them.
        Time and memory grow with them, so for many rows name only those that you need.
    {feature_names} {verbose}

    Returns
    -------
    Contributions
        For each class, a sparse matrix of rows by features, which adds up to the prediction less a
        base rate.

    Examples
    --------
    >>> import gpuforest, scanpy
    >>> cells = scanpy.datasets.pbmc68k_reduced().raw.to_adata()
    >>> model = gpuforest.RandomForestClassifier(50, random_state=0).fit(cells, "bulk_labels")
    >>> b_cells = cells[cells.obs["bulk_labels"] == "CD19+ B"][:5]
    >>> why = gpuforest.contributions(model, b_cells, method="shap", classes="CD19+ B")
    >>> "CD79A" in why.table(b_cells.obs_names[0]).head(10).index
    True
    """
    if method not in ("path", "shap"):
        raise ValueError(f'method must be "path" or "shap", not {method!r}.')
    model = describe(model)
    features, matrix = names.features(model, feature_names), model.matrix(X)
    combination = model.combination
    combination.require_additive("A sum of contributions")
    forest, is_mean = combination.forest, combination.how == "mean"
    # A booster's weights change with each round. SHAP counts its rows instead, and so do we.
    cover = forest.n_samples if method == "shap" and not is_mean else forest.weight
    values = forest.node_values(cover) / (forest.n_trees if is_mean else 1)
    base = combination.baseline + (forest.depth == 0) @ values
    if combination.link == "sigmoid":  # the first class's log odds mirror the second's
        values, base = sp.hstack([-values, values], format="csc"), np.r_[-base, base]

    columns = _chosen(model, classes)
    outputs, values, base = names.outputs(model)[columns], values[:, columns], base[columns]
    with progress(n_rows(matrix), "Explaining", "row", verbose) as bar:
        if method == "shap":
            found = model.on_processor(
                lambda on: shapley_values(on, forest, cover, values, matrix, bar.update),
                matrix,
                effort=forest.n_nodes / forest.n_trees / 5,
            )
        else:
            found = _along_paths(model, values, matrix, bar.update)
    totals = np.transpose([own.sum(axis=1) for own in found]) + base
    return Contributions(
        dict(zip(outputs.tolist(), found, strict=True)),
        pd.Series(base, outputs, name="base"),
        pd.DataFrame(totals, names.rows(n_rows(matrix), X), outputs),
        features,
    )


def _along_paths(
    model: Description, node_values: sp.csc_array, matrix: Matrix, advance: Callable[[int], object]
) -> list[sp.csr_array]:
    """Credit each step of a row's paths, from a node's mean to its child's, to its feature."""
    forest = model.forest
    parent, feature, shape = forest.parent, forest.feature, (forest.n_nodes, forest.n_features)
    node_values = node_values.tocsr()
    steps, credits = (node_values - node_values[parent]).tocsc(), []
    for column in range(steps.shape[1]):  # (nodes, features): the step into each node
        step = steps[:, [column]]
        places = step.indices, feature[parent[step.indices]]
        credits.append(sp.csr_array((step.data, places), shape=shape))

    paths = DecisionPaths(forest)
    parts: list[list[sp.csr_array]] = [[] for _ in credits]
    for _, block in row_blocks(matrix, lines_within(forest.n_trees * _USUAL_DEPTH, 1 / 4), 2**62):
        passed = paths.to(model.leaves(block), np.float64)
        for own, credit in zip(parts, credits, strict=True):
            own.append(passed @ credit)
        advance(n_rows(block))
    return [sp.vstack(parts.pop(0), format="csr") for _ in credits]


def _chosen(model: Description, wanted: Any) -> np.ndarray:
    outputs = names.outputs(model)
    if wanted is None:
        return np.arange(len(outputs))
    columns = outputs.get_indexer(pd.Index(np.atleast_1d(wanted)).unique())
    if not len(columns) or (columns < 0).any():
        kind = "outputs" if model.classes is None else "classes"
        raise ValueError(f"classes={wanted!r} must be among the {kind} {outputs.tolist()}.")
    return columns
