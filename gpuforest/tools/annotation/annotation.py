"""`annotate`: give each cell of a query a type, and write the result into the AnnData."""

import warnings
from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpuforest.data.choice import as_counts, require_anndata
from gpuforest.data.genes import GeneList, in_memory, shared_genes
from gpuforest.data.labels import UNASSIGNED
from gpuforest.data.matrix import GeneMatrix
from gpuforest.data.padding import Batches, padded_batches, without_padding
from gpuforest.data.survey import Depth
from gpuforest.tools.annotation.hardware import blas_threads, hardware
from gpuforest.tools.annotation.matching import matched, settled
from gpuforest.tools.annotation.model import CellTypeModel, Prediction
from gpuforest.tools.annotation.reference import ReferenceModel
from gpuforest.tools.annotation.training import (
    as_list,
    has_var_column,
    labelled_references,
    train_on,
)

if TYPE_CHECKING:
    from anndata import AnnData

LEAST_MARKERS = 0.6  # the share of a model's markers that a query must have
LEAST_MARKERS_OF_TYPE = 0.25  # and of the strongest markers of each type
STRONGEST = 20
BULK_DEPTH = 2  # times the genes of a query's cell


def annotate(
    query: "AnnData",
    model: CellTypeModel | None = None,
    *,
    reference: "AnnData | Sequence[AnnData] | None" = None,
    labels: str | Sequence[str] | None = None,
    key_added: str = "gpuforest",
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    scale: str | None = None,
    random_state: int = 0,
    copy: bool = False,
    **options: Any,
) -> "AnnData | None":
    """Annotate the cells of `query`, with a `model` or by training on a `reference`.

    Writes, with `key_added` in place of "gpuforest":

    - obs["gpuforest_best"]: the likeliest of the reference's types.
    - obs["gpuforest_label"]: that type, a group that holds it, or "unassigned".
    - obs["gpuforest_score"]: the probability of the likeliest type.
    - obsm["gpuforest_proba"]: that of every type, in the order of uns["gpuforest"]["classes"].
    - uns["gpuforest"]: also the parameters, the gene overlap, and the matrix and scale used.

    A cell's result does not depend on the other cells of the query, except that all of them show
    which genes were measured, and the scale where the cell's own values do not.

    Parameters
    ----------
    query
        An AnnData, in memory or backed. Its matrices are never changed.
    model
        From `train` or `load`. Genes that the query lacks count as unknown, not as zero.
    reference, labels
        In place of a model, and better where genes differ: train on the genes that are shared.
    key_added
        The prefix of the results.
    copy
        Return an annotated copy, in memory, and leave `query` as it is.
    layer, use_raw, scale
        As in `train`, for the query.
    reference_layer, reference_use_raw, reference_scale
        The same for the reference.
    gene_symbols
        A column of var to take gene names from, in whichever data sets have it.
    random_state, backend, n_jobs, verbose
        As in `train`. With `reference`, so are `classifier`, `linear`, `n_markers` and `hierarchy`.
    """
    require_anndata(query, "query")
    if copy:
        query = query.to_memory(copy=True)
    elif query.isbacked and query.is_view:
        raise ValueError("A view of a backed AnnData cannot take new columns: pass copy=True.")
    options |= {"layer": layer, "use_raw": use_raw, "gene_symbols": gene_symbols, "scale": scale}
    annotate_in_place(
        query, model, reference, labels, key_added, random_state=random_state, **options
    )
    return query if copy else None


def annotate_in_place(
    query: "AnnData",
    model: CellTypeModel | None = None,
    reference: "AnnData | Sequence[AnnData] | None" = None,
    labels: str | Sequence[str] | None = None,
    key_added: str = "gpuforest",
    *,
    layer: str | None = None,
    use_raw: bool | None = None,
    scale: str | None = None,
    gene_symbols: str | None = None,
    reference_layer: str | None = None,
    reference_use_raw: bool | None = None,
    reference_scale: str | None = None,
    backend: str | None = None,
    n_jobs: int | None = None,
    verbose: bool = True,
    **training: Any,
) -> CellTypeModel:
    """The work of `annotate`. Returns the model that it used."""
    require_anndata(query, "query")
    if not key_added or "/" in key_added:
        raise ValueError(f"key_added={key_added!r} could not be written to an .h5ad file.")

    chosen = hardware(backend or "auto", n_jobs or -1)  # not those of the machine that trained it

    def choose(wanted: pd.Index, symbols: str | None) -> GeneMatrix:
        return as_counts(query, "query", layer, use_raw, symbols, scale, wanted)

    if model is None and reference is not None and labels is not None:
        there = any(has_var_column(adata, gene_symbols) for adata in as_list(reference))
        here = has_var_column(query, gene_symbols) or not there
        labelled = labelled_references(
            reference,
            labels,
            reference_layer,
            reference_use_raw,
            gene_symbols if there else None,
            reference_scale,
        )
        wanted = pd.Index(np.concatenate([theirs.genes for theirs, _ in labelled]))
        ours, panels = choose(wanted, gene_symbols if here else None), []
        for number, (theirs, types) in enumerate(labelled):
            shared_genes(theirs.gene_list, ours.gene_list)  # wrong names explain any other fault
            ours, theirs = matched(ours, theirs)
            labelled[number] = theirs, types
            panels.append(shared_genes(theirs.gene_list, ours.gene_list))
        model = train_on(
            labelled, panels, backend=backend, n_jobs=n_jobs, verbose=verbose, **training
        )
    elif isinstance(model, CellTypeModel) and reference is None and labels is None:
        if unused := sorted(training.keys() - {"random_state"}):  # predicting draws no numbers
            raise TypeError(f"With a trained model, annotate does not take {', '.join(unused)}.")
        ours = choose(model.genes, gene_symbols)
        for member in model.references:
            ours = without_padding(ours, member.expected())
            _require_markers(member, ours)
    else:
        given = "" if model is None else f" The model given is a {type(model).__name__}."
        raise TypeError(f"Pass either a model from train(), or reference= and labels=.{given}")

    with blas_threads(n_jobs):
        ours, batches = (
            settled(ours, model, chosen),
            padded_batches(ours, model.references[0].expected()),
        )
        for member, lacking in product(model.references, batches.unmeasured[1:]):
            _require_markers(member, ours.without(lacking, ""), "Some cells of the query have")
        prediction = model.predict(ours, batches, chosen, verbose)
    _write(query, key_added, model, ours, batches, prediction)
    return model


