"""Which matrix of an AnnData is meant. These functions make every `GeneMatrix`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gpuforest.data.blocks import row_blocks
from gpuforest.data.genes import gene_names, in_memory, is_gene, is_numbered, written_names
from gpuforest.data.matrix import GeneMatrix
from gpuforest.data.scale import UNDO, ScaleError
from gpuforest.data.survey import survey
from gpuforest.io.errors import explained
from gpuforest.io.names import examples
from gpuforest.io.stores import layer_names

if TYPE_CHECKING:
    from anndata import AnnData

# The name of a layer says nothing of its scale, but "unspliced" is not expression at all.
_EXPRESSION_LAYERS = "count", "umi", "raw", "log", "norm", "data"
_BASES = {None: "log1p", 2: "log2", 10: "log10"}
_COMPARED_CELLS = 300


def require_anndata(adata: "AnnData", role: str) -> None:
    if not hasattr(adata, "obs"):
        raise TypeError(f"The {role} must be an AnnData, not {type(adata).__name__}.")
    if adata.n_obs == 0:
        raise ValueError(f"The {role} has no cells.")


def as_written(
    data: "AnnData | pd.DataFrame",
    layer: str | None = None,
    use_raw: bool = False,
    gene_symbols: str | None = None,
    only_genes: bool = True,
) -> GeneMatrix:
    """X, or the matrix that was asked for, with its values and its names as they are."""
    if isinstance(data, pd.DataFrame):
        if layer is not None or use_raw:
            raise ValueError("layer and use_raw are for an AnnData, and this is a DataFrame.")
        source, (matrix, var) = "the table", (_values_of(data), pd.DataFrame(index=data.columns))
    elif not hasattr(data, "obs"):
        raise TypeError(f"The data must be an AnnData or a DataFrame, not {type(data).__name__}.")
    elif layer is None and not use_raw and data.X is None:
        raise ValueError(f"X is empty. Name one of the layers {layer_names(data)} (--layer).")
    else:
        source, (matrix, var) = next(iter(_candidates(data, "data", layer, use_raw).items()))
    names = written_names(var, gene_symbols)
    return GeneMatrix(
        matrix, "data", source, var, names.where(is_gene(var, names) | (not only_genes))
    )


def as_counts(
    adata: "AnnData",
    role: str,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    scale: str | None = None,
    wanted: pd.Index | None = None,
    needs_names: bool = True,
) -> GeneMatrix:
    """The matrix that was asked for, or else the best, read as proportional to counts.

    One whose scale is proved is better than one whose scale is not. After that, the best has the
    most genes with values, or the most of those `wanted`, whose spelling it also takes.
    Without `needs_names`, genes may be only numbered, as when no other data must match them.
    """
    if scale is not None and scale not in UNDO:
        raise ValueError(f"scale must be one of {', '.join(UNDO)}, not {scale!r}.")
    candidates = _candidates(adata, role, layer, use_raw)
    # Where no var has the column, all are kept and `gene_names` says so.
    sources = [s for s, (_, var) in candidates.items() if gene_symbols in var] or list(candidates)
    named = [_named(role, source, *candidates[source], gene_symbols, wanted) for source in sources]
    hint = _BASES.get(dict(adata.uns["log1p"]).get("base")) if "log1p" in adata.uns else None

    faults: list[str] = []
    unproved: list[GeneMatrix] = []
    ranked = _most_genes_first(named, wanted)
    for n_genes, found in ranked:
        if unproved and n_genes < ranked[0][0] / 50:  # too few to be worth a proof
            break
        try:
            found = _surveyed(found, scale, hint, needs_names and gene_symbols is None)
        except ScaleError as error:
            faults.append(f"{found.source} cannot be used: {error}")
            continue
        if found.scale.is_proved:
            return found
        unproved.append(found)
    if unproved:
        return unproved[0]
    raise ScaleError(
        f"In the {role}, {'; '.join(faults) or 'X is empty'}. Counts or log-normalised values are "
        f"needed, in X, in raw or in a layer named with layer= (--layer). "
        f"Its layers: {layer_names(adata)}."
    )


def _named(
    role: str,
    source: str,
    matrix: Any,
    var: pd.DataFrame,
    gene_symbols: str | None,
    wanted: pd.Index | None,
) -> GeneMatrix:
    names = gene_names(var, gene_symbols)
    n_others = names.isna().sum()
    notes = (f"Left out {n_others:,} columns that are not named genes.",) if n_others else ()
    found = GeneMatrix(matrix, role, source, var, names, notes=notes)
    if source != "raw" and "feature_is_filtered" in var:  # CELLxGENE sets these to zero
        is_filtered = var["feature_is_filtered"].astype(str).str.lower().eq("true").to_numpy()
        found = found.without(names[is_filtered].dropna(), "that are marked feature_is_filtered")
    return found if wanted is None else found.spelled_like(wanted)


def _most_genes_first(
    matrices: list[GeneMatrix], wanted: pd.Index | None
) -> list[tuple[int, GeneMatrix]]:
    """By the genes that their first cells have values for. About as many keep their order."""
    if len(matrices) < 2:
        return [(1, found) for found in matrices]
    heads = [next(_gene_blocks(found)) for found in matrices]
    n_cells, sizes = min(_COMPARED_CELLS, *(head.shape[0] for head in heads)), []
    for found, head in zip(matrices, heads, strict=True):
        genes = found.names[np.unique(head[:n_cells].indices)].unique()
        sizes.append(
            0
            if is_numbered(found.genes)
            else len(genes if wanted is None else genes.intersection(wanted))
        )
    sizes = [max(sizes) if size > 0.98 * max(sizes) else size for size in sizes]
    return sorted(zip(sizes, matrices, strict=True), key=lambda pair: -pair[0])


def _surveyed(
    found: GeneMatrix, stated: str | None, hint: str | None, needs_names: bool
) -> GeneMatrix:
    if needs_names and is_numbered(found.genes):
        raise ScaleError("its genes are numbered, and have no names in var")
    result = survey(_gene_blocks(found), found.matrix.shape, stated, hint)
    why = "whose values are too high to be logarithms"
    return replace(found, survey=result).without(found.names[result.strays], why)


def _gene_blocks(found: GeneMatrix) -> Iterator[sp.csr_array]:
    """With only the genes' values. This first pass is where damage to a file shows."""
    is_other = found.names.isna()
    with explained(f"the {found.role}'s {found.source}"):
        for block in row_blocks(found.matrix):
            if is_other.any():
                block.data[is_other[block.indices]] = 0
                block.eliminate_zeros()
            yield block


