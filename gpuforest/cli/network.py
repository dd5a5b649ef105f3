"""The command `network`."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import gpuforest
from gpuforest.cli import options
from gpuforest.cli.options import INPUT, INPUT_FILE, OUTPUT, check_outputs, check_suffix, take

if TYPE_CHECKING:
    from anndata import AnnData


@click.command()
@click.argument("data", type=INPUT)
@click.option("--regulators", type=INPUT_FILE, help="Gene names, one a line.  [default: all genes]")
@click.option("--targets", type=INPUT_FILE, help="Gene names, one a line.  [default: all genes]")
@options.output("The edges, as .tsv or .csv, for pyscenic ctx.")
@click.option("--scores", type=OUTPUT, help="Also write how well each target is predicted.")
@click.option("--loom", type=OUTPUT, help="Also write the matrix as .loom, for pyscenic ctx.")
@click.option(
    "--method",
    type=click.Choice(["grnboost2", "genie3"], case_sensitive=False),
    default="grnboost2",
    show_default=True,
    help="Boosted shallow trees, or a far slower random forest.",
)
@click.option(
    "--min-cells",
    type=click.IntRange(0),
    help="Leave out genes that are seen in fewer cells.  [default: 30, or a tenth if fewer]",
)
@click.option(
    "--trees",
    "n_estimators",
    type=click.IntRange(1),
    help="For each target.  [default: 60, or 1000 for genie3]",
)
@click.option(
    "--normalize/--no-normalize",
    default=True,
    help="Log-normalise counts, or use any values as they are.  [default: normalize]",
)
@options.source
@options.naming
@options.computing
@options.scheduler
@options.quiet
def network(
    data: Path, output: Path, scores: Path | None, loom: Path | None, force: bool, **rest: Any
) -> None:
    """Infer a gene regulatory network, in place of `pyscenic grn`.

    DATA is an .h5ad, zarr, loom or 10x .h5 file, a 10x or Parse folder, or a table. Finished
    targets are kept in OUTPUT.checkpoint: if the run is stopped, the same command resumes it.
    """
    check_outputs([output, scores, loom], force, [data, rest["regulators"], rest["targets"]])
    for table in filter(None, [output, scores]):
        check_suffix(table)
    if loom and loom.suffix != ".loom":
        raise click.ClickException(f"{loom} must end in .loom.")
    from gpuforest.data.expression import network_values
    from gpuforest.io.writing import write_table
    from gpuforest.tools.network.scenic import write_loom

    adata, lists = _read_inputs(data, rest)
    checkpoint = output.with_name(f"{output.name}.checkpoint")
    edges, targets = gpuforest.infer_network(
        adata, **lists, **rest, return_scores=True, checkpoint=checkpoint
    )
    write_table(edges, output, digits=8)
    if scores:
        write_table(targets, scores)
    if loom:
        with warnings.catch_warnings(action="ignore"):  # they were shown for the network
            matrix = network_values(
                adata, **take(rest, "layer", "use_raw", "gene_symbols", "normalize")
            )
        write_loom(matrix, adata.obs_names, loom)
    checkpoint.unlink()

    n_tfs, n_targets, r2 = edges["TF"].nunique(), edges["target"].nunique(), targets["r2"]
    click.echo(
        f"Wrote {output}: {len(edges):,} edges, {n_tfs:,} regulators, {n_targets:,} targets.\n"
        f"The regulators explain more than 1% of the variance of {(r2 > 0.01).sum():,} targets, "
        f"and more than 10% of that of {(r2 > 0.1).sum():,}."
    )


def _read_inputs(data: Path, rest: dict[str, Any]) -> tuple["AnnData", dict[str, Any]]:
    """The cells and the lists of genes. The options that only say how to read them are removed."""
    from gpuforest.data.genes import written_names
    from gpuforest.io.lists import fields_in, read_names

    lists = {role: path for role, path in take(rest, "regulators", "targets").items() if path}
    mentioned = {field for path in lists.values() for field in fields_in(path)}
    adata = gpuforest.read_cells(data, genes=mentioned, **take(rest, "genes_in", "genome"))
    var = adata.raw.var if rest["use_raw"] and adata.raw is not None else adata.var
    genes = written_names(var, rest["gene_symbols"]).dropna()
    return adata, {role: read_names(path, genes) for role, path in lists.items()}
