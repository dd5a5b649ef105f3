"""Figures of the tables that describe a whole forest."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpuforest.inspection.contributions import Contributions
from gpuforest.inspection.convergence import Strength
from gpuforest.inspection.docstrings import documented
from gpuforest.inspection.names import position
from gpuforest.plot.style import BLUE, GREY, ORANGE, axes, literal, room_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@documented
def importances(table: Any, *, n_features: int = 20, ax: "Axes | None" = None) -> "Axes":
    """Draw the most important features, as bars or by class as a heat map.

    Parameters
    ----------
    table
        The result of `impurity_importance`, or of `permutation_importance`, whose standard errors
        and q-values are drawn too. Bars with a q-value of 0.05 or more are grey.
    n_features
        How many to show. In a heat map the classes take turns to name their best, and each names at
        least one.
    {ax}

    Examples
    --------
    >>> import gpuforest
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = gpuforest.RandomForestClassifier(50, random_state=0).fit(X, y)
    >>> ax = gpuforest.plot.importances(gpuforest.impurity_importance(model, by_class=True))
    """
    _require_some(n_features)
    table = pd.DataFrame(table)
    if table.columns.name in ("class", "output"):
        return _by_class(table, n_features, ax)
    top = table.nlargest(n_features, table.columns[0])
    errors = top.get("standard_error")
    is_sure = top["q_value"] < 0.05 if "q_value" in top else np.ones(len(top), bool)
    ax = _bars(top.iloc[:, 0], ax, color=np.where(is_sure, BLUE, GREY), xerr=errors, ecolor=ORANGE)
    if {"p_value", "q_value"} <= set(top):
        tests = [f"p = {p:.1g}, q = {q:.1g}" for p, q in top[["p_value", "q_value"]].to_numpy()]
        right = ax.secondary_yaxis("right")
        right.set_ticks(range(len(top)), tests, size="small")
        right.tick_params(length=0)
        right.spines["right"].set_visible(False)
    ax.set_xlabel(
        "Share of the decrease in impurity"
        if errors is None
        else "Rise in a tree's error when shuffled (± standard error)"
    )
    return ax


def _by_class(table: pd.DataFrame, n_features: int, ax: "Axes | None") -> "Axes":
    shares = (table / table.sum().replace(0, 1)).to_numpy()
    in_turn = pd.unique(np.argsort(-shares, axis=0, kind="stable")[:n_features].ravel())
    top = in_turn[: max(n_features, table.shape[1])]
    top = top[np.argsort(shares[top].argmax(axis=1), kind="stable")]
    features, classes = table.index[top], table.columns

    width = 1.8 + 0.24 * len(classes) + room_for(features)
    ax = axes(ax, max(width, 4), max(0.5 + 0.22 * len(top) + room_for(classes), 3))
    image = ax.imshow(shares[top], cmap="Blues", vmin=0, aspect="auto")
    ax.set_xticks(range(len(classes)), literal(classes), rotation=90)
    ax.set_yticks(range(len(top)), literal(features))
    ax.figure.colorbar(image, ax=ax, label="Share of the importance for the class", aspect=40)
    return ax


@documented
def contributions(
    result: Contributions,
    row: int | str = 0,
    *,
    of: Any = None,
    n_features: int = 15,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the features that moved one row's prediction most.

    Parameters
    ----------
    result
        The result of `gpuforest.contributions`.
    {row}
    of
        The class to explain, or the number of a regressor's output. By default, the row's likeliest
        class or the first output.
    n_features
        How many to show. The others are summed in one bar.
    {ax}

    Examples
    --------
    >>> import gpuforest
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = gpuforest.RandomForestClassifier(50, random_state=0).fit(X, y)
    >>> ax = gpuforest.plot.contributions(gpuforest.contributions(model, X[:5]), 3)
    """
    _require_some(n_features)
    predicted = result.predicted.iloc[position(row, result.predicted.index)]
    if of is None:
        of = predicted.idxmax() if predicted.index.name == "class" else predicted.index[0]
    elif of not in predicted.index:
        raise ValueError(f"of={of!r} must be one of {predicted.index.tolist()}.")
    values = result.table(row)[of]
    values = values[values != 0].sort_values(key=np.abs, ascending=False)
    top, rest = values.iloc[:n_features], values.iloc[n_features:]
    colours = [BLUE if value > 0 else ORANGE for value in top]
    if len(rest):
        top = pd.concat([top, pd.Series({f"{len(rest):,} others": rest.sum()})])
        colours.append(GREY)

    ax = _bars(top, ax, color=colours)
    ax.axvline(0, color=GREY, lw=0.8)
    name, output = literal([predicted.name, of])
    ax.set_title(f"Row {name}\n{predicted.index.name} {output}", size="medium")
    ax.set_xlabel(f"Contribution, from a base of {result.base[of]:.3g} to {predicted[of]:.3g}")
    return ax


