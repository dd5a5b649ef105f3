"""The genes of an AnnData or a DataFrame, found by name and read without loading the rest."""

import hashlib
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gpuforest.data.blocks import row_blocks, slices
from gpuforest.data.genes import GeneList, examples, gene_names, plain_names, shared_genes
from gpuforest.io.reading import layer_names
from gpuforest.engine.matrices import Source, as_matrix
from gpuforest.io.sparse import sound
from gpuforest.data.blocks import Streamed, opened
from gpuforest.limits import MAX_ROWS, at_most

_HELD_VALUES = 1 << 25  # of targets, from one pass over the matrix


class Survey(NamedTuple):
    """What one pass shows of some genes."""

    n_values: pd.Series  # that are not zero
    varies: pd.Series
    digest: str


class GeneColumns:
    """Values are used as they are, as float32. Columns that have the same name are added up."""

    def __init__(
        self, data: Any, layer: str | None, use_raw: bool, gene_symbols: str | None
    ) -> None:
        self.matrix, self.var = _chosen_matrix(data, layer, use_raw)
        if sp.issparse(self.matrix) and all(self.matrix.shape):
            indptr, indices, values, _ = as_matrix(self.matrix)
            self.matrix = sp.csr_matrix((values, indices, indptr), self.matrix.shape)
        self.n_cells = self.matrix.shape[0]
        at_most(MAX_ROWS, self.n_cells, "cells")
        if self.n_cells < 2:
            raise ValueError(f"A network needs at least 2 cells, and the data has {self.n_cells}.")
        is_gene = gene_names(self.var, gene_symbols).notna()
        spelt = self.var.index if gene_symbols is None else self.var[gene_symbols]
        self.names = pd.Index([str(name) for name in spelt], dtype=object).where(is_gene)
        self.genes = self.names.dropna().unique().sort_values()  # so column order cannot matter

    def find(self, listed: Iterable[str] | None, role: str) -> pd.Index:
        """The genes that a list names, in the data's own spelling. None stands for all."""
        if listed is None:
            return self.genes
        if isinstance(listed, str) or not isinstance(listed, Iterable):
            raise TypeError(f"The {role} must be a list of gene names, not {listed!r}.")
        if isinstance(listed, pd.DataFrame):
            raise TypeError(f"The {role} must be one column of a table, not the whole DataFrame.")
        wanted, known = plain_names(listed).unique(), plain_names(self.genes)
        if wanted.empty:
            raise ValueError(f"The list of {role} is empty.")
        is_known = wanted.isin(known)
        if not is_known.any() or wanted.str.upper().isin(known.str.upper()).sum() > 2 * sum(
            is_known
        ):
            # This raises, and says what would match.
            shared_genes(
                GeneList(f"the list of {role}", wanted), GeneList("the data", known, self.var)
            )
        if not is_known.all():
            warnings.warn(
                f"Left out {sum(~is_known):,} of {len(wanted):,} {role} that are not in the data, "
                f"such as {examples(wanted[~is_known])}.",
                stacklevel=3,
            )
        return self.genes[known.isin(wanted)]

    def survey(self, genes: pd.Index) -> Survey:
        """Also checks every value, so that no target can fail hours later."""
        n_values = np.zeros(len(genes), np.int64)
        low, high = np.full((2, len(genes)), [[np.inf], [-np.inf]])
        digests = [hashlib.sha256() for _ in range(3)]  # apart, so block sizes cannot matter
        for block in self._blocks(self.matrix, self._picker(genes)):
            if not (is_finite := np.isfinite(block.data)).all():
                raise ValueError(
                    f"The gene {genes[block.indices[is_finite.argmin()]]!r} has a missing or "
                    "infinite value. Fill it in, or leave out the gene or the cell."
                )
            n_values += np.bincount(block.indices, minlength=len(genes))
            low = np.minimum(low, block.min(axis=0).toarray().ravel())
            high = np.maximum(high, block.max(axis=0).toarray().ravel())
            arrays = np.diff(block.indptr).astype("i4"), block.indices.astype("i4"), block.data
            for digest, array in zip(digests, arrays, strict=True):
                digest.update(array.tobytes())
        joined = "".join(digest.hexdigest() for digest in digests)
        return Survey(pd.Series(n_values, genes), pd.Series(low < high, genes), joined)

    def features(self, genes: pd.Index) -> Source:
        """Cells by `genes`, for the engine to bin. If the matrix is on disk, so is this."""
        source, picker = opened(self.matrix), self._picker(genes)
        if not isinstance(source, Streamed):
            return as_matrix(self._gather(picker))

        def read(first: int, stop: int) -> sp.csr_array:
            if source.read_columns:
                columns = slices(len(genes), self.n_cells)
                return sp.hstack([self._gather(picker[:, some])[first:stop] for some in columns])
            parts = (
                source.read(first + rows.start, first + rows.stop)
                for rows in slices(stop - first, source.n_features)
            )
            return sp.vstack([block for part in parts for block in self._blocks(part, picker)])

        def read_columns(first: int, stop: int) -> sp.csr_array:
            return self._gather(picker[:, first:stop])

        return Streamed(self.n_cells, len(genes), read, source.read_columns and read_columns)

    def each(self, n_values: pd.Series) -> Iterator[sp.csr_array]:
        """A row of values for each gene in the index, from as few passes as memory allows."""
        for _, some in n_values.groupby(n_values.cumsum() // _HELD_VALUES):
            rows = self._gather(self._picker(some.index)).T.tocsr()
            yield from (rows[i : i + 1] for i in range(len(some)))

    def _picker(self, genes: pd.Index) -> sp.csr_array:
        """Multiplying by this takes each of `genes` from its column or columns."""
        gene = genes.get_indexer(self.names)
        (column,) = np.nonzero(gene >= 0)
        return sp.csr_array((np.ones(len(column)), (column, gene[column])), (len(gene), len(genes)))

    def _gather(self, picker: sp.csr_array) -> sp.csr_array:
        matrix = self.matrix
        if getattr(matrix, "format", None) == "csc":  # on disk, where columns can be read alone
            (columns,) = np.nonzero(np.diff(picker.indptr))
            matrix, picker = sound(matrix)[:, columns], picker[columns]
        return sp.vstack(list(self._blocks(matrix, picker)), format="csr")

    @staticmethod
    def _blocks(matrix: Any, picker: sp.csr_array) -> Iterator[sp.csr_array]:
        for block in row_blocks(matrix):
            with np.errstate(over="ignore"):
                picked = (block @ picker).astype(np.float32)
            picked.sort_indices()
            yield picked


def _chosen_matrix(data: Any, layer: str | None, use_raw: bool) -> tuple[Any, pd.DataFrame]:
    if isinstance(data, pd.DataFrame):
        if layer is not None or use_raw:
            raise ValueError("layer and use_raw are for an AnnData, and this is a DataFrame.")
        if len(text := data.select_dtypes(exclude=["number", "bool"]).columns):
            raise ValueError(f"Each column must be a gene, but {examples(text)} is not numeric.")
        var = pd.DataFrame(index=data.columns)
        if all(isinstance(kind, pd.SparseDtype) and kind.fill_value == 0 for kind in data.dtypes):
            return data.sparse.to_coo(), var
        return data.to_numpy(np.float32, na_value=np.nan), var
    if not hasattr(data, "obs"):
        raise TypeError(f"The data must be an AnnData or a DataFrame, not {type(data).__name__}.")
    if use_raw:
        if layer is not None:
            raise ValueError("Pass layer or use_raw=True, not both.")
        if data.raw is None:
            raise ValueError("use_raw=True, but the data has no raw.")
        return data.raw.X, data.raw.var
    if layer is not None and layer not in data.layers:
        raise ValueError(f"The data has no layer {layer!r}, only {layer_names(data)}.")
    if (matrix := data.X if layer is None else data.layers[layer]) is None:
        raise ValueError(f"X is empty. Name one of the layers {layer_names(data)} (--layer).")
    return matrix, data.var
