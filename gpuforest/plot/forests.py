"""Figures of the tables that describe a whole forest."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpuforest.inspection.contributions import Contributions
from gpuforest.inspection.convergence import Strength
from gpuforest.inspection.names import position
from gpuforest.plot.style import BLUE, GREY, ORANGE, axes, literal, room_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def importances(table: Any, *, n_features: int = 20, ax: "Axes | None" = None) -> "Axes":
    """The top of `impurity_importance`, or of `permutation_importance` with its standard error.

    A table by class becomes a heat map, for which the classes take turns to name their best.
    """
    _require_some(n_features)
    table = pd.DataFrame(table)
    if table.columns.name in ("class", "output"):
        return _by_class(table, n_features, ax)
    top = table.nlargest(n_features, table.columns[0])
    errors = top.get("standard_error")
    ax = _bars(top.iloc[:, 0], ax, color=BLUE, xerr=errors, ecolor=ORANGE)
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


def contributions(
    result: Contributions,
    row: int | str = 0,
    *,
    of: Any = None,
    n_features: int = 15,
    ax: "Axes | None" = None,
) -> "Axes":
    """What moved one row's prediction most, for the class `of` or else for its likeliest."""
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


def error_curve(curve: pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
    """The result of `gpuforest.error_curve`. Once the line is flat, there are enough trees."""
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


def margins(result: Strength, *, ax: "Axes | None" = None) -> "Axes":
    """The result of `strength_and_correlation`. Rows to the left of zero are misclassified."""
    ax = axes(ax, 6, 3.8)
    counts, edges = np.histogram(result.margins.dropna(), np.linspace(-1, 1, 41))
    colours = [ORANGE if edge < 0 else BLUE for edge in edges[:-1]]
    ax.bar(edges[:-1], counts, np.diff(edges), align="edge", color=colours)
    ax.axvline(result.strength, color="black", ls="--", lw=1)
    ax.set(xlabel="Margin: votes for the true class less those for its best rival", ylabel="Rows")
    title = f"Strength {result.strength:.2f} (dashed), correlation {result.correlation:.2f}"
    ax.set_title(title, size="medium")
    return ax


def spread(table: pd.DataFrame, *, output: int = 0, ax: "Axes | None" = None) -> "Axes":
    """The result of `tree_spread`, with the rows in order of prediction."""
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
