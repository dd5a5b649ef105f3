"""Blocks of cells as sparse lists of molecules, on the processor that will work on them."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gpuforest.data.matrix import GeneMatrix
from gpuforest.data.scale import SCALES
from gpuforest_kernels.host import starts
from gpuforest_kernels.rules import cell_types, molecules
from gpuforest_kernels.rules.molecules import Molecules, ScaleTables
from gpuforest_kernels.tables import Array, Matrix, Processor

Tables = TypeVar("Tables")

_LOGARITHMS = {"log1p": (1, np.e), "log2": (1, 2), "log10": (1, 10), "log1p-twice": (2, np.e)}


@dataclass(frozen=True)
class CellBlock:
    """Some cells, as every stage of a model takes them. Genes are numbered in order of column."""

    processor: Processor
    molecules: Molecules
    genes: np.ndarray  # of each that was measured, its position among the model's genes
    tables: dict[Hashable, Any] = field(default_factory=dict)  # shared by the blocks of a matrix

    @classmethod
    def of(cls, processor: Processor, counts: sp.csr_array, depth: np.ndarray) -> Self:
        """Upload a matrix of molecules, which has a column for each of the model's genes."""
        counts.sort_indices()
        start, genes = counts.indptr.astype(np.int64), counts.indices.astype(np.int32, copy=False)
        rows = Molecules(start[:-1], start[1:], genes, counts.data.astype("f4", copy=False), depth)
        copies = Molecules(*map(processor.xp.asarray, rows))
        return cls(processor, copies, np.arange(counts.shape[1]))

    def __len__(self) -> int:
        return len(self.molecules.depth)

    @property
    def depth(self) -> np.ndarray:
        return self.processor.download(self.molecules.depth)

    def cached(self, key: Hashable, make: Callable[[], Tables]) -> Tables:
        """What `make` returns, made for the first block and kept for the others."""
        if key not in self.tables:
            self.tables[key] = make()
        return self.tables[key]

    def locate(self, genes: np.ndarray) -> np.ndarray:
        """For each measured gene, its place in `genes`, which are the model's, or -1."""
        key = "places", genes.tobytes()
        return self.cached(key, lambda: pd.Index(genes).get_indexer(self.genes).astype(np.int32))

    def order(self, genes: np.ndarray) -> np.ndarray:
        """The places in `genes` of those that were measured, in the order of `pick`'s columns."""
        return (places := self.locate(genes))[places >= 0]

    def run(
        self, rule: Callable[..., None], n_items: int, *arguments: Any, passes: int = 1
    ) -> None:
        """Run a rule that makes about so many `passes` over each cell's genes."""
        cost = passes * (len(self.molecules.gene) // max(len(self), 1) + 30)
        self.processor.for_each(rule, n_items, *arguments, cost=cost)

    def pick(self, rows: np.ndarray, genes: np.ndarray) -> Matrix:
        """On the processor: the counts of some cells, with a column for each of `order(genes)`."""
        xp, upload = self.processor.xp, self.processor.upload

        def numbered() -> tuple[Array, int]:
            is_picked = self.locate(genes) >= 0
            columns = np.where(is_picked, is_picked.cumsum() - 1, -1).astype(np.int32)
            return upload(columns), max(int(is_picked.sum()), 1)

        columns, n_columns = self.cached(genes.tobytes(), numbered)
        source, lengths = (self.molecules, upload(rows), columns), xp.empty(len(rows), np.int64)
        self.run(molecules.count_genes, len(rows), *source, lengths)
        indptr = starts(xp, lengths)
        size = int(indptr[-1])
        picked = Matrix(indptr, xp.empty(size, np.int32), xp.empty(size, np.float32), n_columns)
        self.run(molecules.pick_genes, len(rows), *source, picked, passes=2)
        return picked

    def roots(self, rows: np.ndarray, genes: np.ndarray, total: float = 1) -> Matrix:
        """As `pick`, with the square roots of counts that are scaled to `total` in each cell."""
        picked = self.pick(rows, genes)
        self.run(molecules.take_roots, len(rows), picked, float(total), passes=2)
        return picked

    def multiply(self, features: Matrix, weights: Array, intercepts: Array) -> Array:
        """features @ weights + intercepts, all on the processor. The weights are float32."""
        products = self.processor.xp.empty((len(features.indptr) - 1, len(intercepts)))
        tables = features, weights, intercepts, products
        self.run(cell_types.multiply, len(products), *tables, passes=2 + len(intercepts) // 8)
        return products

    def fingerprints(self) -> np.ndarray:
        """A random number for each cell, which depends on its counts alone."""

        def keys() -> Array:
            random = np.random.default_rng(0).integers(2**63, size=self.genes.max(initial=0) + 1)
            return self.processor.upload(random[self.genes])

        prints = self.processor.xp.empty(len(self), np.int64)
        tables = self.molecules, self.cached("keys", keys), prints
        self.run(molecules.fingerprint_cells, len(self), *tables)
        return self.processor.download(prints)

    def on_host(self, picked: Matrix, genes: np.ndarray) -> sp.csr_array:
        """Download a result of `pick` or `roots`, with a column for each of `genes`."""
        indptr, columns, values, _ = self.processor.download(picked)
        shape = len(indptr) - 1, len(genes)
        indptr = indptr.astype(sp.get_index_dtype(maxval=len(values)))
        return sp.csr_array((values, self.order(genes)[columns], indptr), shape)

    def counts(self, rows: np.ndarray, genes: np.ndarray) -> sp.csr_array:
        """On the host: the molecules of some cells by `genes`."""
        return self.on_host(self.pick(rows, genes), genes)


class CellReader:
    """Turns each stored block of a matrix into a `CellBlock` of a model's `genes`.

    `abundance` is each gene's share of a cell, from which the depth of those that the matrix lacks
    is estimated.
    """

    def __init__(
        self,
        processor: Processor,
        matrix: GeneMatrix,
        genes: pd.Index,
        abundance: np.ndarray | None = None,
    ) -> None:
        self.processor, self.matrix = processor, matrix
        self.tables: dict[Hashable, Any] = {}
        of_column = genes.get_indexer(matrix.names)
        number, found = pd.factorize(np.where(of_column < 0, np.nan, of_column))
        self.genes = found.astype(np.intp)
        lacking = 0 if abundance is None else np.delete(abundance, self.genes).sum()
        n_logarithms, bases = np.transpose([_LOGARITHMS.get(name, (0, 1)) for name in SCALES])
        scales = n_logarithms.astype(np.int64), np.log(bases), np.array(SCALES) == "sqrt"
        self.scale_tables = processor.upload(
            ScaleTables(number.astype(np.int32), float(max(1 - lacking, 1e-4)), *scales)
        )

    def read(self, rows: np.ndarray, block: sp.csr_array) -> CellBlock:
        """Turn a block from `GeneMatrix.stored` into molecules."""
        xp, upload = self.processor.xp, self.processor.upload
        layout = block.indptr.astype(np.int64), block.indices.astype(np.int32, copy=False)
        with np.errstate(over="ignore"):
            stored = upload(Matrix(*layout, block.data.astype("f4", copy=False), block.shape[1]))
        scales = upload(self.matrix.scale.of_cells(rows).astype(np.int8))
        entries = xp.empty(block.nnz, np.int32), xp.empty(block.nnz, np.float32)
        bounds = stored.indptr[:-1].copy(), xp.empty(len(rows), np.int64)
        found = Molecules(*bounds, *entries, xp.empty(len(rows)))
        cells = CellBlock(self.processor, found, self.genes, self.tables)
        cells.run(
            molecules.count_molecules, len(rows), stored, scales, self.scale_tables, found, passes=8
        )
        if not np.isfinite(cells.depth).all():
            raise self.matrix.too_high()
        return cells

    def blocks(
        self, chosen: np.ndarray | None = None, task: str = "", verbose: int = 0
    ) -> Iterator[tuple[np.ndarray, CellBlock]]:
        """All cells, or those in the mask `chosen`, with their numbers in the matrix."""
        for rows, block in self.matrix.stored(chosen, task, verbose):
            yield rows, self.read(rows, block)
