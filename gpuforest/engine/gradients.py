"""The scores of a boosted model's rows, which stay on the processor from round to round."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuforest.engine.matrices import Source, is_on_gpu, taken_rows
from gpuforest.model.forest import Forest
from gpuforest_kernels.rules import losses
from gpuforest_kernels.tables import Array, Processor

_RUN_LENGTH = 1024  # losses that the processor adds up, before the host adds up those sums
_ROUTE_COST = 100  # nanoseconds for a row in a shallow tree


class Loss(NamedTuple):
    """The rules in `rules.losses` for a loss's Newton steps, and for its value in each row."""

    steps: Callable[..., None]
    of_rows: Callable[..., None]


LOG_LOSS = Loss(losses.log_loss_steps, losses.log_losses)
SQUARED_LOSS = Loss(losses.squared_error_steps, losses.squared_errors)


class RawScores:
    """A booster's scores of the rows with the targets or classes `y`, starting at `baseline`."""

    def __init__(
        self,
        processor: Processor,
        loss: Loss,
        y: np.ndarray,
        weights: np.ndarray,
        baseline: np.ndarray,
    ) -> None:
        self.processor, self.loss, self.total_weight = processor, loss, weights.sum()
        xp, shape = processor.xp, (len(baseline), len(y))
        # Small whole numbers take fewer bytes on the way, and weights of 1 take none.
        truth = processor.upload(y.astype(np.int16) if y.dtype.kind in "iu" else y).astype(float)
        weights = xp.ones(len(y)) if (weights == 1).all() else processor.upload(weights).copy()
        scores, steps, hessians = xp.empty((3, *shape))
        scores[:] = processor.upload(baseline)[:, None]
        self.rows = losses.BoostingRows(
            truth, weights, scores, steps, hessians, *xp.empty((2, len(y)))
        )

    def newton_steps(self) -> tuple[Array, Array]:
        """-gradient / hessian, and the hessian times the weight. Both are (columns, rows)."""
        self._for_each_row(self.loss.steps, 10, self.rows)
        return self.rows.steps, self.rows.hessians

    def add(self, forest: Forest, leaves: Array) -> None:
        """Add a round, which has a tree for each column. `leaves` is as from `Trainer.grown`."""
        node_steps = np.zeros(forest.n_nodes)
        node_steps[forest.is_leaf] = forest.trees.value
        tables = self.processor.upload((forest.start, node_steps, leaves))
        self._for_each_row(losses.add_steps, 1, *tables, self.rows.scores)

    def mean_loss(self) -> float:
        n_rows, xp = len(self.rows.truth), self.processor.xp
        of_rows, sums = xp.empty(n_rows), xp.empty(-(-n_rows // _RUN_LENGTH))
        self._for_each_row(self.loss.of_rows, 10, self.rows, of_rows)
        self.processor.for_each(
            losses.sum_runs, len(sums), of_rows, _RUN_LENGTH, sums, cost=_RUN_LENGTH
        )
        return math.fsum(self.processor.download(sums)) / self.total_weight

    def _for_each_row(self, rule: Callable[..., None], cost: int, *arguments: object) -> None:
        """Run a rule on all rows. It takes `cost` nanoseconds for a row and column."""
        n_columns, n_rows = self.rows.scores.shape
        self.processor.for_each(rule, n_rows, *arguments, cost=cost * n_columns, together=64)


class ValidationSet:
    """The rows of a matrix that a mask holds out, and their `scores`."""

    def __init__(self, scores: RawScores, matrix: Source, held_out: np.ndarray) -> None:
        rows = np.flatnonzero(held_out)
        if not is_on_gpu(matrix):
            matrix, rows = taken_rows(matrix, held_out), np.arange(len(rows))
        self.scores, self.inputs = scores, scores.processor.upload((matrix, rows))

    def loss_after(self, forest: Forest) -> float:
        """Add a round, which has a tree for each column, and return the mean loss."""
        processor, scores = self.scores.processor, self.scores.rows.scores
        tables = *self.inputs, processor.upload(forest.trees), scores
        cost = _ROUTE_COST * forest.n_trees
        processor.for_each(losses.add_predictions, scores.shape[1], *tables, cost=cost)
        return self.scores.mean_loss()
