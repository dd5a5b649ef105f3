"""Shapley values, against their definition and against SHAP."""

import math
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import shap
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax

import gpuforest as gf
from tests.inspection.models import ADDITIVE, X, fitted, on_a_table, output


def shapley(model, rows, **options):
    """(rows, features, outputs), and the whole result."""
    found = gf.contributions(model, rows, method="shap", **options)
    return np.stack([values.toarray() for values in found.values.values()], axis=2), found


def by_brute_force(model, row):
    """(features, outputs) for a forest: each feature's mean gain over all sets of the others."""
    forest, n = model.forest_, len(row)
    feature, threshold, left, weight = forest.feature, forest.threshold, forest.left, forest.weight
    values, sets = forest.leaf_values.toarray(), forest.left_categories
    missing_left = forest.missing_left

    def goes_left(node):
        value = np.float32(row[feature[node]])
        if np.isnan(value):
            return missing_left[node]
        if np.isnan(threshold[node]):
            return int(sets[node, int(value) // 64]) >> int(value) % 64 & 1
        return value <= threshold[node]

    def expected(node, known):
        if feature[node] < 0:
            return values[node]
        if feature[node] in known:
            return expected(left[node] + (not goes_left(node)), known)
        children = left[node], left[node] + 1
        return sum(weight[child] * expected(child, known) for child in children) / weight[node]

    worth = {
        frozenset(known): np.mean([expected(root, known) for root in forest.start[:-1]], axis=0)
        for size in range(n + 1)
        for known in combinations(range(n), size)
    }
    result = np.zeros((n, forest.n_columns))
    for known, value in worth.items():
        for new in set(range(n)) - known:
            result[new] += (worth[known | {new}] - value) / (n * math.comb(n - 1, len(known)))
    return result


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(1, 5), st.booleans(), st.booleans())
def test_tiny_forests_agree_with_brute_force(seed, n_genes, classifies, is_weighted):
    rng = np.random.default_rng(seed)
    rows = rng.integers(-1, 4, (33, n_genes)) * (rng.random((33, n_genes)) < 0.7) * 1.0
    rows[rng.random(rows.shape) < 0.1] = np.nan
    kind = gf.RandomForestClassifier if classifies else gf.RandomForestRegressor
    y = rng.integers(3, size=30) if classifies else rng.integers(-1, 2, (30, 2))  # means of zero
    weights = rng.lognormal(0, 3, 30) if is_weighted else None
    model = kind(2, random_state=seed, n_jobs=1).fit(rows[:30], y, weights)
    expected = [by_brute_force(model, row) for row in rows[-3:]]
    np.testing.assert_allclose(shapley(model, sp.csr_array(rows[-3:]))[0], expected, atol=1e-12)


@pytest.mark.parametrize("n_categories", [6, 100])
def test_categories_agree_with_brute_force(n_categories):
    model, table, _ = on_a_table(n_categories)
    table = table[:4].assign(donor=[None, "unseen", "d1", "d4"])
    numbers = pd.Index(model.categories_[1]).get_indexer(table["donor"])
    rows = np.c_[table["CD3E"], np.where(numbers < 0, np.nan, numbers)]
    expected = [by_brute_force(model, row) for row in rows]
    np.testing.assert_allclose(shapley(model, table)[0], expected, atol=1e-12)


@pytest.mark.parametrize("kind", ADDITIVE)
def test_they_equal_those_of_shap_and_add_up(kind):
    model, _ = fitted(kind)
    rows = X[:70].astype(np.float32)
    ours, found = shapley(model, sp.csr_array(rows))
    theirs = shap.TreeExplainer(model.to_sklearn()).shap_values(rows, check_additivity=False)
    theirs = theirs.reshape(*rows.shape, -1)  # of a booster's two classes, only the second
    np.testing.assert_allclose(ours[:, :, -theirs.shape[2] :], theirs, atol=1e-9)

    totals = ours.sum(axis=1) + found.base.to_numpy()
    np.testing.assert_allclose(found.predicted, totals, atol=1e-12)
    if hasattr(model, "decision_function"):
        totals = expit(totals) if totals.shape[1] == 2 else softmax(totals, axis=1)
    np.testing.assert_allclose(totals, output(model, rows), atol=1e-12)


def test_they_add_up_in_a_tree_of_300_levels():
    rows, y = sp.eye_array(600, format="csr"), np.arange(600) % 2
    model = gf.DecisionTreeClassifier(random_state=0).fit(rows, y)
    assert model.get_depth() == 300
    rows = sp.vstack([rows[:4], np.zeros((1, 600)), np.ones((1, 600))])
    np.testing.assert_allclose(shapley(model, rows)[1].predicted, output(model, rows), atol=1e-11)


def test_a_rows_values_depend_on_no_other_row_class_or_thread():
    model, y = fitted("forest")
    everything = shapley(model, X)[0]
    threaded = gf.RandomForestClassifier(**model.get_params() | {"n_jobs": 3}).fit(X, y)
    np.testing.assert_array_equal(shapley(threaded, X[5:12])[0], everything[5:12])
    np.testing.assert_array_equal(shapley(model, X[:1], classes="NK")[0], everything[:1, :, 1:2])


def test_trees_without_splits_and_a_class_in_no_leaf():
    values, found = shapley(gf.RandomForestRegressor(2).fit(X, np.full(len(X), 3.0)), X[:2])
    assert not values.any() and (found.predicted == 3).all(axis=None)
    model = gf.DecisionTreeClassifier().fit(np.eye(3), [0, 1, 2], [1, 0, 1])
    np.testing.assert_allclose(shapley(model, np.eye(3))[1].predicted, output(model, np.eye(3)))
    assert not shapley(model, np.eye(3), classes=1)[0].any()


def test_refusals(monkeypatch):
    with pytest.raises(ValueError, match="not 'lime'"):
        gf.contributions(fitted("forest")[0], X, method="lime")
    monkeypatch.setattr("gpuforest.inspection.shapley.free_host_bytes", lambda: 1000)
    with pytest.raises(MemoryError, match="fewer rows"):
        shapley(fitted("forest")[0], X)
