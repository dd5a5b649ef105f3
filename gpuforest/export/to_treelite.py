"""A model as a `treelite.Model`.

Treelite's builder takes several calls a node. So it builds only the header and a leaf for each
tree, and the trees are then set an array at a time, as the fields of Treelite's format v4.
"""

from typing import Any

import numpy as np

from gpuforest.engine.description import Description
from gpuforest.export.thresholds import float64_thresholds
from gpuforest.model.categories import go_left
from gpuforest.model.forest import Forest
from gpuforest_kernels.host import starts

_NUMERICAL, _CATEGORICAL = 1, 2  # node types; a leaf is 0
_LESS_OR_EQUAL = 3  # an operator


def to_treelite(model: Description) -> Any:
    model.combination.require_additive("Treelite")
    forest = model.combination.forest
    width = forest.n_columns // model.combination.trees_per_round  # of a leaf
    result = _stumps(model, width)
    for number in range(forest.n_trees):
        one, accessor = forest.tree(number), result.get_tree_accessor(number)
        for name, values in (_splits(one, model.categories) | _leaves(one, width)).items():
            accessor.set_field(name, np.array(values, accessor.get_field(name).dtype, ndmin=1))
    return result


def _attributes(model: Description) -> dict[str, Any]:
    """What is stored with the model, as JSON."""
    return {
        "classes": [] if model.classes is None else list(map(str, model.classes)),
        "feature_names": [] if model.feature_names is None else list(model.feature_names),
        "levels": {str(i): list(map(str, own)) for i, own in model.categories.items()},
    }


def _stumps(model: Description, width: int) -> Any:
    try:
        from treelite import model_builder as treelite
    except ImportError as error:
        raise ImportError(
            'to_treelite needs Treelite. Install gpuforest with the extra "export".'
        ) from error

    combination = model.combination
    forest, link, n_trees = combination.forest, str(combination.link), combination.forest.n_trees
    columns = [-1 if width > 1 else t % combination.trees_per_round for t in range(n_trees)]
    zeros, is_mean = [0] * n_trees, combination.how == "mean"
    if model.classes is not None and forest.n_columns > 1:
        task, link = "kMultiClf", link.replace("identity", "identity_multiclass")
        n_classes, shape, places = [forest.n_columns], (1, width), (zeros, columns)
    else:
        task = "kBinaryClf" if link == "sigmoid" else "kRegressor"
        n_classes, shape, places = [1] * forest.n_columns, (width, 1), (columns, zeros)
    builder = treelite.ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=treelite.Metadata(
            forest.n_features, task, is_mean, len(n_classes), n_classes, shape
        ),
        tree_annotation=treelite.TreeAnnotation(n_trees, *places),
        postprocessor=treelite.PostProcessorFunc(link),
        base_scores=(np.zeros(forest.n_columns) + combination.baseline).tolist(),
        attributes=_attributes(model),
    )
    for _ in range(n_trees):
        builder.start_tree()
        builder.start_node(0)
        builder.leaf([0.0] * width if width > 1 else 0.0)
        builder.end_node()
        builder.end_tree()
    return builder.commit()


def _splits(one: Forest, categories: dict[int, np.ndarray]) -> dict[str, Any]:
    is_split = ~one.is_leaf
    by_set = is_split & np.isnan(one.threshold)
    by_value = is_split & ~by_set
    sets = [
        np.flatnonzero(go_left(left, len(categories[feature])))
        for left, feature in zip(one.left_categories[by_set], one.feature[by_set], strict=True)
    ]
    sizes = np.zeros(one.n_nodes, np.int64)
    sizes[by_set] = [len(own) for own in sets]
    edges, everywhere = starts(np, sizes), np.ones(one.n_nodes)
    return {
        "num_nodes": one.n_nodes,
        "has_categorical_split": by_set.any(),
        "node_type": _NUMERICAL * by_value + _CATEGORICAL * by_set,
        "cleft": np.where(is_split, one.child, -1),
        "cright": np.where(is_split, one.child + 1, -1),
        "split_index": one.feature,
        "default_left": one.missing_left,
        "threshold": np.where(by_value, float64_thresholds(one), 0),
        "cmp": _LESS_OR_EQUAL * by_value,
        "category_list": np.concatenate([[], *sets]),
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
