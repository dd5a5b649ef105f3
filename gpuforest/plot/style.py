"""What the figures share."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from gpuforest.docstrings import shared_parameters

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, ORANGE, GREY = "#2166ac", "#d6702b", "#777777"
MAX_INCHES = 40

documented = shared_parameters(adata="Cells that `annotate` has labelled.")


def axes(ax: "Axes | None", width: float, height: float) -> "Axes":
    """The user's axes, or those of a new figure of so many inches."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    size = (min(width, MAX_INCHES), min(height, MAX_INCHES))
    return pyplot.subplots(figsize=size, layout="constrained")[1]


def literal(names: Iterable[object]) -> list[str]:
    """Names that matplotlib will not read as mathematics."""
    return [str(name).replace("$", r"\$") for name in names]


def room_for(names: Iterable[object]) -> float:
    """Inches for the longest of some tick labels."""
    return 0.085 * max(len(str(name)) for name in names)
