"""What each parameter of the trees and forests means."""

import numpy as np
import pandas as pd
import pytest
from sklearn import tree as sklearn_tree
from sklearn.datasets import make_friedman1
from sklearn.metrics import balanced_accuracy_score, r2_score

import gpuforest as gf
from gpuforest.engine.sampling import RowOrder
from tests.backends.cases import counts

X, Y = counts(300)
DENSE, TARGET = make_friedman1(200, 5, noise=1, random_state=0)


def classifier(n=10, **options):
    return gf.RandomForestClassifier(n, **{"random_state": 0} | options)


def bootstrap_counts(model, y=None, n_rows=300):
    return np.array(list(RowOrder(np.ones(n_rows, bool), y).bootstrap_counts(model._bags_, 1)))


def by_tree(model, X):
    """(rows, trees, columns), read straight from the node arrays."""
    return model.forest_.leaf_values.toarray()[model.apply(X) + model.forest_.start[:-1]]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_depth": 3},
        {"min_samples_split": 25},
        {"min_samples_split": 0.2},
        {"min_samples_leaf": 7},
        {"min_samples_leaf": 0.06},
        {"min_weight_fraction_leaf": 0.05},
        {"min_impurity_decrease": 0.15},
        {"max_leaf_nodes": 17},
        {"ccp_alpha": 0.2},
        {"ccp_alpha": 0.5, "max_leaf_nodes": 12},
        {"ccp_alpha": 1e9},
    ],
    ids=str,
)
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_a_regression_tree_equals_scikit_learns(options, n_outputs):
    y, weights = np.c_[TARGET, 9 * DENSE[:, 0]][:, :n_outputs].squeeze(), DENSE[::-1, 1] + 0.1
    ours = gf.DecisionTreeRegressor(**options).fit(DENSE, y, weights)
    theirs = sklearn_tree.DecisionTreeRegressor(**options).fit(DENSE, y, weights)
    assert (ours.get_n_leaves(), ours.get_depth()) == (theirs.get_n_leaves(), theirs.get_depth())
    np.testing.assert_allclose(ours.predict(DENSE), theirs.predict(DENSE), atol=1e-7)
    impurities = np.sort(ours.forest_.impurity), np.sort(theirs.tree_.impurity)
    np.testing.assert_allclose(*impurities, atol=1e-7)
    if options:  # A full tree has nodes of two rows, where the seed picks among equal features.
        importances = ours.feature_importances_, theirs.feature_importances_
        np.testing.assert_allclose(*importances, atol=1e-7)


@pytest.mark.parametrize("criterion", ["gini", "entropy", "log_loss"])
@pytest.mark.parametrize(
    "options",
    [{"max_depth": 3}, {"ccp_alpha": 0.03}, {"min_impurity_decrease": 0.02}, {"max_leaf_nodes": 8}],
    ids=str,
)
@pytest.mark.parametrize("class_weight", [None, {0: 3, 2: 0.5}])
def test_a_classification_tree_equals_scikit_learns(criterion, options, class_weight):
    y, weights = np.digitize(TARGET, [12, 17]), DENSE[::-1, 1] + 0.1
    ours, theirs = (
        kind(criterion=criterion, class_weight=class_weight, **options).fit(DENSE, y, weights)
        for kind in (gf.DecisionTreeClassifier, sklearn_tree.DecisionTreeClassifier)
    )
    np.testing.assert_allclose(ours.predict_proba(DENSE), theirs.predict_proba(DENSE), atol=1e-6)


def test_out_of_bag_votes_are_those_of_the_trees_that_left_a_row_out():
    model = classifier(11, oob_score=balanced_accuracy_score).fit(X, Y)
    out = bootstrap_counts(model, Y).T == 0
    scored = out.any(axis=1)
    expected = (by_tree(model, X) * out[:, :, None]).sum(1)[scored] / out.sum(1)[scored, None]
    np.testing.assert_allclose(model.oob_decision_function_[scored], expected)
    assert model.oob_score_ == balanced_accuracy_score(Y[scored], expected.argmax(axis=1))


