"""What a model's features, outputs and rows are called in tables."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from gpuforest.data.blocks import is_anndata
from gpuforest.estimators.base import TreeModel
from gpuforest.io.names import examples


def require_trees(model: Any) -> None:
    if not isinstance(model, TreeModel):
        raise TypeError(
            f"Expected one of gpuforest's tree estimators, not {type(model).__name__}. Of a stack, "
            "a pipeline or a CellTypeModel, pass a forest inside it: see docs/inspecting.md."
        )
    check_is_fitted(model)


def features(model: TreeModel, given: Any = None) -> pd.Index:
    """The given names, else those of the columns that the model was fitted on, else x0, x1..."""
    require_trees(model)
    names = getattr(model, "feature_names_in_", None) if given is None else given
    if names is None:
        names = [f"x{number}" for number in range(model.n_features_in_)]
    if len(names) != model.n_features_in_:
        raise ValueError(
            f"feature_names has {len(names):,} names for {model.n_features_in_:,} features."
        )
    return pd.Index(names, name="feature", tupleize_cols=False)


def outputs(model: TreeModel) -> pd.Index:
    """For each column of the forest, the class that it stands for or the number of its output."""
    n_columns = model.forest_.n_columns
    if is_classifier(model):  # a booster of two classes scores only the second
        return pd.Index(model.classes_[-n_columns:], name="class")
    return pd.RangeIndex(n_columns, name="output")


def rows(n_rows: int, *tables: Any) -> pd.Index:
    """The barcodes or the index of the first of some arguments that has either."""
    for table in tables:
        if is_anndata(table):
            return table.obs_names
        if isinstance(table, pd.DataFrame | pd.Series):
            return table.index
    return pd.RangeIndex(n_rows)


def position(row: int | str, rows: pd.Index) -> int:
    """Of a row that is given by its position, or by its name if that is text."""
    if not isinstance(row, str):
        if not -len(rows) <= row < len(rows):
            raise IndexError(f"There is no row {row}: X has {len(rows):,}.")
        return row % len(rows)
    if len(found := np.flatnonzero(rows == row)) != 1:
        raise ValueError(
            f"{len(found)} rows are called {row!r}. Their names are like {examples(rows)}."
        )
    return int(found[0])


def class_numbers(model: TreeModel, labels: np.ndarray) -> np.ndarray:
    """Each label's place in `classes_`."""
    numbers = pd.Index(model.classes_).get_indexer(pd.Index(labels))
    if (numbers < 0).any():
        unknown = pd.unique(np.asarray(labels)[numbers < 0])[:5].tolist()
        raise ValueError(f"The model was not fitted on the classes {unknown}.")
    return numbers
