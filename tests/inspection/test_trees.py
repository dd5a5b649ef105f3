"""Paths, single trees and rules, against a plain walk and against scikit-learn."""

import re

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import gpuforest as gf
from tests.inspection.models import ALL, GENES, X, fitted, on_a_table, output, walk


@pytest.mark.parametrize("kind", ALL)
def test_decision_path_is_the_walk(kind):
    model, _ = fitted(kind)
    forest, paths = model.forest_, model.decision_path(sp.csr_array(X[:25]))
    if "DecisionTree" not in type(model).__name__:
        paths, first_nodes = paths
        np.testing.assert_array_equal(first_nodes, forest.start)
    assert paths.shape == (25, forest.n_nodes) and (paths.data == 1).all()
    for row, nodes in zip(X, paths.tolil().rows, strict=False):
        assert nodes == [node for t in range(forest.n_trees) for node in walk(forest, t, row)]


def test_decision_path_is_scikit_learns():
    model, _ = fitted("forest")
    ours, theirs = model.decision_path(X), model.to_sklearn().decision_path(X)
    np.testing.assert_array_equal(ours[0].toarray(), theirs[0].toarray())
    np.testing.assert_array_equal(ours[1], theirs[1])


@pytest.mark.parametrize("kind", ["forest", "balanced", "regression", "outputs", "tree"])
def test_single_trees_average_to_the_forest(kind):
    model, _ = fitted(kind)
    each = [output(tree, X) for tree in model.estimators_]
    np.testing.assert_allclose(np.mean(each, axis=0), output(model, X))
    assert np.shares_memory(model.estimators_[-1].forest_.trees.splits, model.forest_.trees.splits)


def test_single_trees_add_up_to_the_booster():
    model, _ = fitted("boosting")
    steps = np.array([tree.predict(X) for tree in model.estimators_]).reshape(5, 3, -1)
    np.testing.assert_allclose(steps.sum(axis=0).T + model.baseline_, model.decision_function(X))


@pytest.mark.parametrize("kind", ALL)
def test_a_single_tree_can_be_saved_and_printed(kind, tmp_path):
    model, _ = fitted(kind)
    tree = model.estimators_[-1]
    tree.save(tmp_path / "tree")
    np.testing.assert_array_equal(gf.load(tmp_path / "tree").predict(X), tree.predict(X))
    assert not is_classifier(tree) or set(tree.predict(X)) <= set(model.classes_)
    sizes = re.findall(r": n=(\d+),", gf.export_text(model, -1, max_depth=None))
    assert sorted(map(int, sizes)) == sorted(tree.forest_.n_samples)


def test_estimators_is_a_sequence():
    trees = fitted("forest")[0].estimators_
    assert len(trees) == 12
    assert [tree.forest_ for tree in trees[9::2]] == [trees[9].forest_, trees[-1].forest_]
    with pytest.raises(IndexError, match="no tree 12"):
        trees[12]
    assert not hasattr(gf.RandomForestClassifier(), "estimators_")


def test_the_text_of_a_known_tree():
    table = pd.DataFrame({"CD3E": [0, 0, 0, 4, 4, 4], "CD8A": [0, 0, 0, 0, 0, 1]})
    model = gf.DecisionTreeClassifier().fit(table, ["B", "B", "B", "CD4", "CD4", "CD8"])
    assert gf.export_text(model).replace(" or NaN", "").splitlines() == [
        "all rows: n=6, gini 0.611; 50% B, 33% CD4, 17% CD8",
        "|-- CD3E <= 2: n=3, gini 0; 100% B",
        "|-- CD3E > 2: n=3, gini 0.444; 67% CD4, 33% CD8",
        "|   |-- CD8A <= 0.5: n=2, gini 0; 100% CD4",
        "|   |-- CD8A > 0.5: n=1, gini 0; 100% CD8",
    ]
    assert gf.export_text(model, max_depth=1).splitlines()[-1].endswith("33% CD8 [+]")


def holds(rule, value):
    """Read a rule as a person would."""
    if pd.isna(value):
        return rule.endswith("NaN")
    _, verb, rest = rule.removesuffix(" or NaN").split(" ", 2)
    if verb == "in":
        return value in rest.strip("{}").split(", ")
    if verb == "is":
        return rest == "a number"
    return value <= float(rest) if verb == "<=" else value > float(rest)


@pytest.mark.parametrize("kind", ["forest", "boosting", "outputs"])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_a_row_obeys_its_rules(kind, form):
    model, _ = fitted(kind)
    for row in [*np.flatnonzero(np.isnan(X[:, 7]))[:3], -1]:
        rules = gf.decision_rules(model, form(X), row, tree=None, feature_names=GENES)
        values = X[row, [GENES.index(gene) for gene in rules["feature"]]]
        np.testing.assert_array_equal(rules["value"], values.astype(np.float32))
        assert all(map(holds, rules["rule"], values))
        assert list(rules.loc[0, "node"]) == walk(model.forest_, 0, X[row])[1:]


@pytest.mark.parametrize("n_levels", [6, 300])
def test_rules_name_levels(n_levels):
    model, table, _ = on_a_table(n_levels)
    rarest = np.flatnonzero(table["donor"] == model.categories_[1][-1])[0]
    for row in 0, 1, rarest:
        rules = gf.decision_rules(model, table, row, tree=None)
        assert all(map(holds, rules["rule"], table.iloc[row][rules["feature"]]))
        assert "donor" in set(rules["feature"])
    assert re.search(r"donor in \{d\d+", gf.export_text(model))


def test_a_row_of_zeros_and_a_tree_without_splits():
    model, _ = fitted("forest")
    assert (gf.decision_rules(model, sp.csr_array((2, 8)))["value"] == 0).all()
    stump = gf.DecisionTreeRegressor().fit(X, np.ones(len(X)))
    assert gf.export_text(stump) == "all rows: n=240, squared error 0; value 1"
    assert gf.decision_rules(stump, X).empty


def test_bad_arguments():
    model, _ = fitted("forest")
    with pytest.raises(ValueError, match="2 names for 8 features"):
        gf.export_text(model, feature_names=GENES[:2])
    with pytest.raises(ValueError, match="max_depth"):
        gf.export_text(model, max_depth=-1)
    with pytest.raises(IndexError, match="no row 240"):
        gf.decision_rules(model, X, 240)
    with pytest.raises(TypeError, match="not Pipeline"):
        gf.export_text(make_pipeline(model))
    with pytest.raises(NotFittedError):
        gf.export_text(gf.RandomForestClassifier())
