"""Second-order gradient boosting.

A Newton step is a regression on -gradient / hessian, weighted by the hessian, so each round is an
ordinary plan with a target and a weight column for each tree. Those columns stay on the backend.
"""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from gpuforest.data.columns import targets_of
from gpuforest.engine.combination import Combination
from gpuforest.engine.gradients import LOG_LOSS, SQUARED_LOSS, Loss, RawScores, ValidationSet
from gpuforest.engine.matrices import Source
from gpuforest.engine.plan import Plan
from gpuforest.engine.sampling import Bags, RowOrder, tree_seeds
from gpuforest.engine.sklearn_private import Interval, StrOptions
from gpuforest.engine.training import Trainer
from gpuforest.estimators import targets
from gpuforest.estimators.docstrings import documented
from gpuforest.estimators.mixins import TreeClassifier, TreeRegressor
from gpuforest.estimators.parameters import (
    COUNT,
    NOT_NEGATIVE,
    POSITIVE,
    TREE_SHAPE,
    shape_of_trees,
)
from gpuforest.estimators.tree_model import TreeModel
from gpuforest.estimators.trees import single_trees
from gpuforest.model.archive import require
from gpuforest.model.forest import Forest
from gpuforest.model.node_statistics import leaf_weights
from gpuforest.progress import progress
from gpuforest_kernels.nodes import join
from gpuforest_kernels.rules.elementary import log
from gpuforest_kernels.rules.random import random_bits
from gpuforest_kernels.tables import SQUARED_ERROR, Trees

_MIN_GAIN = float(np.finfo(float).tiny)


