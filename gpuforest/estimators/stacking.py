"""Stacking: a final learner over what the members say of rows that they did not learn from."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import TransformerMixin, clone, is_classifier
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import check_cv
from sklearn.utils import Bunch, Tags, _safe_indexing, get_tags
from sklearn.utils._param_validation import HasMethods, StrOptions
from sklearn.utils.metaestimators import _BaseComposition, available_if
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuforest.data.blocks import Streamed, is_anndata, on_host, opened
from gpuforest.estimators import targets
from gpuforest.estimators.averaging import Averaging
from gpuforest.estimators.base import Classifier, Regressor, SavedEstimator
from gpuforest.estimators.linear import SavedLinearModel
from gpuforest.model.archive import Serializable, State, require

_METHODS = ("predict_proba", "decision_function", "predict")


@dataclass(eq=False, repr=False)
class _Stacking(TransformerMixin, SavedEstimator, _BaseComposition):
    estimators: list[tuple[str, Any]]
    final_estimator: Any = None
    _: KW_ONLY
    cv: Any = None
    passthrough: bool = False
    n_jobs: int | None = None
    verbose: int = 0

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "estimators": [list],
        "final_estimator": [HasMethods("fit"), None],
        "cv": ["cv_object"],
        "passthrough": ["boolean"],
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
    }

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit each member once, cross-validate those with no out-of-bag rows, and fit the final."""
        y, sample_weight = self._targets(X, y, sample_weight)
        with self._fitting():
            is_named = is_anndata(X)
            X, y = _indexable(self._by_name(X, True) if is_named else X), self._learn_target(y)
            weights = None if sample_weight is None else targets.row_weights(sample_weight, len(y))
            run = Parallel(self.n_jobs, verbose=self.verbose)
            members = self._members()
            self.estimators_ = run(
                delayed(_fit)(_with_out_of_bag(m), X, y, weights) for m in members.values()
            )
            if not is_named:
                validate_data(self, X, skip_check_array=True)
            self.n_features_in_ = getattr(self.estimators_[0], "n_features_in_", np.shape(X)[1])
            self.stack_method_ = [self._method(member) for member in self.estimators_]

            columns, folds = [], None
            for member, fitted, method in zip(
                members.values(), self.estimators_, self.stack_method_, strict=True
            ):
                held_out = _out_of_bag(fitted, method)
                if held_out is None:
                    folds = folds or list(
                        check_cv(self.cv, y, classifier=is_classifier(self)).split(X, y)
                    )
                    held_out = self._cross_validated(run, member, method, folds, X, y, weights)
                columns.append(held_out)
            rows = np.flatnonzero(~np.isnan(np.column_stack(columns)).any(axis=1))
            self.final_estimator_ = _fit(self._final(), self._joined(columns, X), y, weights, rows)
        return self

    def transform(self, X: Any) -> Any:
        """The final estimator's input: the members' outputs side by side, then X if passed on."""
        check_is_fitted(self)
        X = self._by_name(X, reset=False) if is_anndata(X) else X
        X, members = _indexable(X), zip(self.estimators_, self.stack_method_, strict=True)
        return self._joined([self._output(member, method, X) for member, method in members], X)

    @property
    def named_estimators_(self) -> Bunch:
        return Bunch(**dict(zip(self._members(), self.estimators_, strict=True)))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return self._get_params("estimators", deep=deep)

    def set_params(self, **parameters: Any) -> Self:
        return self._set_params("estimators", **parameters)

    def _members(self) -> dict[str, Any]:
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in self.estimators):
            raise ValueError("estimators must be a list of (name, estimator) pairs.")
        self._validate_names([name for name, _ in self.estimators])
        members = {name: member for name, member in self.estimators if member != "drop"}
        if not members:
            raise ValueError("estimators must hold at least one estimator.")
        return members

    def _cross_validated(
        self,
        run: Parallel,
        member: Any,
        method: str,
        folds: list[Any],
        X: Any,
        y: Any,
        weights: Any,
    ) -> np.ndarray:
        """NaN for a row that no fold tests."""

        def fold(train: np.ndarray, test: np.ndarray) -> np.ndarray:
            fitted = _fit(member, X, y, weights, train)
            return self._output(fitted, method, _safe_indexing(X, test))

        outputs = run(delayed(fold)(*rows) for rows in folds)
        held_out = np.full((len(y), *outputs[0].shape[1:]), np.nan)
        for (_, test), output in zip(folds, outputs, strict=True):
            held_out[test] = output
        return held_out

    def _joined(self, columns: list[np.ndarray], X: Any) -> Any:
        # With two classes, the first column repeats what the second says.
        two = is_classifier(self) and len(self.classes_) == 2
        joined = np.column_stack([c[:, 1] if two and c.ndim == 2 else c for c in columns])
        if not self.passthrough:
            return joined
        if isinstance(X, pd.DataFrame):
            joined = pd.concat([pd.DataFrame(joined, index=X.index), X], axis=1)
            return joined.set_axis(range(joined.shape[1]), axis=1)
        return sp.hstack([joined, X], format="csr") if sp.issparse(X) else np.hstack([joined, X])

    def _final_says(self, method: str, X: Any) -> np.ndarray:
        stacked = self.transform(X)
        return self._output(self.final_estimator_, method, stacked)

    def _state(self) -> State:
        state = super()._state()
        parameters, fitted = state["parameters"], state["fitted"]
        parameters["estimators"] = [(name, _storable(member)) for name, member in self.estimators]
        parameters["final_estimator"] = _storable(self.final_estimator)
        parameters["cv"] = self.cv if isinstance(self.cv, Integral) else None
        _convert_fitted(fitted, _storable)
        return state

    @classmethod
    def _from_state(cls, state: State) -> Self:
        parameters, fitted = state["parameters"], state["fitted"]
        parameters["estimators"] = [(name, _restored(m)) for name, m in parameters["estimators"]]
        parameters["final_estimator"] = _restored(parameters["final_estimator"])
        _convert_fitted(fitted, _restored)
        return super()._from_state(state)

    def _check_loaded(self) -> None:
        for member, method in zip(self.estimators_, self.stack_method_, strict=True):
            require(method in _METHODS and hasattr(member, method), "a member lacks its method")
            require(member.n_features_in_ == self.n_features_in_, "a member does not fit it")
        for member in (*self.estimators_, self.final_estimator_):
            check_is_fitted(member)
            if is_classifier(self):
                known = member.classes_.dtype.kind == "i" and member.classes_.min() >= 0
                require(known and member.classes_.max() < len(self.classes_), "a class is unknown")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = [get_tags(member).input_tags for _, member in self.estimators if member != "drop"]
        inputs += [get_tags(self._final()).input_tags] * self.passthrough
        tags.input_tags.sparse = all(accepted.sparse for accepted in inputs)
        tags.input_tags.allow_nan = all(accepted.allow_nan for accepted in inputs)
        return tags

    def _learn_target(self, y: Any) -> np.ndarray:
        return targets.target_columns(y, multi_output=False)[0]

    def _final(self) -> Any:
        return RidgeCV() if self.final_estimator is None else self.final_estimator

    def _method(self, member: Any) -> str:
        return "predict"

    def _output(self, member: Any, method: str, X: Any) -> np.ndarray:
        return getattr(member, method)(X)


