"""What a query and a reference can tell about each other, where their own values cannot."""

import numpy as np
import pandas as pd

from gpuforest.data.matrix import GeneMatrix
from gpuforest.data.padding import Expected, without_padding
from gpuforest.data.scale import ScaleError

_CLEARLY = 1.25  # times as close as any other base


def matched(query: GeneMatrix, reference: GeneMatrix) -> tuple[GeneMatrix, GeneMatrix]:
    """Both without the genes that the other shows were not measured, and the reference's scale."""
    pair = query, reference
    query, reference = (
        without_padding(one, Expected.from_abundance(other.n_cells_with(other.genes)))
        for one, other in (pair, pair[::-1])
    )
    if not query.scale.rivals:
        reference = like(reference, _shares(query, query.genes), "the query")
    require_scale(reference, "reference_scale= (--reference-scale)")
    return query, reference


def like(matrix: GeneMatrix, shares: pd.Series, owner: str) -> GeneMatrix:
    """Settle an open base if one clearly makes the cells most like those with these `shares`.

    Too high a base gives the top genes too much of each cell, and too low a base too little. Shares
    are compared rank by rank, since platforms differ in which genes are at the top.
    """
    genes = matrix.genes.intersection(shares.index)
    if not matrix.scale.rivals or not shares[genes].any():
        return matrix
    theirs, distance = np.sort(shares[genes] / shares[genes].sum()), {}
    for name in matrix.scale.name, *matrix.scale.rivals:
        distance[name] = abs(np.sort(_shares(matrix.on_scale(name, ""), genes)) - theirs).sum()
    first, second, *_ = sorted(distance, key=distance.__getitem__)
    if _CLEARLY * distance[first] < distance[second]:
        return matrix.on_scale(first, f"on this scale its cells are most like {owner}'s")
    return matrix


def require_scale(matrix: GeneMatrix, option: str = "scale= (--scale)") -> None:
    if matrix.scale.rivals:
        names = " or ".join(map(repr, (matrix.scale.name, *matrix.scale.rivals)))
        raise ScaleError(
            f"The values of the {matrix.role} do not show their scale, which could be {names}, "
            f"and the labels depend on it. State it with {option}."
        )


def _shares(matrix: GeneMatrix, genes: pd.Index) -> pd.Series:
    """Each gene's mean share of a cell's counts."""
    counts = matrix.sample(genes)
    totals = counts.sum(axis=1)
    shares = 1 / np.where(totals > 0, totals, np.inf) @ counts
    return pd.Series(shares / (shares.sum() or 1), genes)
