"""`GeneMatrix`: one matrix of cells, read by the names of its genes, a block at a time."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gpuforest.budget import slices
from gpuforest.data.blocks import Streamed, opened, stacked, stored_blocks
from gpuforest.data.genes import GeneList
from gpuforest.data.scale import SCALES, ScaleError, ValueScale
from gpuforest.data.spelling import respelled
from gpuforest.data.survey import MAX_THREADS, Survey, survey
from gpuforest.io.errors import naming_source
from gpuforest.io.names import examples
from gpuforest.progress import progress
from gpuforest_kernels.cpu.threads import Threads

Result = TypeVar("Result")

CELL_TOTAL = 10_000


@dataclass(frozen=True)
class GeneMatrix:
    """A matrix, perhaps on disk, whose columns of one name are added up. See `data.choice`."""

    matrix: Any
    role: str  # such as "query" or "reference", for messages
    source: str  # "X", "raw" or "layers['counts']"
    var: pd.DataFrame
    names: pd.Index  # one a column, missing where the column is not a gene
    survey: Survey | None = None  # with one, values are read as counts, and else as they are
    notes: tuple[str, ...] = ()
    totals: np.ndarray | None = None  # of each cell's counts. With them, values are log-normalised
    n_threads: int = 1  # that read `blocks`

    @cached_property
    def genes(self) -> pd.Index:
        """The distinct gene names, sorted so that the order of the columns cannot matter."""
        return self.names.dropna().unique().sort_values()

    @property
    def n_cells(self) -> int:
        return int(self.matrix.shape[0])

    @property
    def gene_list(self) -> GeneList:
        return GeneList(f"the {self.role}", self.genes, self.var)

    @property
    def surveyed(self) -> Survey:
        assert self.survey is not None
        return self.survey

    @property
    def scale(self) -> ValueScale:
        return self.surveyed.scale

    # Other views of the same values

    def with_survey(
        self, stated: str | None = None, hint: str | None = None, n_threads: int = 1
    ) -> Self:
        """Read as counts from now on. This first pass is where damage to a file shows."""
        is_other = self.names.isna()

        def blocks() -> Iterator[sp.csr_array]:
            with naming_source(f"the {self.role}'s {self.source}"):
                for _, block in stored_blocks(self.matrix):
                    if is_other.any():
                        block = block.copy()
                        block.data[is_other[block.indices]] = 0
                        block.eliminate_zeros()
                    yield block

        found = survey(blocks(), self.matrix.shape, stated, hint, n_threads)
        why = "whose values are too high to be logarithms"
        return replace(self, survey=found).without(self.names[found.strays], why)

    def normalised(self) -> Self:
        """Read as log1p of counts per 10,000 from now on."""
        totals = list(self.blocks(self.genes, then=lambda block: block.sum(axis=1)))
        return replace(self, totals=np.concatenate(totals))

    def spelled_like(self, wanted: pd.Index) -> Self:
        """Spell genes like those `wanted`, where only punctuation or a prefix differs."""
        names = respelled(self.names, wanted)
        if not (changed := self.names.notna() & (names != self.names)).any():
            return self
        old, new = self.names[changed][0], names[changed][0]
        note = f"Matched {changed.sum():,} genes that are spelled differently: {old} is {new}."
        return replace(self, names=names, notes=(*self.notes, note))

    def without(self, genes: pd.Index, why: str) -> Self:
        """Leave out some genes. `why` continues "Left out 3 genes, such as..."."""
        return self.without_columns(self.names.isin(genes), why, "genes")

    def without_columns(self, is_out: np.ndarray, why: str, what: str = "columns") -> Self:
        """As `without`, for a mask."""
        if not is_out.any():
            return self
        note = f"Left out {is_out.sum():,} {what}, such as {examples(self.names[is_out])}, {why}."
        return replace(self, names=self.names.where(~is_out), notes=(*self.notes, note))

    def on_scale(self, name: str, evidence: str) -> Self:
        """The matrix on the scale `name`, which settles any doubt about it."""
        scale = self.scale._replace(name=name, evidence=evidence, rivals=())
        return replace(self, survey=self.surveyed._replace(scale=scale))

    # Reading

    def blocks(
        self,
        genes: pd.Index,
        chosen: np.ndarray | None = None,
        verbose: int = 0,
        then: Callable[[sp.csr_array], Any] = lambda block: block,
    ) -> Iterator[Any]:
        """Yield all cells or those in a mask, by `genes`. A gene that is absent has no entries.

        Each block goes through `then`, on the thread that has read it.
        """
        picker, stored = self._picker(genes), self.stored(chosen, "Reading cells", verbose)
        parts = ((*part, rows) for part in stored for rows in slices(*part[1].shape))

        def read(part: tuple[np.ndarray, sp.csr_array, slice]) -> Any:
            cells, block, rows = part
            return then(self._picked(block[rows].astype(np.float64), cells[rows], picker))

        with closing(Threads(min(self.n_threads, MAX_THREADS))) as threads:
            yield from threads.map(read, parts, ahead=1) if threads.count > 1 else map(read, parts)

    def mapped(
        self, function: Callable[..., Result], genes: pd.Index, n_threads: int
    ) -> Iterator[Result]:
        """Yield `function(cells, stored, block)` for each of `blocks`, computed on threads.

        `cells` are the block's row numbers, and `stored` has all of their columns as stored.
        """
        picker = self._picker(genes)
        (needed,) = np.nonzero(np.diff(picker.indptr))
        picker = picker[needed]

        def call(part: tuple[np.ndarray, sp.csr_array]) -> Result:
            cells, stored = part
            block = stored[:, needed].astype(np.float64, copy=False)
            return function(cells, stored, self._picked(block, cells, picker))

        with closing(Threads(n_threads)) as threads:
            yield from threads.map(call, stored_blocks(self.matrix), ahead=1)

    def stored(
        self, chosen: np.ndarray | None = None, task: str = "", verbose: int = 0
    ) -> Iterator[tuple[np.ndarray, sp.csr_array]]:
        """As `stored_blocks`: all columns, on the scale that they are stored on."""
        total = self.n_cells if chosen is None else int(chosen.sum())
        with progress(total, task, "cell", verbose) as bar:
            for rows, block in stored_blocks(self.matrix, chosen):
                yield rows, block
                bar.update(len(rows))

    def cells(
        self, chosen: np.ndarray, genes: np.ndarray | None = None, verbose: int = 0
    ) -> sp.csr_array:
        """float32 and in memory: the cells in a mask, by all genes or those with these numbers."""
        blocks = self.blocks(
            self.genes,
            chosen,
            verbose,
            lambda own: narrowed(own if genes is None else own[:, genes]),
        )
        return stacked(list(blocks), self.n_threads)

    def sample(self, genes: pd.Index) -> sp.csr_array:
        """The cells that the survey kept, by `genes`."""
        return self._picked(self.surveyed.sample, self.surveyed.sampled, self._picker(genes))

    def n_cells_with(self, genes: pd.Index) -> pd.Series:
        """In how many cells each gene is not zero."""
        return pd.Series(self.surveyed.n_cells_with @ self._picker(genes), genes)

    def columns(self, genes: pd.Index, n_threads: int = 1) -> sp.csr_array:
        """All cells by `genes`, in memory and as float32."""
        source, picker = opened(self.matrix), self._picker(genes)
        if not (isinstance(source, Streamed) and source.read_columns):
            blocks = self.mapped(lambda cells, stored, block: narrowed(block), genes, n_threads)
            return stacked(list(blocks), n_threads)
        (needed,) = np.nonzero(np.diff(picker.indptr))  # they can be read without the others
        runs = np.split(needed, np.flatnonzero(np.diff(needed) > 1) + 1)
        values = sp.hstack([source.read_columns(int(run[0]), int(run[-1]) + 1) for run in runs])
        cells = np.arange(self.n_cells)
        return narrowed(self._picked(sp.csr_array(values, dtype=float), cells, picker[needed]))

    def features(self, genes: pd.Index, n_threads: int = 1) -> sp.csr_array | Streamed:
        """As `columns`, for the engine. If the matrix is on disk, so is this."""
        source, picker = opened(self.matrix), self._picker(genes)
        if not isinstance(source, Streamed):
            return self.columns(genes, n_threads)

        def read(first: int, stop: int) -> sp.csr_array:
            if source.read_columns:
                some = slices(len(genes), self.n_cells)
                return sp.hstack([self.columns(genes[each])[first:stop] for each in some], "csr")
            parts = []
            for rows in slices(stop, source.n_features, first=first):
                for own, block in stored_blocks(source.read(rows.start, rows.stop)):
                    picked = self._picked(block.astype(np.float64), rows.start + own, picker)
                    parts.append(narrowed(picked))
            return sp.vstack(parts, format="csr")

        def read_columns(first: int, stop: int) -> sp.csr_array:
            return self.columns(genes[first:stop])

        return Streamed(self.n_cells, len(genes), read, source.read_columns and read_columns)

    def _picker(self, genes: pd.Index) -> sp.csr_array:
        """Multiplying by this takes each of `genes` from its column or columns."""
        gene = genes.get_indexer(self.names)
        (column,) = np.nonzero(gene >= 0)
        return sp.csr_array((np.ones(len(column)), (column, gene[column])), (len(gene), len(genes)))

    def _picked(self, block: sp.csr_array, cells: np.ndarray, picker: sp.csr_array) -> sp.csr_array:
        if self.survey is None:
            return block @ picker
        counts = self.scale.undo(block, cells) @ picker
        if not np.isfinite(counts.data).all():
            raise self.too_high()
        return counts if self.totals is None else log_normalise(counts, self.totals[cells])

    # What a user should know

    def too_high(self) -> ScaleError:
        """The error for values that overflow when their scale is undone."""
        return ScaleError(
            f"{self.source} is on the scale {self.scale.name!r}, but some genes have "
            "values far too high for that. Remove the columns that are not genes."
        )

    def scale_names(self) -> pd.Series:
        """How many cells are on each scale, commonest first."""
        scales = self.scale.of_cells(np.arange(self.n_cells))
        return pd.Series(scales).value_counts().rename(SCALES.__getitem__)

    def checks(self) -> list[str]:
        """How the matrix was read, as sentences."""
        lines = [f"Used {self.source}: {self.n_cells:,} cells by {len(self.genes):,} genes."]
        if len(scales := self.scale_names()) == 1:
            lines.append(f"The scale is {scales.index[0]}: {self.scale.evidence}.")
        else:
            each = ", ".join(f"{n_cells:,} as {name}" for name, n_cells in scales.items())
            lines.append(
                f"The cells are on different scales, and each was read on its own: {each}."
            )
        if n_repeats := int(self.names.notna().sum()) - len(self.genes):
            lines.append(f"Added {n_repeats:,} columns to others with the same gene name.")
        return [*lines, *self.notes]


def narrowed(block: sp.csr_array) -> sp.csr_array:
    """A block as the engine takes it: float32, with sorted indices."""
    with np.errstate(over="ignore"):
        narrow = block.astype(np.float32)
    narrow.sort_indices()
    return narrow


def log_normalise(counts: sp.csr_array, totals: np.ndarray | None = None) -> sp.csr_array:
    """log1p of counts per 10,000, of each cell's sum or else of its entry in `totals`."""
    totals = np.repeat(counts.sum(axis=1) if totals is None else totals, np.diff(counts.indptr))
    values = np.log1p(counts.data / totals * CELL_TOTAL).astype(np.float32)
    return sp.csr_array((values, counts.indices, counts.indptr), shape=counts.shape)
