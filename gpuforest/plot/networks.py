"""Figures of a gene regulatory network."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpuforest.plot.style import BLUE, GREY, ORANGE, axes, documented, literal, room_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LINE_WIDTH = 5  # points
_STYLES: dict[int, dict[str, Any]] = {  # by sign
    1: {"color": BLUE, "label": "Target rises"},
    -1: {"color": ORANGE, "linestyle": "--", "label": "Target falls"},
}


@documented
def network(edges: pd.DataFrame, *, n_edges: int = 40, ax: "Axes | None" = None) -> "Axes":
    """Draw the strongest edges, from regulators on the left to their targets on the right.

    A line's width is in proportion to its importance. It is blue where the target rises with the
    regulator, and orange and dashed where it falls. Edges without a `sign` are grey.

    Parameters
    ----------
    edges
        The result of `infer_network`, or some of its rows, such as those of one regulator.
    n_edges
        How many edges to draw.
    {ax}

    Examples
    --------
    >>> import gpuforest
    >>> import scanpy as sc
    >>> cells = sc.datasets.pbmc68k_reduced().raw.to_adata()
    >>> edges = gpuforest.infer_network(cells, ["SPI1", "IRF8", "ID2"], ["LYZ", "NKG7", "CD79A"])
    >>> ax = gpuforest.plot.network(edges, n_edges=5)
    """
    from matplotlib.lines import Line2D

    if not {"TF", "target", "importance"} <= set(getattr(edges, "columns", ())):
        raise ValueError("edges must be a table with the columns TF, target and importance.")
    if n_edges < 1 or edges.empty:
        raise ValueError("There are no edges to draw: n_edges is under 1, or the table is empty.")
    top = edges.nlargest(n_edges, "importance")
    left, regulators = pd.factorize(top["TF"])
    # Each target stands with the others of its strongest regulator, so that few lines cross.
    is_strongest = ~top["target"].duplicated().to_numpy()
    targets = pd.Index(top["target"][is_strongest])[np.argsort(left[is_strongest], kind="stable")]
    right, n_rows = targets.get_indexer(top["target"]), max(len(regulators), len(targets))

    ax = axes(ax, 3 + room_for(regulators) + room_for(targets), 1 + 0.22 * n_rows)
    left_heights, right_heights = _heights(len(regulators)), _heights(len(targets))
    widths = _MAX_LINE_WIDTH * top["importance"] / top["importance"].max()
    signs = list(top.get("sign", [0] * len(top)))
    for *ends, width, sign in zip(
        left_heights[left], right_heights[right], widths, signs, strict=True
    ):
        style = _STYLES.get(sign, {"color": GREY})
        ax.plot([0, 1], ends, alpha=0.5, lw=width, solid_capstyle="butt", **style)
    if shown := [style for sign, style in _STYLES.items() if sign in signs]:
        handles = [Line2D([], [], alpha=0.5, lw=2, **style) for style in shown]
        ax.legend(
            handles=handles, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2, frameon=False
        )
    ax.set(xlim=(0, 1), ylim=(1, 0), frame_on=False)
    ax.set_xticks([0, 1], ["Regulator", "Target"], color=GREY)
    ax.set_yticks(left_heights, literal(regulators), style="italic")
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    other_side = ax.secondary_yaxis("right")
    other_side.set_yticks(right_heights, literal(targets), style="italic")
    other_side.tick_params(length=0)
    other_side.spines["right"].set_visible(False)
    return ax


def _heights(count: int) -> np.ndarray:
    """Evenly spread between 0 and 1."""
    return (np.arange(count) + 0.5) / count
