"""Which features matter: by the impurity that they remove, and by the error without them."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy import stats
from sklearn.utils import check_random_state

from gpuforest.engine.sampling import tree_seeds
from gpuforest.inspection import names
from gpuforest.inspection.docstrings import documented
from gpuforest.inspection.labelled import LabelledRows
from gpuforest.inspection.models import Model, describe, require_averaging
from gpuforest.inspection.permutation import loss_increases
from gpuforest.model.forest import Forest
from gpuforest.progress import progress


@documented
def impurity_importance(model: Model, *, by_class: bool = False, feature_names: Any = None) -> Any:
    """Measure each feature's share of the decrease in impurity.

    Parameters
    ----------
    {model}
    by_class
        Whether to divide each feature's importance among the classes, or a regressor's outputs.

        With two classes, a split counts for the class that gains on its high side, so a gene's
        importance stands under the class that expresses it more. A split on categories or on
        missing values has no high side, and counts half for each.

        Otherwise a split is shared by how far it moves each class or output, squared, in either
        direction. For Gini and squared error, that is exactly each one's term of the sum.
    {feature_names}

    Returns
    -------
    Series or DataFrame
        The model's `feature_importances_` with names or, with `by_class`, a table of features by
        classes whose rows sum to them.

    Examples
    --------
    >>> import gpuforest, scanpy
    >>> cells = scanpy.datasets.pbmc68k_reduced().raw.to_adata()
    >>> kind = (cells.obs["bulk_labels"] == "CD19+ B").map({True: "B", False: "other"})
    >>> model = gpuforest.RandomForestClassifier(random_state=0).fit(cells, kind)
    >>> table = gpuforest.impurity_importance(model, by_class=True)
    >>> table.loc[["CD79A", "S100A4"]].idxmax(axis=1).tolist()
    ['B', 'other']
    """
    model = describe(model)
    features = names.features(model, feature_names)
    if not by_class:
        return pd.Series(model.feature_importances(), features, name="importance")

    forest, columns = model.forest, names.outputs(model)
    has_two_classes = model.classes is not None and len(columns) == 2
    shares = _shares_by_direction(forest) if has_two_classes else _shares_by_movement(forest)
    by_feature = _grouping(forest.feature.clip(0), model.node_importances(), len(features))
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


@documented
def permutation_importance(
    model: Model,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    held_out: bool = False,
    random_state: Any = 0,
    feature_names: Any = None,
    verbose: int = 1,
) -> pd.DataFrame:
    """Measure how much a tree's error increases when a feature is shuffled (Breiman 2001).

    The error is the share of wrong votes, or the mean squared error.

    Parameters
    ----------
    model
        A fitted forest.
    {X} {y} {sample_weight} {groups} {held_out} {random_state} {feature_names} {verbose}

    Returns
    -------
    DataFrame
        For each feature, the mean increase over the trees as `importance`, the `std` between the
        trees, and the mean's `standard_error` over the groups, or over the rows if there are none.
        `p_value` is that of a one-sided t-test, and `q_value` is Benjamini and Hochberg's.

    Examples
    --------
    >>> import gpuforest
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = gpuforest.RandomForestClassifier(50, random_state=0).fit(X, y)
    >>> sorted(gpuforest.permutation_importance(model, X, y)["importance"].nlargest(2).index)
    ['petal length (cm)', 'petal width (cm)']
    """
    model = require_averaging(model, "Permutation importance")
    features = names.features(model, feature_names)
    sample = LabelledRows.of(model, X, y, sample_weight, groups, held_out)
    seeds = tree_seeds(check_random_state(random_state).randint(2**31), 0, sample.n_trees)
    units = pd.factorize(sample.units)[0]
    with progress(len(units), "Permuting", "row", verbose) as bar:
        found = model.on_processor(
            lambda on: loss_increases(on, model.forest, sample, seeds, units, bar.update),
            sample.matrix,
            effort=20,
        )
    # Units of one label each train the trees that the others test. So what a pair of them shares
    # by chance enters the mean twice, which doubles its variance for a feature without effect.
    is_mutual = not held_out and _has_one_label_each(sample)
    error = found.standard_error * (np.sqrt(2) if is_mutual else 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        p_value = np.nan_to_num(stats.t.sf(found.mean / error, found.n_units - 1), nan=1)
    columns = {"importance": found.mean, "std": found.std, "standard_error": error}
    columns |= {"p_value": p_value, "q_value": stats.false_discovery_control(p_value)}
    return pd.DataFrame(columns, features)


def _has_one_label_each(sample: LabelledRows) -> bool:
    """Whether most units, such as donors, have the same label in all of their rows."""
    truth = pd.DataFrame(sample.truth[sample.included])[0].groupby(sample.units[sample.included])
    return bool((truth.min() == truth.max()).mean() >= 0.5)
