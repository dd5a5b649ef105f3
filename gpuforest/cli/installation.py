"""The commands `demo`, `doctor` and `compile`, which check and prepare an installation."""

import warnings
from typing import Any

import click

import gpuforest
from gpuforest.cli import options


@click.command()
@options.computing
def demo(**computing: Any) -> None:
    """Train on real blood cells, and score on held-out ones.

    The 700 cells ship with scanpy, so nothing is downloaded.
    """
    import numpy as np
    import scanpy

    with warnings.catch_warnings(action="ignore"):  # scanpy's file has an old layout
        cells = scanpy.datasets.pbmc68k_reduced().raw.to_adata()
    held_out = np.arange(cells.n_obs) % 4 == 0
    reference, query = cells[~held_out], cells[held_out].copy()
    click.echo(
        f"Training on {reference.n_obs} blood cells (Zheng et al. 2017), and annotating "
        f"{query.n_obs} others.\n"
    )
    gpuforest.annotate(query, reference=reference, labels="bulk_labels", **computing)
    click.echo(gpuforest.evaluate(query, "bulk_labels"))
    click.echo(
        "\nThe published labels come from correlation with bulk profiles, and confuse the kinds of "
        "T cell.\nFor your own cells: gpuforest annotate QUERY --reference REFERENCE "
        "--labels COLUMN -o labels.csv"
    )


@click.command()
def doctor() -> None:
    """Show versions and devices, and check each backend."""
    from gpuforest.doctor import examine

    healthy = True
    for text, ok in examine():
        click.echo(text)
        healthy &= ok
    if not healthy:
        raise SystemExit(1)


@click.command("compile")
@click.option(
    "--backend",
    type=click.Choice(["auto", "cuda", "cpu"]),
    default="auto",
    show_default=True,
    help="With cpu, leave out the CUDA kernels.",
)
def compile_ahead(backend: str) -> None:
    """Compile the kernels now, so that no job has to.

    Those for the CPU take about two minutes, and those for a GPU, where one is usable, much longer.
    What is done is kept, even if you interrupt it.
    """
    from gpuforest.precompile import compile_all

    compile_all(backend, click.echo)
