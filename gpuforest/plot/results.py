"""Figures of an annotation and of how good it is."""

from typing import TYPE_CHECKING

import numpy as np

from gpuforest.data.labels import obs_column
from gpuforest.plot.style import BLUE, GREY, ORANGE, axes, documented, literal, room_for
from gpuforest.tools.annotation.curve import LearningCurve
from gpuforest.tools.annotation.evaluation import Evaluation
from gpuforest.tools.annotation.results import annotation_info

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes

MAX_NUMBERED = 40  # rows or columns of a confusion matrix that shows its counts


@documented
def confusion(evaluation: Evaluation, *, ax: "Axes | None" = None) -> "Axes":
    """True types against labels. Numbers are cells, and colour is their share of the row.

    Parameters
    ----------
    evaluation
        From `evaluate`.
    {ax}

    Examples
    --------
    >>> import gpuforest, scanpy
    >>> cells = scanpy.datasets.pbmc68k_reduced()
    >>> gpuforest.annotate(cells, reference=cells[::2], labels="bulk_labels")
    >>> ax = gpuforest.plot.confusion(gpuforest.evaluate(cells, "bulk_labels"))
    """
    table = evaluation.confusion
    counts = table.to_numpy()
    shares = counts / counts.sum(axis=1, keepdims=True)
    n_rows, n_columns = counts.shape
    width = 2 + 0.42 * n_columns + room_for(table.index)
    ax = axes(ax, width, 1 + 0.34 * n_rows + 0.75 * room_for(table.columns))
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    if max(counts.shape) <= MAX_NUMBERED:
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.55 else "black"
            ax.text(column, row, counts[row, column], ha="center", va="center", c=colour, size=8)
    ax.set_xticks(
        range(n_columns), literal(table.columns), rotation=45, ha="right", rotation_mode="anchor"
    )
    ax.set_yticks(range(n_rows), literal(table.index))
    ax.set(xlabel="Label", ylabel="True type")
    ax.figure.colorbar(image, ax=ax, label="Share of the row", pad=0.02)
    return ax


@documented
def scores(adata: "AnnData", *, key: str = "gpuforest", ax: "Axes | None" = None) -> "Axes":
    """The scores of the cells of each likeliest type: quartiles, and 5th to 95th percentile.

    Parameters
    ----------
    {adata} {key} {ax}

    Examples
    --------
    >>> import gpuforest, scanpy
    >>> cells = scanpy.datasets.pbmc68k_reduced()
    >>> gpuforest.annotate(cells, reference=cells[::2], labels="bulk_labels")
    >>> ax = gpuforest.plot.scores(cells)
    """
    annotation_info(adata, key)
    score, best = (obs_column(adata, f"{key}_{part}") for part in ("score", "best"))
    groups = score.groupby(best.array, observed=True)
    names = [f"{name} ({len(values):,})" for name, values in groups]
    ax = axes(ax, 4.5 + room_for(names), 1 + 0.3 * len(names))
    ax.boxplot(
        [values for _, values in groups],
        orientation="horizontal",
        whis=(5, 95),
        widths=0.6,
        showfliers=False,
        patch_artist=True,
        boxprops={"facecolor": "#c6dbef", "edgecolor": BLUE},
        medianprops={"color": BLUE, "linewidth": 2},
    )
    ax.set_yticks(range(1, len(names) + 1), literal(names))
    ax.set(xlim=(0, 1.02), ylim=(len(names) + 0.6, 0.4), xlabel="Score")
    ax.set_ylabel("Likeliest type (cells)")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


@documented
def learning_curve(
    curve: LearningCurve, *, accuracy: float | None = None, ax: "Axes | None" = None
) -> "Axes":
    """The accuracies that were measured for references of each size, and the law through them.

    Parameters
    ----------
    curve
        From `learning_curve`.
    accuracy
        Mark how many cells this accuracy would need.
    {ax}

    Examples
    --------
    >>> import gpuforest, scanpy
    >>> cells = scanpy.datasets.pbmc68k_reduced()
    >>> curve = gpuforest.learning_curve(cells, "bulk_labels", sizes=[30, 60, 120], repeats=1)
    >>> ax = gpuforest.plot.learning_curve(curve)
    """
    ax = axes(ax, 6, 4)
    sizes = curve.points["cells"]
    largest = 2 * sizes.max()
    ax.plot(sizes, curve.points["accuracy"], "o", color=GREY, alpha=0.7, label="Held-out cells")
    if accuracy is not None:
        needed = curve.cells_needed(accuracy)
        largest = max(largest, 2 * needed)
        ax.plot(
            needed, accuracy, "D", color=ORANGE, zorder=3, label=f"{accuracy:g} at {needed:,} cells"
        )
    cells = np.geomspace(sizes.min(), largest, 200)
    law = f"${curve.ceiling:.3f} - {curve.gap:.3g}\\,n^{{-{curve.rate:.2f}}}$"
    ax.plot(cells, curve.accuracy(cells), color=BLUE, label=law)
    ax.set(xscale="log", xlabel="Cells in the reference", ylabel="Accuracy")
    ax.legend(frameon=False, loc="lower right")
    ax.spines[["top", "right"]].set_visible(False)
    return ax
