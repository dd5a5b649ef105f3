"""A plan's trees may each have their own rows, target and weights, and can report their leaves."""

from dataclasses import replace

import numpy as np
import pytest

from gpuforest.engine import backends, prediction
from gpuforest.engine.matrices import as_matrix
from gpuforest.engine.plan import CRITERIA, Plan
from gpuforest.engine.sampling import Bags, RowOrder, tree_seeds
from gpuforest.engine.training import training_on
from gpuforest.model.forest import Forest
from tests.backends.cases import awkward

N_ROWS = 300
X, Y = awkward(N_ROWS)
MATRIX = as_matrix(X)
TARGETS = np.array([Y, Y**2, -Y])
LABELS = np.array([Y > 0, np.digitize(Y, [-1, 1]), Y < -0.5], int)
FOLDS = [np.flatnonzero(np.arange(N_ROWS) % 3 != fold) for fold in range(3)]
SEEDS = tree_seeds(0, 0, 3)


@pytest.fixture(params=["cpu", "numpy"])
def trainer(request):
    order = RowOrder(np.ones(N_ROWS, bool))
    with training_on(backends.choose(request.param), MATRIX, order, 255) as trainer:
        yield trainer


def plan_for(criterion, **fields):
    learned = {"targets": TARGETS} if criterion == "squared_error" else {"labels": LABELS}
    bags = Bags(SEEDS, np.array([N_ROWS]), False)
    return Plan(**{"bags": bags, "criterion": criterion, "max_features": 4} | learned | fields)


def grown(trainer, plan):
    n_columns = 1 if plan.targets is not None else 3
    return Forest.of(trainer.parts(plan, n_columns), 10, n_columns, CRITERIA[plan.criterion])


@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
def test_each_tree_learns_its_own_target_on_its_own_rows(trainer, criterion):
    bags, own = Bags(SEEDS, np.full(3, 200), False), np.arange(3)
    forest = grown(trainer, plan_for(criterion, bags=bags, subsets=FOLDS, subset=own, target=own))
    assert forest.n_samples[forest.start[:-1]].tolist() == [200] * 3
    for tree, rows in enumerate(FOLDS):
        found = prediction.total(backends.host(), forest.select(tree, tree + 1), MATRIX)
        if criterion == "gini":
            right = found.argmax(axis=1) == LABELS[tree]
        else:
            right = np.isclose(found[:, 0], TARGETS[tree])
        assert right[rows].mean() > 0.95  # a few rows share all of their bins
        assert np.delete(right, rows).mean() < 0.95


@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
def test_a_tree_does_not_depend_on_its_batch(trainer, criterion):
    own, weights = np.arange(3), np.random.default_rng(0).integers(3, size=(3, N_ROWS)) / 2
    plan = plan_for(
        criterion,
        bags=Bags(SEEDS, np.array([50, 200, 300]), True),
        subsets=FOLDS,
        subset=own[::-1],
        target=own,
        weights=weights,
        weighting=own,
        barred_feature=own,
    )
    together = grown(trainer, plan)
    for tree in own:
        alone = grown(trainer, plan.for_trees(slice(tree, tree + 1)))
        assert alone == together.select(tree, tree + 1)
        assert tree not in alone.feature


def test_rows_of_weight_zero_are_as_if_not_drawn(trainer):
    weights = np.isin(np.arange(N_ROWS), FOLDS[0])[None] * 1.0
    weighted = grown(trainer, plan_for("gini", weights=weights))
    bags = Bags(SEEDS, np.array([200]), False)
    subset = grown(trainer, plan_for("gini", bags=bags, subsets=FOLDS[:1]))
    assert np.array_equal(weighted.trees.splits, subset.trees.splits)
    assert np.array_equal(weighted.n_samples, subset.n_samples)


def test_an_empty_subset_is_refused(trainer):
    with pytest.raises(ValueError, match="subset of rows must have rows"):
        grown(trainer, plan_for("gini", subsets=[np.empty(0, int)]))


@pytest.mark.parametrize(
    "fields", [{}, {"random_thresholds": True}, {"max_leaves": 9}, {"ccp_alpha": 0.01}]
)
@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
def test_grow_gives_the_leaf_of_every_row_drawn_or_not(trainer, criterion, fields):
    plan = replace(plan_for(criterion, **fields), bags=Bags(SEEDS, np.array([100]), True))
    forest, leaves = trainer.grow(plan, 1 if criterion == "squared_error" else 3)
    assert forest == grown(trainer, plan)
    routed = prediction.apply(backends.host(), forest, MATRIX) + forest.start[:-1]
    assert np.array_equal(leaves, routed[trainer.order.rows].T)
