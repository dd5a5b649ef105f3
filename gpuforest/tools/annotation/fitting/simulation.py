"""Cells of a reference's types as another experiment might have measured them.

A forest that is grown on a reference's own cells learns that experiment's depth and biases, and has
too few cells of rare types to choose splits by. Simulated cells mend both.
"""

from collections.abc import Iterator

import numpy as np

from gpuforest.budget import slices

N_CELLS = 8_000  # in all, as far as the next bounds allow
CELLS_PER_TYPE_RANGE = 150, 800
MAX_PER_REAL_CELL = 10  # beyond this they add nothing
MAX_AMBIENT = 0.15  # of a cell's counts
MAX_BIAS = 0.75  # the standard deviation of the logarithm of a gene's efficiency
N_PLATFORMS = 200  # distinct sets of such efficiencies
DEPTH_RANGE = 0.25, 1.5  # times that of the real cell
MAX_COUNTS_PER_GENE = 5  # reads beyond that are mostly copies of the same molecules


def cells_per_type(codes: np.ndarray) -> int:
    """How many cells of each type to simulate, for real cells of these types."""
    wanted = min(N_CELLS, MAX_PER_REAL_CELL * len(codes)) // (codes.max() + 1)
    return int(np.clip(wanted, *CELLS_PER_TYPE_RANGE))


def simulate(
    counts: np.ndarray, codes: np.ndarray, n_each: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield the counts of `n_each` new cells of each type in turn.

    A new cell mixes two real cells of its type and a little ambient RNA, which is the mean of all
    cells. Each gene is then captured with an efficiency of its own, and the cell is sequenced to
    a new depth, with Poisson noise.
    """
    n_genes = counts.shape[1]
    ambient = np.zeros(n_genes, np.float32)
    for rows in slices(len(counts), n_genes, 1 / 4):
        ambient += _shares(counts[rows])[0].sum(axis=0) / len(counts)
    bias = rng.normal(0, MAX_BIAS, (N_PLATFORMS, n_genes)) * rng.random((N_PLATFORMS, 1))
    efficiencies = np.exp(bias).astype(np.float32)

    def uniform(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, (n_each, 1)).astype(np.float32)

    for code in range(codes.max() + 1):
        first, second = rng.choice(np.flatnonzero(codes == code), (2, n_each))
        (main, depth), (other, _) = _shares(counts[first]), _shares(counts[second])
        mean = other + uniform(0.5, 1) * (main - other)
        mean += MAX_AMBIENT * uniform(0, 1) ** 2 * (ambient - mean)
        mean *= efficiencies[rng.integers(N_PLATFORMS, size=n_each)]
        depth = np.minimum(depth, MAX_COUNTS_PER_GENE * n_genes)
        depth = depth * np.exp(uniform(*np.log(DEPTH_RANGE)))
        mean *= depth / np.maximum(mean.sum(axis=1, keepdims=True), 1e-9)
        yield rng.poisson(np.maximum(mean, 0))


def _shares(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each gene's share of each cell, and the cells' totals.

    Rounding takes away what a logarithm has left in the last digits, which would else lead the
    random draws apart for a reference and its normalised copy.
    """
    counts = np.round(counts * 8) / 8
    totals = counts.sum(axis=1, keepdims=True)
    return counts / np.maximum(totals, 1e-6), totals
