"""The commands `train`, `predict` and `annotate`."""

from pathlib import Path
from typing import Any

import click

import gpuforest
from gpuforest.cli import options
from gpuforest.cli.annotation_run import AnnotationRun, result_options
from gpuforest.cli.options import (
    INPUT,
    INPUT_FILE,
    OUTPUT,
    SCALES,
    check_outputs,
    check_suffix,
    take,
)

training_options = options.together(
    click.option(
        "--labels",
        multiple=True,
        required=True,
        metavar="COLUMN|FILE",
        help="The reference's cell types: a column, or a file of cell names and labels. "
        "Give it once, or once for each reference.",
    ),
    click.option("--label-column", metavar="COLUMN", help="For a label file with several columns."),
    click.option(
        "--batch-key",
        metavar="COLUMN",
        help="The reference's donors or batches, which are then held out whole in training.",
    ),
    click.option(
        "--mapping",
        type=INPUT_FILE,
        help="A table of two columns: labels of the references, and new names for them. "
        "Or an edited --matches.",
    ),
    click.option(
        "--matches", type=OUTPUT, help="Write how the references' types were matched to this table."
    ),
    click.option(
        "--markers",
        "n_markers",
        type=click.IntRange(0),
        default=100,
        show_default=True,
        help="Marker genes for each type; 0 uses all genes.",
    ),
    click.option(
        "--hierarchy",
        default="learn",
        show_default=True,
        metavar="learn|none|FILE",
        help="The tree of cell types. A JSON file maps groups to their members.",
    ),
    click.option(
        "--linear/--no-linear",
        default=True,
        help="Blend the forest with two linear models.  [default: linear]",
    ),
)


@click.command()
@click.argument("references", metavar="REFERENCE...", type=INPUT, nargs=-1, required=True)
@options.output("The model file, such as model.gpf.")
@training_options
@click.option("--genes", type=INPUT_FILE, help="Use only the genes in this file, one a line.")
@options.matrix
@options.computing
@options.scheduler
def train(
    references: tuple[Path, ...], output: Path, force: bool, genes: Path | None, **rest: Any
) -> None:
    """Train a cell-type model on labelled cells.

    A REFERENCE is an .h5ad, zarr, loom or 10x .h5 file, a 10x or Parse folder, or a table.
    """
    matches = rest.pop("matches")
    check_outputs([output, matches], force, [*references, *_training_files(rest), genes])
    if matches is not None:
        check_suffix(matches)
    from gpuforest.cli.inputs import read_genes
    from gpuforest.io.writing import write_table

    training = _training(references, rest, take(rest, "genes_in", "genome"))
    panel = read_genes(genes, training["reference"], rest["gene_symbols"]) if genes else None
    model = gpuforest.train(genes=panel, **training, **rest)
    model.save(output)
    if matches is not None:
        write_table(model.matches, matches)
    for reference in model.references:
        click.echo("\n".join(reference.checks))
    click.echo(f"Wrote {output}.")


@click.command()
@click.argument("query", type=INPUT)
@click.option("--model", "model_file", type=INPUT_FILE, required=True, help="From gpuforest train.")
@result_options
@options.matrix
@options.computing
def predict(query: Path, model_file: Path, **rest: Any) -> None:
    """Annotate cells with a saved model.

    QUERY is an .h5ad, zarr, loom or 10x .h5 file, a 10x or Parse folder, or a table.
    """
    rest["matches"] = None
    run = AnnotationRun.take_from(query, rest, [model_file])
    model = gpuforest.load(model_file)
    if not isinstance(model, gpuforest.CellTypeModel):
        kind = type(model).__name__
        raise click.ClickException(f"{model_file} holds a {kind}, not a cell-type model.")
    adata = run.read(model.genes, take(rest, "genes_in", "genome"))
    run.annotate(adata, {"Model": model_file}, model=model, **rest)


@click.command()
@click.argument("query", type=INPUT)
@click.option(
    "--reference",
    "references",
    type=INPUT,
    multiple=True,
    required=True,
    help="Labelled cells. Repeat it for several references.",
)
@training_options
@result_options
@options.matrix
@click.option("--reference-layer", metavar="TEXT", help="As --layer, for the reference.")
@click.option("--reference-scale", type=SCALES, help="As --scale, for the reference.")
@options.computing
@options.scheduler
def annotate(query: Path, references: tuple[Path, ...], **rest: Any) -> None:
    """Annotate cells, training on the genes shared with a reference.

    QUERY and each reference is an .h5ad, zarr, loom or 10x .h5 file, a 10x or Parse folder, or a
    table.
    """
    run = AnnotationRun.take_from(query, rest, [*references, *_training_files(rest)])
    reading = take(rest, "genes_in", "genome")
    training = _training(references, rest, reading)
    genes = [gene for adata in training["reference"] for gene in adata.var_names]
    numbers = [f" {n + 1}" for n in range(len(references))] if len(references) > 1 else [""]
    files = {f"Reference{number}": path for number, path in zip(numbers, references, strict=True)}
    run.annotate(run.read(genes, reading), files, **training, **rest)


def _training_files(rest: dict[str, Any]) -> list[Any]:
    """The options that may name a file."""
    return [*rest["labels"], rest["hierarchy"], rest["mapping"]]


def _training(
    paths: tuple[Path, ...], rest: dict[str, Any], reading: dict[str, Any]
) -> dict[str, Any]:
    """Take the training options out of `rest`, and turn them into arguments of `train`."""
    from gpuforest.cli.inputs import read_hierarchy, read_references
    from gpuforest.io.lists import read_matches

    hierarchy = read_hierarchy(rest.pop("hierarchy"))
    mapping = read_matches(path) if (path := rest.pop("mapping")) else None
    references, labels = read_references(
        paths, **take(rest, "labels", "label_column"), batch_key=rest["batch_key"], **reading
    )
    n_markers = rest.pop("n_markers") or None
    return {
        "reference": references,
        "labels": labels,
        "n_markers": n_markers,
        "hierarchy": hierarchy,
        "mapping": mapping,
    }
