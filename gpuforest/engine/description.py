"""`Description`: all that inspection and export may know of a fitted tree estimator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from gpuforest.engine import backends, prediction
from gpuforest.engine.combination import Combination
from gpuforest.engine.matrices import Source, as_matrix
from gpuforest.model.forest import Forest
from gpuforest_kernels.host import unless_out_of_memory
from gpuforest_kernels.tables import Backend, Matrix, Processor

Result = TypeVar("Result")

# From the training matrix, its labels or targets, its sample weights and perhaps its groups'
# numbers: the bits of `RowOrder.in_bag`, and the weights and the groups that the rows had in the
# fit. Other rows are refused.
InBag = Callable[[Matrix, np.ndarray, np.ndarray, Any], tuple[np.ndarray, np.ndarray, Any]]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Description:
    """A fitted model in terms that hold for every family, as its `describe` method gives it.

    Attributes
    ----------
    name : str
        The estimator's class, for messages.
    forest : Forest
        The trees as they were grown.
    combination : Combination
        How they make the prediction. Its forest has the same splits, and may have votes as values.
    criterion : str
        What the splits lowered: "gini", "entropy", "log_loss" or "squared_error".
    classes : ndarray or None
        A classifier's classes.
    feature_names : ndarray or None
        The names of the columns that it was fitted on, if they had any.
    categories : dict
        For each categorical column, by position, its categories.
    tree_importances : ndarray or None
        What each tree's decreases in impurity are scaled to add up to. With None they are kept.
    in_bag : callable or None
        Tells which trees drew which training rows. It is None for boosted trees.
    group_key : str or None
        The column of obs whose groups the trees drew whole.
    read : callable
        Checks an X against the training columns, and gives it as the engine takes it.
    predictor : callable
        Gives the backend on which to route the rows of a matrix, or with a second argument to do
        that many times as much work.
    n_jobs : int or None
        The model's CPU threads.
    """

    name: str
    forest: Forest
    combination: Combination
    criterion: str
    classes: np.ndarray | None
    feature_names: np.ndarray | None
    categories: dict[int, np.ndarray]
    tree_importances: np.ndarray | None
    in_bag: InBag | None
    group_key: str | None
    read: Callable[[Any], Source]
    predictor: Callable[..., Backend]
    n_jobs: int | None

    @property
    def has_class_shares(self) -> bool:
        """Whether the leaves of `forest` hold class shares. A gradient booster's hold steps."""
        return self.criterion != "squared_error"

    def matrix(self, X: Any) -> Matrix:
        """As `read`, and in the memory of the host or of the GPU."""
        source = self.read(X)
        return source if isinstance(source, Matrix) else as_matrix(source, self.n_jobs)

    def leaves(self, matrix: Source) -> np.ndarray:
        """int32 (rows, trees): the leaf that each row reaches, counted from its tree's root."""
        return prediction.apply(self.predictor(matrix), self.forest, matrix)

    def on_processor(
        self, work: Callable[[Processor], Result], matrix: Matrix, effort: float
    ) -> Result:
        """Do `work` on the model's backend, or on the host if a GPU runs out of memory.

        `effort` is about how many times longer it takes than to predict the matrix.
        """
        processor = backends.processor_of(self.predictor(matrix, effort), self.n_jobs)
        if processor.name in backends.ON_GPU:
            with backends.releasing(processor), unless_out_of_memory():
                return work(processor)
            processor = backends.host(self.n_jobs)
        with backends.releasing(processor):
            return work(processor)

    def node_importances(self) -> np.ndarray:
        """The decrease in impurity at each node, as it counts for its feature's importance."""
        decrease, start = self.forest.impurity_decrease(), self.forest.start
        if self.tree_importances is None:
            return decrease
        totals = np.add.reduceat(decrease, start[:-1])
        scale = self.tree_importances / np.where(totals > 0, totals, 1)
        return decrease * scale.repeat(np.diff(start))

    def feature_importances(self) -> np.ndarray:
        """Each feature's share of `node_importances`. They sum to 1, unless nothing split."""
        feature, n_features = self.forest.feature, self.forest.n_features
        importances = np.bincount(feature + 1, self.node_importances(), n_features + 1)[1:]
        return importances / (importances.sum() or 1.0)

    def __repr__(self) -> str:
        return f"<{self.name}: the {self.combination.how} of {self.forest.n_trees:,} trees>"
