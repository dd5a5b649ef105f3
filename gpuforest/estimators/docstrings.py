"""The descriptions of the parameters and attributes that estimators share, each written once."""

from gpuforest.docstrings import shared_parameters

_DATA = {
    "X": """Rows by features: an array, a sparse matrix, a DataFrame, an AnnData, or a matrix on
        disk. NaN is a missing value. An AnnData's genes are matched by name.""",
    "y": """Each row's class or target. For an AnnData, it may be the name of a column of `obs`.""",
    "sample_weight": """Each row's weight, or for an AnnData the name of a column of `obs`. A row of
        weight zero takes no part in anything.""",
    "layer": "The layer of an AnnData to read in place of its `X`, to fit and to predict.",
    "groups": """Each row's donor or other group, or for an AnnData the name of a column of `obs`.
        Each tree then draws whole groups, so that all out-of-bag results hold for new groups.""",
}

_TREES = {
    "criterion": """The impurity that a split lowers. For classes it is "gini", or "entropy", which
        is also called "log_loss". For regression it is "squared_error".""",
    "splitter": """Whether a split takes each feature's "best" threshold, or a "random" one.""",
    "max_depth": "The most splits from the root to a leaf, or None for no limit.",
    "min_samples_split": """The fewest rows that a node needs to be split, as a count or a share of
        all. A row counts as often as the tree drew it.""",
    "min_samples_leaf": "The fewest rows in a leaf, as a count or a share of all.",
    "min_weight_fraction_leaf": "The least share of the tree's weight in a leaf.",
    "min_impurity_decrease": """The least that a split must lower the impurity, times its node's
        share of the tree's weight.""",
    "max_features": """How many random features each split tries: a count, a share, "sqrt", "log2",
        None for all, or "auto" for a third but at least 30.""",
    "max_features_per_tree": """A count or share of the features, drawn once for each tree, which
        sees no others. `max_features` then refers to these.""",
    "max_leaf_nodes": "The most leaves in a tree. The splits that gain most are kept.",
    "ccp_alpha": "The cost of a leaf in cost-complexity pruning. At 0, nothing is pruned.",
    "monotonic_cst": "Must be None. It is here so that scikit-learn's parameters can be passed on.",
    "class_weight": """A dict of each class's weight; "balanced", to give all classes the same total
        weight; or "balanced_subsample", to do so within the rows that each tree draws.""",
    "max_bins": "The most bins for a numeric feature, from 3 to 255. Splits lie between bins.",
}

_FORESTS = {
    "n_estimators": """The number of trees. Where `max_features`, `max_depth` or `min_samples_leaf`
        are lists, the trees take every combination of the listed values in turn.""",
    "bootstrap": "Whether each tree draws its rows with replacement.",
    "max_samples": """How many rows each tree draws, as a count or a share. With `bootstrap=False`,
        they are drawn without replacement.""",
    "max_samples_per_class": """If given, each class is drawn on its own: its share of
        `max_samples`, but at least one row and at most this many.""",
    "oob_score": """Whether to predict each training row by the trees that did not draw it, and to
        score that. It may be a function of the true and the predicted values.""",
    "voting": """With "soft", a tree gives its leaf's class shares. With "hard", it gives one vote
        to the largest class.""",
    "aggregation": """Whether to predict the "mean" or the "median" of the trees.""",
    "warm_start": "Whether `fit` keeps the trees that there are, and adds up to `n_estimators`.",
}

_BOOSTERS = {
    "learning_rate": "What each tree's part in the prediction is multiplied by.",
    "l2_regularization": "A leaf predicts -sum(gradient) / (sum(hessian) + l2_regularization).",
    "min_child_weight": "The least sum of hessians in a leaf.",
    "subsample": "The share of the rows that each tree draws, without replacement.",
    "n_iter_no_change": """If given, stop once the loss on held-out rows has not fallen by `tol` for
        this many rounds, and keep the rounds up to the best one.""",
    "validation_fraction": "The share of the rows that early stopping holds out.",
    "tol": "The least fall in the held-out loss that counts as one.",
}

_STACKS = {
    "estimators": """The members, as a list of (name, estimator). One set to "drop" is left
        out.""",
    "cv": """How to cross-validate the members that have no out-of-bag rows: a number of folds, by
        default 5, or a scikit-learn splitter.""",
    "passthrough": "Whether the final estimator also sees X.",
}

_ATTRIBUTES = {
    "forest_": "The trees, as a `Forest` of flat node arrays.",
    "estimators_": "The same trees, each as a fitted decision tree.",
    "classes_": "The sorted classes.",
    "n_features_in_": "The number of columns of X.",
    "feature_names_in_": "Their names, if they had any.",
    "feature_importances_": "Each feature's share of the decrease in impurity.",
    "categories_": "For each categorical column of a DataFrame, by position, its categories.",
    "backend_": "The backend that grew the trees.",
    "oob_score_": "With `oob_score`, the accuracy or R^2 of the out-of-bag predictions.",
    "oob_decision_function_": """With `oob_score`, each training row's out-of-bag probabilities.
        They are NaN for a row that every tree drew.""",
    "oob_prediction_": """With `oob_score`, each training row's out-of-bag prediction. It is NaN for
        a row that every tree drew.""",
    "estimator_weights_": "The weight of each tree.",
    "estimator_errors_": "The weighted error of each tree, in the round that grew it.",
    "baseline_": "The raw score before any tree. The leaf values of `forest_` add to it.",
    "n_estimators_": "The number of rounds that were kept.",
    "validation_loss_": "With early stopping, the held-out loss after each round that was grown.",
    "named_estimators_": "The fitted members, by name. `estimators_` has them as a list.",
    "final_estimator_": "The fitted final estimator.",
    "stack_method_": "For each member, the method whose output the final estimator sees.",
}

DESCRIPTIONS = _DATA | _TREES | _FORESTS | _BOOSTERS | _STACKS | _ATTRIBUTES
documented = shared_parameters(**DESCRIPTIONS)
