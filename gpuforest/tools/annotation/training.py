"""`train`: a cell-type model from labelled cells."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpuforest.data.genes import GeneList, shared_genes
from gpuforest.data.matrix import GeneMatrix
from gpuforest.data.spelling import respelled
from gpuforest.distributed import growing_on
from gpuforest.io.names import examples, plain_names
from gpuforest.tools.annotation.fitting.pipeline import fit_reference, hierarchy_for
from gpuforest.tools.annotation.hardware import processor_for
from gpuforest.tools.annotation.hierarchy import ROOT, parents_in
from gpuforest.tools.annotation.inputs.labelled import (
    LabelledCells,
    TypeNames,
    as_list,
    checked_mapping,
    labelled_references,
    spelling_advice,
)
from gpuforest.tools.annotation.inputs.options import MatrixOptions
from gpuforest.tools.annotation.inputs.scales import require_scale
from gpuforest.tools.annotation.model import CellTypeModel
from gpuforest.tools.annotation.parameters import N_MARKERS, TrainingOptions, documented
from gpuforest.tools.annotation.reference import Reference
from gpuforest.tools.annotation.synonyms import match_types

if TYPE_CHECKING:
    from anndata import AnnData
    from distributed import Client


@documented
def train(
    reference: "AnnData | Sequence[AnnData]",
    labels: str | Sequence[str],
    *,
    genes: Iterable[str] | None = None,
    batch_key: str | Sequence[str | None] | None = None,
    mapping: Mapping[str, Any] | pd.DataFrame | None = None,
    classifier: Any = None,
    linear: bool = True,
    n_markers: int | None = N_MARKERS,
    hierarchy: bool | Mapping[str, Any] = True,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    scale: str | None = None,
    random_state: int | None = 0,
    backend: str = "auto",
    n_jobs: int | None = -1,
    client: "Client | str | None" = None,
    verbose: int = 1,
) -> CellTypeModel:
    """Learn the cell types of one or more labelled references.

    Parameters
    ----------
    reference
        An AnnData, in memory or backed, or a list of them. Their genes and types may differ.
    labels
        The column of obs with the cell types, or one for each reference. Cells without a label, or
        with one such as "unknown", are left out with a warning, and so is a type of one cell.
    genes
        Restrict the model to this panel.
    {batch_key} {mapping} {classifier} {linear} {n_markers} {hierarchy}
    {layer} {use_raw} {gene_symbols} {scale} {random_state} {backend} {n_jobs} {client} {verbose}

    Returns
    -------
    CellTypeModel
        For `annotate`. It can be saved, and holds no cell of the reference.

    Examples
    --------
    >>> import gpuforest, scanpy
    >>> cells = scanpy.datasets.pbmc68k_reduced()
    >>> model = gpuforest.train(cells, "bulk_labels")
    >>> len(model.classes)
    10
    """
    options = TrainingOptions(
        classifier, linear, n_markers, hierarchy, random_state, backend, n_jobs, verbose
    )
    reading = MatrixOptions(layer, use_raw, gene_symbols, scale)
    given = checked_mapping(mapping, as_list(reference), labels)
    panel = None if genes is None else plain_names(genes).unique()
    labelled = labelled_references(
        reference, labels, reading, batch_key, given.renamed, panel, n_jobs
    )
    matrices = [each.expression for each in labelled]
    for expression in matrices:
        require_scale(expression)
    panels = [each.genes for each in matrices] if panel is None else _panels(matrices, panel)
    return train_on(labelled, panels, options, given, reading, client)


def _panels(matrices: list[GeneMatrix], genes: pd.Index) -> list[pd.Index]:
    """Those of the user's `genes` that each reference has."""
    panel = respelled(genes, matrices[0].genes)
    panels = [shared_genes(e.gene_list, GeneList("the panel", panel)) for e in matrices]
    for found in panels:
        if len(lacking := panel.difference(found)):
            warnings.warn(
                f"The reference lacks {len(lacking):,} of the panel's {len(panel):,} genes, "
                f"such as {examples(lacking)}.",
                stacklevel=3,
            )
    return panels


def train_on(
    labelled: list[LabelledCells],
    panels: list[pd.Index],
    options: TrainingOptions,
    given: TypeNames,
    reading: MatrixOptions,
    client: "Client | str | None",
) -> CellTypeModel:
    """Fit each reference on its panel of genes."""
    if min(map(len, panels)) < 2:
        raise ValueError("At least two genes are needed, since cells are scaled to equal totals.")
    names = [list(each.types.categories) for each in labelled]
    if not isinstance(options.hierarchy, bool):
        parents = parents_in(options.hierarchy)
        if unknown := sorted((parents.keys() - parents.values() - {ROOT}).difference(*names)):
            warnings.warn(
                f"The hierarchy has types that no reference has: {unknown}.", stacklevel=3
            )
    for coarse, fine in given.subtypes.items():
        if lacking := set(fine).difference(*(own for own in names if coarse not in own)):
            raise ValueError(
                f"The mapping makes {coarse!r} the parent of {sorted(lacking)}, which must be "
                "types of a reference that lacks the parent."
            )

    n_cells = sum(len(each.types) for each in labelled)
    with growing_on(client), processor_for(n_cells, options.backend, options.n_jobs) as processor:
        pairs = zip(labelled, panels, strict=True)
        references = [fit_reference(*pair, options, processor) for pair in pairs]
        found = match_types(labelled, references, given, processor)
    matched = {old: new for old, new in found.renamed.items() if old not in given.renamed}
    references = [
        _renamed(reference, own, TypeNames(matched, found.subtypes), options)
        for reference, own in zip(references, labelled, strict=True)
    ]
    if advice := spelling_advice([reference.types for reference in references]):
        warnings.warn(advice, stacklevel=3)
    return CellTypeModel(references, options.summary(), found.renamed, reading.stated())


def _renamed(
    reference: Reference, own: LabelledCells, names: TypeNames, options: TrainingOptions
) -> Reference:
    """Rename a reference's types, and add a group for each coarse type whose fine ones it has."""
    types, hierarchy = [names.renamed.get(n, n) for n in reference.types], reference.hierarchy
    if types != reference.types:
        sizes = np.asarray(own.types.value_counts())
        hierarchy = hierarchy_for(options, types, reference.markers.means, sizes)
    for coarse, fine in names.subtypes.items() if options.hierarchy is not False else ():
        if set(fine) <= set(types) and coarse not in hierarchy.types_under:
            hierarchy = hierarchy.with_group(coarse, fine)
    subtypes = {coarse: fine for coarse, fine in names.subtypes.items() if coarse in types}
    return replace(reference, types=types, hierarchy=hierarchy, subtypes=subtypes)
