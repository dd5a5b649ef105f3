"""The command `prioritize`."""

from pathlib import Path
from typing import Any

import click

import gpuforest
from gpuforest.cli import options
from gpuforest.cli.figures import plot_option, save_figure
from gpuforest.cli.options import INPUT, OUTPUT, Decorator, check_outputs, check_suffix, take

_OF_GENES = {"genes": "gene", "importances": "importance", "highest_in": "highest_in"}


def _count(flag: str, name: str, lowest: int, default: int, description: str) -> Decorator:
    kind = click.IntRange(lowest)
    return click.option(flag, name, type=kind, default=default, show_default=True, help=description)


@click.command()
@click.argument("data", type=INPUT)
@click.option("--groupby", required=True, metavar="COLUMN", help="The cell types.")
@click.option("--condition", required=True, metavar="COLUMN", help="Two or more conditions.")
@click.option("--sample-key", metavar="COLUMN", help="Donors or animals, which are held out whole.")
@options.output("The ranking, as .csv or .tsv.")
@click.option("--gene-table", type=OUTPUT, help="Also write a row for each type and listed gene.")
@plot_option
@click.option(
    "--compare",
    "conditions",
    multiple=True,
    metavar="CONDITION",
    help="Give it once for each condition to compare.  [default: all]",
)
@click.option(
    "--cell-type",
    "cell_types",
    multiple=True,
    help="A type to score. Repeat it for several.  [default: all]",
)
@_count("--permutations", "n_permutations", 0, 0, "Shuffles of the conditions, for p-values.")
@_count("--top-genes", "n_genes", 0, 10, "To list for each type.")
@_count("--subsamples", "n_subsamples", 2, 50, "Draws from each type.")
@_count("--subsample-size", "subsample_size", 3, 20, "Cells of each condition in a draw.")
@_count("--folds", "n_folds", 2, 3, "Of each draw.")
@_count("--trees", "n_estimators", 1, 100, "In each forest.")
@options.matrix
@options.computing
@options.scheduler
@options.quiet
def prioritize(
    data: Path, output: Path, gene_table: Path | None, plot: Path | None, force: bool, **rest: Any
) -> None:
    """Rank cell types by their response to a condition (Augur).

    DATA is an .h5ad, zarr or loom file, a Parse folder, or a table.
    """
    check_outputs([output, gene_table, plot], force, [data])
    for path in filter(None, [output, gene_table]):
        check_suffix(path)
    from gpuforest.io.writing import write_table

    columns = [rest[name] for name in ("groupby", "condition", "sample_key") if rest[name]]
    adata = gpuforest.read_cells(data, annotations=columns, **take(rest, "genes_in", "genome"))
    rest |= {name: rest[name] or None for name in ("conditions", "cell_types")}
    table = gpuforest.prioritize_cell_types(adata, **rest)

    scores = table.drop(columns=list(_OF_GENES))
    write_table(scores.assign(genes=table["genes"].map(", ".join)), output)
    if gene_table is not None:
        genes = table[["cell_type", *_OF_GENES]].explode(list(_OF_GENES)).dropna()
        write_table(genes.rename(columns=_OF_GENES).infer_objects(), gene_table)
    if plot is not None:
        save_figure(gpuforest.plot.responses(table), plot)
    click.echo(scores.to_string(index=False, float_format="{:.3f}".format))
    click.echo(f"Wrote {output}.")
