"""`Sample`: labelled rows, and for each of them the trees that may be judged on it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from gpuforest.engine import prediction
from gpuforest.engine.matrices import n_rows, row_blocks
from gpuforest.engine.sampling import RowOrder
from gpuforest.estimators import targets
from gpuforest.estimators.averaging import Averaging
from gpuforest.estimators.base import TreeModel
from gpuforest.inspection import names
from gpuforest.model.forest import Forest
from gpuforest_kernels.tables import Matrix

_VALUES = 1 << 21  # of single trees, held at once


@dataclass(frozen=True)
class Sample:
    matrix: Matrix
    truth: np.ndarray  # (rows) places in `classes_`, or (rows, outputs) targets
    skip: np.ndarray  # as from `RowOrder.in_bag`; all set for a row of weight zero
    included: np.ndarray  # bool (rows): of any weight
    n_trees: int
    index: pd.Index

    @classmethod
    def of(cls, model: TreeModel, X: Any, y: Any, sample_weight: Any, held_out: bool) -> Self:
        """Training rows, for the trees that left each out; or `held_out` rows, for all trees."""
        names.require_trees(model)
        y, sample_weight = model._targets(X, y, sample_weight)
        matrix, truth, n_trees = model._matrix(X), _truth(model, y), model.forest_.n_trees
        if len(truth) != n_rows(matrix):
            raise ValueError(f"X has {n_rows(matrix):,} rows, and y has {len(truth):,}.")
        weights = targets.row_weights(sample_weight, len(truth))
        if held_out:
            skip = np.zeros((len(truth), -(-n_trees // 8)), np.uint8)
        else:
            skip, weights = _in_bag(model, matrix, truth, weights)
        everything = np.packbits(np.ones(n_trees, bool), bitorder="little")
        skip[weights == 0] = everything
        if (skip == everything).all():
            raise _nothing_left_out(model)
        return cls(matrix, truth, skip, weights > 0, n_trees, names.rows(len(truth), X, y))

    def unseen(self, rows: slice = slice(None)) -> np.ndarray:
        """bool (rows, trees): whether the tree may be judged on the row."""
        return np.unpackbits(self.skip[rows], axis=1, count=self.n_trees, bitorder="little") == 0

    def unseen_by(self, tree: int) -> np.ndarray:
        return np.flatnonzero(self.skip[:, tree // 8] >> tree % 8 & 1 == 0)


def tree_outputs(
    model: TreeModel, forest: Forest, matrix: Matrix
) -> Iterator[tuple[slice, np.ndarray]]:
    """What each tree says, as (rows, trees, columns), for a block of rows at a time."""
    leaf_values, backend = forest.leaf_values, model._predictor(matrix)
    most_rows = max(_VALUES // (forest.n_trees * forest.n_columns), 1)
    for rows, block in row_blocks(matrix, 16 * most_rows, 2**62):
        leaves = forest.start[:-1] + prediction.apply(backend, forest, block)
        for first in range(0, len(leaves), most_rows):
            part, at = leaves[first : first + most_rows], rows.start + first
            values = leaf_values[part.ravel()].toarray()
            yield slice(at, at + len(part)), values.reshape(*part.shape, -1)


def require_averaging(model: TreeModel, what: str) -> None:
    names.require_trees(model)
    if not isinstance(model, Averaging):
        raise ValueError(
            f"{what} is for trees that were grown apart from each other, and those of "
            f"{type(model).__name__} were boosted."
        )


def require_classifier(model: TreeModel, what: str) -> None:
    names.require_trees(model)
    if not is_classifier(model):
        raise ValueError(f"{what} needs a classifier, not {type(model).__name__}.")


def _truth(model: TreeModel, y: Any) -> np.ndarray:
    if is_classifier(model):
        classes, places = targets.encode_labels(y)
        return names.class_numbers(model, classes)[places]
    columns, n_outputs = targets.target_columns(y), model.forest_.n_columns
    if len(columns) != n_outputs:
        raise ValueError(f"y has {len(columns)} outputs, and the model has {n_outputs}.")
    return np.ascontiguousarray(columns.T)


def _in_bag(
    model: TreeModel, matrix: Matrix, truth: np.ndarray, sample_weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The bits, and the weights that the rows had in the fit."""
    if not isinstance(model, Averaging):
        raise _nothing_left_out(model)
    weights = model._weights(truth.T, sample_weight)
    order = model._row_order(truth.T, weights)
    if order.digest() != model._rows_digest_ or not _grew_first_tree(model, matrix, order):
        raise ValueError(
            "Out-of-bag results need the X, y and sample_weight that all of the trees were grown "
            "on, in the same order. For other rows, pass held_out=True."
        )
    return model._in_bag(order), weights


def _grew_first_tree(model: Averaging, matrix: Matrix, order: RowOrder) -> bool:
    """The training rows, and hardly any others, fill a tree's leaves as they did in the fit."""
    tree, bags = model.forest_.select(0, 1), model._bags_[0]
    (draws,) = order.draws([bags._replace(seeds=bags.seeds[:1])], model.n_jobs)
    leaves = prediction.apply(model._predictor(matrix), tree, matrix)[:, 0]
    return np.array_equal(np.bincount(leaves, draws, tree.n_nodes), tree.n_samples * tree.is_leaf)


def _nothing_left_out(model: TreeModel) -> ValueError:
    return ValueError(
        f"This {type(model).__name__} has no out-of-bag rows. Pass rows that it was not fitted on, "
        "with held_out=True, or fit a forest with bootstrap=True or max_samples."
    )
