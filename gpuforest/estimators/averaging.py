"""Fitting and predicting for trees that are grown apart from each other and then averaged."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, compute_class_weight
from sklearn.utils._param_validation import Interval, RealNotInt, StrOptions

from gpuforest.engine import prediction
from gpuforest.engine.backends import releasing
from gpuforest.engine.matrices import Source
from gpuforest.engine.plan import CRITERIA, Plan
from gpuforest.engine.sampling import Bags, RowOrder, tree_seeds
from gpuforest.engine.training import Trainer, watched
from gpuforest.estimators import targets
from gpuforest.estimators.base import Regressor, TreeClassifier, TreeModel, require_full_leaves
from gpuforest.estimators.parameters import COUNT, SPREADABLE, TREE_SHAPE, shape_of_trees
from gpuforest.export.combination import Combination
from gpuforest.limits import MAX_ROWS
from gpuforest.model.archive import require
from gpuforest.model.forest import Forest
from gpuforest.progress import progress
from gpuforest_kernels.tables import Backend, Trees

_WEIGHT_TABLE = 1 << 24  # entries, where each tree has weights of its own


class Averaging(TreeModel):
    """The values here are those of a single tree. Forests make them parameters."""

    criterion: str
    n_estimators: int = 1
    bootstrap: bool = False
    max_samples: float | None = None
    oob_score: Any = False
    warm_start: bool = False
    verbose: int = 0

    n_outputs_: int
    _bags_: list[Bags]  # for each call of `fit` that added trees
    _rows_digest_: str | None  # of the `RowOrder` that all of them drew from

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **TreeModel._parameter_constraints,
        **TREE_SHAPE,
        **{name: [*kinds, list, tuple, np.ndarray] for name, kinds in SPREADABLE.items()},
        "bootstrap": ["boolean"],
        "max_samples": [COUNT, Interval(RealNotInt, 0, None, closed="neither"), None],
        "oob_score": ["boolean", callable],
        "warm_start": ["boolean"],
    }

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees. A row of weight zero takes no part in anything."""
        y, sample_weight = self._targets(X, y, sample_weight)
        resumed = self.warm_start and hasattr(self, "forest_")
        with self._fitting(keep=resumed):
            y = self._learn_target(y, resumed)
            weights = self._weights(y, sample_weight)
            matrix = self._training_matrix(X, weights > 0, reset=not resumed)
            order = self._row_order(y, weights)
            if self.oob_score and not self._leaves_rows_out():
                raise ValueError(
                    "oob_score needs trees that leave rows out: set bootstrap=True or max_samples."
                )
            if not resumed:
                self._bags_, self._rows_digest_ = [], order.digest()
            elif self._rows_digest_ != order.digest():
                self._rows_digest_ = None

            self._add_trees(matrix, y, weights, order)
            for name in [name for name in self._fitted() if name.startswith("oob_")]:
                delattr(self, name)
            if self.oob_score:
                self._score_out_of_bag(matrix, y, order)
        return self

    def _add_trees(
        self, matrix: Source, y: np.ndarray, weights: np.ndarray, order: RowOrder
    ) -> None:
        first, stop = sum(len(bags.seeds) for bags in self._bags_), self.n_estimators
        if stop < first:
            raise ValueError(f"With warm_start, n_estimators={stop} must be at least {first}.")
        if stop == first:
            message = "Warm-start fitting without increasing n_estimators does not fit new trees."
            warnings.warn(message, UserWarning, stacklevel=3)
            return

        bags = Bags(
            tree_seeds(self._seed(), first, stop), self._bag_sizes(y, weights), self.bootstrap
        )
        shape = shape_of_trees(vars(self), len(order.rows), matrix.n_features, first, stop)
        plan = Plan(
            bags=bags,
            criterion=self.criterion,
            random_thresholds=self._random_thresholds(),
            weights=None if (weights == 1).all() else weights[None],
            **shape,
        )
        with (
            progress(stop - first, "Growing", "tree", self.verbose) as bar,
            self._trainer(matrix, order, shape, stop - first) as trainer,
        ):
            parts = watched(self._parts(trainer, plan, y), stop - first, bar.update)
            new = Forest.of(parts, matrix.n_features, self._n_columns(), CRITERIA[self.criterion])
        self.forest_ = self.forest_.followed_by(new) if self._bags_ else new
        self._bags_ = [*self._bags_, bags]

    def _random_thresholds(self) -> bool:
        return False

    def _leaves_rows_out(self) -> bool:
        return self.bootstrap or self.max_samples is not None

    def _n_draws(self, n_rows: int) -> int:
        if self.max_samples is None:
            return n_rows
        whole = isinstance(self.max_samples, Integral)
        n_draws = int(self.max_samples) if whole else max(int(self.max_samples * n_rows), 1)
        if n_draws > n_rows and not self.bootstrap:
            raise ValueError(
                f"max_samples={self.max_samples} asks for more than the {n_rows:,} rows there "
                "are, which needs bootstrap=True."
            )
        return n_draws

    def _bag_sizes(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.array([self._n_draws(int(np.count_nonzero(weights)))])

    def _in_bag(self, order: RowOrder) -> np.ndarray:
        """As `RowOrder.in_bag`, for the rows that this model was fitted on."""
        if order.digest() != self._rows_digest_:
            raise ValueError(
                "Out-of-bag results need the rows that all of the trees were grown on."
            )
        return order.in_bag(self._bags_, self.n_jobs)

    def _score_out_of_bag(self, matrix: Source, y: np.ndarray, order: RowOrder) -> None:
        """A row that every tree drew is NaN, and is left out of the score."""
        with releasing(self._predictor(matrix)) as backend:
            predicted = self._aggregate(backend, matrix, self._in_bag(order))
        scored = ~np.isnan(predicted[:, 0]) & (order.position >= 0)
        if not scored.any():
            warnings.warn("No row was out of bag, so oob_score_ is NaN.", UserWarning, stacklevel=3)
        metric, truth, guess = self._keep_out_of_bag(predicted, y)
        metric = self.oob_score if callable(self.oob_score) else metric
        self.oob_score_ = metric(truth[scored], guess[scored]) if scored.any() else np.nan

    def _check_loaded(self) -> None:
        super()._check_loaded()
        self._bags_ = [Bags(*bags) for bags in self._bags_]
        for seeds, sizes, _ in self._bags_:
            require(seeds.dtype == sizes.dtype == np.int64, "its bags have the wrong type")
            shaped = seeds.ndim == 1 and sizes.shape in [(1,), (self._n_columns(),)]
            require(shaped and 0 <= sizes.min() <= sizes.max() <= MAX_ROWS, "its bags are wrong")
        n_trees = sum(len(bags.seeds) for bags in self._bags_)
        require(n_trees == self.forest_.n_trees, "its bags do not fit its trees")

    # What classification and regression each do in their own way. `y` is as `_learn_target` gave.

    def _learn_target(self, y: Any, resumed: bool) -> np.ndarray:
        """Check y, and return it with the rows on its last axis."""
        raise NotImplementedError

    def _weights(self, y: np.ndarray, sample_weight: Any) -> np.ndarray:
        return targets.row_weights(sample_weight, y.shape[-1])

    def _row_order(self, y: np.ndarray, weights: np.ndarray) -> RowOrder:
        raise NotImplementedError

    def _parts(self, trainer: Trainer, plan: Plan, y: np.ndarray) -> Iterator[Trees]:
        raise NotImplementedError

    def _aggregate(self, backend: Backend, matrix: Source, skip: np.ndarray | None) -> np.ndarray:
        raise NotImplementedError

    def _keep_out_of_bag(self, predicted: np.ndarray, y: np.ndarray) -> tuple[Any, Any, Any]:
        """Store the predictions. Return the usual metric, with its truth and guess for each row."""
        raise NotImplementedError


class AveragingClassifier(TreeClassifier, Averaging):
    class_weight: Any
    voting: str = "soft"
    max_samples_per_class: int | None = None

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **Averaging._parameter_constraints,
        "criterion": [StrOptions({"gini", "entropy", "log_loss"})],
        "class_weight": [StrOptions({"balanced", "balanced_subsample"}), dict, None],
        "max_samples_per_class": [COUNT, None],
        "voting": [StrOptions({"soft", "hard"})],
    }

    def predict_proba(self, X: Any) -> np.ndarray:
        """The mean of the trees' class shares or, with hard voting, each class's share of votes."""
        matrix = self._source(X)
        return self._aggregate(self._predictor(matrix), matrix, None)

    def _learn_target(self, y: Any, resumed: bool) -> np.ndarray:
        earlier, labels = getattr(self, "classes_", []), self._learn_classes(y)
        if resumed and not np.array_equal(earlier, self.classes_):
            raise ValueError("With warm_start, y must have the same classes as before.")
        self.n_outputs_ = 1
        return labels

    def _weights(self, y: np.ndarray, sample_weight: Any) -> np.ndarray:
        weights = super()._weights(y, sample_weight)
        if isinstance(self.class_weight, dict):
            factor = compute_class_weight(self.class_weight, classes=self.classes_, y=self.classes_)
            return targets.checked_weights(weights * factor[y], "class_weight")
        if self.class_weight == "balanced":
            drawn = np.bincount(y, weights, self.n_classes_)
            if self.max_samples_per_class:
                sizes = np.bincount(y[weights > 0], minlength=self.n_classes_)
                drawn *= self._bag_sizes(y, weights) / np.maximum(sizes, 1)
            return weights * _balancing(drawn)[y]
        return weights

    def _row_order(self, y: np.ndarray, weights: np.ndarray) -> RowOrder:
        return RowOrder(weights > 0, y)

    def _leaves_rows_out(self) -> bool:
        return super()._leaves_rows_out() or self.max_samples_per_class is not None

    def _bag_sizes(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if self.max_samples_per_class is None:
            return super()._bag_sizes(y, weights)
        sizes = np.bincount(y[weights > 0], minlength=self.n_classes_)
        n_rows, wanted = int(sizes.sum()), self.max_samples
        shares = sizes * self._n_draws(n_rows) // n_rows
        if wanted is not None and not isinstance(wanted, Integral):
            shares = (sizes * wanted).astype(np.int64)
        return np.clip(shares, sizes > 0, min(self.max_samples_per_class, MAX_ROWS))

    def _parts(self, trainer: Trainer, plan: Plan, y: np.ndarray) -> Iterator[Trees]:
        if self.class_weight != "balanced_subsample":
            yield from trainer.parts(plan, self.n_classes_)
            return
        weights = np.ones(len(y)) if plan.weights is None else plan.weights[0]
        step = max(_WEIGHT_TABLE // len(y), 8)
        for first in range(0, len(plan.bags.seeds), step):
            part = plan.for_trees(slice(first, first + step))
            own = [
                weights * _balancing(np.bincount(y, weights * draws, self.n_classes_))[y]
                for draws in trainer.order.draws([part.bags], self.n_jobs)
            ]
            part = replace(part, weights=np.array(own), weighting=np.arange(len(own)))
            yield from trainer.parts(part, self.n_classes_)

    def _aggregate(self, backend: Backend, matrix: Source, skip: np.ndarray | None) -> np.ndarray:
        return prediction.mean(backend, self._combination().forest, matrix, skip)

    def _combination(self) -> Combination:
        forest = self.forest_.as_votes() if self.voting == "hard" else self.forest_
        return Combination(forest, "mean")

    def _keep_out_of_bag(self, predicted: np.ndarray, y: np.ndarray) -> tuple[Any, Any, Any]:
        self.oob_decision_function_ = predicted
        return accuracy_score, y, predicted.argmax(axis=1)


def _balancing(class_weights: np.ndarray) -> np.ndarray:
    """The factors that give all classes that have any weight the same, and keep the total."""
    present = class_weights > 0
    level = math.fsum(class_weights) / np.count_nonzero(present)
    return level / np.where(present, class_weights, level)


class AveragingRegressor(Regressor, Averaging):
    aggregation: str = "mean"

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **Averaging._parameter_constraints,
        "criterion": [StrOptions({"squared_error"})],
        "aggregation": [StrOptions({"mean", "median"})],
    }

    def predict(self, X: Any) -> np.ndarray:
        """The mean or median of the trees' predictions, with a column an output if several."""
        matrix = self._source(X)
        return _squeezed(self._aggregate(self._predictor(matrix), matrix, None))

    def _learn_target(self, y: Any, resumed: bool) -> np.ndarray:
        columns = targets.target_columns(y)
        if resumed and len(columns) != self.n_outputs_:
            raise ValueError("With warm_start, y must have as many outputs as before.")
        self.n_outputs_ = len(columns)
        return columns

    def _n_columns(self) -> int:
        return self.n_outputs_

    def _row_order(self, y: np.ndarray, weights: np.ndarray) -> RowOrder:
        return RowOrder(weights > 0)

    def _parts(self, trainer: Trainer, plan: Plan, y: np.ndarray) -> Iterator[Trees]:
        return trainer.parts(replace(plan, targets=y, n_outputs=len(y)), len(y))

    def _aggregate(self, backend: Backend, matrix: Source, skip: np.ndarray | None) -> np.ndarray:
        if self.aggregation == "mean":
            return prediction.mean(backend, self.forest_, matrix, skip)
        return prediction.combined(backend, self.forest_, matrix, _median, skip)

    def _combination(self) -> Combination:
        return Combination(self.forest_, "mean" if self.aggregation == "mean" else "median")

    def _keep_out_of_bag(self, predicted: np.ndarray, y: np.ndarray) -> tuple[Any, Any, Any]:
        self.oob_prediction_ = _squeezed(predicted)
        return r2_score, _squeezed(y.T), self.oob_prediction_

    def _check_loaded(self) -> None:
        super()._check_loaded()
        require_full_leaves(self.forest_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _squeezed(columns: np.ndarray) -> np.ndarray:
    return columns[:, 0] if columns.shape[1] == 1 else columns


def _median(values: np.ndarray) -> np.ndarray:
    """Over the trees that are not NaN. Unlike `np.nanmedian`, quick, and silent if all are."""
    ordered = np.sort(values, axis=1)
    count = np.count_nonzero(~np.isnan(ordered), axis=1, keepdims=True)
    middles = np.concatenate([(count - 1) // 2, count // 2], axis=1)
    return np.take_along_axis(ordered, middles, axis=1).mean(axis=1)
