"""A figure of one tree."""

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuforest.inspection import names
from gpuforest.inspection.docstrings import documented
from gpuforest.inspection.models import Model, describe
from gpuforest.inspection.trees import NodeSummary, TreeReader
from gpuforest.plot.style import BLUE, GREY, axes, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS, _LETTER, _LINE = 9, 0.078, 0.155  # the font's size, and inches at that size
_GAP = 0.45  # inches between columns
_WRAP = 52  # letters
_MAX_NODES = 511


@documented
def tree(
    model: Model,
    tree: int = 0,
    *,
    max_depth: int | None = 3,
    feature_names: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw one tree from left to right. A box has a node's rule, rows, impurity and prediction.

    The purer a node, the deeper its colour.

    Parameters
    ----------
    {model} {tree}
    max_depth
        How many splits deep to go, or None for all. Dots mark a branch that is cut off.
    {feature_names} {ax}

    Examples
    --------
    >>> import gpuforest
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = gpuforest.RandomForestClassifier(50, random_state=0).fit(X, y)
    >>> ax = gpuforest.plot.tree(model, 0, max_depth=2)
    """
    model = describe(model)
    nodes = TreeReader(model, tree, names.feature_namer(model, feature_names)).down_to(max_depth)
    if len(nodes) > _MAX_NODES:
        raise ValueError(
            f"{len(nodes):,} nodes would be too small to read. Lower max_depth, or use export_text."
        )
    texts = {node.number: _lines(node) for node in nodes}
    widths = np.zeros(max(node.depth for node in nodes) + 1)
    for node in nodes:
        widths[node.depth] = max(widths[node.depth], _LETTER * max(map(len, texts[node.number])))
    x = np.r_[0, np.cumsum(widths + _GAP)]

    tips = [node.number for node in nodes if not _children(node, texts)]
    row = _LINE * (max(map(len, texts.values())) + 1.2)
    y, height = {tip: (place + 0.5) * row for place, tip in enumerate(tips)}, len(tips) * row
    for node in reversed(nodes):
        if children := _children(node, texts):
            y[node.number] = (y[children[0]] + y[children[1]]) / 2

    ax = axes(ax, x[-1] + 0.2, height + 0.1)
    ax.set(xlim=(-0.1, x[-1]), ylim=(height, 0))
    ax.set_axis_off()
    figure: Any = ax.get_figure(root=True)
    figure.draw_without_rendering()  # to learn how much room the layout gives
    room = ax.get_window_extent().transformed(figure.dpi_scale_trans.inverted())
    scale = min(room.width / x[-1], room.height / height, 1.5)

    for node in nodes:
        left, right, middle = x[node.depth], x[node.depth + 1], y[node.number]
        children, fork = _children(node, texts), right - _GAP / 2
        for child in children:
            path = [left, fork, fork, right], [middle, middle, y[child], y[child]]
            ax.plot(*path, color=GREY, lw=scale)
        if node.left and not children:
            ax.plot([left, right], [middle, middle], ":", color=GREY, lw=1.5 * scale)
        purity = 1 - node.impurity / (nodes[0].impurity or 1.0)
        box = {"boxstyle": "round", "fc": _tint(purity), "ec": GREY, "lw": 0.6 * scale}
        text = "\n".join(literal(texts[node.number]))
        ax.text(left, middle, text, va="center", size=_POINTS * scale, bbox=box, in_layout=False)
    return ax


def _children(node: NodeSummary, shown: dict[int, Any]) -> list[int]:
    return [node.left, node.left + 1] if node.left and node.left in shown else []


def _lines(node: NodeSummary) -> list[str]:
    parts = [node.rule, node.counts, *node.prediction]
    return [line for part in parts for line in textwrap.wrap(part, _WRAP, max_lines=4)]


def _tint(purity: float) -> np.ndarray:
    from matplotlib.colors import to_rgb

    return 1 - (1 - np.array(to_rgb(BLUE))) * (0.03 + 0.37 * np.clip(purity, 0, 1))
