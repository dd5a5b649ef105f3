"""Error curves, strength and spread, against smaller forests and the definitions."""

import numpy as np
import pytest
from sklearn.base import clone, is_classifier

import gpuforest as gf
from tests.inspection.models import ALL, BAGGED, TARGETS, X, fitted, left_out, output


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr("gpuforest.budget.BLOCK_ENTRIES", 3200)


def error(predicted, y):
    return np.mean(predicted != y if y.dtype.kind == "U" else (predicted - y) ** 2)


@pytest.mark.parametrize("kind", BAGGED)
def test_the_curve_is_the_out_of_bag_error_of_smaller_forests(kind):
    model, y = fitted(kind)
    curve, unseen = gf.error_curve(model, X, y), left_out(model, y)
    for n_trees in 1, 4, model.n_estimators:
        smaller = clone(model).set_params(n_estimators=n_trees, oob_score=True).fit(X, y)
        rows = unseen[:, :n_trees].any(axis=1)
        if is_classifier(model):
            expected = 1 - smaller.oob_score_
        else:
            expected = error(smaller.oob_prediction_[rows], y[rows])
        assert curve.loc[n_trees, "ensemble"] == pytest.approx(expected)
    alone = zip(model.estimators_, unseen.T, strict=True)
    np.testing.assert_allclose(curve["tree"], [error(t.predict(X[r]), y[r]) for t, r in alone])


@pytest.mark.parametrize("kind", ALL)
def test_the_curve_on_held_out_rows(kind):
    model, y = fitted(kind)
    rows = X * 1.3
    curve = gf.error_curve(model, rows, y, held_out=True)
    assert curve["ensemble"].iloc[-1] == pytest.approx(error(model.predict(rows), y))
    assert ("tree" in curve) == ("Gradient" not in type(model).__name__)
    if len(curve) > 1:
        smaller = clone(model).set_params(n_estimators=3).fit(X, y)
        assert curve["ensemble"].iloc[2] == pytest.approx(error(smaller.predict(rows), y))


def test_rows_without_weight_and_warm_starts():
    y, weights = TARGETS["classes"], np.arange(240) % 4
    model = gf.RandomForestClassifier(5, oob_score=True, warm_start=True, random_state=0)
    model.fit(X, y, weights).set_params(n_estimators=11).fit(X, y, weights)
    curve = gf.error_curve(model, X, y, sample_weight=weights)
    assert curve.loc[11, "ensemble"] == pytest.approx(1 - model.oob_score_)
    with pytest.raises(ValueError, match="sample_weight"):
        gf.error_curve(model, X, y)


@pytest.mark.parametrize("kind", ["forest", "regression"])
def test_other_rows_are_not_taken_for_out_of_bag(kind):
    model, y = fitted(kind)
    for rows, truth in (X[::-1], y), (np.log1p(X), y), (X[:100], y[:100]):
        with pytest.raises(ValueError, match="that all of the trees were grown on"):
            gf.error_curve(model, rows, truth)
    with pytest.raises(ValueError, match="X has 240 rows, and y has 100"):
        gf.error_curve(model, X, y[:100])


@pytest.mark.parametrize("family", [gf.RandomForestClassifier, gf.ExtraTreesClassifier])
@pytest.mark.parametrize(
    "options",
    [{"max_bins": 4}, {"ccp_alpha": 0.01}, {"class_weight": {"B": 0}}, {"max_leaf_nodes": 5}],
)
def test_the_training_rows_are_always_recognised(family, options):
    y = TARGETS["classes"]
    model = family(6, bootstrap=True, oob_score=True, random_state=0, **options).fit(X, y)
    assert gf.error_curve(model, X, y).loc[6, "ensemble"] == pytest.approx(1 - model.oob_score_)


@pytest.mark.parametrize("kind", ["extra trees", "tree", "adaboost", "boosting"])
def test_models_without_out_of_bag_rows_say_so(kind):
    model, y = fitted(kind)
    with pytest.raises(ValueError, match=f"{type(model).__name__} has no out-of-bag rows"):
        gf.error_curve(model, X, y)


@pytest.mark.parametrize("kind", ["forest", "binary forest"])
def test_strength_and_correlation_follow_breimans_appendix(kind):
    model, y = fitted(kind)
    unseen, votes = left_out(model, y), np.transpose([t.predict(X) for t in model.estimators_])
    margins, rivals = [], np.empty_like(y)
    for row in np.flatnonzero(unseen.any(axis=1)):
        shares = {name: np.mean(votes[row, unseen[row]] == name) for name in model.classes_}
        own = shares.pop(y[row])
        rivals[row] = max(shares, key=shares.get)
        margins.append(own - shares[rivals[row]])
    p1, p2 = (np.mean(votes == labels[:, None], axis=0, where=unseen) for labels in (y, rivals))
    correlation = np.var(margins) / np.sqrt(p1 + p2 - (p1 - p2) ** 2).mean() ** 2

    found = gf.strength_and_correlation(model, X, y)
    np.testing.assert_allclose(found.margins.dropna(), margins, atol=1e-12)
    assert (found.strength, found.correlation) == pytest.approx((np.mean(margins), correlation))
    assert found.bound > np.mean(np.array(margins) < 0)


def test_identical_trees_have_correlation_one():
    y = TARGETS["classes"]
    model = gf.BaggedTreesClassifier(3, bootstrap=False, max_depth=1).fit(X, y)
    assert gf.strength_and_correlation(model, X, y, held_out=True).correlation == pytest.approx(1)


@pytest.mark.parametrize("kind", ["regression", "outputs", "median"])
def test_spread_is_that_of_the_single_trees(kind):
    model, _ = fitted(kind)
    table = gf.tree_spread(model, X, share=0.5)
    each = np.array([tree.predict(X) for tree in model.estimators_])
    np.testing.assert_allclose(table["prediction"], output(model, X).squeeze())
    np.testing.assert_allclose(table["std"], each.std(axis=0), atol=1e-12)
    np.testing.assert_allclose([table["low"], table["high"]], np.quantile(each, [0.25, 0.75], 0))


def test_refusals():
    (forest, labels), (regression, y) = fitted("forest"), fitted("regression")
    with pytest.raises(ValueError, match="needs a regressor"):
        gf.tree_spread(forest, X)
    with pytest.raises(ValueError, match="share"):
        gf.tree_spread(regression, X, share=90)
    with pytest.raises(ValueError, match="needs a classifier"):
        gf.strength_and_correlation(regression, X, y)
    with pytest.raises(ValueError, match=r"not fitted on the classes \['DC'\]"):
        gf.error_curve(forest, X, np.where(labels == "B", "DC", labels), held_out=True)
