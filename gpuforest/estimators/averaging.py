"""`Averaging`: trees that are grown apart from each other, whose predictions are then averaged."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags

from gpuforest.budget import slices
from gpuforest.data.columns import group_numbers, targets_of
from gpuforest.engine import backends, prediction
from gpuforest.engine.combination import Combination
from gpuforest.engine.copies import first_copies, shared_by_copies
from gpuforest.engine.description import InBag
from gpuforest.engine.matrices import Source
from gpuforest.engine.plan import CRITERIA, Plan
from gpuforest.engine.sampling import Bags, RowOrder, tree_seeds
from gpuforest.engine.sklearn_private import Interval, RealNotInt, StrOptions
from gpuforest.engine.training import Trainer, with_progress
from gpuforest.estimators import targets
from gpuforest.estimators.bagging import Bagging
from gpuforest.estimators.docstrings import documented
from gpuforest.estimators.parameters import COUNT, SPREADABLE, TREE_SHAPE, shape_of_trees
from gpuforest.estimators.tree_model import TreeModel
from gpuforest.limits import MAX_ROWS
from gpuforest.model.archive import State, require
from gpuforest.model.forest import Forest
from gpuforest.progress import progress
from gpuforest_kernels.host import unless_out_of_memory
from gpuforest_kernels.tables import Backend, Matrix, Trees

_OUT_OF_BAG = "oob_score_", "oob_decision_function_", "oob_prediction_"

CLASSIFIER_CONSTRAINTS: dict[str, list[Any]] = {
    "criterion": [StrOptions({"gini", "entropy", "log_loss"})],
    "class_weight": [StrOptions({"balanced", "balanced_subsample"}), dict, None],
    "max_samples_per_class": [COUNT, None],
    "voting": [StrOptions({"soft", "hard"})],
}
REGRESSOR_CONSTRAINTS: dict[str, list[Any]] = {
    "criterion": [StrOptions({"squared_error"})],
    "aggregation": [StrOptions({"mean", "median"})],
}


@dataclass(eq=False, repr=False, kw_only=True)
class Averaging(TreeModel):
    """Single trees and forests."""

    criterion: str
    max_depth: Any = None
    min_samples_split: float = 2
    min_samples_leaf: Any = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: Any = None
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    ccp_alpha: float = 0.0
    monotonic_cst: None = None
    random_state: Any = None
    n_jobs: int | None = -1
    max_bins: int = 255
    layer: str | None = None
    backend: str = "auto"

    # These are parameters of only some subclasses. The values are those of a plain single tree.
    n_estimators: int = field(default=1, init=False)
    splitter: str = field(default="best", init=False)
    bootstrap: bool = field(default=False, init=False)
    max_samples: float | None = field(default=None, init=False)
    max_samples_per_class: int | None = field(default=None, init=False)
    class_weight: Any = field(default=None, init=False)
    voting: str = field(default="soft", init=False)
    aggregation: str = field(default="mean", init=False)
    oob_score: Any = field(default=False, init=False)
    warm_start: bool = field(default=False, init=False)
    verbose: int = field(default=0, init=False)

    # `_bags_` has an entry for each call of `fit` that added trees. `_rows_digest_` is that of the
    # `RowOrder` that all of them drew from, or None if they drew from different ones.
    _fitted_fields = (
        *TreeModel._fitted_fields,
        *_OUT_OF_BAG,
        *("n_outputs_", "_bags_", "_rows_digest_", "n_groups_", "group_key_"),
    )
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **TreeModel._parameter_constraints,
        **TREE_SHAPE,
        **{name: [*kinds, list, tuple, np.ndarray] for name, kinds in SPREADABLE.items()},
        "splitter": [StrOptions({"best", "random"})],
        "bootstrap": ["boolean"],
        "max_samples": [COUNT, Interval(RealNotInt, 0, None, closed="neither"), None],
        "oob_score": ["boolean", callable],
        "warm_start": ["boolean"],
    }

    @documented
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Grow the trees. A regressor's y may have a column for each of several outputs.

        Parameters
        ----------
        {X} {y} {sample_weight} {groups}

        Returns
        -------
        self
            Fitted. If the fit fails or is interrupted, the earlier model stays.

        Examples
        --------
        >>> import gpuforest, scanpy
        >>> cells = scanpy.datasets.pbmc68k_reduced()
        >>> len(gpuforest.RandomForestClassifier(10).fit(cells, "bulk_labels").classes_)
        10
        """
        y, sample_weight = targets_of(X, y, sample_weight, self._classifies)
        resumed = self.warm_start and hasattr(self, "forest_")
        with self._fitting(keep=resumed):
            y = self._learn_same_target(y) if resumed else self._learn_outputs(y)
            bagging = self._bagging()
            weights = bagging.weights(y, sample_weight)
            matrix = self._training_matrix(X, weights > 0, reset=not resumed)
            order = self._learn_order(X, y, weights, groups)
            if self.oob_score and not bagging.leaves_rows_out:
                raise ValueError(
                    "oob_score needs trees that leave rows out: set bootstrap=True or max_samples."
                )
            if not resumed:
                self._bags_: list[Bags] = []
                self._rows_digest_: str | None = order.digest()
            elif self._rows_digest_ != order.digest():
                self._rows_digest_ = None

            self._forget(_OUT_OF_BAG)
            self._add_trees(matrix, y, weights, order)
        return self

    def _learn_outputs(self, y: Any) -> np.ndarray:
        """As `_learn_target`. A regressor's targets are (outputs, rows)."""
        y = self._learn_target(y) if self._classifies else targets.target_columns(y)
        self.n_outputs_ = 1 if self._classifies else len(y)
        return y

    def _learn_same_target(self, y: Any) -> np.ndarray:
        classes, n_outputs = getattr(self, "classes_", None), self.n_outputs_
        y = self._learn_outputs(y)
        if classes is not None and not np.array_equal(classes, self.classes_):
            raise ValueError("With warm_start, y must have the same classes as before.")
        if n_outputs != self.n_outputs_:
            raise ValueError("With warm_start, y must have as many outputs as before.")
        return y

    def _learn_order(self, X: Any, y: np.ndarray, weights: np.ndarray, groups: Any) -> RowOrder:
        """Order the rows, and note their groups for inspection. A saved model keeps none."""
        self._forget(("n_groups_", "group_key_", "_groups_"))
        if groups is None:
            return self._row_order(y, weights)
        self._groups_ = group_numbers(X, groups, weights > 0)
        order = self._row_order(y, weights, self._groups_)
        assert order.groups is not None
        self.n_groups_, lone = order.groups.n_groups, order.classes[order.groups.lone_classes]
        if self.n_groups_ < 2 or len(lone):
            names = f" These have one: {self.classes_[lone].tolist()}." if self._classifies else ""
            raise ValueError(
                f"There are too few groups ({self.n_groups_}) to leave one out. At least two are "
                f"needed, and two for each class if no group has several.{names * len(lone[:1])}"
            )
        if isinstance(groups, str):
            self.group_key_ = groups
        return order

    def _bagging(self) -> Bagging:
        sizes = self.max_samples, self.max_samples_per_class
        return Bagging(self.bootstrap, *sizes, self.class_weight, getattr(self, "classes_", None))

    def _add_trees(
        self, matrix: Source, y: np.ndarray, weights: np.ndarray, order: RowOrder
    ) -> None:
        """Grow the trees that are lacking, and score the rows out of bag if that was asked for."""
        first, stop = sum(len(bags.seeds) for bags in self._bags_), self.n_estimators
        if stop < first:
            raise ValueError(f"With warm_start, n_estimators={stop} must be at least {first}.")
        if stop == first:
            message = "Warm-start fitting without increasing n_estimators does not fit new trees."
            warnings.warn(message, UserWarning, stacklevel=3)
            if self.oob_score:
                with backends.releasing(self._predictor(matrix)) as backend:
                    self._score_out_of_bag(
                        backend, matrix, y, order, first_copies(matrix, self.n_jobs)
                    )
            return

        seeds = tree_seeds(self._seed(), first, stop)
        bags = Bags(seeds, self._bagging().sizes(y, weights), self.bootstrap)
        shape = shape_of_trees(vars(self), len(order.rows), matrix.n_features, first, stop)
        plan = Plan(
            bags=bags,
            criterion=self.criterion,
            random_thresholds=self.splitter == "random",
            weights=None if (weights == 1).all() else weights[None],
            targets=None if self._classifies else y,
            n_outputs=self.n_outputs_,
            **shape,
        )
        with (
            progress(stop - first, "Growing", "tree", self.verbose) as bar,
            self._trainer(matrix, order, shape, stop - first, 1, bool(self.oob_score)) as trainer,
        ):
            parts = with_progress(self._grow(trainer, plan, y, weights), stop - first, bar.update)
            new = Forest.of(parts, matrix.n_features, self._n_columns(), CRITERIA[self.criterion])
            self.forest_ = self.forest_.followed_by(new) if self._bags_ else new
            self._bags_ = [*self._bags_, bags]
            if self.oob_score:
                backend, copies = trainer.backend, first_copies(matrix, self.n_jobs)
                kept = trainer.turn_to_prediction(self.forest_)
                self._score_out_of_bag(backend, kept, y, order, copies)
                del kept  # before the GPU's memory goes back

    def _grow(
        self, trainer: Trainer, plan: Plan, y: np.ndarray, weights: np.ndarray
    ) -> Iterator[Trees]:
        """Yield the trees. Those with their own weights or groups grow in batches that fit."""
        bagging, groups = self._bagging(), trainer.order.groups
        is_balanced = self.class_weight == "balanced_subsample"
        if not (is_balanced or groups):
            yield from trainer.parts(plan, self._n_columns())
            return
        width = max(len(weights) * is_balanced, 4 * groups.n_strata if groups else 0)
        for trees in slices(len(plan.bags.seeds), min(width, 2**21)):
            part = plan.for_trees(trees)
            each = np.arange(len(part.bags.seeds))
            if is_balanced:
                counts = trainer.order.bootstrap_counts([part.bags], self.n_jobs)
                own = np.array([bagging.balanced_for_tree(y, weights, drawn) for drawn in counts])
                part = replace(part, weights=own, weighting=each)
            yield from trainer.parts(
                replace(part, subset=each) if groups else part, self._n_columns()
            )

    # Out of bag

    def _score_out_of_bag(
        self, backend: Backend, matrix: Source, y: np.ndarray, order: RowOrder, copies: Any
    ) -> None:
        """Set the `oob_` attributes. A row that every tree drew, or drew a copy of, gets NaN."""
        if order.digest() != self._rows_digest_:
            raise ValueError(
                "Out-of-bag results need the rows that all of the trees were grown on."
            )
        in_bag = None
        if copies is None:
            with unless_out_of_memory():
                in_bag = order.in_bag(self._bags_, backends.processor_of(backend, self.n_jobs))
        if in_bag is None:
            in_bag = order.in_bag(self._bags_, backends.host(self.n_jobs))
        in_bag = in_bag if copies is None else shared_by_copies(in_bag, copies)
        predicted = self._combination().predict(backend, matrix, in_bag)
        scored = ~np.isnan(predicted[:, 0]) & (order.position >= 0)
        if not scored.any():
            warnings.warn("No row was out of bag, so oob_score_ is NaN.", UserWarning, stacklevel=4)
        elif copies is not None and (n_lost := len(order.rows) - scored.sum()) > len(scored) / 20:
            warnings.warn(
                f"{n_lost:,} rows are left out of oob_score_, since every tree drew them or a copy "
                "of them. In place of oversampling, use class_weight.",
                stacklevel=4,
            )
        if self._classifies:
            self.oob_decision_function_ = predicted
            metric, predicted = accuracy_score, predicted.argmax(axis=1)
        else:
            self.oob_prediction_ = predicted = targets.squeezed(predicted)
            metric, y = r2_score, targets.squeezed(y.T)
        metric = self.oob_score if callable(self.oob_score) else metric
        self.oob_score_ = metric(y[scored], predicted[scored]) if scored.any() else np.nan

    def _in_bag_of_training_rows(
        self, matrix: Matrix, y: np.ndarray, sample_weight: np.ndarray, groups: Any
    ) -> tuple[np.ndarray, np.ndarray, Any]:
        """The `InBag` of this model's `Description`."""
        weights = self._bagging().weights(y.T, sample_weight)
        if groups is None and len(getattr(self, "_groups_", ())) == len(weights):
            groups = self._groups_
        order = self._row_order(y, weights, groups)
        if order.digest() != self._rows_digest_ or not self._grew_first_tree(matrix, order):
            raise ValueError(
                "Out-of-bag results need the X, y and sample_weight that all of the trees were "
                "grown on, in the same order, and the same groups or none. For other rows, pass "
                "held_out=True."
            )
        return order.in_bag(self._bags_, backends.host(self.n_jobs)), weights, groups

    def _grew_first_tree(self, matrix: Matrix, order: RowOrder) -> bool:
        """Whether these rows fill the first tree's leaves as in the fit, as few others would."""
        tree, bags = self.forest_.tree(0), self._bags_[0]
        (counts,) = order.bootstrap_counts([bags._replace(seeds=bags.seeds[:1])], self.n_jobs)
        leaves = prediction.apply(self._predictor(matrix), tree, matrix)[:, 0]
        filled = np.bincount(leaves, counts, tree.n_nodes)
        return np.array_equal(filled, tree.n_samples * tree.is_leaf)

    # What `TreeModel` asks of a family

    def _combination(self) -> Combination:
        forest = self.forest_.as_votes() if self.voting == "hard" else self.forest_
        return Combination(forest, "median" if self.aggregation == "median" else "mean")

    def _criterion(self) -> str:
        return self.criterion

    def _tree_importances(self) -> np.ndarray:
        return np.ones(self.forest_.n_trees)

    def _find_in_bag(self) -> InBag:
        return self._in_bag_of_training_rows

    def _state(self) -> State:
        """A model that was fitted on donors is saved without its results for their cells."""
        state = super()._state()
        for name in _OUT_OF_BAG[1:] if hasattr(self, "n_groups_") else ():
            state["fitted"].pop(name, None)
        return state

    def _check_loaded(self) -> None:
        super()._check_loaded()
        require(isinstance(getattr(self, "group_key_", ""), str), "its groups' column is no name")
        self._bags_ = [Bags(*bags) for bags in self._bags_]
        for seeds, sizes, _ in self._bags_:
            require(seeds.dtype == sizes.dtype == np.int64, "its bags have the wrong type")
            shaped = seeds.ndim == 1 and sizes.shape in [(1,), (self._n_columns(),)]
            require(shaped and 0 <= sizes.min() <= sizes.max() <= MAX_ROWS, "its bags are wrong")
        n_trees = sum(len(bags.seeds) for bags in self._bags_)
        require(n_trees == self.forest_.n_trees, "its bags do not fit its trees")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = not self._classifies
        return tags
