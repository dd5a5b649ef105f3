"""Fits on which every backend must equal cpu. `scale` multiplies their rows."""

from itertools import product

import numpy as np
import pandas as pd
import scipy.sparse as sp
from hypothesis import strategies as st
from sklearn.base import clone

import gpuforest as gf
from benchmarks.meters import using


def counts(n_rows, n_features=12, n_classes=4, seed=0):
    """Sparse, with ties, and with labels that can be learned in part."""
    rng = np.random.default_rng(seed)
    y = rng.integers(n_classes, size=n_rows)
    X = rng.poisson(rng.gamma(0.5, 1, (n_classes, n_features))[y])
    return sp.csr_array(np.log1p(X / rng.integers(1, 4, (n_rows, 1)))), y


def awkward(n_rows, seed=0):
    """Dense, with every kind of column that binning tells apart, and a continuous target."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 10))
    y = X[:, 0] + np.sin(3 * X[:, 1]) + X[:, 2] * X[:, 3] + rng.normal(0, 0.3, n_rows)
    X[rng.random(n_rows) < 0.5, 1] = 0
    X[:, 2] = np.round(X[:, 2])
    X[:, 3] = np.minimum(X[:, 3], 0.1)
    X[:, 4] = -np.abs(X[:, 4]) * (rng.random(n_rows) < 0.3)
    X[:, 5], X[:, 6] = 0, 7
    X[:, :5][rng.random((n_rows, 5)) < 0.1] = np.nan
    X[:, 7] = np.where(y > 1, np.nan, 1)
    X[:, 8] = np.nan
    return X, y


def table(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    few, many, number = (
        rng.integers(5, size=n_rows),
        rng.integers(90, size=n_rows),
        rng.random(n_rows),
    )
    y = few % 2 + (many % 3 == 0) + number
    X = pd.DataFrame({"few": few.astype(str), "many": pd.Categorical(many), "number": number})
    return X.mask(rng.random(X.shape) < 0.1), y


def weights(n_rows):
    rng = np.random.default_rng(1)
    return 10 ** rng.uniform(-6, 6, n_rows) * (rng.random(n_rows) < 0.9)


def gini(scale):
    return gf.RandomForestClassifier(9, oob_score=True), *counts(200 * scale), None


def entropy_with_nan_and_weights(scale):
    X, y = awkward(150 * scale)
    model = gf.RandomForestClassifier(2, criterion="entropy", max_bins=8, min_samples_leaf=2)
    return model, X, np.digitize(y, [-1, 0, 1]), weights(len(y))


def regression_with_nan_and_weights(scale):
    X, y = awkward(150 * scale)
    return gf.RandomForestRegressor(2, max_bins=40), X, y + 1e9, weights(len(y))


def several_outputs(scale):
    X, y = awkward(120 * scale)
    model = gf.BaggedTreesRegressor(2, min_samples_leaf=3, aggregation="median", oob_score=True)
    return model, sp.csr_array(X), np.c_[y, np.sign(y), y**2], None


def limits(scale):
    model = gf.RandomForestClassifier(
        4,
        min_samples_split=9,
        min_weight_fraction_leaf=0.02,
        min_impurity_decrease=0.004,
        max_depth=[3, None],
        max_features=[1, 0.9],
        class_weight="balanced_subsample",
    )
    return model, *counts(200 * scale), None


def three_hundred_classes(scale):
    X, _ = counts(400 * scale, 4)
    return gf.RandomForestClassifier(1, max_depth=4), X, np.arange(X.shape[0]) % 300, None


def depth_over_one_hundred(scale):
    X = sp.eye_array(240, format="csr")
    return gf.DecisionTreeClassifier(max_features=1), X, np.arange(240) % 2, None


def one_gene_among_zeros(scale):
    X, y = sp.lil_array((60, 150)), np.arange(60) % 3
    X[:, 77] = y[:, None]
    return gf.RandomForestClassifier(2, max_features=1), X, y, None


def nothing_stored(scale):
    return gf.RandomForestClassifier(2), sp.csr_array((40, 3)), np.arange(40) % 2, None


def rare_features(scale):
    """Most features have too few values for a bitmap."""
    rng = np.random.default_rng(0)
    X = sp.random_array((700 * scale, 3000), density=0.002 / scale, format="lil", rng=rng)
    y = rng.integers(3, size=X.shape[0])
    X[np.flatnonzero(y == 1)[:50], 5] = np.nan
    return gf.RandomForestClassifier(4, max_features=0.3, max_depth=3), X, y, None


def random_thresholds(scale):
    X, y = awkward(150 * scale)
    model = gf.ExtraTreesClassifier(3, max_samples=0.8, max_samples_per_class=30 * scale)
    return model.set_params(voting="hard", oob_score=True), X, np.digitize(y, [-1, 1]), None


def random_thresholds_in_regression(scale):
    model = gf.ExtraTreesRegressor(2, max_features_per_tree=6, max_bins=16, max_leaf_nodes=30)
    return model, *awkward(100 * scale), None


def categories_of_classes(scale):
    X, y = table(150 * scale)
    return gf.RandomForestClassifier(2, max_features=2), X, y.astype(int), None


def categories_in_regression(scale):
    X, y = table(100 * scale)
    return gf.DecisionTreeRegressor(min_samples_leaf=4), X, np.c_[y % 1, y], weights(len(y)) ** 0.1


def random_categories(scale):
    X, y = table(80 * scale)
    return gf.ExtraTreesClassifier(2), X, y > 1.2, None


def boosted_classes(scale):
    model = gf.GradientBoostingClassifier(3, subsample=0.7, max_features_per_tree=0.8)
    return model, *counts(150 * scale), None


def boosted_regression(scale):
    X, y = awkward(150 * scale)
    return gf.GradientBoostingRegressor(3, l2_regularization=5, n_iter_no_change=2), X, y, None


def adaboost_classes(scale):
    return gf.AdaBoostClassifier(n_estimators=4, max_depth=2), *counts(100 * scale), None


def adaboost_regression(scale):
    return gf.AdaBoostRegressor(n_estimators=3), *table(100 * scale), None


CASES = [
    gini,
    entropy_with_nan_and_weights,
    regression_with_nan_and_weights,
    several_outputs,
    limits,
    three_hundred_classes,
    depth_over_one_hundred,
    one_gene_among_zeros,
    nothing_stored,
    rare_features,
    random_thresholds,
    random_thresholds_in_regression,
    categories_of_classes,
    categories_in_regression,
    random_categories,
    boosted_classes,
    boosted_regression,
    adaboost_classes,
    adaboost_regression,
]


# The family, the criterion, whether rows are weighted, and whether a feature is categorical.
KINDS = list(
    product(
        ["RandomForest", "ExtraTrees"], ["gini", "entropy", "squared_error"], *[[False, True]] * 2
    )
)


@st.composite
def small_fits(draw, kinds=KINDS):
    """Any mix of options, on a few rows with many ties."""
    rng, n_rows = np.random.default_rng(draw(st.integers(0, 999))), draw(st.integers(1, 70))
    values = [0, 0, 0, 0, 1, 2, -1, 1e-45, 3e38, -3e38, np.nan, *rng.normal(size=8)]
    X = rng.choice(values[: draw(st.integers(5, len(values)))], (n_rows, draw(st.integers(1, 6))))
    options = {
        "bootstrap": draw(st.booleans()),
        "max_bins": draw(st.sampled_from([3, 5, 255])),
        "max_features": draw(st.integers(1, 6)),
        "min_samples_leaf": draw(st.integers(1, 3)),
        "min_weight_fraction_leaf": draw(st.sampled_from([0, 0.1])),
    }
    family, criterion, is_weighted, is_categorical = draw(st.sampled_from(kinds))
    kind = "Regressor" if criterion == "squared_error" else "Classifier"
    if is_categorical:
        X = pd.DataFrame(X).astype({0: "category"})
    sample_weight = 10 ** rng.uniform(-6, 6, n_rows) if is_weighted else None
    model = getattr(gf, family + kind)(2, criterion=criterion, **options)
    return model, X, rng.integers(4, size=n_rows), sample_weight


def outcome(model, X, y, sample_weight):
    model = clone(model).set_params(random_state=0, backend="cpu").fit(X, y, sample_weight)
    results = model.forest_.trees._asdict() | {"apply": model.apply(X)}
    results["prediction"] = getattr(model, "predict_proba", model.predict)(X)
    return results | {name: value for name, value in vars(model).items() if name[:4] == "oob_"}


def assert_equals_cpu(backend, model, X, y, sample_weight):
    expected = outcome(model, X, y, sample_weight)
    with using(backend):
        actual = outcome(model, X, y, sample_weight)
    for name in expected:
        np.testing.assert_array_equal(actual[name], expected[name], err_msg=name, strict=True)
        assert np.asarray(actual[name]).tobytes() == np.asarray(expected[name]).tobytes(), name
