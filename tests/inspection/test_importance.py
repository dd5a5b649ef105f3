"""Importances and contributions, against brute force, scikit-learn and planted genes."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax
from scipy.stats import sem
from sklearn import ensemble
from sklearn.base import is_classifier

import gpuforest as gf
from gpuforest.engine.sampling import tree_seeds
from gpuforest_kernels.rules.random import drawn_index
from tests.inspection.models import (
    ADDITIVE,
    ALL,
    BAGGED,
    GENES,
    MEDIANS,
    X,
    fitted,
    left_out,
    on_a_table,
    output,
    walk,
)


@pytest.fixture(scope="module")
def planted():
    """Sparse counts in which gene c marks class c, and the other 56 are noise."""
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=600)
    counts = rng.poisson(0.2 + 3 * (y[:, None] == np.arange(60)))
    cells = sp.csr_array(counts, dtype=np.float32)
    return gf.RandomForestClassifier(60, random_state=0, n_jobs=1).fit(cells, y), cells, y


def test_planted_genes_come_first(planted):
    model, cells, y = planted
    assert list(gf.impurity_importance(model, by_class=True).idxmax()) == ["x0", "x1", "x2", "x3"]
    table = gf.permutation_importance(model, cells, y)
    assert (table["importance"][:4] > 10 * table["standard_error"][:4]).all()
    assert table["importance"][4:].abs().max() < 0.01


def test_impurity_importance_is_like_scikit_learns(planted):
    _, cells, y = planted
    model = gf.RandomForestClassifier(300, random_state=0).fit(cells, y)
    theirs = ensemble.RandomForestClassifier(300, random_state=0).fit(cells, y)
    np.testing.assert_allclose(
        gf.impurity_importance(model), theirs.feature_importances_, atol=0.02
    )


@pytest.mark.parametrize("kind", ALL)
def test_classes_share_out_the_importance(kind):
    model, _ = fitted(kind)
    table = gf.impurity_importance(model, by_class=True, feature_names=GENES)
    np.testing.assert_allclose(table.sum(axis=1), model.feature_importances_, atol=1e-12)
    assert list(table.index) == GENES and (table >= 0).all(axis=None)
    assert not is_classifier(model) or list(table.columns) == list(model.classes_)


@pytest.mark.parametrize(
    "kind", [gf.RandomForestClassifier, gf.GradientBoostingClassifier, gf.AdaBoostClassifier]
)
def test_with_two_classes_a_gene_counts_for_the_class_that_it_is_high_in(kind):
    rng = np.random.default_rng(0)
    is_treated = rng.random(400) < 0.3
    table = pd.DataFrame(
        {
            "up": rng.poisson(0.3 + 2 * is_treated),
            "down": rng.poisson(2.3 - 2 * is_treated),
            "batch": np.where(rng.random(400) < 0.1 + 0.7 * is_treated, "a", "b"),
        }
    )
    model = kind(n_estimators=20, max_depth=2, random_state=0)
    model.fit(table, np.where(is_treated, "treated", "control"))
    found = gf.impurity_importance(model, by_class=True)
    assert found.loc["up", "treated"] > 10 * found.loc["up", "control"]
    assert found.loc["down", "control"] > 10 * found.loc["down", "treated"]
    assert found.loc["batch", "control"] == found.loc["batch", "treated"] > 0


def node_means(model, y):
    """Of a single tree's nodes, from the training rows: their number, and their mean target."""
    target = y[:, None] == model.classes_ if is_classifier(model) else y
    passes = np.zeros((model.forest_.n_nodes, len(X)))
    for number, row in enumerate(X):
        passes[walk(model.forest_, 0, row), number] = 1
    sizes = passes.sum(axis=1, keepdims=True)
    return sizes, passes @ target / sizes, passes @ target**2 / sizes


@pytest.mark.parametrize("kind", ["tree", "regression tree"])
def test_each_class_gets_its_own_term_of_the_impurity(kind):
    model, y = fitted(kind)
    forest, (sizes, means, squares) = model.forest_, node_means(model, y)
    terms, expected = sizes * (squares - means**2), np.zeros((8, forest.n_columns))
    for node in np.flatnonzero(~forest.is_leaf):
        left = forest.child[node]
        expected[forest.feature[node]] += terms[node] - terms[left] - terms[left + 1]
    found = gf.impurity_importance(model, by_class=True)
    np.testing.assert_allclose(found, expected / expected.sum(), atol=1e-6)


def shuffled_by_brute_force(model, rows, y, unseen):
    """(trees, rows, features): shuffle a whole column, and have the tree predict everything again.

    A row that the tree is not tested on has NaN.
    """

    def errors(tree, block):
        predicted = tree.predict(block)
        wrong = predicted != y if is_classifier(tree) else (predicted - y) ** 2
        return wrong.reshape(len(y), -1).mean(axis=1)

    increases = np.full((unseen.shape[1], *rows.shape), np.nan)
    seeds = tree_seeds(np.random.RandomState(0).randint(2**31), 0, unseen.shape[1])
    for tree, own, seed, out in zip(model.estimators_, unseen.T, seeds, increases, strict=True):
        every = np.full(len(rows), seed), 0, np.full(len(rows), len(rows)), np.arange(len(rows))
        permuted = following = drawn_index(*every, replace=False)
        while not own[permuted[own]].all():
            permuted = np.where(own[permuted], permuted, following[permuted])
        assert sorted(permuted[own]) == list(np.flatnonzero(own))
        for feature, column in enumerate(np.eye(rows.shape[1], dtype=bool)):
            change = errors(tree, np.where(column, rows[permuted], rows)) - errors(tree, rows)
            out[own, feature] = change[own]
    return increases[unseen.any(axis=0)]


