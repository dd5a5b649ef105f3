"""A model as a fitted scikit-learn estimator.

Each is first fitted on a few dummy rows, so that scikit-learn sets its private attributes in
whatever way the installed version does. Then its trees are replaced.
"""

import copy
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import ensemble, tree

from gpuforest.engine.combination import Combination
from gpuforest.engine.description import Description
from gpuforest.engine.sklearn_private import blank_histogram_tree
from gpuforest.export.thresholds import float64_thresholds
from gpuforest.model.forest import Forest


def to_sklearn(model: Description) -> Any:
    """A random forest for a mean of trees, and histogram gradient boosting for a sum."""
    combination, names = model.combination, model.feature_names
    if model.categories:
        columns = [i if names is None else names[i] for i in model.categories]
        raise ValueError(
            f"The export to scikit-learn cannot express categorical splits, and the columns "
            f"{columns} are categorical. Encode them as numbers, or use to_treelite."
        )
    combination.require_additive("The export to scikit-learn")
    if combination.how == "mean":
        result = _random_forest(combination.forest, model.classes, model.criterion)
    else:
        result = _boosting(combination, model.classes)
    if names is not None:
        result.feature_names_in_ = names.copy()
    return result


def _random_forest(forest: Forest, classes: np.ndarray | None, criterion: str) -> Any:
    if classes is None:
        kind, y = ensemble.RandomForestRegressor, np.zeros((2, forest.n_columns)).squeeze()
    else:
        kind, y = ensemble.RandomForestClassifier, classes.repeat(2)
    result = kind(1, criterion=criterion, random_state=0)
    result.fit(sp.csr_array((len(y), forest.n_features), dtype=np.float32), y)

    (blank,) = result.estimators_
    tree_type, dimensions, _ = blank.tree_.__reduce__()
    values, depth, start = forest.node_values().tocsr(), forest.depth, forest.start
    result.estimators_ = [copy.copy(blank) for _ in range(forest.n_trees)]
    for number, estimator in enumerate(result.estimators_):
        own = slice(*start[number : number + 2])
        estimator.tree_ = tree_type(*dimensions)  # only an empty one makes room for a new state
        estimator.tree_.__setstate__(
            {
                "max_depth": depth[own].max(),
                "node_count": own.stop - own.start,
                "nodes": _tree_nodes(forest.tree(number)),
                "values": values[own].toarray().reshape(-1, *blank.tree_.value.shape[1:]),
            }
        )
    return result.set_params(n_estimators=forest.n_trees, random_state=None)


@cache
def _split_and_leaf() -> np.ndarray:
    stump = tree.DecisionTreeRegressor(random_state=0).fit([[0], [1]], [0, 1])
    return stump.tree_.__getstate__()["nodes"][:2].copy()


def _tree_nodes(one: Forest) -> np.ndarray:
    nodes, splits = _split_and_leaf()[one.is_leaf.astype(int)], ~one.is_leaf
    for name, column in [
        ("left_child", one.child),
        ("right_child", one.child + 1),
        ("feature", one.feature),
        ("threshold", one.threshold),
        ("missing_go_to_left", one.missing_left),
    ]:
        nodes[name][splits] = column[splits]
    nodes["impurity"] = one.impurity
    nodes["n_node_samples"] = one.n_samples
    nodes["weighted_n_node_samples"] = one.weight
    return nodes


def _boosting(model: Combination, classes: np.ndarray | None) -> Any:
    """Unlike its other boosters, scikit-learn's histogram one routes NaN."""
    forest, per_round = model.forest, model.trees_per_round
    if classes is None:
        kind, y = ensemble.HistGradientBoostingRegressor, np.zeros(2)
    elif len(classes) > 1:
        kind, y = ensemble.HistGradientBoostingClassifier, classes.repeat(2)
    else:
        raise ValueError("scikit-learn cannot express a boosted classifier of a single class.")
    result = kind(max_iter=1, early_stopping=False).fit(np.arange(len(y))[:, None], y)

    result.n_features_in_ = result._n_features = forest.n_features
    result._baseline_prediction = np.zeros((1, forest.n_columns)) + model.baseline
    trees = [forest.tree(number) for number in range(forest.n_trees)]
    result._predictors = [
        [
            _predictor(trees[first + column % per_round], column)
            for column in range(forest.n_columns)
        ]
        for first in range(0, forest.n_trees, per_round)
    ]
    return result.set_params(max_iter=len(result._predictors))


def _predictor(one: Forest, column: int) -> Any:
    predictor = blank_histogram_tree(one.n_nodes)
    nodes, splits = predictor.nodes, ~one.is_leaf
    nodes["value"] = one.leaf_values[:, [column]].toarray()[:, 0]
    nodes["count"] = one.n_samples
    nodes["feature_idx"] = one.feature * splits
    nodes["num_threshold"] = float64_thresholds(one)
    nodes["missing_go_to_left"] = one.missing_left
    nodes["left"], nodes["right"] = one.child, one.child + splits
    nodes["gain"] = one.impurity_decrease()
    nodes["depth"] = one.depth
    nodes["is_leaf"] = one.is_leaf
    return predictor
