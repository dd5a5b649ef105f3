"""AdaBoost: SAMME for classes (Zhu et al. 2009), and AdaBoost.R2 for regression (Drucker 1997)."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import sklearn.tree

from gpuforest.data.columns import targets_of
from gpuforest.engine.combination import Combination
from gpuforest.engine.plan import CRITERIA, Plan
from gpuforest.engine.sampling import Bags, tree_seeds
from gpuforest.engine.sklearn_private import StrOptions
from gpuforest.engine.training import Trainer
from gpuforest.estimators import targets
from gpuforest.estimators.docstrings import documented
from gpuforest.estimators.mixins import TreeClassifier, TreeRegressor
from gpuforest.estimators.parameters import COUNT, POSITIVE, shape_of_trees
from gpuforest.estimators.tree_model import TreeModel
from gpuforest.estimators.trees import DecisionTreeClassifier, DecisionTreeRegressor, SingleTrees
from gpuforest.model.archive import State, require
from gpuforest.model.forest import Forest
from gpuforest.progress import progress
from gpuforest_kernels.cpu.jit import kernel, u
from gpuforest_kernels.rules.elementary import exp, log
from gpuforest_kernels.rules.random import random_bits
from gpuforest_kernels.tables import Trees

_TINY = float(np.finfo(float).tiny)


class _Round(NamedTuple):
    trees: Trees  # one
    weight: float
    error: float


@dataclass(eq=False, repr=False)
class AdaBoost(TreeModel):
    """Trees in turn, each with more weight on the rows that those before it got wrong."""

    estimator: Any = None
    _: KW_ONLY
    n_estimators: int = 50
    learning_rate: float = 1.0
    max_depth: int | None = None
    random_state: Any = None
    n_jobs: int | None = -1
    verbose: int = 0
    max_bins: int = 255
    layer: str | None = None
    backend: str = "auto"

    _default_tree: ClassVar[Any]
    _fitted_fields = (*TreeModel._fitted_fields, "estimator_weights_", "estimator_errors_")
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **TreeModel._parameter_constraints,
        "learning_rate": [POSITIVE],
        "max_depth": [COUNT, None],
    }

    @property
    def estimators_(self) -> SingleTrees:
        """The trees, each as a fitted decision tree that shares this model's memory."""
        self._require_fitted()
        return SingleTrees(self, self._tree())

    @documented
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add trees until one is perfect, one is no better than chance, or there are enough.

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
        >>> len(gpuforest.AdaBoostClassifier().fit([[0], [1]], ["B", "T"]).estimators_)
        1
        """
        y, sample_weight = targets_of(X, y, sample_weight, self._classifies)
        with self._fitting():
            y, tree = self._learn_target(y), self._tree()
            weights = targets.row_weights(sample_weight, len(y))
            order = self._row_order(y, weights)
            matrix = self._training_matrix(X, weights > 0)
            shape = shape_of_trees(vars(tree), len(order.rows), matrix.n_features, 0, 1)
            with self._trainer(matrix, order, shape, 1, self.n_estimators) as trainer:
                rounds = self._rounds(trainer, tree, shape, y, weights)
            trees, tree_weights, errors = zip(*rounds, strict=True)
            self.estimator_weights_ = np.array(tree_weights)
            self.estimator_errors_ = np.array(errors)
            widths = matrix.n_features, self._n_columns()
            self.forest_ = Forest.of(trees, *widths, CRITERIA[tree.criterion])
        return self

    def _tree(self) -> Any:
        """One of our trees, with the parameters that each round's is to have."""
        tree = self._default_tree() if self.estimator is None else self.estimator
        ours = self._default_tree.func
        if not isinstance(tree, (ours, getattr(sklearn.tree, ours.__name__))):
            raise ValueError(
                f"estimator must be a {ours.__name__}, not {type(tree).__name__}. "
                "scikit-learn's AdaBoost takes other learners."
            )
        given, defaults = tree.get_params(), type(tree)().get_params()
        for name in given.keys() - ours().get_params():
            if given.pop(name) is not defaults[name]:
                raise ValueError(f"The estimator's {name} is not supported.")
        tree = ours(**given)
        tree._validate_params()
        if getattr(tree, "class_weight", None) is not None:
            raise ValueError("The estimator's class_weight is not supported: use sample_weight.")
        return tree.set_params(max_depth=self.max_depth or tree.max_depth)

    def _rounds(
        self, trainer: Trainer, tree: Any, shape: dict[str, Any], y: np.ndarray, weights: np.ndarray
    ) -> list[_Round]:
        rows, seed = trainer.order.rows, self._seed()
        rounds: list[_Round] = []
        log_weights, weights = log(weights[rows].clip(_TINY)), np.zeros(len(y))
        with progress(self.n_estimators, "Boosting", "round", self.verbose) as bar:
            for number in range(self.n_estimators):
                shares = log_weights - log_weights.max()
                _exponentiate(shares)
                weights[rows] = shares / shares.sum()
                plan = Plan(
                    bags=Bags(tree_seeds(seed, number, number + 1), np.array([len(rows)]), False),
                    criterion=tree.criterion,
                    random_thresholds=tree.splitter == "random",
                    weights=weights[None],
                    **shape,
                )
                forest, losses = self._grow(trainer, plan, y)
                error = float((weights[rows] * losses).sum())
                tree_weight = self._tree_weight(error) if 0 < error < 1 else 0.0
                if tree_weight <= 0:
                    # A perfect tree is kept, and a useless one only if it is alone.
                    if error <= 0 or not rounds:
                        rounds.append(_Round(forest.trees, 1.0, error))
                    break
                rounds.append(_Round(forest.trees, tree_weight, error))
                log_weights += tree_weight * losses
                bar.update()
        return rounds

    def _criterion(self) -> str:
        return (self._default_tree() if self.estimator is None else self.estimator).criterion

    def _tree_importances(self) -> np.ndarray:
        return self.estimator_weights_

    def _state(self) -> State:
        state = super()._state()
        if self.estimator is not None:
            state["parameters"]["estimator"] = self._tree()
        return state

    def _check_loaded(self) -> None:
        super()._check_loaded()
        weights = self.estimator_weights_
        require(weights.shape == (self.forest_.n_trees,), "its trees' weights do not fit it")
        require(weights.dtype == float and (weights > 0).all(), "a tree's weight is not positive")

    def _grow(self, trainer: Trainer, plan: Plan, y: np.ndarray) -> tuple[Forest, np.ndarray]:
        """A round's tree, and its loss in [0, 1] on each row of the trainer's order."""
        raise NotImplementedError

    def _tree_weight(self, error: float) -> float:
        """The weight of a tree with this mean loss: positive if it beats chance."""
        return self.learning_rate * _log((1 - error) / max(error, _TINY))


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class AdaBoostClassifier(AdaBoost, TreeClassifier, tag="AdaBoostClassifier"):
    """AdaBoost for classes, by the method SAMME, with the matrix binned once.

    Parameters
    ----------
    estimator
        A `DecisionTreeClassifier`, ours or scikit-learn's, whose parameters each tree takes. By
        default, it has a depth of 1.
    n_estimators
        The most trees.
    max_depth
        If given, it replaces the depth of `estimator`.
    {...}

    Attributes
    ----------
    {forest_} {estimators_} {estimator_weights_} {estimator_errors_} {classes_}
    {feature_importances_} {n_features_in_} {feature_names_in_} {categories_} {backend_}

    Examples
    --------
    >>> import gpuforest
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = gpuforest.AdaBoostClassifier(random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """

    _default_tree = staticmethod(partial(DecisionTreeClassifier, max_depth=1))

    @documented
    def decision_function(self, X: Any) -> np.ndarray:
        """Count the trees' weighted votes for and against each class.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (rows, classes), or (rows,) for two classes
            From -1 / (classes - 1) to 1. For two classes, the second's less the first's.

        Examples
        --------
        >>> import gpuforest
        >>> gpuforest.AdaBoostClassifier().fit([[0], [1]], ["B", "T"]).decision_function([[0], [1]])
        array([-2.,  2.])
        """
        raw = self._raw_scores(X)
        return raw[:, 0] if len(self.classes_) == 2 else raw * max(len(self.classes_) - 1, 1)

    def _combination(self) -> Combination:
        """A tree gives 1 to its class, and -1 / others to each of the others.

        So a class with the share v of the weighted votes scores v - (1 - v) / others. The softmax
        takes that over `others`, which is v * (others + 1) / others^2 less a baseline.
        """
        forest, others = self.forest_, max(len(self.classes_) - 1, 1)
        weights = self.estimator_weights_ / self.estimator_weights_.sum() * (others + 1) / others**2
        if len(self.classes_) != 2:
            return Combination(forest.as_votes(weights), "sum", -1 / others**2, "softmax")
        log_odds = weights[forest.tree_of_leaf] * (2 * forest.majority() - 1)
        votes = forest.with_values(np.zeros(len(log_odds), int), log_odds, 1)
        return Combination(votes, "sum", link="sigmoid")

    def _grow(self, trainer: Trainer, plan: Plan, y: np.ndarray) -> tuple[Forest, np.ndarray]:
        tree, (leaves,) = trainer.grow(plan, self.n_classes_)
        predicted = np.zeros(tree.n_nodes, int)
        predicted[tree.is_leaf] = tree.majority()
        return tree, predicted[leaves] != y[trainer.order.rows]

    def _tree_weight(self, error: float) -> float:
        return super()._tree_weight(error) + self.learning_rate * _log(self.n_classes_ - 1.0)


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class AdaBoostRegressor(AdaBoost, TreeRegressor, tag="AdaBoostRegressor"):
    """AdaBoost.R2, which predicts the weighted median of its trees, with the matrix binned once.

    Parameters
    ----------
    estimator
        A `DecisionTreeRegressor`, ours or scikit-learn's, whose parameters each tree takes. By
        default, it has a depth of 3.
    n_estimators
        The most trees.
    max_depth
        If given, it replaces the depth of `estimator`.
    loss
        How a row's error sets its weight in the next round: "linear", "square" or "exponential".
    {...}

    Attributes
    ----------
    {forest_} {estimators_} {estimator_weights_} {estimator_errors_}
    {feature_importances_} {n_features_in_} {feature_names_in_} {categories_} {backend_}

    Examples
    --------
    >>> import gpuforest
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(500, random_state=0)
    >>> model = gpuforest.AdaBoostRegressor(random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.6
    True
    """

    loss: str = "linear"

    _default_tree = staticmethod(partial(DecisionTreeRegressor, max_depth=3))
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **AdaBoost._parameter_constraints,
        "loss": [StrOptions({"linear", "square", "exponential"})],
    }

    def _combination(self) -> Combination:
        return Combination(self.forest_, "weighted median", tree_weights=self.estimator_weights_)

    def _grow(self, trainer: Trainer, plan: Plan, y: np.ndarray) -> tuple[Forest, np.ndarray]:
        """Draw rows by weight, and grow a tree in which each row weighs as often as it came."""
        assert plan.weights is not None
        rows, cumulative = trainer.order.rows, np.cumsum(plan.weights[0])
        uniform = (random_bits(~plan.bags.seeds, np.arange(len(rows))) >> 10) * 2.0**-53
        drawn = np.searchsorted(cumulative[:-1], uniform * cumulative[-1], side="right")
        counts = np.bincount(drawn, minlength=len(y))
        plan = replace(plan, weights=counts[None].astype(float), targets=y[None])
        tree, leaves = trainer.grow(plan, 1)
        errors = np.abs(tree.outputs_at(leaves.T).ravel() - y[rows])
        errors /= errors.max() or 1.0
        if self.loss == "exponential":
            return tree, 1 - exp(-errors)
        return tree, errors**2 if self.loss == "square" else errors


@kernel
def _exponentiate(values: np.ndarray) -> None:
    """Take exp in place. NumPy's own would make a model depend on the CPU, as would its log."""
    for i in range(len(values)):
        values[u(i)] = exp(values[u(i)]) if values[u(i)] > -708 else 0.0


@kernel
def _log(value: float) -> float:
    return log(value)
