"""What all estimators made of one `Forest` share: input, backends and the model file."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import Tags, check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuforest.data.blocks import is_anndata, on_host
from gpuforest.data.columns import features_of, targets_of
from gpuforest.engine import backends, costs, prediction
from gpuforest.engine.matrices import (
    Source,
    as_matrix,
    as_source,
    binned_size,
    density,
    n_rows,
)
from gpuforest.engine.sampling import RowOrder
from gpuforest.engine.training import Trainer, training_on
from gpuforest.estimators import categories, targets
from gpuforest.estimators.views import Views
from gpuforest.files import StrPath
from gpuforest.limits import MAX_TREES
from gpuforest.model.archive import Serializable, State, require
from gpuforest.model.forest import Forest
from gpuforest_kernels import timing
from gpuforest_kernels.tables import Backend, Matrix

# What gives a fit its backend. `gpuforest.distributed` puts a cluster here.
training_backend: ContextVar[Callable[[str, int | None, costs.Job], Backend]] = ContextVar(
    "training_backend", default=backends.for_training
)


class SavedEstimator(Serializable, BaseEstimator):
    """An estimator whose file holds its parameters and the attributes that `fit` set."""

    n_features_in_: int
    classes_: np.ndarray

    @classmethod
    @cache  # scikit-learn reads the signature anew for every fit and every clone
    def _get_param_names(cls) -> list[str]:
        return super()._get_param_names()

    @contextmanager
    def _fitting(self, keep: bool = False) -> Iterator[None]:
        """Start afresh unless `keep`. If the fit fails or is interrupted, the earlier one stays."""
        self._validate_params()
        before = dict(vars(self))
        if not keep:
            for name in self._fitted():
                delattr(self, name)
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _targets(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any]:
        """With an AnnData, either may name a column of obs."""
        return targets_of(X, y, sample_weight, is_classifier(self))

    def _by_name(self, adata: Any, reset: bool) -> Any:
        """An AnnData's matrix. Learn its genes' names or, without `reset`, find those learned."""
        fitted = None if reset else getattr(self, "feature_names_in_", None)
        X, names = features_of(adata, fitted)
        if reset:
            self.n_features_in_ = X.shape[1]
        if reset and names is not None:
            self.feature_names_in_ = names
        if X.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return X

    def _fitted(self) -> State:
        return {name: value for name, value in vars(self).items() if _is_fitted_name(name)}

    def save(self, path: StrPath) -> None:
        """Write the fitted model to a file that `gpuforest.load` opens."""
        check_is_fitted(self)
        super().save(path)

    def _state(self) -> State:
        parameters = self.get_params(deep=False)
        # A generator or a scoring function is code, and has no part in prediction.
        if isinstance(parameters.get("random_state"), np.random.RandomState):
            parameters["random_state"] = None
        if callable(parameters.get("oob_score")):
            parameters["oob_score"] = True
        return {"parameters": parameters, "fitted": self._fitted()}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        model = cls(**state["parameters"])
        model._validate_params()
        if not state["fitted"]:  # a template inside another model
            return model
        require(all(map(_is_fitted_name, state["fitted"])), "it sets an unknown attribute")
        model.__dict__.update(state["fitted"])
        if hasattr(model, "feature_names_in_"):
            names = model.feature_names_in_
            require(names.shape == (model.n_features_in_,), "its feature names do not fit")
        if is_classifier(model):
            require(model.classes_.ndim == 1, "its classes are not a list")
        model._check_loaded()
        return model

    def _check_loaded(self) -> None:
        """`require` whatever prediction relies on."""


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__")


class TreeModel(Views, SavedEstimator):
    """An estimator that predicts from `forest_`."""

    backend: str
    max_bins: int
    n_jobs: int | None
    random_state: Any

    forest_: Forest
    backend_: str
    categories_: categories.Levels

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "backend": [StrOptions({"auto", *backends.NAMES})],
        "max_bins": [Interval(Integral, 3, 255, closed="both")],
        "n_estimators": [Interval(Integral, 1, MAX_TREES, closed="both")],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }

    def apply(self, X: Any) -> np.ndarray:
        """The leaf that each row reaches in each tree, counted from that tree's root."""
        matrix = self._source(X)
        return prediction.apply(self._predictor(matrix), self.forest_, matrix).astype(np.intp)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the decrease in impurity. They sum to 1, unless nothing split."""
        check_is_fitted(self)
        feature, decrease = self.forest_.feature, self._node_importances()
        importances = np.bincount(feature + 1, decrease, self.n_features_in_ + 1)[1:]
        return importances / (importances.sum() or 1.0)

    def _node_importances(self) -> np.ndarray:
        decrease, tree = self.forest_.impurity_decrease(), self.forest_.tree_of_node
        return decrease * self._importance_scale(np.bincount(tree, decrease))[tree]

    def _importance_scale(self, tree_decrease: np.ndarray) -> np.ndarray:
        """What each tree's decreases are multiplied by: here, so that all trees count alike."""
        return 1 / np.where(tree_decrease > 0, tree_decrease, 1)

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**63 - 1, dtype=np.int64))

    def _training_matrix(self, X: Any, included: np.ndarray, reset: bool = True) -> Source:
        """Check X, and learn its columns or, without `reset`, hold it to those learned."""
        if isinstance(X, pd.DataFrame):
            _check_lengths(len(X), len(included))
        levels = categories.find_levels(X, included)
        if reset:
            self.categories_ = levels
        elif not categories.same_levels(levels, self.categories_):
            raise ValueError("With warm_start, X must have the same categorical levels as before.")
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
    ) -> AbstractContextManager[Trainer]:
        """For `n_trees` in each round, of a shape as from `shape_of_trees`."""
        trees = np.mean(shape["max_features"]), np.max(shape["max_depth"]), n_trees, n_rounds
        job = costs.of_growing(binned_size(matrix), len(order.rows), density(matrix), *trees)
        backend = training_backend.get()(self.backend, self.n_jobs, job)
        self.backend_ = backend.name
        n_categories = categories.level_counts(self.categories_, matrix.n_features)
        return training_on(backend, matrix, order, self.max_bins, n_categories, self.n_jobs)

    def _source(self, X: Any) -> Source:
        """X, checked against the training columns, as the engine takes it."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._checked(X, reset=False)

    def _matrix(self, X: Any) -> Matrix:
        """As `_source`, and in memory."""
        source = self._source(X)
        return source if isinstance(source, Matrix) else as_matrix(source, self.n_jobs)

    def _checked(self, X: Any, reset: bool) -> Source:
        if is_anndata(X):
            return as_source(
                categories.encode(self._by_name(X, reset), self.categories_), self.n_jobs
            )
        if is_table := isinstance(X, pd.DataFrame):  # wrong columns explain any other fault
            validate_data(self, X, reset=reset, skip_check_array=True)
        with timing.phase("check"):
            matrix = as_source(categories.encode(X, self.categories_), self.n_jobs)
        is_as_fitted = not reset and matrix.n_features == vars(self).get("n_features_in_")
        if not is_table and not (is_as_fitted and self._needs_no_names(X)):
            validate_data(self, X, reset=reset, skip_check_array=True)
        return matrix

    def _needs_no_names(self, X: Any) -> bool:
        return (type(X) is np.ndarray or issparse(X)) and not hasattr(self, "feature_names_in_")

    def _predictor(self, matrix: Source) -> Backend:
        job = costs.of_predicting(n_rows(matrix), self.forest_.n_trees)
        return backends.for_prediction(self.backend, self.n_jobs, job)

    def _n_columns(self) -> int:
        """The width that `forest_` must have."""
        return len(self.classes_) if is_classifier(self) else 1

    def _check_loaded(self) -> None:
        require(isinstance(self.forest_, Forest), "it has no forest")
        widths = self.forest_.n_features, self.forest_.n_columns
        require(widths == (self.n_features_in_, self._n_columns()), "its forest does not fit it")
        for column, levels in self.categories_.items():
            require(column in range(self.n_features_in_), "a categorical column is out of range")
            require(levels.ndim == 1 and pd.Index(levels).is_unique, "a level stands twice")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "forest_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


class _ScoringOnHost:
    """scikit-learn's metrics refuse CuPy arrays beside NumPy ones."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """A classifier's accuracy, or a regressor's R^2.

        Parameters
        ----------
        X : matrix
            The rows to predict.
        y : array or str
            Their true labels or targets, or for an AnnData the column of obs that has them.
        sample_weight : array or str, optional
            Each row's weight in the score.
        """
        y, sample_weight = targets_of(X, y, sample_weight, is_classifier(self))
        return super().score(X, on_host(y), on_host(sample_weight))  # type: ignore[misc]


class Classifier(_ScoringOnHost, ClassifierMixin):
    pass


class Regressor(_ScoringOnHost, RegressorMixin):
    pass


class TreeClassifier(Classifier, TreeModel):
    """What follows from `predict_proba`."""

    def predict_proba(self, X: Any) -> np.ndarray:
        raise NotImplementedError

    def predict_log_proba(self, X: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class. A tie goes to the first in `classes_`."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _learn_classes(self, y: Any) -> np.ndarray:
        """Set `classes_`, and return each row's place in it."""
        self.classes_, labels = targets.encode_labels(y)
        self.n_classes_ = len(self.classes_)
        return labels


def require_full_leaves(forest: Forest) -> None:
    """A regression leaf has a value for every output."""
    trees = forest.trees
    n_values = len(trees.leaf_value) * forest.n_columns
    is_full = len(trees.value) == n_values and trees.leaf_value.min() >= 0
    require(is_full, "a leaf lacks an output")


def _check_lengths(in_x: int, in_y: int) -> None:
    if in_x != in_y:
        raise ValueError(f"X and y have inconsistent numbers of samples: {in_x:,} and {in_y:,}.")
