"""Boosting many targets in one batch, against one tree at a time with its rows listed."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuforest.engine import backends
from gpuforest.engine.boosting import boost
from gpuforest.engine.matrices import as_matrix
from gpuforest.engine.plan import Plan
from gpuforest.engine.sampling import Bags, RowOrder, tree_seeds
from gpuforest.engine.training import training_on


def problem(n_rows, seed):
    """Three targets: one of two features, one of the barred feature 0, and noise around 1,000."""
    rng = np.random.default_rng(seed)
    X = rng.poisson(0.7, (n_rows, 6)).astype(np.float32)
    signals = [X[:, 1] + (X[:, 2] > 0), X[:, 0], np.full(n_rows, 1000)]
    return X, signals + rng.normal(0, 0.5, (3, n_rows))


def plan_of(targets, max_depth=3):
    return Plan(
        bags=Bags(np.array([5, 6, 7]), np.array([targets.shape[1] * 9 // 10]), False),
        criterion="squared_error",
        targets=targets,
        target=np.arange(3),
        barred_feature=np.array([-1, 0, -1]),
        max_depth=max_depth,
        max_features=3,
    )


def training(X, backend="cpu"):
    return training_on(
        backends.choose(backend, 1), as_matrix(X), RowOrder(np.ones(len(X), bool)), 64
    )


def naively(trainer, plan, target, n_rounds, rate):
    """The decrease by feature, R², and the trees."""
    values, plan = plan.targets[target], plan.for_trees(slice(target, target + 1))
    residual, decrease, gain, forests = values - values.mean(), np.zeros(6), 0, []
    for seed in tree_seeds(plan.bags.seeds[0], 0, n_rounds):
        bags = plan.bags._replace(seeds=np.array([seed]))
        forest, (leaves,) = trainer.grow(
            replace(plan, bags=bags, targets=residual[None], target=0), 1
        )
        left_out = next(trainer.order.bootstrap_counts([bags], 1)) == 0
        after = residual - rate * forest.outputs_at(leaves[:, None]).ravel()
        gain += np.mean(residual[left_out] ** 2 - after[left_out] ** 2)
        np.add.at(decrease, forest.feature, forest.impurity_decrease())
        residual = after
        forests.append(forest)
    return decrease, gain / values.var(), forests


@settings(max_examples=15)
@given(st.integers(2, 200), st.integers(0, 99), st.integers(1, 4), st.sampled_from([0.03, 1.0]))
def test_it_equals_one_tree_at_a_time(n_rows, seed, max_depth, rate):
    X, targets = problem(n_rows, seed)
    plan, before, counted = plan_of(targets, max_depth), targets.copy(), []
    with training(X) as trainer:
        boosted = boost(trainer, plan, 4, rate, counted.append)
        for target in range(3):
            decrease, r2, _ = naively(trainer, plan, target, 4, rate)
            np.testing.assert_allclose(boosted.decrease[target], decrease)
            assert boosted.r2[target] == pytest.approx(r2, abs=1e-6)
    assert boosted.decrease[1, 0] == 0 and counted == [3] * 4
    np.testing.assert_array_equal(targets, before)


def test_r2_is_about_that_of_new_rows():
    (X, targets), (new_X, new_targets) = problem(3000, 0), problem(30_000, 1)
    plan, host = plan_of(targets), backends.host(1)
    with training(X) as trainer:
        boosted = boost(trainer, plan, 40, 0.05)
        for target, values in enumerate(new_targets):
            predicted = targets[target].mean() + 0.05 * sum(
                forest.outputs_at(host.apply(host.load(as_matrix(new_X)), forest.trees)).ravel()
                for forest in naively(trainer, plan, target, 40, 0.05)[2]
            )
            r2 = 1 - np.mean((values - predicted) ** 2) / values.var()
            assert boosted.r2[target] == pytest.approx(r2, abs=0.05)  # it scatters by 0.02
    assert boosted.r2[0] > 0.6
