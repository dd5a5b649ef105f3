"""Small groups of like cells, found in a sample of bounded size whatever the order of the cells."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.cluster import KMeans
from sklearn.utils.extmath import randomized_svd

from gpuforest.tools.annotation.cells import CellReader
from gpuforest_kernels.rules.cell_types import CentroidTables, find_nearest

N_SAMPLED, N_ODD = 3_000, 1_000  # cells from all over the query, and from among its oddest
ODD_SHARE = 0.02  # of the cells, which are least like their types
N_GENES, N_AXES = 1_000, 30
N_CELLS_PER_GROUP, MAX_GROUPS = 20, 120
TREND_WINDOW = 201  # genes


class Groups(NamedTuple):
    of_cell: np.ndarray  # -1 for a cell that was left out
    sample: sp.csr_array  # molecules, by the reader's genes
    of_sample: np.ndarray
    points: np.ndarray  # (groups, axes) their centres


def sampled_cells(fingerprints: np.ndarray, likeness: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Some of the `chosen` cells in the order of their fingerprints, with one of any copies."""
    rows = np.flatnonzero(chosen)[np.unique(fingerprints[chosen], return_index=True)[1]]
    if len(rows) <= N_SAMPLED + N_ODD:
        return rows
    rest = rows[N_SAMPLED:]
    is_odd = likeness[rest] <= np.quantile(likeness[rows], ODD_SHARE)
    return np.r_[rows[:N_SAMPLED], rest[is_odd][:N_ODD]]


def find_groups(
    reader: CellReader, sampled: np.ndarray, chosen: np.ndarray, seed: int, verbose: int
) -> Groups:
    """k-means on the principal components of the `sampled` cells, in two passes over the matrix."""
    genes, is_sampled = np.arange(len(reader.genes)), np.zeros(len(chosen), bool)
    is_sampled[sampled] = True
    blocks = reader.blocks(is_sampled, "Sampling cells", verbose)
    sample = sp.vstack([cells.counts(np.arange(len(cells)), genes) for _, cells in blocks], "csr")
    sample = sample[np.argsort(np.argsort(sampled))]

    variable, weights = _variable_genes(sample)
    values = sample[:, variable].sqrt().toarray() * weights.astype(np.float32)
    values /= np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-9)
    n_groups = int(np.clip(len(sampled) // N_CELLS_PER_GROUP, 1, MAX_GROUPS))
    with warnings.catch_warnings(action="ignore"):  # of cells that are all alike
        centred, n_axes = values - values.mean(axis=0), min(N_AXES, *values.shape)
        axes = randomized_svd(centred, n_axes, n_iter=3, random_state=seed)[2].T
        places = (values @ axes).astype(float)  # k-means++ is three times as slow in float32
        fitted = KMeans(n_groups, n_init=1, max_iter=20, random_state=seed).fit(places)
    used, of_sample = np.unique(fitted.labels_, return_inverse=True)
    points = fitted.cluster_centers_[used]

    by_gene = np.zeros((len(genes), 1 + n_axes))
    by_gene[variable] = np.c_[weights, axes]
    tables = by_gene[reader.genes, 0], by_gene[reader.genes, 1:], points.T, -(points**2).sum(1) / 2
    processor, of_cell = reader.processor, np.full(len(chosen), -1)
    centres = processor.upload(CentroidTables._make(map(np.ascontiguousarray, tables)))
    for rows, cells in reader.blocks(chosen, "Finding populations", verbose):
        scratch = processor.xp.empty((len(rows), n_axes + len(points)))
        nearest = processor.xp.empty(len(rows), np.int32)
        cells.run(find_nearest, len(rows), cells.molecules, centres, scratch, nearest, passes=12)
        of_cell[rows] = processor.download(nearest)
    return Groups(of_cell, sample, of_sample, points)


def _variable_genes(counts: sp.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Those that vary more than others that as many cells have, and weights that partly scale them.

    A gene with high counts in only a dozen cells is among them, so such cells form a group.
    """
    depth = np.repeat(counts.sum(axis=1), np.diff(counts.indptr))
    n_cells_with, roots, shares = (
        np.bincount(counts.indices, terms, counts.shape[1]) / counts.shape[0]
        for terms in (None, np.sqrt(counts.data / depth), counts.data / depth)
    )
    variance = pd.Series(np.maximum(shares - roots**2, 0))
    ordered = variance[np.argsort(n_cells_with, kind="stable")]
    trend = ordered.rolling(TREND_WINDOW, center=True, min_periods=1).median()
    genes = np.sort((variance - trend).nlargest(N_GENES).index)
    own = variance.to_numpy()[genes]
    return genes, 1 / np.sqrt(own + np.median(own) + 1e-12)
