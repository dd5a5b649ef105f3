"""scikit-learn estimators: parameters in, a plan for the engine out.

`Estimator` has what all of them share, and `TreeModel` what those of one `Forest` do. Each public
tree estimator then joins what it predicts, `TreeClassifier` or `TreeRegressor`, to how its trees
are grown: `Averaging`, `AdaBoost` or `GradientBoosting`.
"""
