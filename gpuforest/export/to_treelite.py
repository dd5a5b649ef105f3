"""A model as a `treelite.Model`.

Treelite's builder takes several calls a node. So it builds only the header and a leaf for each
tree, and the trees are then set an array at a time, as the fields of Treelite's format v4.
"""

from typing import Any

import numpy as np

from gpuforest.export.combination import Combination
from gpuforest.export.nodes import float64_thresholds, levels_go_left
from gpuforest.model.forest import Forest
from gpuforest_kernels.host import starts

_NUMERICAL, _CATEGORICAL = 1, 2  # node types; a leaf is 0
_AT_MOST = 3  # the operator <=


def to_treelite(
    model: Combination, classifies: bool, n_levels: np.ndarray, attributes: dict[str, Any]
) -> Any:
    """`n_levels` is 0 for a numeric feature. `attributes` are stored with the model, as JSON."""
    model.require_additive("Treelite")
    forest = model.forest
    width = forest.n_columns // model.trees_per_round  # of a leaf
    result = _stumps(model, classifies, width, attributes)
    for number in range(forest.n_trees):
        one, accessor = forest.select(number, number + 1), result.get_tree_accessor(number)
        for name, values in (_splits(one, n_levels) | _leaves(one, width)).items():
            accessor.set_field(name, np.array(values, accessor.get_field(name).dtype, ndmin=1))
    return result


def _stumps(model: Combination, classifies: bool, width: int, attributes: dict[str, Any]) -> Any:
    try:
        from treelite import model_builder as treelite
    except ImportError as error:
        raise ImportError(
            'to_treelite needs Treelite. Install gpuforest with the extra "export".'
        ) from error

    forest, link = model.forest, str(model.link)
    columns = [-1 if width > 1 else t % model.trees_per_round for t in range(forest.n_trees)]
    zeros = [0] * forest.n_trees
    if classifies and forest.n_columns > 1:
        task, n_classes, shape, places = (
            "kMultiClf",
            [forest.n_columns],
            (1, width),
            (zeros, columns),
        )
        link = link.replace("identity", "identity_multiclass")
    else:
        task = "kBinaryClf" if link == "sigmoid" else "kRegressor"
        n_classes, shape, places = [1] * forest.n_columns, (width, 1), (columns, zeros)
    builder = treelite.ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=treelite.Metadata(
            forest.n_features, task, model.how == "mean", len(n_classes), n_classes, shape
        ),
        tree_annotation=treelite.TreeAnnotation(forest.n_trees, *places),
        postprocessor=treelite.PostProcessorFunc(link),
        base_scores=(np.zeros(forest.n_columns) + model.baseline).tolist(),
        attributes=attributes,
    )
    for _ in range(forest.n_trees):
        builder.start_tree()
        builder.start_node(0)
        builder.leaf([0.0] * width if width > 1 else 0.0)
        builder.end_node()
        builder.end_tree()
    return builder.commit()


def _splits(one: Forest, n_levels: np.ndarray) -> dict[str, Any]:
    is_split = ~one.is_leaf
    by_level = is_split & np.isnan(one.threshold)
    by_value = is_split & ~by_level
    level_sets = [
        np.flatnonzero(levels_go_left(left, n_levels[feature]))
        for left, feature in zip(one.left_categories[by_level], one.feature[by_level], strict=True)
    ]
    sizes = np.zeros(one.n_nodes, np.int64)
    sizes[by_level] = [len(levels) for levels in level_sets]
    edges, everywhere = starts(np, sizes), np.ones(one.n_nodes)
    return {
        "num_nodes": one.n_nodes,
        "has_categorical_split": by_level.any(),
        "node_type": _NUMERICAL * by_value + _CATEGORICAL * by_level,
        "cleft": np.where(is_split, one.child, -1),
        "cright": np.where(is_split, one.child + 1, -1),
        "split_index": one.feature,
        "default_left": one.missing_left,
        "threshold": np.where(by_value, float64_thresholds(one), 0),
        "cmp": _AT_MOST * by_value,
        "category_list": np.concatenate([[], *level_sets]),
        "category_list_begin": edges[:-1],
        "category_list_end": edges[1:],
        "category_list_right_child": np.zeros(one.n_nodes),
        "data_count": one.n_samples,
        "data_count_present": everywhere,
        "sum_hess": one.weight,
        "sum_hess_present": everywhere,
        "gain": one.impurity_decrease(),
        "gain_present": is_split,
    }


def _leaves(one: Forest, width: int) -> dict[str, Any]:
    """A leaf holds a vector, or one number if `width` is 1."""
    values, has_vector = one.leaf_values, one.is_leaf & (width > 1)
    edges = starts(np, width * has_vector)
    return {
        "leaf_value": values.sum(axis=1) * (width == 1),
        "leaf_vector": values[has_vector].toarray().ravel(),
        "leaf_vector_begin": edges[:-1],
        "leaf_vector_end": edges[1:],
    }
