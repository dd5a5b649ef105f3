"""Every node of a tree is what an exhaustive search in plain floats would make it."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpuforest as gf
from gpuforest.engine.sampling import RowOrder
from tests.engine import oracle

CRITERIA = st.sampled_from(["gini", "entropy", "squared_error"])


@given(st.integers(0, 9999), CRITERIA, st.integers(1, 3), st.booleans(), st.booleans())
def test_every_node_is_the_best_there_is(seed, criterion, min_leaf, weighted, bootstrap):
    rng, regression = np.random.default_rng(seed), criterion == "squared_error"
    X = rng.choice([0, 0, 0, 0, 0, 1, 2, 3, -1, -2.5, np.nan], (50, 4))
    y = rng.normal(size=(50, 1 + seed % 2)) if regression else rng.integers(3, size=50)
    weights = rng.uniform(0.1, 10, 50) if weighted else np.ones(50)
    kind = gf.BaggedTreesRegressor if regression else gf.BaggedTreesClassifier
    model = kind(1, criterion=criterion, min_samples_leaf=min_leaf, bootstrap=bootstrap)
    forest = model.set_params(random_state=seed).fit(X, y, weights).forest_
    (draws,) = RowOrder(weights > 0, None if regression else y).bootstrap_counts(model._bags_, 1)
    assert draws.sum() == 50
    w, values = weights * draws, forest.leaf_values.toarray()

    for node, rows, left in oracle.walk(forest, X, np.flatnonzero(draws)):
        impurity = oracle.impurity(criterion, y[rows], w[rows])
        best = oracle.least_cost(criterion, X[rows], y[rows], w[rows], draws[rows], min_leaf)
        assert forest.n_samples[node] == draws[rows].sum()
        assert forest.weight[node] == pytest.approx(w[rows].sum())
        assert forest.impurity[node] == pytest.approx(impurity, abs=1e-6)
        if left is None:
            assert impurity < 1e-12 or best == np.inf
            truth = y[rows] if regression else np.eye(3)[y[rows]]
            assert values[node] == pytest.approx(np.average(truth, 0, w[rows]), abs=1e-7)
        else:
            assert min(draws[rows][left].sum(), draws[rows][~left].sum()) >= min_leaf
            assert oracle.cost(criterion, y[rows], w[rows], left) == pytest.approx(best, abs=1e-4)


@given(st.integers(0, 9999), CRITERIA)
def test_the_best_subset_of_levels_is_found(seed, criterion):
    rng, regression = np.random.default_rng(seed), criterion == "squared_error"
    X, w = rng.choice([0, 1, 2, 3, 4, 5, np.nan], (80, 2)), rng.uniform(0.5, 2, 80)
    y = rng.normal(size=80) if regression else rng.integers(2, size=80)
    kind = gf.DecisionTreeRegressor if regression else gf.DecisionTreeClassifier
    table = pd.DataFrame(X).astype("category")
    left = kind(max_depth=1, criterion=criterion).fit(table, y, w).apply(table) == 1
    best = oracle.least_cost(criterion, X, y, w, np.ones(80), by_level=True)
    assert oracle.cost(criterion, y, w, left) == pytest.approx(best, abs=1e-4)


def test_a_node_keeps_drawing_until_it_finds_a_split():
    X, y = np.zeros((90, 1000)), np.arange(90) % 3
    X[:, 617] = y
    assert gf.RandomForestClassifier(5, max_features=1, random_state=0).fit(X, y).score(X, y) == 1


def test_the_threshold_lies_midway_across_the_nodes_own_gap():
    X = np.array([[0, 1], [0, 9], [1, 3], [1, 4], [1, 5]])
    forest = gf.DecisionTreeRegressor().fit(X, [0, 1, 50, 50, 50]).forest_
    assert forest.threshold[~forest.is_leaf].tolist() == [0.5, 5]


@pytest.mark.parametrize("backend", ["cpu", "numpy"])
def test_a_value_on_a_threshold_goes_left_also_after_reloading(backend, tmp_path):
    low = np.float32(1)
    X = np.array([[low], [np.nextafter(low, np.float32(2))], [3]])
    model = gf.DecisionTreeClassifier(backend=backend).fit(X, [0, 1, 2])
    model.save(tmp_path / "m.gpf")
    assert sorted(model.forest_.threshold[~model.forest_.is_leaf]) == [1, 2]
    for fitted in model, gf.load(tmp_path / "m.gpf"):
        assert fitted.predict(np.r_[X, [[2]]]).tolist() == [0, 1, 2, 1]


def test_nan_that_training_never_met_follows_the_heavier_side():
    X, y = np.arange(5.0)[:, None], [0, 0, 1, 1, 1]
    assert gf.DecisionTreeClassifier().fit(X, y).predict([[np.nan]]) == 1
    assert gf.DecisionTreeClassifier().fit(X, y, [9, 9, 1, 1, 1]).predict([[np.nan]]) == 0


def test_close_targets_and_light_rows_keep_their_precision():
    X = np.arange(200.0)[:, None]
    y = np.r_[1e9 + np.arange(100), 1e-9 * np.arange(100)]
    weights = 10.0 ** np.resize([-6, 0, 6], 200)
    assert np.array_equal(gf.DecisionTreeRegressor().fit(X, y, weights).predict(X), y)

    X, weights = np.array([[0], [1], [1]]), [1e6, 1e-6, 3e-6]
    shares = gf.DecisionTreeClassifier().fit(X, [0, 0, 1], weights).predict_proba([[1]])
    np.testing.assert_allclose(shares, [[0.25, 0.75]])


def test_random_thresholds_are_uniform_over_the_nodes_range():
    from scipy.stats import kstest

    X = np.array([[2.0], [3], [10]])
    model = gf.ExtraTreesRegressor(2000, max_depth=1, random_state=0).fit(X, X[:, 0])
    assert kstest(model.forest_.threshold[::3], "uniform", (2, 8)).pvalue > 0.001


def test_a_chain_2000_nodes_deep(tmp_path):
    import scipy.sparse as sp

    X, y = sp.eye_array(4000, format="csr"), np.arange(4000) % 2
    gf.DecisionTreeClassifier().fit(X, y).save(tmp_path / "m.gpf")
    model = gf.load(tmp_path / "m.gpf")
    assert (model.get_depth(), model.score(X, y)) == (2000, 1)
