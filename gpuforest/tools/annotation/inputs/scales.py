"""What a query and a reference can tell about each other, where their own values cannot."""

import numpy as np
import pandas as pd

from gpuforest.data.matrix import GeneMatrix
from gpuforest.data.padding import ExpectedGenes, without_padding
from gpuforest.data.scale import ScaleError

_MIN_DISTANCE_RATIO = 1.25  # of the second nearest base to the nearest


def matched(query: GeneMatrix, reference: GeneMatrix) -> tuple[GeneMatrix, GeneMatrix]:
    """Drop from each the genes that the other shows to be padding. Find the reference's scale."""
    pair = query, reference
    query, reference = (
        without_padding(one, ExpectedGenes.from_abundance(other.n_cells_with(other.genes)))
        for one, other in (pair, pair[::-1])
    )
    if not query.scale.rivals:
        reference = on_scale_like(reference, _shares(query, query.genes), "the query")
    require_scale(reference, "reference_scale= (--reference-scale)")
    return query, reference


def on_scale_like(matrix: GeneMatrix, shares: pd.Series, owner: str) -> GeneMatrix:
    """Where the base of its logarithms is in doubt, take one that is clearly nearest to `shares`.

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
    if _MIN_DISTANCE_RATIO * distance[first] < distance[second]:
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
