"""`LabelledRows`: labelled rows, and for each of them the trees that may be tested on it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from gpuforest.budget import lines_within, slices
from gpuforest.data.columns import group_numbers, targets_of
from gpuforest.engine.copies import first_copies, shared_by_copies
from gpuforest.engine.description import Description
from gpuforest.engine.matrices import n_rows, row_blocks
from gpuforest.estimators import targets
from gpuforest.inspection import names
from gpuforest.inspection.models import Model, describe
from gpuforest.model.forest import Forest
from gpuforest_kernels.tables import Matrix


@dataclass(frozen=True)
class LabelledRows:
    matrix: Matrix
    truth: np.ndarray  # (rows) places in `classes_`, or (rows, outputs) targets
    skip: np.ndarray  # as from `RowOrder.in_bag`; all set for a row of weight zero
    included: np.ndarray  # bool (rows): of any weight
    n_trees: int
    index: pd.Index
    units: np.ndarray  # (rows) numbers of what is independent: groups, or else distinct rows

    @classmethod
    def of(
        cls, model: Model, X: Any, y: Any, sample_weight: Any, groups: Any, held_out: bool
    ) -> Self:
        """Training rows, for the trees that left each out; or `held_out` rows, for all trees."""
        model = describe(model)
        y, sample_weight = targets_of(X, y, sample_weight, model.classes is not None)
        matrix, truth, n_trees = model.matrix(X), _truth(model, y), model.forest.n_trees
        if len(truth) != n_rows(matrix):
            raise ValueError(f"X has {n_rows(matrix):,} rows, and y has {len(truth):,}.")
        weights = targets.row_weights(sample_weight, len(truth))
        if groups is None and model.group_key in getattr(X, "obs", ()):
            groups = model.group_key
        if groups is not None:
            groups = group_numbers(X, groups, weights > 0)
        copies = first_copies(matrix, model.n_jobs)
        if held_out:
            skip = np.zeros((len(truth), -(-n_trees // 8)), np.uint8)
        elif model.in_bag is None:
            raise _nothing_left_out(model)
        else:
            skip, weights, groups = model.in_bag(matrix, truth, weights, groups)
            skip = skip if copies is None else shared_by_copies(skip, copies)
        everything = np.packbits(np.ones(n_trees, bool), bitorder="little")
        skip[weights == 0] = everything
        if (skip == everything).all():
            raise _nothing_left_out(model)
        units = next(each for each in (groups, copies, np.arange(len(truth))) if each is not None)
        return cls(matrix, truth, skip, weights > 0, n_trees, names.rows(len(truth), X, y), units)

    def unseen(self, rows: slice = slice(None)) -> np.ndarray:
        """bool (rows, trees): whether the tree may be tested on the row."""
        return np.unpackbits(self.skip[rows], axis=1, count=self.n_trees, bitorder="little") == 0

    def unseen_by(self, tree: int) -> np.ndarray:
        """The rows that a tree may be tested on."""
        return np.flatnonzero(self.skip[:, tree // 8] >> tree % 8 & 1 == 0)


def tree_outputs(
    model: Model, forest: Forest, matrix: Matrix
) -> Iterator[tuple[slice, np.ndarray]]:
    """What each tree predicts, as (rows, trees, columns), for a block of rows at a time.

    `forest` has the model's splits, and the values that are wanted.
    """
    model, leaf_values = describe(model), forest.leaf_values
    for rows, block in row_blocks(matrix, lines_within(forest.n_trees, 1 / 4), 2**62):
        leaves = forest.start[:-1] + model.leaves(block)
        for part in slices(len(leaves), forest.n_trees * forest.n_columns, 1 / 8):
            values = leaf_values[leaves[part].ravel()].toarray()
            own = slice(rows.start + part.start, rows.start + part.stop)
            yield own, values.reshape(-1, forest.n_trees, forest.n_columns)


def _truth(model: Description, y: Any) -> np.ndarray:
    if model.classes is not None:
        classes, places = targets.encode_labels(y)
        return names.class_numbers(model, classes)[places]
    columns, n_outputs = targets.target_columns(y), model.forest.n_columns
    if len(columns) != n_outputs:
        raise ValueError(f"y has {len(columns)} outputs, and the model has {n_outputs}.")
    return np.ascontiguousarray(columns.T)


def _nothing_left_out(model: Description) -> ValueError:
    return ValueError(
        f"This {model.name} has no out-of-bag rows. Pass rows that it was not fitted on, "
        "with held_out=True, or fit a forest with bootstrap=True or max_samples."
    )
