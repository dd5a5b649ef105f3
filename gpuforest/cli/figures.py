"""The option --plot, which also saves a command's result as a figure."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuforest.cli.options import OUTPUT
from gpuforest.files import replacing

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _check(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    if path is not None and Path(path).suffix.lower() not in (".png", ".pdf", ".svg"):
        raise click.BadParameter(f"{path} must end in .png, .pdf or .svg.")
    return path


plot_option = click.option(
    "--plot", type=OUTPUT, callback=_check, help="Also draw the result, as .png, .pdf or .svg."
)


def save_figure(ax: "Axes", path: Path) -> None:
    from matplotlib import pyplot

    pyplot.sca(ax)
    with replacing(path) as scratch:
        pyplot.savefig(scratch, dpi=150)
    pyplot.close()
