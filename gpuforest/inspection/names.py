"""What a model's features, outputs and rows are called in tables."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from gpuforest.data.blocks import is_anndata
from gpuforest.engine.description import Description
from gpuforest.io.names import examples


def features(model: Description, given: Any = None) -> pd.Index:
    """The given names, else those of the columns that the model was fitted on, else x0, x1..."""
    names = _known_names(model, given)
    if names is None:
        names = [f"x{number}" for number in range(model.forest.n_features)]
    return pd.Index(names, name="feature", tupleize_cols=False)


def feature_namer(model: Description, given: Any = None) -> Callable[[int], Any]:
    """As `features`, one at a time. A tree uses few of them, so that is quicker."""
    names = _known_names(model, given)
    if names is None:
        return "x{}".format
    return (names if isinstance(names, np.ndarray) else list(names)).__getitem__


def _known_names(model: Description, given: Any) -> Any:
    if given is None:
        return model.feature_names
    if len(given) != (n_features := model.forest.n_features):
        raise ValueError(f"feature_names has {len(given):,} names for {n_features:,} features.")
    return given


def outputs(model: Description) -> pd.Index:
    """The classes, or the numbers of a regressor's outputs."""
    if model.classes is None:
        return pd.RangeIndex(model.forest.n_columns, name="output")
    return pd.Index(model.classes, name="class")


def rows(n_rows: int, *tables: Any) -> pd.Index:
    """The barcodes or the index of the first of some arguments that has either."""
    for table in tables:
        if is_anndata(table):
            return table.obs_names
        if isinstance(table, pd.DataFrame | pd.Series):
            return table.index
    return pd.RangeIndex(n_rows)


def position(row: int | str, rows: pd.Index) -> int:
    """The position of a row that is given by its position, or by its name if that is text."""
    if not isinstance(row, str):
        if not -len(rows) <= row < len(rows):
            raise IndexError(f"There is no row {row}: X has {len(rows):,}.")
        return row % len(rows)
    if len(found := np.flatnonzero(rows == row)) != 1:
        raise ValueError(
            f"{len(found)} rows are called {row!r}. Their names are like {examples(rows)}."
        )
    return int(found[0])


def class_numbers(model: Description, labels: np.ndarray) -> np.ndarray:
    """Each label's place among the model's classes."""
    numbers = outputs(model).get_indexer(pd.Index(labels))
    if (numbers < 0).any():
        unknown = pd.unique(np.asarray(labels)[numbers < 0])[:5].tolist()
        raise ValueError(f"The model was not fitted on the classes {unknown}.")
    return numbers
