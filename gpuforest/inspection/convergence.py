"""How many trees are enough: the error after each, and how much the trees differ."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from gpuforest.engine import prediction
from gpuforest.engine.combination import Combination
from gpuforest.engine.matrices import n_rows
from gpuforest.inspection import names
from gpuforest.inspection.docstrings import documented
from gpuforest.inspection.labelled import LabelledRows, tree_outputs
from gpuforest.inspection.models import Model, describe, require_averaging, require_classifier


@documented
def error_curve(
    model: Model,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    held_out: bool = False,
) -> pd.DataFrame:
    """Measure the error after each tree, to see whether there are enough.

    The error is the share of wrong classes, or the mean squared error. A booster has no out-of-bag
    rows, so it needs rows that are `held_out`.

    Parameters
    ----------
    {model} {X} {y} {sample_weight} {groups} {held_out}

    Returns
    -------
    DataFrame
        For each number of trees n, the error of the first n as `ensemble`, and of the n-th alone as
        `tree`. Gradient boosting has a line for each round and no `tree`, since its trees predict
        only corrections.

    Examples
    --------
    >>> import gpuforest, scanpy
    >>> cells = scanpy.datasets.pbmc68k_reduced().raw.to_adata()
    >>> model = gpuforest.RandomForestClassifier(50, random_state=0).fit(cells, "bulk_labels")
    >>> curve = gpuforest.error_curve(model, cells, "bulk_labels")
    >>> print(curve.loc[50, "ensemble"] < curve["tree"].mean())
    True
    """
    model = describe(model)
    sample = LabelledRows.of(model, X, y, sample_weight, groups, held_out)
    combination = model.combination
    has_whole_trees = model.has_class_shares or combination.how != "sum"
    wrong, counted = np.zeros((2, sample.n_trees)), np.zeros((2, sample.n_trees))
    for rows, values in tree_outputs(model, combination.forest, sample.matrix):
        unseen = sample.unseen(rows)
        so_far = (
            combination.running_scores(values, unseen),
            np.logical_or.accumulate(unseen, axis=1),
        )
        for column, (predicted, mask) in enumerate([so_far, (values, unseen)]):
            wrong[column] += _losses(combination, predicted, sample.truth[rows]).sum(0, where=mask)
            counted[column] += mask.sum(axis=0)

    index = pd.RangeIndex(1, sample.n_trees + 1, name="n_trees")
    curve = pd.DataFrame(_ratio(wrong, counted).T, index, ["ensemble", "tree"])
    curve.columns.name = "mean squared error" if model.classes is None else "error rate"
    step = combination.trees_per_round
    return curve if has_whole_trees else curve.iloc[step - 1 :: step, :1]


def _losses(combination: Combination, predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    if truth.ndim == 2:
        return ((predicted - truth[:, None]) ** 2).mean(axis=2)
    label = predicted[:, :, 0] > 0 if combination.link == "sigmoid" else predicted.argmax(axis=2)
    return label != truth[:, None]


def _ratio(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return totals / np.where(counts > 0, counts, np.nan)


@dataclass(frozen=True, eq=False)
class Strength:
    """The quantities of Breiman (2001), section 2.2. Good forests are strong and uncorrelated.

    Attributes
    ----------
    strength : float
        The mean of `margins`.
    correlation : float
        Between two trees' raw margins, on average.
    bound : float
        correlation * (1 - strength^2) / strength^2, above the error of an endless forest.
    margins : Series
        Each row's share of votes for its class, less the largest share for another.

    Examples
    --------
    >>> import gpuforest
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = gpuforest.RandomForestClassifier(50, random_state=0).fit(X, y)
    >>> found = gpuforest.strength_and_correlation(model, X, y)
    >>> print((found.margins < 0).mean() < found.bound)
    True
    """

    strength: float
    correlation: float
    bound: float
    margins: pd.Series = field(repr=False)


@documented
def strength_and_correlation(
    model: Model,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    held_out: bool = False,
) -> Strength:
    """Estimate how good a forest's trees are and how alike, from their hard votes.

    Parameters
    ----------
    model
        A fitted forest classifier.
    {X} {y} {sample_weight} {groups} {held_out}

    Returns
    -------
    Strength
        With the `strength`, the `correlation`, Breiman's `bound` on the error, and each row's
        margin in `margins`.

    Examples
    --------
    >>> import gpuforest
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = gpuforest.RandomForestClassifier(50, random_state=0).fit(X, y)
    >>> gpuforest.strength_and_correlation(model, X, y).strength > 0.8
    True
    """
    model = require_averaging(model, "strength_and_correlation")
    require_classifier(model, "strength_and_correlation")
    if model.forest.n_columns < 2:
        raise ValueError("A margin needs at least two classes.")
    sample = LabelledRows.of(model, X, y, sample_weight, groups, held_out)
    votes = model.forest.as_votes()
    shares = prediction.mean(model.predictor(sample.matrix), votes, sample.matrix, sample.skip)
    places = np.arange(len(shares)), sample.truth
    own, shares[places] = shares[places], -1
    rival, margins = shares.argmax(axis=1), own - shares.max(axis=1)

    sums = np.zeros((3, sample.n_trees))  # of each tree's raw margins, to the powers 0, 1 and 2
    for rows, values in tree_outputs(model, votes, sample.matrix):
        each = np.arange(len(values))
        raw = values[each, :, sample.truth[rows]] - values[each, :, rival[rows]]
        sums += [(raw**power).sum(axis=0, where=sample.unseen(rows)) for power in range(3)]
    _, mean, mean_square = _ratio(sums, sums[0])
    spread = np.nanmean(np.sqrt(np.maximum(mean_square - mean**2, 0)))

    strength = float(np.nanmean(margins))
    correlation = float(np.nanvar(margins) / spread**2) if spread else np.nan
    bound = correlation * (1 - strength**2) / strength**2 if strength > 0 else np.inf
    return Strength(strength, correlation, bound, pd.Series(margins, sample.index, name="margin"))


@documented
def tree_spread(model: Model, X: Any, *, share: float = 0.9) -> pd.DataFrame:
    """Measure how much the trees of a regression forest disagree about each row.

    That shows where the forest is unsure. It is not an interval for the true value.

    Parameters
    ----------
    model
        A fitted regression forest.
    {X}
    share
        The share of the trees that lie from `low` to `high`.

    Returns
    -------
    DataFrame
        For each row the forest's `prediction`, the `std` between its trees, and `low` and `high`.
        With several outputs, the columns have the output as a second level.

    Examples
    --------
    >>> import gpuforest
    >>> X, y = [[0]] * 20 + [[1], [2]], [0] * 20 + [5, 9]
    >>> model = gpuforest.RandomForestRegressor(random_state=0).fit(X, y)
    >>> gpuforest.tree_spread(model, [[0], [2]])[["low", "high"]].values.tolist()
    [[0.0, 0.0], [0.0, 9.0]]
    """
    model = require_averaging(model, "tree_spread")
    if model.classes is not None:
        raise ValueError(f"tree_spread needs a regressor, not {model.name}.")
    if not 0 < share <= 1:
        raise ValueError(f"share must be above 0 and at most 1, not {share}.")
    matrix, outputs = model.matrix(X), names.outputs(model)
    table = np.empty((n_rows(matrix), 4 * len(outputs)))
    for rows, values in tree_outputs(model, model.forest, matrix):
        ends = np.quantile(values, [(1 - share) / 2, (1 + share) / 2], axis=1)
        table[rows] = np.hstack([model.combination.combine(values), values.std(axis=1), *ends])
    columns = pd.MultiIndex.from_product([["prediction", "std", "low", "high"], outputs])
    result = pd.DataFrame(table, names.rows(len(table), X), columns)
    return result.droplevel(1, axis=1) if len(outputs) == 1 else result
