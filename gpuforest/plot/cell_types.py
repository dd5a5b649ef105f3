"""Figures of a cell-type model."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gpuforest.plot.style import BLUE, GREY, axes, documented, literal, room_for
from gpuforest.tools.annotation.hierarchy import ROOT
from gpuforest.tools.annotation.model import CellTypeModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@documented
def hierarchy(model: CellTypeModel, *, reference: int = 0, ax: "Axes | None" = None) -> "Axes":
    """The tree of a model's cell types. A cell can stop at any dot.

    Parameters
    ----------
    model
        From `train` or `load`.
    reference
        Of several references, the position of the one to show.
    {ax}

    Examples
    --------
    >>> import gpuforest, scanpy
    >>> cells = scanpy.datasets.pbmc68k_reduced()
    >>> model = gpuforest.train(cells, "bulk_labels")
    >>> ax = gpuforest.plot.hierarchy(model)
    """
    tree = model.hierarchies[reference]
    types = tree.types_under[ROOT]
    x: dict[str, float] = dict.fromkeys(types, 0)
    y: dict[str, float] = {name: row for row, name in enumerate(types)}
    for group, children in reversed(tree.children.items()):
        x[group] = min(x[child] for child in children) - 1
        y[group] = (y[children[0]] + y[children[-1]]) / 2

    ax = axes(ax, 2 + 1.1 * -x[ROOT] + room_for(types), 0.8 + 0.3 * len(types))
    for group, children in tree.children.items():
        for child in children:
            ax.plot(
                [x[group], x[group], x[child]], [y[group], y[child], y[child]], color=GREY, lw=1
            )
        ax.plot(x[group], y[group], "o", color=BLUE)
        if " | " not in group:  # a learned group's name only lists the types beside it
            (text,) = literal([group])
            ax.annotate(
                text,
                (x[group], y[group]),
                (-5, 3),
                textcoords="offset points",
                ha="right",
                color=BLUE,
            )
    ax.set_yticks(range(len(types)), literal(types))
    ax.set(xticks=[], xlim=(x[ROOT] - 1, 0), ylim=(len(types) - 0.5, -0.5), frame_on=False)
    ax.tick_params(left=False, labelleft=False, labelright=True)
    return ax


@documented
def markers(model: CellTypeModel, *, n_genes: int = 3, ax: "Axes | None" = None) -> "Axes":
    """A heat map of each type's best markers, as all the types of the reference express them.

    Parameters
    ----------
    model
        From `train` or `load`.
    n_genes
        The markers to show for each type.
    {ax}

    Examples
    --------
    >>> import gpuforest, scanpy
    >>> cells = scanpy.datasets.pbmc68k_reduced()
    >>> model = gpuforest.train(cells, "bulk_labels")
    >>> ax = gpuforest.plot.markers(model)
    """
    table = model.markers(None)
    in_tree_order = [name for tree in model.hierarchies for name in tree.types_under[ROOT]]
    types = pd.Index(in_tree_order).unique().intersection(model.classes, sort=False)
    best = table[table["direction"] == "up"].groupby("type").head(n_genes).set_index("type")
    genes = best.loc[types.intersection(best.index, sort=False), "gene"].unique()
    if not len(genes):
        genes = table["gene"].unique()[:n_genes]
    means = table.pivot(index="type", columns="gene", values="mean").loc[types, genes]
    relative = means / np.maximum(means.max(), 1e-6)

    width = 1.6 + 0.22 * len(genes) + room_for(types)
    ax = axes(ax, width, max(2.8, 0.6 + 0.26 * len(types) + room_for(genes)))
    image = ax.imshow(relative, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    ax.set_xticks(range(len(genes)), literal(genes), rotation=90, style="italic")
    ax.set_yticks(range(len(types)), literal(types))
    ax.figure.colorbar(image, ax=ax, label="Mean, relative to\nthe highest type", pad=0.02)
    return ax
