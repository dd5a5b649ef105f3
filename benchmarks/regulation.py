"""Simulated single cells whose regulatory network is known."""

import numpy as np
import pandas as pd
import scipy.sparse as sp

_N_TYPES = 6


def regulated_counts(
    n_cells: int, n_regulators: int, n_targets: int, seed: int
) -> tuple[sp.csr_matrix, pd.Index, set[tuple[str, str]]]:
    """Sparse counts, the names of their genes with the regulators first, and the true edges.

    A regulator's activity depends on the cell's type, which makes regulators correlate, and on
    chance. Half of the targets follow one to three regulators, each through a sigmoid, and the
    others follow none. Genes differ a thousandfold in abundance, and cells in depth.
    """
    rng = np.random.default_rng(seed)
    names = pd.Index([f"TF{i}" for i in range(n_regulators)] + [f"G{i}" for i in range(n_targets)])
    types = rng.choice(_N_TYPES, n_cells, p=rng.dirichlet(np.full(_N_TYPES, 2)))
    activity = rng.normal(0, 0.6, (_N_TYPES, n_regulators))[types]
    activity += rng.normal(0, 0.8, activity.shape)

    response, edges = rng.normal(0, 0.3, (n_cells, n_targets)), set()
    for target in range(0, n_targets, 2):
        for regulator in rng.choice(n_regulators, rng.integers(1, 4), replace=False):
            strength = rng.uniform(0.4, 1.2) * rng.choice([1, -1], p=[0.7, 0.3])
            response[:, target] += strength * np.tanh(activity[:, regulator] - rng.normal(0, 0.5))
            edges.add((names[regulator], names[n_regulators + target]))

    abundance = np.r_[rng.normal(-2, 1.2, n_regulators), rng.normal(-2.5, 1.8, n_targets)]
    depth = rng.normal(0, 0.3, (n_cells, 1))
    counts = rng.poisson(np.exp(np.c_[activity, response] + abundance + depth))
    return sp.csr_matrix(counts, dtype=np.float32), names, edges
