import numpy as np
import pytest
from sklearn import ensemble, tree
from sklearn.base import clone
from sklearn.datasets import load_digits, make_friedman1
from sklearn.linear_model import LogisticRegression

import gpuforest as gf
from gpuforest_kernels.cpu import CpuBackend

X, TARGET = make_friedman1(200, 5, noise=1, random_state=0)
WEIGHTS = (X[::-1, 0] + 0.2) / (X[:, 0] + 0.2).mean()


@pytest.mark.parametrize("kind", ["Classifier", "Regressor"])
@pytest.mark.parametrize("l2", [0, 3.0])
def test_newton_boosting_equals_scikit_learns_histogram_one(kind, l2):
    y = TARGET > 14 if kind == "Classifier" else TARGET
    shared = {"max_depth": 2, "l2_regularization": l2, "min_samples_leaf": 12, "learning_rate": 0.3}
    ours = getattr(gf, f"GradientBoosting{kind}")(8, min_child_weight=0, **shared).fit(
        X, y, WEIGHTS
    )
    theirs = getattr(ensemble, f"HistGradientBoosting{kind}")(max_iter=8, **shared).fit(
        X, y, WEIGHTS
    )
    method = "predict_proba" if kind == "Classifier" else "predict"
    np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-5)


def test_a_multiclass_round_by_hand():
    x, y = np.array([[0], [0], [0], [1], [1], [1]]), np.array([0, 0, 1, 1, 2, 2])
    model = gf.GradientBoostingClassifier(1, learning_rate=1).fit(x, y)
    step = 1 / (3 * (3 / 2) * (1 / 3) * (2 / 3) + 1)
    np.testing.assert_allclose(
        model.decision_function([[0], [1]]), [[step, 0, -step], [-step, 0, step]], atol=1e-9
    )


def test_the_matrix_is_binned_and_loaded_once_and_a_round_is_one_batch(monkeypatch):
    calls = []
    for name in "load", "bin", "grow":

        def counted(*arguments, name=name, method=getattr(CpuBackend, name)):  # noqa: B008
            calls.append(len(arguments[-1].seed) if name == "grow" else name)
            return method(*arguments)

        monkeypatch.setattr(CpuBackend, name, counted)
    gf.GradientBoostingClassifier(3, backend="cpu").fit(*load_digits(return_X_y=True))
    assert calls == ["load", "bin", 10, 10, 10]


def test_early_stopping_keeps_the_best_round():
    model = gf.GradientBoostingRegressor(500, learning_rate=0.5, n_iter_no_change=5, random_state=0)
    model.fit(X, TARGET)
    assert model.forest_.n_trees == model.n_estimators_ == model.validation_loss_.argmin() + 1
    assert len(model.validation_loss_) == model.n_estimators_ + 5 < 500
    assert model.forest_.n_samples[0] == 180


def test_early_stopping_with_a_class_of_one_row():
    y = np.r_[2, TARGET[1:] > 14]
    model = gf.GradientBoostingClassifier(5, n_iter_no_change=2, validation_fraction=0.6).fit(X, y)
    assert model.predict_proba(X[:1])[0, 2] > 1e-3


def test_subsampling_and_the_least_weight_of_a_leaf():
    model = gf.GradientBoostingRegressor(
        5, subsample=0.5, min_child_weight=20, max_features_per_tree=1
    )
    forest = model.fit(X, TARGET).forest_
    assert set(forest.n_samples[forest.start[:-1]]) == {100}
    assert forest.weight.min() >= 20
    assert all(len(set(forest.select(t, t + 1).feature)) <= 2 for t in range(5))


def test_confident_rounds_without_a_penalty_stay_finite():
    model = gf.GradientBoostingClassifier(
        60, learning_rate=1, l2_regularization=0, min_child_weight=0
    )
    y = np.digitize(TARGET, [12, 17])
    assert np.isfinite(model.fit(X, y).decision_function(X)).all()
    assert model.score(X, y) == 1


@pytest.mark.parametrize("edges", [[14], [12, 17]])
def test_samme_equals_scikit_learns(edges):
    y, stump = np.digitize(TARGET, edges), tree.DecisionTreeClassifier(max_depth=1)
    ours, theirs = (
        kind(stump, n_estimators=10, learning_rate=0.7).fit(X, y, WEIGHTS)
        for kind in (gf.AdaBoostClassifier, ensemble.AdaBoostClassifier)
    )
    for name in "estimator_weights_", "estimator_errors_", "feature_importances_":
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-6)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X))


@pytest.mark.parametrize("loss", ["linear", "square", "exponential"])
def test_r2_predicts_the_weighted_median_about_as_well_as_scikit_learn(loss):
    train, test = (make_friedman1(n, 5, noise=1, random_state=n) for n in (600, 1000))
    fits = [
        [kind(loss=loss, random_state=seed).fit(*train) for seed in range(4)]
        for kind in (gf.AdaBoostRegressor, ensemble.AdaBoostRegressor)
    ]
    scores = np.mean([[model.score(*test) for model in models] for models in fits], axis=1)
    assert scores[0] > scores[1] - 0.02
    ours = fits[0][0]
    values = ours.forest_.leaf_values.toarray()[ours.apply(X) + ours.forest_.start[:-1], 0]
    median = np.quantile(
        values, 0.5, axis=1, weights=ours.estimator_weights_, method="inverted_cdf"
    )
    assert np.array_equal(ours.predict(X), median)


def test_adaboost_stops_at_a_perfect_tree_and_refuses_other_learners():
    assert gf.AdaBoostClassifier().fit(X, X[:, 0] > 0.5).forest_.n_trees == 1
    with pytest.raises(ValueError, match="not LogisticRegression"):
        gf.AdaBoostClassifier(LogisticRegression()).fit(X, TARGET > 14)


def test_adaboost_takes_a_tree_with_parameters_that_ours_lack_unless_they_are_set():
    class Later(gf.DecisionTreeClassifier):
        def __init__(self, novel=None):
            self.novel = novel

    assert gf.AdaBoostClassifier(Later(), n_estimators=1).fit(X, TARGET > 14).forest_.n_trees == 1
    with pytest.raises(ValueError, match="novel is not supported"):
        gf.AdaBoostClassifier(Later(novel=3)).fit(X, TARGET > 14)


@pytest.mark.parametrize("kind", ["Classifier", "Regressor"])
def test_adaboost_goes_on_when_weights_underflow_to_zero(kind, monkeypatch):
    """So large a learning rate multiplies some weights by more than a float can hold."""
    y, grow, n_zeros = TARGET > 14 if kind == "Classifier" else TARGET, CpuBackend.grow, []

    def counting(backend, binned, task, batch):
        n_zeros.append(np.count_nonzero(task.weights == 0))
        return grow(backend, binned, task, batch)

    monkeypatch.setattr(CpuBackend, "grow", counting)
    options = {"n_estimators": 6, "learning_rate": 300 if kind == "Regressor" else 900}
    model = getattr(gf, f"AdaBoost{kind}")(random_state=0, backend="cpu", **options)
    with np.errstate(all="raise", under="ignore"):
        predicted = model.fit(X, y).predict(X)
    assert max(n_zeros) > 0
    assert np.isfinite(model.estimator_weights_).all()
    assert np.isfinite(model.feature_importances_).all()
    assert y.min() <= predicted.min() <= predicted.max() <= y.max()
    assert model.forest_ == clone(model).set_params(backend="numpy").fit(X, y).forest_
