"""The command `network`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import gpuforest
from gpuforest.cli import options
from gpuforest.cli.options import INPUT, INPUT_FILE, check_outputs, check_suffix, take

if TYPE_CHECKING:
    import pandas as pd


@click.command()
@click.argument("data", type=INPUT)
@click.option("--regulators", type=INPUT_FILE, help="Gene names, one a line.  [default: all genes]")
@click.option("--targets", type=INPUT_FILE, help="Gene names, one a line.  [default: all genes]")
@options.output("The edges, as .tsv or .csv, for pyscenic ctx.")
@click.option(
    "--trees",
    "n_estimators",
    type=click.IntRange(1),
    default=1000,
    show_default=True,
    help="For each target.",
)
@click.option("--layer", help="Use this layer.  [default: X]")
@click.option("--use-raw", is_flag=True, help="Use raw.")
@options.naming
@options.computing
@options.scheduler
@click.option("--quiet", is_flag=True, help="Show no progress.")
def network(data: Path, output: Path, force: bool, quiet: bool, **rest: Any) -> None:
    """Infer a gene regulatory network, as GENIE3 does.

    DATA is an .h5ad, zarr, loom or 10x .h5 file, a 10x or Parse folder, or a table. Finished
    targets are kept in OUTPUT.checkpoint: if the run is stopped, the same command resumes it.
    """
    check_outputs([output], force, [data, rest["regulators"], rest["targets"]])
    check_suffix(output)
    from gpuforest.data.genes import gene_names
    from gpuforest.io.errors import explained
    from gpuforest.io.lists import fields_in
    from gpuforest.io.writing import write_table

    lists = {role: path for role, path in take(rest, "regulators", "targets").items() if path}
    mentioned: set[str] = set()
    for path in lists.values():
        with explained(path):
            mentioned |= fields_in(path)
    adata = gpuforest.read_cells(data, genes=mentioned, **take(rest, "genes_in", "genome"))
    var = adata.raw.var if rest["use_raw"] and adata.raw is not None else adata.var
    genes = gene_names(var, rest["gene_symbols"]).dropna()
    rest |= {role: _read_list(path, genes) for role, path in lists.items()}

    checkpoint = output.with_name(f"{output.name}.checkpoint")
    edges = gpuforest.infer_network(adata, checkpoint=checkpoint, verbose=0 if quiet else 2, **rest)
    write_table(edges, output, digits=8)
    checkpoint.unlink()
    n_tfs, n_targets = edges["TF"].nunique(), edges["target"].nunique()
    click.echo(
        f"Wrote {output}: {len(edges):,} edges, {n_tfs:,} regulators, {n_targets:,} targets."
    )


def _read_list(path: Path, genes: "pd.Index") -> list[str]:
    """A file's first column. If no gene is there, as after R's row numbers, wherever genes are."""
    from gpuforest.io.lists import fields_in, first_column
    from gpuforest.io.names import examples, plain_names

    first = plain_names(first_column(path))
    others = plain_names(fields_in(path)).intersection(genes).difference(first)
    if others.empty:
        return list(first)
    if not first.isin(genes).any():
        return list(others)
    raise click.ClickException(
        f"{path} names genes outside its first column, such as {examples(others)}. "
        "Give one name a line."
    )
