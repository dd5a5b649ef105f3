"""scikit-learn estimators: parameters in, a plan for the engine out.

`Estimator` is the base of them all, and `TreeModel` of those that are one `Forest`. Each public
tree estimator joins a mixin for what it predicts, `TreeClassifier` or `TreeRegressor`, to how its
trees are grown: `Averaging`, `AdaBoost` or `GradientBoosting`.
"""
