"""A forest's entry in the model file, and its checks. See docs/model-format.md."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gpuforest.limits import MAX_COLUMNS, MAX_FEATURES
from gpuforest.model.archive import State, require
from gpuforest_kernels.host import starts
from gpuforest_kernels.tables import (
    ENTROPY,
    FEATURE,
    FLAG_BITS,
    GINI,
    LEFT_IS_LEAF,
    NEXT_SPLIT,
    RIGHT_IS_LEAF,
    SQUARED_ERROR,
    THRESHOLD,
    Trees,
)

_CRITERIA = {GINI: "gini", ENTROPY: "entropy", SQUARED_ERROR: "squared_error"}
_ARRAYS = {
    "split_start": np.int64,
    "feature_and_flags": np.int32,
    "threshold": np.float32,
    "left_categories": np.uint64,
    "leaf_class": np.int16,
    "value_column": np.int16,
    "value": np.float64,
    "n_samples": np.int32,
    "weight": np.float64,
    "impurity": np.float64,
}
_MAX_FLOAT = np.finfo(np.float64).max


class ForestHeader(NamedTuple):
    n_features: int
    n_columns: int
    criterion: int


def state_of(trees: Trees, header: ForestHeader) -> State:
    """A forest's state, without the positions in `splits` and `leaf_value`, which follow."""
    return {
        "n_features": header.n_features,
        "n_columns": header.n_columns,
        "criterion": _CRITERIA[header.criterion],
        "feature_and_flags": trees.splits[:, FEATURE],
        "threshold": trees.splits[:, THRESHOLD].view(np.float32),
        "leaf_class": np.maximum(~trees.leaf_value, -1).astype(np.int16),
        "split_start": trees.split_start,
        "left_categories": trees.left_categories,
        "value_column": trees.value_column,
        "value": trees.value,
        "n_samples": trees.n_samples,
        "weight": trees.weight,
        "impurity": trees.impurity,
    }


def read_state(state: State) -> tuple[Trees, ForestHeader]:
    """Check an untrusted state. A forest that passes routes any row to a leaf, in bounds."""
    for name, limit in ("n_features", MAX_FEATURES), ("n_columns", MAX_COLUMNS):
        require(type(state[name]) is int and 0 < state[name] <= limit, f"{name} is out of range")
    criterion = {name: number for number, name in _CRITERIA.items()}[state["criterion"]]
    check_types(state, _ARRAYS)
    _check_lengths(state, criterion)
    _check_ranges(state)
    trees = Trees(
        split_start=state["split_start"],
        splits=_splits(state),
        left_categories=state["left_categories"],
        **_leaf_positions(state),
        value_column=state["value_column"],
        value=state["value"],
        n_samples=state["n_samples"],
        weight=state["weight"],
        impurity=state["impurity"],
    )
    return trees, ForestHeader(state["n_features"], state["n_columns"], criterion)


def check_types(state: State, types: Mapping[str, type]) -> None:
    for name, dtype in types.items():
        array, ndim = state[name], 2 if name.startswith("left_") else 1
        require(array.dtype == dtype and array.ndim == ndim, f"{name} has the wrong type")


def _check_lengths(state: State, criterion: int) -> None:
    start, n_splits = state["split_start"], len(state["feature_and_flags"])
    require(len(start) > 1 and start[0] == 0 and start[-1] == n_splits, "split_start is wrong")
    require((start[1:] >= start[:-1]).all(), "split_start is wrong")
    n_leaves = n_splits + len(start) - 1
    for name, lengths in {
        **dict.fromkeys(("threshold", "left_categories"), (n_splits,)),
        **dict.fromkeys(("leaf_class", "n_samples"), (n_leaves,)),
        "value": (len(state["value_column"]),),
        "weight": (n_leaves, 0),
        "impurity": (n_splits + n_leaves,) + (0,) * (criterion != SQUARED_ERROR),
    }.items():
        require(len(state[name]) in lengths, f"{name} has the wrong length")
    require(state["left_categories"].shape[1] <= 4, "a set of categories is too long")


def _check_ranges(state: State) -> None:
    are_shares = not len(state["impurity"])
    for name, lowest, highest in [
        ("feature_and_flags", 0, (state["n_features"] << FLAG_BITS) - 1),
        ("leaf_class", -1, state["n_columns"] - 1),
        ("value_column", -state["n_columns"], state["n_columns"] - 1),
        ("n_samples", 1, np.inf),
        ("weight", 0, _MAX_FLOAT),
        ("impurity", 0, _MAX_FLOAT),
        ("value", 0, 1 + 1e-9) if are_shares else ("value", -_MAX_FLOAT, _MAX_FLOAT),
    ]:
        array = state[name]
        within = not len(array) or (lowest <= array.min() and array.max() <= highest)
        require(within, f"{name} is out of range")


def _splits(state: State) -> np.ndarray:
    """Rebuild `Trees.splits`. Children are consecutive, so two checks prove each a tree."""
    start, flags = state["split_start"], state["feature_and_flags"]
    n_splits = np.diff(start)
    below = starts(np, 2 - np.bitwise_count(flags & (LEFT_IS_LEAF | RIGHT_IS_LEAF)))
    has_all = np.diff(below[start]) == np.maximum(n_splits - 1, 0)
    require(has_all.all(), "a tree has the wrong number of leaves")
    next_split = 1 + below[:-1] - np.repeat(below[start[:-1]], n_splits)
    number = np.arange(len(flags)) - np.repeat(start[:-1], n_splits)
    require((next_split > number).all(), "a node stands after its children")

    splits = np.empty((len(flags), 3), np.int32)
    splits[:, FEATURE], splits[:, NEXT_SPLIT] = flags, next_split
    splits[:, THRESHOLD] = state["threshold"].view(np.int32)
    return splits


def _leaf_positions(state: State) -> State:
    has_values, start = state["leaf_class"] < 0, state["split_start"]
    first = np.r_[0, np.flatnonzero(state["value_column"] < 0) + 1]
    fits = len(first) - 1 == has_values.sum() and first[-1] == len(state["value"])
    require(fits, "the values do not fit the leaves")
    first = first[starts(np, has_values)]
    value_start = first[start + np.arange(len(start))]
    within_tree = first[:-1] - np.repeat(value_start[:-1], np.diff(start) + 1)
    leaf_value = np.where(has_values, within_tree, ~state["leaf_class"]).astype(np.int32)
    return {"leaf_value": leaf_value, "value_start": value_start}