@pytest.mark.parametrize(
    ("aggregation", "function"), [("mean", np.nanmean), ("median", np.nanmedian)]
)
def test_regression_aggregates_its_trees(aggregation, function):
    y = np.c_[TARGET, -TARGET]
    model = gf.RandomForestRegressor(30, aggregation=aggregation, oob_score=True, random_state=0)
    values = by_tree(model.fit(DENSE, y), DENSE)
    np.testing.assert_allclose(model.predict(DENSE), function(values, axis=1))
    values[bootstrap_counts(model, n_rows=200).T > 0] = np.nan
    np.testing.assert_allclose(model.oob_prediction_, function(values, axis=1))
    assert model.oob_score_ == r2_score(y, model.oob_prediction_)


def test_hard_voting_counts_each_trees_largest_class():
    model = classifier(voting="hard", max_depth=3).fit(X, Y)
    np.testing.assert_allclose(
        model.predict_proba(X), np.eye(4)[by_tree(model, X).argmax(2)].mean(1)
    )


def test_rows_never_out_of_bag_are_nan_and_not_scored():
    y = np.arange(100) % 2
    model = classifier(2, oob_score=True).fit(y[:, None], y)
    assert 20 < np.isnan(model.oob_decision_function_).all(axis=1).sum() < 60
    assert model.oob_score_ == 1


@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample"])
def test_rare_rows_go_out_of_bag_when_classes_are_balanced(class_weight):
    y = (np.arange(1000) < 10).astype(int)
    model = classifier(50, oob_score=True, class_weight=class_weight).fit(y[:, None], y)
    assert (model.oob_decision_function_[:10, 1] == 1).all()
    impurity = model.forest_.impurity[model.forest_.start[:-1]]
    assert impurity.mean() == pytest.approx(0.5, abs=1e-6 if "sub" in class_weight else 0.03)


@pytest.mark.parametrize(
    "model",
    [
        classifier(class_weight="balanced", min_samples_leaf=0.01, max_samples=0.8, max_bins=4),
        gf.RandomForestRegressor(5, random_state=0, min_weight_fraction_leaf=0.01),
        gf.GradientBoostingClassifier(3, random_state=0, subsample=0.5, n_iter_no_change=2),
        gf.AdaBoostClassifier(n_estimators=3, random_state=0),
    ],
)
def test_zero_weight_takes_no_part_and_scale_changes_nothing(model):
    weights = np.random.default_rng(1).choice([0, 1, 2.5, 7], 300)
    kept, predict = weights > 0, getattr(model, "predict_proba", model.predict)
    model.fit(X[kept], Y[kept], weights[kept])
    expected = predict(X)
    for scaled in weights, weights / weights.sum(), weights * 1e20:
        model.fit(X.multiply(np.where(kept, 1, 3.3)[:, None]), np.where(kept, Y, 0), scaled)
        np.testing.assert_allclose(predict(X), expected, atol=1e-9)


@pytest.mark.parametrize(("max_samples", "n"), [(0.5, 150), (40, 40)])
def test_subsampling_without_replacement(max_samples, n):
    model = classifier(bootstrap=False, max_samples=max_samples, oob_score=True).fit(X, Y)
    draws = bootstrap_counts(model, Y)
    assert (draws.max(), set(draws.sum(axis=1))) == (1, {n})
    assert len(np.unique(draws, axis=0)) == 10
    assert model.oob_score_ > 0.5


def test_a_cap_on_each_class():
    y = np.repeat([2, 0, 1], [279, 20, 1])
    options = {"bootstrap": False, "max_samples": 0.8, "class_weight": "balanced"}
    model = classifier(max_samples_per_class=30, **options).fit(X, y)
    assert {tuple(np.bincount(y, draws)) for draws in bootstrap_counts(model, y)} == {(16, 1, 30)}
    assert model.forest_.impurity[0] == pytest.approx(2 / 3)


def test_each_tree_keeps_to_its_own_features():
    forest = classifier(20, max_features_per_tree=3).fit(X, Y).forest_
    used = [frozenset(forest.select(t, t + 1).feature) - {-1} for t in range(20)]
    assert max(map(len, used)) == 3
    assert len(set(used)) > 15


