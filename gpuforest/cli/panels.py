"""The command `panels`."""

from pathlib import Path
from typing import Any

import click

import gpuforest
from gpuforest.cli import options
from gpuforest.cli.figures import plot_option, save_figure
from gpuforest.cli.options import INPUT, check_outputs, check_suffix, take


@click.command(context_settings={"show_default": True})
@click.argument("data", type=INPUT)
@click.option(
    "--groupby",
    required=True,
    metavar="COLUMN|FILE",
    help="The clusters: a column of obs, or a file of cell names and labels.",
)
@click.option("--label-column", metavar="COLUMN", help="For a label file with several columns.")
@options.output("The panels, as .csv or .tsv.")
@plot_option
@click.option(
    "--cluster",
    "clusters",
    multiple=True,
    help="A cluster that needs a panel. Repeat it for several.  [default: all]",
)
@click.option(
    "--beta",
    type=click.FloatRange(0, min_open=True),
    default=0.5,
    help="Of the F-score. Below 1 it favours precision.",
)
@click.option("--max-markers", type=click.IntRange(1, 15), default=6, help="In a panel.")
@click.option(
    "--average",
    type=click.Choice(["median", "mean"]),
    default="median",
    help="Of a gene in a cluster. The mean suits shallow and spatial data.",
)
@click.option("--trees", "n_estimators", type=click.IntRange(1), default=1000, help="At most.")
@click.option("--folds", "n_folds", type=click.IntRange(2), default=5, help="To hold out in turn.")
@click.option(
    "--max-cells", type=click.IntRange(10), default=1000, help="Of a cluster, to choose genes on."
)
@options.matrix
@options.computing
@options.scheduler
@options.quiet
def panels(
    data: Path, groupby: str, output: Path, plot: Path | None, force: bool, **rest: Any
) -> None:
    """Find the fewest genes that define each cluster (NS-Forest).

    DATA is an .h5ad, zarr, loom or 10x .h5 file, a 10x or Parse folder, or a table.
    """
    check_outputs([output, plot], force, [data, groupby])
    check_suffix(output)
    from gpuforest.cli.inputs import read_references
    from gpuforest.io.writing import write_table

    reading = take(rest, "label_column", "genes_in", "genome")
    (adata,), (column,) = read_references([data], [groupby], **reading)
    rest["clusters"] = rest["clusters"] or None
    table = gpuforest.marker_panels(adata, column, **rest)
    lists = {
        "NSForest_markers": table["NSForest_markers"].map(", ".join),
        "binary_genes": table["binary_genes"].map(", ".join),
        "thresholds": [", ".join(f"{value:.6g}" for value in own) for own in table["thresholds"]],
    }
    write_table(table.assign(**lists), output, digits=6)
    if plot is not None:
        save_figure(gpuforest.plot.marker_panels(table), plot)
    click.echo(
        f"Wrote {output}: {table['marker_count'].sum():,} markers for {len(table):,} clusters. "
        f"The mean F-score is {table['f_score'].mean():.3f}, and "
        f"{table['f_score_held_out'].mean():.3f} on held-out cells, where chance gives "
        f"{table['f_score_chance'].mean():.3f}."
    )
