"""`Estimator`: what trees and stacks share, which is refitting, scoring and the model file."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted

from gpuforest.data.blocks import on_host
from gpuforest.data.columns import features_of, targets_of
from gpuforest.estimators.docstrings import documented
from gpuforest.files import StrPath
from gpuforest.model.archive import Serializable, State, require


class Estimator(Serializable, BaseEstimator):
    """An estimator whose file holds its parameters and its `_fitted_fields`."""

    layer: str | None
    n_features_in_: int
    classes_: np.ndarray

    # All that `fit` may set. Files hold these names, so renaming one needs a new format.
    _fitted_fields: ClassVar[tuple[str, ...]] = ("n_features_in_", "feature_names_in_", "classes_")

    @documented
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Measure how well the model predicts some rows.

        Parameters
        ----------
        {X} {y} {sample_weight}

        Returns
        -------
        float
            A classifier's accuracy, or a regressor's R^2.

        Examples
        --------
        >>> import gpuforest
        >>> model = gpuforest.DecisionTreeClassifier().fit([[0], [1]], ["B", "T"])
        >>> model.score([[0], [1]], ["B", "B"])
        0.5
        """
        y, sample_weight = targets_of(X, y, sample_weight, self._classifies)
        metric = accuracy_score if self._classifies else r2_score
        return metric(on_host(y), self.predict(X), sample_weight=on_host(sample_weight))

    def save(self, path: StrPath) -> None:
        """Write the fitted model to a file that `gpuforest.load` opens.

        Parameters
        ----------
        path
            The file to write. If the write fails, an earlier file stays as it was.

        Examples
        --------
        >>> import gpuforest, tempfile
        >>> model = gpuforest.DecisionTreeClassifier().fit([[0], [1]], ["B", "T"])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.save(f"{folder}/tree.gpf")
        ...     print(gpuforest.load(f"{folder}/tree.gpf").predict([[1]]))
        ['T']
        """
        check_is_fitted(self)
        super().save(path)

    @property
    def _classifies(self) -> bool:
        return isinstance(self, ClassifierMixin)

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
            self._forget(self._fitted_fields)
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _forget(self, fields: tuple[str, ...]) -> None:
        for name in fields:
            self.__dict__.pop(name, None)

    def _by_name(self, adata: Any, reset: bool) -> Any:
        """An AnnData's matrix. Learn its genes' names or, without `reset`, find those learned."""
        fitted = None if reset else getattr(self, "feature_names_in_", None)
        X, names = features_of(adata, fitted, self.layer)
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

    def _state(self) -> State:
        parameters = self.get_params(deep=False)
        # A generator or a scoring function is code, and has no part in prediction.
        if isinstance(parameters.get("random_state"), np.random.RandomState):
            parameters["random_state"] = None
        if callable(parameters.get("oob_score")):
            parameters["oob_score"] = True
        fitted = {name: getattr(self, name) for name in self._fitted_fields if hasattr(self, name)}
        return {"parameters": parameters, "fitted": fitted}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        model, fitted = cls(**state["parameters"]), state["fitted"]
        model._validate_params()
        if not fitted:  # a template inside another model
            return model
        require(set(fitted) <= set(cls._fitted_fields), "it sets an unknown attribute")
        model.__dict__.update(fitted)
        if hasattr(model, "feature_names_in_"):
            names = model.feature_names_in_
            require(names.shape == (model.n_features_in_,), "its feature names do not fit")
        if model._classifies:
            require(model.classes_.ndim == 1, "its classes are not a list")
        model._check_loaded()
        return model

    def _check_loaded(self) -> None:
        """`require` whatever prediction relies on."""