def _require_markers(member: ReferenceModel, query: GeneMatrix, who: str = "The query has") -> None:
    """Refuse a query that lacks too much of what the model decides by."""
    genes = pd.Index(member.genes)
    shared = shared_genes(GeneList("the model", genes), query.gene_list)
    found = genes[member.markers[member.flat.columns]].isin(shared)
    strongest = np.argsort(-member.effects, axis=1)[:, :STRONGEST]
    of_type = found[strongest].mean(axis=1)
    if found.mean() < LEAST_MARKERS:
        lack = f"only {found.sum():,} of the model's {len(found):,} marker genes"
    elif of_type.min() < LEAST_MARKERS_OF_TYPE:
        lack = f"only {of_type.min():.0%} of the best markers of {member.types[of_type.argmin()]!r}"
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


def _write(
    query: "AnnData",
    key: str,
    model: CellTypeModel,
    used: GeneMatrix,
    batches: Batches,
    prediction: Prediction,
) -> None:
    overlap = pd.DataFrame([_overlap(member, used.genes) for member in model.references])
    overlap.index = overlap.index.astype(str)
    checks = _checks(model, used, batches, overlap) + _why_unassigned(model, used, prediction)
    pairs = [(group, name) for group, types in model.groups.items() for name in types]

    if not isinstance(query.obs, pd.DataFrame):
        query.obs = in_memory(query.obs)
    for part in "best", "label", "majority", "cluster":  # what an earlier run left
        query.uns.pop(f"{key}_{part}_colors", None)
    query.obs[f"{key}_best"] = pd.Categorical.from_codes(
        prediction.proba.argmax(axis=1), model.classes
    )
    query.obs[f"{key}_label"] = prediction.label.remove_unused_categories()
    query.obs[f"{key}_score"] = prediction.proba.max(axis=1)
    for stale in query.obs.columns.intersection([f"{key}_majority", f"{key}_cluster"]):
        del query.obs[stale]
    query.obsm[f"{key}_proba"] = prediction.proba
    # Labels are only ever values here: as keys, one with a "/" would break an .h5ad file.
    query.uns[key] = {
        "classes": model.classes.to_numpy(object),
        "groups": np.array(pairs, object).reshape(-1, 2),
        "params": dict(model.params),
        "overlap": overlap,
        "matrix": used.source,
        "scale": used.scale_names().index[0],
        "checks": np.array(checks, object),
    }


def _checks(
    model: CellTypeModel, query: GeneMatrix, batches: Batches, overlap: pd.DataFrame
) -> list[str]:
    checks = [f"Query: {line}" for line in query.checks()]
    for n_cells, lacking in list(
        zip(np.bincount(batches.of_cell), batches.unmeasured, strict=True)
    )[1:]:
        checks.append(
            f"Query: {len(lacking):,} genes are zero in a batch of {n_cells:,} cells, and count as "
            "not measured in those."
        )
    for number, member in enumerate(model.references):
        name, row = (
            f"Reference {number + 1}" if len(overlap) > 1 else "Reference",
            overlap.iloc[number],
        )
        checks += [f"{name}: {line}" for line in member.checks]
        checks.append(
            f"{name}: The query has {row.shared_genes:,} of these genes, "
            f"and {row.shared_markers:,} of the {row.markers:,} markers."
        )
        theirs = Depth(*member.depth) if any(member.depth) else "a depth that was not saved"
        checks.append(
            f"{name}: Its median cell has {theirs}, and the query's {query.surveyed.depth}."
        )
    return checks


def _why_unassigned(model: CellTypeModel, query: GeneMatrix, prediction: Prediction) -> list[str]:
    """Warn if most cells have no label, and the reference's profiles are far deeper than theirs."""
    share, ours = np.mean(prediction.label == UNASSIGNED), query.surveyed.depth.genes
    theirs = min(member.depth[0] for member in model.references)
    if share <= 0.5 or not 0 < BULK_DEPTH * ours <= theirs:
        return []
    reason = (
        f"{share:.0%} of the cells are unassigned. A profile of the reference has {theirs:,} genes "
        f"and a cell of the query {ours:,}, so the reference may be bulk samples, which no single "
        "cell resembles. Use a reference of single cells, or only the likeliest type (_best)."
    )
    warnings.warn(reason, stacklevel=5)
    return [reason]


def _overlap(member: ReferenceModel, genes: pd.Index) -> dict[str, int]:
    shared = pd.Index(member.genes).isin(genes)
    return {
        "query_genes": len(genes),
        "model_genes": len(shared),
        "shared_genes": int(shared.sum()),
        "markers": len(member.markers),
        "shared_markers": int(shared[member.markers].sum()),
    }
