"""Other ways to see a fitted model: its paths, its single trees, and as another library's."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from gpuforest.engine import prediction
from gpuforest.engine.sampling import Bags
from gpuforest.export.combination import Combination
from gpuforest.model.forest import Forest
from gpuforest_kernels.host import starts


class Views:
    """The methods of `TreeModel` that only read `forest_`."""

    forest_: Forest
    categories_: dict[int, np.ndarray]

    @property
    def estimators_(self) -> "SingleTrees":
        """The trees, each as a fitted decision tree that shares this model's memory."""
        check_is_fitted(self)
        return SingleTrees(self)

    def decision_path(self: Any, X: Any) -> Any:
        """The nodes that each row passes, as a sparse (rows, nodes), and each tree's first."""
        matrix = self._matrix(X)
        leaves = prediction.apply(self._predictor(matrix), self.forest_, matrix)
        return sp.csr_matrix(Paths(self.forest_).to(leaves)), self.forest_.start

    def to_treelite(self) -> Any:
        """This model as a `treelite.Model`, with its names and levels in `attributes`.

        Give it dense rows: to Treelite, an entry that a sparse matrix leaves out is missing, not
        zero. A categorical column takes a level's position in `categories_`.
        """
        from gpuforest.export.to_treelite import to_treelite

        check_is_fitted(self)
        n_levels = np.zeros(self.forest_.n_features, np.int64)
        n_levels[list(self.categories_)] = [len(levels) for levels in self.categories_.values()]
        attributes = {
            "classes": [str(name) for name in getattr(self, "classes_", [])],
            "feature_names": list(getattr(self, "feature_names_in_", [])),
            "levels": {str(i): list(map(str, levels)) for i, levels in self.categories_.items()},
        }
        return to_treelite(self._combination(), is_classifier(self), n_levels, attributes)

    def to_sklearn(self) -> Any:
        """A fitted scikit-learn random forest or histogram booster that predicts the same.

        For trees deeper than about 50, give `shap.TreeExplainer` background `data`. Without it,
        its arithmetic loses all precision on such trees, whichever library grew them.
        """
        from gpuforest.export.to_sklearn import to_sklearn

        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        if self.categories_:
            columns = [i if names is None else names[i] for i in self.categories_]
            raise ValueError(
                f"The export to scikit-learn cannot express categorical splits, and the columns "
                f"{columns} are categorical. Encode them as numbers, or use to_treelite."
            )
        classes = getattr(self, "classes_", None)
        result = to_sklearn(self._combination(), classes, self._tree().criterion)
        if names is not None:
            result.feature_names_in_ = names.copy()
        return result

    def _combination(self) -> Combination:
        raise NotImplementedError

    def _tree(self) -> Any:
        """An unfitted decision tree of the kind that this model is made of."""
        from gpuforest.estimators import forests  # which inherits from this class

        criterion = getattr(self, "criterion", "squared_error")
        if criterion == "squared_error":
            return forests.DecisionTreeRegressor()
        return forests.DecisionTreeClassifier(criterion=criterion)


class SingleTrees(Sequence[Any]):
    """A model's trees, each made when it is asked for."""

    def __init__(self, model: Any) -> None:
        self._forest, self._blank = model.forest_, model._tree()
        vars(self._blank).update(
            backend=model.backend, n_jobs=model.n_jobs, max_bins=model.max_bins
        )
        shared = ["n_features_in_", "feature_names_in_", "categories_", "backend_"]
        shared += ["classes_", "n_classes_"] * is_classifier(self._blank)
        self._fitted = {name: getattr(model, name) for name in shared if hasattr(model, name)}
        self._fitted["n_outputs_"] = getattr(model, "n_outputs_", 1)

    def __len__(self) -> int:
        return self._forest.n_trees

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"There is no tree {index}: the model has {len(self):,}.")
        number = index % len(self)
        tree, one = type(self._blank)(**vars(self._blank)), self._forest.select(number, number + 1)
        bags = Bags(
            np.zeros(1, np.int64), one.trees.n_samples.sum(dtype=np.int64, keepdims=True), False
        )
        vars(tree).update(self._fitted, _bags_=[bags], _rows_digest_=None)
        if one.n_columns != tree._n_columns():  # a booster's steps for one class
            one = one.with_values(np.zeros(len(one.trees.value), int), one.trees.value, 1)
        tree.forest_ = one
        return tree

    def __repr__(self) -> str:
        return f"<{len(self):,} x {type(self._blank).__name__}>"


class Paths:
    """The ways from a forest's roots to its leaves."""

    def __init__(self, forest: Forest) -> None:
        self.roots, self.parent, self.depth = forest.start[:-1], forest.parent, forest.depth

    def to(self, leaves: np.ndarray) -> sp.csr_array:
        """(rows, nodes), with a 1 for each node on the way to the `leaves` that `apply` gave."""
        nodes = (self.roots + leaves).ravel()
        edges = starts(np, self.depth[nodes] + 1)
        index = sp.get_index_dtype(maxval=max(edges[-1], len(self.parent)))
        passed, first = np.empty(edges[-1], index), edges[:-1]
        while len(nodes):
            depth = self.depth[nodes]
            passed[first + depth] = nodes
            nodes, first = self.parent[nodes[depth > 0]], first[depth > 0]
        arrays = np.ones(len(passed), np.intp), passed, edges[:: len(self.roots)].astype(index)
        return sp.csr_array(arrays, shape=(len(leaves), len(self.parent)))
