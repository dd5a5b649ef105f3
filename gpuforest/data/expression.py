"""`Expression`: the log-normalised values of one study, under the study's own gene names."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gpuforest.data.choice import as_counts, require_anndata
from gpuforest.data.genes import written_names
from gpuforest.data.matrix import GeneMatrix, log_normalise, narrowed
from gpuforest.data.scale import BASES

if TYPE_CHECKING:
    from anndata import AnnData


class Expression(NamedTuple):
    """Logarithms are read as they are, so that a threshold holds for the user's own matrix.

    Anything else, such as counts or cells on several scales, becomes log1p of counts per 10,000.
    """

    matrix: GeneMatrix
    genes: pd.Index  # `matrix.genes` as the data spells them, so with any Ensembl version

    @classmethod
    def of(
        cls,
        adata: "AnnData",
        layer: str | None,
        use_raw: bool | None,
        gene_symbols: str | None,
        scale: str | None,
    ) -> Self:
        require_anndata(adata, "data")
        matrix = as_counts(adata, "data", layer, use_raw, gene_symbols, scale, needs_names=False)
        if matrix.genes.empty:
            raise ValueError(f"The data's {matrix.source} has no genes.")
        if matrix.scale.name in BASES and matrix.scale.exceptions is None:
            matrix = replace(matrix, survey=None)
        is_first = ~matrix.names.duplicated()
        written = pd.Series(written_names(matrix.var, gene_symbols), matrix.names)[is_first]
        return cls(matrix, pd.Index(written.loc[matrix.genes].to_numpy(), dtype=object))

    def read(
        self, cells: np.ndarray, genes: np.ndarray | None = None, verbose: int = 0
    ) -> sp.csr_array:
        """float32 and in memory: the cells in a mask, by all genes or those with these numbers."""
        parts = []
        for block in self.matrix.blocks_of(cells, "Reading cells", verbose):
            values = block if self.matrix.survey is None else log_normalise(block)
            parts.append(narrowed(values if genes is None else values[:, genes]))
        return sp.vstack(parts, format="csr")