@dataclass(eq=False, repr=False)
class GradientBoosting(TreeModel):
    """Rounds of trees, each a Newton step on the loss that a subclass gives."""

    n_estimators: int = 100
    _: KW_ONLY
    learning_rate: float = 0.1
    max_depth: int | None = 3
    max_leaf_nodes: int | None = None
    l2_regularization: float = 1.0
    min_child_weight: float = 1.0
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    subsample: float = 1.0
    max_features: Any = None
    max_features_per_tree: float | None = None
    n_iter_no_change: int | None = None
    validation_fraction: float = 0.1
    tol: float = 1e-4
    random_state: Any = None
    n_jobs: int | None = -1
    verbose: int = 0
    max_bins: int = 255
    layer: str | None = None
    backend: str = "auto"

    estimators_ = single_trees

    _fitted_fields = (*TreeModel._fitted_fields, "baseline_", "n_estimators_", "validation_loss_")
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **TreeModel._parameter_constraints,
        **TREE_SHAPE,
        "learning_rate": [POSITIVE],
        "l2_regularization": [NOT_NEGATIVE],
        "min_child_weight": [NOT_NEGATIVE],
        "subsample": [Interval(Real, 0, 1, closed="right")],
        "n_iter_no_change": [COUNT, None],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "tol": [NOT_NEGATIVE],
    }

    @documented
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rounds of trees. Weights are scaled to a mean of 1 over the rows that have any.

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
        >>> gpuforest.GradientBoostingRegressor(5).fit([[0], [1]], [2, 4]).baseline_
        array([3.])
        """
        y, sample_weight = targets_of(X, y, sample_weight, self._classifies)
        with self._fitting():
            y = self._learn_target(y)
            weights, seed = targets.row_weights(sample_weight, len(y)), self._seed()
            weights = weights / weights[weights > 0].mean()
            held_out = self._held_out(y, weights, seed)
            training = (weights > 0) & ~held_out
            matrix, order = self._training_matrix(X, training), RowOrder(training)
            self.baseline_ = self._baseline(y[training], weights[training])
            width = len(self.baseline_)
            shape = shape_of_trees(vars(self), len(order.rows), matrix.n_features, 0, width)
            shape["min_decrease"] = _MIN_GAIN
            with self._trainer(matrix, order, shape, width, self.n_estimators) as trainer:
                parts = self._rounds(trainer, shape, matrix, y, weights, held_out, seed)
                rounds = Forest.of(parts, matrix.n_features, width, SQUARED_ERROR)
            self.n_estimators_ = rounds.n_trees // width
            if held_out.any():
                self.n_estimators_ = int(self.validation_loss_.argmin()) + 1
            self.forest_ = rounds.select(0, self.n_estimators_ * width)
        return self

    def _held_out(self, y: np.ndarray, weights: np.ndarray, seed: int) -> np.ndarray:
        """The rows that decide when to stop: a share of each class, never its last row."""
        held_out = np.zeros(len(y), bool)
        if self.n_iter_no_change is None:
            return held_out
        rows = np.flatnonzero(weights)
        rows = rows[np.argsort(random_bits(np.full(len(rows), ~seed), np.arange(len(rows))))]
        for group in self._strata(y, rows):
            size = min(round(self.validation_fraction * len(group)), len(group) - 1)
            held_out[group[:size]] = True
        if not held_out.any():
            raise ValueError("validation_fraction leaves no rows for early stopping.")
        return held_out

    def _rounds(
        self,
        trainer: Trainer,
        shape: dict[str, Any],
        matrix: Source,
        y: np.ndarray,
        weights: np.ndarray,
        held_out: np.ndarray,
        seed: int,
    ) -> Iterator[Trees]:
        rows, width = trainer.order.rows, len(self.baseline_)
        sizes = np.array([max(int(self.subsample * len(rows)), 1)])
        is_weighted = self._classifies or (weights[rows] != 1).any()

        def scores_of(rows: np.ndarray) -> RawScores:
            return RawScores(trainer.processor, self._loss, y[rows], weights[rows], self.baseline_)

        scores, losses, best, stale = scores_of(rows), [], np.inf, 0
        validation = (
            ValidationSet(scores_of(held_out), matrix, held_out) if held_out.any() else None
        )
        # From here on, the rows are only those that were binned.
        trainer.layout = trainer.layout._replace(order=RowOrder(np.ones(len(rows), bool)))
        with progress(self.n_estimators, "Boosting", "round", self.verbose) as bar:
            for number in range(self.n_estimators):
                steps, hessians = scores.newton_steps()
                plan = Plan(
                    bags=Bags(tree_seeds(seed, number * width, (number + 1) * width), sizes, False),
                    criterion="squared_error",
                    min_weight=self.min_child_weight,
                    l2=self.l2_regularization,
                    targets=steps,
                    target=np.arange(width),
                    weights=hessians if is_weighted else None,
                    weighting=np.arange(width),
                    **shape,
                )
                parts, leaves = zip(*trainer.grown(plan, 1, return_leaves=True), strict=True)
                forest = Forest(self._shrunk(join(parts)), matrix.n_features, width, SQUARED_ERROR)
                yield forest.trees
                scores.add(forest, trainer.processor.xp.concatenate(leaves))
                del leaves  # the next round needs their memory
                bar.update()
                if validation is not None:
                    losses.append(validation.loss_after(forest))
                    self.validation_loss_ = np.array(losses)
                    stale += 1
                    if losses[-1] < best - self.tol:
                        best, stale = losses[-1], 0
                    if stale == self.n_iter_no_change:
                        return

    def _shrunk(self, trees: Trees) -> Trees:
        """A round's trees, each with penalised steps into its own column of the raw score."""
        weight, n_leaves = leaf_weights(trees), trees.value_start[1:] - trees.value_start[:-1]
        step = trees.value * (weight / (weight + self.l2_regularization)) * self.learning_rate
        column = np.arange(len(n_leaves), dtype=np.int16).repeat(n_leaves)
        return trees._replace(value_column=~column, value=step)

    def _criterion(self) -> str:
        return "squared_error"

    def _check_loaded(self) -> None:
        super()._check_loaded()
        fits = self.baseline_.shape == (self._n_columns(),) and self.baseline_.dtype == float
        require(fits, "its baseline does not fit it")

    # The loss

    _loss: ClassVar[Loss]

    def _strata(self, y: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
        return [rows]

    def _baseline(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        raise NotImplementedError


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class GradientBoostingClassifier(
    GradientBoosting, TreeClassifier, tag="GradientBoostingClassifier"
):
    """Boosted trees on the log loss: one tree a round for two classes, else one for each class.

    Parameters
    ----------
    n_estimators
        The most rounds.
    loss
        Only "log_loss".
    {...}

    Attributes
    ----------
    {forest_} {estimators_} {baseline_} {n_estimators_} {validation_loss_} {classes_}
    {feature_importances_} {n_features_in_} {feature_names_in_} {categories_} {backend_}

    Examples
    --------
    >>> import gpuforest
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = gpuforest.GradientBoostingClassifier(random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """

    loss: str = "log_loss"

    _loss = LOG_LOSS
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **GradientBoosting._parameter_constraints,
        "loss": [StrOptions({"log_loss"})],
    }

    @documented
    def decision_function(self, X: Any) -> np.ndarray:
        """Sum the baseline and the trees' steps.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (rows, classes), or (rows,) for two classes
            The raw scores, whose softmax is `predict_proba`. For two classes, the log odds of the
            second.

        Examples
        --------
        >>> import gpuforest
        >>> model = gpuforest.GradientBoostingClassifier().fit([[0], [1]] * 10, ["B", "T"] * 10)
        >>> model.decision_function([[0], [1]]) > 0
        array([False,  True])
        """
        raw = self._raw_scores(X)
        return raw[:, 0] if len(self.classes_) == 2 else raw

    def _combination(self) -> Combination:
        if len(self.classes_) == 2:
            return Combination(self.forest_, "sum", self.baseline_, "sigmoid")
        return Combination(self.forest_, "sum", self.baseline_, "softmax", len(self.classes_))

    def _n_columns(self) -> int:
        return 1 if len(self.classes_) == 2 else len(self.classes_)

    def _strata(self, y: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
        by_class = rows[np.argsort(y[rows], kind="stable")]
        return np.split(by_class, np.flatnonzero(np.diff(y[by_class])) + 1)

    def _baseline(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        shares = np.bincount(y, weights, self.n_classes_) / weights.sum()
        logs = log(np.maximum(shares, np.finfo(float).eps))
        return np.diff(logs) if self.n_classes_ == 2 else logs - logs.mean()


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class GradientBoostingRegressor(GradientBoosting, TreeRegressor, tag="GradientBoostingRegressor"):
    """Boosted trees on the squared error, one a round.

    Parameters
    ----------
    n_estimators
        The most rounds.
    loss
        Only "squared_error".
    {...}

    Attributes
    ----------
    {forest_} {estimators_} {baseline_} {n_estimators_} {validation_loss_}
    {feature_importances_} {n_features_in_} {feature_names_in_} {categories_} {backend_}

    Examples
    --------
    >>> import gpuforest
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(500, random_state=0)
    >>> model = gpuforest.GradientBoostingRegressor(random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.8
    True
    """

    loss: str = "squared_error"

    _loss = SQUARED_LOSS
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **GradientBoosting._parameter_constraints,
        "loss": [StrOptions({"squared_error"})],
    }

    def _combination(self) -> Combination:
        return Combination(self.forest_, "sum", self.baseline_)

    def _baseline(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.array([np.average(y, weights=weights)])
