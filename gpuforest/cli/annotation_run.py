"""What the commands `predict` and `annotate` share: read a query, label it, and write results."""

import warnings
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import click

import gpuforest
from gpuforest.cli import options
from gpuforest.cli.options import INPUT_FILE, OUTPUT, check_outputs, check_suffix, take

if TYPE_CHECKING:
    from anndata import AnnData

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


@dataclass(frozen=True)
class AnnotationRun:
    """A query, and the values of `result_options`."""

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
    def take_from(cls, query: Path, rest: dict[str, Any], inputs: list[Any]) -> Self:
        """Take its options out of `rest`, and check that no output would replace an input."""
        run = cls(query, **take(rest, *(field.name for field in fields(cls)[1:])))
        in_place = query.suffix.lower() == ".h5ad" and run.output.resolve() == query.resolve()
        inputs = [*inputs, run.truth_mapping]
        if run.truth_mapping and not run.truth:
            raise click.UsageError("--truth-mapping needs --truth.")
        check_outputs(
            [run.output, run.report, *run.tables],
            run.force,
            inputs if in_place else [query, *inputs],
        )
        check_suffix(run.output, ".h5ad")
        if run.population_table and run.cell_by_cell:
            raise click.UsageError("With --cell-by-cell there are no --populations.")
        for path in run.tables:
            check_suffix(path)
        return run

    @property
    def tables(self) -> list[Path]:
        return [
            path for path in (self.cluster_markers, self.population_table, self.matches) if path
        ]

    def read(self, genes: Any, reading: dict[str, Any]) -> "AnnData":
        """Open the query, in which `genes` are expected."""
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

    def annotate(self, adata: "AnnData", files: dict[str, Path], **arguments: Any) -> None:
        """Annotate with these `arguments`, and write each result. The report names `files`."""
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
            shared = {name: arguments[name] for name in ("random_state", "backend", "n_jobs")}
            markers = gpuforest.cluster_unassigned(adata, key=self.key, **shared)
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
        self._print_summary(adata, populations, mapping)

    def _print_summary(self, adata: "AnnData", populations: Any, mapping: Any) -> None:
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