@documented
def error_curve(curve: pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the error against the number of trees. Once the line is flat, there are enough.

    Parameters
    ----------
    curve
        The result of `gpuforest.error_curve`.
    {ax}

    Examples
    --------
    >>> import gpuforest
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = gpuforest.RandomForestClassifier(50, random_state=0).fit(X, y)
    >>> ax = gpuforest.plot.error_curve(gpuforest.error_curve(model, X, y))
    """
    ax = axes(ax, 6, 3.8)
    if "tree" in curve:
        ax.plot(curve["tree"], ".", color=GREY, ms=4, label="Each tree alone")
    marker = "o" if len(curve) < 20 else ""
    ax.plot(curve["ensemble"], color=BLUE, marker=marker, label="All trees so far")
    ax.update_datalim([(curve.index[0], 0)])
    ax.autoscale_view()
    ax.set(xlabel="Trees", ylabel=str(curve.columns.name or "error").capitalize(), ylim=(0, None))
    ax.locator_params(axis="x", integer=True)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax


@documented
def margins(result: Strength, *, ax: "Axes | None" = None) -> "Axes":
    """Draw a histogram of the rows' margins. Those to the left of zero are misclassified.

    Parameters
    ----------
    result
        The result of `strength_and_correlation`.
    {ax}

    Examples
    --------
    >>> import gpuforest
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = gpuforest.RandomForestClassifier(50, random_state=0).fit(X, y)
    >>> ax = gpuforest.plot.margins(gpuforest.strength_and_correlation(model, X, y))
    """
    ax = axes(ax, 6, 3.8)
    counts, edges = np.histogram(result.margins.dropna(), np.linspace(-1, 1, 41))
    colours = [ORANGE if edge < 0 else BLUE for edge in edges[:-1]]
    ax.bar(edges[:-1], counts, np.diff(edges), align="edge", color=colours)
    ax.axvline(result.strength, color="black", ls="--", lw=1)
    ax.set(xlabel="Margin: votes for the true class less those for its best rival", ylabel="Rows")
    title = f"Strength {result.strength:.2f} (dashed), correlation {result.correlation:.2f}"
    ax.set_title(title, size="medium")
    return ax


@documented
def spread(table: pd.DataFrame, *, output: int = 0, ax: "Axes | None" = None) -> "Axes":
    """Draw a regression forest's predictions in order, with the spread of its trees around them.

    Parameters
    ----------
    table
        The result of `tree_spread`.
    output
        Which to draw, if the model has several.
    {ax}

    Examples
    --------
    >>> import gpuforest
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = gpuforest.RandomForestRegressor(50, random_state=0).fit(X, y)
    >>> ax = gpuforest.plot.spread(gpuforest.tree_spread(model, X))
    """
    if table.columns.nlevels > 1:
        table = table.xs(output, axis=1, level=1)
    table, ax = table.sort_values("prediction"), axes(ax, 6, 3.8)
    ranks = np.arange(len(table))
    band = ax.fill_between(ranks, table["low"], table["high"], step="mid", color=GREY, lw=0)
    band.set(alpha=0.4, label="Spread of the trees", rasterized=len(table) > 2000)
    ax.plot(ranks, table["prediction"], color=BLUE, label="Forest")
    ax.set(xlabel="Rows, in order of prediction", ylabel="Prediction")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax


def _bars(values: pd.Series, ax: "Axes | None", **style: Any) -> "Axes":
    ax = axes(ax, 5 + room_for(["", *values.index]), 1.4 + 0.22 * len(values))
    ax.barh(range(len(values)), values, **style)
    ax.set_yticks(range(len(values)), literal(values.index))
    ax.set_ylim(len(values) - 0.4, -0.6)
    return ax


def _require_some(n_features: int) -> None:
    if n_features < 1:
        raise ValueError(f"n_features must be at least 1, not {n_features}.")
