"""GENIE3's forests: one for each target, of which only the importances are kept."""

import hashlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from gpuforest.engine import costs
from gpuforest.engine.matrices import Source, binned_size, density, n_rows
from gpuforest.engine.plan import ANY_DEPTH, Plan
from gpuforest.engine.sampling import Bags, tree_seeds
from gpuforest.estimators.parameters import shape_of_trees
from gpuforest.model.forest import Forest


class Settings(NamedTuple):
    n_estimators: int
    max_features: Any
    min_samples_leaf: Any
    max_bins: int
    random_state: int


class Target(NamedTuple):
    name: str
    values: sp.csr_array  # (1, cells)
    as_regulator: int  # its number among the regulators, or -1


class Genie3(NamedTuple):
    """A `Design` for `summarize_forests`."""

    settings: Settings
    n_regulators: int
    n_columns: int = 1

    @property
    def n_trees(self) -> int:
        return self.settings.n_estimators

    def plan(self, targets: list[Target]) -> Plan:
        values = sp.vstack([target.values for target in targets])
        barred, n_cells = np.array([target.as_regulator for target in targets]), values.shape[1]
        shapes = [self._shape(n_cells, self.n_regulators - (own >= 0)) for own in barred.tolist()]
        seeds = [tree_seeds(self._seed(target.name), 0, self.n_trees) for target in targets]
        return Plan(
            bags=Bags(np.concatenate(seeds), np.array([n_cells]), replace=True),
            criterion="squared_error",
            targets=values.toarray().astype(np.float64),
            target=np.repeat(np.arange(len(targets)), self.n_trees),
            barred_feature=np.repeat(barred, self.n_trees),
            max_features=np.concatenate([shape["max_features"] for shape in shapes]),
            min_leaf=np.concatenate([shape["min_leaf"] for shape in shapes]),
        )

    def summarize(self, target: Target, parts: Iterator[Forest]) -> np.ndarray:
        """Each regulator's share of the decrease in impurity, with all trees counting alike."""
        total = np.zeros(self.n_regulators)
        for forest in parts:
            decrease = forest.impurity_decrease()
            (splits,) = np.nonzero(decrease)
            tree, decrease = forest.tree_of_node[splits], decrease[splits]
            # One by one in order of node, so that how the trees were grouped cannot matter.
            np.add.at(total, forest.feature[splits], decrease / np.bincount(tree, decrease)[tree])
        return total / (total.sum() or 1.0)

    def job(self, regulators: Source, n_targets: int) -> costs.Job:
        max_features = self._shape(n_rows(regulators), self.n_regulators)["max_features"].mean()
        matrix = binned_size(regulators), n_rows(regulators), density(regulators)
        return costs.of_growing(*matrix, max_features, ANY_DEPTH, n_targets * self.n_trees)

    def _shape(self, n_cells: int, n_usable: int) -> dict[str, Any]:
        parameters = self.settings._asdict() | {"max_depth": None}
        return shape_of_trees(parameters, n_cells, n_usable, 0, self.n_trees)

    def _seed(self, name: str) -> int:
        """From the name, so that a target's edges do not depend on which others are asked for."""
        digest = hashlib.sha256(f"{self.settings.random_state} {name}".encode()).digest()
        return int.from_bytes(digest[:8]) >> 1
