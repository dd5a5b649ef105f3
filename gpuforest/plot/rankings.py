"""Figures with a row for each cell type: its marker panel, or its response to a condition."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpuforest.plot.style import BLUE, GREY, ORANGE, axes, documented, literal, room_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@documented
def marker_panels(panels: pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
    """Draw each cluster's F-score beside its markers, the best first.

    A held-out score far below the bar means that the panel owes much to chance, and one near
    the cross that it is no better than chance.

    Parameters
    ----------
    panels
        The result of `gpuforest.marker_panels`, or some of its rows.
    {ax}

    Examples
    --------
    >>> import gpuforest
    >>> import scanpy as sc
    >>> cells = sc.datasets.pbmc68k_reduced()
    >>> panels = gpuforest.marker_panels(cells, "bulk_labels", n_estimators=100)
    >>> ax = gpuforest.plot.marker_panels(panels)
    """
    _check(panels, "NSForest_markers", "marker_panels")
    table = panels.sort_values("f_score", ascending=False, kind="stable")
    markers = [" + ".join(genes) or "no marker" for genes in table["NSForest_markers"]]
    ax, rows = _rows(ax, table["clusterName"], table["clusterSize"], markers), range(len(table))
    ax.barh(rows, table["f_score"], 0.7, color="#c6dbef", label="All cells")
    ax.plot(table["f_score_held_out"], rows, "o", color=BLUE, clip_on=False, label="Held-out cells")
    ax.plot(table["f_score_chance"], rows, "x", color=ORANGE, clip_on=False, label="Chance")
    ax.set(xlim=(0, 1), xlabel="F-score", ylabel="Cluster (cells)")
    _legend(ax)
    return ax


@documented
def responses(ranking: pd.DataFrame, *, n_genes: int = 3, ax: "Axes | None" = None) -> "Axes":
    """Draw each cell type's AUC, with its spread and its leading genes.

    Parameters
    ----------
    ranking
        The result of `gpuforest.prioritize_cell_types`, or some of its rows. If it has p-values,
        types whose adjusted one is above 0.05 get hollow dots.
    n_genes
        How many genes to name for each type.
    {ax}

    Examples
    --------
    >>> import gpuforest
    >>> import scanpy as sc
    >>> cells = sc.datasets.pbmc68k_reduced()
    >>> ranking = gpuforest.prioritize_cell_types(
    ...     cells, "bulk_labels", "phase", conditions=["G1", "S"], cell_types=["Dendritic"]
    ... )
    >>> ax = gpuforest.plot.responses(ranking)
    """
    _check(ranking, "auc_std", "prioritize_cell_types")
    table = ranking.sort_values("auc", ascending=False, kind="stable")
    genes = [", ".join(own[:n_genes]) for own in table["genes"]]
    ax, rows = _rows(ax, table["cell_type"], table["n_cells"], genes), np.arange(len(table))
    auc = table["auc"].to_numpy()
    low, high = (np.clip(auc + sign * table["auc_std"].to_numpy(), 0, 1) for sign in (-1, 1))
    ax.axvline(0.5, color=GREY, lw=1, ls="--")
    ax.hlines(rows, low, high, color=BLUE)
    dots: dict[str, Any] = {"color": BLUE, "clip_on": False, "zorder": 3}
    if "p_adjusted" in table:
        is_sure = table["p_adjusted"].to_numpy() <= 0.05
        ax.plot(auc[is_sure], rows[is_sure], "o", label="Adjusted p ≤ 0.05", **dots)
        ax.plot(auc[~is_sure], rows[~is_sure], "o", mfc="white", label="p > 0.05", **dots)
        ax.plot(table["auc_shuffled"], rows, "x", color=ORANGE, label="Shuffled")
        _legend(ax)
    else:
        ax.plot(auc, rows, "o", **dots)
    ax.set(xlim=(min(0.45, low.min() - 0.02), 1), ylabel="Cell type (cells)")
    ax.set_xlabel("AUC: mean and standard deviation over the draws")
    return ax


def _check(table: pd.DataFrame, column: str, function: str) -> None:
    if column not in getattr(table, "columns", ()) or table.empty:
        raise ValueError(f"Pass the table that gpuforest.{function} returned, or some of its rows.")


def _rows(
    ax: "Axes | None", types: Iterable[object], sizes: Iterable[int], genes: list[str]
) -> "Axes":
    """Axes with the types down their left side, and genes down their right."""
    names = [f"{name} ({size:,})" for name, size in zip(types, sizes, strict=True)]
    ax = axes(ax, 4.6 + room_for(names) + 1.1 * room_for(genes), 1.2 + 0.28 * len(names))
    ax.set_yticks(range(len(names)), literal(names))
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.spines[["top", "right"]].set_visible(False)
    right = ax.secondary_yaxis("right")
    right.set_ticks(range(len(names)), literal(genes), style="italic")
    right.tick_params(length=0, pad=8)
    right.spines["right"].set_visible(False)
    return ax


def _legend(ax: "Axes") -> None:
    ax.legend(
        loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, borderpad=0,
        handletextpad=0.3, columnspacing=1,
    )  # fmt: skip
