"""The parameters that shape a tree: what is accepted, and what each comes to in numbers."""

import math
from collections.abc import Mapping
from itertools import cycle, islice, product
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpuforest.engine.plan import ANY_DEPTH
from gpuforest.engine.sklearn_private import (
    Interval,
    RealNotInt,
    StrOptions,
    validate_parameter_constraints,
)
from gpuforest.limits import MAX_ROWS

_MIN_AUTO_FEATURES = 30

COUNT = Interval(Integral, 1, None, closed="left")
SHARE = Interval(RealNotInt, 0, 1, closed="right")
POSITIVE = Interval(Real, 0, None, closed="neither")
NOT_NEGATIVE = Interval(Real, 0, None, closed="left")

# These may also be lists, whose values are spread over the trees of a forest.
SPREADABLE: dict[str, list[Any]] = {
    "max_features": [COUNT, SHARE, StrOptions({"sqrt", "log2", "auto"}), None],
    "max_depth": [COUNT, None],
    "min_samples_leaf": [COUNT, Interval(RealNotInt, 0, 1, closed="neither")],
}
TREE_SHAPE: dict[str, list[Any]] = {
    **SPREADABLE,
    "min_samples_split": [Interval(Integral, 2, None, closed="left"), SHARE],
    "min_weight_fraction_leaf": [Interval(Real, 0, 0.5, closed="both")],
    "min_impurity_decrease": [NOT_NEGATIVE],
    "max_leaf_nodes": [Interval(Integral, 2, None, closed="left"), None],
    "max_features_per_tree": [COUNT, SHARE, None],
    "ccp_alpha": [NOT_NEGATIVE],
}


def shape_of_trees(
    parameters: Mapping[str, Any], n_rows: int, n_features: int, first: int, stop: int
) -> dict[str, Any]:
    """The fields of a `Plan` for trees first to stop, from any parameters in `TREE_SHAPE`.

    Where some are lists, the trees take every combination of their values in turn.
    """
    if parameters.get("monotonic_cst") is not None:
        raise ValueError("monotonic_cst is not supported.")
    n_usable = _n_features(parameters.get("max_features_per_tree"), n_features)
    choices = product(
        [_n_features(v, n_usable) for v in _listed(parameters, "max_features")],
        [min(value or ANY_DEPTH, ANY_DEPTH) for value in _listed(parameters, "max_depth")],
        [_n_rows(value, n_rows) for value in _listed(parameters, "min_samples_leaf")],
    )
    max_features, max_depth, min_leaf = np.array(list(islice(cycle(choices), first, stop))).T
    max_leaves = parameters.get("max_leaf_nodes")
    return {
        "features_per_tree": n_usable,
        "max_features": max_features,
        "max_depth": max_depth,
        "min_leaf": min_leaf,
        "min_split": max(_n_rows(parameters.get("min_samples_split", 2), n_rows), 2),
        "min_fraction": parameters.get("min_weight_fraction_leaf", 0.0),
        "min_decrease": parameters.get("min_impurity_decrease", 0.0),
        "max_leaves": max_leaves and min(max_leaves, ANY_DEPTH),
        "ccp_alpha": parameters.get("ccp_alpha", 0.0),
    }


def _listed(parameters: Mapping[str, Any], name: str) -> list[Any]:
    values = parameters[name]
    if not isinstance(values, list | tuple | np.ndarray):
        return [values]
    if not len(values):
        raise ValueError(f"{name} is an empty list.")
    for value in values:
        validate_parameter_constraints(SPREADABLE, {name: value}, "a forest")
    return list(values)


def _n_features(value: Any, n_features: int) -> int:
    if value is None:
        return n_features
    if value == "auto":  # with few features, a split would often see none that matters
        return max(n_features // 3, min(n_features, _MIN_AUTO_FEATURES))
    if isinstance(value, str):
        return max(math.isqrt(n_features) if value == "sqrt" else n_features.bit_length() - 1, 1)
    if isinstance(value, Integral):
        return min(int(value), n_features)
    return max(int(value * n_features), 1)


def _n_rows(value: float, n_rows: int) -> int:
    return (
        min(int(value), MAX_ROWS + 1) if isinstance(value, Integral) else math.ceil(value * n_rows)
    )
