"""Which matrix of an AnnData is meant. These functions make every `GeneMatrix`.

It is X, unless the user names another, or the values of X cannot be turned back into counts.
"""

import re
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpuforest.data.blocks import stored_blocks
from gpuforest.data.genes import NUMBER_PREFIX, in_memory, is_gene, is_numbered, written_names
from gpuforest.data.matrix import GeneMatrix
from gpuforest.data.scale import UNDO, ScaleError
from gpuforest.io.names import examples, layer_names, plain_names
from gpuforest.limits import MAX_ROWS, check_limit

if TYPE_CHECKING:
    from anndata import AnnData

# The name of a layer says nothing of its scale, but "unspliced" is not expression at all.
_EXPRESSION_LAYERS = re.compile("count|umi|raw|log|norm|data", re.IGNORECASE)
_BASES = {None: "log1p", 2: "log2", 10: "log10"}
_MAX_LACKING = 0.02  # the share of another matrix's values that may be of genes which X lacks
_MIN_EMPTY_CELLS = 10


def require_anndata(adata: "AnnData", role: str) -> None:
    if hasattr(adata, "mod"):
        raise TypeError(
            f"The {role} is a MuData, with the modalities {list(adata.mod)}. Pass the one that "
            "holds the genes, as in mdata['rna']."
        )
    if not hasattr(adata, "obs"):
        raise TypeError(f"The {role} must be an AnnData, not {type(adata).__name__}.")
    if adata.n_obs == 0:
        raise ValueError(f"The {role} has no cells.")
    check_limit(MAX_ROWS, adata.n_obs, "cells")


def as_written(
    data: "AnnData | pd.DataFrame",
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    only_genes: bool = True,
) -> GeneMatrix:
    """X, or the matrix that was asked for, with its values and its names as they are."""
    if isinstance(data, pd.DataFrame):
        if layer is not None or use_raw:
            raise ValueError("layer and use_raw are for an AnnData, and this is a DataFrame.")
        check_limit(MAX_ROWS, len(data), "cells")
        source, matrix, var = "the table", _values_of(data), pd.DataFrame(index=data.columns)
    elif not hasattr(data, "obs"):
        raise TypeError(f"The data must be an AnnData or a DataFrame, not {type(data).__name__}.")
    else:
        require_anndata(data, "data")
        source, matrix, var = next(_candidates(data, "data", layer, use_raw))
        if matrix is None:
            raise ValueError(f"X is empty. Name one of the layers {layer_names(data)} (--layer).")
    found = GeneMatrix(matrix, "data", source, var, written_names(var, gene_symbols))
    return _genes_of(found) if only_genes else found


def as_counts(
    adata: "AnnData",
    role: str,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    scale: str | None = None,
    wanted: pd.Index | None = None,
    is_compared: bool = True,
    n_threads: int = 1,
) -> GeneMatrix:
    """The first usable one of X, raw and the layers of counts, read as proportional to counts.

    A warning names any but X. Data that `is_compared` with other data needs names for its genes,
    which lose Ensembl's versions, and is better off with a known base for its logarithms. Genes
    take the spelling of those `wanted`, and a later matrix is used if it has more of those.
    """
    if scale is not None and scale not in UNDO:
        raise ValueError(f"scale must be one of {', '.join(UNDO)}, not {scale!r}.")
    hint = _BASES.get(dict(adata.uns["log1p"]).get("base")) if "log1p" in adata.uns else None
    candidates = [each for each in _candidates(adata, role, layer, use_raw) if each[1] is not None]
    # Where no var has the column, all are kept and `written_names` says so.
    candidates = [each for each in candidates if gene_symbols in each[2]] or candidates

    prefix = "" if wanted is None else NUMBER_PREFIX  # V1 names a gene only within its own table
    best, faults = None, ["X is empty"] * (layer is None and not use_raw and adata.X is None)
    for source, matrix, var in candidates:
        names = written_names(var, gene_symbols)
        names = plain_names(names).where(names.notna()) if is_compared else names
        found = _genes_of(GeneMatrix(matrix, role, source, var, names))
        found = found if wanted is None else found.spelled_like(wanted)
        is_open = best is not None and is_compared and bool(best.scale.rivals)
        has_more = best is not None and wanted is not None and _has_more(found, best, wanted)
        if best is not None and not (is_open or has_more):
            continue
        try:
            if is_compared and gene_symbols is None and is_numbered(found.genes, 0, prefix):
                raise ScaleError("its genes are numbered, and have no names in var")
            found = found.with_survey(scale, hint, n_threads)
            if source != "X":
                _check_stand_in(found, adata, is_asked_for=layer is not None)
        except ScaleError as error:
            faults.append(f"{source} cannot be used: {error}")
            continue
        if best is not None:
            if found.scale.rivals and not has_more:
                continue
            lack = "genes that are needed" if has_more else "any sign of its logarithms' base"
            faults.append(f"{best.source} lacks {lack}")
        best = found
    if best is None:
        raise ScaleError(
            f"In the {role}, {'; '.join(faults)}. Counts or log-normalised values are needed, in "
            "X, in raw or in a layer named with layer= (--layer). "
            f"Its layers: {layer_names(adata)}."
        )
    if best.source != "X" and layer is None and not use_raw:
        why = f", since {faults[0]}" if faults else ""
        warnings.warn(f"Using the {role}'s {best.source}{why}.", stacklevel=4)
    return best


