"""A simulated cell atlas that is as hard for a forest as real 10x data.

    X, y = atlas(100_000, 2_000, 30)        # CSR float32 log1p(CP10k), int labels

Counts are negative binomial around one profile per type. Types come in lineages and differ
in a few genes, their sizes fall off as 1/rank, depth varies by cell, and 2% of the labels
name a sibling type. A lower `gap` makes the types of a lineage closer relatives.
The result depends on the seed alone, not on the number of threads.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import scipy.sparse as sp

CHUNK = 2_000


def atlas(
    n_cells: int, n_genes: int, n_types: int, density: float = 0.08, seed: int = 0, gap: float = 1.5
) -> tuple[sp.csr_matrix, np.ndarray]:
    rng = np.random.default_rng(seed)
    n_lineages = max(2, round(n_types**0.5))

    def effects(rows: int, size: float, share: float) -> np.ndarray:
        return rng.normal(0, size, (rows, n_genes)) * (rng.random((rows, n_genes)) < share)

    lineage = effects(n_lineages, 1.5, 0.08)[np.arange(n_types) % n_lineages]
    profile = np.exp(rng.normal(0, 1.9, n_genes) + lineage + effects(n_types, gap, 0.05))
    profile = (profile / profile.sum(1, keepdims=True)).astype(np.float32)

    low, high = 1.0, 1e7  # bisect for the depth that gives the wanted density
    for _ in range(40):
        depth = (low * high) ** 0.5
        detected = (1 - (1 + depth * profile / 2) ** -2).mean()
        low, high = (depth, high) if detected < density else (low, depth)

    share = rng.permutation(1 / np.arange(1, n_types + 1))
    types = rng.choice(n_types, n_cells, p=share / share.sum())

    def chunk(start: int) -> sp.csr_matrix:
        rng = np.random.default_rng([seed, start])
        mean = profile[types[start : start + CHUNK]]
        mean *= (depth / 2 * rng.lognormal(-0.08, 0.4, (len(mean), 1))).astype(np.float32)
        mean *= rng.standard_gamma(2, mean.shape, dtype=np.float32)
        counts = sp.csr_matrix(rng.poisson(mean).astype(np.float32))
        totals = np.maximum(np.asarray(counts.sum(1)).ravel(), 1)
        counts.data = np.log1p(counts.data * np.repeat(1e4 / totals, np.diff(counts.indptr)))
        return counts.astype(np.float32)

    with ThreadPoolExecutor(16) as pool:
        X = sp.vstack(list(pool.map(chunk, range(0, n_cells, CHUNK))), format="csr")

    sibling = types + n_lineages
    sibling = np.where(sibling < n_types, sibling, types % n_lineages)
    return X, np.where(rng.random(n_cells) < 0.02, sibling, types)
