"""The regulators and targets of a network, found by name and read without loading the rest."""

import hashlib
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gpuforest import budget
from gpuforest.data.genes import GeneList, shared_genes
from gpuforest.data.matrix import GeneMatrix, narrowed
from gpuforest.data.spelling import respelled
from gpuforest.io.names import examples, plain_names


class Survey(NamedTuple):
    """What one pass shows of some genes."""

    n_values: pd.Series  # that are not zero
    n_cells: pd.Series  # in which the gene is seen
    varies: pd.Series
    digest: str


def find(matrix: GeneMatrix, listed: Iterable[str] | None, role: str) -> pd.Index:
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


def survey(matrix: GeneMatrix, genes: pd.Index) -> Survey:
    """Also checks every value, so that no target can fail hours later.

    A gene is seen where it is not zero. If it has no zeros but a lowest value that repeats, scaling
    has moved its zeros there: (0, 0, 0, 2) and (-0.6, -0.6, -0.6, 1.7) are both seen once.
    """
    n_values, n_lowest = np.zeros((2, len(genes)), np.int64)
    lowest = np.full(len(genes), np.inf, np.float32)  # of the values that are not zero
    digests = [hashlib.sha256() for _ in range(3)]  # apart, so block sizes cannot matter
    for block in map(narrowed, matrix.blocks(genes)):
        if not (is_finite := np.isfinite(block.data)).all():
            raise ValueError(
                f"The gene {genes[block.indices[is_finite.argmin()]]!r} has a missing or "
                "infinite value. Fill it in, or leave out the gene or the cell."
            )
        block.eliminate_zeros()  # which were too small for float32
        gene, earlier = block.indices, lowest.copy()
        np.minimum.at(lowest, gene, block.data)
        n_lowest[lowest < earlier] = 0
        n_lowest += np.bincount(gene[block.data == lowest[gene]], minlength=len(genes))
        n_values += np.bincount(gene, minlength=len(genes))
        arrays = np.diff(block.indptr).astype("i4"), gene.astype("i4"), block.data
        for digest, array in zip(digests, arrays, strict=True):
            digest.update(array.tobytes())

    varies = (n_values > 0) & (n_lowest < matrix.n_cells)
    is_shifted = varies & (n_values == matrix.n_cells) & (n_lowest > 1)
    n_cells = n_values - n_lowest * is_shifted
    joined = "".join(digest.hexdigest() for digest in digests)
    return Survey(
        pd.Series(n_values, genes), pd.Series(n_cells, genes), pd.Series(varies, genes), joined
    )


def common(genes: pd.Index, seen: Survey, min_cells: int, role: str) -> pd.Index:
    """Those that are seen in at least `min_cells` cells. A warning counts the others."""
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


def predictable(genes: pd.Index, tfs: pd.Index, seen: Survey) -> pd.Index:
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


def each_gene(matrix: GeneMatrix, n_values: pd.Series) -> Iterator[sp.csr_array]:
    """A row of values for each gene in the index, from as few passes as memory allows."""
    for _, some in n_values.groupby(n_values.cumsum() // budget.lines_within(1, 2)):
        rows = matrix.columns(some.index).T.tocsr()
        yield from (rows[i : i + 1] for i in range(len(some)))
