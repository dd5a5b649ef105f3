"""The commands `train`, `predict` and `annotate`."""

import warnings
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import gpuforest
from gpuforest.cli import options
from gpuforest.cli.options import (
    INPUT,
    INPUT_FILE,
    OUTPUT,
    SCALES,
    check_outputs,
    check_suffix,
    take,
)

if TYPE_CHECKING:
    from anndata import AnnData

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

result_options = options.together(
    options.output("The result: .csv or .tsv for the labels, .h5ad for all of the query too."),
    click.option(
        "--strictness",
        type=click.FloatRange(0, 1),
        default=0.5,
        show_default=True,
        help="Higher catches more cells of unknown types, and rejects more right labels.",
    ),
    click.option(
        "--populations",
        "population_table",
        type=OUTPUT,
        help="Also write the table of populations.",
    ),
    click.option("--cell-by-cell", is_flag=True, help="Judge each cell without its population."),
    click.option("--report", type=OUTPUT, help="Also write an HTML report."),
    click.option(
        "--sample-key", metavar="COLUMN", help="The query's samples, for their composition."
    ),
    click.option("--truth", metavar="COLUMN", help="Score the result against the query's labels."),
    click.option(
        "--truth-mapping",
        type=INPUT_FILE,
        help="A table of two columns: true labels, and the model's names for them.",
    ),
    click.option("--smooth-by", metavar="COLUMN", help="Add each cluster's majority label."),
    click.option(
        "--cluster-unassigned",
        "cluster_markers",
        type=OUTPUT,
        help="Write the markers of the unassigned cells' populations to this table.",
    ),
    click.option(
        "--key-added", "key", default="gpuforest", show_default=True, help="The results' prefix."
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
    job = Job.take_from(query, rest, [model_file])
    model = gpuforest.load(model_file)
    if not isinstance(model, gpuforest.CellTypeModel):
        kind = type(model).__name__
        raise click.ClickException(f"{model_file} holds a {kind}, not a cell-type model.")
    adata = job.read(model.genes, take(rest, "genes_in", "genome"))
    job.run(adata, {"Model": model_file}, model=model, **rest)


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
    job = Job.take_from(query, rest, [*references, *_training_files(rest)])
    reading = take(rest, "genes_in", "genome")
    training = _training(references, rest, reading)
    genes = [gene for adata in training["reference"] for gene in adata.var_names]
    numbers = [f" {n + 1}" for n in range(len(references))] if len(references) > 1 else [""]
    files = {f"Reference{number}": path for number, path in zip(numbers, references, strict=True)}
    job.run(job.read(genes, reading), files, **training, **rest)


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


@dataclass(frozen=True)
class Job:
    """A query, and the results that are wanted of it."""

    query: Path
    output: Path
    force: bool
    report: Path | None
    truth: str | None
    truth_mapping: Path | None
    smooth_by: str | None
    sample_key: str | None
    cluster_markers: Path | None
    population_table: Path | None
    matches: Path | None
    cell_by_cell: bool
    key: str

    @classmethod
    def take_from(cls, query: Path, rest: dict[str, Any], inputs: list[Any]) -> "Job":
        job = cls(query, **take(rest, *(field.name for field in fields(cls)[1:])))
        in_place = query.suffix.lower() == ".h5ad" and job.output.resolve() == query.resolve()
        inputs = [*inputs, job.truth_mapping]
        if job.truth_mapping and not job.truth:
            raise click.UsageError("--truth-mapping needs --truth.")
        check_outputs(
            [job.output, job.report, *job.tables],
            job.force,
            inputs if in_place else [query, *inputs],
        )
        check_suffix(job.output, ".h5ad")
        if job.population_table and job.cell_by_cell:
            raise click.UsageError("With --cell-by-cell there are no --populations.")
        for path in job.tables:
            check_suffix(path)
        return job

    @property
    def tables(self) -> list[Path]:
        return [
            path for path in (self.cluster_markers, self.population_table, self.matches) if path
        ]

    def read(self, genes: Any, reading: dict[str, Any]) -> "AnnData":
        from gpuforest.data.labels import obs_column, true_types
        from gpuforest.io.reading import read_cells

        columns = [
            name for name in (self.truth, self.smooth_by, self.sample_key) if name is not None
        ]
        adata = read_cells(self.query, genes=genes, annotations=columns, **reading)
        for name in columns:  # a mistake should not wait for the training
            obs_column(adata, name)
        if self.truth is not None:
            true_types(adata, self.truth)
        return adata

    def run(self, adata: "AnnData", files: dict[str, Path], **arguments: Any) -> None:
        import pandas as pd

        from gpuforest.cli.inputs import read_renaming
        from gpuforest.io.writing import write_annotation, write_table

        mapping = read_renaming(self.truth_mapping) if self.truth_mapping else None
        arguments |= {"populations": not self.cell_by_cell, "sample_key": self.sample_key}
        model = gpuforest.annotate(adata, key_added=self.key, return_model=True, **arguments)
        extras, markers = [], None
        populations = adata.uns[self.key].get("populations", pd.DataFrame(columns=["is_new"]))
        if self.population_table is not None:
            write_table(populations.rename_axis("population").reset_index(), self.population_table)
        if self.matches is not None:
            write_table(model.matches, self.matches)
        if self.smooth_by is not None:
            gpuforest.smooth_labels(adata, self.smooth_by, key=self.key)
            extras.append("majority")
        if self.cluster_markers is not None:
            seed = arguments["random_state"]
            markers = gpuforest.cluster_unassigned(adata, key=self.key, random_state=seed)
            write_table(markers, self.cluster_markers)
            extras.append("cluster")
        write_annotation(adata, self.key, self.output, self.query, extras)
        if self.report is not None:
            is_replaced = self.output.resolve() == self.query.resolve()
            gpuforest.plot.report(
                gpuforest.read_cells(self.output) if is_replaced else adata,
                self.report,
                model=model,
                labels=self.truth,
                mapping=mapping,
                cluster_markers=markers,
                sample_key=self.sample_key,
                files={"Query": self.query, **files},
                key=self.key,
                title=f"Cell types in {self.query.name}",
            )

        click.echo("\n".join(adata.uns[self.key]["checks"]) + "\n")
        click.echo(adata.obs[f"{self.key}_label"].value_counts().to_string(header=False) + "\n")
        for row in populations[populations["is_new"].astype(bool)].itertuples():
            click.echo(
                f"Population {row.Index!r} has {row.cells:,} cells, near {row.nearest_type}.\n"
                f"  It has: {row.genes_gained}\n  It lacks: {row.genes_lacking}\n"
            )
        if self.truth is not None:
            with warnings.catch_warnings(action="ignore"):  # what it warns of, it also prints
                result = gpuforest.evaluate(adata, self.truth, key=self.key, mapping=mapping)
            click.echo(f"{result}\n")
        written = (self.output, self.report, *self.tables)
        click.echo(f"Wrote {', '.join(str(path) for path in written if path)}.")