def _final_has(method: str) -> Any:
    return available_if(lambda stack: hasattr(stack._final(), method))


@dataclass(eq=False, repr=False, kw_only=True)
class StackingClassifier(Classifier, _Stacking):
    """A final classifier over any list of (name, estimator), with scikit-learn's parameters.

    A member that leaves rows out of bag is fitted once, and supplies its out-of-bag predictions.
    The others are cross-validated with `cv`. The final estimator, a logistic regression by default,
    learns from the rows for which every member has such a prediction.
    """

    stack_method: str = "auto"

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **_Stacking._parameter_constraints,
        "stack_method": [StrOptions({"auto", *_METHODS})],
    }

    def predict(self, X: Any) -> np.ndarray:
        numbers = self._final_says("predict", X)
        return self.classes_[numbers]

    @_final_has("predict_proba")
    def predict_proba(self, X: Any) -> np.ndarray:
        return self._final_says("predict_proba", X)

    @_final_has("decision_function")
    def decision_function(self, X: Any) -> np.ndarray:
        scores = self._final_says("decision_function", X)
        return scores[:, 1] if len(self.classes_) == 2 else scores

    def _learn_target(self, y: Any) -> np.ndarray:
        self.classes_, labels = targets.encode_labels(y)
        return labels

    def _final(self) -> Any:
        return LogisticRegression() if self.final_estimator is None else self.final_estimator

    def _method(self, member: Any) -> str:
        for method in _METHODS if self.stack_method == "auto" else [self.stack_method]:
            if hasattr(member, method):
                return method
        raise ValueError(f"{type(member).__name__} has no method {method}.")

    def _output(self, member: Any, method: str, X: Any) -> np.ndarray:
        """Scores get a column for every class, also for one that the member never saw."""
        output = getattr(member, method)(X)
        if method == "predict":
            return output
        output = np.c_[-output, output] if output.ndim == 1 else output
        unseen = 0.0 if method == "predict_proba" else output.min(axis=1, keepdims=True) - 1
        aligned = np.full((len(output), len(self.classes_)), unseen)
        aligned[:, member.classes_] = output
        return aligned


