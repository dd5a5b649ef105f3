"""What a user should know about an annotation, in sentences."""

import numpy as np
import pandas as pd

from gpuforest.data.matrix import GeneMatrix
from gpuforest.data.padding import PaddedBatches
from gpuforest.data.survey import Depth
from gpuforest.tools.annotation.inputs.labelled import spelling_advice
from gpuforest.tools.annotation.model import CellTypeModel
from gpuforest.tools.annotation.prediction import (
    MATCHES,
    REASONS,
    STRICTNESS,
    Prediction,
    Thresholds,
)
from gpuforest.tools.annotation.reference import Reference

MIN_CELLS = 20  # of a likeliest type, to warn of it
MAX_NAMED = 5  # such types
MIN_BULK_DEPTH_RATIO = 2  # of a bulk profile's genes to those of a query's cell


def gene_overlap(references: list[Reference], genes: pd.Index) -> pd.DataFrame:
    """For each reference, how many of its genes and markers are among the query's `genes`."""
    rows = [
        {
            "query_genes": len(genes),
            "model_genes": len(reference.genes),
            "shared_genes": int(reference.abundance.index.isin(genes).sum()),
            "markers": len(reference.marker_names),
            "shared_markers": int(reference.marker_names.isin(genes).sum()),
        }
        for reference in references
    ]
    return pd.DataFrame(rows, [str(number) for number in range(len(rows))])


def input_checks(
    references: list[Reference], query: GeneMatrix, batches: PaddedBatches
) -> list[str]:
    """How the query and each reference were read, and how they compare."""
    checks = [f"Query: {line}" for line in query.checks()]
    for n_cells, lacking in zip(
        np.bincount(batches.of_cell)[1:], batches.unmeasured[1:], strict=True
    ):
        checks.append(
            f"Query: {len(lacking):,} genes are zero in a batch of {n_cells:,} cells, and count as "
            "not measured in those."
        )
    overlap = gene_overlap(references, query.genes).itertuples()
    for number, (reference, row) in enumerate(zip(references, overlap, strict=True), 1):
        name = f"Reference {number}" if len(references) > 1 else "Reference"
        lines = [
            *reference.checks,
            f"The query has {row.shared_genes:,} of these genes, "
            f"and {row.shared_markers:,} of the {row.markers:,} markers.",
            f"Its median cell has {Depth(*reference.depth)}, "
            f"and the query's {query.surveyed.depth}.",
        ]
        checks += [f"{name}: {line}" for line in lines]
    return checks


def unlike_reference(model: CellTypeModel, query: GeneMatrix, prediction: Prediction) -> str:
    """A warning if most cells are unlike their likeliest type at the usual strictness, or none."""
    share = np.mean(prediction.similarity < Thresholds.at(STRICTNESS).similarity)
    if share <= 0.5 or query.n_cells < MIN_CELLS:
        return ""
    warning = (
        f"The query as a whole is unlike the reference: {share:.0%} of its cells match no type."
    )
    ours = query.surveyed.depth.genes
    theirs = min(reference.depth[0] for reference in model.references)
    if not 0 < MIN_BULK_DEPTH_RATIO * ours <= theirs:
        return f"{warning} Check that both are of the same tissue and species."
    return (
        f"{warning} A profile of the reference has {theirs:,} genes and a cell of the query "
        f"{ours:,}, so the reference may be bulk samples, which no single cell resembles. Use a "
        "reference of single cells, or only the likeliest type (_best)."
    )


def matches(model: CellTypeModel) -> list[str]:
    """What the labels of several references became, if any changed."""
    table = model.matches.query("relation != 'unchanged'")
    if len(model.references) == 1 or table.empty:
        return []
    names = table.groupby("label")["name"].agg(" or ".join)
    return [f"Matched types: {'; '.join(f'{old} is {new}' for old, new in names.items())}."]


def label_warnings(
    model: CellTypeModel, prediction: Prediction, populations: pd.DataFrame | None
) -> list[str]:
    """Warnings of new populations, of types whose cells were mostly rejected, and of near names."""
    shape = len(model.classes), len(REASONS)
    pairs = np.ravel_multi_index((prediction.best, prediction.reason), shape)
    table = np.bincount(pairs, minlength=np.prod(shape)).reshape(shape)
    n_cells = table.sum(axis=1)
    table[:, MATCHES] = 0
    n_rejected = table.sum(axis=1)
    (doubted,) = np.nonzero((n_cells >= MIN_CELLS) & (2 * n_rejected > n_cells))
    doubted = doubted[np.argsort(-n_rejected[doubted], kind="stable")]
    lines = [
        f"Of the {n_cells[code]:,} cells whose likeliest type is {model.classes[code]!r}, "
        f"{n_rejected[code] / n_cells[code]:.0%} did not get that label, most often because the "
        f"cell {REASONS[table[code].argmax()]}. They may be of a type or in a state that the "
        "reference lacks."
        for code in doubted[:MAX_NAMED]
    ]
    if len(more := model.classes[doubted[MAX_NAMED:]]):
        lines.append(f"Most cells were also rejected for these likeliest types: {', '.join(more)}.")
    if populations is not None:
        lines = [*_withheld_populations(populations), *lines]
    advice = spelling_advice([reference.types for reference in model.references])
    return lines + [advice] * bool(advice)


def _withheld_populations(table: pd.DataFrame) -> list[str]:
    lines = []
    if len(new := table[table["is_new"]]):
        lines.append(
            f"{new['cells'].sum():,} cells are in {len(new):,} population(s) that the reference "
            "lacks. The table of populations has their genes."
        )
    for pair, n_cells in table[table["sum_of"] != ""].groupby("sum_of")["cells"].sum().items():
        lines.append(f"{n_cells:,} cells look like sums of {pair}, as doublets do.")
    return lines
