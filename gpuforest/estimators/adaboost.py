"""AdaBoost: SAMME for classes (Zhu et al. 2009), and AdaBoost.R2 for regression (Drucker 1997)."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import sklearn.tree
from scipy.special import softmax
from sklearn.base import is_classifier
from sklearn.utils._param_validation import StrOptions

from gpuforest.engine import prediction
from gpuforest.engine.plan import CRITERIA, Plan
from gpuforest.engine.sampling import Bags, RowOrder, tree_seeds
from gpuforest.engine.training import Trainer
from gpuforest.estimators import targets
from gpuforest.estimators.base import Regressor, TreeClassifier, TreeModel, require_full_leaves
from gpuforest.estimators.forests import DecisionTreeClassifier, DecisionTreeRegressor
from gpuforest.estimators.parameters import COUNT, POSITIVE, shape_of_trees
from gpuforest.export.combination import Combination
from gpuforest.model.archive import State, require
from gpuforest.model.forest import Forest
from gpuforest.progress import progress
from gpuforest_kernels.rules.random import random_bits


@dataclass(eq=False, repr=False)
class _AdaBoost(TreeModel):
    estimator: Any = None
    _: KW_ONLY
    n_estimators: int = 50
    learning_rate: float = 1.0
    max_depth: int | None = None
    random_state: Any = None
    n_jobs: int | None = -1
    verbose: int = 0
    max_bins: int = 255
    backend: str = "auto"

    _default_tree: ClassVar[Any]
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **TreeModel._parameter_constraints,
        "learning_rate": [POSITIVE],
        "max_depth": [COUNT, None],
    }

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add trees until one is perfect, one is no better than chance, or there are enough."""
        y, sample_weight = self._targets(X, y, sample_weight)
        with self._fitting():
            y, tree = self._learn_target(y), self._tree()
            weights = targets.row_weights(sample_weight, len(y))
            order = RowOrder(weights > 0, y if is_classifier(self) else None)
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
    ) -> list[Any]:
        rows, seed = trainer.order.rows, self._seed()
        rounds: list[Any] = []
        log_weights, weights = np.log(weights[rows]), np.zeros(len(y))
        with progress(self.n_estimators, "Boosting", "round", self.verbose) as bar:
            for number in range(self.n_estimators):
                weights[rows] = softmax(log_weights)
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
                if (
                    tree_weight <= 0
                ):  # a perfect tree is kept, and a useless one only if it is alone
                    if error <= 0 or not rounds:
                        rounds.append((forest.trees, 1.0, error))
                    break
                rounds.append((forest.trees, tree_weight, error))
                log_weights += tree_weight * losses
                bar.update()
        return rounds

    def _importance_scale(self, tree_decrease: np.ndarray) -> np.ndarray:
        return super()._importance_scale(tree_decrease) * self.estimator_weights_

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

    def _learn_target(self, y: Any) -> np.ndarray:
        raise NotImplementedError

    def _grow(self, trainer: Trainer, plan: Plan, y: np.ndarray) -> tuple[Forest, np.ndarray]:
        """A round's tree, and its loss in [0, 1] on each row of the trainer's order."""
        raise NotImplementedError

    def _tree_weight(self, error: float) -> float:
        """The weight of a tree with this mean loss: positive if it beats chance."""
        return self.learning_rate * np.log((1 - error) / error)


