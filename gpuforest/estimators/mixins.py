"""What a tree estimator predicts: classes, or numbers."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from gpuforest.estimators import targets
from gpuforest.estimators.base import Estimator
from gpuforest.estimators.docstrings import documented
from gpuforest.estimators.tree_model import TreeModel
from gpuforest.model.archive import require


class TreeClassifier(ClassifierMixin, TreeModel):
    """A tree estimator that predicts classes."""

    score = Estimator.score  # in place of the mixin's, which takes no AnnData or CuPy labels

    @documented
    def predict(self, X: Any) -> np.ndarray:
        """Predict each row's class.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (rows,)
            The most probable class. A tie goes to the first in `classes_`.

        Examples
        --------
        >>> import gpuforest
        >>> print(gpuforest.ExtraTreesClassifier().fit([[0], [1]], ["B", "T"]).predict([[1], [0]]))
        ['T' 'B']
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    @documented
    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict each row's probability of each class.

        In a forest, that is the mean of the trees' class shares or, with hard voting, each class's
        share of the votes.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (rows, classes)
            In the order of `classes_`.

        Examples
        --------
        >>> import gpuforest
        >>> model = gpuforest.DecisionTreeClassifier().fit([[0], [1], [1]], ["B", "B", "T"])
        >>> model.predict_proba([[1]])
        array([[0.5, 0.5]])
        """
        return self._predict(X)

    @documented
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Predict the natural logarithm of each row's probability of each class.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (rows, classes)
            In the order of `classes_`.

        Examples
        --------
        >>> import gpuforest
        >>> gpuforest.DecisionTreeClassifier().fit([[0], [1]], ["B", "T"]).predict_log_proba([[1]])
        array([[-inf,   0.]])
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def _learn_target(self, y: Any) -> np.ndarray:
        self.classes_, labels = targets.encode_labels(y)
        self.n_classes_ = len(self.classes_)
        return labels


class TreeRegressor(RegressorMixin, TreeModel):
    """A tree estimator that predicts numbers."""

    score = Estimator.score  # in place of the mixin's, which takes no AnnData or CuPy targets

    @documented
    def predict(self, X: Any) -> np.ndarray:
        """Predict each row's target.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (rows,) or (rows, outputs)
            It has two dimensions if the model was fitted on several outputs.

        Examples
        --------
        >>> import gpuforest
        >>> gpuforest.DecisionTreeRegressor().fit([[0], [1], [1]], [5, 1, 2]).predict([[0], [1]])
        array([5. , 1.5])
        """
        return targets.squeezed(self._predict(X))

    def _learn_target(self, y: Any) -> np.ndarray:
        return targets.target_columns(y, multi_output=False)[0]

    def _check_loaded(self) -> None:
        super()._check_loaded()
        trees = self.forest_.trees
        n_values = len(trees.leaf_value) * self.forest_.n_columns
        is_full = len(trees.value) == n_values and trees.leaf_value.min() >= 0
        require(is_full, "a leaf lacks an output")