@dataclass(eq=False, repr=False, kw_only=True)
class StackingRegressor(Regressor, _Stacking):
    """As `StackingClassifier`, with a cross-validated ridge regression as the default final."""

    def predict(self, X: Any) -> np.ndarray:
        return self._final_says("predict", X)


def _indexable(X: Any) -> Any:
    if isinstance(X := opened(on_host(X)), Streamed):
        X = X.read(0, X.n_rows)
    return X.tocsr() if sp.issparse(X) else X if isinstance(X, pd.DataFrame) else np.asarray(X)


def _fit(model: Any, X: Any, y: np.ndarray, weights: Any, rows: np.ndarray | None = None) -> Any:
    if rows is not None:
        X, y, weights = _safe_indexing(X, rows), y[rows], None if weights is None else weights[rows]
    return clone(model).fit(X, y, **({} if weights is None else {"sample_weight": weights}))


def _with_out_of_bag(member: Any) -> Any:
    """Ours, and scikit-learn's forests and bagging, can predict rows that they left out."""
    parameters = member.get_params(deep=False)
    leaves_out = (
        member._leaves_rows_out() if isinstance(member, Averaging) else parameters.get("bootstrap")
    )
    if leaves_out and "oob_score" in parameters and not parameters["oob_score"]:
        return clone(member).set_params(oob_score=True)
    return member


def _out_of_bag(member: Any, method: str) -> np.ndarray | None:
    """NaN for a row that was never left out. None if that goes for over a tenth of them."""
    if method == "predict_proba" and hasattr(member, "oob_decision_function_"):
        shares = member.oob_decision_function_
        held_out = np.where(shares.sum(axis=1, keepdims=True) > 0, shares, np.nan)
    elif method == "predict" and hasattr(member, "oob_prediction_"):
        held_out = member.oob_prediction_
    else:
        return None
    return held_out if np.isnan(held_out).mean() <= 0.1 else None


def _convert_fitted(fitted: State, convert: Callable[[Any], Any]) -> None:
    if fitted:
        fitted["estimators_"] = [convert(member) for member in fitted["estimators_"]]
        fitted["final_estimator_"] = convert(fitted["final_estimator_"])


def _storable(model: Any) -> Any:
    if SavedLinearModel.can_hold(model):
        return SavedLinearModel(model)
    if model is None or isinstance(model, Serializable | str):
        return model
    raise TypeError(
        f"A model file holds gpuforest's estimators and scikit-learn's linear models, and no "
        f"{type(model).__name__}. Use pickle for this stack."
    )


def _restored(stored: Any) -> Any:
    return stored.model if isinstance(stored, SavedLinearModel) else stored
