"""Metacells: small groups of like cells, found in a sample whatever the order of the cells."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.cluster import KMeans
from sklearn.utils.extmath import randomized_svd

from gpuforest.tools.annotation.cells import CellReader
from gpuforest_kernels.rules.cell_types import CentroidTables, find_nearest

N_SAMPLED, N_OUTLIERS = 3_000, 1_000  # cells from all over the query, and from its outliers
OUTLIER_SHARE = 0.02  # of the cells, which are least like their types
N_GENES, N_AXES = 1_000, 30
N_CELLS_PER_METACELL, MAX_METACELLS = 20, 120
TREND_WINDOW = 201  # genes


class Metacells(NamedTuple):
    of_cell: np.ndarray  # -1 for a cell that was left out
    sample: sp.csr_array  # molecules, by the reader's genes
    of_sample: np.ndarray
    points: np.ndarray  # (metacells, axes) their centres


def sampled_cells(
    fingerprints: np.ndarray, raw_similarity: np.ndarray, chosen: np.ndarray
) -> np.ndarray:
    """Some of the `chosen` cells in the order of their fingerprints, with one of any copies."""
    rows = np.flatnonzero(chosen)[np.unique(fingerprints[chosen], return_index=True)[1]]
    if len(rows) <= N_SAMPLED + N_OUTLIERS:
        return rows
    rest = rows[N_SAMPLED:]
    is_outlier = raw_similarity[rest] <= np.quantile(raw_similarity[rows], OUTLIER_SHARE)
    return np.r_[rows[:N_SAMPLED], rest[is_outlier][:N_OUTLIERS]]


def find_metacells(
    reader: CellReader, sampled: np.ndarray, chosen: np.ndarray, seed: int, verbose: int
) -> Metacells:
    """k-means on the principal components of the `sampled` cells, in two passes over the matrix."""
    genes, is_sampled = np.arange(len(reader.genes)), np.zeros(len(chosen), bool)
    is_sampled[sampled] = True
    blocks = reader.blocks(is_sampled, "Sampling cells", verbose)
    sample = sp.vstack([cells.counts(np.arange(len(cells)), genes) for _, cells in blocks], "csr")
    sample = sample[np.argsort(np.argsort(sampled))]

    variable, weights = _variable_genes(sample)
    values = sample[:, variable].sqrt().toarray() * weights.astype(np.float32)
    values /= np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-9)
    n_metacells = int(np.clip(len(sampled) // N_CELLS_PER_METACELL, 1, MAX_METACELLS))
    with warnings.catch_warnings(action="ignore"):  # of cells that are all alike
        centred, n_axes = values - values.mean(axis=0), min(N_AXES, *values.shape)
        axes = randomized_svd(centred, n_axes, n_iter=3, random_state=seed)[2].T
        places = (values @ axes).astype(float)  # k-means++ is three times as slow in float32
        fitted = KMeans(n_metacells, n_init=1, max_iter=20, random_state=seed).fit(places)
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
    return Metacells(of_cell, sample, of_sample, points)


def _variable_genes(counts: sp.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """The genes that vary more than equally common ones, and weights that partly scale them.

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
