"""GRNBoost2 (Moerman et al. 2019): boosted shallow trees for each target.

docs/networks.md says where the defaults depart from arboreto's, and why.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuforest.engine import boosting, costs
from gpuforest.engine.matrices import Source, binned_size, density
from gpuforest.engine.plan import Plan
from gpuforest.engine.sampling import Bags
from gpuforest.engine.summaries import Advance
from gpuforest.engine.training import Trainer
from gpuforest.estimators.parameters import shape_of_trees
from gpuforest.tools.network.targets import Fit, Settings, Target, values_of

_N_ROUNDS, _LEARNING_RATE = 60, 0.03
_MAX_DEPTH = 3
_SUBSAMPLE = 0.9  # of the cells, for each tree
_FEWEST_CANDIDATES = 30  # for a split. A tenth of a short list would seldom hold a true regulator
_LEAF_CELLS = 20  # at least. A smaller leaf mostly sets a few high counts apart
_PRIOR_CELLS = 100  # see `_weight`


class GrnBoost2(NamedTuple):
    """The `Work` of `engine.summaries`."""

    settings: Settings
    n_cells: int
    n_regulators: int

    @property
    def n_trees(self) -> int:
        return self.settings.n_estimators or _N_ROUNDS

    @property
    def most_edges(self) -> int:
        """Of one target."""
        return min(self.n_regulators, self.n_trees * (2**_MAX_DEPTH - 1))

    def batch_size(self, trainer: Trainer) -> int:
        return boosting.targets_in_a_batch(trainer)

    def run(self, trainer: Trainer, targets: list[Target], advance: Advance) -> Iterator[Fit]:
        rate = float(self.settings.learning_rate or _LEARNING_RATE)
        boosted = boosting.boost(trainer, self._plan(targets), self.n_trees, rate, advance)
        for decrease, r2 in zip(*boosted, strict=True):
            percent = 100 * decrease / (decrease.sum() or 1.0)
            yield Fit(percent * self._weight(r2), r2)

    def job(self, regulators: Source, n_targets: int) -> costs.Job:
        (max_features,) = self._shape(self.n_regulators)["max_features"]
        matrix = binned_size(regulators), self.n_cells, density(regulators)
        width = min(n_targets, boosting.MOST_TARGETS)
        n_rounds = self.n_trees * n_targets // width
        return costs.of_growing(*matrix, max_features, _MAX_DEPTH, width, n_rounds)

    def _plan(self, targets: list[Target]) -> Plan:
        """Of one round."""
        barred = [target.as_regulator for target in targets]
        shapes = [self._shape(self.n_regulators - (own >= 0)) for own in barred]
        seeds = np.array([target.seed(self.settings.random_state) for target in targets])
        return Plan(
            bags=Bags(seeds, np.array([int(_SUBSAMPLE * self.n_cells)]), replace=False),
            criterion="squared_error",
            targets=values_of(targets),
            target=np.arange(len(targets)),
            barred_feature=np.array(barred),
            max_depth=_MAX_DEPTH,
            max_features=np.concatenate([shape["max_features"] for shape in shapes]),
            min_leaf=np.concatenate([shape["min_leaf"] for shape in shapes]),
        )

    def _shape(self, n_usable: int) -> dict[str, Any]:
        max_features, min_leaf = self.settings.max_features, self.settings.min_samples_leaf
        if max_features == "auto":
            max_features = max(n_usable // 10, min(_FEWEST_CANDIDATES, (n_usable + 1) // 2))
        parameters = {
            "max_features": max_features,
            "min_samples_leaf": min_leaf or min(_LEAF_CELLS, -(-self.n_cells // 20)),
            "max_depth": _MAX_DEPTH,
        }
        return shape_of_trees(parameters, self.n_cells, n_usable, 0, 1)

    def _weight(self, r2: float) -> float:
        """Of a target's edges. Even pure noise has a best regulator, which must not lead the list.

        The fewer the cells, the less R² can be trusted, and the more alike the weights are. Targets
        with an R² of 0 and of 0.2 get 0.1 and 0.46 in 10,000 cells, but 1 and 1.1 in 100 cells.
        """
        return float(np.sqrt(max(r2, 0) + _PRIOR_CELLS / self.n_cells))