def _candidates(
    adata: "AnnData", role: str, layer: str | None, use_raw: bool | None
) -> dict[str, tuple[Any, pd.DataFrame]]:
    """Each matrix that may be used, with its var, in order of preference."""
    var = in_memory(adata.var)
    if layer is not None:
        if use_raw:
            raise ValueError("Pass layer or use_raw=True, not both.")
        if layer not in adata.layers:
            raise ValueError(f"The {role} has no layer {layer!r}, only {layer_names(adata)}.")
        return {f"layers[{layer!r}]": (adata.layers[layer], var)}
    if use_raw and adata.raw is None:
        raise ValueError(f"use_raw=True, but the {role} has no raw.")

    found = {} if use_raw else {"X": (adata.X, var)}
    if adata.raw is not None and use_raw is not False:
        raw_var = in_memory(adata.raw.var)
        if raw_var.index.equals(var.index):  # columns that were added after raw was set
            raw_var = raw_var.assign(**{str(c): var[c].values for c in var if c not in raw_var})
        found["raw"] = (adata.raw.X, raw_var)
    for name in () if use_raw else sorted(layer_names(adata)):
        if any(word in name.lower() for word in _EXPRESSION_LAYERS):
            found[f"layers[{name!r}]"] = (adata.layers[name], var)
    return {source: pair for source, pair in found.items() if pair[0] is not None}


def _values_of(table: pd.DataFrame) -> Any:
    if len(text := table.select_dtypes(exclude=["number", "bool"]).columns):
        raise ValueError(f"Each column must be a gene, but {examples(text)} is not numeric.")
    if all(isinstance(kind, pd.SparseDtype) and kind.fill_value == 0 for kind in table.dtypes):
        return table.sparse.to_coo().tocsr()
    return table.to_numpy(np.float32, na_value=np.nan)
