"""GENIE3 (Huynh-Thu et al. 2010): a random forest for each target."""

from collections.abc import Generator, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuforest.engine import costs
from gpuforest.engine.matrices import Source, binned_size, density
from gpuforest.engine.out_of_bag import OutOfBag
from gpuforest.engine.plan import ANY_DEPTH, Plan
from gpuforest.engine.sampling import Bags, RowOrder, tree_seeds
from gpuforest.engine.summaries import (
    Advance,
    DesignWork,
    forests_per_batch,
    run_in_batches,
    summaries_of,
)
from gpuforest.engine.training import Trainer, training_on
from gpuforest.estimators.parameters import shape_of_trees
from gpuforest.model import node_statistics
from gpuforest.model.forest import Forest
from gpuforest.tools.many_forests import importance_shares
from gpuforest.tools.network.targets import TargetFit, TargetGene, TreeOptions
from gpuforest_kernels.tables import Backend

_N_TREES = 1000
_N_SCORED_TREES = 50  # that give a target's R². Scoring a tree takes half as long as growing it


class Genie3(NamedTuple):
    """The `BatchedWork` of `engine.summaries`."""

    options: TreeOptions
    original: np.ndarray  # for each cell, the first with the same values
    n_regulators: int

    @property
    def n_cells(self) -> int:
        return len(self.original)

    @property
    def n_trees(self) -> int:
        return self.options.n_estimators or _N_TREES

    @property
    def max_edges(self) -> int:
        """The most edges that one target can have."""
        return self.n_regulators

    def fits(
        self,
        backend: Backend,
        regulators: Source,
        targets: Iterator[TargetGene],
        n_targets: int,
        n_jobs: int | None,
        advance: Advance,
    ) -> Generator[TargetFit, None, None]:
        order, max_bins = RowOrder(np.ones(self.n_cells, bool)), self.options.max_bins
        with training_on(backend, regulators, order, max_bins, n_jobs=n_jobs) as trainer:
            yield from run_in_batches(trainer, self, targets, n_targets, advance)

    def batch_size(self, trainer: Trainer) -> int:
        return forests_per_batch(trainer, self.n_trees)

    def run(
        self, trainer: Trainer, targets: list[TargetGene], advance: Advance
    ) -> Iterator[TargetFit]:
        first = _TreeRange(self, 0, min(_N_SCORED_TREES, self.n_trees))
        plan = first.plan(targets)
        scored = OutOfBag(trainer, plan, self.original)
        totals = list(
            summaries_of(first, targets, plan, scored.parts(), self.n_regulators, advance)
        )
        rest: Iterable[Any] = np.zeros(len(targets))
        if first.stop < self.n_trees:
            others = _TreeRange(self, first.stop, self.n_trees)
            rest = DesignWork(others).run(trainer, targets, advance)
        for number, more in enumerate(rest):
            total, trend = totals[number] + more
            yield TargetFit(np.copysign(total / (total.sum() or 1.0), trend), scored.r2(number))

    def workload(self, regulators: Source, n_targets: int) -> costs.Workload:
        (max_features,) = self.shape(self.n_regulators)["max_features"]
        matrix = binned_size(regulators), self.n_cells, density(regulators)
        return costs.of_growing(*matrix, max_features, ANY_DEPTH, n_targets * self.n_trees)

    def shape(self, n_usable: int) -> dict[str, Any]:
        """The shape of a tree that may use so many regulators."""
        max_features = self.options.max_features
        parameters = {
            "max_features": "sqrt" if max_features == "auto" else max_features,
            "min_samples_leaf": self.options.min_samples_leaf or 1,
            "max_depth": None,
        }
        return shape_of_trees(parameters, self.n_cells, n_usable, 0, 1)


class _TreeRange(NamedTuple):
    """The `ForestDesign` of trees first to stop of each target's forest."""

    method: Genie3
    first: int
    stop: int
    n_columns: int = 1

    @property
    def n_trees(self) -> int:
        return self.stop - self.first

    def plan(self, targets: list[TargetGene]) -> Plan:
        method, barred = self.method, [target.as_regulator for target in targets]
        shapes = [method.shape(method.n_regulators - (own >= 0)) for own in barred]
        forest_seeds = [target.seed(method.options.random_state) for target in targets]
        seeds = [tree_seeds(seed, self.first, self.stop) for seed in forest_seeds]
        values = np.zeros((len(targets), method.n_cells))
        for own, target in zip(values, targets, strict=True):
            own[target.cells] = target.values
        return Plan(
            bags=Bags(np.concatenate(seeds), np.array([method.n_cells]), replace=True),
            criterion="squared_error",
            targets=values,
            target=np.repeat(np.arange(len(targets)), self.n_trees),
            barred_feature=np.repeat(barred, self.n_trees),
            max_features=np.repeat([shape["max_features"] for shape in shapes], self.n_trees),
            min_leaf=np.repeat([shape["min_leaf"] for shape in shapes], self.n_trees),
        )

    def summarize(self, target: TargetGene, parts: Iterator[Forest]) -> np.ndarray:
        """Each regulator's share of a tree's decrease in impurity, summed over the trees.

        In a second row, a split whose higher values predict less counts against its regulator.
        """
        sums = np.zeros((2, self.method.n_regulators))
        for forest in parts:
            trees, (_, feature, share) = forest.trees, importance_shares(forest)
            mean = node_statistics.totals(trees, trees.value * trees.n_samples) / forest.weight
            left = forest.left[forest.impurity_decrease() > 0]
            # One by one in order of node, so that how the trees were grouped cannot matter.
            np.add.at(sums[0], feature, share)
            np.add.at(sums[1], feature, np.copysign(share, mean[left + 1] - mean[left]))
        return sums
