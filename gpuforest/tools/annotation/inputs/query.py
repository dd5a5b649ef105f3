"""Reading a query for a model: its matrix, its scale, and the genes that each cell lacks."""

from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from gpuforest.data.genes import GeneList, shared_genes
from gpuforest.data.matrix import GeneMatrix
from gpuforest.data.padding import PaddedBatches, padded_batches, without_padding
from gpuforest.tools.annotation.inputs.options import MatrixOptions
from gpuforest.tools.annotation.inputs.scales import on_scale_like, require_scale
from gpuforest.tools.annotation.prediction import predict, union
from gpuforest.tools.annotation.reference import Reference
from gpuforest_kernels.tables import Processor

if TYPE_CHECKING:
    from anndata import AnnData

MIN_MARKER_SHARE = 0.6  # of a model's markers, that a query must have
MIN_MARKER_SHARE_PER_TYPE = 0.25  # and of the strongest markers of each type
N_STRONGEST = 20
MIN_AGREEMENT = 0.99  # of the labels, for the base of a logarithm not to matter


def read_query(
    references: list[Reference], query: "AnnData", reading: MatrixOptions, n_jobs: int | None = 1
) -> GeneMatrix:
    """The query's counts, if it has enough of the genes of a model that was trained without it."""
    expression = reading.counts(query, "query", union(each.genes for each in references), n_jobs)
    for reference in references:
        expression = without_padding(expression, reference.expected())
        _require_markers(reference, expression, "The query has")
    return expression


def prepare_query(
    references: list[Reference], processor: Processor, query: GeneMatrix
) -> tuple[GeneMatrix, PaddedBatches]:
    """Decide the query's scale, and find its batches of cells that lack some of the genes.

    If the values fit several scales, any will do that gives the same labels as the others.
    """
    query = on_scale_like(query, references[0].abundance, "the reference")
    if query.scale.rivals:
        chosen = np.isin(np.arange(query.n_cells), query.surveyed.sampled)
        own, *others = (
            predict(references, processor, query.on_scale(name, ""), chosen=chosen).label
            for name in (query.scale.name, *query.scale.rivals)
        )
        if all(np.mean(own == labels) >= MIN_AGREEMENT for labels in others):
            query = query.on_scale(query.scale.name, "other bases give the same labels")
    require_scale(query)
    batches = padded_batches(query, references[0].expected())
    for reference, lacking in product(references, batches.unmeasured[1:]):
        _require_markers(reference, query.without(lacking, ""), "Some cells of the query have")
    return query, batches


def _require_markers(reference: Reference, query: GeneMatrix, who: str) -> None:
    """Refuse a query that lacks too much of what the model decides by."""
    genes = reference.abundance.index
    shared = shared_genes(GeneList("the model", genes), query.gene_list)
    found, is_shared = reference.marker_names.isin(shared), genes.isin(shared)
    of_type = np.ones(len(reference.types))
    for classifier in reference.classifiers:
        markers, own = classifier.markers, classifier.types
        strongest = markers.genes[np.argsort(-markers.effects, axis=1)[:, :N_STRONGEST]]
        of_type[own] = np.minimum(of_type[own], is_shared[strongest].mean(axis=1))
    if found.mean() < MIN_MARKER_SHARE:
        lack = f"only {found.sum():,} of the model's {len(found):,} marker genes"
    elif of_type.min() < MIN_MARKER_SHARE_PER_TYPE:
        lack = (
            f"only {of_type.min():.0%} of the best markers of {reference.types[of_type.argmin()]!r}"
        )
    else:
        return
    is_zero = query.surveyed.n_cells_with == 0
    zeros = "Genes that are zero throughout count as lacking. " * bool(
        (is_zero & query.names.isna()).any()
    )
    raise ValueError(
        f"{who} {lack}, too few for a sound answer. {zeros}Train on the genes that it has: "
        "annotate(query, reference=..., labels=...), or gpuforest annotate --reference."
    )
