"""Many forests on one matrix, of which only summaries are kept."""

from typing import NamedTuple

import numpy as np
import pytest

from gpuforest.engine import backends, summaries
from gpuforest.engine.matrices import as_matrix
from gpuforest.engine.plan import Plan
from gpuforest.engine.sampling import Bags, RowOrder, tree_seeds
from gpuforest.engine.summaries import DesignWork, run_in_batches
from gpuforest.engine.training import training_on
from gpuforest.model.forest import Forest
from gpuforest_kernels.tables import GINI
from tests.backends.cases import counts

X, Y = counts(150, n_classes=5)


class OneAgainstRest(NamedTuple):
    n_trees: int = 7
    n_columns: int = 2

    def plan(self, classes):
        seeds = np.concatenate([tree_seeds(label, 0, self.n_trees) for label in classes])
        return Plan(
            bags=Bags(seeds, np.array([len(Y)]), True),
            criterion="gini",
            max_features=3,
            labels=np.equal.outer(classes, Y),
            target=np.repeat(np.arange(len(classes)), self.n_trees),
        )

    def summarize(self, label, parts):
        return label, Forest.of((part.trees for part in parts), X.shape[1], 2, GINI)


@pytest.fixture(params=["cpu", "numpy"])
def trainer(request):
    order = RowOrder(np.ones(len(Y), bool))
    with training_on(backends.choose(request.param), as_matrix(X), order, 255) as trainer:
        yield trainer


@pytest.mark.parametrize("batch_forests", [1, 2, 64])
@pytest.mark.parametrize("part_splits", [1, 100, 10**6])
def test_each_summary_sees_its_own_forest(trainer, monkeypatch, batch_forests, part_splits):
    monkeypatch.setattr(summaries, "_MAX_FORESTS_PER_BATCH", batch_forests)
    monkeypatch.setattr(summaries, "_MIN_SPLITS_PER_PART", part_splits)
    design, counted = OneAgainstRest(), []
    found = list(run_in_batches(trainer, DesignWork(design), iter(range(5)), 5, counted.append))
    assert found == [(label, trainer.grow(design.plan([label]), 2)[0]) for label in range(5)]
    assert sum(counted) == 5 * design.n_trees


def test_items_are_taken_a_batch_at_a_time(trainer, monkeypatch):
    monkeypatch.setattr(summaries, "_MAX_FORESTS_PER_BATCH", 2)
    items = iter(range(5))
    assert next(run_in_batches(trainer, DesignWork(OneAgainstRest()), items, 5))[0] == 0
    assert list(items) == [2, 3, 4]


def test_a_summary_need_not_read_all_of_its_trees(trainer, monkeypatch):
    class FirstTree(OneAgainstRest):
        def summarize(self, label, parts):
            return next(parts).select(0, 1)

    monkeypatch.setattr(summaries, "_MIN_SPLITS_PER_PART", 1)
    design = FirstTree()
    expected = [trainer.grow(design.plan([label]), 2)[0].select(0, 1) for label in range(5)]
    assert list(run_in_batches(trainer, DesignWork(design), iter(range(5)), 5)) == expected
