"""Exported models predict what ours do, in the other library's own code."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError

import gpuforest as gf
from tests.inspection.models import ADDITIVE, GENES, MEDIANS, X, fitted, on_a_table, output


def hard_rows(forest):
    """Rows on thresholds and halfway to the next float32, each also a step to either side."""
    rng, blocks = np.random.default_rng(0), [X, np.full((1, 8), np.nan), np.zeros((1, 8))]
    finite = ~forest.is_leaf & np.isfinite(forest.threshold)
    on = X[:200].astype(np.float32)
    for feature in np.unique(forest.feature[finite]):
        on[:, feature] = rng.choice(forest.threshold[finite & (forest.feature == feature)], 200)
    halfway = (on.astype(float) + np.nextafter(on, np.inf)) / 2
    for rows in on, on.astype(float), halfway:
        blocks += [rows, np.nextafter(rows, np.inf), np.nextafter(rows, -np.inf)]
    return np.vstack(blocks)


def by_treelite(model, rows):
    treelite = pytest.importorskip("treelite")
    exported = treelite.Model.deserialize_bytes(model.to_treelite().serialize_bytes())
    predicted = treelite.gtil.predict(exported, rows, nthread=1).reshape(len(rows), -1)
    is_binary = predicted.shape[1] == 1 and len(getattr(model, "classes_", [])) == 2
    return np.c_[1 - predicted, predicted] if is_binary else predicted


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ADDITIVE)
def test_treelite_agrees_on_thresholds_and_nan(kind, dtype):
    model, _ = fitted(kind)
    rows = hard_rows(model.forest_).astype(dtype)
    tolerance = {"rtol": 1e-6, "atol": 1e-6} if dtype == np.float32 else {"atol": 1e-12}
    if model.describe().combination.link == "softmax":  # which Treelite works out partly in float32
        tolerance["rtol"] = 1e-6
    np.testing.assert_allclose(by_treelite(model, rows), output(model, rows), **tolerance)


@pytest.mark.parametrize("kind", ADDITIVE)
def test_scikit_learn_agrees_on_thresholds_and_nan(kind):
    model, _ = fitted(kind)
    exported, rows = pickle.loads(pickle.dumps(model.to_sklearn())), hard_rows(model.forest_)
    assert type(exported).__module__.startswith("sklearn.")
    np.testing.assert_allclose(output(exported, rows), output(model, rows), atol=1e-12)
    if is_classifier(model):
        top = np.sort(model.predict_proba(rows), axis=1)
        clear = rows[top[:, -1] - top[:, -2] > 1e-9]
        np.testing.assert_array_equal(exported.predict(clear), model.predict(clear))


@pytest.mark.parametrize("kind", ADDITIVE)
def test_shap_adds_up(kind):
    shap = pytest.importorskip("shap")
    model, _ = fitted(kind)
    exported = model.to_sklearn()
    explainer = shap.TreeExplainer(exported)
    total = explainer.shap_values(X[:40]).sum(axis=1) + np.squeeze(explainer.expected_value)
    if hasattr(model, "decision_function"):
        expected = exported.decision_function(X[:40])
    else:
        expected = output(model, X[:40]).squeeze()
    np.testing.assert_allclose(total, expected, atol=1e-6)


@pytest.mark.parametrize("kind", ["forest", "binary forest", "outputs", "tree"])
def test_scikit_learn_sees_the_same_nodes(kind):
    model, _ = fitted(kind)
    exported, rows = model.to_sklearn(), sp.csr_array(np.nan_to_num(X))
    np.testing.assert_allclose(exported.feature_importances_, model.feature_importances_)
    np.testing.assert_array_equal(exported.apply(rows), model.apply(rows))


@pytest.mark.parametrize("n_levels", [6, 300])
def test_treelite_splits_on_levels(n_levels):
    model, table, _ = on_a_table(n_levels)
    codes = pd.Index(model.categories_[1]).get_indexer(table["donor"])
    rows = np.c_[table["CD3E"], np.where(codes < 0, np.nan, codes)]
    np.testing.assert_allclose(by_treelite(model, rows), model.predict_proba(table), atol=1e-12)
    assert model.to_treelite().attributes == {
        "classes": ["B", "T"],
        "feature_names": ["CD3E", "donor"],
        "levels": {"1": list(model.categories_[1])},
    }


@pytest.mark.parametrize(
    "model", [gf.DecisionTreeClassifier(), gf.RandomForestClassifier(3), gf.AdaBoostClassifier()]
)
def test_names_reach_scikit_learn_from_a_loaded_model(model, tmp_path):
    table, y = pd.DataFrame(X, columns=GENES), fitted("forest")[1]
    model.fit(table, y).save(tmp_path / "model")
    exported = gf.load(tmp_path / "model").to_sklearn()
    assert list(exported.feature_names_in_) == GENES
    assert list(exported.classes_) == ["B", "NK", "T"]
    np.testing.assert_allclose(exported.predict_proba(table), model.predict_proba(table))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    st.integers(0, 999), st.integers(1, 30), st.integers(1, 5), st.sampled_from([1e-30, 1, 1e30])
)
def test_any_small_forest_exports(seed, n_rows, n_classes, scale):
    rng = np.random.default_rng(seed)
    rows, y = rng.normal(size=(n_rows, 3)).round(1) * scale, rng.integers(n_classes, size=n_rows)
    model = gf.RandomForestClassifier(3, random_state=seed, n_jobs=1)
    expected = model.fit(rows, y, rng.random(n_rows)).predict_proba(rows)
    np.testing.assert_allclose(model.to_sklearn().predict_proba(rows), expected, atol=1e-12)
    np.testing.assert_allclose(by_treelite(model, rows), expected, atol=1e-12)


@pytest.mark.parametrize("method", ["to_sklearn", "to_treelite"])
def test_medians_and_unfitted_models_are_refused(method):
    for kind in MEDIANS:
        with pytest.raises(ValueError, match=f"cannot express the {kind} of trees"):
            getattr(fitted(kind)[0], method)()
    with pytest.raises(NotFittedError):
        getattr(gf.RandomForestClassifier(), method)()


def test_scikit_learn_refuses_levels_and_one_boosted_class():
    with pytest.raises(ValueError, match=r"categorical splits.*'donor'"):
        on_a_table()[0].to_sklearn()
    with pytest.raises(ValueError, match="single class"):
        gf.GradientBoostingClassifier(2).fit(X, np.zeros(len(X), int)).to_sklearn()
