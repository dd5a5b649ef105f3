"""The command line. Commands import what they need when they run, so that --help is quick."""

import io
import sys
import warnings
from typing import Any

import click

from gpuforest.cli.cell_types import annotate, predict, train
from gpuforest.cli.installation import compile_ahead, demo, doctor
from gpuforest.cli.interrupts import prompt_interrupt
from gpuforest.cli.network import network
from gpuforest.cli.panels import panels
from gpuforest.cli.prioritize import prioritize


class Commands(click.Group):
    """Shows a user's mistake, or a warning, as a message without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        for stream in sys.stdout, sys.stderr:
            if isinstance(stream, io.TextIOWrapper):  # redirected on Windows, it has no "β"
                encoding = None if stream.isatty() else "utf-8"
                stream.reconfigure(encoding=encoding, errors="backslashreplace")
        with prompt_interrupt(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            try:
                return super().invoke(ctx)
            except (click.exceptions.Exit, click.Abort, BrokenPipeError):
                raise
            except (ValueError, OSError, MemoryError, RuntimeError) as error:
                if ctx.params["debug"]:
                    raise
                raise click.ClickException(str(error) or type(error).__name__) from error


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(f"Warning: {message}", err=True)


@click.group(
    cls=Commands,
    commands=[annotate, train, predict, network, panels, prioritize, demo, doctor, compile_ahead],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="gpuforest")
@click.option("--debug", is_flag=True, help="Show the traceback of an error.")
def main(debug: bool) -> None:
    """Random forests for single-cell expression matrices, on CUDA and CPU."""