@dataclass(eq=False, repr=False, kw_only=True)
class AdaBoostClassifier(TreeClassifier, _AdaBoost):
    """SAMME on decision trees, with the matrix binned once.

    Parameters
    ----------
    estimator : DecisionTreeClassifier, optional
        Ours or scikit-learn's; only its parameters are used. By default, a tree of depth 1.
    max_depth : int, optional
        Replaces that tree's depth.
    n_estimators, learning_rate, random_state
        As in scikit-learn.
    n_jobs, verbose, max_bins, backend
        As in `RandomForestClassifier`.

    Attributes
    ----------
    estimator_weights_, estimator_errors_ : ndarray
        Of each tree in `forest_`.
    """

    _default_tree = partial(DecisionTreeClassifier, max_depth=1)

    def decision_function(self, X: Any) -> np.ndarray:
        """Weighted votes, from -1 / (classes - 1) to 1. For two, the second's less the first's."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict_proba(self, X: Any) -> np.ndarray:
        scores = self._scores(X)
        return softmax(scores / max(len(self.classes_) - 1, 1), axis=1)

    def _scores(self, X: Any) -> np.ndarray:
        matrix, weights = self._source(X), self.estimator_weights_
        voting = self.forest_.as_votes(weights / weights.sum())
        votes = prediction.total(self._predictor(matrix), voting, matrix)
        return votes - (1 - votes) / max(len(self.classes_) - 1, 1)

    def _combination(self) -> Combination:
        forest, others = self.forest_, max(len(self.classes_) - 1, 1)
        weights = self.estimator_weights_ / self.estimator_weights_.sum() * (others + 1) / others**2
        if len(self.classes_) != 2:
            return Combination(forest.as_votes(weights), "sum", -1 / others**2, "softmax")
        log_odds = weights[forest.tree_of_leaf] * (2 * forest.majority() - 1)
        votes = forest.with_values(np.zeros(len(log_odds), int), log_odds, 1)
        return Combination(votes, "sum", link="sigmoid")

    def _learn_target(self, y: Any) -> np.ndarray:
        return self._learn_classes(y)

    def _grow(self, trainer: Trainer, plan: Plan, y: np.ndarray) -> tuple[Forest, np.ndarray]:
        tree, (leaves,) = trainer.grow(plan, self.n_classes_)
        guess = np.zeros(tree.n_nodes, int)
        guess[tree.is_leaf] = tree.majority()
        return tree, guess[leaves] != y[trainer.order.rows]

    def _tree_weight(self, error: float) -> float:
        return super()._tree_weight(error) + self.learning_rate * np.log(self.n_classes_ - 1)


@dataclass(eq=False, repr=False, kw_only=True)
class AdaBoostRegressor(Regressor, _AdaBoost):
    """AdaBoost.R2 on decision trees, of depth 3 by default. See `AdaBoostClassifier`.

    `loss` is "linear", "square" or "exponential", as in scikit-learn.
    """

    loss: str = "linear"

    _default_tree = partial(DecisionTreeRegressor, max_depth=3)
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **_AdaBoost._parameter_constraints,
        "loss": [StrOptions({"linear", "square", "exponential"})],
    }

    def predict(self, X: Any) -> np.ndarray:
        """The weighted median of the trees' predictions."""
        matrix = self._source(X)
        return prediction.combined(self._predictor(matrix), self.forest_, matrix, self._median)

    def _combination(self) -> Combination:
        return Combination(self.forest_, "weighted median", tree_weights=self.estimator_weights_)

    def _median(self, values: np.ndarray) -> np.ndarray:
        order = np.argsort(values[:, :, 0], axis=1, kind="stable")
        weights = np.cumsum(self.estimator_weights_[order], axis=1)
        rows, middle = np.arange(len(order)), (weights >= weights[:, -1:] / 2).argmax(axis=1)
        return values[rows, order[rows, middle], 0]

    def _learn_target(self, y: Any) -> np.ndarray:
        return targets.target_columns(y, multi_output=False)[0]

    def _grow(self, trainer: Trainer, plan: Plan, y: np.ndarray) -> tuple[Forest, np.ndarray]:
        """The tree learns from a sample that is drawn by weight, and stands for it by weights."""
        assert plan.weights is not None
        rows, reach = trainer.order.rows, np.cumsum(plan.weights[0])
        points = (random_bits(~plan.bags.seeds, np.arange(len(rows))) >> 10) * 2.0**-53 * reach[-1]
        counts = np.bincount(np.searchsorted(reach[:-1], points, side="right"), minlength=len(y))
        plan = replace(plan, weights=counts[None].astype(float), targets=y[None])
        tree, leaves = trainer.grow(plan, 1)
        errors = np.abs(tree.outputs_at(leaves.T).ravel() - y[rows])
        errors /= errors.max() or 1.0
        if self.loss == "exponential":
            return tree, -np.expm1(-errors)
        return tree, errors**2 if self.loss == "square" else errors

    def _check_loaded(self) -> None:
        super()._check_loaded()
        require_full_leaves(self.forest_)
