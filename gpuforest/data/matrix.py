"""Choosing the matrix of an AnnData, and reading it as counts of named genes."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gpuforest.data.blocks import row_blocks
from gpuforest.data.genes import GeneList, gene_names
from gpuforest.io.reading import explained, layer_names
from gpuforest.data.scale import UNDO, Scale, ScaleError, judge_scale
from gpuforest.progress import progress

if TYPE_CHECKING:
    from anndata import AnnData

CELL_TOTAL = 10_000


@dataclass(frozen=True)
class Expression:
    """One matrix of an AnnData, whose values have been checked. It may still be on disk."""

    matrix: Any
    role: str  # "query" or "reference", for messages
    source: str  # "X", "raw" or "layers['counts']"
    var: pd.DataFrame
    names: pd.Index  # one a column, missing where the column is not a gene
    scale: Scale

    @cached_property
    def genes(self) -> pd.Index:
        """The distinct gene names, sorted so that the order of the columns cannot matter."""
        return self.names.dropna().unique().sort_values()

    @property
    def gene_list(self) -> GeneList:
        return GeneList(f"the {self.role}", self.genes, self.var)

    def counts(self, genes: pd.Index, task: str = "", show: bool = False) -> Iterator[sp.csr_array]:
        """Yield blocks of cells by `genes`, proportional to counts within each cell.

        Columns that have the same name are added up. A gene that is absent has no entries.
        """
        target = genes.get_indexer(self.names)
        (source,) = np.nonzero(target >= 0)
        pick = sp.csr_array(
            (np.ones(len(source)), (source, target[source])), shape=(len(target), len(genes))
        )
        with progress(self.matrix.shape[0], task, "cell", show) as bar:
            for block in row_blocks(self.matrix):
                with np.errstate(over="ignore"):
                    block.data = UNDO[self.scale.name](block.data)
                counts = block @ pick
                if not np.isfinite(counts.data).all():
                    raise ScaleError(
                        f"{self.source} is on the scale {self.scale.name!r}, but some genes have "
                        "values far too high for that. Remove the columns that are not genes."
                    )
                yield counts
                bar.update(block.shape[0])

    def cells(self, chosen: np.ndarray) -> sp.csr_array:
        """The counts of all `genes`, in memory, for the cells in the mask `chosen`."""
        parts, start = [], 0
        for block in self.counts(self.genes):
            parts.append(block[chosen[start : start + block.shape[0]]])
            start += block.shape[0]
        return sp.vstack(parts, format="csr")

    def checks(self) -> list[str]:
        """What a user should know about how the matrix was read."""
        n_cells, n_columns = self.matrix.shape
        n_others = int(self.names.isna().sum())
        n_repeats = n_columns - n_others - len(self.genes)
        lines = [
            f"Used {self.source}: {n_cells:,} cells by {len(self.genes):,} genes.",
            f"The scale is {self.scale.name}: {self.scale.evidence}.",
        ]
        if n_others:
            lines.append(f"Left out {n_others:,} columns that are not named genes.")
        if n_repeats:
            lines.append(f"Added {n_repeats:,} columns to others with the same gene name.")
        return lines


def log_normalise(counts: sp.csr_array, total: float = CELL_TOTAL) -> sp.csr_array:
    """Scale each cell to `total` and take log1p. A cell with no counts stays empty."""
    totals = np.repeat(counts.sum(axis=1), np.diff(counts.indptr))
    values = np.log1p(counts.data / totals * total).astype(np.float32)
    return sp.csr_array((values, counts.indices, counts.indptr), shape=counts.shape)


def require_anndata(adata: "AnnData", role: str) -> None:
    if not hasattr(adata, "obs"):
        raise TypeError(f"The {role} must be an AnnData, not {type(adata).__name__}.")
    if adata.n_obs == 0:
        raise ValueError(f"The {role} has no cells.")


def choose_expression(
    adata: "AnnData",
    role: str,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    scale: str | None = None,
    wanted: pd.Index | None = None,
) -> Expression:
    """The matrix that was asked for, or else the usable one with the most (`wanted`) genes."""
    candidates = _candidates(adata, role, layer, use_raw)
    # Where no var has the column, all are kept and gene_names says so.
    sources = [s for s, (_, var) in candidates.items() if gene_symbols in var] or list(candidates)
    names = {source: gene_names(candidates[source][1], gene_symbols) for source in sources}

    def coverage(source: str) -> int:
        return (names[source].notna() if wanted is None else names[source].isin(wanted)).sum()

    faults = []
    for source in sorted(sources, key=coverage, reverse=True):
        matrix, var = candidates[source]
        blocks = _gene_blocks(matrix, np.asarray(names[source].notna()), f"the {role}'s {source}")
        try:
            found = judge_scale(blocks, adata.n_obs, scale)
        except ScaleError as error:
            faults.append(f"{source} cannot be used: {error}")
            continue
        if found.guessed:
            warnings.warn(
                f"The values of the {role} do not show their scale. Taking it as {found.name}, "
                f"since {found.evidence}; state it with scale= (--scale).",
                stacklevel=3,
            )
        return Expression(matrix, role, source, var, names[source], found)

    raise ScaleError(
        f"In the {role}, {'; '.join(faults) or 'X is empty'}. Counts or log-normalised values are "
        f"needed, in X, in raw or in a layer named with layer= (--layer). "
        f"Its layers: {layer_names(adata)}."
    )


def _gene_blocks(matrix: Any, is_gene: np.ndarray, name: str) -> Iterator[sp.csr_array]:
    """The first pass over a matrix, which is where damage to its file shows."""
    with explained(name):
        for block in row_blocks(matrix):
            yield block if is_gene.all() else block[:, is_gene]


def _candidates(
    adata: "AnnData", role: str, layer: str | None, use_raw: bool | None
) -> dict[str, tuple[Any, pd.DataFrame]]:
    """Each matrix that may be used, with its var, in order of preference."""
    if layer is not None:
        if use_raw:
            raise ValueError("Pass layer or use_raw=True, not both.")
        if layer not in adata.layers:
            raise ValueError(f"The {role} has no layer {layer!r}, only {layer_names(adata)}.")
        return {f"layers[{layer!r}]": (adata.layers[layer], adata.var)}
    if use_raw and adata.raw is None:
        raise ValueError(f"use_raw=True, but the {role} has no raw.")

    found = {} if use_raw else {"X": (adata.X, adata.var)}
    if adata.raw is not None and use_raw is not False:
        found["raw"] = (adata.raw.X, adata.raw.var)
    if not use_raw:
        # The name of a layer says nothing of its scale, but "unspliced" is not expression at all.
        for name in sorted(layer_names(adata)):
            if any(word in name.lower() for word in ("count", "umi", "raw", "log", "norm", "data")):
                found[f"layers[{name!r}]"] = (adata.layers[name], adata.var)
    return {source: pair for source, pair in found.items() if pair[0] is not None}