def _genes_of(found: GeneMatrix) -> GeneMatrix:
    """Leave out the features that are no genes, and the genes that CELLxGENE has set to zero."""
    found = found.without_columns(~is_gene(found.var, found.names), "that are not named genes")
    if found.source == "raw" or "feature_is_filtered" not in found.var:
        return found
    is_filtered = found.var["feature_is_filtered"].astype(str).str.lower().eq("true").to_numpy()
    return found.without(found.names[is_filtered].dropna(), "that are marked feature_is_filtered")


def _has_more(other: GeneMatrix, best: GeneMatrix, wanted: pd.Index) -> bool:
    """Whether the first cells of `other` have many values of wanted genes that `best` lacks."""
    if not (is_lacking := best.n_cells_with(wanted := wanted.unique()).to_numpy() == 0).any():
        return False
    n_values = np.bincount(next(other.blocks(wanted)).indices, minlength=len(wanted))
    return bool(n_values[is_lacking].sum() > _MAX_LACKING * n_values.sum())


def _check_stand_in(found: GeneMatrix, adata: "AnnData", is_asked_for: bool) -> None:
    """Refuse a layer of a model's estimates, and one that an outer join left empty for a batch."""
    if found.source != "raw" and not is_asked_for and not found.surveyed.is_discrete:
        raise ScaleError("its values are smooth, as after denoising")
    if (is_empty := found.surveyed.n_values == 0).sum() >= _MIN_EMPTY_CELLS and adata.X is not None:
        totals = np.hstack([abs(block).sum(axis=1) for _, block in stored_blocks(adata.X)])
        if len(np.unique(totals[is_empty])) > is_empty.sum() / 2:  # empty cells would be alike
            raise ScaleError(f"it is empty for {is_empty.sum():,} cells that have values in X")


def _candidates(
    adata: "AnnData", role: str, layer: str | None, use_raw: bool | None
) -> Iterator[tuple[str, Any, pd.DataFrame]]:
    """Each matrix that may be used, with its name and its var, in order of preference."""
    var = in_memory(adata.var)
    if layer is not None and use_raw:
        raise ValueError("Pass layer or use_raw=True, not both.")
    if use_raw and adata.raw is None:
        raise ValueError(f"use_raw=True, but the {role} has no raw.")
    if layer in layer_names(adata):
        yield f"layers[{layer!r}]", adata.layers[layer], var
        return
    if layer not in (None, "X"):
        raise ValueError(f"The {role} has no layer {layer!r}, only {layer_names(adata)}.")

    if not use_raw:
        yield "X", adata.X, var
    if layer is None and adata.raw is not None and use_raw is not False:
        raw_var = in_memory(adata.raw.var)
        if raw_var.index.equals(var.index):  # columns that were added after raw was set
            raw_var = raw_var.assign(**{str(c): var[c].values for c in var if c not in raw_var})
        yield "raw", adata.raw.X, raw_var
    if layer is None and not use_raw:
        for name in sorted(layer_names(adata), key=lambda name: (name != "counts", name)):
            if _EXPRESSION_LAYERS.search(name):
                yield f"layers[{name!r}]", adata.layers[name], var


def _values_of(table: pd.DataFrame) -> Any:
    if len(text := table.select_dtypes(exclude=["number", "bool"]).columns):
        raise ValueError(f"Each column must be a gene, but {examples(text)} is not numeric.")
    if all(isinstance(kind, pd.SparseDtype) and kind.fill_value == 0 for kind in table.dtypes):
        return table.sparse.to_coo().tocsr()
    return table.to_numpy(np.float32, na_value=np.nan)
