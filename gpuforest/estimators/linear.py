"""scikit-learn's linear models in a model file, as the learners most often stacked on trees."""

from typing import Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.base import is_classifier

from gpuforest.model.archive import Serializable, State, require

_KINDS = (
    *("LogisticRegression", "RidgeClassifier", "LinearRegression"),
    *("Ridge", "RidgeCV", "Lasso", "ElasticNet"),
)
_FITTED = ("coef_", "intercept_", "classes_", "n_features_in_", "feature_names_in_")


class StoredLinearModel(Serializable, tag="SavedLinearModel"):
    """Wraps a linear model, fitted or not, while it is written or read."""

    def __init__(self, model: Any) -> None:
        self.model = model

    @staticmethod
    def can_hold(model: Any) -> bool:
        return any(type(model) is getattr(linear_model, kind) for kind in _KINDS)

    def _state(self) -> State:
        return {
            "kind": type(self.model).__name__,
            "parameters": self.model.get_params(),
            "fitted": {
                name: getattr(self.model, name) for name in _FITTED if hasattr(self.model, name)
            },
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        require(state["kind"] in _KINDS, "a linear model is of an unknown kind")
        model = getattr(linear_model, state["kind"])()
        known = model.get_params()  # another release of scikit-learn may have dropped some
        model.set_params(**{k: value for k, value in state["parameters"].items() if k in known})
        if fitted := state["fitted"]:
            vars(model).update({name: fitted[name] for name in _FITTED if name in fitted})
            n_scores = len(model.classes_) if is_classifier(model) else 1
            shape = (1 if n_scores == 2 else n_scores, model.n_features_in_)
            require(model.coef_.dtype.kind == "f", "its coefficients are not numbers")
            require(np.asarray(model.intercept_).dtype.kind == "f", "its intercept is no number")
            require(np.atleast_2d(model.coef_).shape == shape, "its coefficients do not fit it")
            require(np.size(model.intercept_) in (1, shape[0]), "its intercepts do not fit it")
        return cls(model)


def storable(model: Any) -> Any:
    """A stack's member in a form that a model file can hold."""
    if StoredLinearModel.can_hold(model):
        return StoredLinearModel(model)
    if model is None or isinstance(model, Serializable | str):
        return model
    raise TypeError(
        f"A model file holds gpuforest's estimators and scikit-learn's linear models, and no "
        f"{type(model).__name__}. Use pickle for this stack."
    )


def restored(stored: Any) -> Any:
    return stored.model if isinstance(stored, StoredLinearModel) else stored
