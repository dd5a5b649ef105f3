"""Small fitted models of every kind, and a plain walk down their trees to check against."""

from functools import cache

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

import gpuforest as gf
from gpuforest.engine.sampling import RowOrder

GENES = [f"gene{number}" for number in range(8)]
TYPES = np.array(["B", "NK", "T"])

_rng = np.random.default_rng(0)
_codes = _rng.integers(3, size=240)
X = _rng.gamma(2, size=(240, 8)) * (_rng.random((240, 8)) < 0.6)
X[np.arange(240), _codes] += 2 * _rng.random(240) + 0.5
TARGETS = {
    "classes": TYPES[_codes],
    "binary": np.where(_codes == 1, "NK", "other"),
    "number": X[:, 0] - X[:, 1] + _rng.normal(0, 0.3, 240),
    "numbers": np.c_[X[:, 0] + _rng.normal(0, 0.3, 240), 10 * X[:, 3]],
}
X[_rng.random(X.shape) < 0.04] = np.nan
X[(_codes == 2) & (_rng.random(240) < 0.5), 7] = np.nan  # so that some splits ask only for NaN

_KINDS = {
    "forest": (gf.RandomForestClassifier(12, min_samples_leaf=3), "classes"),
    "binary forest": (gf.RandomForestClassifier(12, criterion="entropy"), "binary"),
    "hard votes": (gf.RandomForestClassifier(12, max_depth=3, voting="hard"), "classes"),
    "balanced": (
        gf.BaggedTreesClassifier(9, class_weight="balanced", max_samples_per_class=40),
        "classes",
    ),
    "regression": (gf.RandomForestRegressor(12), "number"),
    "outputs": (gf.ExtraTreesRegressor(9, max_samples=0.6, max_depth=6), "numbers"),
    "median": (gf.RandomForestRegressor(12, aggregation="median"), "numbers"),
    "extra trees": (gf.ExtraTreesClassifier(5), "classes"),
    "tree": (gf.DecisionTreeClassifier(), "classes"),
    "regression tree": (gf.DecisionTreeRegressor(max_depth=4), "numbers"),
    "adaboost": (gf.AdaBoostClassifier(n_estimators=8, max_depth=2), "classes"),
    "binary adaboost": (gf.AdaBoostClassifier(n_estimators=8), "binary"),
    "weighted median": (gf.AdaBoostRegressor(n_estimators=8), "number"),
    "boosting": (gf.GradientBoostingClassifier(5), "classes"),
    "binary boosting": (gf.GradientBoostingClassifier(8, subsample=0.7), "binary"),
    "boosted regression": (gf.GradientBoostingRegressor(8), "number"),
}
ALL = list(_KINDS)
BAGGED = ALL[:7]
MEDIANS = ["median", "weighted median"]
ADDITIVE = [kind for kind in ALL if kind not in MEDIANS]


@cache
def fitted(kind):
    """A model that was fitted on X, and its y."""
    model, target = _KINDS[kind]
    model = clone(model).set_params(random_state=0, n_jobs=1)
    return model.fit(X, TARGETS[target]), TARGETS[target]


@cache
def on_a_table(n_levels=6):
    """A forest with names, categorical splits and missing levels, with its table and its y."""
    rng = np.random.default_rng(1)
    level = rng.permutation(np.arange(max(300, 3 * n_levels)) % n_levels)
    table = pd.DataFrame({"CD3E": rng.normal(size=len(level)), "donor": [f"d{k}" for k in level]})
    table.index = [f"cell{number}" for number in table.index]
    y = pd.Series(np.where((level % 2 == 0) ^ (table["CD3E"] > 1), "T", "B"), table.index)
    table.loc[table.index[::25], "donor"] = None
    return gf.RandomForestClassifier(10, random_state=0, n_jobs=1).fit(table, y), table, y


def output(model, rows):
    """(rows, columns) of probabilities or predictions."""
    predicted = model.predict_proba(rows) if is_classifier(model) else model.predict(rows)
    return predicted.reshape(len(predicted), -1)


def walk(forest, tree, row):
    """The nodes that a row of numbers passes, counted from the start of the forest."""
    path = [root := forest.start[tree]]
    while forest.feature[node := path[-1]] >= 0:
        value = np.float32(row[forest.feature[node]])
        left = forest.missing_left[node] if np.isnan(value) else value <= forest.threshold[node]
        path.append(root + forest.child[node] + (not left))
    return path


def left_out(model, y):
    """bool (rows, trees)."""
    labels = np.searchsorted(model.classes_, y) if is_classifier(model) else None
    order = RowOrder(np.ones(len(y), bool), labels)
    return np.array(list(order.bootstrap_counts(model._bags_, 1))).T == 0
