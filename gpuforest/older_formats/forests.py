"""A `Forest` of format 1, which has every node's statistics and does not name its criterion."""

import numpy as np

from gpuforest.model import node_statistics
from gpuforest.model.archive import UPGRADES, State, require
from gpuforest.model.forest_file import ForestHeader, check_types, read_state, state_of
from gpuforest_kernels.host import starts
from gpuforest_kernels.nodes import Nodes, pack
from gpuforest_kernels.tables import ENTROPY, GINI, LEAF, SQUARED_ERROR

_ARRAYS = {
    **dict.fromkeys(("feature", "draws", "n_values", "value_column"), np.int32),
    **dict.fromkeys(("weight", "impurity", "value"), np.float64),
    "start": np.int64,
    "threshold": np.float32,
    "missing_left": np.bool_,
    "left_levels": np.uint64,
}


def _as_format_2(state: State) -> State:
    """Pack the nodes, and find the criterion.

    Impurities are dropped if a criterion gives them back from the leaves. With weights, none does
    to the last digits, and then they are kept so that importances stay as they were.
    """
    check_types(state, _ARRAYS)
    start, is_leaf = state["start"], state["feature"] == LEAF
    require(start[0] == 0 and start[-1] == len(is_leaf), "start is wrong")
    require((start[1:] > start[:-1]).all(), "a tree has no nodes")
    require(state["n_values"].min() > 0, "a leaf has no values")
    require(state["value_column"].min() >= 0, "value_column is out of range")

    def spread(name: str, where: np.ndarray) -> np.ndarray:
        full = np.zeros((len(where), *state[name].shape[1:]), state[name].dtype)
        full[where] = state[name]
        return full

    nodes = Nodes(
        tree=np.repeat(np.arange(len(start) - 1, dtype=np.int32), np.diff(start)),
        left_categories=spread("left_levels", ~is_leaf),
        n_samples=state["draws"],
        weight=state["weight"][: len(is_leaf) * (state["weight"] != state["draws"]).any()],
        n_values=spread("n_values", is_leaf),
        **{name: spread(name, ~is_leaf) for name in ("threshold", "missing_left")},
        **{name: state[name] for name in ("feature", "impurity", "value_column", "value")},
    )
    widths, value = (state["n_features"], state["n_columns"]), state["value"]
    sums = np.add.reduceat(value, starts(np, state["n_values"])[:-1])
    are_shares = state["n_columns"] > 1 and value.min() > 0 and np.allclose(sums, 1, 0, 1e-9)
    header = ForestHeader(*widths, GINI if are_shares else SQUARED_ERROR)
    trees, _ = read_state(state_of(pack(np, nodes, len(start) - 1, header.criterion), header))
    for criterion in (GINI, ENTROPY) if are_shares else ():
        if np.allclose(node_statistics.class_impurity(trees, criterion), trees.impurity, 0, 1e-12):
            return state_of(trees._replace(impurity=np.empty(0)), ForestHeader(*widths, criterion))
    return state_of(trees, header)


UPGRADES["Forest", 1] = _as_format_2
