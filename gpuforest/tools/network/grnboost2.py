"""GRNBoost2 (Moerman et al. 2019): boosted shallow trees for each target.

docs/networks.md says where the defaults depart from arboreto's, and why.
"""

import math
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from gpuforest.engine import boosting, costs
from gpuforest.engine.matrices import Source
from gpuforest.engine.summaries import Advance
from gpuforest.estimators.parameters import shape_of_trees
from gpuforest.tools.many_forests import seed_of
from gpuforest.tools.network.targets import TargetFit, TargetGene, TreeOptions
from gpuforest_kernels.rules.many_targets import DEPTH, N_SPLITS
from gpuforest_kernels.tables import Backend

_N_ROUNDS, _LEARNING_RATE = 60, 0.03
_MIN_CANDIDATES = 30  # for a split. A tenth of a short list would seldom hold a true regulator
_MIN_CELLS_PER_LEAF = 20  # a smaller leaf mostly sets a few high counts apart
_N_PRIOR_CELLS = 100  # see `_weight`


class GrnBoost2(NamedTuple):
    options: TreeOptions
    original: np.ndarray  # for each cell, the first with the same values
    n_regulators: int

    @property
    def n_trees(self) -> int:
        return self.options.n_estimators or _N_ROUNDS

    @property
    def max_edges(self) -> int:
        """The most edges that one target can have."""
        return min(self.n_regulators, self.n_trees * N_SPLITS)

    def workload(self, regulators: Source, n_targets: int) -> costs.Workload:
        return boosting.workload_of(regulators, self.n_trees, self._shape()[0], n_targets)

    def fits(
        self,
        backend: Backend,
        regulators: Source,
        targets: Iterator[TargetGene],
        n_targets: int,
        n_jobs: int | None,
        advance: Advance,
    ) -> Generator[TargetFit, None, None]:
        options = self.options
        rounds = boosting.rounds_of(
            seed_of(options.random_state),
            self.original,
            self.n_regulators,
            self.n_trees,
            *self._shape(),
            options.learning_rate or _LEARNING_RATE,
        )
        columns = boosting.columns_of(regulators, options.max_bins, rounds.min_leaf, n_jobs)
        unnamed = (boosting.SparseTarget(*target[1:]) for target in targets)
        with closing(boosting.boost(backend, columns, rounds, unnamed, n_targets, advance)) as fits:
            for decrease, trend, r2 in fits:
                factor = 100 * self._weight(r2) / (decrease.sum() or 1.0)
                yield TargetFit(np.copysign(factor * decrease, trend), r2)

    def _shape(self) -> tuple[int, int]:
        """The candidates of a split, and the fewest cells in a leaf."""
        max_features, min_leaf = self.options.max_features, self.options.min_samples_leaf
        n_cells, n_regulators = len(self.original), self.n_regulators
        if max_features == "auto":
            max_features = max(n_regulators // 10, min(_MIN_CANDIDATES, (n_regulators + 1) // 2))
        parameters = {
            "max_features": max_features,
            "min_samples_leaf": min_leaf or min(_MIN_CELLS_PER_LEAF, -(-n_cells // 20)),
            "max_depth": DEPTH,
        }
        shape = shape_of_trees(parameters, n_cells, n_regulators, 0, 1)
        return shape["max_features"].item(), shape["min_leaf"].item()

    def _weight(self, r2: float) -> float:
        """The weight of a target's edges, so that the best regulator of pure noise does not lead.

        The fewer the cells, the less R² can be trusted, and the more alike the weights are. Targets
        with an R² of 0 and of 0.2 get 0.1 and 0.46 in 10,000 cells, but 1 and 1.1 in 100 cells.
        """
        return math.sqrt(max(r2, 0) + _N_PRIOR_CELLS / len(self.original))
