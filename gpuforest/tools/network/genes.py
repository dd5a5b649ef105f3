"""The regulators and targets of a network, found by name and read without loading the rest."""

import hashlib
import warnings
from collections.abc import Iterable, Iterator
from itertools import pairwise, starmap
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gpuforest import budget
from gpuforest.data.copies import fingerprints, originals
from gpuforest.data.genes import GeneList, shared_genes
from gpuforest.data.matrix import GeneMatrix
from gpuforest.data.spelling import respelled
from gpuforest.io.names import examples, plain_names
from gpuforest.tools.network.targets import TargetGene
from gpuforest_kernels.cpu.jit import kernel, u
from gpuforest_kernels.rules.primitives import bits_of_float32
from gpuforest_kernels.rules.random import random_bits
from gpuforest_kernels.tables import Array


class GeneSurvey(NamedTuple):
    """What one pass shows of some genes."""

    n_values: pd.Series  # that are not zero
    n_cells: pd.Series  # in which the gene is seen
    varies: pd.Series
    original: np.ndarray  # for each cell, the first with the same values
    digest: str


def listed_genes(matrix: GeneMatrix, listed: Iterable[str] | None, role: str) -> pd.Index:
    """The genes that a list names, in the data's own spelling. None stands for all."""
    if listed is None:
        return matrix.genes
    if isinstance(listed, str) or not isinstance(listed, Iterable):
        raise TypeError(f"The {role} must be a list of gene names, not {listed!r}.")
    if isinstance(listed, pd.DataFrame):
        raise TypeError(f"The {role} must be one column of a table, not the whole DataFrame.")
    known = plain_names(matrix.genes)
    wanted = respelled(plain_names(listed).unique(), known)
    if wanted.empty:
        raise ValueError(f"The list of {role} is empty.")
    is_known = wanted.isin(known)
    if not is_known.any() or wanted.str.upper().isin(known.str.upper()).sum() > 2 * sum(is_known):
        # This raises, and says what would match.
        shared_genes(
            GeneList(f"the list of {role}", wanted), GeneList("the data", known, matrix.var)
        )
    if not is_known.all():
        warnings.warn(
            f"Left out {sum(~is_known):,} of {len(wanted):,} {role} that are not in the data, "
            f"such as {examples(wanted[~is_known])}.",
            stacklevel=3,
        )
    return matrix.genes[known.isin(wanted)]


def survey_genes(matrix: GeneMatrix, genes: pd.Index, n_threads: int) -> GeneSurvey:
    """Survey some genes in one pass. It checks every value, so no target can fail hours later.

    A gene is seen where it is not zero. If it has no zeros but a lowest value that repeats, scaling
    has moved its zeros there: (0, 0, 0, 2) and (-0.6, -0.6, -0.6, 1.7) are both seen once.
    """

    def tally(cells: np.ndarray, stored: sp.csr_array, block: sp.csr_array) -> tuple[Any, ...]:
        with np.errstate(over="ignore"):
            values = block.data.astype(np.float32)
        if not (is_finite := np.isfinite(values)).all():
            raise ValueError(
                f"The gene {genes[block.indices[is_finite.argmin()]]!r} has a missing or "
                "infinite value. Fill it in, or leave out the gene or the cell."
            )
        lowest, sums = np.full(len(genes), np.inf, np.float32), np.zeros((3, len(genes)), np.int64)
        _tally(block.indptr.astype("i8"), block.indices.astype("i4"), values, cells, lowest, *sums)
        return lowest, sums, fingerprints(stored)

    lowest, sums, prints = np.float32(np.inf), np.zeros((3, len(genes)), np.int64), []
    n_values, n_lowest, checksums = sums
    for own_lowest, own_sums, own_prints in matrix.mapped(tally, genes, n_threads):
        n_lowest[own_lowest < lowest] = own_sums[1, own_lowest > lowest] = 0
        lowest = np.minimum(lowest, own_lowest)
        sums += own_sums
        prints.append(own_prints)

    varies = (n_values > 0) & (n_lowest < matrix.n_cells)
    is_shifted = varies & (n_values == matrix.n_cells) & (n_lowest > 1)
    n_cells = n_values - n_lowest * is_shifted
    original = originals(np.concatenate(prints))
    digest = hashlib.sha256(np.r_[checksums, original].astype("<i8").tobytes()).hexdigest()
    return GeneSurvey(
        pd.Series(n_values, genes),
        pd.Series(n_cells, genes),
        pd.Series(varies, genes),
        original,
        digest,
    )


@kernel
def _tally(
    indptr: Array,
    indices: Array,
    values: Array,
    cells: Array,
    lowest: Array,
    n_values: Array,
    n_lowest: Array,
    checksums: Array,
) -> None:
    """Add up each gene's values that are not zero, for one block."""
    for row in range(len(cells)):
        for entry in range(indptr[row], indptr[row + 1]):
            gene, value = u(indices[u(entry)]), values[u(entry)]
            if value != 0:
                n_values[gene] += 1
                checksums[gene] += random_bits(cells[row], bits_of_float32(value)) >> 31
                if value <= lowest[gene]:
                    n_lowest[gene] = n_lowest[gene] * (value == lowest[gene]) + 1
                    lowest[gene] = value


def without_rare(genes: pd.Index, seen: GeneSurvey, min_cells: int, role: str) -> pd.Index:
    """The genes that are seen in at least `min_cells` cells. A warning counts the others."""
    is_rare = seen.n_cells[genes].to_numpy() < min_cells
    if is_rare.all():
        raise ValueError(
            f"The network can have no edges: each of the {role}, such as {examples(genes)}, is "
            f"seen in fewer than {min_cells:,} cells. Lower min_cells (--min-cells)."
        )
    if is_rare.any():
        warnings.warn(
            f"Left out {is_rare.sum():,} of {len(genes):,} {role}, such as "
            f"{examples(genes[is_rare])}, that are seen in fewer than {min_cells:,} cells. "
            "min_cells (--min-cells) sets that limit.",
            stacklevel=3,
        )
    return genes[~is_rare]


def predictable(genes: pd.Index, tfs: pd.Index, seen: GeneSurvey) -> pd.Index:
    """The targets that can have an edge. Those that are regulators come first, to share batches."""
    usable = tfs[seen.varies[tfs]]
    can = seen.varies[genes].to_numpy() & (len(usable) > genes.isin(usable))
    if not can.all():
        problem = (
            f"{sum(~can):,} of {len(genes):,} targets, such as {examples(genes[~can])}, can have "
            "no edges: each is the same in all cells, or has no regulator but itself."
        )
        if not can.any():
            raise ValueError(problem)
        warnings.warn(problem, stacklevel=3)
    is_tf = genes.isin(tfs)
    return genes[can & is_tf].append(genes[can & ~is_tf])


def each_target(
    matrix: GeneMatrix, n_values: pd.Series, tfs: pd.Index, n_threads: int
) -> Iterator[TargetGene]:
    """Yield the genes in the index of `n_values`, from as few passes as memory allows."""
    for _, some in n_values.groupby(n_values.cumsum() // budget.lines_within(1, 2)):
        columns = matrix.columns(some.index, n_threads).tocsc()
        numbers = tfs.get_indexer(some.index).tolist()
        entries = starmap(slice, pairwise(columns.indptr.tolist()))
        for name, own, number in zip(some.index, entries, numbers, strict=True):
            yield TargetGene(name, columns.indices[own], columns.data[own], number)
