"""Stacking: a final learner over what the members predict for rows that they did not learn from."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import check_cv
from sklearn.utils import Bunch, Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuforest.data.blocks import is_anndata
from gpuforest.data.columns import targets_of
from gpuforest.engine.sklearn_private import BaseComposition, HasMethods, StrOptions, safe_indexing
from gpuforest.estimators import targets
from gpuforest.estimators.base import Estimator
from gpuforest.estimators.docstrings import documented
from gpuforest.estimators.linear import restored, storable
from gpuforest.estimators.members import fit_clone, indexable, out_of_bag_output, with_out_of_bag
from gpuforest.model.archive import State, require
from gpuforest.progress import progress

_METHODS = ("predict_proba", "decision_function", "predict")


@dataclass(eq=False, repr=False)
class Stacking(TransformerMixin, Estimator, BaseComposition):
    """A final estimator over the outputs of members. The methods here are those of regression."""

    estimators: list[tuple[str, Any]]
    final_estimator: Any = None
    _: KW_ONLY
    cv: Any = None
    passthrough: bool = False
    layer: str | None = None
    n_jobs: int | None = None
    verbose: int = 0

    _fitted_fields = (*Estimator._fitted_fields, "estimators_", "final_estimator_", "stack_method_")
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "estimators": [list],
        "final_estimator": [HasMethods("fit"), None],
        "cv": ["cv_object"],
        "passthrough": ["boolean"],
        "layer": [str, None],
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
    }

    @documented
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit each member, cross-validate those with no out-of-bag rows, and fit the final one.

        Parameters
        ----------
        {X} {y} {sample_weight}

        Returns
        -------
        self
            Fitted. If the fit fails or is interrupted, the earlier model stays.

        Examples
        --------
        >>> import gpuforest
        >>> stack = gpuforest.StackingClassifier([("forest", gpuforest.RandomForestClassifier(20))])
        >>> stack.fit([[0], [1]] * 10, ["B", "T"] * 10).stack_method_
        ['predict_proba']
        """
        y, sample_weight = targets_of(X, y, sample_weight, self._classifies)
        with self._fitting():
            is_named = is_anndata(X)
            X, y = indexable(self._by_name(X, True) if is_named else X), self._learn_target(y)
            weights = None if sample_weight is None else targets.row_weights(sample_weight, len(y))
            with progress(2 * len(self._members()), "Stacking", "step", self.verbose) as bar:
                columns = self._fit_members(X, y, weights, bar.update)
            if not is_named:
                validate_data(self, X, skip_check_array=True)
            self.n_features_in_ = getattr(self.estimators_[0], "n_features_in_", np.shape(X)[1])
            rows = np.flatnonzero(~np.isnan(np.column_stack(columns)).any(axis=1))
            self.final_estimator_ = fit_clone(
                self._final(), self._joined(columns, X), y, weights, rows
            )
        return self

    @documented
    def transform(self, X: Any) -> Any:
        """Give the final estimator's input.

        Parameters
        ----------
        {X}

        Returns
        -------
        matrix
            The members' outputs side by side, and then X if `passthrough` is set. Of two classes,
            only the second has a column.

        Examples
        --------
        >>> import gpuforest
        >>> stack = gpuforest.StackingClassifier([("forest", gpuforest.RandomForestClassifier(20))])
        >>> stack = stack.fit([[0], [1]] * 10, ["B", "T"] * 10)
        >>> stack.transform([[0], [1]]).round()
        array([[0.],
               [1.]])
        """
        check_is_fitted(self)
        X = self._by_name(X, reset=False) if is_anndata(X) else X
        X, members = indexable(X), zip(self.estimators_, self.stack_method_, strict=True)
        return self._joined([self._output(member, method, X) for member, method in members], X)

    @property
    def named_estimators_(self) -> Bunch:
        """The fitted members, by name."""
        return Bunch(**dict(zip(self._members(), self.estimators_, strict=True)))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Give the stack's parameters.

        Parameters
        ----------
        deep
            Whether to add each member under its name, and its parameters as `name__parameter`.

        Returns
        -------
        dict
            The parameters, by name.

        Examples
        --------
        >>> import gpuforest
        >>> stack = gpuforest.StackingClassifier([("forest", gpuforest.RandomForestClassifier(20))])
        >>> stack.get_params()["forest__n_estimators"]
        20
        """
        return self._get_params("estimators", deep=deep)

    def set_params(self, **parameters: Any) -> Self:
        """Change the parameters of the stack or of its members.

        Parameters
        ----------
        **parameters
            Any of those that `get_params` gives.

        Returns
        -------
        self
            With the new parameters.

        Examples
        --------
        >>> import gpuforest
        >>> stack = gpuforest.StackingClassifier([("forest", gpuforest.RandomForestClassifier(20))])
        >>> stack.set_params(forest__max_depth=3).estimators
        [('forest', RandomForestClassifier(max_depth=3, n_estimators=20))]
        """
        return self._set_params("estimators", **parameters)

    def _members(self) -> dict[str, Any]:
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in self.estimators):
            raise ValueError("estimators must be a list of (name, estimator) pairs.")
        self._validate_names([name for name, _ in self.estimators])
        members = {name: member for name, member in self.estimators if member != "drop"}
        if not members:
            raise ValueError("estimators must hold at least one estimator.")
        return members

    def _fit_members(
        self, X: Any, y: np.ndarray, weights: Any, advance: Callable[[int], object]
    ) -> list[np.ndarray]:
        """Fit each member, and return its outputs for rows that it did not learn from."""
        run, members = Parallel(self.n_jobs), self._members().values()
        self.estimators_ = run(
            delayed(fit_clone)(with_out_of_bag(member), X, y, weights) for member in members
        )
        self.stack_method_ = [self._method(member) for member in self.estimators_]
        advance(len(members))
        columns, folds = [], None
        for member, fitted, method in zip(
            members, self.estimators_, self.stack_method_, strict=True
        ):
            held_out = out_of_bag_output(fitted, method)
            if held_out is None:
                folds = folds or list(check_cv(self.cv, y, classifier=self._classifies).split(X, y))
                held_out = self._cross_validated(run, member, method, folds, X, y, weights)
            columns.append(held_out)
            advance(1)
        return columns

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
        """A member's output for each row from the fold that tests it, or NaN if none does."""

        def fold(train: np.ndarray, test: np.ndarray) -> np.ndarray:
            fitted = fit_clone(member, X, y, weights, train)
            return self._output(fitted, method, safe_indexing(X, test))

        outputs = run(delayed(fold)(*rows) for rows in folds)
        held_out = np.full((len(y), *outputs[0].shape[1:]), np.nan)
        for (_, test), output in zip(folds, outputs, strict=True):
            held_out[test] = output
        return held_out

    def _joined(self, columns: list[np.ndarray], X: Any) -> Any:
        """The members' outputs side by side, and then X if `passthrough` is set."""
        # With two classes, the first column repeats what the second says.
        two = self._classifies and len(self.classes_) == 2
        joined = np.column_stack([c[:, 1] if two and c.ndim == 2 else c for c in columns])
        if not self.passthrough:
            return joined
        if isinstance(X, pd.DataFrame):
            joined = pd.concat([pd.DataFrame(joined, index=X.index), X], axis=1)
            return joined.set_axis(range(joined.shape[1]), axis=1)
        return sp.hstack([joined, X], format="csr") if sp.issparse(X) else np.hstack([joined, X])

    def _final_output(self, method: str, X: Any) -> np.ndarray:
        stacked = self.transform(X)
        return self._output(self.final_estimator_, method, stacked)

    def _state(self) -> State:
        state = super()._state()
        parameters, fitted = state["parameters"], state["fitted"]
        parameters["estimators"] = [(name, storable(member)) for name, member in self.estimators]
        parameters["final_estimator"] = storable(self.final_estimator)
        parameters["cv"] = self.cv if isinstance(self.cv, Integral) else None
        _convert_fitted(fitted, storable)
        return state

    @classmethod
    def _from_state(cls, state: State) -> Self:
        parameters, fitted = state["parameters"], state["fitted"]
        parameters["estimators"] = [(name, restored(m)) for name, m in parameters["estimators"]]
        parameters["final_estimator"] = restored(parameters["final_estimator"])
        _convert_fitted(fitted, restored)
        return super()._from_state(state)

    def _check_loaded(self) -> None:
        for member, method in zip(self.estimators_, self.stack_method_, strict=True):
            require(method in _METHODS and hasattr(member, method), "a member lacks its method")
            require(member.n_features_in_ == self.n_features_in_, "a member does not fit it")
        for member in (*self.estimators_, self.final_estimator_):
            check_is_fitted(member)
            if self._classifies:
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


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class StackingClassifier(ClassifierMixin, Stacking, tag="StackingClassifier"):
    """A final classifier that learns from the predictions of any list of estimators.

    A member that leaves rows out of bag is fitted once, and supplies its out-of-bag predictions.
    The others are cross-validated. The final estimator learns from the rows for which every member
    has such a prediction.

    Parameters
    ----------
    {estimators}
    final_estimator
        By default, a logistic regression.
    stack_method
        What the members give it: "predict_proba", "decision_function" or "predict". With "auto",
        each gives the first of these that it has.
    {cv} {passthrough} {layer}
    n_jobs
        How many members or folds to fit at once. Each member also has threads of its own.
    {verbose}

    Attributes
    ----------
    {named_estimators_} {final_estimator_} {stack_method_} {classes_} {n_features_in_}
    {feature_names_in_}

    Examples
    --------
    >>> import gpuforest
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.linear_model import RidgeClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> forest = gpuforest.RandomForestClassifier(random_state=0)
    >>> stack = gpuforest.StackingClassifier([("forest", forest), ("ridge", RidgeClassifier())])
    >>> stack.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    stack_method: str = "auto"

    score = Estimator.score  # in place of the mixin's, which takes no AnnData or CuPy labels

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **Stacking._parameter_constraints,
        "stack_method": [StrOptions({"auto", *_METHODS})],
    }

    @documented
    def predict(self, X: Any) -> np.ndarray:
        """Predict each row's class.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (rows,)
            The final estimator's choice.

        Examples
        --------
        >>> import gpuforest
        >>> stack = gpuforest.StackingClassifier([("forest", gpuforest.RandomForestClassifier(20))])
        >>> stack = stack.fit([[0], [1]] * 10, ["B", "T"] * 10)
        >>> print(stack.predict([[0], [1]]))
        ['B' 'T']
        """
        numbers = self._final_output("predict", X)
        return self.classes_[numbers]

    @_final_has("predict_proba")
    @documented
    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict each row's probability of each class, if the final estimator can.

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
        >>> stack = gpuforest.StackingClassifier([("forest", gpuforest.RandomForestClassifier(20))])
        >>> stack = stack.fit([[0], [1]] * 10, ["B", "T"] * 10)
        >>> stack.predict_proba([[1]]) > 0.5
        array([[False,  True]])
        """
        return self._final_output("predict_proba", X)

    @_final_has("decision_function")
    @documented
    def decision_function(self, X: Any) -> np.ndarray:
        """Give the final estimator's score for each class, if it has any.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (rows, classes), or (rows,) for two classes
            For two classes, a positive score stands for the second.

        Examples
        --------
        >>> import gpuforest
        >>> stack = gpuforest.StackingClassifier([("forest", gpuforest.RandomForestClassifier(20))])
        >>> stack = stack.fit([[0], [1]] * 10, ["B", "T"] * 10)
        >>> stack.decision_function([[0], [1]]) > 0
        array([False,  True])
        """
        scores = self._final_output("decision_function", X)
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


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class StackingRegressor(RegressorMixin, Stacking, tag="StackingRegressor"):
    """A final regressor that learns from the predictions of any list of estimators.

    A member that leaves rows out of bag is fitted once, and supplies its out-of-bag predictions.
    The others are cross-validated. The final estimator learns from the rows for which every member
    has such a prediction.

    Parameters
    ----------
    {estimators}
    final_estimator
        By default, a cross-validated ridge regression.
    {cv} {passthrough} {layer}
    n_jobs
        How many members or folds to fit at once. Each member also has threads of its own.
    {verbose}

    Attributes
    ----------
    {named_estimators_} {final_estimator_} {stack_method_} {n_features_in_}
    {feature_names_in_}

    Examples
    --------
    >>> import gpuforest
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(500, random_state=0)
    >>> from sklearn.linear_model import Ridge
    >>> forest = gpuforest.RandomForestRegressor(random_state=0)
    >>> stack = gpuforest.StackingRegressor([("forest", forest), ("ridge", Ridge())])
    >>> stack.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.7
    True
    """

    score = Estimator.score  # in place of the mixin's, which takes no AnnData or CuPy targets

    @documented
    def predict(self, X: Any) -> np.ndarray:
        """Predict each row's target.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (rows,)
            The final estimator's prediction.

        Examples
        --------
        >>> import gpuforest
        >>> stack = gpuforest.StackingRegressor([("forest", gpuforest.RandomForestRegressor(20))])
        >>> stack.fit([[0], [1]] * 10, [2, 4] * 10).predict([[0], [1]]).round()
        array([2., 4.])
        """
        return self._final_output("predict", X)


def _convert_fitted(fitted: State, convert: Callable[[Any], Any]) -> None:
    if fitted:
        fitted["estimators_"] = [convert(member) for member in fitted["estimators_"]]
        fitted["final_estimator_"] = convert(fitted["final_estimator_"])
