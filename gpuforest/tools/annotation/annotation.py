"""`annotate`: give each cell of a query a type, and write the result into the AnnData."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpuforest.data.choice import require_anndata
from gpuforest.data.genes import shared_genes
from gpuforest.data.matrix import GeneMatrix
from gpuforest.engine.sklearn_private import validate_parameter_constraints
from gpuforest.tools.annotation.hardware import AlgebraThreads, processor_for
from gpuforest.tools.annotation.inputs.labelled import (
    LabelledCells,
    as_list,
    checked_mapping,
    has_var_column,
    labelled_references,
)
from gpuforest.tools.annotation.inputs.options import MatrixOptions
from gpuforest.tools.annotation.inputs.query import prepare_query, read_query
from gpuforest.tools.annotation.inputs.scales import matched
from gpuforest.tools.annotation.model import CellTypeModel
from gpuforest.tools.annotation.parameters import N_MARKERS, TrainingOptions, documented
from gpuforest.tools.annotation.populations.labels import judge_populations
from gpuforest.tools.annotation.prediction import STRICTNESS, Thresholds, predict
from gpuforest.tools.annotation.results import (
    record_inputs,
    require_free,
    samples_of,
    write_annotation,
)
from gpuforest.tools.annotation.training import train_on
from gpuforest.tools.arguments import CONSTRAINTS, as_seed

if TYPE_CHECKING:
    from anndata import AnnData
    from distributed import Client

# On fewer genes, a cell of any tissue can look like one of the reference's types.
MIN_SHARED_GENES = 30

_ONLY_FOR_TRAINING = (
    *("batch_key", "mapping", "classifier", "linear", "n_markers", "hierarchy"),
    *("reference_layer", "reference_use_raw", "reference_scale", "client"),
)


@documented
def annotate(
    query: "AnnData",
    model: CellTypeModel | None = None,
    *,
    reference: "AnnData | Sequence[AnnData] | None" = None,
    labels: str | Sequence[str] | None = None,
    strictness: float = STRICTNESS,
    populations: bool = True,
    sample_key: str | None = None,
    key_added: str = "gpuforest",
    copy: bool = False,
    return_model: bool = False,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    scale: str | None = None,
    reference_layer: str | None = None,
    reference_use_raw: bool | None = None,
    reference_scale: str | None = None,
    batch_key: str | Sequence[str | None] | None = None,
    mapping: Mapping[str, Any] | pd.DataFrame | None = None,
    classifier: Any = None,
    linear: bool = True,
    n_markers: int | None = N_MARKERS,
    hierarchy: bool | Mapping[str, Any] = True,
    random_state: int | None = 0,
    backend: str = "auto",
    n_jobs: int | None = -1,
    client: "Client | str | None" = None,
    verbose: int = 1,
) -> Any:
    """Annotate the cells of `query`, with a `model` or by training on a `reference`.

    A cell's likeliest type and score do not depend on the other cells of the query, except that all
    of them show which genes were measured, and the scale where the cell's own values do not.
    Whether it keeps that type as its label is decided with the evidence of its population.

    Parameters
    ----------
    {query}
    model
        From `train` or `load`. Genes that the query lacks count as unknown, not as zero.
    reference
        Labelled cells, or a list of such references, in place of a model. That is better where
        their genes differ from the query's, since only the shared genes are then trained on.
    labels
        The column of the reference's obs with the cell types, or one for each reference.
    {strictness}
    populations
        Whether to find the query's populations. Without them, as in any query of under 100 cells,
        each cell is judged on its own.
    sample_key
        The column of obs with the query's samples, for each population's share of them. By default
        one named like "sample", "donor" or "batch".
    key_added
        The prefix of the results.
    copy
        Whether to annotate and return a copy in memory, and leave `query` as it is.
    return_model
        Whether to return the model, with which to explain cells or try another strictness.
    {layer} {use_raw} {gene_symbols} {scale}
    reference_layer, reference_use_raw, reference_scale
        As `layer`, `use_raw` and `scale`, which are the query's, for the reference.
    {batch_key} {mapping} {classifier} {linear} {n_markers} {hierarchy}
    {random_state} {backend} {n_jobs} {client} {verbose}

    Returns
    -------
    None, the copy, the model, or the pair of the copy and the model
        The results are written to the query, with `key_added` in place of "gpuforest":

        - `obs["gpuforest_best"]`: the likeliest of the reference's types.
        - `obs["gpuforest_label"]`: that type, a group that holds it, or "unassigned".
        - `obs["gpuforest_score"]`: the calibrated probability of the likeliest type.
        - `obs["gpuforest_similarity"]`: how like that type the cell is, from 0 to 1.
        - `obs["gpuforest_reason"]`: why the label is or is not that type.
        - `obs["gpuforest_population"]`: its row of the table `uns["gpuforest"]["populations"]`.
        - `obsm["gpuforest_proba"]`: the probability of each of `uns["gpuforest"]["classes"]`.
        - `uns["gpuforest"]`: also `checks` and warnings in words, and what was read.

    Examples
    --------
    >>> import gpuforest, scanpy
    >>> cells = scanpy.datasets.pbmc68k_reduced()
    >>> reference, query = cells[::2], cells[1::2].copy()
    >>> gpuforest.annotate(query, reference=reference, labels="bulk_labels")
    >>> query.obs["gpuforest_label"].iloc[0]
    'CD14+ Monocyte'
    """
    given = locals()
    validate_parameter_constraints(CONSTRAINTS, given, "annotate")
    seed = as_seed(random_state)
    require_anndata(query, "query")
    thresholds, samples = Thresholds.at(strictness), samples_of(query, sample_key)
    if not key_added or "/" in key_added:
        raise ValueError(f"key_added={key_added!r} could not be written to an .h5ad file.")
    require_free(query, key_added)
    if copy:
        query = query.to_memory(copy=True)
    elif query.isbacked and query.is_view:
        raise ValueError("A view of a backed AnnData cannot take new columns: pass copy=True.")

    reading, references = MatrixOptions(layer, use_raw, gene_symbols, scale), []
    if model is None and reference is not None and labels is not None:
        options = TrainingOptions(
            classifier, linear, n_markers, hierarchy, seed, backend, n_jobs, verbose
        )
        references = as_list(reference)
        theirs = MatrixOptions(reference_layer, reference_use_raw, gene_symbols, reference_scale)
        if not any(has_var_column(adata, gene_symbols) for adata in references):
            theirs = theirs._replace(gene_symbols=None)
        elif not has_var_column(query, gene_symbols):
            reading = reading._replace(gene_symbols=None)
        names = checked_mapping(mapping, references, labels)
        labelled = labelled_references(
            references, labels, theirs, batch_key, names.renamed, n_jobs=n_jobs
        )
        expression, labelled, panels = _in_common(query, reading, labelled, n_jobs)
        model = train_on(labelled, panels, options, names, theirs, client)
    elif isinstance(model, CellTypeModel) and reference is None and labels is None:
        defaults = annotate.__kwdefaults__ or {}
        if unused := [name for name in _ONLY_FOR_TRAINING if _differs(given[name], defaults[name])]:
            raise TypeError(f"With a trained model, annotate does not take {', '.join(unused)}.")
        expression = read_query(model.references, query, reading, n_jobs)
    else:
        kind = "" if model is None else f" The model given is a {type(model).__name__}."
        raise TypeError(f"Pass either a model from train(), or reference= and labels=.{kind}")

    with processor_for(query.n_obs, backend, n_jobs) as processor:
        expression, batches = prepare_query(model.references, processor, expression)
        found = predict(model.references, processor, expression, strictness, batches, None, verbose)
        judged, inputs = None, (model.references, processor, expression, batches, found)
        with AlgebraThreads(1):
            if populations:
                judged = judge_populations(*inputs, thresholds, seed, verbose)
    write_annotation(query, key_added, model, expression, batches, found, judged, samples)
    record_inputs(query, key_added, reading, strictness, references)
    if return_model:
        return (query, model) if copy else model
    return query if copy else None


def _differs(value: Any, default: Any) -> bool:
    return isinstance(value, pd.DataFrame) or value != default


def _in_common(
    query: "AnnData", reading: MatrixOptions, labelled: list[LabelledCells], n_jobs: int | None
) -> tuple[GeneMatrix, list[LabelledCells], list[pd.Index]]:
    """The query's counts, the references after `matched`, and each one's genes in the query."""
    wanted = pd.Index(np.concatenate([each.expression.genes for each in labelled]))
    ours, references, panels = reading.counts(query, "query", wanted, n_jobs), [], []
    for reference in labelled:
        # Wrong names would explain all that follows, so they are looked for first.
        min_shared = min(MIN_SHARED_GENES, -(-len(reference.expression.genes) // 2))
        shared_genes(reference.expression.gene_list, ours.gene_list, min_shared)
        ours, theirs = matched(ours, reference.expression)
        references.append(reference._replace(expression=theirs))
        panels.append(
            shared_genes(theirs.gene_list, ours.gene_list, min(min_shared, len(theirs.genes)))
        )
    return ours, references, panels
