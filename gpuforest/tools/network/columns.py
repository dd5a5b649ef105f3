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
    """Also checks every value, so that no target can fail hours later."""
    n_values = np.zeros(len(genes), np.int64)
    low, high = np.full((2, len(genes)), [[np.inf], [-np.inf]])
    digests = [hashlib.sha256() for _ in range(3)]  # apart, so block sizes cannot matter
    for block in map(narrowed, matrix.blocks(genes)):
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


def each_gene(matrix: GeneMatrix, n_values: pd.Series) -> Iterator[sp.csr_array]:
    """A row of values for each gene in the index, from as few passes as memory allows."""
    for _, some in n_values.groupby(n_values.cumsum() // budget.lines_within(1, 2)):
        rows = matrix.columns(some.index).T.tocsr()
        yield from (rows[i : i + 1] for i in range(len(some)))