@pytest.mark.parametrize("kind", BAGGED)
def test_permutation_importance_is_brute_force(kind):
    model, y = fitted(kind)
    increases = shuffled_by_brute_force(model, X, y, left_out(model, y))
    by_tree = np.nanmean(increases, axis=1)
    for rows in X, sp.csr_array(X):
        table = gf.permutation_importance(model, rows, y)
        np.testing.assert_allclose(table["importance"], by_tree.mean(axis=0), atol=1e-9)
        np.testing.assert_allclose(table["std"], by_tree.std(axis=0, ddof=1), atol=1e-9)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(2, 40), st.integers(1, 6), st.floats(0, 1))
def test_permutation_of_any_sparse_held_out_rows(seed, n_rows, n_genes, density):
    rng = np.random.default_rng(seed)
    model = gf.ExtraTreesRegressor(3, random_state=seed, n_jobs=1)
    model.fit(rng.integers(-2, 3, (40, n_genes)), rng.random(40))
    rows = rng.integers(-2, 3, (n_rows, n_genes)) * (rng.random((n_rows, n_genes)) < density)
    y = rng.random(n_rows)
    increases = shuffled_by_brute_force(model, rows, y, np.ones((n_rows, 3), bool))
    table = gf.permutation_importance(model, sp.csr_array(rows), y, held_out=True)
    by_row = increases.mean(axis=0)
    np.testing.assert_allclose(table["importance"], by_row.mean(axis=0), atol=1e-9)
    np.testing.assert_allclose(table["standard_error"], sem(by_row), atol=1e-8)


def test_a_loaded_model_keeps_its_names_and_its_bags(tmp_path):
    model, table, y = on_a_table()
    model.save(tmp_path / "model")
    found = gf.permutation_importance(gf.load(tmp_path / "model").set_params(n_jobs=2), table, y)
    assert found.equals(gf.permutation_importance(model, table, y))
    assert found["importance"].idxmax() == "donor"


@pytest.mark.parametrize("kind", ADDITIVE)
def test_contributions_sum_to_the_prediction(kind):
    model, _ = fitted(kind)
    found = gf.contributions(model, sp.csr_array(X))
    assert all(sp.issparse(values) for values in found.values.values())
    totals = np.transpose([found.base[c] + own.sum(axis=1) for c, own in found.values.items()])
    np.testing.assert_allclose(found.predicted, totals)
    if hasattr(model, "decision_function"):
        totals = expit(totals) if totals.shape[1] == 2 else softmax(totals, axis=1)
    np.testing.assert_allclose(totals, output(model, X), atol=1e-12)


@pytest.mark.parametrize("kind", ["tree", "regression tree"])
def test_contributions_are_the_steps_of_the_walk(kind):
    model, y = fitted(kind)
    means, found = node_means(model, y)[1], gf.contributions(model, X, feature_names=GENES)
    np.testing.assert_allclose(found.base, means[0], atol=1e-6)
    for row in range(20):
        path, expected = walk(model.forest_, 0, X[row]), np.zeros((8, means.shape[1]))
        np.add.at(expected, model.forest_.feature[path[:-1]], np.diff(means[path], axis=0))
        table = found.table(row).reindex(GENES, fill_value=0)
        np.testing.assert_allclose(table, expected, atol=1e-5)


def test_contributions_to_one_class_in_blocks(monkeypatch):
    model, table, _ = on_a_table()
    monkeypatch.setattr("gpuforest.budget.BLOCK_ENTRIES", 90_000)
    found = gf.contributions(model, table, classes="T")
    assert list(found.values) == ["T"] and found.predicted.index.equals(table.index)
    np.testing.assert_allclose(found.predicted["T"], model.predict_proba(table)[:, 1], atol=1e-12)


def test_refusals():
    for kind in MEDIANS:
        with pytest.raises(ValueError, match=f"cannot express the {kind}"):
            gf.contributions(fitted(kind)[0], X)
    with pytest.raises(ValueError, match="classes='DC'"):
        gf.contributions(fitted("forest")[0], X, classes="DC")
    model, y = fitted("boosting")
    with pytest.raises(ValueError, match="GradientBoostingClassifier were boosted"):
        gf.permutation_importance(model, X, y)


def test_permutation_importance_shows_its_progress_on_request(planted, capsys):
    gf.permutation_importance(*planted)
    assert capsys.readouterr().err == ""
    gf.permutation_importance(*planted, verbose=2)
    assert "0/600" in capsys.readouterr().err
