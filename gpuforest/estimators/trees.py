"""Single decision trees, and the trees of any other model seen as such."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuforest.engine.sampling import Bags
from gpuforest.estimators.averaging import CLASSIFIER_CONSTRAINTS, REGRESSOR_CONSTRAINTS, Averaging
from gpuforest.estimators.docstrings import documented
from gpuforest.estimators.mixins import TreeClassifier, TreeRegressor
from gpuforest.estimators.parameters import SPREADABLE
from gpuforest.estimators.tree_model import TreeModel


class SingleTrees(Sequence[Any]):
    """A fitted model's trees, each made when it is asked for.

    They have the parameters of the unfitted tree `template`, or else only the model's criterion.
    """

    def __init__(self, model: TreeModel, template: Any = None) -> None:
        model._require_fitted()
        if template is None:
            criterion = model._criterion()
            kind = DecisionTreeRegressor if criterion == "squared_error" else DecisionTreeClassifier
            template = kind(criterion=criterion)
        self._forest, self._kind = model.forest_, type(template)
        shared = ["backend", "n_jobs", "max_bins", "layer", "backend_"]
        shared += ["n_features_in_", "feature_names_in_", "categories_", "n_outputs_"]
        shared += ["classes_", "n_classes_"] * template._classifies
        self._attributes = {**vars(template), "n_outputs_": 1, "_rows_digest_": None}
        self._attributes |= {name: getattr(model, name) for name in shared if hasattr(model, name)}

    def __len__(self) -> int:
        return self._forest.n_trees

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        tree, one = self._kind(), self._forest.tree(index)
        n_drawn = one.trees.n_samples.sum(dtype=np.int64, keepdims=True)
        vars(tree).update(self._attributes, _bags_=[Bags(np.zeros(1, np.int64), n_drawn, False)])
        if one.n_columns != tree._n_columns():  # a booster's steps for one class
            one = one.with_values(np.zeros(len(one.trees.value), int), one.trees.value, 1)
        tree.forest_ = one
        return tree

    def __repr__(self) -> str:
        return f"<{len(self):,} x {self._kind.__name__}>"


# The attribute `estimators_` of a model.
single_trees: Any = property(
    SingleTrees, doc="The trees, each as a fitted decision tree that shares this model's memory."
)


@dataclass(eq=False, repr=False, kw_only=True)
class DecisionTree(Averaging):
    """A forest of one tree, whose methods have no axis for the trees."""

    splitter: str = "best"

    estimators_ = single_trees

    @documented
    def apply(self, X: Any) -> np.ndarray:
        """Find the leaf that each row reaches.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (rows,)
            Each leaf's number among the nodes, which stand in level order.

        Examples
        --------
        >>> import gpuforest
        >>> gpuforest.DecisionTreeClassifier().fit([[0], [1]], ["B", "T"]).apply([[0], [1]])
        array([1, 2])
        """
        return super().apply(X)[:, 0]

    @documented
    def decision_path(self, X: Any) -> Any:
        """Find the nodes that each row passes.

        Parameters
        ----------
        {X}

        Returns
        -------
        sparse matrix of shape (rows, nodes)
            With a 1 where the row passes the node.

        Examples
        --------
        >>> import gpuforest
        >>> tree = gpuforest.DecisionTreeClassifier().fit([[0], [1]], ["B", "T"])
        >>> tree.decision_path([[1]]).toarray()
        array([[1, 0, 1]])
        """
        return super().decision_path(X)[0]

    def to_sklearn(self) -> Any:
        """Export the tree as a fitted scikit-learn estimator that predicts the same.

        Returns
        -------
        estimator
            A decision tree.

        Examples
        --------
        >>> import gpuforest
        >>> tree = gpuforest.DecisionTreeClassifier().fit([[0], [1]], ["B", "T"])
        >>> tree.to_sklearn().tree_.node_count
        3
        """
        forest = super().to_sklearn()
        (tree,) = forest.estimators_
        for name in {"classes_", "feature_names_in_"} & vars(forest).keys():
            setattr(tree, name, getattr(forest, name))
        return tree

    def get_depth(self) -> int:
        """Measure the tree's depth.

        Returns
        -------
        int
            The most splits from the root to a leaf.

        Examples
        --------
        >>> import gpuforest
        >>> gpuforest.DecisionTreeClassifier().fit([[0], [1], [2]], ["B", "T", "B"]).get_depth()
        2
        """
        self._require_fitted()
        return int(self.forest_.depth.max())

    def get_n_leaves(self) -> int:
        """Count the tree's leaves.

        Returns
        -------
        int
            One more than its splits.

        Examples
        --------
        >>> import gpuforest
        >>> gpuforest.DecisionTreeClassifier().fit([[0], [1], [2]], ["B", "T", "B"]).get_n_leaves()
        3
        """
        self._require_fitted()
        return len(self.forest_.trees.leaf_value)


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class DecisionTreeClassifier(DecisionTree, TreeClassifier, tag="DecisionTreeClassifier"):
    """One CART tree that predicts classes.

    Parameters
    ----------
    {...}

    Attributes
    ----------
    {forest_} {classes_} {feature_importances_} {n_features_in_} {feature_names_in_} {categories_}
    {backend_}

    Examples
    --------
    >>> import gpuforest
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> gpuforest.DecisionTreeClassifier(max_depth=2).fit(X, y).score(X, y)
    0.96
    """

    criterion: str = "gini"
    class_weight: Any = None

    _parameter_constraints = Averaging._parameter_constraints | SPREADABLE | CLASSIFIER_CONSTRAINTS


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class DecisionTreeRegressor(DecisionTree, TreeRegressor, tag="DecisionTreeRegressor"):
    """One CART tree that predicts one or several numbers.

    Parameters
    ----------
    {...}

    Attributes
    ----------
    {forest_} {feature_importances_} {n_features_in_} {feature_names_in_} {categories_} {backend_}

    Examples
    --------
    >>> import gpuforest
    >>> tree = gpuforest.DecisionTreeRegressor(max_depth=1).fit([[0], [1], [2]], [1, 2, 9])
    >>> tree.predict([[0], [2]])
    array([1.5, 9. ])
    """

    criterion: str = "squared_error"

    _parameter_constraints = Averaging._parameter_constraints | SPREADABLE | REGRESSOR_CONSTRAINTS
