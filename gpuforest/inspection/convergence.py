"""How many trees are enough: the error after each, and how much the trees differ."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from gpuforest.engine import prediction
from gpuforest.engine.matrices import n_rows
from gpuforest.estimators.base import TreeModel
from gpuforest.export.combination import Combination
from gpuforest.inspection import names
from gpuforest.inspection.sample import Sample, require_averaging, require_classifier, tree_outputs
from gpuforest_kernels.cpu.jit import kernel


def error_curve(
    model: TreeModel, X: Any, y: Any, *, sample_weight: Any = None, held_out: bool = False
) -> pd.DataFrame:
    """The out-of-bag error of the first n trees as `ensemble`, and of the n-th alone as `tree`.

    The error is the share of wrong classes, or the mean squared error. X, y and `sample_weight`
    are those of the fit, unless the rows are `held_out`, as they must be for boosting. Gradient
    boosting has a line for each round and no `tree`, since its trees predict only corrections.
    """
    sample, combination = Sample.of(model, X, y, sample_weight, held_out), model._combination()
    has_whole_trees = is_classifier(model._tree()) or combination.how != "sum"
    wrong, counted = np.zeros((2, sample.n_trees)), np.zeros((2, sample.n_trees))
    for rows, values in tree_outputs(model, combination.forest, sample.matrix):
        unseen = sample.unseen(rows)
        so_far = _running(combination, values, unseen), np.logical_or.accumulate(unseen, axis=1)
        for column, (predicted, mask) in enumerate([so_far, (values, unseen)]):
            wrong[column] += _losses(combination, predicted, sample.truth[rows]).sum(0, where=mask)
            counted[column] += mask.sum(axis=0)

    index = pd.RangeIndex(1, sample.n_trees + 1, name="n_trees")
    curve = pd.DataFrame(_ratio(wrong, counted).T, index, ["ensemble", "tree"])
    curve.columns.name = "error rate" if is_classifier(model) else "mean squared error"
    step = combination.trees_per_round
    return curve if has_whole_trees else curve.iloc[step - 1 :: step, :1]


def _running(combination: Combination, values: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    """(rows, trees, columns): what the trees up to each one say together."""
    if not combination.is_additive:
        n_trees, weights = unseen.shape[1], combination.tree_weights
        medians, scratch = np.zeros_like(values), np.empty((2, n_trees))
        says = np.ones(n_trees) if weights is None else weights
        _running_medians(values, unseen, says, weights is None, scratch, medians)
        return medians
    totals = np.cumsum(values * unseen[:, :, None], axis=1)
    if combination.how == "mean":
        totals /= np.maximum(np.cumsum(unseen, axis=1), 1)[:, :, None]
    return totals + combination.baseline


@kernel
def _running_medians(
    values: np.ndarray,
    unseen: np.ndarray,
    weights: np.ndarray,
    takes_midpoint: bool,
    scratch: np.ndarray,
    medians: np.ndarray,
) -> None:
    """Insert each tree's value among the sorted ones before it, and find the middle weight."""
    ordered, ordered_weights = scratch[0], scratch[1]
    for row, column in np.ndindex(values.shape[0], values.shape[2]):
        n_values, half, median = 0, 0.0, 0.0
        for tree in range(len(weights)):
            if unseen[row, tree]:
                at = n_values
                while at and ordered[at - 1] > values[row, tree, column]:
                    ordered[at], ordered_weights[at] = ordered[at - 1], ordered_weights[at - 1]
                    at -= 1
                ordered[at], ordered_weights[at] = values[row, tree, column], weights[tree]
                n_values, half = n_values + 1, half + weights[tree] / 2

                at, below = 0, ordered_weights[0]
                while below < half:
                    at += 1
                    below += ordered_weights[at]
                median = (ordered[at] + ordered[at + (takes_midpoint and below == half)]) / 2
            medians[row, tree, column] = median


def _losses(combination: Combination, predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    if truth.ndim == 2:
        return ((predicted - truth[:, None]) ** 2).mean(axis=2)
    guess = predicted[:, :, 0] > 0 if combination.link == "sigmoid" else predicted.argmax(axis=2)
    return guess != truth[:, None]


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
    """

    strength: float
    correlation: float
    bound: float
    margins: pd.Series = field(repr=False)


def strength_and_correlation(
    model: TreeModel, X: Any, y: Any, *, sample_weight: Any = None, held_out: bool = False
) -> Strength:
    """Estimate them from the trees' hard votes on the same rows as `error_curve` uses."""
    require_averaging(model, "strength_and_correlation")
    require_classifier(model, "strength_and_correlation")
    if len(model.classes_) < 2:
        raise ValueError("A margin needs at least two classes.")
    sample, votes = Sample.of(model, X, y, sample_weight, held_out), model.forest_.as_votes()
    shares = prediction.mean(model._predictor(sample.matrix), votes, sample.matrix, sample.skip)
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


def tree_spread(model: TreeModel, X: Any, *, share: float = 0.9) -> pd.DataFrame:
    """For each row, a regression forest's `prediction` and the `std` between its trees.

    The middle `share` of the trees lie from `low` to `high`. That shows where the forest is
    unsure; it is no interval for the truth. With several outputs, the columns have two levels.
    """
    require_averaging(model, "tree_spread")
    if is_classifier(model):
        raise ValueError(f"tree_spread needs a regressor, not {type(model).__name__}.")
    if not 0 < share <= 1:
        raise ValueError(f"share must be above 0 and at most 1, not {share}.")
    matrix, outputs = model._matrix(X), names.outputs(model)
    centre: Any = np.mean if model._combination().how == "mean" else np.median
    table = np.empty((n_rows(matrix), 4 * len(outputs)))
    for rows, values in tree_outputs(model, model.forest_, matrix):
        ends = np.quantile(values, [(1 - share) / 2, (1 + share) / 2], axis=1)
        table[rows] = np.hstack([centre(values, axis=1), values.std(axis=1), *ends])
    columns = pd.MultiIndex.from_product([["prediction", "std", "low", "high"], outputs])
    result = pd.DataFrame(table, names.rows(len(table), X), columns)
    return result.droplevel(1, axis=1) if len(outputs) == 1 else result
