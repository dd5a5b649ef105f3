"""`TreeModel`: the input, backend, prediction and export of every estimator of one `Forest`."""

from contextlib import AbstractContextManager
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuforest.data.blocks import is_anndata
from gpuforest.engine import backends, costs, prediction
from gpuforest.engine.combination import Combination
from gpuforest.engine.description import Description, InBag
from gpuforest.engine.matrices import Source, as_source, binned_size, density, is_on_gpu, n_rows
from gpuforest.engine.sampling import RowOrder
from gpuforest.engine.sklearn_private import Interval, StrOptions
from gpuforest.engine.training import Trainer, training_on
from gpuforest.estimators import categories
from gpuforest.estimators.base import Estimator
from gpuforest.estimators.docstrings import documented
from gpuforest.limits import MAX_TREES
from gpuforest.model.archive import require
from gpuforest.model.forest import Forest
from gpuforest.model.paths import DecisionPaths
from gpuforest_kernels import timing
from gpuforest_kernels.tables import Backend


class TreeModel(Estimator):
    """An estimator that predicts from `forest_`, in the way that `_combination` says."""

    backend: str
    max_bins: int
    n_jobs: int | None
    random_state: Any

    forest_: Forest
    backend_: str
    categories_: categories.Categories

    _fitted_fields = (*Estimator._fitted_fields, "n_classes_", "forest_", "backend_", "categories_")
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "backend": [StrOptions({"auto", *backends.NAMES})],
        "layer": [str, None],
        "max_bins": [Interval(Integral, 3, 255, closed="both")],
        "n_estimators": [Interval(Integral, 1, MAX_TREES, closed="both")],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the decrease in impurity. They sum to 1, unless nothing split."""
        return self.describe().feature_importances()

    @documented
    def apply(self, X: Any) -> np.ndarray:
        """Find the leaf that each row reaches in each tree.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (rows, trees)
            Each leaf's number among the nodes of its tree, which stand in level order.

        Examples
        --------
        >>> import gpuforest
        >>> gpuforest.ExtraTreesClassifier(3).fit([[0], [1]], ["B", "T"]).apply([[0], [1]])
        array([[1, 1, 1],
               [2, 2, 2]])
        """
        return self._leaves(X).astype(np.intp)

    @documented
    def decision_path(self, X: Any) -> Any:
        """Find the nodes that each row passes.

        Parameters
        ----------
        {X}

        Returns
        -------
        paths : sparse matrix of shape (rows, nodes of all trees)
            With a 1 where the row passes the node.
        start : ndarray
            Tree t has the columns start[t] to start[t + 1].

        Examples
        --------
        >>> import gpuforest
        >>> model = gpuforest.ExtraTreesClassifier(2).fit([[0], [1]], ["B", "T"])
        >>> paths, start = model.decision_path([[1]])
        >>> paths.toarray(), start
        (array([[1, 0, 1, 1, 0, 1]]), array([0, 3, 6]))
        """
        leaves = self._leaves(X)
        return sp.csr_matrix(DecisionPaths(self.forest_).to(leaves)), self.forest_.start

    def describe(self) -> Description:
        """Give the fitted model in terms that hold for every family of tree estimators.

        Inspection and export work from this, and so can a tool of your own.

        Returns
        -------
        Description
            The trees, how they are combined, and the names of the features and the classes.

        Examples
        --------
        >>> import gpuforest
        >>> model = gpuforest.GradientBoostingClassifier(5).fit([[0], [1]], ["B", "T"])
        >>> combination = model.describe().combination
        >>> combination.forest.n_trees, combination.how, combination.link
        (5, 'sum', 'sigmoid')
        """
        self._require_fitted()
        return Description(
            name=type(self).__name__,
            forest=self.forest_,
            combination=self._combination(),
            criterion=self._criterion(),
            classes=getattr(self, "classes_", None),
            feature_names=getattr(self, "feature_names_in_", None),
            categories=self.categories_,
            tree_importances=self._tree_importances(),
            in_bag=self._find_in_bag(),
            group_key=getattr(self, "group_key_", None),
            read=self._source,
            predictor=self._predictor,
            n_jobs=self.n_jobs,
        )

    def to_treelite(self) -> Any:
        """Export the model to Treelite, which comes with the extra "export".

        Give it dense rows: to Treelite, an entry that a sparse matrix leaves out is missing, not
        zero. A categorical column takes a category's position in `categories_`.

        Returns
        -------
        treelite.Model
            With the names of the classes, features and categories in its `attributes`.

        Examples
        --------
        >>> import gpuforest
        >>> gpuforest.ExtraTreesClassifier(3).fit([[0], [1]], ["B", "T"]).to_treelite().num_tree
        3
        """
        from gpuforest.export.to_treelite import to_treelite

        return to_treelite(self.describe())

    def to_sklearn(self) -> Any:
        """Export the model as a fitted scikit-learn estimator that predicts the same.

        `shap.TreeExplainer` loses all precision on trees deeper than about 50, unless it is given
        background `data`. `gpuforest.contributions(..., method="shap")` works at any depth.

        Returns
        -------
        estimator
            A random forest, or for a booster a histogram gradient booster.

        Examples
        --------
        >>> import gpuforest
        >>> gpuforest.ExtraTreesClassifier(3).fit([[0], [1]], ["B", "T"]).to_sklearn()
        RandomForestClassifier(n_estimators=3)
        """
        from gpuforest.export.to_sklearn import to_sklearn  # sklearn.ensemble is slow to import

        return to_sklearn(self.describe())

    # What a family of estimators tells `describe`. `Description` says what each is.

    def _combination(self) -> Combination:
        raise NotImplementedError

    def _criterion(self) -> str:
        raise NotImplementedError

    def _tree_importances(self) -> np.ndarray | None:
        return None

    def _find_in_bag(self) -> InBag | None:
        return None

    # Fitting

    def _learn_target(self, y: Any) -> np.ndarray:
        """Check y. Return each row's place in `classes_`, or its target, with the rows last."""
        raise NotImplementedError

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**63 - 1, dtype=np.int64))

    def _row_order(self, y: np.ndarray, weights: np.ndarray, groups: Any = None) -> RowOrder:
        return RowOrder(weights > 0, y if self._classifies else None, groups)

    def _training_matrix(self, X: Any, included: np.ndarray, reset: bool = True) -> Source:
        """Check X, and learn its columns or, without `reset`, hold it to those learned."""
        if isinstance(X, pd.DataFrame):
            _check_lengths(len(X), len(included))
        found = categories.find(X, included)
        if reset:
            self.categories_ = found
        elif not categories.are_same(found, self.categories_):
            raise ValueError("With warm_start, X must have the same categories as before.")
        matrix = self._checked(X, reset)
        _check_lengths(n_rows(matrix), len(included))
        return matrix

    def _trainer(
        self,
        matrix: Source,
        order: RowOrder,
        shape: dict[str, Any],
        n_trees: int,
        n_rounds: int = 1,
        then_predict: bool = False,
    ) -> AbstractContextManager[Trainer]:
        """Bin the matrix on the backend that suits `n_rounds` of `n_trees` of this `shape`."""
        trees = np.mean(shape["max_features"]), np.max(shape["max_depth"]), n_trees, n_rounds
        workload = costs.of_growing(binned_size(matrix), len(order.rows), density(matrix), *trees)
        workload = workload._replace(is_on_gpu=is_on_gpu(matrix))
        backend = backends.training_backend.get()(self.backend, self.n_jobs, workload)
        self.backend_ = backend.name
        n_categories = categories.counts(self.categories_, matrix.n_features)
        settings = self.max_bins, n_categories, self.n_jobs, then_predict
        return training_on(backend, matrix, order, *settings)

    # Predicting

    def _predict(self, X: Any) -> np.ndarray:
        matrix = self._source(X)
        return self._combination().predict(self._predictor(matrix), matrix)

    def _raw_scores(self, X: Any) -> np.ndarray:
        matrix = self._source(X)
        return self._combination().raw_scores(self._predictor(matrix), matrix)

    def _leaves(self, X: Any) -> np.ndarray:
        matrix = self._source(X)
        return prediction.apply(self._predictor(matrix), self.forest_, matrix)

    def _predictor(self, matrix: Source, effort: float = 1) -> Backend:
        workload = costs.of_predicting(n_rows(matrix), self.forest_.n_trees, effort)
        workload = workload._replace(is_on_gpu=is_on_gpu(matrix))
        return backends.for_prediction(self.backend, self.n_jobs, workload)

    def _source(self, X: Any) -> Source:
        """X, checked against the training columns, as the engine takes it."""
        self._require_fitted()
        return self._checked(X, reset=False)

    def _checked(self, X: Any, reset: bool) -> Source:
        if is_anndata(X):
            X = categories.encode(self._by_name(X, reset), self.categories_)
            return as_source(X, self.n_jobs, self.backend)
        if is_table := isinstance(X, pd.DataFrame):  # wrong columns explain any other fault
            validate_data(self, X, reset=reset, skip_check_array=True)
        with timing.phase("check"):
            matrix = as_source(categories.encode(X, self.categories_), self.n_jobs, self.backend)
        is_as_fitted = not reset and matrix.n_features == vars(self).get("n_features_in_")
        if not is_table and not (is_as_fitted and self._needs_no_names(X)):
            validate_data(self, X, reset=reset, skip_check_array=True)
        return matrix

    def _needs_no_names(self, X: Any) -> bool:
        return (type(X) is np.ndarray or sp.issparse(X)) and not hasattr(self, "feature_names_in_")

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():  # `check_is_fitted` takes long beside one row
            check_is_fitted(self)

    # The model file, and scikit-learn's conventions

    def _n_columns(self) -> int:
        """The width that `forest_` must have."""
        return len(self.classes_) if self._classifies else getattr(self, "n_outputs_", 1)

    def _check_loaded(self) -> None:
        require(isinstance(self.forest_, Forest), "it has no forest")
        widths = self.forest_.n_features, self.forest_.n_columns
        require(widths == (self.n_features_in_, self._n_columns()), "its forest does not fit it")
        for column, own in self.categories_.items():
            require(column in range(self.n_features_in_), "a categorical column is out of range")
            require(own.ndim == 1 and pd.Index(own).is_unique, "a category stands twice")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "forest_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


def _check_lengths(in_x: int, in_y: int) -> None:
    if in_x != in_y:
        raise ValueError(f"X and y have inconsistent numbers of samples: {in_x:,} and {in_y:,}.")
