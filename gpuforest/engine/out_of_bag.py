"""How well regression forests predict the rows that their trees left out, with no tree kept."""

from collections.abc import Iterator

import numpy as np

from gpuforest.engine.plan import Plan
from gpuforest.engine.training import Trainer
from gpuforest_kernels.cpu.jit import kernel, u
from gpuforest_kernels.cpu.sampling import draw_rows
from gpuforest_kernels.rules.routing import find_leaf
from gpuforest_kernels.tables import Array, Sampling, Trees


class OutOfBag:
    """Scores a plan's trees while they are grown. Those that fit one target make up a forest.

    Row r is a copy of row original[r], which is no later. A tree is not scored on a row if it drew
    any copy of it.
    """

    def __init__(self, trainer: Trainer, plan: Plan, original: np.ndarray) -> None:
        assert plan.targets is not None and plan.n_outputs == 1 and plan.subsets is None
        assert trainer.order.is_identity
        self.trainer, self.plan, self.targets, self.original = trainer, plan, plan.targets, original
        self.errors = np.zeros((*self.targets.shape, 3))  # their number, sum and sum of squares

    def parts(self) -> Iterator[Trees]:
        """As `Trainer.parts`."""
        plan, first = self.plan, 0
        sampling, target = self.trainer.order.sampling(plan.bags), np.asarray(plan.target)
        tables = self.targets, self.original, np.empty(len(self.original), np.int32), self.errors
        for trees, leaves in self.trainer.parts_with_leaves(plan, 1):
            own = slice(first, first := first + len(leaves))
            _add_errors(trees, leaves, sampling, plan.bags.seeds[own], target[own], *tables)
            yield trees

    def r2(self, target: int) -> float:
        """The R² of a forest of very many such trees. NaN if there are too few to tell.

        The square of a row's mean error overstates that forest's by the variance of the mean. The
        mean product of two different trees' errors does not: from the errors 1, 2 and 6 it is
        (9² - 41) / 6 = 6.7, where the squared mean is 9.
        """
        has_pairs = self.errors[target, :, 0] > 1
        values = self.targets[target, has_pairs]
        if not len(values) or values.min() == values.max():
            return np.nan
        count, total, squares = self.errors[target, has_pairs].T
        error = (total * total - squares) / (count * (count - 1))
        return float(1 - max(error.mean(), 0) / values.var())


@kernel
def _add_errors(
    trees: Trees,
    leaves: Array,
    sampling: Sampling,
    seeds: Array,
    target: Array,
    targets: Array,
    original: Array,
    counts: Array,
    errors: Array,
) -> None:
    """Add each tree's errors to the rows that it did not draw. `counts` is scratch space."""
    for tree in range(len(leaves)):
        draw_rows(sampling, 0, seeds[tree], counts)
        for row in range(len(counts)):
            counts[u(original[u(row)])] |= counts[u(row)]
        values, sums = targets[target[tree]], errors[target[tree]]
        for row in range(len(counts)):
            if not counts[u(original[u(row)])]:
                leaf = find_leaf(trees, tree, leaves[tree, u(row)])
                error = trees.value[leaf] - values[u(row)]
                sums[u(row), 0] += 1
                sums[u(row), 1] += error
                sums[u(row), 2] += error * error
