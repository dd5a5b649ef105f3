"""Which features matter: by the impurity that they remove, and by the error without them."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import is_classifier
from sklearn.utils import check_random_state

from gpuforest.engine import backends
from gpuforest.estimators.base import TreeModel
from gpuforest.inspection import names
from gpuforest.inspection.rerouting import Shuffle, add_rises
from gpuforest.inspection.sample import Sample, require_averaging
from gpuforest.model.forest import Forest
from gpuforest.progress import progress


def impurity_importance(
    model: TreeModel, *, by_class: bool = False, feature_names: Any = None
) -> Any:
    """`feature_importances_` as a named Series, or with `by_class` a table whose rows sum to it.

    A split's decrease is shared among the classes, or the outputs of a regressor, by how far it
    moves each, squared. For Gini and squared error, that is exactly each one's term of the sum.
    Two classes move alike, so there it goes to the class that the feature is high in.
    """
    features = names.features(model, feature_names)
    if not by_class:
        return pd.Series(model.feature_importances_, features, name="importance")

    forest, columns = model.forest_, names.outputs(model)
    if is_classifier(model) and len(model.classes_) == 2:
        shares, columns = _shares_by_direction(forest), pd.Index(model.classes_, name="class")
    else:
        shares = _shares_by_movement(forest)
    by_feature = _grouping(forest.feature.clip(0), model._node_importances(), len(features))
    table = (by_feature @ shares).toarray()
    return pd.DataFrame(table / (table.sum() or 1.0), features, columns)


def _shares_by_movement(forest: Forest) -> sp.csr_array:
    """(nodes, columns): each column's share of how far a split moves its rows' values, squared."""
    parent, values = forest.parent, forest.node_values().tocsr()
    moves = _grouping(parent, forest.weight, forest.n_nodes) @ (values - values[parent]).power(2)
    total = moves.sum(axis=1)
    return sp.diags_array(np.divide(1, total, out=np.zeros(len(total)), where=total > 0)) @ moves


def _shares_by_direction(forest: Forest) -> sp.csr_array:
    """(nodes, 2): all for the class that gains on a split's high side, or else half for each.

    The forest's last column is the second class's share, or a booster's step towards it.
    """
    second, left = forest.node_values()[:, [-1]].toarray()[:, 0], forest.left
    has_high_side = ~forest.is_leaf & np.isfinite(forest.threshold)
    direction = np.sign(second[left + has_high_side] - second[left])
    return sp.csr_array(np.c_[1 - direction, 1 + direction] / 2)


def _grouping(group: np.ndarray, weights: np.ndarray, n_groups: int) -> sp.csr_array:
    """The matrix that adds up weighted rows by group."""
    return sp.csr_array((weights, (group, np.arange(len(group)))), shape=(n_groups, len(group)))


def permutation_importance(
    model: TreeModel,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    held_out: bool = False,
    random_state: Any = 0,
    feature_names: Any = None,
    verbose: int = 1,
) -> pd.DataFrame:
    """Breiman's importance: how much a tree's out-of-bag error rises when a feature is shuffled.

    The error is the share of wrong votes, or the mean squared error.

    Parameters
    ----------
    model
        A fitted forest.
    X, y, sample_weight
        Those of the fit, unless the rows are `held_out`.
    held_out : bool
        Whether no tree has seen these rows, so that every tree is tested on all of them.
    random_state : int, RandomState or None
        Seeds the shuffles.
    feature_names : list of str, optional
        By default, those that the model was fitted with.
    verbose : int
        A progress bar: never at 0, on a terminal or in a notebook at 1, and always from 2.

    Returns
    -------
    For each feature, the mean over the trees as `importance`, the `std` between trees, and the
    mean's `standard_error`.
    """
    require_averaging(model, "Permutation importance")
    features = names.features(model, feature_names)
    sample, classifies = Sample.of(model, X, y, sample_weight, held_out), is_classifier(model)
    truth = sample.truth.reshape(len(sample.truth), -1).astype(np.float64)
    seeds = check_random_state(random_state).randint(2**31, size=sample.n_trees)

    def rises_in(tree: int) -> np.ndarray | None:
        rows, one = sample.unseen_by(tree), model.forest_.select(tree, tree + 1)
        if not len(rows):
            return None
        guesses = (one.majority() * 1.0 if classifies else one.trees.value).reshape(
            -1, truth.shape[1]
        )
        shuffle = Shuffle(rows, np.random.default_rng(seeds[tree]).permutation(rows))
        rises, parted = np.zeros(len(features)), np.full(len(features), -1)
        add_rises(sample.matrix, one.trees, shuffle, guesses, truth, classifies, parted, rises)
        return rises / len(rows)

    n_trees, mean, squares = 0, np.zeros(len(features)), np.zeros(len(features))
    with progress(sample.n_trees, "Permuting", "tree", verbose) as bar:
        for rises in backends.host(model.n_jobs).threads.map(rises_in, range(sample.n_trees)):
            bar.update()
            if rises is not None:  # Welford's running variance
                n_trees, change = n_trees + 1, rises - mean
                mean += change / n_trees
                squares += change * (rises - mean)
    std = np.sqrt(squares / (n_trees - 1 or np.nan))
    return pd.DataFrame(
        {"importance": mean, "std": std, "standard_error": std / np.sqrt(n_trees)}, features
    )