def test_lists_spread_every_combination_over_the_trees():
    forest = (
        classifier(9, max_depth=[2, None], min_samples_leaf=(1, 9), max_features=["sqrt", 1.0])
        .fit(X, Y)
        .forest_
    )
    settings = [(f, d, leaf) for f in ("sqrt", 1.0) for d in (2, None) for leaf in (1, 9)]
    for tree in range(9):
        f, d, leaf = settings[tree % 8]
        plain = classifier(9, max_features=f, max_depth=d, min_samples_leaf=leaf).fit(X, Y)
        assert forest.select(tree, tree + 1) == plain.forest_.select(tree, tree + 1)


def test_warm_start_gives_the_forest_of_one_fit():
    options = {"oob_score": True, "max_depth": [2, 4, None], "class_weight": "balanced_subsample"}
    model = (
        classifier(4, warm_start=True, **options).fit(X, Y).set_params(n_estimators=11).fit(X, Y)
    )
    whole = classifier(11, **options).fit(X, Y)
    assert (model.forest_, model.oob_score_) == (whole.forest_, whole.oob_score_)
    with pytest.warns(UserWarning, match="does not fit new trees"):
        model.fit(X, Y)
    for n, y, message in (5, Y, "at least 11"), (12, Y + 1, "same classes"), (12, Y[::-1], "rows"):
        with pytest.raises(ValueError, match=message):
            model.set_params(n_estimators=n).fit(X, y)
    assert model.forest_ == whole.forest_


def test_a_refit_forgets_the_earlier_one():
    model = classifier(oob_score=True).fit(X, Y).set_params(oob_score=False).fit(X, Y)
    assert not hasattr(model, "oob_score_")


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"criterion": "poisson"}, "criterion"),
        ({"monotonic_cst": [1] * 12}, "monotonic_cst"),
        ({"class_weight": [{0: 1}]}, "class_weight"),
        ({"class_weight": {0: -1}}, "class_weight"),
        ({"bootstrap": False, "oob_score": True}, "oob_score"),
        ({"bootstrap": False, "max_samples": 301}, "max_samples"),
        ({"max_samples": 10**10}, "draws for one tree"),
        ({"max_depth": [3, 0]}, "max_depth"),
        ({"max_features": []}, "max_features"),
        ({"max_bins": 256}, "max_bins"),
        ({"backend": "tpu"}, "backend"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(options, name):
    with pytest.raises(ValueError, match=name):
        classifier(**options).fit(X, Y)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a", "b", np.nan, "a"], "NaN"),
        (["a", "b", None, "a"], "NaN"),
        (pd.Categorical(["a", "b", None, "a"]), "NaN"),
        (pd.array([1, 2, None, 1], dtype="Int64"), "NaN"),
        (np.eye(4, dtype=int), "Multi-output"),
        ([0.5, 1.5, 2.5, 3.5], "continuous"),
        ([0, 1, 0], "inconsistent"),
    ],
)
def test_bad_labels_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        classifier().fit(np.eye(4), y)


@pytest.mark.parametrize("order", [["2", "10", "1", "3"], ["unused", "3", "1", "10", "2"]])
def test_neither_the_names_nor_the_order_of_categories_matter(order):
    names = np.array(["2", "10", "1", "3"])
    model = classifier().fit(X, pd.Series(pd.Categorical(names[Y], order)))
    assert sorted(model.classes_) == sorted(names)
    by_name = pd.DataFrame(model.predict_proba(X), columns=model.classes_)
    assert np.array_equal(by_name[names], classifier().fit(X, Y).predict_proba(X))


def test_columns_in_another_order_are_refused():
    table = pd.DataFrame(DENSE, columns=list("abcde"))
    with pytest.raises(ValueError, match="same order"):
        gf.RandomForestRegressor(2).fit(table, TARGET).predict(table[list("edcba")])


@pytest.mark.parametrize(
    ("X", "y"), [([[1.0]], [7]), (np.eye(3), [7, 7, 7]), (np.zeros((3, 2)), [7, 7, 7])]
)
def test_degenerate_input(X, y):
    for model in classifier(), gf.RandomForestRegressor(3):
        assert model.fit(X, y).predict(X).tolist() == y
        assert not model.feature_importances_.any()


def test_a_thousand_classes():
    y = np.arange(3000) % 1000
    X = np.c_[y // 40, y % 40]
    assert gf.ExtraTreesClassifier(3).fit(X, y).score(X, y) == 1
