"""Reading a query for a model: its matrix, its scale, and the genes that each cell lacks."""

from collections.abc import Mapping
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from gpuforest.data.choice import as_counts
from gpuforest.data.genes import GeneList, shared_genes
from gpuforest.data.matrix import GeneMatrix
from gpuforest.data.padding import Batches, padded_batches, without_padding
from gpuforest.tools.annotation.matching import settled
from gpuforest.tools.annotation.reference import ReferenceModel
from gpuforest.tools.annotation.voting import Committee

if TYPE_CHECKING:
    from anndata import AnnData

LEAST_MARKERS = 0.6  # the share of a model's markers that a query must have
LEAST_MARKERS_OF_TYPE = 0.25  # and of the strongest markers of each type
STRONGEST = 20


class Reading(NamedTuple):
    """What the user has said about which values of an AnnData to read, and how."""

    layer: str | None = None
    use_raw: bool | None = None
    gene_symbols: str | None = None
    scale: str | None = None

    def counts(self, adata: "AnnData", role: str, wanted: pd.Index | None = None) -> GeneMatrix:
        return as_counts(adata, role, *self, wanted)

    def stated(self) -> dict[str, Any]:
        """The options that were given, as a file can hold them."""
        plain = self._replace(use_raw=None if self.use_raw is None else bool(self.use_raw))
        return {name: value for name, value in plain._asdict().items() if value is not None}

    def or_as_before(self, stated: Mapping[str, Any], adata: "AnnData") -> "Reading":
        """Itself if it says anything, and else what an earlier call was told about `adata`."""
        if self != Reading():
            return self
        layer, use_raw, gene_symbols, scale = map(stated.get, self._fields)
        if scale == "counts" and layer is None and "log1p" in adata.uns:
            scale = None  # scanpy may have taken logarithms since then
        return Reading(layer, None if use_raw is None else bool(use_raw), gene_symbols, scale)

    def or_as_annotated(self, adata: "AnnData", key: str) -> "Reading":
        return self.or_as_before(adata.uns.get(key, {}).get("reading", {}), adata)


def read_for(committee: Committee, query: "AnnData", reading: Reading) -> GeneMatrix:
    """The query's counts, if it has enough of the genes of a model that was trained without it."""
    expression = reading.counts(query, "query", committee.genes)
    for reference in committee.references:
        expression = without_padding(expression, reference.expected())
        _require_markers(reference, expression, "The query has")
    return expression


def prepared(committee: Committee, query: GeneMatrix) -> tuple[GeneMatrix, Batches]:
    """The query on a settled scale, and its batches of cells that lack some of the genes."""
    query = settled(query, committee)
    batches = padded_batches(query, committee.references[0].expected())
    for reference, lacking in product(committee.references, batches.unmeasured[1:]):
        _require_markers(reference, query.without(lacking, ""), "Some cells of the query have")
    return query, batches


def _require_markers(reference: ReferenceModel, query: GeneMatrix, who: str) -> None:
    """Refuse a query that lacks too much of what the model decides by."""
    shared = shared_genes(GeneList("the model", pd.Index(reference.genes)), query.gene_list)
    found = reference.marker_names.isin(shared)
    strongest = np.argsort(-reference.effects, axis=1)[:, :STRONGEST]
    of_type = found[strongest].mean(axis=1)
    if found.mean() < LEAST_MARKERS:
        lack = f"only {found.sum():,} of the model's {len(found):,} marker genes"
    elif of_type.min() < LEAST_MARKERS_OF_TYPE:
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
