"""A DataFrame's category and string columns, as the numbers that the engine splits on."""

from typing import Any

import numpy as np
import pandas as pd

from gpuforest.model.categories import MAX_CATEGORIES, number_of

Categories = dict[int, np.ndarray]  # by column: its values, commonest first


def find(X: Any, included: np.ndarray) -> Categories:
    """The categories that occur in the included rows. Their order in the dtype is not used."""
    found = {}
    for number, (name, column) in enumerate(X.items() if isinstance(X, pd.DataFrame) else ()):
        if _is_categorical(column):
            codes, values = pd.factorize(column[included])
            values = np.asarray(values, object)
            if pd.api.types.infer_dtype(values) in ("mixed", "mixed-integer"):
                raise ValueError(f"Column {name!r} mixes strings with values of another type.")
            found[number] = values[np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")]
    return found


def are_same(a: Categories, b: Categories) -> bool:
    return a.keys() == b.keys() and all(np.array_equal(a[column], b[column]) for column in a)


def counts(categories: Categories, n_features: int) -> np.ndarray:
    """How many different numbers each column has once it is encoded, or 0 if it is numeric."""
    found = np.zeros(n_features, np.int64)
    found[list(categories)] = [min(len(values), MAX_CATEGORIES) for values in categories.values()]
    return found


def encode(X: Any, categories: Categories) -> Any:
    """X with categories as numbers, and NaN for those not seen in training."""
    if not categories:
        return X
    if not isinstance(X, pd.DataFrame):
        raise ValueError("This model has categorical features, so X must be a DataFrame.")
    encoded = X.copy(deep=False)
    for number, values in categories.items():
        column, was_text = X.iloc[:, number].astype(object), _is_text(values)
        if len(values) and column.notna().any() and was_text != _is_text(column):
            change = "held strings in training, and does not" if was_text else "holds strings only"
            raise ValueError(f"Column {column.name!r} {change} now, so no category would match.")
        positions = pd.Index(values, dtype=object).get_indexer(column)
        numbers = np.where(positions < 0, np.nan, number_of(positions))
        encoded.isetitem(number, numbers.astype(np.float32))
    return encoded


def _is_text(values: Any) -> bool:
    return pd.api.types.infer_dtype(values) in ("string", "mixed", "mixed-integer")


def _is_categorical(column: pd.Series) -> bool:
    if column.dtype != object:
        return isinstance(column.dtype, pd.CategoricalDtype) or pd.api.types.is_string_dtype(column)
    return _is_text(column)
